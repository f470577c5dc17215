"""Incidents, and what people do with them."""

from collections import defaultdict
from typing import Any

from flask import Blueprint, abort, request

from fieldhealth.core.errors import ProblemError
from fieldhealth.core.text import some_of
from fieldhealth.results.display import failing_columns
from fieldhealth.results.incident_list import LEVELS, STATUSES
from fieldhealth.scanning.watch_comparison import compared_columns
from fieldhealth.store.connection import Row
from fieldhealth.web.context import (
    PAGE_SIZE,
    back,
    filters,
    last_page,
    notice,
    page,
    page_offset,
    problem_texts,
    problems_as_notices,
    project,
)
from fieldhealth.web.monitors import SCANS_DRAWN

_DONE = {
    "acknowledge": "acknowledged",
    "mute": "muted",
    "reopen": "reopened",
    "resolve": "resolved",
    "false_alarm": "marked as a false alarm",
    "accept": "accepted",
    "comment": "commented on",
}

views = Blueprint("incidents", __name__)


def first_incidents(number: int, **chosen: Any) -> list[Row]:
    """The first so many lines of a list in which children are folded into their parents."""
    with project().store.read() as tx:
        return tx.listings.folded_incidents(number, **chosen)[0]


@views.get("/incidents")
def index() -> Any:
    number, offset = page_offset()
    overview = project().overview
    with overview.store.read() as tx:
        chosen = filters("table", "level", "status", "owner", "tag")
        rows, lines = tx.listings.folded_incidents(PAGE_SIZE + 1, offset, **chosen)
    if offset and not rows:
        return last_page(lines)
    choices = {"tables": overview.table_names, "levels": LEVELS, "statuses": STATUSES, **overview.owners_and_tags}
    return page("incidents.html", incidents=rows[:PAGE_SIZE], page=number, more=len(rows) > PAGE_SIZE, **choices)


@views.get("/incidents/<int:id>")
def one(id: int) -> str:
    store = project().store
    incident = store.incident(id)
    watched = any(monitor.title == incident["monitor"] for monitor in project().tables.get(incident["table"], ()))
    with store.read() as tx:
        history = tx.charts.incident_history(incident, SCANS_DRAWN)
        incident |= tx.dashboard.incident_context(incident)
        compared = compared_columns(tx, incident)
    columns = failing_columns(incident["result"])
    listed = incident["table"] in project().tables or incident["status"] != "resolved"
    shown = {"history": history, "compared": compared, "columns": columns, "watched": watched, "listed": listed}
    return page("incident.html", incident=incident, **shown)


@views.get("/incidents/<int:id>/cause")
def cause(id: int) -> str:
    """This reads the source, which can be slow, so the incident's page fetches it separately."""
    try:
        lines = project().explain(id)["text"].split("\n")
    except ProblemError as error:
        lines = problem_texts(error)
    return page("message.html", title=f"The likely cause of incident {id}", lines=lines, slot="cause")


@views.post("/incidents")
def act() -> Any:
    action, ids = request.form["action"], request.values.getlist("id", int)
    if action not in _DONE:
        abort(400)
    if not ids:
        notice("Tick the incidents first.", ok=False)
        return back("incidents.index")
    store, note = project().store, request.form.get("note", "").replace("\r\n", "\n")
    with problems_as_notices():
        if note.strip() or action == "comment":
            store.comment(ids, note)
        by_outcome = {"": ids}
        if action in ("accept", "false_alarm"):
            by_outcome = defaultdict(list)
            for id in ids:
                by_outcome[store.accept(id) if action == "accept" else store.feedback(id, "false_alarm")].append(id)
        elif action == "mute":
            store.mute(ids, request.form["duration"])
        elif action != "comment":
            getattr(store, action)(ids)
        for outcome, alike in by_outcome.items():
            subject = f"Incidents {some_of(list(map(str, alike)))} are" if alike[1:] else f"Incident {alike[0]} is"
            notice(f"{subject} {_DONE[action]}: {outcome}." if outcome else f"{subject} {_DONE[action]}.")
        for problem in store.undelivered[:2]:
            notice(str(problem), ok=False)
    return back("incidents.index")
