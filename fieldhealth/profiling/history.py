"""Read a stored profile back: its newest window, what that is compared with, and one number over time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fieldhealth.checks import Profile
from fieldhealth.core.windows import Window, moment_of, point_of
from fieldhealth.profiling.refresh import series_of
from fieldhealth.profiling.summary import Summary
from fieldhealth.results.display import window_text
from fieldhealth.store import Store
from fieldhealth.store.profiles import BASELINE, SNAPSHOT, Numbers, ProfileRepository, ProfileWindow, RecordKey

WINDOWS_SHOWN = 120


@dataclass(frozen=True)
class ProfileHistory:
    """By default, of the profile's first granularity, and against its baseline if it has one."""

    store: Store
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
        with self._stored() as stored:
            whole = stored.windows(self.kind, end=point_of(at), newest=1)
            for window in whole or stored.windows(self.kind, newest=1):
                title, records = f"{self.table}, {self._when(window)}", stored.records(window)
                base = stored.baseline() if self.other == BASELINE else stored.previous(self.kind, window.start)
                if compared and base:
                    drifts = stored.numbers(window, None, self.other)
                    return Summary(title, records, self.profile.about, [self._when(base)], stored.records(base), drifts)
                return Summary(title, records, self.profile.about)
        return None

    def course(self, column: str, drift: bool) -> list[tuple[Any, dict[RecordKey, Numbers]]]:
        """The start of each of the last windows, with a column's rows there."""
        with self._stored() as stored:
            windows = stored.windows(self.kind, newest=WINDOWS_SHOWN)
            against = self.other if drift else None
            return [(moment_of(it.start, self.profile.zone), stored.numbers(it, column, against)) for it in windows]

    def _when(self, window: ProfileWindow) -> str:
        start, end = (moment_of(point, self.profile.zone) for point in (window.start, window.end))
        return (
            "the baseline"
            if window.granularity == BASELINE
            else f"{start:%Y-%m-%d %H:%M}"
            if start == end
            else window_text(Window(start, end))
        )

    @contextmanager
    def _stored(self) -> Iterator[ProfileRepository]:
        with self.store.read() as tx:
            yield tx.table(self.table).profile(series_of(self.table, self.profile))
