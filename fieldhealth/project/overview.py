"""A project's monitors and channels, with what the store knows of each."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from fieldhealth.alerts import Courier
from fieldhealth.scanning import Job, debts, next_due
from fieldhealth.store import Store
from fieldhealth.windows import pin

Row = dict[str, Any]


def monitors(jobs: Sequence[Job], store: Store) -> Iterator[Row]:
    latest, now = {(row["table"], row["monitor"]): row for row in store.latest()}, datetime.now(UTC)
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
