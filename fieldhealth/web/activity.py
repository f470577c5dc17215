"""Commits and runs over time."""

from datetime import timedelta
from typing import Any

from flask import Blueprint, request

from fieldhealth.core.windows import EPOCH
from fieldhealth.store.connection import Row
from fieldhealth.web.context import PAGE_SIZE, back, notice, page, page_offset, problems_as_notices, project

DAYS_DRAWN = 60
LISTED = 12  # The page lists this many commits, and as many runs.
EXPECTATIONS_LISTED = 50
_FAULTS = {"freshness": "late", "volume": "too few rows", "run": "run failed", "expectation": "expectation failed"}
_CHARTS = {"Commits": ("writes", "other commits"), "Runs": ("other runs", "failed runs")}

views = Blueprint("activity", __name__)


@views.get("/activity")
def index() -> str:
    source = request.args.get("source") or None
    number, offset = page_offset()
    with project().store.read() as tx:
        sources = tx.activity_page.sources(source, PAGE_SIZE + 1, offset)
        newest = tx.activity_page.newest(source, LISTED)
        expectations = tx.activity_page.expectations(source, EXPECTATIONS_LISTED + 1)
        # A late table's chart starts before its last write, whatever other commits came since.
        last = max((row["point"] for row in (*newest["commits"], *newest["runs"])), default=0)
        last = (source and sources and sources[0]["point"]) or last
        days, counts = tx.activity_page.by_day(source, last, DAYS_DRAWN)
        newest_statuses = tx.dashboard.newest_statuses([row["name"] for row in sources])
    for row in sources:
        failing = [name for name, (_, statuses) in newest_statuses[row["name"]].items() if "failed" in statuses]
        row["faults"] = _faults(row["incidents"], failing)
    drawn = {
        title: {kind: [counts.get((day, kind), 0) for day in days] for kind in kinds}
        for title, kinds in _CHARTS.items()
        if newest[title.lower()]
    }
    return page(
        "activity.html",
        **newest,
        sources=sources[:PAGE_SIZE],
        expectations=expectations[:EXPECTATIONS_LISTED],
        more_expectations=len(expectations) > EXPECTATIONS_LISTED,
        source=source,
        days=[EPOCH + timedelta(day) for day in days],
        drawn=drawn,
        collects=bool(project().activity),
        page=number,
        more=len(sources) > PAGE_SIZE,
    )


def _faults(incidents: list[Row], failing: list[str]) -> dict[str, int | None]:
    """Each kind of fault with its oldest incident. A table is still late if that incident was resolved by hand."""
    faults: dict[str, int | None] = {}
    for monitor, incident in [*((it["monitor"], it["id"]) for it in incidents), *((it, None) for it in failing)]:
        faults.setdefault(_FAULTS.get((monitor or "").partition(":")[0], "cannot be read"), incident)
    return faults


@views.post("/activity")
def collect() -> Any:
    with problems_as_notices():
        report = project().collect()
        problems = [str(reading.problem) for reading in report.readings if reading.problem]
        notice(" ".join([report.summary, *problems[:1]]), report.ok)
    return back("activity.index")
