"""Decide which columns of a watched table mature. Each goes through the states that `maturity.py` describes."""

from collections.abc import Iterable, Sequence

import numpy as np

from fieldhealth.checks.watch import CONTENTS, MEASURED_AGAIN, WHEN_SUSPECTED
from fieldhealth.core.text import digest
from fieldhealth.scanning import maturity
from fieldhealth.scanning.maturity import HOUR, TIME_TO_MATURE
from fieldhealth.store import Entry, MetricHistory, SeriesKey
from fieldhealth.store.ages import Maturity
from fieldhealth.thresholds.maturity import LEAST_WINDOWS
from fieldhealth.watch.ageing import matured_columns, settled_ages
from fieldhealth.watch.summaries import Grid, Summary


def maturing_columns(history: MetricHistory, series: str, columns: Iterable[str]) -> dict[str, float]:
    """The age in hours from which each suspected or confirmed column stops changing."""
    states = _states(history, series, columns)
    return {name: (known.settled or 0) / HOUR for name, known in states.items() if known.state != "cleared"}


def review(history: MetricHistory, key: SeriesKey, entries: Sequence[Entry], grid: Grid) -> dict[str, int]:
    """See what the newest window shows. Return each column that is cleared, with its first unsettled window."""
    before = _states(history, key.series, grid.columns)
    found = suspects(entries, grid) if len(entries) > 1 and entries[-2].trained else {}
    states = {name: Maturity("suspected", key.point, age) for name, age in found.items()} | before
    on_trial = {name: known for name, known in states.items() if maturity.is_on_trial(known, key.point)}
    matured = _matured(history, key, entries, on_trial) if on_trial else set()
    starts = {}
    for name, known in on_trial.items():
        if name in matured or _was_measured_long_after(entries, known.point):
            states[name] = maturity.after_trial(known, entries[-1], name in matured) or known
        if (known.state, states[name].state) == ("suspected", "cleared"):
            starts[name] = _first_unsettled(entries, known)
    for name, known in states.items():
        if known != before.get(name):
            history.ages.set_maturity(key.series, _noun(name), known)
    _plan_measuring(history, key, entries, [it for it in states.values() if maturity.is_on_trial(it, key.point + 1)])
    return starts


def _noun(column: str) -> str:
    return f"{CONTENTS.noun} {digest(column)}"


def _states(history: MetricHistory, series: str, columns: Iterable[str]) -> dict[str, Maturity]:
    return {name: known for name in columns if (known := history.ages.maturity(series, _noun(name)))}


def suspects(entries: Sequence[Entry], grid: Grid) -> dict[str, int]:
    """The settled age of each column that seems to mature. That shows only in windows that were measured together."""
    ages, length = np.array([it.age or 0 for it in entries]) / HOUR, (entries[-1].point - entries[-1].start) / HOUR
    together = np.count_nonzero(np.diff(ages) < -0.5 * length)
    if not together >= min(LEAST_WINDOWS, len(ages) - 1) > 0:
        return {}
    return {name: round(age * HOUR) for name, age in settled_ages(grid, ages, length).items()}


def _matured(history: MetricHistory, key: SeriesKey, entries: Sequence[Entry], columns: Iterable[str]) -> set[str]:
    summaries = []
    for measure in (WHEN_SUSPECTED, MEASURED_AGAIN):
        kept = {it.point: it for it in history.entries(key.series, measure, key.point - 1, len(entries))}
        summaries += [Summary.unpack(kept.get(it.point, it).samples or b"") for it in entries]
    return matured_columns(Grid(summaries), columns)


def _was_measured_long_after(entries: Sequence[Entry], point: int) -> bool:
    """A catch-up scans the windows of several days at one moment, in which nothing can move."""
    times = [it.point + (it.age or 0) for it in entries if it.point >= point]
    return times[-1] - times[0] >= TIME_TO_MATURE


def _first_unsettled(entries: Sequence[Entry], known: Maturity) -> int:
    """The settled age is that of the oldest unsettled window, and two windows more."""
    oldest = (known.settled or 0) - 1.5 * (entries[-1].point - entries[-1].start)
    return next(at for at, it in enumerate(entries) if it.point >= known.point or (it.age or 0) < oldest)


def _plan_measuring(history: MetricHistory, key: SeriesKey, entries: Sequence[Entry], pending: list[Maturity]) -> None:
    """The summaries as a whole are suspected while a column is on trial, so the next run measures the young ones."""
    if not pending:
        if maturity.if_maturing(history, key.series, CONTENTS):
            history.ages.set_maturity(key.series, CONTENTS.noun, Maturity("cleared", key.point, None))
            for measure in (WHEN_SUSPECTED, MEASURED_AGAIN):
                history.forget(key.series, measure, key.point, [])
        return
    span = max(key.point - known.point + (known.settled or 0) for known in pending)
    history.ages.set_maturity(key.series, CONTENTS.noun, Maturity("suspected", key.point, span))
    kept = {it.point for it in history.summaries(key.series, WHEN_SUSPECTED, key.point - 1, len(entries))}
    for entry in entries:
        if key.point - entry.point < span and entry.point not in kept:
            history.add(key.series, WHEN_SUSPECTED, entry)
