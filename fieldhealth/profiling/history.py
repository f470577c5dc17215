"""Read a stored profile back: its newest window, or the windows of a period."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

from fieldhealth.checks import Profile
from fieldhealth.core.profile_columns import ALL_MODELS, TABLE
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import TICK, Window, after, moment_of, point_of
from fieldhealth.profiling.refresh import series_of
from fieldhealth.profiling.summary import Summary
from fieldhealth.results.display import window_text
from fieldhealth.store import Store
from fieldhealth.store.profiles import BASELINE, SNAPSHOT, Numbers, ProfileRepository, ProfileWindow, Record, RecordKey

PERIOD = 60  # A period has this many windows.


class WindowNumbers(NamedTuple):
    """The numbers of one slice in one window. All but `models` are by column, and of all models together."""

    window: ProfileWindow
    start: datetime
    text: str
    is_finished: bool
    statistics: dict[str, Numbers]
    drift: dict[str, Numbers]  # Against the baseline or the previous window, as was asked for.
    consecutive_drift: dict[str, Numbers]
    models: dict[RecordKey, Numbers]


@value_class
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

    @property
    def whole_table(self) -> RecordKey:
        return RecordKey(None, None, ALL_MODELS if self.profile.type == "inference" else None, TABLE)

    def newest(self, at: datetime) -> Summary | None:
        """Return the newest window that had ended by `at`, or else the newest."""
        with self._stored() as stored:
            found = stored.windows(self.kind, end=point_of(at), newest=1) or stored.windows(self.kind, newest=1)
            for window in found:
                return Summary(f"{self.table}, {self.describe(window)}", stored.records(window), self.profile.about)
        return None

    def period(self, including: datetime | None) -> list[ProfileWindow]:
        """Return the newest windows, or those around `including` if that is earlier."""
        with self._stored() as stored:
            windows = stored.windows(self.kind, newest=PERIOD)
            if not (including and windows) or point_of(including) >= windows[0].end:
                return windows
            windows = stored.windows(self.kind)
        first = max(sum(window.start <= point_of(including) for window in windows) - PERIOD // 2, 0)
        return windows[first : first + PERIOD]

    def slices(self, windows: list[ProfileWindow]) -> list[RecordKey]:
        with self._stored() as stored:
            found = stored.slices(windows)
        return [self.whole_table._replace(slice_key=key, slice_value=value) for key, value in found]

    def numbers(self, windows: list[ProfileWindow], of_slice: RecordKey) -> list[WindowNumbers]:
        """Return the numbers of those windows in which the slice has rows."""
        with self._stored() as stored:
            statistics = stored.slice_numbers(windows, of_slice, None, of_each_model=[TABLE, *self._model_columns])
            drift = {other: stored.slice_numbers(windows, of_slice, other) for other in {self.other, "previous"}}
        refreshed = moment_of(max((window.as_at for window in windows), default=0), self.profile.zone) + TICK

        def by_column(found: dict[RecordKey, Numbers]) -> dict[str, Numbers]:
            return {key.column_name: numbers for key, numbers in found.items() if key.model_id == of_slice.model_id}

        return [
            WindowNumbers(
                window,
                moment_of(window.start, self.profile.zone),
                self.describe(window),
                self._has_all_rows_at(window) <= refreshed,
                by_column(statistics[window.id]),
                by_column(drift[self.other][window.id]),
                by_column(drift["previous"][window.id]),
                statistics[window.id],
            )
            for window in windows
            if of_slice in statistics[window.id]
        ]

    def base(self, window: ProfileWindow) -> ProfileWindow | None:
        """The window that this one is compared with."""
        with self._stored() as stored:
            return stored.baseline() if self.other == BASELINE else stored.previous(self.kind, window.start)

    def record(self, window: ProfileWindow | None, key: RecordKey) -> Record | None:
        with self._stored() as stored:
            return stored.records(window, key.column_name).get(key) if window else None

    def describe(self, window: ProfileWindow) -> str:
        if window.granularity == BASELINE:
            return "the baseline"
        start, end = (moment_of(point, self.profile.zone) for point in (window.start, window.end))
        return f"{start:%Y-%m-%d %H:%M}" if start == end else window_text(Window(start, end))

    @property
    def _model_columns(self) -> list[str]:
        return [name for name in (self.profile.prediction, self.profile.label) if name]

    def _has_all_rows_at(self, window: ProfileWindow) -> datetime:
        end, delay = moment_of(window.end, self.profile.zone), self.profile.delay
        return after(end, str(delay), self.profile.zone) if delay and self.profile.has_windows else end

    @contextmanager
    def _stored(self) -> Iterator[ProfileRepository]:
        with self.store.read() as tx:
            yield tx.table(self.table).profile(series_of(self.table, self.profile))
