"""Where do the failing rows gather? A shallow tree proposes on half of a sample, and the other half decides."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from fieldhealth.causes.slices import VALUES_SHOWN, Condition, Feature, features
from fieldhealth.engines import AT_FAULT

DEPTH = 3
LEAST_EXCESS = 0.2  # A slice's share of the failing rows must be this far above its share of the others.
WORTH_A_WORD = 0.04  # What a further condition or value must add to the merit; with few failing rows, more.
CHANCE = 2e-4  # How likely it may be that the second half agrees by luck, for each slice tried.

Slice = list[Condition]


def gathering(sample: pl.DataFrame, keys: Mapping[str, str]) -> Slice:
    """Empty if nothing stands out."""
    from sklearn.tree import DecisionTreeClassifier

    ordered = sample.sort(AT_FAULT, maintain_order=True)
    first, second = ordered.gather_every(2), ordered.gather_every(2, offset=1)
    failing = first[AT_FAULT].to_numpy()
    if first[AT_FAULT].n_unique() < 2 or second[AT_FAULT].n_unique() < 2:
        return []
    if not (found := list(features(first, keys, failing))):
        return []
    # A range can be spelled as a list of values too, so one tree goes without those lists.
    ranged, paths = {feature.key for feature in found if feature.ranged}, list[Slice]()
    for some in (found, [feature for feature in found if feature.ranged or feature.key not in ranged]):
        tree = DecisionTreeClassifier(criterion="entropy", max_depth=DEPTH, class_weight="balanced", random_state=0)
        tree.fit(np.column_stack([feature.codes for feature in some]), failing)
        paths += (_plainest(second, path) for path in _paths(tree.tree_, some, 0, []))
    return max((path for path in paths if _stands_out(second, path)), key=partial(_merit, second), default=[])


def counts(rows: pl.DataFrame, where: Slice) -> tuple[int, ...]:
    """The failing rows inside, all rows inside, all failing rows, and all rows."""
    inside, fault = (
        pl.all_horizontal(condition.holds for condition in where) if where else pl.lit(False),
        pl.col(AT_FAULT),
    )
    marked = rows.select(fault, inside=inside)
    return marked.select(a=(fault & pl.col("inside")).sum(), b=pl.col("inside").sum(), c=fault.sum(), d=pl.len()).row(0)


def _stands_out(rows: pl.DataFrame, where: Slice) -> bool:
    from scipy.stats import hypergeom

    hits, inside, faults, total = counts(rows, where)
    excess = hits / faults - (inside - hits) / (total - faults)
    return bool(excess >= LEAST_EXCESS and hypergeom.sf(hits - 1, total, faults, inside) < CHANCE)


def _merit(rows: pl.DataFrame, where: Slice) -> float:
    """What the slice tells of where a failing row is, in nats, less the price of its words."""
    hits, inside, faults, total = counts(rows, where)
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


def _plainest(rows: pl.DataFrame, where: Slice) -> Slice:
    """Without the conditions and values that are not worth their words."""
    best = max([where, *_plainer(where)], key=partial(_merit, rows))
    return where if best is where else _plainest(rows, best)


def _plainer(where: Slice) -> Iterator[Slice]:
    for at, condition in enumerate(where):
        before, after = where[:at], where[at + 1 :]
        if len(where) > 1:
            yield before + after
        for value in range(len(condition.values)) if 1 < len(condition.values) <= VALUES_SHOWN else ():
            fewer = pl.concat([condition.values[:value], condition.values[value + 1 :]])
            yield [*before, replace(condition, values=fewer), *after]
