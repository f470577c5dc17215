"""Prune a table's old results. Incidents stay, and so does what the scheduler and the bands still need."""

import json
from collections.abc import Mapping

from fieldhealth.store.ledger import Ledger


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
    execute("DELETE FROM scans WHERE table_name = ? AND point < ?", [ledger.table, cutoff])
    ledger.connection.executemany(
        """DELETE FROM history WHERE series = ?1 AND point < ?2 AND point <= (
               SELECT DISTINCT point FROM history WHERE series = ?1 ORDER BY point DESC LIMIT 1 OFFSET ?3)""",
        [(series, cutoff, depths.get(series, -1) + 1) for series in {series for _, series in old}],
    )
