"""Bring a table's profile up to date: measure the windows that it lacks, then save them and their drift."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import polars as pl

from fieldhealth.checks import Profile
from fieldhealth.core.errors import Code, ConfigError, ProblemError, Redact, at_setting
from fieldhealth.core.text import digest
from fieldhealth.core.windows import HOURS, TICK, Window, before, point_of, seconds
from fieldhealth.engines import OtherTables, Selection
from fieldhealth.profiling import drift
from fieldhealth.profiling.profiler import Profiler
from fieldhealth.sources import Table
from fieldhealth.store import Store
from fieldhealth.store.profiles import (
    BASELINE,
    SNAPSHOT,
    ProfileRepository,
    ProfileWindow,
    RecordKey,
    Records,
    custom_numbers,
)

COMPARED_AT_ONCE = 20
# A refresh of more records than this saves them in steps, before the scan's own transaction. That bounds its memory
# and the time for which it locks the store, and lets it resume if it is interrupted.
RECORDS_AT_ONCE = 5_000
LONG_AGO = datetime(1000, 1, 1, tzinfo=UTC)


@dataclass
class Refresh:
    """`at` is the time up to which it profiles. With `full`, every window that the source has is profiled again."""

    table: str
    profile: Profile
    store: Store
    at: datetime
    redact: Redact
    report_progress: Callable[[int], None]
    full: bool = False
    dry_run: bool = False
    notes: dict[str, None] = field(default_factory=dict)
    windows: int = 0
    rows: int = 0
    profiler: Profiler | None = None  # It is kept because it knows the table's columns and their types.
    created_store: bool = False

    def __post_init__(self) -> None:
        self.zone = self.profile.zone
        self.series = series_of(self.table, self.profile)
        self.started = point_of(datetime.now(UTC))
        self.with_rows: set[tuple[str, Window]] = set()  # The windows that had rows, each with its granularity.
        self.emptied: list[ProfileWindow] = []  # Stored windows that have lost all their rows.
        self._unsaved: list[tuple[ProfileWindow, Records]] = []
        self._baseline_changed = False
        self._saved = False

    @contextmanager
    def stored(self) -> Iterator[ProfileRepository]:
        with self.store.read() as tx:
            yield tx.table(self.table).profile(self.series)

    @cached_property
    def profile_id(self) -> int | None:
        """The id of the stored profile, unless it is new or its settings have changed."""
        with self.stored() as stored:
            return stored.current_id(digest(self.profile.recipe))

    def measure(
        self,
        table: Table,
        others: OtherTables,
        granularity: str,
        windows: Sequence[Window],
        by_timestamp: bool,
        keep_stored: Callable[[Window, int], bool] = lambda window, rows: False,
    ) -> None:
        """Profile these windows. A stored one is not replaced if `keep_stored(window, row_count)` is true."""
        profiler = Profiler(self.profile, table, selection(self.profile, windows if by_timestamp else None), others)
        self.profiler = self.profiler or profiler
        by_window, labelled = profiler.records(self.report_progress)
        self.notes |= dict.fromkeys(profiler.notes)
        for window, records, labels in zip(windows, by_window, labelled, strict=True):
            if not records:
                continue
            self.with_rows.add((granularity, window))
            rows = next(iter(records.values())).numbers["count"]
            if keep_stored(window, rows):
                continue
            row = ProfileWindow(
                granularity,
                point_of(window.start),
                point_of(window.end),
                as_at=point_of(self.at),
                stored_at=self.started,
                origin=None if table.version is None else str(table.version),
                row_count=rows,
                labelled=labels,
            )
            self._unsaved.append((row, self._redacted(records)))
            self.windows += 1
            self.rows += rows
        if sum(len(records) for _, records in self._unsaved) > RECORDS_AT_ONCE:
            self._save_in_steps()

    def measure_baseline(self, read: Callable[[], Table], others: OtherTables, origin: str | None) -> None:
        """Profile the baseline, unless its files and the profile are unchanged. `origin` is a digest of the files."""
        with self.stored() as stored:
            old = stored.baseline()
            if old and origin and (old.origin, old.profile_id) == (origin, self.profile_id) and not self.full:
                return
            old_records = stored.records(old) if old else {}
            windows = sum(len(stored.windows(granularity)) for granularity in (*self.profile.granularities, SNAPSHOT))
        profiler = of_baseline(self.profile, read(), others)
        with at_setting("baseline"):
            [records], _ = profiler.records(self.report_progress)
            if not (records := self._redacted(records)):
                raise ConfigError.of(Code.NO_SOURCE, "the baseline has no rows", "Give it some.")
        self.notes |= dict.fromkeys(profiler.notes)
        self._unsaved.append((ProfileWindow(BASELINE, origin=origin, compared=True), records))
        self._baseline_changed = _rounded(old_records) != _rounded(records)
        if self._baseline_changed and windows * len(records) > RECORDS_AT_ONCE:
            self._save_in_steps()

    def save(self, stored: ProfileRepository, retention: str | None) -> None:
        """Store what was measured, and bring the drift up to date. Only the first call does anything."""
        # The stored statistics of excluded columns are deleted even if nothing was measured.
        if self._saved or not (self.profiler or self._unsaved or self.profile.exclude):
            return
        self._saved = True
        self._save_windows(stored)
        while self._compare_some(stored):
            pass
        if retention:
            stored.prune(point_of(before(datetime.now(UTC), retention, self.zone)))

    def _save_in_steps(self) -> None:
        more = not self.dry_run
        while more:
            with self.store.write() as tx:
                self.created_store |= tx.created_store
                stored = tx.table(self.table).profile(self.series)
                if self._unsaved:
                    self._save_windows(stored)
                else:
                    more = self._compare_some(stored)

    def _save_windows(self, stored: ProfileRepository) -> None:
        profile_id = stored.register(digest(self.profile.recipe), self.profile.about, self.profile.hides)
        for window in self.emptied:
            stored.delete(window)
        for window, records in self._unsaved:
            window = window._replace(profile_id=profile_id)
            if old := stored.window(window.granularity, window.start):
                window = window._replace(id=old.id, as_at=max(window.as_at, old.as_at))
                if window.granularity != BASELINE:
                    records = _merged(stored.records(old), records)
            stored.save(window, records)
        if self.profile.baseline is not None and stored.baseline():
            stored.outdate_baseline_drift(everywhere=self._baseline_changed)
        self._unsaved, self.emptied = [], []
        self._baseline_changed = False

    def _compare_some(self, stored: ProfileRepository) -> bool:
        """Compute the drift of some windows whose drift is out of date, and return whether there were any."""
        windows = stored.lacking_drift(COMPARED_AT_ONCE)
        baseline = stored.baseline() if self.profile.baseline is not None else None
        pairs = []
        for window in windows:
            pairs += [(window, base) for base in (stored.previous(window.granularity, window.start), baseline) if base]
        records = {window: stored.records(window) for window in {*windows, *(base for _, base in pairs)}}
        drifts = drift.between([(records[window], records[base]) for window, base in pairs], self.profile.metrics)
        for window in windows:
            by_base = {base: found for (current, base), found in zip(pairs, drifts, strict=True) if current is window}
            stored.save_drift(window, records[window], by_base)
        return bool(windows)

    def _redacted(self, records: Records) -> Records:
        """A slice's SQL may hold a secret, which must not be stored."""
        shown = {text: self.redact(text, False) for text in self.profile.slices}
        return {key._replace(slice_key=shown.get(key.slice_key or "")): record for key, record in records.items()}


def series_of(table: str, profile: Profile) -> str:
    return digest(table, profile.has_windows and (profile.timestamp_key, profile.zone.key), profile.where)


def selection(profile: Profile, windows: Sequence[Window] | None) -> Selection:
    """Select the rows of these consecutive windows, or all rows."""
    span = (profile.timestamp, Window(windows[0].start, windows[-1].end)) if windows and profile.timestamp else None
    cuts = tuple(window.start for window in (windows or ())[1:])
    return Selection(span, profile.where, profile.zone, cuts, seconds(str(profile.timeout)))


def check(profile: Profile, table: Table, others: OtherTables, by_timestamp: bool, strict: bool = True) -> Profiler:
    """Raise the errors that a refresh would raise, without reading any rows."""
    windows = [Window(LONG_AGO, LONG_AGO + TICK)] if by_timestamp else None
    if by_timestamp and not profile.timestamp:
        raise ConfigError(profile.missing_timestamp())
    profiler = Profiler(profile, table, selection(profile, windows), others, strict)
    if profiler.reader.timestamp_type == pl.Date and min(HOURS[length] for length in profile.granularities) < 24:
        message = "the timestamp holds dates, which cannot be cut into windows shorter than a day"
        raise ConfigError.of(Code.COLUMN_TYPE, message, "Use 1d or longer.", ("granularities",))
    for aggregate in profiler.aggregates.values():
        profiler.reader.validate(aggregate, ())
    return profiler


def of_baseline(profile: Profile, table: Table, others: OtherTables) -> Profiler:
    """Return a profiler for the baseline, without the slices and aggregates that need a column which it lacks."""

    def works(**settings: Any) -> bool:
        try:
            only_these = profile.model_copy(update={"slices": (), "metrics": (), **settings})
            check(only_these, table, others, by_timestamp=False, strict=False)
        except ProblemError:
            return False
        return True

    def build(**settings: Any) -> Profiler:
        return Profiler(profile.model_copy(update=settings), table, selection(profile, None), others, strict=False)

    try:
        build(slices=())
    except ProblemError as error:
        [fault] = error.problems
        raise ConfigError.of(fault.code, f"in the baseline, {fault.message}", fault.hint, ("baseline",)) from error
    slices = tuple(text for text in profile.slices if works(slices=(text,)))
    metrics = [metric for metric in profile.metrics if not metric.aggregate or works(metrics=[metric])]
    profiler = build(slices=slices, metrics=metrics)
    left_out = [text for text in profile.slices if text not in slices]
    left_out += [metric.name for metric in profile.metrics if metric not in metrics]
    if left_out:
        profiler.notes.append(f"the baseline lacks what these need: {', '.join(left_out)}")
    return profiler


def _merged(old: Records, new: Records) -> Records:
    """A slice, column or custom metric that has left the profile keeps its history."""
    merged = dict(new)
    measured = {(key.slice_key, key.column_name) for key in new}
    for key, record in old.items():
        if key in new:
            merged[key] = new[key]._replace(numbers=custom_numbers(record.numbers) | new[key].numbers)
        elif (key.slice_key, key.column_name) not in measured:
            merged[key] = record
    return merged


def _rounded(records: Records) -> dict[RecordKey, Any]:
    """Make records comparable, by dropping the last digits, which differ from one sum of floats to the next."""
    return {
        key: (
            [f"{value:.9g}" if isinstance(value, float) else str(value) for value in record.numbers.values()],
            record.items,
        )
        for key, record in records.items()
    }
