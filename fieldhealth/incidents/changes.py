"""An incident on a Delta table keeps the commits between its last good scan and its failure."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Any
from zoneinfo import ZoneInfo

from fieldhealth.errors import SourceError
from fieldhealth.sources.delta_log import Log
from fieldhealth.store import Ledger
from fieldhealth.store.desk import stamp
from fieldhealth.text import to_json
from fieldhealth.windows import moment_of

MOST = 50

_GOOD = """SELECT s.version FROM readings AS r CROSS JOIN scans AS s ON s.id = r.scan_id
           CROSS JOIN results AS x ON x.reading_id = r.id AND x.group_id = :group
           WHERE r.monitor_id IN (SELECT id FROM monitors WHERE table_name = :table AND id = coalesce(:monitor, id))
               AND x.status IN ('passed', 'learning') AND r.point <= :point AND s.version <= :version
               AND NOT (s.version = :version AND s.stored_at >= :since)
           ORDER BY r.point DESC, s.id DESC LIMIT 1"""


def note_changes(ledger: Ledger, log: Log, version: int, catching_up_since: datetime | None) -> None:
    """Call it before the scan is stored. Windows that passed earlier in the same catch-up saw the same commits."""
    query = """SELECT id, monitor_id, group_id, first_point FROM incidents
               WHERE table_name = ? AND status != 'resolved' AND commits IS NULL AND opened_at = ?"""
    opened = ledger.connection.execute(query, [ledger.table, ledger.time]).fetchall()
    newest, since = (
        list(_newest(log, version)) if opened else [],
        stamp(catching_up_since or datetime.max.replace(tzinfo=UTC)),
    )
    for number, monitor, group, point in opened:
        keys = {"table": ledger.table, "monitor": monitor, "group": group, "point": point}
        [good] = ledger.connection.execute(_GOOD, keys | {"version": version, "since": since}).fetchone() or [None]
        listed = list(takewhile(lambda commit: good is None or commit["version"] > good, newest))  # noqa: B023
        found = {"last_good_version": good, "version": version, "commits": listed}
        ledger.connection.execute("UPDATE incidents SET commits = ? WHERE id = ?", [to_json(found), number])


def _newest(log: Log, version: int) -> Iterator[dict[str, Any]]:
    with suppress(OSError, SourceError):  # The log may be cleaned up at any time.
        for commit in islice(log.back_from(version), MOST):
            found = {key: it for key, it in commit.summary().items() if key not in ("point", "metrics")}
            yield found | {"timestamp": stamp(moment_of(commit.point, ZoneInfo("UTC")))}
