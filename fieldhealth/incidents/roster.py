"""Incidents follow their monitors through edits of the project."""

from collections import Counter
from collections.abc import Mapping
from pathlib import PurePosixPath

from fieldhealth.incidents.unresolved import Unresolved
from fieldhealth.store import Desk


def reconcile(desk: Desk, project: str, series: Mapping[str, Mapping[str, str]], retiring: bool) -> None:
    """Follow the monitors that a project has renamed, and retire those that it no longer has.

    `series` has the series of each monitor of each table. A rename is unambiguous if exactly one name went,
    and exactly one came, for the same series.
    """
    execute = desk.connection.execute
    monitors = execute("SELECT id, table_name, name, series, project FROM monitors WHERE project IS NOT NULL")
    file_name = PurePosixPath(project).name
    gone = [
        (number, table, name, digest)
        for number, table, name, digest, owner in monitors
        if name not in series.get(table, ())
        # The same table in a file of the same name is the same project, checked out somewhere else.
        and (owner == project or (table in series and PurePosixPath(owner).name == file_name))
    ]
    departures = Counter(digest for *_, digest in gone)
    for table in {row[1] for row in gone}:
        known = {name for (name,) in execute("SELECT name FROM monitors WHERE table_name = ?", [table])}
        arrivals = [(name, digest) for name, digest in series.get(table, {}).items() if name not in known]
        unresolved = Unresolved.of(desk, table)
        for monitor_id, _, old_name, digest in (row for row in gone if row[1] == table):
            heirs = [name for name, same in arrivals if same == digest]
            incidents = list(unresolved.get(monitor_id, {}).values())
            if len(heirs) == 1 and departures[digest] == 1:
                execute("UPDATE monitors SET name = ? WHERE id = ?", [heirs[0], monitor_id])
                for incident in incidents:
                    desk.log(incident.id, "renamed", f"the monitor was {old_name}")
            elif retiring:
                execute("UPDATE monitors SET project = NULL WHERE id = ?", [monitor_id])
                incidents += () if table in series else unresolved.pop(None, {}).values()
                for incident in incidents:
                    desk.resolve(incident.id, "retired", "the monitor has left the project")


def retire(desk: Desk, table: str, why: str) -> None:
    for incidents in Unresolved.of(desk, table).values():
        for incident in incidents.values():
            desk.resolve(incident.id, "retired", why)
