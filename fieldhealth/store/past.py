"""What a scan needs to know about the scans before it."""

import json
from collections.abc import Mapping, Sequence

from fieldhealth.groups import Groups, Key
from fieldhealth.store.ledger import Filing, Ledger
from fieldhealth.text import from_json
from fieldhealth.windows import point_of

REMEMBERED_SCANS = 5  # A vanished group is reported for this many scans, or while it has an incident.

_NEWEST = "SELECT point FROM readings WHERE {} AND NOT broken AND point <= ?1 ORDER BY point DESC LIMIT 1"
_OWN = "series = ?2 AND monitor_id = (SELECT id FROM monitors WHERE table_name = ?3 AND name = ?4)"
_NEWEST_POINT = f"SELECT coalesce(({_NEWEST.format(_OWN)}), ({_NEWEST.format('clock = ?5')}), ?6)"


def backfills(ledger: Ledger, filings: Mapping[str, Filing]) -> set[str]:
    """The monitors for which a later window was scanned: by itself or, if it is new, by any on the same clock.

    A scan dated in the future does not count against one that is not. One mistyped date would otherwise
    turn every real run into a backfill, and no incident would open again.
    """

    def newest(monitor: str, filing: Filing) -> int:
        until = point_of(ledger.now) if filing.at <= ledger.now else 2**62
        keys = (until, filing.series, ledger.table, monitor, filing.clock, filing.point)
        return int(ledger.connection.execute(_NEWEST_POINT, keys).fetchone()[0])

    [last] = ledger.connection.execute("SELECT max(point) FROM readings").fetchone()
    behind = {name: filing for name, filing in filings.items() if last is not None and last > filing.point}
    return {name for name, filing in behind.items() if newest(name, filing) > filing.point}


def vanished(ledger: Ledger, filings: Sequence[Filing], present: Groups) -> dict[str, Key]:
    """The groups of a slice that are not present, but were lately or have an unresolved incident."""
    missing = ledger.connection.execute(
        """SELECT identity, label FROM groups WHERE id > 0 AND id IN (
               SELECT group_id FROM results WHERE row_count > 0 AND reading_id IN (
                   SELECT max(id) FROM readings
                   WHERE clock = :clock AND slice = :slice AND point < :point AND NOT broken
                   GROUP BY point ORDER BY point DESC LIMIT :scans)
               UNION
               SELECT group_id FROM incidents
               WHERE status != 'resolved' AND table_name = :table AND first_point <= :point
                   AND series IN (SELECT value FROM json_each(:series))
               EXCEPT SELECT value FROM json_each(:present))""",
        {
            "clock": filings[0].clock,
            "slice": filings[0].slice,
            "point": filings[0].point,
            "scans": REMEMBERED_SCANS,
            "table": ledger.table,
            "series": json.dumps([filing.series for filing in filings]),
            "present": json.dumps(ledger.group_ids(present)),
        },
    )
    return {identity: tuple(from_json(label).values()) for identity, label in missing}
