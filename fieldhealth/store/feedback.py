"""What people and incidents have said about a series' values: which were faults, and which are normal."""

from typing import NamedTuple

from fieldhealth.store.connection import Connection
from fieldhealth.store.tables import StoredTable

_OF_SERIES = "i.series = :series AND +i.table_id = :table"
_ACTIVE = "(i.status != 'resolved' AND i.stopped_at IS NULL)"
# Only the incidents of learned bands count, since a fixed bound may be one that the series has never kept.
_IS_FAULT = "i.normal_lower NOT NULL AND coalesce(i.resolution, '') NOT IN ('false_alarm', 'accepted')"
_IS_FAULT += " AND i.feedback IS NOT 'false_alarm'"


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
            SELECT group_id, first_point, iif({_ACTIVE}, {2**62}, last_point), feedback IS 'confirmed'
            FROM incidents AS i
            WHERE {_OF_SERIES} AND (feedback = 'confirmed' OR ({_IS_FAULT} AND ({_ACTIVE} OR NOT windowed)))
                AND (last_point >= :since OR {_ACTIVE})
            UNION ALL
            SELECT group_id, point, point, false FROM incidents AS i CROSS JOIN incident_windows ON incident_id = i.id
            WHERE {_OF_SERIES} AND last_point >= :since AND {_IS_FAULT} AND windowed AND NOT {_ACTIVE}"""
        return list(map(FailedSpan._make, self._db.execute(query, series=series, table=self._table, since=since)))

    def accepted_changes(self, series: str, metric: str, since: int) -> list[AcceptedChange]:
        """Oldest first. An incident that had stopped when it was accepted has changed no level."""
        query = f"""SELECT group_id, first_point, last_point, coalesce(expected, (normal_lower + normal_upper) / 2),
                           json_extract(result, '$.value') AS value
                    FROM incidents AS i WHERE {_OF_SERIES} AND last_point >= :since AND resolution = 'accepted'
                        AND stopped_at IS NULL AND metric = :metric AND coalesce(expected, normal_upper) NOT NULL
                        AND value NOT NULL ORDER BY last_point"""
        found = self._db.execute(query, series=series, table=self._table, metric=metric, since=since)
        return list(map(AcceptedChange._make, found))

    def accepted_values(self, series: str, metric: str) -> list[tuple[int, float, int | None]]:
        """The values that a person has called normal, each with its group's id and the one point it is for, if any."""
        query = """SELECT a.group_id, a.value, a.point FROM accepted AS a
                   CROSS JOIN incidents AS i ON i.id = a.incident_id
                   WHERE a.series = :series AND a.metric = :metric AND i.table_id = :table"""
        return self._db.execute(query, series=series, metric=metric, table=self._table).fetchall()

    def bands_before_faults(self, series: str, metric: str) -> list[tuple[int, float, float | None]]:
        """The group and the last band of each active incident."""
        query = f"""SELECT group_id, normal_lower, normal_upper FROM incidents AS i
                    WHERE {_OF_SERIES} AND {_ACTIVE} AND normal_lower NOT NULL AND metric = :metric"""
        return self._db.execute(query, series=series, table=self._table, metric=metric).fetchall()

    def excused_spans(self, series: str, since: int) -> list[tuple[int, int, int]]:
        """The group's id, and the first and the last point, of each incident that a person has called normal."""
        query = f"""SELECT group_id, first_point, last_point FROM incidents AS i WHERE {_OF_SERIES}
                    AND last_point >= :since
                    AND (resolution IN ('accepted', 'false_alarm') OR feedback = 'false_alarm')"""
        return self._db.execute(query, series=series, table=self._table, since=since).fetchall()

    def is_accepted(self, series: str, point: int) -> bool:
        """Whether a person has called the failure at this point normal, and it was its incident's last."""
        query = f"""SELECT 1 FROM incidents AS i
                    WHERE {_OF_SERIES} AND last_point = :point AND resolution IN ('accepted', 'false_alarm')"""
        return bool(self._db.value(query, table=self._table, series=series, point=point))
