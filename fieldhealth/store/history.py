"""The past values of each series, which bands are learned from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fieldhealth.checks import Measure
from fieldhealth.metrics import Rows
from fieldhealth.store.ages import AgeRepository
from fieldhealth.store.connection import Connection
from fieldhealth.store.feedback import FeedbackRepository
from fieldhealth.store.groups import GroupRepository
from fieldhealth.store.tables import StoredTable
from fieldhealth.thresholds import History, Values

SAMPLE = np.dtype([("group", "<i8"), ("value", "<f8"), ("rows", "<i8")])

_NEWEST_FIRST = """FROM history WHERE series = :series AND table_ordinal = :ordinal AND noun = :noun AND point <= :until
                   ORDER BY point DESC LIMIT :scans"""


class Entry(NamedTuple):
    """One measure in one scan. `samples` packs a SAMPLE for each group, and is None before the table's first row.

    `age` is the time in microseconds from the point to the measurement, if that is known.
    """

    point: int
    start: int
    local: int
    trained: bool
    samples: bytes | None
    age: int | None = None


class EntrySummary(NamedTuple):
    point: int
    start: int
    trained: bool
    has_rows: bool


class MetricHistory:
    """Of one table. An entry that is added counts at once, and is stored by `save`."""

    def __init__(self, db: Connection, table: StoredTable, groups: GroupRepository) -> None:
        self._db, self._table, self.groups = db, table, groups
        self.feedback, self.ages = FeedbackRepository(db, table), AgeRepository(db, table)
        self._added: dict[tuple[str, str], dict[int, Entry]] = {}

    def add(self, series: str, measure: Measure, entry: Entry) -> None:
        self._added.setdefault((series, measure.noun), {})[entry.point] = entry

    def save(self) -> None:
        """Training never replaces what a scan saw at the time, unless that scan found no rows."""
        self._db.insert_rows(
            "history",
            ((self._table.ordinal, *key, *entry) for key, added in self._added.items() for entry in added.values()),
            """ON CONFLICT (series, table_ordinal, point, noun) DO UPDATE
               SET start = excluded.start, local = excluded.local, trained = excluded.trained,
                   samples = excluded.samples, age = excluded.age
               WHERE history.trained OR NOT excluded.trained OR length(history.samples) = 0""",
            columns=("table_ordinal", "series", "noun", *Entry._fields),
        )
        self._added = {}
        self.ages.save()

    def newest_point(self, series: str, until: int) -> int | None:
        query = "SELECT max(point) FROM history WHERE series = :series AND table_ordinal = :ordinal AND point <= :until"
        newest: int | None = self._db.value(query, series=series, ordinal=self._table.ordinal, until=until)
        return newest

    def summaries(self, series: str, measure: Measure, until: int, scans: int) -> list[EntrySummary]:
        """The last stored entries up to a point, without their samples."""
        query = f"SELECT point, start, trained, coalesce(length(samples), 0) > 0 {_NEWEST_FIRST}"
        keys = {"series": series, "ordinal": self._table.ordinal, "noun": measure.noun, "until": until, "scans": scans}
        return list(map(EntrySummary._make, self._db.tuples(query, **keys)))

    def entries(self, series: str, measure: Measure, until: int, scans: int) -> list[Entry]:
        """The last entries up to a point, oldest first. Those before the first one with rows are left out."""
        query = f"SELECT point, start, local, trained, samples, age {_NEWEST_FIRST}"
        keys = {"series": series, "ordinal": self._table.ordinal, "noun": measure.noun, "until": until, "scans": scans}
        by_point = {entry.point: entry for entry in map(Entry._make, self._db.tuples(query, **keys))}
        by_point |= self._added.get((series, measure.noun), {})
        entries = [by_point[point] for point in sorted(by_point) if point <= until][-scans:]
        return entries[next((at for at, entry in enumerate(entries) if entry.samples), -1) :]

    def grid(self, measure: Measure, entries: list[Entry], ids: list[int], min_rows: int) -> History:
        """The entries as a threshold takes them: a row for each scan and a column for each of these groups."""
        shape = len(entries), len(ids) + 1  # The spare last column takes the groups that were not asked for.
        values, rows, faults = np.full(shape, np.nan), np.zeros(shape), np.zeros(shape, bool)
        samples = _unpack(entries)
        scans = _scan_of_each_sample(entries)
        columns = positions_among(ids, samples["group"])
        values[scans, columns], rows[scans, columns] = samples["value"], samples["rows"]
        if measure.metric == Rows():  # Once a group has had rows, a scan without it counts as 0 rows.
            scanned = np.array([[entry.samples is not None] for entry in entries])
            values = np.where(scanned & np.maximum.accumulate(rows > 0), rows, np.nan)
        else:
            values[rows < min_rows] = np.nan
        times = np.array([entry.local for entry in entries], "datetime64[s]")
        return History(times, values, rows, faults).part(series=slice(-1))

    def groups_with_incidents(self, series: str, until: int) -> list[int]:
        """The ids of the groups that have an active incident which began by this point."""
        query = """SELECT group_id FROM incidents INDEXED BY active WHERE status != 'resolved' AND stopped_at IS NULL
                   AND table_id = :table AND first_point <= :until AND series = :series AND group_id > 0"""
        return self._db.column(query, table=self._table.id, until=until, series=series)

    def forget(self, series: str, measure: Measure, before: int, kept: list[int]) -> None:
        """Delete a measure's entries before a point, except those at the `kept` points. Its variants go with it."""
        statement = """DELETE FROM history WHERE series = :series AND table_ordinal = :ordinal AND point < :before
                       AND substr(noun, 1, length(:noun)) = :noun AND point NOT IN :kept"""
        keys = {"series": series, "ordinal": self._table.ordinal, "noun": measure.noun}
        self._db.execute(statement, before=before, kept=kept, **keys)

    def prune(self, cutoff: int, scans_to_keep: Mapping[str, int]) -> None:
        """Delete the entries of these series before `cutoff`, except for the newest so many."""
        own = "FROM history WHERE series = :series AND table_ordinal = :ordinal"
        # With DISTINCT in place of GROUP BY, SQLite gives the last row for an offset past the end.
        statement = f"""DELETE {own} AND point < :cutoff
                        AND point <= (SELECT point {own} GROUP BY point ORDER BY point DESC LIMIT 1 OFFSET :keep)"""
        for series, keep in scans_to_keep.items():
            self._db.execute(statement, series=series, ordinal=self._table.ordinal, cutoff=cutoff, keep=keep)
            self.ages.prune(series)


def group_ids_in(entries: list[Entry], times: int = 1) -> Values:
    """The groups that have a sample in at least so many of the entries."""
    return np.flatnonzero(np.bincount(_unpack(entries)["group"]) >= times)


def mean_of_groups(entries: Sequence[Entry]) -> Values:
    """One value for each entry, in which its groups count by their rows. It is NaN if none of them has a value."""
    samples = _unpack(entries)
    known = np.isfinite(samples["value"])
    scans, values, rows = _scan_of_each_sample(entries)[known], samples["value"][known], samples["rows"][known]
    totals = np.bincount(scans, rows, len(entries))
    return np.where(
        totals > 0, np.bincount(scans, values * (rows / np.maximum(totals[scans], 1)), len(entries)), np.nan
    )


def _scan_of_each_sample(entries: Sequence[Entry]) -> Values:
    return np.repeat(np.arange(len(entries)), [len(entry.samples or b"") // SAMPLE.itemsize for entry in entries])


def _unpack(entries: Sequence[Entry]) -> Values:
    return np.frombuffer(b"".join(entry.samples or b"" for entry in entries), SAMPLE)


def positions_among(ids: list[int], wanted: Values) -> Values:
    """The position of each wanted id among `ids`, or -1 if it is not there."""
    if not len(wanted):
        return wanted
    lowest, highest = min(ids), max(ids)
    lookup = np.full(highest - lowest + 2, -1)
    lookup[np.subtract(ids, lowest)] = np.arange(len(ids))
    found: Values = lookup[np.clip(wanted - lowest, -1, highest - lowest + 1)]
    return found
