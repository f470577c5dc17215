"""The overview, for people and for Prometheus."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from flask import Blueprint, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fieldhealth.project import Project
from fieldhealth.web.context import page, project

views = Blueprint("overview", __name__)


@views.get("/")
def index() -> str:
    return page("overview.html", health=project().health(), incidents=project().store.incidents(limit=8))


@views.get("/metrics")
def metrics() -> Response:
    return Response(generate_latest(_Gauges(project())), content_type=CONTENT_TYPE_LATEST)


class _Gauges(Collector):
    def __init__(self, project: Project) -> None:
        self.project = project

    def collect(self) -> Iterator[GaugeMetricFamily]:
        health, store = self.project.health(days=7), self.project.store
        watched = {
            (table, it.title) for table, monitors in self.project.tables.items() for it in monitors if it.enabled
        }
        latest = [row for row in store.latest() if (row["table"], row["monitor"]) in watched]
        levels = ("critical", "warning", "info")
        gauges: dict[str, tuple[str, list[str], Any]] = {
            "monitor_status": (
                "1 for the status of each monitor's newest scan.",
                ["table", "monitor", "status"],
                (([it["table"], it["monitor"], it["status"]], 1) for it in latest),
            ),
            "monitor_last_run_timestamp_seconds": (
                "When it was stored.",
                ["table", "monitor"],
                (([it["table"], it["monitor"]], datetime.fromisoformat(it["last_run"]).timestamp()) for it in latest),
            ),
            "unresolved_incidents": (
                "Open, acknowledged or muted.",
                ["table", "level"],
                (([it["table"], level], it["incidents"].get(level, 0)) for it in health["tables"] for level in levels),
            ),
            "quality_score": (
                "From 0 to 1, on the table's newest day of the last 7 with scans.",
                ["table"],
                (([it["table"]], it["score"]) for it in health["tables"] if it["score"] is not None),
            ),
            "scheduler_up": ("Whether a resident scheduler is running.", [], [([], health["scheduler"]["alive"])]),
        }
        for name, (meaning, labels, samples) in gauges.items():
            family = GaugeMetricFamily(f"fieldhealth_{name}", meaning, labels=labels)
            for values, number in samples:
                family.add_metric(values, float(number))
            yield family
