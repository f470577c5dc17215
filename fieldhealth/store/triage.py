"""What people do with incidents."""

import getpass
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

from fieldhealth.errors import Code, ConfigError, Problem
from fieldhealth.store.board import Board
from fieldhealth.store.database import transaction
from fieldhealth.store.desk import Desk, stamp
from fieldhealth.store.listings import as_id, no_incident
from fieldhealth.store.retention import forget
from fieldhealth.text import quoted
from fieldhealth.windows import after, as_duration, seconds

Ids = int | Iterable[int]
Verdict = Literal["false_alarm", "confirmed"]


class Store(Board):
    """The results and incidents in a store's file. Reading one that does not exist finds nothing.

    A change to several incidents is made to all or to none. Its `author` is by default the user of this process.
    """

    # A project sends at once what a change has queued. Without one, that is left to its next run.
    deliver: Callable[[], Sequence[Problem]] | None = None
    undelivered: Sequence[Problem] = ()

    def forget(self, table: str, *, profiles_only: bool = False) -> int:
        """Wipe a table's profiles, and by default its results, history and incidents too. Gives the rows that went."""
        if not self.path.exists():
            return 0
        with transaction(self.path, write=True) as (connection, _):
            return forget(connection, table, profiles_only)

    def acknowledge(self, ids: Ids, *, note: str = "", author: str | None = None) -> None:
        """Somebody is on it: reminders stop."""
        self._set(ids, "acknowledged", None, note, author)

    def mute(self, ids: Ids, duration: str | timedelta, *, note: str = "", author: str | None = None) -> None:
        """Nothing is sent about it for this long."""
        if not seconds(as_duration(duration)):
            raise ConfigError.of(Code.VALUE, "a mute cannot last 0 seconds", "To end one, reopen the incident.")
        until = stamp(after(datetime.now(UTC), as_duration(duration), ZoneInfo("UTC")))
        self._set(ids, "muted", until, "; ".join(filter(None, (f"until {until}", note))), author)

    def reopen(self, ids: Ids, *, note: str = "", author: str | None = None) -> None:
        """Take an acknowledgement or a mute back."""
        self._set(ids, "open", None, note, author)

    def resolve(self, ids: Ids, *, note: str = "", author: str | None = None) -> None:
        """If a later scan fails, that opens a new incident."""
        with self._desk(ids, author) as (desk, statuses):
            for number, status in statuses.items():
                desk.resolve(number, "by_hand", note)
                if note and status == "resolved":
                    desk.log(number, "comment", note)

    def comment(self, ids: Ids, text: str, *, author: str | None = None) -> None:
        if not text.strip():
            raise ConfigError.of(Code.VALUE, "the comment is empty", "Give some text.")
        with self._desk(ids, author) as (desk, statuses):
            for number in statuses:
                desk.log(number, "comment", text)

    def feedback(self, id: int, verdict: Verdict, *, author: str | None = None) -> str:
        """Teach the band: "false_alarm" makes the incident's values normal, "confirmed" keeps them out for good.

        A false alarm is resolved. The answer says in a sentence what will happen from now on.
        """
        if verdict not in ("false_alarm", "confirmed"):
            raise ConfigError.of(Code.VALUE, f"{quoted(verdict)} is no verdict", "Give false_alarm or confirmed.")
        with self._desk(id := as_id(id), author) as (desk, _):
            desk.connection.execute("UPDATE incidents SET feedback = ? WHERE id = ?", [verdict, id])
            desk.connection.execute("DELETE FROM accepted WHERE incident_id = ?", [id])
            outcome = "no band will learn from its values" if verdict == "confirmed" else _accept(desk, id)
            desk.log(id, verdict, outcome)
            if verdict == "false_alarm":
                desk.resolve(id, verdict, "")
        return outcome

    def _set(self, ids: Ids, status: str, until: str | None, note: str, author: str | None) -> None:
        with self._desk(ids, author) as (desk, statuses):
            for number, before in statuses.items():
                if before == "resolved":
                    hint = "Nothing was changed. If it fails again, that opens a new one."
                    raise ConfigError.of(Code.CONFLICT, f"incident {number} is resolved", hint)
                if before != status or note:
                    query = "UPDATE incidents SET status = ?, muted_until = ? WHERE id = ?"
                    desk.connection.execute(query, [status, until, number])
                    desk.log(number, "reopened" if status == "open" else status, note or "")

    @contextmanager
    def _desk(self, ids: Ids, author: str | None) -> Iterator[tuple[Desk, dict[int, str]]]:
        """With the status of each incident."""
        with transaction(self.path, write=Path(self.path).exists()) as (connection, _):
            desk, statuses = Desk(connection, datetime.now(UTC), author or _user()), {}
            desk.end_mutes()
            for number in map(as_id, ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]):
                found = connection.execute("SELECT status FROM incidents WHERE id = ?", [number]).fetchall()
                if not found:
                    raise no_incident(number)
                statuses[number] = found[0][0]
            yield desk, statuses
            queued = desk.post()
        self.undelivered = self.deliver() if self.deliver and queued else ()


def _accept(desk: Desk, incident: int) -> str:
    accepted = desk.connection.execute(
        """INSERT INTO accepted SELECT DISTINCT i.id, r.series, r.metric, i.group_id, x.value FROM incidents AS i
           CROSS JOIN readings AS r ON r.monitor_id = i.monitor_id AND r.point BETWEEN i.first_point AND i.last_point
           CROSS JOIN results AS x ON x.reading_id = r.id AND x.group_id = i.group_id AND x.incident_id = i.id
           WHERE i.id = ? AND x.status = 'failed' AND x.value IS NOT NULL AND r.mode IN ('auto', 'rolling')""",
        [incident],
    )
    if accepted.rowcount:
        return "such values will pass from now on"
    return "no learned band was crossed, so the same will fail again unless the monitor is changed"


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"
