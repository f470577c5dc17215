"""A new monitor, or an edit of one, in two steps."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from flask import Blueprint, redirect, request, url_for

from fieldhealth.core.errors import ProblemError
from fieldhealth.core.text import counted, to_json
from fieldhealth.results.readings import Result
from fieldhealth.web.context import page, project, tell, telling_faults
from fieldhealth.web.form import Form
from fieldhealth.web.monitors import tell_run

views = Blueprint("setup", __name__)


@views.route("/setup", methods=["GET", "POST"])
def form() -> Any:
    if not project().tables:
        lines = ["Add a table under tables: in the project file. fieldhealth init suggests one."]
        return page("message.html", title="The project has no table to monitor", lines=lines, slot="")
    form, action = Form(project(), request.form or request.args), request.form.get("action")
    step = {"next": 2, "back": 1}.get(action or "") or request.form.get("step", 2 if form.editing else 1, int)
    shown: dict[str, Any] = {"problems": form.problems, "validated": "", "preview": None}
    try:
        if action == "validate":
            groups = form.workshop.count_groups([form.values["group_by"]])
            shown["validated"] = f"{form.values['group_by']} can be grouped by: it has {counted(groups, 'group')}."
        elif action == "preview":
            shown["preview"] = _preview(form.workshop.preview(form.settings(), form.editing))
        elif action in ("save", "run"):
            name = form.workshop.save(form.settings(), form.editing, form.values["version"])
            tell(f"{name} is saved in {form.workshop.path.name}.")
            with telling_faults():
                if action == "run":
                    tell_run(project().run(form.values["table"], monitor=name))
            return redirect(url_for("monitors.one", table=form.values["table"], monitor=name), 303)
    except ProblemError as error:
        shown["problems"] = [f"{it.message}. {it.hint}" for it in error.problems]
        form.values["version"] = form.workshop.version if not form.editing else form.values["version"]
    return page("setup.html", form=form, step=min(max(step, 1), 2), **shown)


def _preview(results: Sequence[Result]) -> dict[str, Any]:
    """Of the groups, the one that would have fired most is drawn."""
    rows = [it.to_dict() | {"at": None} for it in results]
    fired = [row for row in rows if row["status"] not in ("passed", "learning")]
    windows, bad = ({to_json(row["window"]) for row in some} for some in (rows, fired))
    told = f"it would have fired in {len(bad):,} of the last {counted(len(windows), 'window')}"
    if rows and all(row["status"] == "learning" for row in rows):
        return {"told": "it would still be learning", "course": [], "fired": rows}
    if not (rows and rows[0]["window"]):
        return {"told": "it would fire now" if fired else "it would not fire now", "course": [], "fired": fired or rows}
    [(worst, _)] = Counter(to_json(row["group"]) for row in fired or rows).most_common(1)
    return {"told": told, "course": [row for row in rows if to_json(row["group"]) == worst], "fired": fired}
