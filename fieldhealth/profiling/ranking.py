"""Rank a profile's columns by how far they drifted beyond noise in a period, and find the window in which they did.

Noise has two parts: what drawing that many rows twice from one distribution can give, and what the column usually
moves from one window to the next on top of that. All sizes are on the scale of the drift score, from 0 to 1.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from fieldhealth.core.profile_columns import TABLE
from fieldhealth.core.text import format_number
from fieldhealth.profiling.columns import CATEGORIES, holds_times
from fieldhealth.profiling.history import WindowNumbers
from fieldhealth.results.display import percent_text, value_text
from fieldhealth.store.profiles import VALUE_COUNTS, Numbers

# Chance exceeds each of these in about one of 100,000 comparisons.
NORMAL_BOUND, KS_BOUND = 4.4, 2.47
LEVEL_BOUND = 6  # In standard errors. It is higher, since the best of all splits of the period is taken.
LEAST_NOISE = 0.01
ENOUGH_WINDOWS = 8  # With fewer, a column's usual movement cannot be told from a fault and its repair.
SHORTEST_LEVEL = 3
LATE_LABELS_PERCENT = 5
_KEY_NAME = re.compile(r"(?i:(^|[\W_])(id|key))$|[a-z]I[dD]$")
_CALENDAR_NAME = re.compile(r"(?i)(^|[\W_])(year|quarter|month|week|day|date|hour)($|[\W_])")


class Change(NamedTuple):
    size: float
    at: WindowNumbers
    text: str
    statistic: str | None = None  # The one that shows it best over time.
    is_gradual: bool = False
    again: WindowNumbers | None = None  # The last later window that is beyond noise too.


class RankedColumn(NamedTuple):
    name: str
    change: Change | None
    is_key_or_clock: bool
    noise: list[float | None]  # The highest drift score that counts as noise, in each window that is ranked.


class _Distance(NamedTuple):
    """How far two windows are apart, and what chance alone gives on average and at most."""

    value: float
    typical: float
    most: float
    text: Callable[[], str]
    statistic: str | None = None


_Measure = Callable[[Numbers, Numbers, Numbers], _Distance | None]  # From the statistics of both, and their drift.


def ranked(
    windows: Sequence[WindowNumbers], baseline: Mapping[str, Numbers] | None, label: str | None
) -> list[RankedColumn]:
    """The most drifted column comes first. Without a `baseline`, each window is compared with the one before it."""
    names = dict.fromkeys(name for window in reversed(windows) for name in window.statistics if name != TABLE)
    columns = [_ranked_column(name, _labelled(name, windows) if name == label else windows, baseline) for name in names]
    return sorted(columns, key=lambda column: -column.change.size if column.change else 1 + column.is_key_or_clock)


def _labelled(label: str, windows: Sequence[WindowNumbers]) -> Sequence[WindowNumbers]:
    """Leave out the newest windows if they still wait for a model's labels."""
    nulls = [window.statistics.get(label, {}).get("percent_null", 0) for window in windows]
    enough = min(nulls) + LATE_LABELS_PERCENT
    return windows[: 1 + max(at for at, percent in enumerate(nulls) if percent <= enough)]


def _ranked_column(name: str, windows: Sequence[WindowNumbers], baseline: Mapping[str, Numbers] | None) -> RankedColumn:
    is_key_or_clock = _is_key_or_clock(name, windows)
    changes = list(_schema_changes(name, windows))  # Those that say most plainly what happened come first.
    noise: list[float | None] = []
    for measure in (_null_distance,) if is_key_or_clock else (_null_distance, _value_distance, _score_distance):
        noise, change = _beyond_noise(measure, name, windows, baseline)
        changes += filter(None, [change])
    if baseline is None and not is_key_or_clock:
        days = [change.at for change in changes if change.size]
        changes += [change for change in _level_change(name, windows) if not days or change.at in days]
    if not changes:
        return RankedColumn(name, None, is_key_or_clock, noise)
    largest = max(changes, key=lambda change: change.size)
    plainest = next(change for change in changes if change.at is largest.at)
    return RankedColumn(name, plainest._replace(size=largest.size), is_key_or_clock, noise)


def _schema_changes(name: str, windows: Sequence[WindowNumbers]) -> Iterator[Change]:
    for earlier, window in reversed(list(pairwise(windows))):
        before, now = earlier.statistics.get(name), window.statistics.get(name)
        if before and not now:
            yield Change(1, window, "the column is gone")
        elif now and not before:
            yield Change(0, window, "the column is new")
        elif now and before and now["count"] and before["count"] and _kind(now) != _kind(before):
            yield Change(1, window, f"{_kind(before)} → {_kind(now)}")


def _kind(numbers: Numbers) -> str:
    if "min" in numbers:
        return "times" if holds_times(numbers) else "numbers"
    return "text" if "min_length" in numbers else "other values"


def _beyond_noise(
    measure: _Measure, name: str, windows: Sequence[WindowNumbers], baseline: Mapping[str, Numbers] | None
) -> tuple[list[float | None], Change | None]:
    """Return each window's noise, and the greatest excess over it with the window in which that began."""

    def distance(window: WindowNumbers, base: Mapping[str, Numbers], drift: Mapping[str, Numbers]) -> _Distance | None:
        now, before = window.statistics.get(name), base.get(name)
        return measure(now, before, drift.get(name, {})) if now and before else None

    distances = [None, *(distance(now, before.statistics, now.consecutive_drift) for before, now in pairwise(windows))]
    moves = sorted(max(step.value - step.typical, 0) for step in distances if step)
    usual = 0.0
    if len(moves) >= ENOUGH_WINDOWS:  # The 80th percentile covers a weekend, which moves two days in seven.
        usual = max(1.25 * moves[(len(moves) - 1) * 4 // 5], 6 * median(moves))
    if baseline is not None:
        distances = [distance(window, baseline, window.drift) for window in windows]
    noise = [min(max(it.most + usual, LEAST_NOISE), 1) if it else None for it in distances]
    pairs = enumerate(zip(distances, noise, strict=True))
    beyond = {at: (it, it.value - bound) for at, (it, bound) in pairs if it and bound and it.value > bound}
    if not beyond:
        return noise, None
    peak, size = max(beyond.values(), key=lambda pair: pair[1])
    # A repair is about as large a step as its fault, so the first such step is named.
    first = next(at for at, (it, _) in beyond.items() if it.value > 0.6 * peak.value)
    again = windows[max(beyond)] if baseline is None and max(beyond) > first else None
    named = beyond[first][0]
    return noise, Change(size, windows[first], named.text(), named.statistic, again=again)


def _share_distance(name: str, counts: Sequence[int], sizes: Sequence[int], statistic: str | None = None) -> _Distance:
    """The change in the share of one value. `counts` and `sizes` are those of the base and then of the window."""
    before, now = counts[0] / sizes[0], counts[1] / sizes[1]
    share, spread = sum(counts) / sum(sizes), 1 / sizes[0] + 1 / sizes[1]
    error = math.sqrt(share * (1 - share) * spread)

    def text() -> str:
        return f"{name} {percent_text(before)} → {percent_text(now)}"

    return _Distance(abs(now - before), error, NORMAL_BOUND * error + spread, text, statistic)


def _null_distance(now: Numbers, base: Numbers, drift: Numbers) -> _Distance:
    rows = [it["count"] + it["num_nulls"] for it in (base, now)]
    return _share_distance("null", [base["num_nulls"], now["num_nulls"]], rows, "percent_null")


def _value_distance(now: Numbers, base: Numbers, drift: Numbers) -> _Distance | None:
    """That of the category that changed most surely. One among many hardly moves the drift score."""
    if not ((ours := now.get(VALUE_COUNTS)) and (theirs := base.get(VALUE_COUNTS))):
        return None
    size, base_size = now["count"], base["count"]

    def surprise(value: str) -> float:
        count, base_count = ours.get(value, 0), theirs.get(value, 0)
        return float((count * base_size - base_count * size) ** 2 / (count + base_count))

    value = max(ours | theirs, key=surprise)
    found = _share_distance(value_text(value), [theirs.get(value, 0), ours.get(value, 0)], [base_size, size])
    return found._replace(typical=found.typical * math.sqrt(2 * math.log(len(ours) + 1)))  # It is the largest of many.


def _score_distance(now: Numbers, base: Numbers, drift: Numbers) -> _Distance | None:
    if "drift_score" not in drift:
        return None
    sizes = [it["count"] if now["count"] and base["count"] else it["count"] + it["num_nulls"] for it in (now, base)]
    unit = math.sqrt(1 / sizes[0] + 1 / sizes[1])
    if drift["drift_statistic"] == "ks_statistic":
        return _Distance(drift["drift_score"], unit, KS_BOUND * unit, partial(_numbers_text, now, base), "mean")
    # The squared Jensen-Shannon distance is about unit² / 8 times chi-squared, and ln(4) times that for rare values.
    root = math.sqrt(min(max(now.get("distinct_count", 1), base.get("distinct_count", 1)), CATEGORIES))
    most = math.sqrt(math.log(4) / 8) * unit * (root + NORMAL_BOUND / math.sqrt(2))
    return _Distance(drift["drift_score"], unit * root / math.sqrt(8), most, lambda: "the shares of its values")


def _numbers_text(now: Numbers, base: Numbers) -> str:
    for name in ("mean", "stddev"):
        if name in now and name in base and abs(now[name] - base[name]) > 0.1 * base.get("stddev", 0):
            return f"{name} {format_number(base[name])} → {format_number(now[name])}"
    return "the shape of its distribution"


def _level_change(name: str, windows: Sequence[WindowNumbers]) -> Iterator[Change]:
    """Find a step or a trend in the mean that is too small to show between two windows, but lasts."""
    known = [window for window in windows if math.isfinite(window.statistics.get(name, {}).get("stddev", math.nan))]
    if len(known) < ENOUGH_WINDOWS:
        return
    means, deviations = (np.array([it.statistics[name][key] for it in known]) for key in ("mean", "stddev"))
    if not (deviation := float(np.median(deviations))):
        return
    centred, size = (means - means.mean()) / deviation, len(known)
    splits = np.arange(SHORTEST_LEVEL, size - SHORTEST_LEVEL + 1)
    explained = centred.cumsum()[splits - 1] ** 2 * size / (splits * (size - splits))
    at, by_step = int(splits[explained.argmax()]), float(explained.max())
    standard_errors = math.sqrt(by_step * (size - 2) / max(centred @ centred - by_step, 1e-12))
    if standard_errors <= LEVEL_BOUND:
        return
    positions = np.arange(size) - (size - 1) / 2
    is_gradual = (centred @ positions) ** 2 / (positions @ positions) > by_step
    sides = (means[:SHORTEST_LEVEL], means[-SHORTEST_LEVEL:]) if is_gradual else (means[:at], means[at:])
    before, now = (float(side.mean()) for side in sides)
    ks_statistic = math.erf(abs(now - before) / deviation / math.sqrt(8))  # That of two normal curves so far apart.
    if (excess := ks_statistic * (1 - LEVEL_BOUND / standard_errors) - LEAST_NOISE) > 0:
        text = f"mean {format_number(before)} → {format_number(now)}"
        yield Change(excess, known[-1 if is_gradual else at], text, "mean", is_gradual)


def _is_key_or_clock(name: str, windows: Sequence[WindowNumbers]) -> bool:
    """Whether its values differ from window to window by their nature. Most windows must say so."""
    filled = [numbers for window in windows if (numbers := window.statistics.get(name)) and numbers["count"]]
    if 2 * sum(_looks_like_key_or_clock(name, numbers) for numbers in filled) > len(filled):
        return True
    drifts = [drift for window in windows if "drift_score" in (drift := window.consecutive_drift.get(name, {}))]
    has_new_values = (max(drift.get("ks_statistic", 0), drift.get("tv_distance", 0)) > 0.9 for drift in drifts)
    return len(drifts) > 3 and 3 * sum(has_new_values) > 2 * len(drifts)


def _looks_like_key_or_clock(name: str, numbers: Numbers) -> bool:
    count, distinct = numbers["count"], numbers.get("distinct_count", 0)
    if holds_times(numbers) or (_CALENDAR_NAME.search(name) and distinct == 1):
        return True
    if _KEY_NAME.search(name) and distinct > min(100, count / 2):
        return True
    is_unique = count >= 20 and distinct >= 0.95 * count
    if "min" in numbers:  # Prices may be unique too, but they are no run of whole numbers.
        return bool(is_unique and numbers["min"] % 1 == 0 and count - 1 <= numbers["max"] - numbers["min"] < 2 * count)
    return bool(is_unique)
