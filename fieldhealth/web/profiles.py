"""A table's profile: which columns drifted and when, one column in one window, and the numbers of the whole table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from functools import cached_property
from typing import Any, NamedTuple

from flask import Blueprint, request

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.profile_columns import ALL_MODELS, TABLE
from fieldhealth.core.text import quoted
from fieldhealth.core.windows import HOURS, moment_of, point_of
from fieldhealth.profiling.columns import holds_times
from fieldhealth.profiling.history import ProfileHistory, WindowNumbers
from fieldhealth.profiling.ranking import RankedColumn, ranked
from fieldhealth.profiling.summary import histograms
from fieldhealth.profiling.value_shares import value_shares
from fieldhealth.results.display import time_text, value_text
from fieldhealth.results.pages import amount
from fieldhealth.store.profiles import BASELINE, Numbers, RecordKey, custom_numbers
from fieldhealth.web.context import here, page, project

BINS = 16
ENOUGH_LABELS = 30  # A model's quality is shown from this many labelled rows on, or from half of its rows.
_MEASURES = {
    "classification": ("accuracy_score", "precision", "recall", "f1_score", "roc_auc_score", "log_loss"),
    "regression": ("root_mean_squared_error", "mean_absolute_error", "r2_score"),
}
_TIMES = ("min", "max", "median")

views = Blueprint("profiles", __name__)


class _Version(NamedTuple):
    """A model's version in one window. It has no `quality` while too few of its rows have a label."""

    rows: int
    labelled: int | None
    quality: Numbers


@views.get("/profiles")
def index() -> str:
    query, current = request.args, project()
    if not (profiles := current.overview.profiles):
        return page("profiles.html", history=None, view=None)
    table = query.get("table") or next(iter(profiles))
    if table not in profiles:
        raise ConfigError.of(Code.NOT_FOUND, f"no table {quoted(table)} has a profile", "It may have been renamed.")
    history = ProfileHistory(current.store, table, profiles[table], query.get("granularity"), query.get("against"))
    asked = _asked_time(history)
    period = history.period(asked)
    slices = {f"{key.slice_key}: {value_text(key.slice_value)}": key for key in history.slices(period)}
    of_slice = slices.get(query.get("slice", ""), history.whole_table)
    windows = history.numbers(period, of_slice)
    with current.store.read() as tx:
        results = tx.dashboard.newest_results(table, history.profile.title, 1, 0)
    failure = next((result for result in results if result["status"] != "passed"), None)
    view = _ProfileView(history, of_slice, windows, asked) if windows else None
    return page("profiles.html", tables=list(profiles), slices=slices, history=history, view=view, failure=failure)


def _asked_time(history: ProfileHistory) -> datetime | None:
    """The time whose window is to be opened. A date stands for the last moment of that day."""
    if not (text := request.args.get("window")):
        return None
    try:
        asked = datetime.fromisoformat(text) if "T" in text else datetime.combine(date.fromisoformat(text), time.max)
    except ValueError:
        raise ConfigError.of(Code.VALUE, f"{quoted(text)} is not a day", "Write it as 2026-03-31.") from None
    return asked if asked.tzinfo else asked.replace(tzinfo=history.profile.zone)


@dataclass
class _ProfileView:
    """What the template shows of one slice. The ranking and the charts leave unfinished windows out."""

    history: ProfileHistory
    of_slice: RecordKey
    windows: Sequence[WindowNumbers]
    asked: datetime | None

    def __post_init__(self) -> None:
        history, profile = self.history, self.history.profile
        self.finished = [window for window in self.windows if window.is_finished] or self.windows
        self.opened = self.finished[-1]
        if self.asked:
            started = [window for window in self.windows if window.window.start <= point_of(self.asked)]
            self.opened = started[-1] if started else self.windows[0]
        self.refreshed = moment_of(max(it.window.stored_at for it in self.windows), profile.zone).isoformat()
        self.baseline: dict[str, Numbers] | None = None
        if history.other == BASELINE and (base := history.base(self.opened.window)):
            self.baseline = next((it.statistics for it in history.numbers([base], self.of_slice)), {})
        self.columns = ranked(self.finished, self.baseline, profile.label)
        if profile.columns is not None:  # A column that was taken off this list has not left the table.
            self.columns = [column for column in self.columns if column.name in self.windows[-1].statistics]

    @property
    def has_asked_window(self) -> bool:
        """Whether the day that was asked for has rows. If not, the nearest window is open instead."""
        window, zone = self.opened.window, self.history.profile.zone
        if not self.asked or window.start <= point_of(self.asked) < window.end:
            return True
        return window.start == point_of(self.asked) or moment_of(window.start, zone).date() == self.asked.date()

    @cached_property
    def chosen(self) -> RankedColumn | None:
        """The column that was asked for, or else the most drifted."""
        asked = (column for column in self.columns if column.name == request.args.get("column"))
        return next(asked, next(iter(self.columns), None))

    def link(self, window: WindowNumbers | None = None, **changes: Any) -> str:
        """It names the table and the column, so that it leads to the same ones on another day."""
        if window:
            is_whole_days = HOURS.get(self.history.kind, 0) >= 24
            changes["window"] = (window.start.date() if is_whole_days else window.start).isoformat()
        return here(**{"table": self.history.table, "column": self.chosen and self.chosen.name} | changes)

    def neighbours(self, window: WindowNumbers) -> dict[str, WindowNumbers]:
        at = self.windows.index(window)
        around = {"Earlier": at - 1, "Later": at + 1}
        return {name: self.windows[index] for name, index in around.items() if 0 <= index < len(self.windows)}

    def column(self) -> dict[str, Any] | None:
        """The chosen column in the window that was asked for, or else in that in which it drifted."""
        if not (chosen := self.chosen):
            return None
        window = chosen.change.at if chosen.change and not self.asked else self.opened
        base, key = self.history.base(window.window), self.of_slice._replace(column_name=chosen.name)
        now, before = self.history.record(window.window, key), self.history.record(base, key)
        bins, shares = histograms([it for it in (now, before) if it and it.sketch], BINS)
        numbers = [it.numbers if it else {} for it in (now, before)]
        drift = custom_numbers(window.drift.get(chosen.name, {}))
        statistic = request.args.get("statistic") or (chosen.change.statistic if chosen.change else None)
        return {
            "name": chosen.name,
            "window": window,
            "base": base and self.history.describe(base),
            "is_absent": not now,
            "bins": bins,
            "now": shares[0] if now and now.sketch else None,
            "before": shares[-1] if before and before.sketch else None,
            "shares": value_shares(now, before),
            "statistics": self._statistics(numbers[0] | drift, numbers[1]),
            "drift": self._drift_chart(chosen),
            "statistic": self._statistic_chart(chosen.name, statistic),
        }

    def table(self) -> dict[str, Any]:
        """The rows and the custom metrics of the whole table, in the opened window."""
        base = self.history.base(self.opened.window)
        before = self.history.record(base, self.of_slice)
        metrics = {metric.name: metric.description for metric in self.history.profile.metrics if metric.is_on(TABLE)}
        sides = _all_numbers(self.opened, TABLE), before.numbers if before else {}
        statistics = self._statistics(*({name: side.get(name) for name in (*metrics, "count")} for side in sides))
        drawn = request.args["metric"] if request.args.get("metric") in statistics else next(iter(metrics), None)
        chart = self._statistic_chart(TABLE, drawn)
        return {
            "base": base and self.history.describe(base),
            "statistics": statistics,
            "about": metrics,
            "chart": chart,
        }

    def model(self) -> dict[str, Any] | None:
        """The quality of each version of the model."""
        if not (measures := _MEASURES.get(self.history.profile.problem or "")):
            return None
        measure = request.args["measure"] if request.args.get("measure") in measures else measures[0]
        by_window = [self._versions(window, measures) for window in self.finished]
        names = dict.fromkeys(name for versions in reversed(by_window) for name in versions)
        series = {name: [it[name].quality.get(measure) if name in it else None for it in by_window] for name in names}
        judged = (at for at, it in zip(self.finished, by_window, strict=True) if any(v.quality for v in it.values()))
        return {
            "measures": measures,
            "versions": self._versions(self.opened, measures),
            "last_judged": max(judged, key=lambda window: window.window.start, default=None),
            "chart": self._chart(measure, series, "model"),
        }

    def _versions(self, window: WindowNumbers, measures: Sequence[str]) -> dict[str, _Version]:
        profile, versions = self.history.profile, {}
        for key, numbers in window.models.items():
            if key.column_name != TABLE:
                continue
            quality = {name: numbers[name] for name in measures if name in numbers}
            columns = [
                window.models.get(key._replace(column_name=it or "")) for it in (profile.label, profile.prediction)
            ]
            labelled = min(it["count"] for it in columns if it) if columns[0] else None
            if "confusion_matrix" in numbers or not quality:
                labelled = sum(cell["count"] for cell in numbers.get("confusion_matrix", ()))
            is_enough = labelled is None or labelled >= min(ENOUGH_LABELS, numbers["count"] / 2)
            name = "all versions" if key.model_id == ALL_MODELS else value_text(key.model_id)
            versions[name] = _Version(numbers["count"], labelled, quality if is_enough else {})
        return versions

    def _statistics(self, now: Numbers, before: Numbers) -> dict[str, list[str]]:
        return {name: [self._text(name, side) for side in (now, before)] for name in now | before}

    def _text(self, name: str, numbers: Numbers) -> str:
        if (value := numbers.get(name)) is None:
            return ""
        if name in _TIMES and holds_times(numbers):
            try:
                return time_text(datetime.fromtimestamp(value, UTC).astimezone(self.history.profile.zone))
            except (OverflowError, ValueError):
                return "after the year 9998" if value > 0 else "before the year 2"
        return amount(value) + ("%" if name.startswith("percent_") else "")

    def _drift_chart(self, column: RankedColumn) -> dict[str, Any] | None:
        drifts = [window.drift.get(column.name, {}) for window in self.finished]
        is_numeric = any("ks_statistic" in drift for drift in drifts)
        label = "KS statistic" if is_numeric else "Jensen-Shannon distance"
        scores = [drift.get("drift_score") for drift in drifts]
        chart = None if column.is_key_or_clock else self._chart(label, {label: scores}, "column")
        return chart and chart | {"noise": column.noise + [None] * (len(scores) - len(column.noise))}

    def _statistic_chart(self, column: str, name: str | None) -> dict[str, Any] | None:
        numbers = [_all_numbers(window, column) for window in self.finished]
        if not name or (name in _TIMES and any(map(holds_times, numbers))):
            return None
        values = [value if isinstance(value := it.get(name), int | float) else None for it in numbers]
        return self._chart(name, {name: values}, "metric" if column == TABLE else "column")

    def _chart(self, name: str, series: Mapping[str, Sequence[Any]], anchor: str) -> dict[str, Any] | None:
        """A chart over the period, whose windows link to the `anchor`. Without any value there is none."""
        drawn = {label: values for label, values in series.items() if any(value is not None for value in values)}
        if not drawn:
            return None
        links = [self.link(window, _anchor=anchor) for window in self.finished]
        return {"name": name, "times": [window.start for window in self.finished], "series": drawn, "links": links}


def _all_numbers(window: WindowNumbers, column: str) -> Numbers:
    """A column's statistics, and its custom drift metrics."""
    return window.statistics.get(column, {}) | custom_numbers(window.drift.get(column, {}))
