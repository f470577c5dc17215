"""A new monitor, or an edit of one, in two steps."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from flask import Blueprint, redirect, request, url_for

from fieldhealth.core.errors import ProblemError
from fieldhealth.core.text import counted, to_json
from fieldhealth.results.display import as_row_count
from fieldhealth.results.readings import Result
from fieldhealth.web.context import notice, page, problem_texts, problems_as_notices, project
from fieldhealth.web.form import Form
from fieldhealth.web.monitors import notice_run

views = Blueprint("setup", __name__)


@views.route("/setup", methods=["GET", "POST"])
def form() -> Any:
    if not project().tables:
        lines = ["Add a table under tables: in the project file. fieldhealth init suggests one."]
        return page("message.html", title="The project has no table to monitor", lines=lines, slot="")
    form = Form(project(), request.form or request.args)
    action = request.form.get("action", "")
    step = {"next": 2, "back": 1}.get(action) or request.form.get("step", 2 if form.editing else 1, int)
    shown: dict[str, Any] = {"problems": form.problems, "validated": "", "preview": None}
    try:
        if action == "validate":
            groups = form.editor.count_groups([form.values["group_by"]])
            shown["validated"] = f"{form.values['group_by']} can be grouped by: it has {counted(groups, 'group')}."
        elif action == "preview":
            shown["preview"] = _preview(form.editor.preview(form.settings(), form.editing))
        elif action in ("save", "run"):
            name = form.editor.save(form.settings(), form.editing, form.values["version"])
            notice(f"{name} is saved in {form.editor.path.name}.")
            if action == "run":
                with problems_as_notices():
                    notice_run(project().run(form.values["table"], monitor=name))
            return redirect(url_for("monitors.one", table=form.values["table"], monitor=name), 303)
    except ProblemError as error:
        shown["problems"] = problem_texts(error)
        if not form.editing:  # A new monitor overwrites nothing, so the next try may start from the file as it is now.
            form.values["version"] = form.editor.version
    return page("setup.html", form=form, step=min(max(step, 1), 2), **shown)


def _preview(results: Sequence[Result]) -> dict[str, Any]:
    """A headline, the results that would have fired, and the history of the group that would have fired most."""
    rows = [result.to_dict() | {"at": None} for result in results]
    fired = [row for row in rows if row["status"] not in ("passed", "learning")]
    if rows and all(row["status"] == "learning" for row in rows):
        return {"headline": "it would still be learning", "history": [], "fired": rows}
    if not (rows and rows[0]["window"]):
        headline = "it would fire now" if fired else "it would not fire now"
        return {"headline": headline, "history": [], "fired": fired or rows}
    windows = len({to_json(row["window"]) for row in rows})
    fired_windows = len({to_json(row["window"]) for row in fired})
    headline = f"it would have fired in {fired_windows:,} of the last {counted(windows, 'window')}"
    if rows[0]["test"] == "watch":
        first_results = {to_json(row["window"]): row for row in reversed(rows)}
        history = [as_row_count(row) | {"group": None} for row in reversed(first_results.values())]
        return {"headline": headline, "history": history, "fired": fired}
    [(worst, _)] = Counter(to_json(row["group"]) for row in fired or rows).most_common(1)
    return {"headline": headline, "history": [row for row in rows if to_json(row["group"]) == worst], "fired": fired}
