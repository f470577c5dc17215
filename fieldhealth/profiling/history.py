"""Read a stored profile back: its newest window, what that is compared with, and one number over time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fieldhealth.checks import Profile
from fieldhealth.display import window_text
from fieldhealth.profiling.refresh import series_of
from fieldhealth.profiling.summary import Summary
from fieldhealth.store import transaction
from fieldhealth.store.profiles import BASELINE, SNAPSHOT, Numbers, Place, Shelf, Shelved
from fieldhealth.windows import Window, moment_of, point_of

WINDOWS_SHOWN = 120


@dataclass(frozen=True)
class ProfileHistory:
    """By default, of the profile's first granularity, and against its baseline if it has one."""

    store: Path
    table: str
    profile: Profile
    granularity: str | None = None
    against: str | None = None

    @property
    def kind(self) -> str:
        known = self.profile.granularities
        return next((it for it in known if it == self.granularity), known[0]) if self.profile.dates else SNAPSHOT

    @property
    def other(self) -> str:
        return BASELINE if self.profile.baseline is not None and self.against != "previous" else "previous"

    def newest(self, at: Any, compared: bool = False) -> Summary | None:
        """The newest window that was whole at that time, if any was. If `compared`, its drift, where it has any."""
        with self._shelf() as shelf:
            whole = shelf.windows(self.kind, '"end" <= ?', point_of(at), newest=1)
            for window in whole or shelf.windows(self.kind, newest=1):
                title, records = f"{self.table}, {self._when(window)}", shelf.records(window)
                bases = (
                    (shelf.windows(BASELINE) if self.other == BASELINE else shelf.before(window)) if compared else []
                )
                for base in bases:
                    drifts = dict(shelf.numbers(window, None, self.other))
                    return Summary(title, records, self.profile.about, [self._when(base)], shelf.records(base), drifts)
                return Summary(title, records, self.profile.about)
        return None

    def course(self, column: str, drift: bool) -> list[tuple[Any, dict[Place, Numbers]]]:
        """The start of each of the last windows, with a column's rows there."""
        with self._shelf() as shelf:
            windows = shelf.windows(self.kind, newest=WINDOWS_SHOWN)
            against = self.other if drift else None
            return [
                (moment_of(it.start, self.profile.zone), dict(shelf.numbers(it, column, against))) for it in windows
            ]

    def _when(self, window: Shelved) -> str:
        start, end = (moment_of(point, self.profile.zone) for point in (window.start, window.end))
        return (
            "the baseline"
            if window.granularity == BASELINE
            else f"{start:%Y-%m-%d %H:%M}"
            if start == end
            else window_text(Window(start, end))
        )

    @contextmanager
    def _shelf(self) -> Iterator[Shelf]:
        with transaction(self.store, write=False) as (connection, _):
            yield Shelf(connection, series_of(self.table, self.profile))
