"""The store as users call it: listings, SQL and triage. The rest of the package starts its transactions here."""

import getpass
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

from fieldhealth.checks import rank
from fieldhealth.core.errors import Code, ConfigError, Problem, StoreError, needs_extra
from fieldhealth.core.text import quoted
from fieldhealth.core.windows import after, as_duration, point_of, seconds, utc_text
from fieldhealth.sql import sandbox
from fieldhealth.store.backend import Backend, is_server, refuse_other_urls
from fieldhealth.store.connection import LARGEST_INTEGER, Connection, Mode, Row, as_limit
from fieldhealth.store.copying import copy
from fieldhealth.store.forget import forget
from fieldhealth.store.incidents import Incident
from fieldhealth.store.markers import Marker
from fieldhealth.store.sqlite import SqliteFile
from fieldhealth.store.tables import ALL_PROJECTS, ProjectKey, TableRepository
from fieldhealth.store.transaction import Transaction

HEARTBEAT_SECONDS = 60  # A scheduler that has been silent for longer is taken for dead.

Ids = int | Iterable[int]

_CAN_BE_TAKEN_BACK = ("false_alarm", "accepted")
_VALUES_PASS = "such values will pass from now on"
_FAILS_AGAIN = "no learned band was crossed, so the same will fail again unless the monitor is changed"


class Store:
    """The results and incidents at a path or a postgresql:// URL: those of one `project`, or by default of all.

    Reading a store that does not exist finds nothing. A change to several incidents is made to all or to none, and
    its `author` is by default the user of this process.
    """

    # A project sets this, so that the alerts of a change are sent at once. Otherwise they wait for its next run.
    deliver: Callable[[], Sequence[Problem]] | None = None
    undelivered: Sequence[Problem] = ()

    def __init__(
        self, path: str | os.PathLike[str], project: str | ProjectKey | None = None, *, folder: Path = Path()
    ) -> None:
        """`folder` is that of the project, at which a relative path starts."""
        self.project = ProjectKey(project) if isinstance(project, str) else project
        self.path: Path | None = None  # A store on a server has none.
        self.backend: Backend
        if is_server(path):
            with needs_extra("postgres", "a store in PostgreSQL"):
                from fieldhealth.store.postgres import PostgresSchema
            self.backend = PostgresSchema(os.fspath(path), folder.absolute() / ".fieldhealth")
        else:
            self.path = (folder / os.path.expanduser(refuse_other_urls(os.fspath(path)))).absolute()
            self.backend = SqliteFile(self.path)
        self.location = self.backend.location

    def history(self, table: str | None = None, monitor: str | None = None, limit: int | None = None) -> list[Row]:
        """Results, the newest first."""
        with self.read() as tx:
            return tx.listings.results(table, monitor, as_limit(limit))

    def incidents(
        self,
        table: str | None = None,
        *,
        monitor: str | None = None,
        level: str | None = None,
        status: str | None = None,
        owner: str | None = None,
        tag: str | None = None,
        all: bool = False,
        limit: int = -1,
        offset: int = 0,
    ) -> list[Row]:
        """The unresolved incidents, or all of them, the most serious first. Resolved ones alone come newest first."""
        rank(level or "info")  # This raises on an unknown level.
        resolved: bool | None = status == "resolved"
        if all and not resolved:
            resolved = None  # Both kinds are listed.
        filters = {"table": table, "monitor": monitor, "level": level, "status": status, "owner": owner, "tag": tag}
        with self.read() as tx:
            return tx.listings.incidents(resolved, **filters, limit=as_limit(limit), offset=offset)

    def incident(self, id: int) -> Row:
        """One incident, with its latest failure as `result`, its `samples`, its `events` and all its `results`.

        On a Delta table, `changes` has the `commits` since the `last_good_version`.
        """
        with self.read() as tx:
            if found := tx.listings.incident(_as_id(id)):
                return found
        raise _no_incident(id)

    def latest(self, monitors: Collection[tuple[str, str]] | None = None) -> list[Row]:
        """The time and status of the newest scan of each monitor, or of those given by their table and name."""
        with self.read() as tx:
            return tx.listings.latest(monitors, point_of(tx.now))

    def score(self, table: str | None = None, days: int | None = None) -> list[Row]:
        """The share of rows that broke no rule, for each day, table and dimension, the newest day first.

        The dimension "overall" is the mean of the others, and the table None stands for all tables together.
        """
        with self.read() as tx:
            return tx.scores.by_day(None if table is None else [table], days)

    def sql(
        self, query: str, others: sandbox.Catalog = lambda mentions: {}, listed: Mapping[str, str] | None = None
    ) -> list[Row]:
        """Run one SELECT, in DuckDB's dialect, over `scans`, `results`, `incidents`, profiles and activity."""
        from fieldhealth.store.activity_views import Views
        from fieldhealth.store.databricks_queries import in_duckdb_spelling
        from fieldhealth.store.frames import result_frames
        from fieldhealth.store.profile_views import profile_frames

        query = in_duckdb_spelling(query)
        views = Views(sandbox.select(query, "the query"), listed)
        mentions = views.mentions
        with self._connection("read") as db:
            profiles, comments = profile_frames(db, mentions)
            stored = profiles | result_frames(db, mentions) | views.frames(db)
        frames = others(replace(mentions, tables=mentions.tables.difference(stored, views.known))) | stored
        needs_comments = "comment" in query.lower() or mentions.columns is None
        return sandbox.query(query, frames, comments if needs_comments else {}, views.create)

    def forget(self, table: str, *, profiles_only: bool = False) -> int:
        """Delete a table's profiles, and by default its results, history and incidents. Return the number of rows."""
        if not self.exists():
            return 0
        with self._connection("write") as db:
            return forget(db, TableRepository(db, self.project).find(table), profiles_only)

    def copy_to(self, target: "Store") -> int:
        """Copy the whole store, with all its projects, into a new or empty one. Return the number of rows."""
        self.require_existing()
        return copy(self.backend, target.backend)

    def acknowledge(self, ids: Ids, *, note: str = "", author: str | None = None) -> None:
        """Say that somebody is working on it. Reminders stop."""
        self._set_status(ids, "acknowledged", None, note, author)

    def mute(self, ids: Ids, duration: str | timedelta, *, note: str = "", author: str | None = None) -> None:
        """Send nothing about it for this long."""
        if not seconds(as_duration(duration)):
            raise ConfigError.of(Code.VALUE, "a mute cannot last 0 seconds", "To end one, reopen the incident.")
        until = utc_text(after(datetime.now(UTC), as_duration(duration), ZoneInfo("UTC")))
        self._set_status(ids, "muted", until, f"until {until}; {note}" if note else f"until {until}", author)

    def reopen(self, ids: Ids, *, note: str = "", author: str | None = None) -> None:
        """Take back an acknowledgement, a mute, a false alarm or an acceptance."""
        self._set_status(ids, "open", None, note, author)

    def resolve(self, ids: Ids, *, note: str = "", author: str | None = None) -> None:
        """Resolve it by hand. If a later scan fails, that opens a new incident."""
        with self._triage(ids, author) as (tx, incidents):
            for incident in _with_children(tx, incidents, "resolved"):
                if incident.status != "resolved":
                    tx.incidents.resolve(incident, "by_hand", note)
                elif note:
                    tx.incidents.log(incident.id, "comment", note)

    def accept(self, id: int, *, note: str = "", author: str | None = None) -> str:
        """Say that the change is the new normal, and resolve the incident. The answer says what happens from now on."""
        with self._triage(_as_id(id), author) as (tx, [incident]):
            if incident.status == "resolved" and incident.resolution != "by_hand":
                hint = "If it still fails, accept the incident that it has now."
                raise ConfigError.of(Code.CONFLICT, f"incident {incident.id} is resolved", hint)
            is_active = incident.state.stopped_at is None
            if not tx.incidents.accept_values(incident.id, new_level=is_active):
                outcome = _FAILS_AGAIN
            elif is_active:
                outcome = "later scans are compared with the data as it is now"
            else:
                outcome = _VALUES_PASS
            tx.incidents.update(incident.id, {"feedback": None})
            _resolve_as(tx, incident, "accepted", note or outcome)
        return outcome

    def comment(self, ids: Ids, text: str, *, author: str | None = None) -> None:
        if not text.strip():
            raise ConfigError.of(Code.VALUE, "the comment is empty", "Give some text.")
        with self._triage(ids, author) as (tx, incidents):
            for incident in incidents:
                tx.incidents.log(incident.id, "comment", text)

    def feedback(self, id: int, verdict: Literal["false_alarm", "confirmed"], *, author: str | None = None) -> str:
        """Teach the band: "false_alarm" makes the incident's values normal, and "confirmed" keeps them out for good.

        A false alarm is resolved. The answer says in a sentence what will happen from now on.
        """
        if verdict not in ("false_alarm", "confirmed"):
            raise ConfigError.of(Code.VALUE, f"{quoted(verdict)} is no verdict", "Give false_alarm or confirmed.")
        with self._triage(_as_id(id), author) as (tx, [incident]):
            if verdict == "confirmed":
                outcome = "no band will learn from its values"
                if incident.resolution in _CAN_BE_TAKEN_BACK:
                    tx.incidents.bring_back(incident.id, "open", "it is a fault after all")
            else:
                outcome = _VALUES_PASS if tx.incidents.accept_values(incident.id, new_level=False) else _FAILS_AGAIN
            tx.incidents.update(incident.id, {"feedback": verdict})
            tx.incidents.log(incident.id, verdict, outcome)
            if verdict == "false_alarm":
                _resolve_as(tx, incident, verdict, "")
        return outcome

    # The methods below are for the rest of the package.

    def exists(self) -> bool:
        return self.backend.exists()

    def require_existing(self) -> None:
        """Raise if the store is missing, since an empty listing would look healthy."""
        if not self.exists():
            hint = f"Check the {'path' if self.path else 'URL'}. A store is made by the first run."
            raise StoreError.of(Code.STORE, f"there is no store at {self.location}", hint)

    def read(self) -> AbstractContextManager[Transaction]:
        return self._transaction("read", None, "")

    def write(
        self, *, dry_run: bool = False, as_at: datetime | None = None, author: str = "fieldhealth"
    ) -> AbstractContextManager[Transaction]:
        """One transaction at a time writes. A dry run is rolled back."""
        return self._transaction("dry_run" if dry_run else "write", as_at, author)

    def kept_open(self) -> AbstractContextManager[None]:
        """Many transactions in a row are quicker inside this."""
        return self.backend.kept_open()

    def lock(self, name: str, wait_seconds: float) -> AbstractContextManager[bool]:
        """A lock between processes that needs no transaction. It yields whether it was taken."""
        return self.backend.lock(f"{self._project_name} {name}", wait_seconds)

    def marker(self, kind: str, subject: str) -> Marker:
        """A flag that can be set even when the store cannot be written."""
        return self.backend.marker(kind, f"{self._project_name} {subject}")

    def set_scheduler_alive(self, alive: bool) -> None:
        self.backend.set_heartbeat(self._project_name, alive)

    def scheduler_is_alive(self) -> bool:
        return self.backend.seconds_since_heartbeat(self._project_name) < HEARTBEAT_SECONDS

    @property
    def _project_name(self) -> str:
        return self.project.name if self.project else ""

    def _connection(self, mode: Mode) -> AbstractContextManager[Connection]:
        project = self.project.parameters if self.project else ALL_PROJECTS
        return self.backend.transaction(mode, project | {"utc_now": utc_text(datetime.now(UTC))})

    @contextmanager
    def _transaction(self, mode: Mode, as_at: datetime | None, author: str) -> Iterator[Transaction]:
        with self._connection(mode) as db:
            yield Transaction(db, self.project, mode != "read", datetime.now(UTC), as_at, author)

    def _set_status(self, ids: Ids, status: str, muted_until: str | None, note: str, author: str | None) -> None:
        with self._triage(ids, author) as (tx, incidents):
            for incident in _with_children(tx, incidents, status):
                if status == "open" and incident.resolution in _CAN_BE_TAKEN_BACK:
                    tx.incidents.bring_back(incident.id, "open", note or "its values are no longer normal")
                    continue
                if incident.status == "resolved":
                    hint = "Nothing was changed. If it fails again, that opens a new one."
                    raise ConfigError.of(Code.CONFLICT, f"incident {incident.id} is resolved", hint)
                if incident.status != status or note:
                    tx.incidents.update(incident.id, {"status": status, "muted_until": muted_until})
                    tx.incidents.log(incident.id, "reopened" if status == "open" else status, note or "")

    @contextmanager
    def _triage(self, ids: Ids, author: str | None) -> Iterator[tuple[Transaction, list[Incident]]]:
        given = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
        with self.write(dry_run=not self.exists(), author=author or _user_name()) as tx:
            tx.incidents.end_expired_mutes()
            wanted = list(dict.fromkeys(map(_as_id, given)))
            found = tx.incidents.find_all(wanted)
            if unknown := [id for id in wanted if id not in found]:
                raise _no_incident(unknown[0])
            yield tx, [found[id] for id in wanted]
            queued = tx.outbox.enqueue()
        self.undelivered = self.deliver() if self.deliver and queued else ()


NO_STORE = Store(os.devnull)  # It is always empty, so it serves a dry run that has no store.


def _resolve_as(tx: Transaction, incident: Incident, resolution: str, detail: str) -> None:
    """Where the data was not repaired, this also replaces an earlier resolution, since it changes what is normal."""
    if incident.status != "resolved":
        tx.incidents.resolve(incident, resolution, detail)
    elif incident.resolution not in ("recovered", "retired", resolution):
        tx.incidents.update(incident.id, {"resolution": resolution})
        tx.incidents.log(incident.id, "resolved", f"{resolution}: {detail}" if detail else resolution)


def _with_children(tx: Transaction, incidents: Sequence[Incident], status: str) -> list[Incident]:
    """Add the present children of no higher level, which get the same new status.

    Reopening leaves a child whose status differs from its parent's, and acknowledging does not end a child's mute.
    """
    found = {incident.id: incident for incident in incidents}
    for parent in incidents:
        children = tx.parents.children(parent.id) if parent.status != "resolved" else []
        for child in tx.incidents.find_all(children).values():
            set_apart = child.status != parent.status and (
                status == "open" or (status == "acknowledged" and child.status == "muted")
            )
            if rank(child.level) <= rank(parent.level) and not set_apart:
                found.setdefault(child.id, child)
    return list(found.values())


def _as_id(value: Any) -> int:
    """This also converts NumPy's integers, which SQLite would take for bytes."""
    if not (str(value).isdecimal() and int(value) <= LARGEST_INTEGER):
        raise _no_incident(value)
    return int(value)


def _no_incident(id: object) -> ConfigError:
    hint = "fieldhealth incidents list --all shows those there are."
    return ConfigError.of(Code.NOT_FOUND, f"there is no incident {id}", hint)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"
