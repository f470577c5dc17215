"""The list of monitors, and the page of a single monitor."""

from itertools import islice
from typing import Any

from flask import Blueprint, redirect, request, url_for

from fieldhealth.checks import TESTS
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import quoted
from fieldhealth.project.document import spelled
from fieldhealth.results.display import group_text, summary
from fieldhealth.results.readings import STATUSES
from fieldhealth.results.report import Report
from fieldhealth.web.context import (
    PAGE_SIZE,
    back,
    filters,
    last_page,
    notice,
    page,
    page_offset,
    problems_as_notices,
    project,
)

SCANS_DRAWN = 180
WATCH_RESULTS = 40
FAILURES_NAMED = 3

views = Blueprint("monitors", __name__)


@views.get("/monitors")
def index() -> Any:
    number, offset = page_offset()
    overview = project().overview
    rows, total = overview.monitors.find(
        **filters("search", "table", "test", "status", "owner", "tag"), limit=PAGE_SIZE, offset=offset
    )
    if offset and not rows:
        return last_page(total)
    choices = {"tables": overview.table_names, "tests": list(TESTS), "statuses": [*STATUSES, "not_run", "disabled"]}
    choices |= overview.owners_and_tags
    return page("monitors.html", monitors=rows, total=total, page=number, more=total > offset + PAGE_SIZE, **choices)


@views.get("/monitor")
def one() -> Any:
    table, name = request.args["table"], request.args["monitor"]
    number, offset = page_offset()
    rows, _ = project().find_monitors(table=table, name=name)
    if not rows:
        return redirect(url_for("monitors.history", table=table, monitor=name))
    monitor = rows[0]
    with project().store.read() as tx:
        groups = tx.dashboard.newest_results(table, name, PAGE_SIZE + 1, offset)
        chosen = request.args.get("group", groups[0]["group_id"] if groups else 0, int) % 2**63  # Ids have 63 bits.
        past_scans = tx.charts.monitor_history(table, name, monitor["test"], chosen, SCANS_DRAWN)
        results = tx.dashboard.watch_results(table, name, WATCH_RESULTS) if monitor["test"] == "watch" else []
        earlier = tx.dashboard.earlier_monitors(table, name, monitor["test"], monitor["column"])
    others = {it.title for it in project().tables[table]} - {name}
    editor = None if monitor["test"] == "profile" else project().workshop(table)
    editing = {"yaml": editor and spelled(editor.settings(name)), "can_delete": editor and editor.can_delete(name)}
    paging = {"groups": groups[:PAGE_SIZE], "page": number, "more": len(groups) > PAGE_SIZE}
    past = {"history": past_scans, "results": results, "earlier": [it for it in earlier if it not in others]}
    return page("monitor.html", monitor=monitor, chosen=chosen, **past, **editing, **paging)


@views.get("/history")
def history() -> str:
    """All that is stored under a monitor's name, whatever its settings were, and also if it has left the project."""
    table, name = request.args["table"], request.args["monitor"]
    number, offset = page_offset()
    results = project().store.history(table, name, offset + PAGE_SIZE + 1)
    if not results:
        raise ConfigError.of(Code.NOT_FOUND, f"no monitor {quoted(name)} in the project", "It may have been renamed.")
    monitors, _ = project().find_monitors(table=table, test=results[0]["test"])
    current = [it["monitor"] for it in monitors if it["column"] == results[0]["column"] or it["monitor"] == name]
    paging = {"results": results[offset:][:PAGE_SIZE], "page": number, "more": len(results) > offset + PAGE_SIZE}
    return page("history.html", table=table, name=name, current=current, **paging)


@views.post("/monitors")
def act() -> Any:
    """Run, enable, disable or delete a monitor. A run that names no table runs them all."""
    action = request.form["action"]
    with problems_as_notices():
        if action == "run":
            notice(*run_notice(project().run(*request.args.getlist("table"), monitor=request.args.getlist("monitor"))))
        elif action == "delete":
            project().workshop(request.args["table"]).delete(request.args["monitor"])
            notice(f"{request.args['monitor']} is deleted.")
            return redirect(url_for("monitors.index", table=request.args["table"]), 303)
        else:
            project().workshop(request.args["table"]).set_enabled(request.args["monitor"], action == "enable")
            notice(f"{request.args['monitor']} is {action}d.")
    return back("monitors.index")


def run_notice(report: Report) -> tuple[str, bool]:
    """Say how a run went, and name the first results that make it unhealthy."""
    bad = (
        it
        for reading in report.readings
        for it in reading.results(reading.fails.nonzero()[0][:FAILURES_NAMED].tolist())
    )
    lines = [f"It ran: {summary(report.readings)}."]
    for result in islice(bad, FAILURES_NAMED):
        group = f" ({group_text(result.group)})" if result.group else ""
        lines.append(f"{result.table}, {result.monitor}{group}: {result.message.rstrip('.')}.")
    problems = [*(reading.problem for reading in report.readings if reading.problem), *report.problems]
    return " ".join([*lines, *map(str, problems[:1])]), report.ok
