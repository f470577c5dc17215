"""All monitors, and one."""

from typing import Any

from flask import Blueprint, request

from fieldhealth.checks import TESTS
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import quoted
from fieldhealth.project.document import spelled
from fieldhealth.results.display import summary
from fieldhealth.results.readings import STATUSES
from fieldhealth.results.report import Report
from fieldhealth.web.context import PAGE, back, page, page_number, project, tell, telling_faults

SCANS_DRAWN = 180

views = Blueprint("monitors", __name__)


@views.get("/monitors")
def index() -> str:
    asked, number = {key: request.args.get(key) or None for key in ("search", "table", "test", "status")}, page_number()
    found, total = project().find_monitors(**asked, limit=PAGE, offset=(number - 1) * PAGE)
    choices = {"tables": list(project().tables), "tests": list(TESTS), "statuses": [*STATUSES, "not_run", "disabled"]}
    return page("monitors.html", monitors=found, total=total, page=number, more=total > number * PAGE, **choices)


@views.get("/monitor")
def one() -> str:
    table, name, number, store = request.args["table"], request.args["monitor"], page_number(), project().store
    found, _ = project().find_monitors(table=table, name=name)
    if not found:
        raise ConfigError.of(Code.NOT_FOUND, f"no monitor {quoted(name)} in the project", "It may have been renamed.")
    with store.read() as tx:
        groups = tx.dashboard.newest_results(table, name, PAGE + 1, (number - 1) * PAGE)
        chosen = request.args.get("group", groups[0]["group_id"] if groups else 0, int)
        course = tx.dashboard.group_history(table, name, chosen % 2**63, SCANS_DRAWN)
    yaml = found[0]["test"] != "profile" and spelled(project().workshop(table).settings(name))
    shown = {"groups": groups[:PAGE], "chosen": chosen, "course": course, "page": number, "more": len(groups) > PAGE}
    return page("monitor.html", it=found[0], yaml=yaml, **shown)


@views.post("/monitors")
def act() -> Any:
    """With no table, on all."""
    tables, names, action = request.args.getlist("table"), request.args.getlist("monitor"), request.form["action"]
    with telling_faults():
        if action == "run":
            tell_run(project().run(*tables, monitor=names))
        else:
            project().workshop(request.args["table"]).set_enabled(request.args["monitor"], action == "enable")
            tell(f"{names[0]} is {action}d.")
    return back("monitors.index")


def tell_run(report: Report) -> None:
    problems = [*(it.problem for it in report.readings if it.problem), *report.problems]
    tell(f"It ran: {summary(report.readings)}. {problems[0] if problems else ''}", "" if report.ok else "bad")
