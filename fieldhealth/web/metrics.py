"""Gauges for Prometheus. Its client library takes longer to write thousands of them than all the rest does."""

from datetime import datetime
from functools import cache

from flask import Blueprint, Response

from fieldhealth.core.windows import point_of
from fieldhealth.results.incident_list import LEVELS
from fieldhealth.web.context import project

DAYS_SCORED = 7
_MEANINGS = {
    "monitor_status": "1 for the status of each monitor's newest scan.",
    "monitor_last_run_timestamp_seconds": "When it was stored.",
    "table_health": "1 for the health of each table.",
    "unresolved_incidents": "Open, acknowledged, muted or stopped.",
    "stopped_incidents": "The unresolved incidents whose newer windows pass.",
    "quality_score": f"From 0 to 1, on the table's newest day of the last {DAYS_SCORED} with scans.",
    "scheduler_up": "Whether a resident scheduler is running.",
}

views = Blueprint("metrics", __name__)


@views.get("/metrics")
def index() -> Response:
    lines = []
    for short_name, samples in _samples().items():
        name = f"fieldhealth_{short_name}"
        lines += [f"# HELP {name} {_MEANINGS[short_name]}\n", f"# TYPE {name} gauge\n"]
        lines += [f"{name}{sample}\n" for sample in samples]
    return Response("".join(lines), content_type="text/plain; version=0.0.4; charset=utf-8")


def _samples() -> dict[str, list[str]]:
    """The labels and the value of each sample, by its gauge."""
    overview = project().overview
    tables = overview.tables(DAYS_SCORED)
    with overview.store.read() as tx:
        monitors = tx.listings.latest_statuses(point_of(tx.now))
    collected, enabled = {row["table"] for row in tables if row["collected"]}, overview.monitors.enabled
    label, seconds = cache(_label_value), cache(_seconds)  # The monitors of a table share its name and its scans.
    gauges: dict[str, list[str]] = {name: [] for name in _MEANINGS}
    for table, monitor, status, last_run in monitors:
        if (table, monitor) in enabled or table in collected:
            of_monitor, of_table = f"monitor={label(monitor)}", f"table={label(table)}"
            gauges["monitor_status"].append(f'{{{of_monitor},status="{status}",{of_table}}} 1.0')
            if last_run:  # Retention keeps a monitor's newest result for longer than its scan.
                gauges["monitor_last_run_timestamp_seconds"].append(f"{{{of_monitor},{of_table}}} {seconds(last_run)}")
    for row in tables:
        of_table = f"table={label(row['table'])}"
        gauges["table_health"].append(f'{{health="{row["health"]}",{of_table}}} 1.0')
        gauges["stopped_incidents"].append(f"{{{of_table}}} {float(row['stopped'])}")
        for level in LEVELS:
            count = float(row["incidents"].get(level, 0))
            gauges["unresolved_incidents"].append(f'{{level="{level}",{of_table}}} {count}')
        if row["score"] is not None:
            gauges["quality_score"].append(f"{{{of_table}}} {row['score']}")
    gauges["scheduler_up"].append(f" {float(overview.store.scheduler_is_alive())}")
    return gauges


def _label_value(text: str) -> str:
    escaped = text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
    return f'"{escaped}"'


def _seconds(time: str) -> int:
    return int(datetime.fromisoformat(time).timestamp())
