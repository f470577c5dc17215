"""An incident on a versioned table keeps the commits between its last good scan and its failure."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby, islice
from typing import Any
from zoneinfo import ZoneInfo

from fieldhealth.core.text import to_json
from fieldhealth.core.windows import moment_of, utc_text
from fieldhealth.incidents.tracker import Opened
from fieldhealth.sources import VersionedTable
from fieldhealth.sources.versions import ROLLBACK
from fieldhealth.store import TableRepositories, Transaction

MAX_COMMITS = 50


def attach_commits(
    tx: Transaction,
    table: TableRepositories,
    opened: Sequence[Opened],
    versioned: VersionedTable,
    catching_up_since: datetime | None,
) -> None:
    """Call this before the scan is stored.

    A window that passed earlier in the same catch-up saw the same version, so it does not count as the last good scan.
    """
    if not opened:
        return
    version = versioned.version
    newest = newest_commits(versioned, MAX_COMMITS)
    since = utc_text(catching_up_since or datetime.max.replace(tzinfo=UTC))
    for (monitor_id, point), same_scan in groupby(opened, lambda incident: (incident.monitor_id, incident.point)):
        ids = {incident.id: incident.group_id for incident in same_scan}
        versions = table.scans.last_good_versions(monitor_id, list(ids.values()), point, version, since)
        for id, group_id in ids.items():
            good = versions[group_id]
            commits = [it for it in newest if good is None or it["version"] > good or it["operation"] == ROLLBACK]
            changes = {"last_good_version": good, "version": version, "commits": commits}
            if good is not None and (count := versioned.count_after(good)) != version - good:
                changes["count"] = count  # Not every version of an Iceberg table is a commit of its main branch.
            tx.incidents.update(id, {"commits": to_json(changes)})


def newest_commits(versioned: VersionedTable, number: int) -> list[dict[str, Any]]:
    return [_as_stored(commit) for commit in islice(versioned.commits(), number)]


def _as_stored(commit: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in commit.items() if key not in ("point", "metrics")}
    return kept | {"timestamp": utc_text(moment_of(commit["point"], ZoneInfo("UTC")))}
