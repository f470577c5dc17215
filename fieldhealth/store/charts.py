"""The values that the charts of monitors and incidents draw."""

from datetime import datetime

import numpy as np

from fieldhealth.core.windows import EPOCH, TICK, point_of
from fieldhealth.results.display import as_row_count
from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.groups import WHOLE_TABLE
from fieldhealth.store.history import SAMPLE
from fieldhealth.store.listings import MONITOR_ID, RESULTS, listed_rows


class ChartQueries:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def incident_history(self, incident: Row, scans: int) -> list[Row]:
        """The history of an incident's series and group."""
        if not incident["monitor"]:
            return []
        [keys] = self._db.rows("SELECT group_id, series FROM incidents WHERE id = :id", id=incident["id"])
        test = incident["result"]["test"]
        return self.monitor_history(incident["table"], incident["monitor"], test, scans=scans, **keys)

    def monitor_history(
        self, table: str, monitor: str, test: str, group_id: int, scans: int, series: str | None = None
    ) -> list[Row]:
        """One group's last results, oldest first. The values that its band was trained on fill up the rest."""
        if test == "watch":
            results, group_id = self._watch_history(table, monitor, scans, series), WHOLE_TABLE
        else:
            results = self._group_history(table, monitor, group_id, scans, series)
        trained = []
        for first in {row["metric"]: row for row in reversed(results)}.values():
            # The history holds failing rows only as a percentage.
            in_history = test == "watch" or first["failing"] is None or first["metric"].endswith("_percent")
            if in_history and first["mode"] in ("auto", "rolling", "watch"):
                trained += self._trained_values(first, series, group_id, scans - len(results))
        return trained + results

    def _group_history(self, table: str, monitor: str, group_id: int, scans: int, series: str | None) -> list[Row]:
        """One group's last results, oldest first. By default they are of the series that the monitor measures now."""
        query = f"""{RESULTS} WHERE r.monitor_id = {MONITOR_ID} AND r.series = coalesce(:series, m.series)
                    AND x.group_id = :group ORDER BY r.point DESC, r.id DESC LIMIT :scans"""
        rows = listed_rows(self._db, query, table=table, monitor=monitor, group=group_id, scans=scans, series=series)
        return rows[::-1]

    def _watch_history(self, table: str, monitor: str, scans: int, series: str | None) -> list[Row]:
        """The number of rows in a watched table's last scans, oldest first, each with its scan's status."""
        first = (
            f"SELECT min(id) FROM readings WHERE monitor_id = {MONITOR_ID} AND series = r.series AND point = r.point"
        )
        query = f"""{RESULTS} WHERE r.monitor_id = {MONITOR_ID} AND r.series = coalesce(:series, m.series)
                    AND r.id = ({first}) ORDER BY r.point DESC LIMIT :scans"""
        rows = listed_rows(self._db, query, table=table, monitor=monitor, scans=scans, series=series)
        return list(map(as_row_count, reversed(rows)))

    def _trained_values(self, first_result: Row, series: str | None, group_id: int, scans: int) -> list[Row]:
        """The values from before a series' first result, in the form of results that have no band."""
        first, metric = datetime.fromisoformat(first_result["at"]), first_result["metric"]
        query = f"""SELECT h.start, h.point, h.samples FROM monitors AS m CROSS JOIN tables AS t ON t.id = m.table_id
                    CROSS JOIN history AS h ON h.series = coalesce(:series, m.series) AND h.table_ordinal = t.ordinal
                    WHERE m.id = {MONITOR_ID} AND h.point < :first
                        AND :metric IN (noun, noun || '_count', noun || '_percent')
                    ORDER BY h.point DESC, noun DESC LIMIT :scans"""
        keys = {"table": first_result["table"], "monitor": first_result["monitor"], "series": series, "metric": metric}
        entries = self._db.tuples(query, **keys, first=point_of(first), scans=max(scans, 0))
        rows = []
        for *points, packed in entries:
            start, end = ((EPOCH + point * TICK).astimezone(first.tzinfo).isoformat() for point in points)
            row = {"metric": metric, "status": "trained", "lower": None, "upper": None, "at": end}
            row["window"] = first_result["window"] and {"start": start, "end": end}
            samples = np.frombuffer(packed or b"", SAMPLE)
            rows += [row | {"value": value} for value in samples["value"][samples["group"] == group_id].tolist()]
        return rows[::-1]
