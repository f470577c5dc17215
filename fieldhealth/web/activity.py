"""Commits and runs over time."""

from datetime import timedelta
from typing import Any

from flask import Blueprint, request

from fieldhealth.core.windows import EPOCH
from fieldhealth.web.context import PAGE, back, page, page_number, project, tell, telling_faults

DAYS, LISTED = 60, 12

views = Blueprint("activity", __name__)


@views.get("/activity")
def index() -> str:
    source, number = request.args.get("source") or None, page_number()
    with project().store.read() as tx:
        found = tx.dashboard.activity(source, DAYS, LISTED)
    counts = {(row["day"], row["kind"]): row["n"] for row in found["by_day"]}
    days = range(min(counts)[0], max(counts)[0] + 1) if counts else range(0)
    drawn = {
        title: {kind: [counts.get((day, kind), 0) for day in days] for kind in kinds}
        for title, kinds in {"Commits": ("writes", "other commits"), "Runs": ("other runs", "failed runs")}.items()
        if any(kind in kinds for _, kind in counts)
    }
    shown = {"page": number, "more": len(found["sources"]) > number * PAGE, "collects": bool(project().activity)}
    found["sources"] = found["sources"][(number - 1) * PAGE : number * PAGE]
    return page(
        "activity.html", source=source, days=[EPOCH + timedelta(it) for it in days], drawn=drawn, **found, **shown
    )


@views.post("/activity")
def collect() -> Any:
    with telling_faults():
        found = project().collect()
        problems = [str(it.problem) for it in found.readings if it.problem]
        tell(" ".join([found.summary, *problems[:1]]), "" if found.ok else "bad")
    return back("activity.index")
