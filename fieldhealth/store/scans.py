"""A table's scans and their results."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fieldhealth.core.text import as_text
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import Window, point_of
from fieldhealth.results.readings import ERROR, FAILED, LEARNING, PASSED, STATUSES, Reading
from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.groups import GroupRepository
from fieldhealth.store.tables import StoredTable
from fieldhealth.thresholds import Fixed

STATUS_BY_URGENCY = ("error", "failed", "no_data", "passed", "learning", "no_data")


@value_class
class SeriesKey:
    """Where the results of one monitor in one scan are stored: in which series, and at which time.

    The three digests grow more specific. `clock` covers how the table is cut into windows, `slice` adds the filter
    and the grouping, and `series` adds the test.
    """

    at: datetime
    window: Window | None
    clock: str
    slice: str
    series: str
    windowed: bool  # The scan has rows of its own, and does not read all records.
    rereadable: bool = True  # A later run can read them again, which it cannot do with a frame.

    @cached_property
    def point(self) -> int:
        return point_of(self.at)


class Outcome(NamedTuple):
    """What one monitor found in one scan: a reading for each of its measures."""

    key: SeriesKey
    readings: Sequence[Reading]

    @property
    def name(self) -> str:
        return self.readings[0].monitor.title


class ScannedWindow(NamedTuple):
    """A stored scan of one monitor's window. `as_at` and `stored_at` are points, and None once the scan is pruned."""

    point: int
    scan_id: int
    broken: bool
    given_up: bool  # It ended in an error, and a person resolved that incident.
    as_at: int | None
    stored_at: int | None


NEWEST_POINT = "SELECT max(point) FROM readings WHERE series = m.series AND monitor_id = m.id"  # Of the monitor `m`.
_MONITOR_ID = "(SELECT id FROM monitors WHERE table_id = :table AND name = :monitor)"
_STORED_AT = "(unixepoch(s.stored_at) * 1000000)"
_OF_MONITOR = f"FROM readings AS r LEFT JOIN scans AS s ON s.id = r.scan_id WHERE r.monitor_id = {_MONITOR_ID}"
_SCANNED_WINDOWS = f"""
    SELECT r.point, r.scan_id, r.broken, r.broken AND EXISTS (
               SELECT 1 FROM results AS x CROSS JOIN incidents AS i ON i.id = x.incident_id
               WHERE x.reading_id = r.id AND i.resolution = 'by_hand'),
           s.as_at, {_STORED_AT} {_OF_MONITOR} AND r.point <= :until"""


class ScanRepository:
    def __init__(self, db: Connection, table: StoredTable, groups: GroupRepository) -> None:
        self._db, self._table, self._groups = db, table.id, groups

    def add(self, scan: Row, outcomes: Mapping[int, Outcome]) -> None:
        """Store a scan with the outcome of each monitor, by the monitor's id. It replaces a scan of the same window."""
        newest = max(outcome.key.point for outcome in outcomes.values())
        scan_id = self._db.insert("scans", scan | {"table_id": self._table, "point": newest})
        single_results = []
        for monitor_id, (key, readings) in self._replace_earlier(outcomes).items():
            for reading in readings:
                row = {"scan_id": scan_id, "monitor_id": monitor_id} | _reading_row(key, reading)
                results = self._results(self._db.insert("readings", row), reading)
                if len(reading.groups) == 1:
                    single_results.append([value for [value] in results.values()])
                else:
                    self._db.insert_columns("results", results)
        self._db.insert_rows("results", single_results)
        statement = f"UPDATE monitors AS m SET newest_point = ({NEWEST_POINT}) WHERE id IN :ids"
        self._db.execute(statement, ids=list(outcomes))

    def earlier_incidents(self, monitor_id: int, key: SeriesKey, reading: Reading) -> dict[int, int]:
        """The incident of each group that failed when this window was last scanned, by the group's id."""
        query = """SELECT iif(:shared, i.group_id, x.group_id), i.id
                   FROM readings AS r CROSS JOIN results AS x ON x.reading_id = r.id
                   CROSS JOIN incidents AS i ON i.id = x.incident_id
                   WHERE r.series = :series AND r.point = :point AND r.monitor_id = :monitor
                       AND coalesce(i.resolution, '') != 'retired' AND i.cause != 'error'
                       AND iif(i.monitor_id IS NULL, :no_rows, NOT :empty AND i.monitor_id = :monitor)"""
        kind = {"empty": reading.empty, "no_rows": not reading.rows.any(), "shared": bool(reading.shared_incident)}
        return dict(self._db.tuples(query, series=key.series, point=key.point, monitor=monitor_id, **kind))

    def has_later_than(self, point: int) -> bool:
        """A quick test over the whole store, which spares most scans the queries below."""
        return bool(self._db.value("SELECT max(point) > :point FROM readings", point=point))

    def newest_measured(self, monitor: str, key: SeriesKey, until: int) -> int | None:
        """The monitor's newest point up to `until`. For a new monitor, it is that of any other on the same clock."""
        newest = "SELECT point FROM readings WHERE {} AND NOT broken AND point <= :until ORDER BY point DESC LIMIT 1"
        own = newest.format(f"series = :series AND monitor_id = {_MONITOR_ID}")
        others = newest.format("clock = :clock AND +monitor_id IN (SELECT id FROM monitors WHERE table_id = :table)")
        keys = {"table": self._table, "monitor": monitor, "series": key.series, "clock": key.clock, "until": until}
        point: int | None = self._db.value(f"SELECT coalesce(({own}), ({others}))", **keys)
        return point

    def was_measured(self, monitor: str, series: str) -> bool:
        rows = f"readings WHERE series = :series AND monitor_id = {_MONITOR_ID} AND NOT broken"
        return self._db.has_rows(rows, table=self._table, monitor=monitor, series=series)

    def newest_point(self, monitor: str) -> int | None:
        query = f"SELECT max(point) FROM readings WHERE monitor_id = {_MONITOR_ID}"
        point: int | None = self._db.value(query, table=self._table, monitor=monitor)
        return point

    def scheduler_position(self, monitor: str, series: str, until: int, now: int) -> int | None:
        """The newest point up to `until` that the scheduler scanned, or else that any run scanned.

        A scheduled scan does not count if it was made as at a future time which has since passed.
        """
        newest = f"(SELECT r.point {_OF_MONITOR} AND r.series = :series AND r.point <= :until AND {{}}"
        newest += " ORDER BY r.point DESC LIMIT 1)"
        scheduled = newest.format(f"s.scheduled AND ({_STORED_AT} >= r.point OR r.point > :now)")
        # Where the scheduler has never scanned the table, that search would go through all the monitor's readings.
        scheduled = f"CASE WHEN EXISTS (SELECT 1 FROM scans WHERE scheduled AND table_id = :table) THEN {scheduled} END"
        keys = {"table": self._table, "monitor": monitor, "series": series, "until": until, "now": now}
        point: int | None = self._db.value(f"SELECT coalesce({scheduled}, {newest.format('true')})", **keys)
        return point

    def scanned_windows(self, monitor: str, series: str, after: int, until: int) -> dict[int, ScannedWindow]:
        return self._scanned_windows("r.series = :series AND r.point > :after", monitor, series, after, until)

    def broken_windows(self, monitor: str, series: str, until: int) -> dict[int, ScannedWindow]:
        # The plus sign makes SQLite use the small index of broken readings.
        return self._scanned_windows("+r.series = :series AND r.broken", monitor, series, 0, until)

    def measured_points(self, monitor: str, series: str, after: int, until: int) -> tuple[int | None, set[int]]:
        """Return the monitor's first point, and the points in a span at which it ran without an error."""
        own = f"FROM readings WHERE series = :series AND monitor_id = {_MONITOR_ID}"
        keys = {"table": self._table, "monitor": monitor, "series": series}
        query = f"SELECT point {own} AND point > :after AND point <= :until AND NOT broken"
        first = self._db.value(f"SELECT point {own} ORDER BY point LIMIT 1", **keys)
        return first, set(self._db.column(query, after=after, until=until, **keys))

    def other_window_is_broken(self, incident: int, key: SeriesKey) -> bool:
        """Whether the incident's error also stands on a window that the scheduler will try again."""
        rows = """readings AS r CROSS JOIN results AS x ON x.reading_id = r.id
                  WHERE r.broken AND x.incident_id = :incident AND r.series = :series
                      AND (r.point > :point OR (:windowed AND r.point < :point))"""
        return self._db.has_rows(rows, incident=incident, series=key.series, point=key.point, windowed=key.windowed)

    def last_good_versions(
        self, monitor_id: int | None, group_ids: list[int], point: int, version: int, since: str
    ) -> dict[int, int | None]:
        """The table's version at each group's last good scan. Scans of `version` stored from `since` on are ignored."""
        query = """SELECT g.id, (
                       SELECT s.version FROM readings AS r CROSS JOIN scans AS s ON s.id = r.scan_id
                       CROSS JOIN results AS x ON x.reading_id = r.id AND x.group_id = g.id
                       WHERE r.monitor_id IN (
                               SELECT id FROM monitors WHERE table_id = :table AND (:monitor IS NULL OR id = :monitor))
                           AND x.status IN ('passed', 'learning') AND r.point <= :point AND s.version <= :version
                           AND NOT (s.version = :version AND s.stored_at >= :since)
                       ORDER BY r.point DESC, s.id DESC LIMIT 1)
                   FROM groups AS g WHERE g.id IN :groups"""
        keys = {"monitor": monitor_id, "groups": group_ids, "point": point, "version": version, "since": since}
        return dict(self._db.tuples(query, table=self._table, **keys))

    def has_older_than(self, point: int) -> bool:
        return bool(self._db.value("SELECT min(point) < :point FROM readings", point=point))

    def prune(self, cutoff: int, watched: Collection[str]) -> set[str]:
        """Delete the results before `cutoff`, and return the series that had any.

        Each monitor keeps its newest result if its series is still `watched`. A script's monitors keep everything.
        """
        old = self._db.rows(
            """SELECT r.id, r.series FROM readings AS r CROSS JOIN monitors AS m ON m.id = r.monitor_id
               WHERE r.point < :cutoff AND m.table_id = :table AND (m.in_project OR r.series != m.series)
                   AND (r.series NOT IN :watched OR EXISTS (
                       SELECT 1 FROM readings
                       WHERE series = r.series AND point > r.point AND monitor_id = r.monitor_id))""",
            cutoff=cutoff,
            table=self._table,
            watched=list(watched),
        )
        if old:
            self._delete_readings([row["id"] for row in old])
            statement = "DELETE FROM scans WHERE +table_id = :table AND point < :cutoff"
            self._db.execute(statement, table=self._table, cutoff=cutoff)
        return {row["series"] for row in old}

    def _scanned_windows(
        self, condition: str, monitor: str, series: str, after: int, until: int
    ) -> dict[int, ScannedWindow]:
        keys = {"table": self._table, "monitor": monitor, "series": series, "after": after, "until": until}
        windows = map(
            ScannedWindow._make, self._db.tuples(f"{_SCANNED_WINDOWS} AND {condition} ORDER BY r.point", **keys)
        )
        return {window.point: window for window in windows}

    def _replace_earlier(self, outcomes: Mapping[int, Outcome]) -> dict[int, Outcome]:
        """Delete the readings that a rerun replaces, and return the outcomes to store.

        An error does not replace a window that was measured before, so that outcome is left out.
        """
        to_store, replaced = dict(outcomes), []
        points = list({outcome.key.point for outcome in outcomes.values()})
        query = """SELECT id, monitor_id, series, point, broken FROM readings
                   WHERE monitor_id IN :monitors AND point IN :points"""
        for id, monitor_id, series, point, was_broken in self._db.tuples(query, monitors=list(outcomes), points=points):
            outcome = outcomes.get(monitor_id)
            if outcome and (series, point) == (outcome.key.series, outcome.key.point):
                if outcome.readings[0].problem and not was_broken:
                    to_store.pop(monitor_id, None)
                else:
                    replaced.append(id)
        if replaced:
            self._delete_readings(replaced)
        return to_store

    def _delete_readings(self, ids: list[int]) -> None:
        self._db.execute("DELETE FROM results WHERE reading_id IN :ids", ids=ids)
        self._db.execute("DELETE FROM readings WHERE id IN :ids", ids=ids)

    def _results(self, reading_id: int, reading: Reading) -> dict[str, Sequence[Any]]:
        """All the columns of the table `results`, in their order. A single value stands for all groups."""
        numbers, group_ids = reading.numbers(), self._groups.ids(reading.groups)
        columns: dict[str, Sequence[Any]] = {
            "reading_id": [reading_id],
            "group_id": group_ids,
            "status": numbers.status,
            "value": numbers.value,
            "lower": numbers.lower,
            "upper": numbers.upper,
            "row_count": numbers.rows,
            "failing": numbers.failing,
            "incident_id": [None],
            "message": [None],
        }
        if reading.values.dtype.kind in "Ou":
            columns["value"] = list(map(_storable, numbers.value))
        if isinstance(reading.band, Fixed):
            columns |= {"lower": [_storable(numbers.lower[0])], "upper": [_storable(numbers.upper[0])]}
        if reading.incidents:
            columns["incident_id"] = list(map(reading.incidents.get, range(len(group_ids))))
        if reading.problem:  # Its hint can show a row value, so the hint is not stored.
            columns["message"] = [reading.mask.hide(reading.problem.brief)]
        elif "failed" in numbers.status or "no_data" in numbers.status:
            columns["message"] = [
                reading.message(status, *rest) if status in ("failed", "no_data") else None
                for status, *rest in zip(*numbers, strict=True)
            ]
        return columns


def _reading_row(key: SeriesKey, reading: Reading) -> Row:
    status, urgency = _overall_status(reading)
    last_moment = key.window.end - timedelta(seconds=1) if key.window else key.at
    row: Row = {
        "broken": bool(reading.problem),
        "series": key.series,
        "clock": key.clock,
        "point": key.point,
        "at": key.at.isoformat(),
        "window_start": key.window and key.window.start.isoformat(),
        "window_end": key.window and key.window.end.isoformat(),
        "test": reading.monitor.test,
        "column_name": reading.column,
        "metric": reading.measure.name,
        "mode": reading.measure.threshold.mode,
        "level": reading.monitor.level,
        "dimension": reading.monitor.dimension,
        "status": status,
        "urgency": urgency,
        "day": last_moment.date().isoformat(),
        "row_count": None,
        "failing": None,
    }
    if reading.failing is not None:
        rows = reading.rows * reading.judged
        row["row_count"] = int(rows.sum())
        row["failing"] = int(np.minimum(reading.failing, rows).sum())  # A query can return a row many times.
    return row


def _overall_status(reading: Reading) -> tuple[str, int]:
    """The one status that stands for all the groups, and its rank: the lower, the more urgent.

    `no_data` is urgent only where it opened an incident. A monitor has passed once any of its groups has.
    """
    counts = np.bincount(reading.status, minlength=len(STATUSES)).tolist()
    found = [counts[ERROR], counts[FAILED], len(reading.incidents), counts[PASSED], counts[LEARNING], 1]
    return next((status, rank) for rank, status in enumerate(STATUS_BY_URGENCY) if found[rank])


def _storable(number: Any) -> Any:
    too_long = isinstance(number, Decimal) or (isinstance(number, int) and not -(2**63) <= number < 2**63)
    return as_text(number) if too_long else number
