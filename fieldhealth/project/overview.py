"""A project's tables, monitors and channels, with what the store knows of each."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from fieldhealth.alerts import Courier
from fieldhealth.errors import Redact
from fieldhealth.scanning import Job, debts, next_due
from fieldhealth.store import Store
from fieldhealth.windows import pin

SCANS_LISTED = 14
_HEALTH = ("critical", "warning", "info", "not run", "healthy")

Row = dict[str, Any]


def monitors(jobs: Sequence[Job], store: Store) -> Iterator[Row]:
    keys, now = [(job.table, it.title) for job in jobs for it in job.monitors], datetime.now(UTC)
    latest = {(row["table"], row["monitor"]): row for row in store.latest(keys)}
    for job in jobs:
        owed = debts(job, store, now)
        for monitor in job.monitors:
            due, newest = None, latest.get((job.table, monitor.title), {})
            if monitor.enabled and monitor.timed:
                due = pin(now, monitor.zone) if monitor.title in owed else next_due(monitor, now)
            yield {
                "table": job.table,
                "monitor": monitor.title,
                "test": monitor.test,
                "column": monitor.subject,
                "mode": monitor.measures()[0].threshold.mode,
                "group_by": list(monitor.grouping),
                "schedule": monitor.schedule and str(monitor.schedule),
                **{key: getattr(monitor, key) for key in ("level", "dimension", "enabled", "description")},
                **{key: newest.get(key) for key in ("at", "window", "status", "last_run")},
                "next_run": due and due.isoformat(timespec="seconds"),
            }


class Finder:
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
        troubled = self.store.troubled() if keys[1:] else set()
        shown = sorted(keys, key=troubled.__contains__, reverse=True)[offset : offset + limit]
        by_table = {table: [self.monitors[key] for key in shown if key[0] == table] for table, _ in shown}
        rows = monitors([self.jobs[table].with_monitors(own) for table, own in by_table.items()], self.store)
        found, recent = {(row["table"], row["monitor"]): row for row in rows}, self.store.recent(shown, SCANS_LISTED)
        more = (
            {"history": recent[key], "description": self.redact(found[key]["description"] or "", False)}
            for key in shown
        )
        return [found[key] | own for key, own in zip(shown, more, strict=True)], len(keys)


def health(jobs: Sequence[Job], store: Store, days_scored: int) -> Row:
    known, scores = {row["table"]: row for row in store.tables()}, store.score(days=days_scored)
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
        "scheduler": store.scheduler(),
    }


def channels(courier: Courier) -> Iterator[Row]:
    named, waiting = courier.channels.named, courier.outbox.totals()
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
