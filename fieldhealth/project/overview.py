"""A project's tables, monitors and channels, with what the store knows of each."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from fieldhealth.alerts import AlertDispatcher
from fieldhealth.core.errors import Redact
from fieldhealth.core.windows import with_fixed_offset
from fieldhealth.scanning import Job, next_due, pending_windows
from fieldhealth.store import Store

SCANS_LISTED = 14
_HEALTH = ("critical", "warning", "info", "not run", "healthy")

Row = dict[str, Any]


def monitors(jobs: Sequence[Job], store: Store, redact: Redact) -> Iterator[Row]:
    keys, now = [(job.table, it.title) for job in jobs for it in job.monitors], datetime.now(UTC)
    latest = {(row["table"], row["monitor"]): row for row in store.latest(keys)}
    for job in jobs:
        pending = pending_windows(job, store, now)
        for monitor in job.monitors:
            due, newest = None, latest.get((job.table, monitor.title), {})
            if monitor.enabled and monitor.is_scheduled:
                due = with_fixed_offset(now, monitor.zone) if monitor.title in pending else next_due(monitor, now)
            yield {
                "table": job.table,
                "monitor": monitor.title,
                "test": monitor.test,
                "column": monitor.subject and job.mask.hide(monitor.subject),
                "mode": monitor.measures()[0].threshold.mode,
                "group_by": [job.mask.hide(name) for name in monitor.grouping],
                "schedule": monitor.schedule and str(monitor.schedule),
                **{key: getattr(monitor, key) for key in ("level", "dimension", "enabled")},
                "description": monitor.description and redact(monitor.description, False),
                **{key: newest.get(key) for key in ("at", "window", "status", "last_run")},
                "next_run": due and due.isoformat(timespec="seconds"),
            }


class MonitorSearch:
    """Searches a project's monitors. Only those of the page at hand are looked at closely."""

    def __init__(self, jobs: Mapping[str, Job], store: Store, redact: Redact) -> None:
        self.jobs, self.store, self.redact = jobs, store, redact
        self.monitors = {(job.table, it.title): it for job in jobs.values() for it in job.monitors}
        self.texts = {key: f"{key[0]} {key[1]} {it.subject or ''}".casefold() for key, it in self.monitors.items()}

    def find(
        self,
        search: str,
        limit: int,
        offset: int,
        table: str | None,
        name: str | None,
        test: str | None,
        status: str | None,
    ) -> tuple[list[Row], int]:
        keys = [key for key in self.monitors if table in (None, key[0]) and name in (None, key[1])]
        keys = [key for key in keys if self.monitors[key].test == test] if test else keys
        for word in search.casefold().split():
            keys = [key for key in keys if word in self.texts[key]]
        if status:
            latest = {(row["table"], row["monitor"]): row["status"] for row in self.store.latest(keys)}
            keys = [
                it for it in keys if status == (latest.get(it, "not_run") if self.monitors[it].enabled else "disabled")
            ]
        with self.store.read() as tx:
            with_incidents = tx.dashboard.monitors_with_incidents() if len(keys) > 1 else set()
            shown = sorted(keys, key=lambda key: key not in with_incidents)[offset : offset + limit]
            recent = tx.dashboard.recent_scans(shown, SCANS_LISTED)
        by_table = {table: [self.monitors[key] for key in shown if key[0] == table] for table, _ in shown}
        jobs = [self.jobs[table].with_monitors(own) for table, own in by_table.items()]
        found = {(row["table"], row["monitor"]): row for row in monitors(jobs, self.store, self.redact)}
        page = [found[key] | {"history": recent[key], "description": found[key]["description"] or ""} for key in shown]
        return page, len(keys)


def health(jobs: Sequence[Job], store: Store, days_scored: int) -> Row:
    with store.read() as tx:
        known = {row["table"]: row for row in tx.dashboard.tables()}
        last_scheduled_scan = tx.dashboard.last_scheduled_scan()
    scores = store.score(days=days_scored)
    overall = [row for row in scores if row["dimension"] == "overall"]
    newest = {row["table"]: row["score"] for row in reversed(overall)}
    pooled = None if None in newest else next(iter(newest), None)  # With one table, there is no row for all.
    days = [row for row in reversed(overall) if row["table"] == pooled]
    tables = []
    for job in jobs:
        row = known.get(job.table, {"table": job.table, "status": None, "last_run": None, "incidents": {}})
        worst = next(
            (level for level in _HEALTH if level in row["incidents"]), "healthy" if row["status"] else "not run"
        )
        own = {"health": worst, "unresolved": sum(row["incidents"].values()), "score": newest.get(job.table)}
        tables.append(row | own | {"monitors": len(job.monitors)})
    today = [row for row in scores if row["table"] == pooled and row["day"] == days[-1]["day"]]
    return {
        "score": days[-1]["score"] if days else None,
        "days": [datetime.fromisoformat(row["day"]) for row in days],
        "scores": [100 * row["score"] for row in days],
        "dimensions": [row for row in today if row["dimension"] != "overall"],
        "tables": sorted(tables, key=lambda row: _HEALTH.index(row["health"])),
        "unresolved": sum(sum(row["incidents"].values()) for row in known.values()),
        "critical": sum(row["incidents"].get("critical", 0) for row in known.values()),
        "scheduler": {"alive": store.scheduler_is_alive(), "last_scan": last_scheduled_scan},
    }


def channels(dispatcher: AlertDispatcher) -> Iterator[Row]:
    named, waiting = dispatcher.channels.named, dispatcher.outbox.backlogs()
    for name in named | waiting:
        channel, (number, error) = named.get(name), waiting.get(name, (0, None))
        yield {
            "channel": name,
            "kind": channel and ("url" if channel.webhook is None else "webhook"),
            "default": channel and channel.default,
            "min_level": channel and channel.min_level,
            "waiting": number,
            "error": error,
        }
