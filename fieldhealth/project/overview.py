"""A project's tables, monitors and channels, with what the store knows of each."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from fieldhealth.alerts import AlertDispatcher
from fieldhealth.checks import Options
from fieldhealth.core.errors import Redact
from fieldhealth.core.windows import point_of
from fieldhealth.incidents.commits import newest_commits
from fieldhealth.project.health import WORST_FIRST
from fieldhealth.project.loader import Loader
from fieldhealth.project.pooled_score import pooled_score
from fieldhealth.project.table_list import ownership, table_list
from fieldhealth.project.tables import AUTO
from fieldhealth.scanning import Context, Job, next_runs, open_for_types

SCANS_LISTED = 14

Row = dict[str, Any]


def monitors(jobs: Sequence[Job], loaded: Loader) -> Iterator[Row]:
    now, store, redact = datetime.now(UTC), loaded.store, loaded.substitutions.redact
    keys = [(job.table, monitor.title) for job in jobs for monitor in job.monitors]
    latest = {(row["table"], row["monitor"]): row for row in store.latest(keys)}
    due_times = next_runs(jobs, store, now)
    for job in jobs:
        table = loaded.tables[job.table]
        for monitor in job.monitors:
            title = monitor.title
            newest, due = latest.get((job.table, title), {}), due_times.get((job.table, title))
            yield {
                "table": job.table,
                "monitor": title,
                "test": monitor.test,
                "column": monitor.subject and job.mask.hide(monitor.subject),
                "mode": monitor.measures()[0].threshold.mode,
                "group_by": [job.mask.hide(name) for name in monitor.grouping],
                "timestamp": _timestamp_text(monitor, redact),
                "place": table.origins[title].entry.places[None],
                "from": table.came_from(title),
                "schedule": monitor.schedule and str(monitor.schedule),
                **{key: getattr(monitor, key) for key in ("level", "dimension", "enabled")},
                **ownership(monitor, redact),
                **{key: newest.get(key) for key in ("at", "window", "status", "last_run")},
                "next_run": due and due.isoformat(timespec="seconds"),
            }


def _timestamp_text(settings: Options, redact: Redact) -> str | None:
    if isinstance(settings.timestamp, str):
        return redact(settings.timestamp, False)
    return "SQL" if settings.timestamp else None


def expansion(loaded: Loader) -> list[Row]:
    """The tables that have a source, a timestamp or a monitor which is not written out under `tables`."""
    rows = []
    for name, job in loaded.jobs.items():
        table = loaded.tables[name]
        layer = table.definition.layer_with("timestamp")
        is_auto = bool(layer and layer.settings.timestamp == AUTO)
        is_written = table.definition.layer_with("source") is table.definition.written
        if is_auto or not is_written or any(map(table.came_from, table.origins)):
            monitors = [monitor.title for monitor in job.monitors if monitor.enabled]
            timestamp = _timestamp_text(table.settings, loaded.substitutions.redact)
            rows.append({"table": name, "timestamp": timestamp, "monitors": monitors})
    return rows


def belongs_to(monitor: Row, owner: str | None, tag: str | None) -> bool:
    return owner in (None, monitor["owner"]) and tag in (None, *monitor["tags"])


class MonitorSearch:
    """Searches a project's monitors, each known by its table and title. Details are read only for the page shown."""

    def __init__(self, jobs: Mapping[str, Job], loaded: Loader) -> None:
        self.jobs, self._loaded, self.store, self.redact = jobs, loaded, loaded.store, loaded.substitutions.redact
        self.monitors = {(job.table, monitor.title): monitor for job in jobs.values() for monitor in job.monitors}
        self.texts = {key: f"{' '.join(key)} {each.subject or ''}".casefold() for key, each in self.monitors.items()}

    @cached_property
    def ownerships(self) -> dict[tuple[str, str], Row]:
        return {key: ownership(monitor, self.redact) for key, monitor in self.monitors.items()}

    def find(
        self,
        search: str = "",
        table: str | None = None,
        name: str | None = None,
        test: str | None = None,
        status: str | None = None,
        *,
        owner: str | None = None,
        tag: str | None = None,
        limit: int,
        offset: int = 0,
    ) -> tuple[list[Row], int]:
        keys = [key for key in self.monitors if table in (None, key[0]) and name in (None, key[1])]
        if test:
            keys = [key for key in keys if self.monitors[key].test == test]
        if owner or tag:
            keys = [key for key in keys if belongs_to(self.ownerships[key], owner, tag)]
        for word in search.casefold().split():
            keys = [key for key in keys if word in self.texts[key]]
        if status:
            with self.store.read() as tx:
                statuses = tx.listings.latest_statuses(point_of(tx.now))
            statuses |= {key: "disabled" for key in keys if not self.monitors[key].enabled}
            keys = [key for key in keys if statuses.get(key, "not_run") == status]
        with self.store.read() as tx:
            with_incidents = tx.dashboard.monitors_with_incidents() if len(keys) > 1 else set()
            shown = sorted(keys, key=lambda key: key not in with_incidents)[offset : offset + limit]
            recent = tx.dashboard.recent_scans(shown, SCANS_LISTED)
        by_table = defaultdict(list)
        for table_name, title in shown:
            by_table[table_name].append(self.monitors[table_name, title])
        jobs = [self.jobs[table_name].with_monitors(chosen) for table_name, chosen in by_table.items()]
        rows = {(row["table"], row["monitor"]): row for row in monitors(jobs, self._loaded)}
        page = [rows[key] | {"history": recent[key], "description": rows[key]["description"] or ""} for key in shown]
        return page, len(keys)


def owners_and_tags(search: MonitorSearch, loaded: Loader) -> dict[str, list[str]]:
    rows = list(search.ownerships.values())
    if loaded.activity:
        rows.append(ownership(loaded.activity, search.redact))
    owners, tags = {row["owner"] for row in rows if row["owner"]}, {tag for row in rows for tag in row["tags"]}
    return {"owners": sorted(owners), "tags": sorted(tags)}


def find_tables(search: MonitorSearch, loaded: Loader, text: str, owner: str | None, tag: str | None) -> list[str]:
    owned = [(table, row) for (table, _), row in search.ownerships.items()]
    owned += [(name, ownership(table.settings, search.redact)) for name, table in loaded.tables.items()]
    if loaded.activity:
        with search.store.read() as tx:
            sources = [source.name for source in tx.activity.sources().values()]
        owned += [(name, ownership(loaded.activity, search.redact)) for name in sources if name not in loaded.tables]
    found = (table for table, row in owned if belongs_to(row, owner, tag) and text.casefold() in table.casefold())
    return list(dict.fromkeys(found))


def lineage(jobs: Mapping[str, Job], table: str) -> tuple[list[str], list[str]]:
    upstream = [name for name in jobs[table].depends_on if name in jobs] if table in jobs else []
    return upstream, [job.table for job in jobs.values() if table in job.depends_on]


def describe(job: Job, context: Context, commits: int) -> tuple[dict[str, str], list[Row]]:
    table = open_for_types(job, context)
    types = {job.mask.hide(name): table.type_name(name) for name in table.names if table.fits(name, "any")}
    return types, newest_commits(table.versioned, commits) if table.versioned else []


def health(search: MonitorSearch, loaded: Loader, days: int, names: Collection[str] | None) -> Row:
    store = loaded.store
    with store.read() as tx:
        tables = table_list(loaded, search.monitors, tx, names)
        last_scheduled_scan = tx.dashboard.last_scheduled_scan()
        counts = tx.listings.failing_by_day(names, days)
    summary, scores = pooled_score(counts, [row["table"] for row in tables])

    def badness(row: Row) -> tuple[int, float, int]:
        return WORST_FIRST.index(row["health"]), scores.get(row["table"], 1), -row["unresolved"]

    return {
        **summary,
        "tables": [row | {"score": scores.get(row["table"])} for row in sorted(tables, key=badness)],
        "unresolved": sum(row["unresolved"] for row in tables),
        "critical": sum(row["incidents"].get("critical", 0) for row in tables),
        "stopped": sum(row["stopped"] for row in tables),
        "scheduler": {"alive": store.scheduler_is_alive(), "last_scan": last_scheduled_scan},
    }


def channels(dispatcher: AlertDispatcher) -> Iterator[Row]:
    named, waiting = dispatcher.channels.named, dispatcher.outbox.backlogs()
    for name in named | waiting:
        channel = named.get(name)
        number, error = waiting.get(name, (0, None))
        yield {
            "channel": name,
            "kind": channel and ("url" if channel.webhook is None else "webhook"),
            "default": channel and channel.default,
            "min_level": channel and channel.min_level,
            "waiting": number,
            "error": error,
        }
