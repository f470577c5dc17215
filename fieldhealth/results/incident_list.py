"""Shorten a list of incidents for people, by folding children into their parents."""

from collections.abc import Sequence

from fieldhealth.results.display import Row

LEVELS = ("critical", "warning", "info")
STATUSES = ("open", "acknowledged", "muted", "stopped", "resolved")  # Like the levels, the most urgent is first.


def folded(incidents: Sequence[Row]) -> list[Row]:
    """Leave out each child whose parent is in the list. The parent has the number of its `children`.

    A parent must hide nothing, so a child stays if its level or its status is more urgent than its parent's.
    It then comes right after its parent. Stopped incidents come after those that still fail.
    """
    by_id = {incident["id"]: incident for incident in incidents}
    shown = [incident for incident in incidents if not _stands_for(by_id.get(incident["parent"]), incident)]
    families: dict[int, list[Row]] = {}
    for incident in shown:
        family = families.setdefault(incident["parent"] or incident["id"], [])
        family.insert(len(family) if incident["parent"] else 0, incident)
    ordered = [incident for family in families.values() for incident in family]
    return sorted(ordered, key=lambda incident: (incident["status"] == "resolved", incident["status"] == "stopped"))


def _stands_for(parent: Row | None, child: Row) -> bool:
    if parent is None:
        return False
    as_serious = LEVELS.index(parent["level"]) <= LEVELS.index(child["level"])
    return as_serious and STATUSES.index(parent["status"]) <= STATUSES.index(child["status"])
