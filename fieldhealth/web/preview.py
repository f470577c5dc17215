"""What the form shows of a monitor before it is saved: where it would have fired, and whether it would fire now."""

from collections import Counter
from typing import Any

from fieldhealth.core.text import counted, to_json
from fieldhealth.results.display import as_row_count
from fieldhealth.web.form import Form

Row = dict[str, Any]


def preview(form: Form) -> Row:
    """A headline, the results that would have fired, and the history of the group that would have fired most."""
    settings = form.settings()
    results = form.editor.preview(settings, form.editing)
    shown: Row = _past([result.to_dict() | {"at": None} for result in results]) | {"earlier": ""}
    if not (results and results[-1].window):
        return shown
    # The past ends with the newest row, but a run scans the newest window, which may be empty.
    report = form.editor.dry_run(settings, form.editing, unless=results[-1].window)
    if report is None or report.ok:
        return shown
    now = [result.to_dict() | {"at": None} for result in report if result.status not in ("passed", "learning")]
    earlier = f"Up to the table's newest row, {shown['headline']}."
    return shown | {"headline": "it would fire now", "earlier": earlier, "fired": shown["fired"] + now}


def _past(rows: list[Row]) -> Row:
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
