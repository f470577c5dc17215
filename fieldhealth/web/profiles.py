"""A table's profile: each column beside what it is compared with, drift over time, and a model's quality."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from flask import Blueprint, request

from fieldhealth.core.profile_columns import ALL_MODELS, TABLE
from fieldhealth.profiling.history import ProfileHistory
from fieldhealth.profiling.summary import Summary, histograms
from fieldhealth.results.display import value_text
from fieldhealth.store.profiles import RecordKey
from fieldhealth.web.context import page, project

BINS, CATEGORIES = 16, 8
_MEASURES = {
    "classification": ("accuracy_score", "precision", "recall", "f1_score", "roc_auc_score", "log_loss"),
    "regression": ("root_mean_squared_error", "mean_absolute_error", "r2_score"),
}

views = Blueprint("profiles", __name__)


class _Column(NamedTuple):
    name: str
    key: RecordKey
    record: Any
    base: Any  # The record that it is compared with, if there is one.
    score: float | None


@views.get("/profiles")
def index() -> str:
    query, profiles = request.args, project().profiles
    if not profiles:
        return page("profiles.html", history=None, summary=None)
    table = query["table"] if query.get("table") in profiles else next(iter(profiles))
    history = ProfileHistory(project().store, table, profiles[table], query.get("granularity"), query.get("against"))
    summary = history.newest(datetime.now(UTC), compared=True)
    details = _details(history, summary) if summary else {"columns": [], "slices": []}
    return page("profiles.html", tables=list(profiles), history=history, summary=summary, **details)


def _details(history: ProfileHistory, summary: Summary) -> dict[str, Any]:
    """The columns of the chosen slice, most drifted first, and the charts of the chosen column."""
    whole_table = next(iter(summary.records))
    slices = {
        f"{key.slice_key}: {value_text(key.slice_value)}": key
        for key in summary.records
        if key.column_name == TABLE and key.slice_key and key.model_id == whole_table.model_id
    }
    chosen_slice = slices.get(request.args.get("slice", ""), whole_table)
    before, drifts = summary.base or {}, summary.drifts or {}
    columns = [
        _Column(key.column_name, key, record, before.get(key), drifts.get(key, {}).get("drift_score"))
        for key, record in summary.records.items()
        if _same_slice(key, chosen_slice) and key.model_id == chosen_slice.model_id and key.column_name != TABLE
    ]
    if not columns:
        return {"columns": [], "slices": list(slices)}
    columns.sort(key=lambda column: 1 if column.score is None else -column.score)
    chosen = next((column for column in columns if column.name == request.args.get("column")), columns[0])
    is_numeric = chosen.record.sketch
    bins, shares = histograms(list(filter(None, (chosen.record, chosen.base))), BINS if is_numeric else CATEGORIES)
    statistic = "KS statistic" if is_numeric else "Jensen-Shannon distance"
    drift = _over_time(history.over_time(chosen.name, drift=True), {statistic: chosen.key}, "drift_score")
    charts = {"bins": bins, "shares": shares, "drift": drift, **_model_quality(history, summary, chosen_slice)}
    return {"columns": columns, "chosen": chosen, "slices": list(slices), **charts}


def _model_quality(history: ProfileHistory, summary: Summary, chosen_slice: RecordKey) -> dict[str, Any]:
    measures = _MEASURES.get(history.profile.problem or "", ())
    measure = request.args["measure"] if request.args.get("measure") in measures else next(iter(measures), "")
    windows = history.over_time(TABLE, drift=False) if measures else []
    keys = dict.fromkeys(key for _, rows in reversed(windows) for key in rows if _same_slice(key, chosen_slice))
    versions = {"all versions" if key.model_id == ALL_MODELS else value_text(key.model_id): key for key in keys}
    newest = {name: summary.records[key].numbers for name, key in versions.items() if key in summary.records}
    quality = _over_time(windows, versions, measure)
    return {"measures": measures, "measure": measure, "quality": quality, "versions": newest}


def _same_slice(one: RecordKey, other: RecordKey) -> bool:
    return one.slice_key == other.slice_key and one.slice_value == other.slice_value


def _over_time(windows: Sequence[tuple[Any, Any]], keys: Mapping[str, RecordKey], metric: str) -> dict[str, Any]:
    """The metric in each window, for each labelled key. If it never has a value, there are no times to draw."""
    series = {label: [rows.get(key, {}).get(metric) for _, rows in windows] for label, key in keys.items()}
    has_a_value = any(value is not None for values in series.values() for value in values)
    return {"times": [time for time, _ in windows] if has_a_value else [], "series": series}
