"""Changes to an incident, each kept with its time and author."""

import getpass
import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, Self

from fieldhealth.errors import Code, ConfigError
from fieldhealth.text import quoted

Verdict = Literal["false_alarm", "confirmed"]


@dataclass(frozen=True)
class Desk:
    connection: sqlite3.Connection
    time: str
    author: str = "fieldhealth"

    @classmethod
    def of(cls, connection: sqlite3.Connection, author: str | None) -> Self:
        """For a person, who is by default the user of this process."""
        try:
            author = author or getpass.getuser()
        except (KeyError, OSError):  # A container's user may have no name.
            author = "unknown"
        return cls(connection, datetime.now(UTC).isoformat(timespec="seconds"), author)

    def log(self, incident: int, event: str, detail: str) -> None:
        values = [incident, self.time, self.author, event, detail]
        self.connection.execute("INSERT INTO incident_events VALUES (NULL, ?, ?, ?, ?, ?)", values)

    def resolve(self, incident: int, resolution: str, detail: str) -> None:
        changed = self.connection.execute(
            """UPDATE incidents SET status = 'resolved', resolved_at = ?, resolution = ?
               WHERE id = ? AND status != 'resolved'""",
            [self.time, resolution, incident],
        )
        if changed.rowcount:
            self.log(incident, "resolved", f"{resolution}: {detail}")


def feedback(desk: Desk, incident: int, verdict: Verdict) -> str:
    execute = desk.connection.execute
    if verdict not in ("false_alarm", "confirmed"):
        raise ConfigError.of(Code.VALUE, f"{quoted(verdict)} is no verdict", "Give false_alarm or confirmed.")
    execute("UPDATE incidents SET feedback = ? WHERE id = ?", [verdict, incident])
    execute("DELETE FROM accepted WHERE incident_id = ?", [incident])
    if verdict == "confirmed":
        outcome = "no band will learn from its values"
        desk.log(incident, "confirmed", outcome)
        return outcome
    accepted = execute(
        """INSERT INTO accepted SELECT DISTINCT i.id, r.series, r.metric, i.group_id, x.value FROM incidents AS i
           CROSS JOIN readings AS r ON r.monitor_id = i.monitor_id AND r.point BETWEEN i.first_point AND i.last_point
           CROSS JOIN results AS x ON x.reading_id = r.id AND x.group_id = i.group_id AND x.incident_id = i.id
           WHERE i.id = ? AND x.status = 'failed' AND x.value IS NOT NULL AND r.mode IN ('auto', 'rolling')""",
        [incident],
    )
    outcome = "such values will pass from now on"
    if not accepted.rowcount:
        outcome = "no learned band was crossed, so the same will fail again unless the monitor is changed"
    desk.log(incident, "false_alarm", outcome)
    desk.resolve(incident, "false_alarm", "by feedback")
    return outcome
