"""Bring a table's stored profile up to date. Each step is a transaction, so a refresh that is cut off goes on later."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import groupby, pairwise
from pathlib import Path

import polars as pl

from fieldhealth.checks import Profile
from fieldhealth.engines import Others, Selection, reader_for
from fieldhealth.errors import Code, ConfigError, Redact, about
from fieldhealth.metrics import Present, Rows
from fieldhealth.profiling import drift
from fieldhealth.profiling.measuring import Measuring
from fieldhealth.sources import Table
from fieldhealth.sources.table import fold
from fieldhealth.store import transaction
from fieldhealth.store.profiles import BASELINE, SNAPSHOT, Place, Records, Shelf, Shelved, retired
from fieldhealth.text import count
from fieldhealth.windows import HOURS, TICK, Window, before, last_whole, moment_of, point_of, seconds, window_of

WINDOWS_AT_ONCE = 500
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
        profile, self.zone = self.profile, self.profile.zone
        self.series = digest(self.table, profile.dates and (repr(profile.timestamp), self.zone.key), profile.where)
        self._id: int | None = None

    @contextmanager
    def shelf(self, write: bool = False) -> Iterator[Shelf]:
        with transaction(self.store, write) as (connection, new):
            self.notes |= {f"made a new store at {self.store}": None} if new else {}
            yield Shelf(connection, self.series)

    @property
    def id(self) -> int:
        if self._id is None:
            with self.shelf(write=True) as shelf:
                self._id = shelf.enrol(
                    self.table, digest(self.profile.recipe), self.profile.about, set(map(fold, self.profile.exclude))
                )
        return self._id

    def whole(self, table: Table, others: Others, granularity: str, window: Window) -> None:
        """All the table's rows are those of this window."""
        self._profile(table, others, selection(self.profile, None), granularity, [window])

    def by_timestamp(self, table: Table, others: Others) -> None:
        self.measuring = check(self.profile, table, others, by_timestamp=True)
        for granularity in self.profile.granularities:
            start, end = self._recent(granularity), window_of(self.at, granularity, self.zone).end
            for windows in self._late_labels(table, others, granularity, start):
                self._profile(table, others, selection(self.profile, windows), granularity, windows)
            while start < end and (first := self._first(table, others, Window(start, end))):
                windows = [window_of(first, granularity, self.zone)]
                while len(windows) < WINDOWS_AT_ONCE and windows[-1].end < end:
                    windows.append(window_of(windows[-1].end, granularity, self.zone))
                self._profile(table, others, selection(self.profile, windows), granularity, windows)
                start = windows[-1].end

    def baseline(self, read: Callable[[], Table], others: Others, origin: str | None) -> None:
        """It is read again unless `origin`, a digest of its files, and the profile are as they were."""
        with self.shelf() as shelf:
            old = next(iter(shelf.windows(BASELINE)), None)
        if old and origin and (old.origin, old.profile_id) == (origin, self.id) and not self.full:
            return
        with about("baseline"):
            measuring = Measuring(self.profile, read(), selection(self.profile, None), others, strict=False)
            [records], _ = measuring.records(self.advance)
            if not records:
                raise ConfigError.of(Code.NO_SOURCE, "the baseline has no rows", "Give it some.")
        records, number = self._redacted(records), self.id
        with self.shelf(write=True) as shelf:
            old = next(iter(shelf.windows(BASELINE)), None)
            if not old or _essence(shelf.records(old)) != _essence(records):
                shelf.outdate()
            shelf.put(Shelved(old and old.id, number, self.series, BASELINE, 0, 0, 0, 0, origin, 0, 0, True), records)

    def compare(self) -> None:
        """Measure the drift of each window that has changed, or whose predecessor or baseline has."""
        while True:
            with self.shelf(write=True) as shelf:
                if not (
                    windows := shelf.windows(
                        None, "NOT compared AND granularity != 'baseline'", newest=COMPARED_AT_ONCE
                    )
                ):
                    return
                baseline = shelf.windows(BASELINE) if self.profile.baseline is not None else []
                pairs = [(it, other) for it in windows for other in (*self._previous(shelf, it), *baseline)]
                records = {it: shelf.records(it) for it in {*windows, *(other for _, other in pairs)}}
                drifts = drift.between([(records[it], records[other]) for it, other in pairs], self.profile.metrics)
                for window in windows:
                    own = {other: found for (it, other), found in zip(pairs, drifts, strict=True) if it is window}
                    shelf.put_drift(window, records[window], own)

    def prune(self, retention: str) -> None:
        with self.shelf(write=True) as shelf:
            shelf.prune(self.table, point_of(before(datetime.now(UTC), retention, self.zone)))

    def _previous(self, shelf: Shelf, window: Shelved) -> list[Shelved]:
        found = shelf.windows(window.granularity, "start < ?", window.start, newest=1)
        return [other for other in found if window.granularity == SNAPSHOT or other.end == window.start]

    def _recent(self, granularity: str) -> datetime:
        """Where the windows start that are new, or that could still get rows when they were last profiled."""
        number, profile = self.id, self.profile
        with self.shelf() as shelf:
            newest = next(iter(shelf.windows(granularity, "profile_id = ?", number, newest=1)), None)
            earlier = shelf.windows(granularity, "start < ?", point_of(self.at), newest=1)
        if self.full or not (newest and earlier):
            return LONG_AGO
        as_at, judged = moment_of(newest.as_at, self.zone), before(self.at, str(profile.delay or "0"), self.zone)
        grace = max(
            min(HOURS[granularity], 24) * 3_600, *(seconds(str(it or "0")) for it in (profile.recheck, profile.delay))
        )
        start = window_of(
            min(as_at - timedelta(seconds=grace), moment_of(newest.end, self.zone)), granularity, self.zone
        ).start
        return start if self.at > as_at else min(start, last_whole(judged, granularity, self.zone).start)

    def _first(self, table: Table, others: Others, window: Window) -> datetime | None:
        return reader_for(table, replace(selection(self.profile, [window]), where=None), others).stamp_at("min")

    def _late_labels(self, table: Table, others: Others, granularity: str, end: datetime) -> Iterator[list[Window]]:
        """Runs of older windows that have more labels than they had. Only their timestamps and labels are read."""
        with self.shelf() as shelf:
            waiting = shelf.windows(granularity, 'labelled < row_count AND "end" <= ?', point_of(end))
        if not (self.profile.label and waiting):
            return
        edges = sorted({point for it in waiting for point in (it.start, it.end)})
        spans = [Window(*pair) for pair in pairwise(moment_of(point, self.zone) for point in edges)]
        label = Present(self.profile.label)
        found = reader_for(table, selection(self.profile, spans), others).measure({(): [Rows(), label]}, self.advance)[
            ()
        ]
        had = {it.start: it.labelled for it in waiting}
        grown = [found.part(at).values[label][0] > had.get(edges[at], 2**62) for at in range(len(spans))]
        for changed, run in groupby(zip(grown, spans, strict=True), lambda pair: pair[0]):
            yield from [[window for _, window in run]] if changed else ()

    def _profile(
        self, table: Table, others: Others, rows: Selection, granularity: str, windows: Sequence[Window]
    ) -> None:
        measuring = Measuring(self.profile, table, rows, others)
        self.measuring = self.measuring or measuring
        found, labelled = measuring.records(self.advance)
        undated = [f"{count(measuring.undated, 'row')} with a null timestamp fell in no window"] * bool(
            measuring.undated
        )
        self.notes |= dict.fromkeys([*measuring.notes, *undated])
        about = (self.id, self.series, granularity)
        with self.shelf(write=True) as shelf:
            for window, records, labels in zip(windows, found, labelled, strict=True):
                start, size = point_of(window.start), next((it.numbers["count"] for it in records.values()), 0)
                old = next(iter(shelf.windows(granularity, "start = ?", start)), None)
                # The source may have been pruned since, and a changed profile is no reason to lose what it held.
                if not size or (
                    old
                    and size < old.row_count
                    and old.profile_id != self.id
                    and not self.full
                    and window.end + timedelta(1) < self.at
                ):
                    continue
                times = (
                    start,
                    point_of(window.end),
                    max(point_of(self.at), old.as_at if old else 0),
                    point_of(datetime.now(UTC)),
                )
                version = None if table.version is None else str(table.version)
                records = self._redacted(records)
                shelf.put(
                    Shelved(old and old.id, *about, *times, version, size, labels),
                    _merged(shelf.records(old), records) if old else records,
                )
                self.windows, self.rows = self.windows + 1, self.rows + size

    def _redacted(self, records: Records) -> Records:
        keys = {text: self.redact(text, False) for text in self.profile.slices}
        if all(text == shown for text, shown in keys.items()):
            return records
        return {place._replace(slice_key=keys.get(place.slice_key or "")): it for place, it in records.items()}


def selection(profile: Profile, windows: Sequence[Window] | None) -> Selection:
    span = (profile.timestamp, Window(windows[0].start, windows[-1].end)) if windows and profile.timestamp else None
    cuts = tuple(window.start for window in (windows or ())[1:])
    return Selection(span, profile.where, profile.zone, cuts, seconds(str(profile.timeout)))


def check(profile: Profile, table: Table, others: Others, by_timestamp: bool) -> Measuring:
    """Meet, without a row, the faults that a refresh would."""
    windows = [Window(LONG_AGO, LONG_AGO + TICK)] if by_timestamp else None
    if by_timestamp and not profile.timestamp:
        raise ConfigError(profile.undated())
    measuring = Measuring(profile, table, selection(profile, windows), others)
    if measuring.reader.stamp_type == pl.Date and min(HOURS[it] for it in profile.granularities) < 24:
        message = "the timestamp holds dates, which cannot be cut into windows shorter than a day"
        raise ConfigError.of(Code.COLUMN_TYPE, message, "Use 1d or longer.", ("granularities",))
    for aggregate in measuring.aggregates.values():
        measuring.reader.try_out(aggregate, ())
    return measuring


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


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
