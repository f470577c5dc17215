"""A project's monitors, generated tables and channels, with what the store knows of each."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from fieldhealth.alerts import AlertDispatcher
from fieldhealth.checks import Options
from fieldhealth.core.errors import Redact
from fieldhealth.project.loader import Loader
from fieldhealth.project.tables import AUTO
from fieldhealth.scanning import Job, next_runs

if TYPE_CHECKING:
    from fieldhealth.activity import Activity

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


def ownership(options: "Options | Activity", redact: Redact) -> Row:
    """The owner, tags, description and runbook among these settings, with substituted values hidden."""
    texts = {key: getattr(options, key) for key in ("owner", "description", "runbook")}
    shown = {key: text and redact(text, False) for key, text in texts.items()}
    return shown | {"tags": [redact(tag, False) for tag in options.tags]}


def belongs_to(monitor: Row, owner: str | None, tag: str | None) -> bool:
    return owner in (None, monitor["owner"]) and tag in (None, *monitor["tags"])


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
