"""How far two windows are apart, from their records alone."""

import math
from collections.abc import Sequence

import numpy as np

from fieldhealth.checks.custom import CustomMetric
from fieldhealth.profile_columns import ALL_MODELS, DELTAS, TABLE
from fieldhealth.profiling import formulas
from fieldhealth.profiling.columns import CATEGORIES
from fieldhealth.sketches import HUGE, Commonest, Floats, Sketch
from fieldhealth.store.profiles import Drifts, Numbers, Record, Records

EMPTY_BIN = 1e-4  # The share that PSI takes a bin with no values to have.
OWN_BIN = 0.05  # A decile's edge that is so large a share of the values is a bin of its own.


def between(pairs: Sequence[tuple[Records, Records]], metrics: Sequence[CustomMetric]) -> list[Drifts]:
    """For each current and base window. Where a base has no models of its own, each is compared with all its rows."""
    found, rows = [], []
    for current, base in pairs:
        pooled = all(place.model == ALL_MODELS for place in base)
        others = {place: base.get(place._replace(model=ALL_MODELS) if pooled else place) for place in current}
        found.append({place: _of(current[place], other, place.column) for place, other in others.items() if other})
        rows += [(place, found[-1][place], current[place], other) for place, other in others.items() if other]
    formulas.compare(metrics, rows)
    return found


def _of(current: Record, base: Record, column: str) -> Numbers:
    now, before = current.numbers, base.numbers
    numbers = {
        f"{name}_delta": now[of] - before[of]
        for name, of in DELTAS.items()
        if None not in (now.get(of), before.get(of))
    }
    if column == TABLE:
        ours, theirs = set(now["non_null_columns"]), set(before["non_null_columns"])
        numbers |= {"non_null_columns_added": len(ours - theirs), "non_null_columns_missing": len(theirs - ours)}
    elif current.sketch and base.sketch:
        numbers |= _of_numbers(current.sketch, base.sketch, now["count"], before["count"])
        numbers |= {"drift_statistic": "ks_statistic", "drift_score": numbers["ks_statistic"]}
    elif current.items and base.items and not (current.sketch or base.sketch):
        numbers |= _of_categories(*_counts(current.items, base.items, now["count"], before["count"]))
        numbers |= {"drift_statistic": "js_distance", "drift_score": numbers["js_distance"]}
    return numbers


def _of_numbers(current: Sketch, base: Sketch, size: int, base_size: int) -> Numbers:
    from scipy.special import kolmogorov

    ours, theirs = current.curve(), base.curve()
    gap = max(np.abs(np.interp(one[0], *other) - one[1]).max() for one, other in ((ours, theirs), (theirs, ours)))
    root = math.sqrt(size * base_size / (size + base_size))
    values = np.concatenate([current.values, base.values])
    order = np.argsort(values, kind="stable")
    masses = np.concatenate([np.abs(current.weights) / size, np.abs(base.weights) / -base_size])[order].cumsum()[:-1]
    distance = float(np.where(np.abs(masses) < 1e-13, 0, np.abs(masses)) @ np.diff(values[order]))
    return {
        "ks_statistic": float(gap),
        # The limit's distribution, with Vrbik's correction for small samples.
        "ks_pvalue": float(kolmogorov(root * gap + 1 / (6 * root) + (root * gap - 1) / (4 * root * root))),
        "wasserstein_distance": distance if distance < HUGE / 1e20 else math.inf,
        "population_stability_index": _stability(base, base_size, ours, theirs),
    }


def _stability(base: Sketch, size: int, ours: tuple[Floats, Floats], theirs: tuple[Floats, Floats]) -> float:
    runs = np.searchsorted(np.abs(base.weights).cumsum(), np.arange(1, 10) * size / 10)
    heavy = runs[base.weights[runs] > max(OWN_BIN * size, 1)]
    edges = np.sort(
        np.concatenate([[-math.inf, math.inf], base.values[runs], np.nextafter(base.values[heavy], -math.inf)])
    )
    now, before = (np.maximum(np.diff(np.interp(edges, *curve, left=0, right=1)), 0) for curve in (ours, theirs))
    now, before = np.where(now, now, EMPTY_BIN), np.where(before, before, EMPTY_BIN)
    return float((now - before) @ np.log(now / before))


def _counts(current: Commonest, base: Commonest, size: int, base_size: int) -> tuple[Floats, Floats]:
    """Of each value that either lists, and last of all the rest. What is not known is taken to have changed least."""
    lists = [dict(zip(each.values, each.counts, strict=True)) for each in (current, base)]
    values = list(lists[0] | lists[1])
    known = [np.array([own.get(value, 0) for value in values], float) for own in lists]
    found = []
    for own, counts, total, shares in (
        (current, known[0], size, known[1] / base_size),
        (base, known[1], base_size, known[0] / size),
    ):
        if rest := total - counts.sum():
            most = own.counts[-1] if len(own.counts) == CATEGORIES else 1
            guessed = np.where(counts, 0, np.minimum(shares * total, most))
            counts = counts + guessed * min(rest / max(guessed.sum(), 1), 1)
        found.append(np.append(counts, max(total - counts.sum(), 0)))
    return found[0], found[1]


def _of_categories(now: Floats, before: Floats) -> Numbers:
    from scipy.special import chdtrc, rel_entr

    both = now + before > 1e-9
    now, before, size, base_size = now[both], before[both], now.sum(), before.sum()
    ours, theirs = now / size, before / base_size
    gaps, middle = np.abs(ours - theirs), (ours + theirs) / 2
    statistic = float(size * base_size * (gaps**2 / (now + before)).sum())
    return {
        "chi_squared_statistic": statistic,
        "chi_squared_pvalue": float(chdtrc(len(now) - 1, statistic)) if len(now) > 1 else 1.0,
        "tv_distance": float(gaps.sum() / 2),
        "l_infinity_distance": float(gaps.max()),
        "js_distance": math.sqrt(max((rel_entr(ours, middle) + rel_entr(theirs, middle)).sum() / 2, 0)),
    }
