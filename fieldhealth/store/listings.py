"""Read what the store holds."""

import os
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fieldhealth import sql
from fieldhealth.checks import rank
from fieldhealth.errors import Code, ConfigError
from fieldhealth.store import profile_views, views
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
    ) -> list[Row]:
        """The unresolved incidents, or all: the most serious first."""
        rank(level or "info")
        unresolved = "" if all or status == "resolved" else "AND i.status != 'resolved'"
        query = f"""{INCIDENTS} WHERE i.table_name = coalesce(:table, i.table_name) {unresolved}
                    AND m.name IS coalesce(:monitor, m.name) AND i.level = coalesce(:level, i.level)
                    AND (:status IS NULL OR {views.STATUS} = :status)
                    ORDER BY i.status = 'resolved', i.level != 'critical', i.level = 'info', i.id"""
        return self._rows(query, table=table, monitor=monitor, level=level, status=status)

    def incident(self, id: int) -> Row:
        """One incident, with its latest failure as `result`, its `samples`, its `events` and all its `results`."""
        found = self._rows(f"{INCIDENTS} WHERE i.id = :id", id=(id := as_id(id)))
        if not found:
            raise no_incident(id)
        events = "SELECT time, author, event, detail FROM incident_events WHERE incident_id = :id ORDER BY id"
        results = f"""{RESULTS} WHERE x.incident_id = :id
                      AND r.point >= (SELECT first_point FROM incidents WHERE id = :id)
                      AND x.group_id = (SELECT group_id FROM incidents WHERE id = :id) ORDER BY r.point DESC, r.id"""
        [own] = self._rows("SELECT result, coalesce(samples, '[]') AS samples FROM incidents WHERE id = :id", id=id)
        own["result"]["incident"] = id
        return found[0] | own | {"events": self._rows(events, id=id), "results": self._rows(results, id=id)}

    def latest(self) -> list[Row]:
        """For each monitor, the time and the status of its newest scan."""
        newest = "SELECT max(point) FROM readings WHERE series = m.series AND monitor_id = m.id"
        return self._rows(
            f"""SELECT m.table_name AS "table", m.name AS monitor, r.at, r.window_start, r.window_end,
                      (SELECT stored_at FROM scans WHERE id = r.scan_id) AS last_run,
                      CASE WHEN max(r.broken) THEN 'error' WHEN max(x.status = 'failed') THEN 'failed'
                           WHEN max(x.status = 'no_data' AND x.incident_id IS NOT NULL) THEN 'no_data'
                           WHEN max(x.status = 'passed') THEN 'passed' ELSE min(x.status) END AS status
               FROM monitors AS m
               CROSS JOIN readings AS r ON r.monitor_id = m.id AND r.series = m.series
                   AND r.point = coalesce(({newest} AND point <= :now), ({newest}))
               CROSS JOIN results AS x ON x.reading_id = r.id GROUP BY m.id""",
            now=point_of(datetime.now(UTC)),
        )

    def score(self, table: str | None = None, days: int | None = None) -> list[Row]:
        """The share of rows that broke no rule, for each day, table and dimension; the newest `days` first.

        The dimension "overall" is the mean of the others, and the table None stands for all tables together.
        """
        counts = self._rows(
            """SELECT coalesce(date(substr(r.window_end, 1, 19), '-1 second'), substr(r.at, 1, 10)) AS day,
                      m.table_name AS "table", r.dimension, sum(x.row_count) AS "rows",
                      sum(min(x.failing, x.row_count)) AS failing -- A query can return a row many times.
               FROM readings AS r CROSS JOIN monitors AS m ON m.id = r.monitor_id
               CROSS JOIN results AS x ON x.reading_id = r.id
               WHERE m.table_name = coalesce(:table, m.table_name) AND x.failing IS NOT NULL GROUP BY 1, 2, 3""",
            table=table,
        )
        return scores(counts, days)

    def names(self) -> list[Row]:
        """The table and name of each monitor that has ever run."""
        return self._rows('SELECT table_name AS "table", name AS monitor FROM monitors')

    def sql(self, query: str, others: sql.Catalog = lambda mentions: {}) -> list[Row]:
        """Run one SELECT, in DuckDB's dialect, over `scans`, `results`, `incidents` and the profiles' tables."""
        mentions = sql.select(query, "the query")
        with transaction(self.path, write=False) as (connection, _):
            profiles, comments = profile_views.frames(connection, mentions)
            own = profiles | views.frames(connection, mentions)
        frames = others(replace(mentions, tables=mentions.tables.difference(own))) | own
        return sql.query(query, frames, comments if "comment" in query.lower() or mentions.columns is None else {})

    def _rows(self, query: str, **parameters: Any) -> list[Row]:
        with transaction(self.path, write=False) as (connection, _):
            return views.rows(connection, query, parameters)
