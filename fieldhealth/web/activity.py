"""Commits and runs over time."""

from datetime import timedelta
from typing import Any

from flask import Blueprint, request

from fieldhealth.core.windows import EPOCH
from fieldhealth.web.context import PAGE_SIZE, back, notice, page, page_offset, problems_as_notices, project

DAYS_DRAWN = 60
LISTED = 12  # The page lists this many commits, and as many runs.
_CHARTS = {"Commits": ("writes", "other commits"), "Runs": ("other runs", "failed runs")}

views = Blueprint("activity", __name__)


@views.get("/activity")
def index() -> str:
    source = request.args.get("source") or None
    number, offset = page_offset()
    with project().store.read() as tx:
        activity = tx.dashboard.activity(source, DAYS_DRAWN, LISTED)
    counts = {(row["day"], row["kind"]): row["n"] for row in activity["by_day"]}
    active_days = [day for day, _ in counts]
    days = range(min(active_days, default=0), max(active_days, default=-1) + 1)
    drawn = {
        title: {kind: [counts.get((day, kind), 0) for day in days] for kind in kinds}
        for title, kinds in _CHARTS.items()
        if any(kind in kinds for _, kind in counts)
    }
    return page(
        "activity.html",
        **activity | {"sources": activity["sources"][offset : offset + PAGE_SIZE]},
        source=source,
        days=[EPOCH + timedelta(day) for day in days],
        drawn=drawn,
        collects=bool(project().activity),
        page=number,
        more=len(activity["sources"]) > offset + PAGE_SIZE,
    )


@views.post("/activity")
def collect() -> Any:
    with problems_as_notices():
        report = project().collect()
        problems = [str(reading.problem) for reading in report.readings if reading.problem]
        notice(" ".join([report.summary, *problems[:1]]), report.ok)
    return back("activity.index")
