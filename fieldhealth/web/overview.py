"""The overview, for people and for Prometheus."""

from datetime import datetime
from typing import Any

from flask import Blueprint, Response, request
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fieldhealth.results.incident_list import LEVELS
from fieldhealth.results.pages import DAYS_IN_GRID
from fieldhealth.web.context import PAGE_SIZE, filters, last_page, page, page_offset, project
from fieldhealth.web.incidents import first_incidents

views = Blueprint("overview", __name__)


@views.get("/")
def index() -> Any:
    chosen, (number, offset) = filters("owner", "tag"), page_offset()
    search = request.args.get("search", "").strip()
    names = project().find_tables(search, **chosen) if search or any(chosen.values()) else None
    health = project().health(tables=names)
    if not (tables := health["tables"][offset : offset + PAGE_SIZE]) and offset:
        return last_page(len(health["tables"]))
    with project().store.read() as tx:
        grid = tx.dashboard.days_of([row["table"] for row in tables], DAYS_IN_GRID)
    paging = {"page": number, "more": len(health["tables"]) > offset + PAGE_SIZE}
    shown = {"health": health, "tables": tables, "grid": grid, **paging, **project().owners_and_tags()}
    return page("overview.html", incidents=[] if search else first_incidents(8, **chosen), **shown)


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
        incidents = _gauge("unresolved_incidents", "Open, acknowledged, muted or stopped.", "table", "level")
        stopped = _gauge("stopped_incidents", "The unresolved incidents whose newer windows pass.", "table")
        table_health = _gauge("table_health", "1 for the health of each table.", "table", "health")
        score = _gauge("quality_score", "From 0 to 1, on the table's newest day of the last 7 with scans.", "table")
        scheduler = _gauge("scheduler_up", "Whether a resident scheduler is running.")
        tables, health = project().tables, project().health(days=7)
        collected = {row["table"] for row in health["tables"] if row["collected"]}
        enabled = {(table, monitor.title) for table in tables for monitor in tables[table] if monitor.enabled}
        for row in project().store.latest():
            if (key := (row["table"], row["monitor"])) in enabled or row["table"] in collected:
                status.add_metric([*key, row["status"]], 1)
                last_run.add_metric(key, datetime.fromisoformat(row["last_run"]).timestamp())
        for row in health["tables"]:
            table_health.add_metric([row["table"], row["health"]], 1)
            stopped.add_metric([row["table"]], row["stopped"])
            for level in LEVELS:
                incidents.add_metric([row["table"], level], row["incidents"].get(level, 0))
            if row["score"] is not None:
                score.add_metric([row["table"]], row["score"])
        scheduler.add_metric([], float(health["scheduler"]["alive"]))
        return [status, last_run, table_health, incidents, stopped, score, scheduler]
