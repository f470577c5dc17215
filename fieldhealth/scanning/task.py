"""One monitor in one window, on its way through a scan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fieldhealth.checks import Measure, Monitor
from fieldhealth.engines import Measured, Reader
from fieldhealth.errors import Problem
from fieldhealth.metrics import inputs
from fieldhealth.scanning.timing import Slot
from fieldhealth.windows import Window


@dataclass
class Task:
    """It ends with a problem, a reason for having no rows, or numbers."""

    monitor: Monitor
    measures: list[Measure]
    slot: Slot
    problem: Problem | None = None
    why_empty: str = ""
    excused: bool = False
    windows: Sequence[Window] = ()  # The parts of its window, if it was spread.
    measured: Measured | None = None
    blind: Sequence[bool] = ()  # For each window that selects rows: whether none could fall in it.
    alone: Sequence[bool] = ()  # For each window of a drift test: whether it has none to be compared with.
    reader: Reader | None = None  # For those who want its rows.
    uneven: bool = False  # The files of its window disagree about a tested column.
    training: bool = False  # Its windows are history, and are not judged.
    revisit: bool = False  # The scheduler has judged this window before.

    def __post_init__(self) -> None:
        self.title = self.monitor.title
        self.metrics = [metric for measure in self.measures for metric in measure.metrics]
        self.inputs = {pair: None for metric in self.metrics for pair in inputs(metric)}

    @property
    def slots(self) -> list[Slot]:
        return [Slot(window.end, window) for window in self.windows] or [self.slot]

    def take(self, measured: Measured) -> None:
        self.measured = measured
        if not measured.in_window.any():
            self.why_empty = "no rows in the window" if self.blind else "the table has no rows"
            self.excused = any(self.blind[:1])
        elif list(self.alone) == [True]:
            self.measured, self.why_empty, self.excused = None, "there is no window before it to compare with", True

    def parts(self) -> Iterator["Task"]:
        """One for each window that it was spread over."""
        for number, window in enumerate(self.windows):
            part = replace(self, slot=Slot(window.end, window), windows=(), blind=self.blind[number : number + 1])
            part.alone = self.alone[number : number + 1]
            if self.measured:
                part.why_empty, part.excused = "", False
                part.take(self.measured.part(number))
            yield part
