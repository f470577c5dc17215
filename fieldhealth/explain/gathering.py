"""Where do the failing rows gather? A shallow tree proposes on half of a sample, and the other half decides."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from fieldhealth.engines import AT_FAULT
from fieldhealth.explain.slices import VALUES_SHOWN, Condition, Feature, features
from fieldhealth.thresholds import Flags

DEPTH = 3
LEAST_EXCESS = 0.2  # A slice's share of the failing rows must be this far above its share of the others.
WORTH_A_WORD = 0.04  # What a further condition or value must add to the merit; with few failing rows, more.
CHANCE = 2e-4  # How likely it may be that the second half agrees by luck, for each slice tried.

Slice = list[Condition]
# Gives the failing rows inside, all rows inside, all failing rows, and all rows.
Counter = Callable[[Slice], tuple[int, ...]]


def gathering(sample: pl.DataFrame, keys: Mapping[str, str]) -> Slice:
    """Empty if nothing stands out."""
    from sklearn.tree import DecisionTreeClassifier

    ordered = sample.sort(AT_FAULT, maintain_order=True)
    first, second = ordered.gather_every(2), ordered.gather_every(2, offset=1)
    failing, counts = first[AT_FAULT].to_numpy(), _counter(second)
    if first[AT_FAULT].n_unique() < 2 or second[AT_FAULT].n_unique() < 2:
        return []
    if not (found := list(features(first, keys, failing))):
        return []
    # A range can be spelled as a list of values too, so one tree goes without those lists.
    ranged, paths = {feature.key for feature in found if feature.ranged}, list[Slice]()
    for some in (found, [feature for feature in found if feature.ranged or feature.key not in ranged]):
        tree = DecisionTreeClassifier(criterion="entropy", max_depth=DEPTH, class_weight="balanced", random_state=0)
        tree.fit(np.column_stack([feature.codes for feature in some]), failing)
        paths += (_plainest(counts, path) for path in _paths(tree.tree_, some, 0, []))
    return max((path for path in paths if _stands_out(counts, path)), key=partial(_merit, counts), default=[])


def _counter(rows: pl.DataFrame) -> Counter:
    """Many slices share a condition, so its rows are found once."""
    failing, known = rows[AT_FAULT].to_numpy(), dict[tuple[object, ...], Flags]()

    def holds(condition: Condition) -> Flags:
        if (key := (condition.key, condition.test, *condition.values.to_physical().to_list())) not in known:
            known[key] = rows.select(condition.holds).to_series().to_numpy()
        return known[key]

    def counts(where: Slice) -> tuple[int, ...]:
        inside = np.logical_and.reduce([holds(condition) for condition in where])
        return *(int(np.count_nonzero(it)) for it in (inside & failing, inside, failing)), rows.height

    return counts


def _stands_out(counts: Counter, where: Slice) -> bool:
    from scipy.stats import hypergeom

    hits, inside, faults, total = counts(where)
    excess = hits / faults - (inside - hits) / (total - faults)
    return bool(excess >= LEAST_EXCESS and hypergeom.sf(hits - 1, total, faults, inside) < CHANCE)


def _merit(counts: Counter, where: Slice) -> float:
    """What the slice tells of where a failing row is, in nats, less the price of its words."""
    hits, inside, faults, total = counts(where)
    failing, sound = (hits + 0.5) / (faults + 1), (inside - hits + 0.5) / (total - faults + 1)
    told = failing * math.log(failing / sound) + (1 - failing) * math.log((1 - failing) / (1 - sound))
    words = sum(1 + math.log2(len(condition.values)) for condition in where)
    return math.copysign(told, failing - sound) - words * (WORTH_A_WORD + 2 / faults)


def _paths(tree: Any, found: list[Feature], node: int, above: Slice) -> Iterator[Slice]:
    if tree.children_left[node] >= 0:
        for child, high in ((tree.children_left[node], False), (tree.children_right[node], True)):
            path = [*above, found[tree.feature[node]].condition(tree.threshold[node], high)]
            yield path
            yield from _paths(tree, found, child, path)


def _plainest(counts: Counter, where: Slice) -> Slice:
    """Without the conditions and values that are not worth their words."""
    best = max([where, *_plainer(where)], key=partial(_merit, counts))
    return where if best is where else _plainest(counts, best)


def _plainer(where: Slice) -> Iterator[Slice]:
    for at, condition in enumerate(where):
        before, after = where[:at], where[at + 1 :]
        if len(where) > 1:
            yield before + after
        for value in range(len(condition.values)) if 1 < len(condition.values) <= VALUES_SHOWN else ():
            fewer = pl.concat([condition.values[:value], condition.values[value + 1 :]])
            yield [*before, replace(condition, values=fewer), *after]
