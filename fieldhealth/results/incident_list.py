"""Shorten a list of incidents for people, by folding children into their parents."""

from collections import Counter
from collections.abc import Sequence

from fieldhealth.results.display import Row

LEVELS = ("critical", "warning", "info")
STATUSES = ("open", "acknowledged", "muted", "stopped", "resolved")  # Like the levels, the most urgent is first.


def folded(incidents: Sequence[Row]) -> list[Row]:
    """Leave out each child whose parent is in the list, and count it in the parent's `folded`.

    A parent must hide nothing, so a child stays if its level or its status is more urgent than its parent's.
    """
    by_id = {incident["id"]: incident for incident in incidents}

    def shown_as(incident: Row) -> int:
        while (parent := by_id.get(incident["parent"])) and _stands_for(parent, incident):
            incident = parent
        return int(incident["id"])

    members = Counter(map(shown_as, incidents))
    return [{**incident, "folded": members[incident["id"]] - 1} for incident in incidents if incident["id"] in members]


def _stands_for(parent: Row, child: Row) -> bool:
    as_serious = LEVELS.index(parent["level"]) <= LEVELS.index(child["level"])
    return as_serious and STATUSES.index(parent["status"]) <= STATUSES.index(child["status"])
