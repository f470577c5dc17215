"""Read what the store holds."""

import os
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from fieldhealth import sql
from fieldhealth.errors import Code, ConfigError
from fieldhealth.store import triage, views
from fieldhealth.store.database import transaction
from fieldhealth.store.views import INCIDENTS, RESULTS, VIEWS, Row
from fieldhealth.windows import point_of

_LARGEST = 2**63 - 1


class Store:
    """The results and incidents in a store's file. Reading one that does not exist finds nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path)).absolute()

    def history(self, table: str | None = None, monitor: str | None = None, limit: int | None = None) -> list[Row]:
        """Results, the newest first."""
        query = f"""{RESULTS} WHERE m.table_name = coalesce(:table, m.table_name) AND m.name = coalesce(:name, m.name)
                    ORDER BY r.point DESC, r.id, x.group_id LIMIT :limit"""
        return self._rows(query, table=table, name=monitor, limit=-1 if limit is None else min(limit, _LARGEST))

    def incidents(self, table: str | None = None, *, all: bool = False) -> list[Row]:
        """The unresolved incidents, or all: the most serious first."""
        unresolved = "" if all else "AND i.status != 'resolved'"
        query = f"""{INCIDENTS} WHERE i.table_name = coalesce(:table, i.table_name) {unresolved}
                    ORDER BY i.status = 'resolved', i.level != 'critical', i.level = 'info', i.id"""
        return self._rows(query, table=table)

    def incident(self, id: int) -> Row:
        """One incident, with its `events` and the `results` that are attached to it."""
        found = self._rows(f"{INCIDENTS} WHERE i.id = :id", id=id) if 0 < id <= _LARGEST else []
        if not found:
            hint = "fieldhealth incidents list --all shows those there are."
            raise ConfigError.of(Code.NOT_FOUND, f"there is no incident {id}", hint)
        events = "SELECT time, author, event, detail FROM incident_events WHERE incident_id = :id ORDER BY id"
        results = f"""{RESULTS} WHERE x.incident_id = :id
                      AND r.point >= (SELECT first_point FROM incidents WHERE id = :id)
                      AND x.group_id = (SELECT group_id FROM incidents WHERE id = :id) ORDER BY r.point DESC, r.id"""
        return found[0] | {"events": self._rows(events, id=id), "results": self._rows(results, id=id)}

    def feedback(self, id: int, verdict: triage.Verdict, author: str | None = None) -> str:
        """Teach the band: "false_alarm" makes the incident's values normal, "confirmed" keeps them out for good.

        A false alarm is resolved. The answer says in a sentence what will happen from now on.
        """
        self.incident(id)
        with transaction(self.path, write=True) as (connection, _):
            return triage.feedback(triage.Desk.of(connection, author), id, verdict)

    def latest(self) -> list[Row]:
        """For each monitor, the time and the status of its newest scan."""
        newest = "SELECT max(point) FROM readings WHERE series = m.series AND monitor_id = m.id"
        return self._rows(
            f"""SELECT m.table_name AS "table", m.name AS monitor, r.at, r.window_start, r.window_end,
                      CASE WHEN max(r.broken) THEN 'error' WHEN max(x.status = 'failed') THEN 'failed'
                           WHEN max(x.status = 'no_data' AND x.incident_id IS NOT NULL) THEN 'no_data'
                           WHEN max(x.status = 'passed') THEN 'passed' ELSE min(x.status) END AS status
               FROM monitors AS m
               CROSS JOIN readings AS r ON r.monitor_id = m.id AND r.series = m.series
                   AND r.point = coalesce(({newest} AND point <= :now), ({newest}))
               CROSS JOIN results AS x ON x.reading_id = r.id GROUP BY m.id""",
            now=point_of(datetime.now(UTC)),
        )

    def names(self) -> list[Row]:
        """The table and name of each monitor that has ever run."""
        return self._rows('SELECT table_name AS "table", name AS monitor FROM monitors')

    def sql(self, query: str, others: sql.Catalog = lambda mentions: {}) -> list[Row]:
        """Run one SELECT, in DuckDB's dialect, over `scans`, `results` and `incidents`."""

        def catalog(mentions: sql.Mentions) -> dict[str, pl.DataFrame]:
            with transaction(self.path, write=False) as (connection, _):
                own = views.frames(connection, mentions)
            return others(replace(mentions, tables=mentions.tables.difference(VIEWS))) | own

        return sql.query(query, catalog)

    def _rows(self, query: str, **parameters: Any) -> list[Row]:
        with transaction(self.path, write=False) as (connection, _):
            return views.rows(connection, query, parameters)
