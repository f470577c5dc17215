"""A new monitor, or an edit of one, in two steps."""

import secrets
from typing import Any

from flask import Blueprint, current_app, redirect, request, url_for
from werkzeug.datastructures import MultiDict

from fieldhealth.core.errors import Code, ConfigError, ProblemError
from fieldhealth.core.text import counted
from fieldhealth.project.document import spelled
from fieldhealth.web.context import here, notice, page, project
from fieldhealth.web.drafts import Draft, Drafts, Saved
from fieldhealth.web.form import Form
from fieldhealth.web.form_errors import errors_by_control
from fieldhealth.web.monitors import run_notice
from fieldhealth.web.preview import preview

views = Blueprint("setup", __name__)


@views.get("/setup")
def form() -> Any:
    if not project().tables:
        lines = ["Add a table under tables: in the project file. fieldhealth init suggests one."]
        return page("message.html", title="The project has no table to monitor", lines=lines, slot="")
    if "draft" not in request.args:
        return redirect(here(draft=_new_id()))
    draft = _drafts().find(request.args["draft"])
    form = Form(project(), draft.values or request.args)
    step = min(max(request.args.get("step", 2 if request.args.get("editing") else 1, int), 1), 2)
    shown: dict[str, Any] = {"problems": form.problems, "errors": {}, "validated": "", "preview": None}
    shown |= draft.outcome if step == draft.step else {}
    return page("setup.html", form=form, step=step, draft=request.args["draft"], visit=_new_id(), **shown)


@views.post("/setup")
def submit() -> Any:
    id, action = request.form["draft"], request.form.get("action", "")
    draft = _drafts().keep(id)
    with draft.lock:
        if not (draft.saved and draft.saved.values == request.form):
            draft.values, draft.saved = MultiDict(request.form), None
            draft.step = {"next": 2, "back": 1}.get(action) or request.form.get("step", 1, int)
            draft.outcome = _act(action, Form(project(), draft.values), draft)
        if draft.saved:
            for text, ok in draft.saved.notices:
                notice(text, ok)
            return redirect(url_for("monitors.one", table=draft.saved.table, monitor=draft.saved.monitor), 303)
    monitor: dict[str, Any] = {key: request.form[key] for key in ("table", "editing") if request.form.get(key)}
    return redirect(url_for("setup.form", **monitor, draft=id, step=draft.step), 303)


def _new_id() -> str:
    return secrets.token_urlsafe(9)


def _drafts() -> Drafts:
    drafts: Drafts = current_app.extensions["drafts"]
    return drafts


def _act(action: str, form: Form, draft: Draft) -> dict[str, Any]:
    """Do what the button says, and return what the form then shows."""
    try:
        if action == "validate":
            groups = form.editor.count_groups([form.values["group_by"]])
            return {"validated": f"{form.values['group_by']} can be grouped by: it has {counted(groups, 'group')}."}
        if action == "preview":
            return {"preview": preview(form)}
        if action in ("save", "run"):
            _save(form, draft, then_run=action == "run")
    except ProblemError as error:
        problems = list(error.problems)
        if action != "validate" and not form.has_changed_meanwhile:
            problems = form.editor.problems(form.settings(), form.editing) or problems
        controls = [control.name for controls in form.sections(draft.step).values() for control in controls]
        return errors_by_control(problems, controls)
    return {}


def _save(form: Form, draft: Draft, then_run: bool) -> None:
    """A change elsewhere in the file is no obstacle. A change to this monitor is shown once, and can be overwritten."""
    assert draft.values
    if form.has_changed_meanwhile:
        draft.values["version"] = form.version
        message = f"{form.editing} has changed meanwhile, to {spelled(form.original)}"
        raise ConfigError.of(Code.CONFLICT, message, "Nothing was saved. Save again to replace it with this form.")
    table, name = form.values["table"], form.editor.save(form.settings(), form.editing)
    notices = [(f"{name} is saved in {form.editor.path.name}.", True)]
    draft.saved = Saved(request.form, table, name, notices)
    if form.editing:  # Back then leads to the monitor as it is now, which may have another name.
        draft.values = MultiDict({"table": table, "editing": name})
    if then_run:
        try:
            notices.append(run_notice(project().run(table, monitor=name)))
        except ProblemError as error:
            notices.append((str(error), False))
