"""Incidents, and what people do with them."""

from typing import Any

from flask import Blueprint, abort, request

from fieldhealth.core.errors import ProblemError
from fieldhealth.core.text import counted
from fieldhealth.web.context import PAGE, back, page, page_number, project, tell, telling_faults
from fieldhealth.web.monitors import SCANS_DRAWN

_DONE = {
    "acknowledge": "acknowledged",
    "mute": "muted",
    "reopen": "reopened",
    "resolve": "resolved",
    "false_alarm": "marked as a false alarm",
    "comment": "commented on",
}

views = Blueprint("incidents", __name__)


@views.get("/incidents")
def index() -> str:
    asked, number = {key: request.args.get(key) or None for key in ("table", "level", "status")}, page_number()
    found = project().store.incidents(**asked, limit=PAGE + 1, offset=(number - 1) * PAGE)  # type: ignore[arg-type]
    return page(
        "incidents.html", incidents=found[:PAGE], tables=list(project().tables), page=number, more=len(found) > PAGE
    )


@views.get("/incidents/<int:id>")
def one(id: int) -> str:
    store = project().store
    found = store.incident(id)
    watched = any(it.title == found["monitor"] for it in project().tables.get(found["table"], ()))
    with store.read() as tx:
        course = tx.dashboard.incident_history(found, SCANS_DRAWN)
    return page("incident.html", it=found, course=course, watched=watched)


@views.get("/incidents/<int:id>/cause")
def cause(id: int) -> str:
    """A page of its own, since it reads the source."""
    try:
        lines = [project().explain(id)["text"]]
    except ProblemError as error:
        lines = [f"{it.message}. {it.hint}" for it in error.problems]
    return page("message.html", title=f"The likely cause of incident {id}", lines=lines, slot="cause")


@views.post("/incidents")
def act() -> Any:
    store, action, ids = project().store, request.form["action"], request.values.getlist("id", int)
    if action not in _DONE:
        abort(400)
    with telling_faults():
        if not ids:
            tell("Tick the incidents first.", "bad")
            return back("incidents.index")
        outcomes = {store.feedback(number, "false_alarm") for number in ids} if action == "false_alarm" else ()
        if action != "false_alarm":
            given = [request.form[key] for key, of in (("duration", "mute"), ("note", "comment")) if of == action]
            getattr(store, action)(ids, *given)
        told = f"Incident {ids[0]} is" if len(ids) == 1 else f"{counted(len(ids), 'incident')} are"
        tell(f"{told} {_DONE[action]}{''.join(f': {it}' for it in outcomes if len(outcomes) == 1)}.")
        for problem in store.undelivered[:2]:
            tell(str(problem), "bad")
    return back("incidents.index")
