"""Answer what the web page and the report ask about a project's tables."""

from collections.abc import Callable, Collection
from functools import cached_property

from fieldhealth.checks import Profile
from fieldhealth.core.errors import redacting
from fieldhealth.incidents.commits import newest_commits
from fieldhealth.project.health import WORST_FIRST
from fieldhealth.project.listings import Row, belongs_to
from fieldhealth.project.loader import Loader
from fieldhealth.project.monitor_search import MonitorSearch
from fieldhealth.project.selection import named_jobs
from fieldhealth.project.table_list import TableList
from fieldhealth.scanning import Context, open_for_types
from fieldhealth.store import Transaction

DAYS_SCORED = 30


class Overview:
    """It serves one load of the project's files, and keeps what follows from them. It keeps nothing from the store."""

    def __init__(self, loaded: Loader, context: Callable[[], Context]) -> None:
        self._loaded, self._context, self._jobs, self.store = loaded, context, loaded.jobs, loaded.store
        self.table_names = list(loaded.jobs)

    @cached_property
    def monitors(self) -> MonitorSearch:
        return MonitorSearch(self._loaded)

    @cached_property
    def _table_list(self) -> TableList:
        return TableList(self._loaded)

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        """The profile of each table that has one. The loader puts it last among the table's monitors."""
        last = {table: job.monitors[-1] for table, job in self._jobs.items() if job.monitors}
        return {table: monitor for table, monitor in last.items() if isinstance(monitor, Profile)}

    @cached_property
    def owners_and_tags(self) -> dict[str, list[str]]:
        """The `owners` and the `tags` that the monitors and the collected sources have."""
        rows = [*self.monitors.ownerships.values(), self._table_list.of_sources]
        owners, tags = {row["owner"] for row in rows if row["owner"]}, {tag for row in rows for tag in row["tags"]}
        return {"owners": sorted(owners), "tags": sorted(tags)}

    def tables(self, days: int = DAYS_SCORED, names: Collection[str] | None = None) -> list[Row]:
        """These tables, or all, from worst to best. Each has its newest score of the last so many days with scans."""
        with self.store.read() as tx:
            return self._tables(tx, days, names)

    def health(self, days: int = DAYS_SCORED, names: Collection[str] | None = None) -> Row:
        """The `tables` with their common score and their counts of incidents, and the scheduler's state."""
        with self.store.read() as tx:
            tables = self._tables(tx, days, names)
            score = tx.scores.pooled(names, days, {row["table"] for row in tables})
            last_scheduled_scan = tx.dashboard.last_scheduled_scan()
        return {
            **score,
            "tables": tables,
            "unresolved": sum(row["unresolved"] for row in tables),
            "critical": sum(row["incidents"].get("critical", 0) for row in tables),
            "stopped": sum(row["stopped"] for row in tables),
            "scheduler": {"alive": self.store.scheduler_is_alive(), "last_scan": last_scheduled_scan},
        }

    def find_tables(self, search: str = "", *, owner: str | None = None, tag: str | None = None) -> list[str]:
        """The tables with this text in their names, which have this owner and tag themselves or on a monitor."""
        owned = [(table, row) for (table, _), row in self.monitors.ownerships.items()]
        owned += self._table_list.ownerships.items()
        if self._loaded.activity:
            with self.store.read() as tx:
                sources = [source.name for source in tx.activity.sources().values()]
            owned += [(name, self._table_list.of_sources) for name in sources if name not in self._loaded.tables]
        found = dict.fromkeys(table for table, row in owned if belongs_to(row, owner, tag))
        return [table for table in found if search.casefold() in table.casefold()]

    def lineage(self, table: str) -> tuple[list[str], list[str]]:
        """The tables that this one is made from or refers to, and those that are made from it or refer to it."""
        jobs = self._jobs
        upstream = [name for name in jobs[table].depends_on if name in jobs] if table in jobs else []
        return upstream, [job.table for job in jobs.values() if table in job.depends_on]

    def describe(self, table: str, commits: int = 0) -> tuple[dict[str, str], list[Row]]:
        """The type of each of a table's columns, and its last commits if its format keeps any."""
        [job] = named_jobs(self._jobs, [table])
        with redacting(self._loaded.substitutions.redact):
            opened = open_for_types(job, self._context())
            types = {job.mask.hide(name): opened.type_name(name) for name in opened.names if opened.fits(name, "any")}
            return types, newest_commits(opened.versioned, commits) if opened.versioned else []

    def _tables(self, tx: Transaction, days: int, names: Collection[str] | None) -> list[Row]:
        rows, scores = self._table_list.rows(tx, names), tx.scores.newest(names, days)
        for row in rows:
            row["score"] = scores.get(row["table"])

        def badness(row: Row) -> tuple[int, float, int]:
            return WORST_FIRST.index(row["health"]), scores.get(row["table"], 1), -row["unresolved"]

        return sorted(rows, key=badness)
