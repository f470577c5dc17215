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
# and the time for which it locks the store, and lets it go on later if it is cut off.
RECORDS_AT_ONCE = 5_000
LONG_AGO = datetime(1000, 1, 1, tzinfo=UTC)


@dataclass
class Refresh:
    """`at` is the time that it is as at. With `full`, every window that the source has is profiled again."""

    table: str
    profile: Profile
    store: Store
    at: datetime
    redact: Redact
    advance: Callable[[int], None]
    full: bool = False
    dry_run: bool = False
    notes: dict[str, None] = field(default_factory=dict)
    windows: int = 0
    rows: int = 0
    measuring: Profiler | None = None  # It knows the columns and their types.
    created_store: bool = False

    def __post_init__(self) -> None:
        self.zone, self.series = self.profile.zone, series_of(self.table, self.profile)
        self.started = point_of(datetime.now(UTC))
        self.with_rows: set[tuple[str, Window]] = set()  # The windows in which it found rows, by granularity.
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
        pruned: Callable[[Window], bool] = lambda window: False,
    ) -> None:
        """Profile these windows. One that has lost rows stays as it is stored if the source was `pruned` there."""
        measuring = Profiler(self.profile, table, selection(self.profile, windows if by_timestamp else None), others)
        self.measuring = self.measuring or measuring
        found, labelled = measuring.records(self.advance)
        self.notes |= dict.fromkeys(measuring.notes)
        with self.stored() as stored:
            earlier = stored.windows(granularity, start=point_of(windows[0].start), end=point_of(windows[-1].end))
        rows_before = {window.start: window.row_count for window in earlier}
        for window, records, labels in zip(windows, found, labelled, strict=True):
            if not records:
                continue
            self.with_rows.add((granularity, window))
            rows = next(iter(records.values())).numbers["count"]
            if rows and not (rows < rows_before.get(point_of(window.start), 0) and pruned(window)):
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
        """`origin` is a digest of its files. It is read again unless both they and the profile are unchanged."""
        with self.stored() as stored:
            old = stored.baseline()
            if old and origin and (old.origin, old.profile_id) == (origin, self.profile_id) and not self.full:
                return
            old_records = stored.records(old) if old else {}
            windows = sum(len(stored.windows(it)) for it in (*self.profile.granularities, SNAPSHOT))
        measuring = of_baseline(self.profile, read(), others)
        with at_setting("baseline"):
            [records], _ = measuring.records(self.advance)
            if not (records := self._redacted(records)):
                raise ConfigError.of(Code.NO_SOURCE, "the baseline has no rows", "Give it some.")
        self.notes |= dict.fromkeys(measuring.notes)
        self._unsaved.append((ProfileWindow(BASELINE, origin=origin, compared=True), records))
        self._baseline_changed = _rounded(old_records) != _rounded(records)
        if self._baseline_changed and windows * len(records) > RECORDS_AT_ONCE:
            self._save_in_steps()

    def save(self, stored: ProfileRepository, retention: str | None) -> None:
        """Store what was measured, and bring the drift up to date. Only the first call does anything."""
        # The columns that it excludes are deleted even if the table could not be read.
        if self._saved or not (self.measuring or self._unsaved or self.profile.exclude):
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
            with self.store.write(self.table) as tx:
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
        self._unsaved, self.emptied, self._baseline_changed = [], [], False

    def _compare_some(self, stored: ProfileRepository) -> bool:
        """Compute the drift of some windows whose drift is out of date, and return whether there were any."""
        windows = stored.lacking_drift(COMPARED_AT_ONCE)
        baseline = stored.baseline() if self.profile.baseline is not None else None
        pairs = [
            (it, other) for it in windows for other in (stored.previous(it.granularity, it.start), baseline) if other
        ]
        records = {it: stored.records(it) for it in {*windows, *(other for _, other in pairs)}}
        drifts = drift.between([(records[it], records[other]) for it, other in pairs], self.profile.metrics)
        for window in windows:
            own = {other: found for (it, other), found in zip(pairs, drifts, strict=True) if it is window}
            stored.save_drift(window, records[window], own)
        return bool(windows)

    def _redacted(self, records: Records) -> Records:
        keys = {text: self.redact(text, False) for text in self.profile.slices}
        if all(text == shown for text, shown in keys.items()):
            return records
        return {place._replace(slice_key=keys.get(place.slice_key or "")): it for place, it in records.items()}


def series_of(table: str, profile: Profile) -> str:
    return digest(table, profile.dates and (profile.stamp, profile.zone.key), profile.where)


def selection(profile: Profile, windows: Sequence[Window] | None) -> Selection:
    span = (profile.timestamp, Window(windows[0].start, windows[-1].end)) if windows and profile.timestamp else None
    cuts = tuple(window.start for window in (windows or ())[1:])
    return Selection(span, profile.where, profile.zone, cuts, seconds(str(profile.timeout)))


def check(profile: Profile, table: Table, others: OtherTables, by_timestamp: bool, strict: bool = True) -> Profiler:
    """Meet, without a row, the faults that a refresh would."""
    windows = [Window(LONG_AGO, LONG_AGO + TICK)] if by_timestamp else None
    if by_timestamp and not profile.timestamp:
        raise ConfigError(profile.undated())
    measuring = Profiler(profile, table, selection(profile, windows), others, strict)
    if measuring.reader.stamp_type == pl.Date and min(HOURS[it] for it in profile.granularities) < 24:
        message = "the timestamp holds dates, which cannot be cut into windows shorter than a day"
        raise ConfigError.of(Code.COLUMN_TYPE, message, "Use 1d or longer.", ("granularities",))
    for aggregate in measuring.aggregates.values():
        measuring.reader.validate(aggregate, ())
    return measuring


def of_baseline(profile: Profile, table: Table, others: OtherTables) -> Profiler:
    """Without the slices and aggregates that need a column which it lacks."""

    def works(**own: Any) -> bool:
        try:
            check(profile.model_copy(update={"slices": (), "metrics": (), **own}), table, others, False, strict=False)
        except ProblemError:
            return False
        return True

    try:
        Profiler(profile.model_copy(update={"slices": ()}), table, selection(profile, None), others, strict=False)
    except ProblemError as error:
        [fault] = error.problems
        raise ConfigError.of(fault.code, f"in the baseline, {fault.message}", fault.hint, ("baseline",)) from error
    slices = tuple(text for text in profile.slices if works(slices=(text,)))
    metrics = [it for it in profile.metrics if not it.aggregate or works(metrics=[it])]
    fitting = profile.model_copy(update={"slices": slices, "metrics": metrics})
    measuring = Profiler(fitting, table, selection(profile, None), others, strict=False)
    lost = [
        *(it for it in profile.slices if it not in slices),
        *(it.name for it in profile.metrics if it not in metrics),
    ]
    measuring.notes += [f"the baseline lacks what these need: {', '.join(lost)}"] * bool(lost)
    return measuring


def _merged(old: Records, new: Records) -> Records:
    """A slice, column or custom metric that has left the profile keeps its history."""
    measured = {(place.slice_key, place.column_name) for place in new}
    kept = {place: it for place, it in old.items() if (place.slice_key, place.column_name) not in measured}
    return {
        place: it._replace(numbers=custom_numbers(old[place].numbers) | it.numbers) if place in old else it
        for place, it in new.items()
    } | kept


def _rounded(records: Records) -> dict[RecordKey, str]:
    """Without the last digits, which differ from one sum of floats to the next."""
    return {
        place: str(
            [f"{it:.9g}" if isinstance(it, float) else it for it in record.numbers.values()]
            + [record.items and list(record.items)]
        )
        for place, record in records.items()
    }
