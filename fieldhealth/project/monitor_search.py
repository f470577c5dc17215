"""Search a project's monitors, each known by its table and title. Details are read only for the page that is shown."""

from collections import defaultdict
from functools import cached_property

from fieldhealth.core.windows import point_of
from fieldhealth.project.listings import Row, belongs_to, monitors, ownership
from fieldhealth.project.loader import Loader
from fieldhealth.store import Transaction

SCANS_LISTED = 14

Key = tuple[str, str]


class MonitorSearch:
    def __init__(self, loaded: Loader) -> None:
        self._loaded = loaded
        self._monitors = {(job.table, each.title): each for job in loaded.jobs.values() for each in job.monitors}
        self.enabled = {key for key, monitor in self._monitors.items() if monitor.enabled}

    @cached_property
    def ownerships(self) -> dict[Key, Row]:
        return {key: ownership(each, self._loaded.substitutions.redact) for key, each in self._monitors.items()}

    @cached_property
    def _texts(self) -> dict[Key, str]:
        return {key: f"{' '.join(key)} {each.subject or ''}".casefold() for key, each in self._monitors.items()}

    def find(
        self,
        search: str | None = None,
        *,
        table: str | None = None,
        name: str | None = None,
        test: str | None = None,
        status: str | None = None,
        owner: str | None = None,
        tag: str | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> tuple[list[Row], int]:
        """One page of monitors, each with its last scans as `history`, and the number of all that match.

        Monitors with an unresolved incident come first.
        """
        keys = [key for key in self._monitors if table in (None, key[0]) and name in (None, key[1])]
        if test:
            keys = [key for key in keys if self._monitors[key].test == test]
        if owner or tag:
            keys = [key for key in keys if belongs_to(self.ownerships[key], owner, tag)]
        for word in (search or "").casefold().split():
            keys = [key for key in keys if word in self._texts[key]]
        with self._loaded.store.read() as tx:
            if status:
                with_status = self._with_status(tx, status)
                keys = [key for key in keys if key in with_status]
            with_incidents = tx.dashboard.monitors_with_incidents() if len(keys) > 1 else set()
            shown = sorted(keys, key=with_incidents.__contains__, reverse=True)[offset : offset + limit]
            recent = tx.dashboard.recent_scans(shown, SCANS_LISTED)
        by_table = defaultdict(list)
        for table_name, title in shown:
            by_table[table_name].append(self._monitors[table_name, title])
        jobs = [self._loaded.jobs[table_name].with_monitors(chosen) for table_name, chosen in by_table.items()]
        rows = {(row["table"], row["monitor"]): row for row in monitors(jobs, self._loaded)}
        page = [rows[key] | {"history": recent[key], "description": rows[key]["description"] or ""} for key in shown]
        return page, len(keys)

    def _with_status(self, tx: Transaction, status: str) -> set[Key]:
        if status == "disabled":
            return self._monitors.keys() - self.enabled
        if status == "not_run":
            return self.enabled - tx.listings.monitors_with_status(None, point_of(tx.now))
        return self.enabled & tx.listings.monitors_with_status(status, point_of(tx.now))
