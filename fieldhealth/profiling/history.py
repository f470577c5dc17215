"""Read a stored profile back: its newest window, what that is compared with, and one number over time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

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
    """By default it reads the profile's first granularity, and compares with the baseline if there is one."""

    store: Store
    table: str
    profile: Profile
    granularity: str | None = None
    against: str | None = None

    @property
    def kind(self) -> str:
        """The granularity that is read."""
        if not self.profile.has_windows:
            return SNAPSHOT
        known = self.profile.granularities
        return next((length for length in known if length == self.granularity), known[0])

    @property
    def other(self) -> str:
        """What each window is compared with."""
        return BASELINE if self.profile.baseline is not None and self.against != "previous" else "previous"

    def newest(self, at: datetime, compared: bool = False) -> Summary | None:
        """Return the newest window that had ended by `at`, or else the newest. If `compared`, include its drift."""
        with self._stored() as stored:
            found = stored.windows(self.kind, end=point_of(at), newest=1) or stored.windows(self.kind, newest=1)
            if not found:
                return None
            [window] = found
            title, records = f"{self.table}, {self._describe(window)}", stored.records(window)
            base = stored.baseline() if self.other == BASELINE else stored.previous(self.kind, window.start)
            if not (compared and base):
                return Summary(title, records, self.profile.about)
            drifts = stored.numbers(window, None, self.other)
            return Summary(title, records, self.profile.about, [self._describe(base)], stored.records(base), drifts)

    def over_time(self, column: str, drift: bool) -> list[tuple[datetime, dict[RecordKey, Numbers]]]:
        """Return the start of each recent window, with the column's statistics or its drift in that window."""
        against = self.other if drift else None
        with self._stored() as stored:
            return [
                (moment_of(window.start, self.profile.zone), stored.numbers(window, column, against))
                for window in stored.windows(self.kind, newest=WINDOWS_SHOWN)
            ]

    def _describe(self, window: ProfileWindow) -> str:
        if window.granularity == BASELINE:
            return "the baseline"
        start, end = (moment_of(point, self.profile.zone) for point in (window.start, window.end))
        return f"{start:%Y-%m-%d %H:%M}" if start == end else window_text(Window(start, end))

    @contextmanager
    def _stored(self) -> Iterator[ProfileRepository]:
        with self.store.read() as tx:
            yield tx.table(self.table).profile(series_of(self.table, self.profile))
