"""A table's profile: each column beside what it is compared with, drift over time, and a model's quality."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from flask import Blueprint, request

from fieldhealth.core.profile_columns import ALL_MODELS, TABLE
from fieldhealth.profiling.history import ProfileHistory
from fieldhealth.profiling.summary import Summary, histograms
from fieldhealth.results.display import value_text
from fieldhealth.store.profiles import RecordKey
from fieldhealth.web.context import page, project

BINS = 16
_MEASURES = {
    "classification": ("accuracy_score", "precision", "recall", "f1_score", "roc_auc_score", "log_loss"),
    "regression": ("root_mean_squared_error", "mean_absolute_error", "r2_score"),
}

views = Blueprint("profiles", __name__)


@views.get("/profiles")
def index() -> str:
    asked, profiles = request.args, project().profiles
    table = asked["table"] if asked.get("table") in profiles else next(iter(profiles), None)
    history = table and ProfileHistory(
        project().store, table, profiles[table], asked.get("granularity"), asked.get("against")
    )
    summary = history.newest(datetime.now(UTC), compared=True) if history else None
    shown = _shown(history, summary) if history and summary else {"columns": [], "slices": []}
    return page("profiles.html", tables=list(profiles), history=history, summary=summary, **shown)


def _shown(history: ProfileHistory, summary: Summary) -> dict[str, Any]:
    whole = next(iter(summary.records))
    tops = [it for it in summary.records if it.column_name == TABLE]
    slices = {
        f"{it.slice_key}: {value_text(it.slice_value)}": it
        for it in tops
        if it.slice_key and it.model_id == whole.model_id
    }
    top = slices.get(request.args.get("slice", ""), whole)
    columns: list[dict[str, Any]] = [
        {"name": it.column_name, "place": it, "record": record, "base": (summary.base or {}).get(it)}
        | {"score": (summary.drifts or {}).get(it, {}).get("drift_score")}
        for it, record in summary.records.items()
        if it[:3] == top[:3] and it.column_name != TABLE
    ]
    if not columns:
        return {"columns": [], "slices": list(slices)}
    columns.sort(key=lambda it: 1 if it["score"] is None else -it["score"])
    chosen: Any = next((it for it in columns if it["name"] == request.args.get("column")), columns[0])
    bins, shares = histograms(
        [it for it in (chosen["record"], chosen["base"]) if it], BINS if chosen["record"].sketch else 8
    )
    statistic = "KS statistic" if chosen["record"].sketch else "Jensen-Shannon distance"
    drift = _over_time(history.course(chosen["name"], drift=True), {statistic: chosen["place"]}, "drift_score")
    measures = _MEASURES.get(history.profile.problem or "", ())
    measure = request.args["measure"] if request.args.get("measure") in measures else next(iter(measures), "")
    course = history.course(TABLE, drift=False) if measures else []
    places = dict.fromkeys(it for _, rows in course[::-1] for it in rows if it[:2] == top[:2])
    versions = {"all versions" if it.model_id == ALL_MODELS else value_text(it.model_id): it for it in places}
    return {
        "columns": columns,
        "chosen": chosen,
        "slices": list(slices),
        "bins": bins,
        "shares": shares,
        "drift": drift,
        "measures": measures,
        "measure": measure,
        "quality": _over_time(course, versions, measure),
        "versions": {name: summary.records[it].numbers for name, it in versions.items() if it in summary.records},
    }


def _over_time(course: Sequence[tuple[Any, Any]], places: Mapping[str, RecordKey], name: str) -> dict[str, Any]:
    series = {label: [rows.get(place, {}).get(name) for _, rows in course] for label, place in places.items()}
    known = any(value is not None for values in series.values() for value in values)
    return {"times": [time for time, _ in course] * known, "series": series}
