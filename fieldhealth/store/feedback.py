"""What people and incidents have said about a series' values: which were faults, and which are normal."""

import json
from typing import NamedTuple

from fieldhealth.store.connection import Connection
from fieldhealth.store.tables import StoredTable

_OF_SERIES = "i.series = :series AND +i.table_id = :table"
_ACTIVE = "(i.status != 'resolved' AND i.stopped_at IS NULL)"
# Only the incidents of learned bands count, since a fixed bound may be one that the series has never kept.
_IS_FAULT = "i.normal_lower IS NOT NULL AND coalesce(i.resolution, '') NOT IN ('false_alarm', 'accepted')"
_IS_FAULT += " AND coalesce(i.feedback, '') != 'false_alarm'"


class FailedSpan(NamedTuple):
    """Some scans in a row in which one group failed, as points."""

    group_id: int
    first: int
    last: int
    confirmed: bool


class AcceptedChange(NamedTuple):
    """A person has accepted that one group is at `value` where `expected` was forecast."""

    group_id: int
    first: int
    last: int
    expected: float
    value: float


class FeedbackRepository:
    def __init__(self, db: Connection, table: StoredTable) -> None:
        self._db, self._table = db, table.id

    def failed_spans(self, series: str, since: int) -> list[FailedSpan]:
        """The span of an active incident has no end. A window that was repaired is in no span."""
        query = f"""
            SELECT group_id, first_point, iif({_ACTIVE}, {2**62}, last_point), coalesce(feedback, '') = 'confirmed'
            FROM incidents AS i
            WHERE {_OF_SERIES} AND (feedback = 'confirmed' OR ({_IS_FAULT} AND ({_ACTIVE} OR NOT windowed)))
                AND (last_point >= :since OR {_ACTIVE})
            UNION ALL
            SELECT group_id, point, point, false FROM incidents AS i CROSS JOIN incident_windows ON incident_id = i.id
            WHERE {_OF_SERIES} AND last_point >= :since AND {_IS_FAULT} AND windowed AND NOT {_ACTIVE}"""
        return list(map(FailedSpan._make, self._db.tuples(query, series=series, table=self._table, since=since)))

    def accepted_changes(self, series: str, metric: str, since: int) -> list[AcceptedChange]:
        """Oldest first. An incident that had stopped when it was accepted has changed no level."""
        query = f"""SELECT group_id, first_point, last_point, coalesce(expected, (normal_lower + normal_upper) / 2),
                           result
                    FROM incidents AS i WHERE {_OF_SERIES} AND last_point >= :since AND resolution = 'accepted'
                        AND stopped_at IS NULL AND metric = :metric AND coalesce(expected, normal_upper) IS NOT NULL
                        ORDER BY last_point, id"""
        found = self._db.tuples(query, series=series, table=self._table, metric=metric, since=since)
        changes = [AcceptedChange._make((*row, json.loads(result)["value"])) for *row, result in found]
        return [change for change in changes if change.value is not None]

    def accepted_values(self, series: str, metric: str) -> list[tuple[int, float, int | None]]:
        """The values that a person has called normal, each with its group's id and the one point it is for, if any."""
        query = """SELECT a.group_id, a.value, a.point FROM accepted AS a
                   CROSS JOIN incidents AS i ON i.id = a.incident_id
                   WHERE a.series = :series AND a.metric = :metric AND i.table_id = :table"""
        return self._db.tuples(query, series=series, metric=metric, table=self._table)

    def bands_before_faults(self, series: str, metric: str) -> list[tuple[int, float, float | None]]:
        """The group and the last band of each active incident."""
        query = f"""SELECT group_id, normal_lower, normal_upper FROM incidents AS i
                    WHERE {_OF_SERIES} AND {_ACTIVE} AND normal_lower IS NOT NULL AND metric = :metric"""
        return self._db.tuples(query, series=series, table=self._table, metric=metric)

    def excused_spans(self, series: str, since: int) -> list[tuple[int, int, int]]:
        """The group's id, and the first and the last point, of each incident that a person has called normal."""
        query = f"""SELECT group_id, first_point, last_point FROM incidents AS i WHERE {_OF_SERIES}
                    AND last_point >= :since
                    AND (resolution IN ('accepted', 'false_alarm') OR feedback = 'false_alarm')"""
        return self._db.tuples(query, series=series, table=self._table, since=since)

    def is_accepted(self, series: str, point: int) -> bool:
        """Whether a person has called the failure at this point normal, and it was its incident's last."""
        query = f"""SELECT 1 FROM incidents AS i
                    WHERE {_OF_SERIES} AND last_point = :point AND resolution IN ('accepted', 'false_alarm')"""
        return bool(self._db.value(query, table=self._table, series=series, point=point))
