"""Assemble the HTML report of a whole project."""

from datetime import UTC, datetime

from fieldhealth.project.overview import Overview
from fieldhealth.results.incident_list import folded
from fieldhealth.results.pages import DAYS_IN_GRID, render

LISTED = 500  # The report lists at most this many incidents, and as many tables and monitors.
CHARTS = 20  # The most serious incidents get a chart.
SCANS_IN_A_CHART = 90


def html_report(overview: Overview, samples: bool) -> str:
    store, health = overview.store, overview.health()
    unresolved = store.incidents()
    incidents = folded(unresolved)
    charted = [store.incident(row["id"]) for row in incidents[:CHARTS]]
    tables = health["tables"][:LISTED]
    with store.read() as tx:
        grid = tx.dashboard.days_of([row["table"] for row in tables], DAYS_IN_GRID)
        for incident in charted:
            incident["history"] = tx.charts.incident_history(incident, SCANS_IN_A_CHART)
            incident["related"] = [row for row in unresolved if row["parent"] == incident["id"]][:LISTED]
    monitors, total = overview.monitors.find(limit=LISTED)
    return render(
        "report.html",
        made=datetime.now(UTC).isoformat(),
        health=health,
        tables=tables,
        grid=grid,
        incidents=charted,
        with_samples=samples,
        others=incidents[CHARTS:LISTED],
        unlisted=len(incidents[LISTED:]),
        monitors=monitors,
        total=total,
    )
