"""The page of one table."""

from collections import defaultdict
from typing import Any

from flask import Blueprint, request

from fieldhealth.core.errors import Code, ConfigError, ProblemError
from fieldhealth.core.text import quoted
from fieldhealth.results.display import failing_columns
from fieldhealth.results.pages import DAYS_IN_GRID
from fieldhealth.web.context import PAGE_SIZE, page, problem_texts, project
from fieldhealth.web.incidents import first_incidents

FINDINGS = 12
COMMITS = 12
NEIGHBOURS = 50

views = Blueprint("tables", __name__)


@views.get("/table")
def one() -> str:
    name, day = request.args["table"], request.args.get("day")
    overview = project().overview
    upstream, downstream = overview.lineage(name)
    near = [name, *upstream[:NEIGHBOURS], *downstream[:NEIGHBOURS]]
    by_name = {row["table"]: row for row in overview.tables(names=near)}
    if name not in by_name:
        raise ConfigError.of(Code.NOT_FOUND, f"no table {quoted(name)} in the project", "It may have been renamed.")
    with overview.store.read() as tx:
        grid = tx.dashboard.days_of([name], DAYS_IN_GRID)
        findings = tx.dashboard.findings(name, day, FINDINGS)
    monitors, total = overview.monitors.find(table=name, limit=PAGE_SIZE)
    lineage = {"Upstream": upstream, "Downstream": downstream}
    return page(
        "table.html",
        table=by_name[name],
        in_project=name in overview.table_names,
        grid=grid,
        day=day,
        findings=findings,
        incidents=first_incidents(PAGE_SIZE, table=name),
        monitors=monitors,
        total=total,
        lineage={side: ([by_name[it] for it in names[:NEIGHBOURS]], len(names)) for side, names in lineage.items()},
    )


@views.get("/table/source")
def source() -> str:
    """This opens the source, which can be slow, so the table's page fetches it separately."""
    name = request.args["table"]
    shown: dict[str, Any] = {"columns": {}, "commits": [], "problems": []}
    try:
        shown["columns"], shown["commits"] = project().overview.describe(name, COMMITS)
    except ProblemError as error:
        shown["problems"] = problem_texts(error)
    tests = defaultdict(list)
    for monitor in project().find_monitors(table=name, limit=len(project().tables.get(name, ())))[0]:
        for column in {monitor["column"], *(monitor["column"] or "").split(",")}:
            tests[column].append(monitor)
    failing = defaultdict(list)
    with project().store.read() as tx:
        for incident in tx.dashboard.latest_failures(name, PAGE_SIZE):
            for column in failing_columns(incident["result"]):
                failing[column].append(incident["id"])
    shown["is_watched"] = any(it["test"] == "watch" and it["enabled"] for it in tests[None])
    return page("table_source.html", name=name, tests=tests, failing=failing, **shown)
