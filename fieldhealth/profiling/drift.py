"""How far two windows are apart, from their records alone."""

import math
from collections.abc import Sequence

import numpy as np

from fieldhealth.checks.custom import CustomMetric
from fieldhealth.core.profile_columns import ALL_MODELS, DELTAS, TABLE
from fieldhealth.core.sketches import HUGE, Floats, FrequentItems, Sketch
from fieldhealth.profiling import formulas
from fieldhealth.profiling.columns import CATEGORIES
from fieldhealth.store.profiles import Drifts, Numbers, Record, Records

EMPTY_BIN = 1e-4  # The share that PSI takes a bin with no values to have.
OWN_BIN = 0.05  # A decile's edge that is so large a share of the values is a bin of its own.
OFFSET_DECIMALS = 9  # Offsets are rounded, so that adding floats does not separate equal decimals.


def between(pairs: Sequence[tuple[Records, Records]], metrics: Sequence[CustomMetric]) -> list[Drifts]:
    """For each current and base window. Where a base has no models of its own, each is compared with all its rows."""
    found, rows = [], []
    for current, base in pairs:
        pooled = all(place.model_id == ALL_MODELS for place in base)
        others = {place: base.get(place._replace(model_id=ALL_MODELS) if pooled else place) for place in current}
        found.append({place: _of(current[place], other, place.column_name) for place, other in others.items() if other})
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
    elif (current.sketch or base.sketch) and all(it.sketch or not it.numbers["count"] for it in (current, base)):
        numbers |= _of_numbers(current, base)
        numbers |= {"drift_statistic": "ks_statistic", "drift_score": numbers["ks_statistic"]}
    elif (current.items or base.items) and all(
        _has_categories(it) or not it.numbers["count"] for it in (current, base)
    ):
        numbers |= _of_categories(current, base)
        numbers |= {"drift_statistic": "js_distance", "drift_score": numbers["js_distance"]}
    return numbers


def _has_categories(record: Record) -> bool:
    return bool(record.items) and not record.sketch


def _greater_drift(one: Numbers, other: Numbers) -> Numbers:
    """Each measure is taken with the nulls and without, since many nulls would hide a change in the other values."""
    return {name: (min if name.endswith("_pvalue") else max)(one[name], other[name]) for name in one}


def _of_numbers(current: Record, base: Record) -> Numbers:
    sizes = np.array([it.numbers["count"] for it in (current, base)], float)
    rows = sizes + [it.numbers["num_nulls"] for it in (current, base)]
    present = (sizes / rows)[:, None]
    # A window with only nulls borrows the other's sketch, which then has no weight.
    ours, theirs = _comparable(current.sketch or base.sketch, base.sketch or current.sketch)
    curves, edges = (ours.curve(), theirs.curve()), _decile_edges(theirs)
    points = np.concatenate([[-math.inf], *(values for values, _ in curves)])
    shares = np.array([np.interp(points, *curve, left=0, right=1) for curve in curves])
    bins = np.array([np.diff(np.interp(edges, *curve, left=0, right=1)) for curve in curves])

    with_nulls = _kolmogorov_smirnov(1 - present + present * shares, rows)  # Null is the lowest value.
    with_nulls["population_stability_index"] = _stability(np.hstack([1 - present, present * bins]))
    with_nulls["wasserstein_distance"] = float(np.ptp(present)) * _distance_to_null(base if base.sketch else current)
    if not sizes.all():
        return with_nulls
    without_nulls = _kolmogorov_smirnov(shares, sizes)
    without_nulls["population_stability_index"] = _stability(bins)
    without_nulls["wasserstein_distance"] = _wasserstein(ours, theirs)
    return _greater_drift(with_nulls, without_nulls)


def _comparable(current: Sketch | None, base: Sketch | None) -> tuple[Sketch, Sketch]:
    """Sketches of large numbers are moved to one origin near 0, where floats tell their values apart."""
    assert current and base
    if current.offsets is not None and base.offsets is not None:
        shifted = current.offsets + float(current.origin - base.origin)
        current = current._replace(values=shifted.round(OFFSET_DECIMALS))
        base = base._replace(values=base.offsets.round(OFFSET_DECIMALS))
    return current.merged(), base.merged()


def _kolmogorov_smirnov(shares: Floats, sizes: Floats) -> Numbers:
    """`shares` has a row for each window, with its distribution function at the same points."""
    from scipy.special import kolmogorov

    gap, root = float(np.abs(shares[0] - shares[1]).max()), math.sqrt(sizes.prod() / sizes.sum())
    # The limit's distribution, with Vrbik's correction for small samples.
    pvalue = kolmogorov(root * gap + 1 / (6 * root) + (root * gap - 1) / (4 * root * root))
    return {"ks_statistic": gap, "ks_pvalue": float(pvalue)}


def _wasserstein(current: Sketch, base: Sketch) -> float:
    values = np.concatenate([current.values, base.values])
    order = np.argsort(values, kind="stable")
    weights = np.concatenate([np.abs(current.weights) / current.size, np.abs(base.weights) / -base.size])
    masses = np.abs(weights[order].cumsum()[:-1])
    distance = float(np.where(masses < 1e-13, 0, masses) @ np.diff(values[order]))
    return distance if distance < HUGE / 1e20 else math.inf


def _distance_to_null(record: Record) -> float:
    """How far a value counts as having moved when it goes missing."""
    choices = (abs(record.numbers.get(name) or 0) for name in ("stddev", "median"))
    return float(next((distance for distance in choices if 0 < distance < math.inf), 1))


def _decile_edges(base: Sketch) -> Floats:
    runs = np.searchsorted(np.abs(base.weights).cumsum(), np.arange(1, 10) * base.size / 10)
    heavy = runs[base.weights[runs] > max(OWN_BIN * base.size, 1)]
    below_heavy = np.nextafter(base.values[heavy], -math.inf)
    return np.sort(np.concatenate([[-math.inf, math.inf], base.values[runs], below_heavy]))


def _stability(bins: Floats) -> float:
    """`bins` has a row for each window, with its share of the rows in each bin."""
    now, before = np.where(bins > 0, bins, EMPTY_BIN)
    return float((now - before) @ np.log(now / before))


def _of_categories(current: Record, base: Record) -> Numbers:
    sizes, nulls = ([it.numbers[name] for it in (current, base)] for name in ("count", "num_nulls"))
    if not (current.items and base.items):
        return _of_counts(np.array([sizes[0], nulls[0]], float), np.array([sizes[1], nulls[1]], float))
    now, before = _counts(current.items, base.items, *sizes)
    with_nulls = _of_counts(np.append(now, nulls[0]), np.append(before, nulls[1]))
    return _greater_drift(with_nulls, _of_counts(now, before))


def _counts(current: FrequentItems, base: FrequentItems, size: int, base_size: int) -> tuple[Floats, Floats]:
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


def _of_counts(now: Floats, before: Floats) -> Numbers:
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
