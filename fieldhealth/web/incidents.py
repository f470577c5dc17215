"""Incidents, and what people do with them."""

from typing import Any

from flask import Blueprint, abort, request

from fieldhealth.core.errors import ProblemError
from fieldhealth.core.text import counted
from fieldhealth.results.display import Row
from fieldhealth.results.incident_list import LEVELS, STATUSES, folded
from fieldhealth.web.context import PAGE_SIZE, back, filters, notice, page, page_offset, problems_as_notices, project
from fieldhealth.web.monitors import SCANS_DRAWN

MOST_FOLDED = 20_000  # A list reads this many incidents beyond its page, since children take up no lines.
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
    store = project().store
    rows = store.incidents(**chosen, limit=number)
    if any(row["parent"] or row["children"] or row["status"] == "stopped" for row in rows):
        rows = store.incidents(**chosen, limit=number + MOST_FOLDED)
    return folded(rows)[:number]


@views.get("/incidents")
def index() -> str:
    number, offset = page_offset()
    rows = first_incidents(offset + PAGE_SIZE + 1, **filters("table", "level", "status", "owner", "tag"))[offset:]
    choices = {"tables": list(project().tables), "levels": LEVELS, "statuses": STATUSES, **project().owners_and_tags()}
    return page("incidents.html", incidents=rows[:PAGE_SIZE], page=number, more=len(rows) > PAGE_SIZE, **choices)


@views.get("/incidents/<int:id>")
def one(id: int) -> str:
    store = project().store
    incident = store.incident(id)
    watched = any(monitor.title == incident["monitor"] for monitor in project().tables.get(incident["table"], ()))
    with store.read() as tx:
        history = tx.dashboard.incident_history(incident, SCANS_DRAWN)
        incident |= tx.dashboard.incident_context(incident)
    return page("incident.html", incident=incident, history=history, watched=watched)


@views.get("/incidents/<int:id>/cause")
def cause(id: int) -> str:
    """This reads the source, which can be slow, so the incident's page fetches it separately."""
    try:
        lines = project().explain(id)["text"].split("\n")
    except ProblemError as error:
        lines = [f"{problem.message}. {problem.hint}" for problem in error.problems]
    return page("message.html", title=f"The likely cause of incident {id}", lines=lines, slot="cause")


@views.post("/incidents")
def act() -> Any:
    action, ids = request.form["action"], request.values.getlist("id", int)
    if action not in _DONE:
        abort(400)
    if not ids:
        notice("Tick the incidents first.", ok=False)
        return back("incidents.index")
    store = project().store
    with problems_as_notices():
        done = _DONE[action]
        if action in ("accept", "false_alarm"):
            outcomes = {store.accept(id) if action == "accept" else store.feedback(id, "false_alarm") for id in ids}
            if len(outcomes) == 1:
                done += f": {outcomes.pop()}"
        elif action == "mute":
            store.mute(ids, request.form["duration"])
        elif action == "comment":
            store.comment(ids, request.form["note"])
        else:
            getattr(store, action)(ids)
        notice(f"Incident {ids[0]} is {done}." if len(ids) == 1 else f"{counted(len(ids), 'incident')} are {done}.")
        for problem in store.undelivered[:2]:
            notice(str(problem), ok=False)
    return back("incidents.index")
