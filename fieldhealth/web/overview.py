"""The overview, for people and for Prometheus."""

from datetime import datetime

from flask import Blueprint, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fieldhealth.web.context import page, project

views = Blueprint("overview", __name__)


@views.get("/")
def index() -> str:
    return page("overview.html", health=project().health(), incidents=project().store.incidents(limit=8))


@views.get("/metrics")
def metrics() -> Response:
    return Response(generate_latest(_Gauges()), content_type=CONTENT_TYPE_LATEST)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"fieldhealth_{name}", meaning, labels=labels)


class _Gauges(Collector):
    def collect(self) -> list[GaugeMetricFamily]:
        status = _gauge(
            "monitor_status", "1 for the status of each monitor's newest scan.", "table", "monitor", "status"
        )
        last_run = _gauge("monitor_last_run_timestamp_seconds", "When it was stored.", "table", "monitor")
        incidents = _gauge("unresolved_incidents", "Open, acknowledged or muted.", "table", "level")
        score = _gauge("quality_score", "From 0 to 1, on the table's newest day of the last 7 with scans.", "table")
        scheduler = _gauge("scheduler_up", "Whether a resident scheduler is running.")
        tables = project().tables
        enabled = {(table, monitor.title) for table in tables for monitor in tables[table] if monitor.enabled}
        for row in project().store.latest():
            if (key := (row["table"], row["monitor"])) in enabled:
                status.add_metric([*key, row["status"]], 1)
                last_run.add_metric(key, datetime.fromisoformat(row["last_run"]).timestamp())
        health = project().health(days=7)
        for row in health["tables"]:
            for level in ("critical", "warning", "info"):
                incidents.add_metric([row["table"], level], row["incidents"].get(level, 0))
            if row["score"] is not None:
                score.add_metric([row["table"]], row["score"])
        scheduler.add_metric([], float(health["scheduler"]["alive"]))
        return [status, last_run, incidents, score, scheduler]
