"""The values that pass through a scan: what is to be measured, and what was measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fieldhealth.checks import Measure, Monitor, Profile, ProfileTest
from fieldhealth.core.errors import Problem
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import Window
from fieldhealth.engines import Measured
from fieldhealth.metrics import Metric
from fieldhealth.scanning.timing import Slot


@dataclass(eq=False)
class Task:
    """One monitor in one slot, or in consecutive windows that are measured together."""

    monitor: Monitor
    slots: list[Slot]
    training: bool = False  # Its windows become history, and are not judged.
    problem: Problem | None = None  # Why its window could not be found.

    @property
    def measures(self) -> Sequence[Measure]:
        return self.monitor.kept_measures()

    @property
    def metrics(self) -> Sequence[Metric]:
        return self.monitor.kept_metrics()

    @property
    def windows(self) -> list[Window]:
        return [slot.window for slot in self.slots if slot.window]

    @property
    def slot(self) -> Slot:
        """All its windows as one."""
        if len(self.slots) == 1:
            return self.slots[0]
        windows = self.windows
        return Slot.of(Window(windows[0].start, windows[-1].end))

    def parts(self) -> list["Task"]:
        """A task for each window that is judged. A training task stays whole."""
        if self.training or len(self.slots) == 1:
            return [self]
        return [Task(self.monitor, [slot]) for slot in self.slots]


@value_class
class Measurement:
    """The end of a task: a problem, a reason for having no rows, or numbers."""

    task: Task
    numbers: Measured | None = None
    problem: Problem | None = None
    why_empty: str = ""
    empty_is_ok: bool = False  # It is no fault that there is nothing to judge.
    sentences: tuple[str, ...] = ()  # What was found for each measure, where its numbers cannot say that.

    @classmethod
    def of(cls, task: Task, numbers: Measured, windowed: bool, empty_is_ok: bool = False) -> "Measurement":
        if np.count_nonzero(numbers.in_window):
            return cls(task, numbers)
        why_empty = "no rows in the window" if windowed else "the table has no rows"
        return cls(task, numbers, why_empty=why_empty, empty_is_ok=empty_is_ok)


def profile_of(monitor: Monitor) -> Profile | None:
    """The profile that a monitor is, or that it tests."""
    if isinstance(monitor, ProfileTest):
        return monitor.profile
    return monitor if isinstance(monitor, Profile) else None
