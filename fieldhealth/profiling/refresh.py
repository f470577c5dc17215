"""Bring a table's stored profile up to date. Each step is a transaction, so a refresh that is cut off goes on later."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from fieldhealth.checks import Profile
from fieldhealth.engines import Others, Selection
from fieldhealth.errors import Code, ConfigError, ProblemError, Redact, about
from fieldhealth.profiling import drift
from fieldhealth.profiling.measuring import Measuring
from fieldhealth.sources import Table
from fieldhealth.store import transaction
from fieldhealth.store.profiles import BASELINE, Place, Records, Shelf, Shelved, retired
from fieldhealth.text import digest
from fieldhealth.windows import HOURS, TICK, Window, before, point_of, seconds

COMPARED_AT_ONCE = 20
LONG_AGO = datetime(1000, 1, 1, tzinfo=UTC)


@dataclass
class Refresh:
    """`at` is the time that it stands at. With `full`, every window that the source has is profiled again."""

    table: str
    profile: Profile
    store: Path
    at: datetime
    redact: Redact
    advance: Callable[[int], None]
    full: bool = False
    notes: dict[str, None] = field(default_factory=dict)
    windows: int = 0
    rows: int = 0
    measuring: Measuring | None = None  # For its columns and their types.

    def __post_init__(self) -> None:
        self.zone, self.series = self.profile.zone, series_of(self.table, self.profile)
        self.started = point_of(datetime.now(UTC))
        self.seen: set[tuple[str, Window]] = set()  # The windows in which it found rows.

    @contextmanager
    def shelf(self, write: bool = False) -> Iterator[Shelf]:
        with transaction(self.store, write) as (connection, new):
            self.notes |= {f"made a new store at {self.store}": None} if new else {}
            yield Shelf(connection, self.series)

    @cached_property
    def id(self) -> int:
        profile = self.profile
        with self.shelf(write=True) as shelf:
            return shelf.enrol(self.table, digest(profile.recipe), profile.about, profile.hides)

    def put(
        self,
        table: Table,
        others: Others,
        granularity: str,
        windows: Sequence[Window],
        by_timestamp: bool,
        pruned: Callable[[Window], bool] = lambda window: False,
    ) -> None:
        """Profile these windows. One that has lost rows stays as it was if the source was `pruned` there."""
        rows = selection(self.profile, windows if by_timestamp else None)
        measuring, number = Measuring(self.profile, table, rows, others), self.id
        self.measuring = self.measuring or measuring
        found, labelled = measuring.records(self.advance)
        self.notes |= dict.fromkeys(measuring.notes)
        with self.shelf(write=True) as shelf:
            for window, records, labels in zip(windows, map(self._redacted, found), labelled, strict=True):
                start, size = point_of(window.start), next((it.numbers["count"] for it in records.values()), 0)
                old = shelf.window(granularity, start)
                if not size or (old and size < old.row_count and pruned(window)):
                    continue
                times = start, point_of(window.end), max(point_of(self.at), old.as_at if old else 0), self.started
                version = None if table.version is None else str(table.version)
                shelved = Shelved(old and old.id, number, self.series, granularity, *times, version, size, labels)
                shelf.put(shelved, _merged(shelf.records(old), records) if old else records)
                self.windows, self.rows = self.windows + 1, self.rows + size
        self.seen |= {(granularity, window) for window, records in zip(windows, found, strict=True) if records}

    def baseline(self, read: Callable[[], Table], others: Others, origin: str | None) -> None:
        """It is read again unless `origin`, a digest of its files, and the profile are as they were."""
        number = self.id
        with self.shelf(write=True) as shelf:
            old = shelf.window(BASELINE, 0)
            shelf.outdate(all=False)
        if old and origin and (old.origin, old.profile_id) == (origin, number) and not self.full:
            return
        measuring = of_baseline(self.profile, read(), others)
        with about("baseline"):
            [records], _ = measuring.records(self.advance)
            if not (records := self._redacted(records)):
                raise ConfigError.of(Code.NO_SOURCE, "the baseline has no rows", "Give it some.")
        self.notes |= dict.fromkeys(measuring.notes)
        with self.shelf(write=True) as shelf:
            old = shelf.window(BASELINE, 0)
            shelf.outdate(all=not old or _essence(shelf.records(old)) != _essence(records))
            shelf.put(Shelved(old and old.id, number, self.series, BASELINE, 0, 0, 0, 0, origin, 0, 0, True), records)

    def compare(self) -> None:
        """Measure the drift of each window that has changed, or whose predecessor or baseline has."""
        while True:
            with self.shelf(write=True) as shelf:
                windows = shelf.windows(None, "NOT compared AND granularity != 'baseline'", newest=COMPARED_AT_ONCE)
                if not windows:
                    return
                baseline = shelf.windows(BASELINE) if self.profile.baseline is not None else []
                pairs = [(it, other) for it in windows for other in (*shelf.before(it), *baseline)]
                records = {it: shelf.records(it) for it in {*windows, *(other for _, other in pairs)}}
                drifts = drift.between([(records[it], records[other]) for it, other in pairs], self.profile.metrics)
                for window in windows:
                    own = {other: found for (it, other), found in zip(pairs, drifts, strict=True) if it is window}
                    shelf.put_drift(window, records[window], own)

    def prune(self, retention: str) -> None:
        with self.shelf(write=True) as shelf:
            shelf.prune(self.table, point_of(before(datetime.now(UTC), retention, self.zone)))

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


def check(profile: Profile, table: Table, others: Others, by_timestamp: bool, strict: bool = True) -> Measuring:
    """Meet, without a row, the faults that a refresh would."""
    windows = [Window(LONG_AGO, LONG_AGO + TICK)] if by_timestamp else None
    if by_timestamp and not profile.timestamp:
        raise ConfigError(profile.undated())
    measuring = Measuring(profile, table, selection(profile, windows), others, strict)
    if measuring.reader.stamp_type == pl.Date and min(HOURS[it] for it in profile.granularities) < 24:
        message = "the timestamp holds dates, which cannot be cut into windows shorter than a day"
        raise ConfigError.of(Code.COLUMN_TYPE, message, "Use 1d or longer.", ("granularities",))
    for aggregate in measuring.aggregates.values():
        measuring.reader.try_out(aggregate, ())
    return measuring


def of_baseline(profile: Profile, table: Table, others: Others) -> Measuring:
    """Without the slices and aggregates that need a column which it lacks."""

    def works(**own: Any) -> bool:
        try:
            check(profile.model_copy(update={"slices": (), "metrics": (), **own}), table, others, False, strict=False)
        except ProblemError:
            return False
        return True

    try:
        Measuring(profile.model_copy(update={"slices": ()}), table, selection(profile, None), others, strict=False)
    except ProblemError as error:
        [fault] = error.problems
        raise ConfigError.of(fault.code, f"in the baseline, {fault.message}", fault.hint, ("baseline",)) from error
    slices = tuple(text for text in profile.slices if works(slices=(text,)))
    metrics = [it for it in profile.metrics if not it.aggregate or works(metrics=[it])]
    fitting = profile.model_copy(update={"slices": slices, "metrics": metrics})
    measuring = Measuring(fitting, table, selection(profile, None), others, strict=False)
    lost = [
        *(it for it in profile.slices if it not in slices),
        *(it.name for it in profile.metrics if it not in metrics),
    ]
    measuring.notes += [f"the baseline lacks what these need: {', '.join(lost)}"] * bool(lost)
    return measuring


def _merged(old: Records, new: Records) -> Records:
    """A slice, column or custom metric that has left the profile keeps its history."""
    measured = {(place.slice_key, place.column) for place in new}
    kept = {place: it for place, it in old.items() if (place.slice_key, place.column) not in measured}
    return {
        place: it._replace(numbers=retired(old[place].numbers) | it.numbers) if place in old else it
        for place, it in new.items()
    } | kept


def _essence(records: Records) -> dict[Place, str]:
    """Without the last digits, which differ from one sum of floats to the next."""
    return {
        place: str(
            [f"{it:.9g}" if isinstance(it, float) else it for it in record.numbers.values()]
            + [record.items and list(record.items)]
        )
        for place, record in records.items()
    }
