"""Measure the drift between two windows from their stored records, without reading any rows."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from fieldhealth.checks.custom import CustomMetric
from fieldhealth.core.profile_columns import ALL_MODELS, DELTAS, TABLE
from fieldhealth.core.sketches import HUGE, Floats, FrequentItems, Sketch
from fieldhealth.profiling import formulas
from fieldhealth.profiling.columns import CATEGORIES
from fieldhealth.store.profiles import Drifts, Numbers, Record, Records

EMPTY_BIN = 1e-4  # The share that PSI takes a bin with no values to have.
OWN_BIN = 0.05  # A value on a decile's edge gets a bin of its own if it has this share of the rows.
OFFSET_DECIMALS = 9  # Offsets are rounded, so that adding floats does not separate equal decimals.


def between(pairs: Sequence[tuple[Records, Records]], metrics: Sequence[CustomMetric]) -> list[Drifts]:
    """Return the drift of each pair of a current and a base window."""
    found, comparisons = [], []
    for current, base in pairs:
        # If the base is not split by model, each model is compared with all of its rows.
        is_pooled = all(key.model_id == ALL_MODELS for key in base)
        drifts = {}
        for key, record in current.items():
            if other := base.get(key._replace(model_id=ALL_MODELS) if is_pooled else key):
                drifts[key] = _of_record(record, other, key.column_name)
                comparisons.append(formulas.Comparison(key.column_name, drifts[key], record.numbers, other.numbers))
        found.append(drifts)
    formulas.compare(metrics, comparisons)
    return found


def _of_record(current: Record, base: Record, column: str) -> Numbers:
    now, before = current.numbers, base.numbers
    numbers = {
        f"{name}_delta": now[statistic] - before[statistic]
        for name, statistic in DELTAS.items()
        if None not in (now.get(statistic), before.get(statistic))
    }
    with_values = [record for record in (current, base) if record.numbers["count"]]
    if column == TABLE:
        ours, theirs = set(now["non_null_columns"]), set(before["non_null_columns"])
        numbers |= {"non_null_columns_added": len(ours - theirs), "non_null_columns_missing": len(theirs - ours)}
    elif with_values and all(record.sketch for record in with_values):
        numbers |= _of_numbers(current, base)
        numbers |= {"drift_statistic": "ks_statistic", "drift_score": numbers["ks_statistic"]}
    elif with_values and all(record.items and not record.sketch for record in with_values):
        numbers |= _of_categories(current, base)
        numbers |= {"drift_statistic": "js_distance", "drift_score": numbers["js_distance"]}
    return numbers


def _greater_drift(one: Numbers, other: Numbers) -> Numbers:
    """Each measure is taken with the nulls and without, since many nulls would hide a change in the other values."""
    return {name: (min if name.endswith("_pvalue") else max)(one[name], other[name]) for name in one}


def _of_numbers(current: Record, base: Record) -> Numbers:
    sizes, nulls = ([record.numbers[name] for record in (current, base)] for name in ("count", "num_nulls"))
    # A window with only nulls borrows the other's sketch, which then has no weight.
    ours, theirs = _comparable(current.sketch or base.sketch, base.sketch or current.sketch)
    curves = ours.curve(), theirs.curve()
    edges = _decile_edges(theirs)
    points = np.concatenate([edges, *(values for values, _ in curves)])
    shares = np.array([np.interp(points, *curve, left=0, right=1) for curve in curves])
    bins = shares[:, 1 : len(edges)] - shares[:, : len(edges) - 1]
    found = []
    if any(nulls):
        rows = [size + missing for size, missing in zip(sizes, nulls, strict=True)]
        present = np.divide(sizes, rows)[:, None]
        moved = float(abs(present[0, 0] - present[1, 0])) * _distance_to_null(base if base.sketch else current)
        found.append(
            _kolmogorov_smirnov(1 - present + present * shares, *rows)  # Null is the lowest value.
            | {"population_stability_index": _stability(np.hstack([1 - present, present * bins]))}
            | {"wasserstein_distance": moved}
        )
    if all(sizes):
        found.append(
            _kolmogorov_smirnov(shares, *sizes)
            | {"population_stability_index": _stability(bins), "wasserstein_distance": _wasserstein(ours, theirs)}
        )
    return reduce(_greater_drift, found)


def _comparable(current: Sketch | None, base: Sketch | None) -> tuple[Sketch, Sketch]:
    """Sketches of large numbers are moved to one origin near 0, where floats tell their values apart."""
    assert current and base
    if current.offsets is not None and base.offsets is not None:
        shifted = current.offsets + float(current.origin - base.origin)
        current = current._replace(values=shifted.round(OFFSET_DECIMALS))
        base = base._replace(values=base.offsets.round(OFFSET_DECIMALS))
    return current.merged(), base.merged()


def _kolmogorov_smirnov(shares: Floats, size: int, base_size: int) -> Numbers:
    """`shares` has a row for each window, with its distribution function at the same points."""
    from scipy.special import kolmogorov

    gap = float(np.abs(shares[0] - shares[1]).max())
    root = math.sqrt(size * base_size / (size + base_size))
    # This is the asymptotic distribution, with Vrbik's correction for small samples.
    pvalue = kolmogorov(root * gap + 1 / (6 * root) + (root * gap - 1) / (4 * root * root))
    return {"ks_statistic": gap, "ks_pvalue": float(pvalue)}


def _wasserstein(current: Sketch, base: Sketch) -> float:
    values = np.concatenate([current.values, base.values])
    order = values.argsort(kind="stable")
    ours, theirs, values = np.abs(current.weights), np.abs(base.weights), values[order]
    weights = np.concatenate([ours / ours.sum(), theirs / -theirs.sum()])
    masses = np.abs(weights[order].cumsum()[:-1])
    distance = float(np.where(masses < 1e-13, 0, masses) @ (values[1:] - values[:-1]))
    return distance if distance < HUGE / 1e20 else math.inf


def _distance_to_null(record: Record) -> float:
    """How far a value counts as having moved when it goes missing."""
    choices = (abs(record.numbers.get(name) or 0) for name in ("stddev", "median"))
    return float(next((distance for distance in choices if 0 < distance < math.inf), 1))


def _decile_edges(base: Sketch) -> Floats:
    ranks = np.abs(base.weights).cumsum()
    runs = ranks.searchsorted(np.arange(1, 10) * ranks[-1] / 10)
    heavy = runs[base.weights[runs] > max(OWN_BIN * ranks[-1], 1)]
    below_heavy = np.nextafter(base.values[heavy], -math.inf)
    return np.sort(np.concatenate([[-math.inf, math.inf], base.values[runs], below_heavy]))


def _stability(bins: Floats) -> float:
    """`bins` has a row for each window, with its share of the rows in each bin."""
    now, before = np.where(bins > 0, bins, EMPTY_BIN)
    return float((now - before) @ np.log(now / before))


def _of_categories(current: Record, base: Record) -> Numbers:
    sizes, nulls = ([record.numbers[name] for record in (current, base)] for name in ("count", "num_nulls"))
    if not (current.items and base.items):
        return _of_counts(np.array([sizes[0], nulls[0]], float), np.array([sizes[1], nulls[1]], float))
    now, before = _counts(current.items, base.items, *sizes)
    if not any(nulls):
        return _of_counts(now, before)
    with_nulls = _of_counts(np.append(now, nulls[0]), np.append(before, nulls[1]))
    return _greater_drift(with_nulls, _of_counts(now, before))


def _counts(current: FrequentItems, base: FrequentItems, size: int, base_size: int) -> tuple[Floats, Floats]:
    """Return each window's count of every value that either window lists, and last of all its other values."""
    ours, theirs = (dict(zip(items.values, items.counts, strict=True)) for items in (current, base))
    values = list(ours | theirs)
    now, before = (np.array([listed.get(value, 0) for value in values], float) for listed in (ours, theirs))
    return _completed(now, current, size, before / base_size), _completed(before, base, base_size, now / size)


def _completed(counts: Floats, items: FrequentItems, size: int, other_shares: Floats) -> Floats:
    """Guess the counts of the values that only the other window lists, so that they show the least drift."""
    if unlisted := size - counts.sum():
        most = items.counts[-1] if len(items.counts) == CATEGORIES else 1
        guessed = np.where(counts, 0, np.minimum(other_shares * size, most))
        counts = counts + guessed * min(unlisted / max(guessed.sum(), 1), 1)
    return np.append(counts, max(size - counts.sum(), 0))


def _of_counts(now: Floats, before: Floats) -> Numbers:
    from scipy.special import chdtrc, rel_entr

    size, base_size = now.sum(), before.sum()
    occurs = now + before > 1e-9
    now, before = now[occurs], before[occurs]
    ours, theirs = now / size, before / base_size
    gaps = np.abs(ours - theirs)
    middle = (ours + theirs) / 2
    statistic = float(size * base_size * (gaps**2 / (now + before)).sum())
    return {
        "chi_squared_statistic": statistic,
        "chi_squared_pvalue": float(chdtrc(len(now) - 1, statistic)) if len(now) > 1 else 1.0,
        "tv_distance": float(gaps.sum() / 2),
        "l_infinity_distance": float(gaps.max()),
        "js_distance": math.sqrt(max((rel_entr(ours, middle) + rel_entr(theirs, middle)).sum() / 2, 0)),
    }
