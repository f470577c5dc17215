"""Find the slice that holds the failing rows.

A shallow decision tree proposes slices from one half of a sample, and they are tested on the other half.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fieldhealth.core.threads import parallel_map
from fieldhealth.engines import AT_FAULT
from fieldhealth.explain.slices import VALUES_SHOWN, Condition, Feature, features
from fieldhealth.thresholds import Flags

DEPTH = 3
LEAST_EXCESS = 0.2  # A slice's share of the failing rows must be this far above its share of the others.
TERM_PENALTY = 0.04  # Each further condition or value must add this much to the score, and more with few failing rows.
MAX_P_VALUE = 2e-4  # For each slice that is tried, the second half may agree by luck this often.

Slice = list[Condition]


class Counts(NamedTuple):
    failing_inside: int
    passing_inside: int
    failing: int
    passing: int


SliceCounter = Callable[[Slice], Counts]


def failing_slice(sample: pl.DataFrame, keys: Mapping[str, str]) -> Slice:
    """Return the conditions of the best slice, or none if nothing stands out."""
    from sklearn.tree import DecisionTreeClassifier

    ordered = sample.sort(AT_FAULT, maintain_order=True)
    training, testing = ordered.gather_every(2), ordered.gather_every(2, offset=1)
    if training[AT_FAULT].n_unique() < 2 or testing[AT_FAULT].n_unique() < 2:
        return []
    failing, count = training[AT_FAULT].to_numpy(), _counter(testing)
    if not (found := list(features(training, keys, failing))):
        return []
    # A range can also be written as a list of values, so a second tree is fitted without those lists.
    ranged = {feature.key for feature in found if feature.ranged}
    without_lists = [feature for feature in found if feature.ranged or feature.key not in ranged]

    def proposed(used: list[Feature]) -> list[Slice]:
        tree = DecisionTreeClassifier(criterion="entropy", max_depth=DEPTH, class_weight="balanced", random_state=0)
        tree.fit(np.column_stack([feature.codes for feature in used]), failing)
        return [_simplest(count, path) for path in _paths(tree.tree_, used, 0, [])]

    slices = chain.from_iterable(parallel_map(proposed, [found, without_lists]))
    return max((where for where in slices if _stands_out(count(where))), key=partial(_score, count), default=[])


def _counter(rows: pl.DataFrame) -> SliceCounter:
    """Many slices share a condition, so the rows of each condition are cached."""
    failing = rows[AT_FAULT].to_numpy()
    passing = ~failing
    cache: dict[tuple[object, ...], Flags] = {}

    def holds(condition: Condition) -> Flags:
        values = condition.values.to_physical() if condition.values.dtype.is_temporal() else condition.values
        if (key := (condition.key, condition.test, *values.to_list())) not in cache:
            cache[key] = rows.select(condition.holds).to_series().to_numpy()
        return cache[key]

    def count(where: Slice) -> Counts:
        inside = np.logical_and.reduce([holds(condition) for condition in where])
        subsets = inside & failing, inside & passing, failing, passing
        return Counts(*(int(np.count_nonzero(subset)) for subset in subsets))

    return count


def _stands_out(counts: Counts) -> bool:
    from scipy.stats import hypergeom

    if counts.failing_inside / counts.failing - counts.passing_inside / counts.passing < LEAST_EXCESS:
        return False
    rows, inside = counts.failing + counts.passing, counts.failing_inside + counts.passing_inside
    return bool(hypergeom.sf(counts.failing_inside - 1, rows, counts.failing, inside) < MAX_P_VALUE)


def _score(count: SliceCounter, where: Slice) -> float:
    """The Kullback-Leibler divergence of the failing rows from the others, minus a penalty for the slice's length."""
    counts = count(where)
    failing = (counts.failing_inside + 0.5) / (counts.failing + 1)
    passing = (counts.passing_inside + 0.5) / (counts.passing + 1)
    divergence = failing * math.log(failing / passing) + (1 - failing) * math.log((1 - failing) / (1 - passing))
    terms = sum(1 + math.log2(len(condition.values)) for condition in where)
    return math.copysign(divergence, failing - passing) - terms * (TERM_PENALTY + 2 / counts.failing)


def _paths(tree: Any, found: list[Feature], node: int, above: Slice) -> Iterator[Slice]:
    """Yield the slice of each node below this one, whose own slice is `above`."""
    if tree.children_left[node] >= 0:
        for child, high in ((tree.children_left[node], False), (tree.children_right[node], True)):
            path = [*above, found[tree.feature[node]].condition(tree.threshold[node], high)]
            yield path
            yield from _paths(tree, found, child, path)


def _simplest(count: SliceCounter, where: Slice) -> Slice:
    """Drop conditions and values for as long as that improves the score."""
    best = max([where, *_simpler(where)], key=partial(_score, count))
    return where if best is where else _simplest(count, best)


def _simpler(where: Slice) -> Iterator[Slice]:
    """Yield each slice that has one condition or one value fewer."""
    for at, condition in enumerate(where):
        before, after = where[:at], where[at + 1 :]
        if len(where) > 1:
            yield before + after
        if 1 < len(condition.values) <= VALUES_SHOWN:
            for dropped in range(len(condition.values)):
                fewer = pl.concat([condition.values[:dropped], condition.values[dropped + 1 :]])
                yield [*before, replace(condition, values=fewer), *after]
