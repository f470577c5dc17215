"""Read what the store holds."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fieldhealth import sql
from fieldhealth.checks import rank
from fieldhealth.errors import Code, ConfigError
from fieldhealth.store import profile_views, views
from fieldhealth.store.activity_views import Views
from fieldhealth.store.database import transaction
from fieldhealth.store.scores import scores
from fieldhealth.store.views import INCIDENTS, RESULTS, Row
from fieldhealth.windows import point_of

_LARGEST = 2**63 - 1


def as_id(value: Any) -> int:
    """NumPy's whole numbers too, which SQLite would take for bytes."""
    if not (str(value).isdecimal() and int(value) <= _LARGEST):
        raise no_incident(value)
    return int(value)


def no_incident(id: object) -> ConfigError:
    hint = "fieldhealth incidents list --all shows those there are."
    return ConfigError.of(Code.NOT_FOUND, f"there is no incident {id}", hint)


class Listings:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path)).absolute()

    def history(self, table: str | None = None, monitor: str | None = None, limit: int | None = None) -> list[Row]:
        """Results, the newest first."""
        query = f"""{RESULTS} WHERE m.table_name = coalesce(:table, m.table_name) AND m.name = coalesce(:name, m.name)
                    ORDER BY r.point DESC, r.id, x.group_id LIMIT :limit"""
        return self._rows(query, table=table, name=monitor, limit=-1 if limit is None else min(limit, _LARGEST))

    def incidents(
        self,
        table: str | None = None,
        *,
        monitor: str | None = None,
        level: str | None = None,
        status: str | None = None,
        all: bool = False,
        limit: int = -1,
        offset: int = 0,
    ) -> list[Row]:
        """The unresolved incidents, or all: the most serious first."""
        rank(level or "info")
        unresolved = (
            "AND (i.status = 'resolved') = 1"
            if status == "resolved"
            else ""
            if all
            else "AND (i.status = 'resolved') = 0"
        )
        query = f"""{INCIDENTS} WHERE i.table_name = coalesce(:table, i.table_name) {unresolved}
                    AND m.name IS coalesce(:monitor, m.name) AND i.level = coalesce(:level, i.level)
                    AND (:status IS NULL OR {views.STATUS} = :status)
                    ORDER BY i.status = 'resolved', i.level != 'critical', i.level = 'info', i.id
                    LIMIT :limit OFFSET :offset"""
        return self._rows(query, table=table, monitor=monitor, level=level, status=status, limit=limit, offset=offset)

    def incident(self, id: int) -> Row:
        """One incident, with its latest failure as `result`, its `samples`, its `events` and all its `results`.

        On a Delta table, `changes` has the `commits` since the `last_good_version`.
        """
        found = self._rows(f"{INCIDENTS} WHERE i.id = :id", id=(id := as_id(id)))
        if not found:
            raise no_incident(id)
        events = "SELECT time, author, event, detail FROM incident_events WHERE incident_id = :id ORDER BY id"
        mine = "AND r.monitor_id = (SELECT monitor_id FROM incidents WHERE id = :id)" * bool(found[0]["monitor"])
        results = f"""{RESULTS} WHERE x.incident_id = :id {mine}
                      AND r.point >= (SELECT first_point FROM incidents WHERE id = :id)
                      AND x.group_id = (SELECT group_id FROM incidents WHERE id = :id) ORDER BY r.point DESC, r.id"""
        kept = "SELECT result, coalesce(samples, '[]') AS samples, commits AS changes FROM incidents WHERE id = :id"
        [own] = self._rows(kept, id=id)
        own["result"]["incident"] = id
        return found[0] | own | {"events": self._rows(events, id=id), "results": self._rows(results, id=id)}

    def latest(self, monitors: Collection[tuple[str, str]] | None = None) -> list[Row]:
        """For each monitor, or each of these by table and name, the time and the status of its newest scan."""
        newest = "SELECT max(point) FROM readings WHERE series = m.series AND monitor_id = m.id"
        among = (
            "json_each(:monitors) AS j CROSS JOIN monitors AS m ON (table_name, name) = (j.value ->> 0, j.value ->> 1)"
        )
        found = self._rows(
            f"""SELECT m.table_name AS "table", m.name AS monitor, r.at, r.window_start, r.window_end, r.status,
                       (SELECT stored_at FROM scans WHERE id = r.scan_id) AS last_run, min(r.urgency) AS urgency
                FROM {"monitors AS m" if monitors is None else among}
                CROSS JOIN readings AS r ON r.monitor_id = m.id AND r.series = m.series
                    AND r.point = coalesce(({newest} AND point <= :now), ({newest})) GROUP BY m.id""",
            now=point_of(datetime.now(UTC)),
            monitors=json.dumps(list(monitors or ())),
        )
        return [{key: value for key, value in row.items() if key != "urgency"} for row in found]

    def score(self, table: str | None = None, days: int | None = None) -> list[Row]:
        """The share of rows that broke no rule, for each day, table and dimension; the newest `days` first.

        The dimension "overall" is the mean of the others, and the table None stands for all tables together.
        """
        own = "FROM scores WHERE table_name = :table" if table else "FROM scores WHERE true"
        first = f"SELECT DISTINCT day {own} ORDER BY day DESC LIMIT 1 OFFSET :days - 1"
        query = f"""SELECT day, table_name AS "table", dimension, row_count AS "rows", failing {own}
                    AND day >= coalesce(({first}), '')"""
        counts = self._rows(query, table=table, days=min(days or _LARGEST, _LARGEST))
        return scores(counts, days)

    def names(self) -> list[Row]:
        """The table and name of each monitor that has ever run."""
        return self._rows('SELECT table_name AS "table", name AS monitor FROM monitors')

    def sql(
        self, query: str, others: sql.Catalog = lambda mentions: {}, listed: Mapping[str, str] | None = None
    ) -> list[Row]:
        """Run one SELECT, in DuckDB's dialect, over `scans`, `results`, `incidents`, profiles and activity."""
        needed = Views(sql.select(query, "the query"), listed)
        mentions = needed.mentions
        with transaction(self.path, write=False) as (connection, _):
            profiles, comments = profile_views.frames(connection, mentions)
            own = profiles | views.frames(connection, mentions) | needed.frames(connection)
        frames = others(replace(mentions, tables=mentions.tables.difference(own, needed.known))) | own
        comments = comments if "comment" in query.lower() or mentions.columns is None else {}
        return sql.query(query, frames, comments, needed.create)

    def _rows(self, query: str, **parameters: Any) -> list[Row]:
        with transaction(self.path, write=False) as (connection, _):
            return views.rows(connection, query, parameters)
