"""The list of monitors, and the page of a single monitor."""

from typing import Any

from flask import Blueprint, request

from fieldhealth.checks import TESTS
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import quoted
from fieldhealth.project.document import spelled
from fieldhealth.results.display import summary
from fieldhealth.results.readings import STATUSES
from fieldhealth.results.report import Report
from fieldhealth.web.context import PAGE_SIZE, back, filters, notice, page, page_offset, problems_as_notices, project

SCANS_DRAWN = 180
WATCH_RESULTS = 40

views = Blueprint("monitors", __name__)


@views.get("/monitors")
def index() -> str:
    number, offset = page_offset()
    rows, total = project().find_monitors(
        **filters("search", "table", "test", "status", "owner", "tag"), limit=PAGE_SIZE, offset=offset
    )
    choices = {"tables": list(project().tables), "tests": list(TESTS), "statuses": [*STATUSES, "not_run", "disabled"]}
    choices |= project().owners_and_tags()
    return page("monitors.html", monitors=rows, total=total, page=number, more=total > offset + PAGE_SIZE, **choices)


@views.get("/monitor")
def one() -> str:
    table, name = request.args["table"], request.args["monitor"]
    number, offset = page_offset()
    rows, _ = project().find_monitors(table=table, name=name)
    if not rows:
        raise ConfigError.of(Code.NOT_FOUND, f"no monitor {quoted(name)} in the project", "It may have been renamed.")
    monitor = rows[0]
    with project().store.read() as tx:
        groups = tx.dashboard.newest_results(table, name, PAGE_SIZE + 1, offset)
        chosen = request.args.get("group", groups[0]["group_id"] if groups else 0, int)
        history = tx.dashboard.group_history(table, name, chosen % 2**63, SCANS_DRAWN)  # The store's ids have 63 bits.
        results = []
        if monitor["test"] == "watch":
            history = tx.dashboard.watch_history(table, name, SCANS_DRAWN)
            results = tx.dashboard.watch_results(table, name, WATCH_RESULTS)
    yaml = "" if monitor["test"] == "profile" else spelled(project().workshop(table).settings(name))
    paging = {"groups": groups[:PAGE_SIZE], "page": number, "more": len(groups) > PAGE_SIZE}
    return page("monitor.html", monitor=monitor, yaml=yaml, chosen=chosen, history=history, results=results, **paging)


@views.post("/monitors")
def act() -> Any:
    """Run, enable or disable a monitor. A run that names no table runs them all."""
    action = request.form["action"]
    with problems_as_notices():
        if action == "run":
            notice_run(project().run(*request.args.getlist("table"), monitor=request.args.getlist("monitor")))
        else:
            project().workshop(request.args["table"]).set_enabled(request.args["monitor"], action == "enable")
            notice(f"{request.args['monitor']} is {action}d.")
    return back("monitors.index")


def notice_run(report: Report) -> None:
    problems = [*(reading.problem for reading in report.readings if reading.problem), *report.problems]
    notice(f"It ran: {summary(report.readings)}. {problems[0] if problems else ''}", report.ok)
