"""Prune a table's old results, or forget the table. Pruning keeps incidents, and what the scheduler and bands need."""

import json
import sqlite3
from collections.abc import Mapping

from fieldhealth.store import activity
from fieldhealth.store.ledger import Ledger
from fieldhealth.store.profiles import OF_TABLE, drop_windows


def prune(ledger: Ledger, cutoff: int, depths: Mapping[str, int]) -> None:
    """`depths` has the scans of history to keep for each series that is still watched.

    A script's monitors, which have no project, are left alone.
    """
    execute = ledger.connection.execute
    old = execute(
        """SELECT r.id, r.series FROM readings AS r CROSS JOIN monitors AS m ON m.id = r.monitor_id
           WHERE r.point < ? AND m.table_name = ? AND (r.series NOT IN (SELECT value FROM json_each(?)) OR EXISTS (
               SELECT 1 FROM readings WHERE series = r.series AND point > r.point AND monitor_id = r.monitor_id))
               AND (m.project IS NOT NULL OR r.series != m.series)""",
        [cutoff, ledger.table, json.dumps(list(depths))],
    ).fetchall()
    if not old:
        return
    ids = json.dumps([number for number, _ in old])
    execute("DELETE FROM results WHERE reading_id IN (SELECT value FROM json_each(?))", [ids])
    execute("DELETE FROM readings WHERE id IN (SELECT value FROM json_each(?))", [ids])
    execute("DELETE FROM scans WHERE +table_name = ? AND point < ?", [ledger.table, cutoff])
    ledger.connection.executemany(  # With DISTINCT, SQLite gives the last row for an offset past the end.
        """DELETE FROM history WHERE series = ?1 AND point < ?2 AND point <= (
               SELECT point FROM history WHERE series = ?1 GROUP BY point ORDER BY point DESC LIMIT 1 OFFSET ?3)""",
        [(series, cutoff, depths.get(series, -1) + 1) for series in {series for _, series in old}],
    )


def forget(connection: sqlite3.Connection, table: str, profiles_only: bool) -> int:
    """Other tables' rows stay, since a series is of one table."""
    before, own = connection.total_changes, "(SELECT id FROM {} WHERE table_name = ?1)".format
    connection.execute("PRAGMA secure_delete = ON")
    drop_windows(connection.execute, f"({OF_TABLE})", [table])
    readings = f"readings WHERE monitor_id IN {own('monitors')}"
    series = f"SELECT series FROM {readings} UNION SELECT series FROM monitors WHERE table_name = ?1"
    others = [
        f"history WHERE series IN ({series})",
        f"results WHERE reading_id IN (SELECT id FROM {readings})",
        readings,
        *(f"{name} WHERE incident_id IN {own('incidents')}" for name in ("accepted", "incident_events")),
        *(f"{name} WHERE table_name = ?1" for name in ("incidents", "deliveries", "scans", "monitors")),
        "groups WHERE table_name = ?1 AND id > 0",
        *(f"{name} WHERE source_id IN (SELECT id FROM sources WHERE name = ?1)" for name in activity.TABLES),
        "sources WHERE name = ?1",
    ]
    for rows in ("profiles WHERE table_name = ?1", *(() if profiles_only else others)):
        connection.execute(f"DELETE FROM {rows}", [table])
    return connection.total_changes - before
