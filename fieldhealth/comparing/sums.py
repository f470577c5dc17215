"""Compare two tables that have no key, by their numbers of rows and the sums of their columns."""

from decimal import Context, Decimal
from typing import Any

from fieldhealth.comparing.columns import OURS, THEIRS, Comparison
from fieldhealth.comparing.pairing import Counts
from fieldhealth.comparing.values import Tolerance
from fieldhealth.metrics import Metric, Rows, Sum, SumNoise

Sums = dict[str, tuple[Any, Any]]  # For each column, its sum in this table and in the other.


def compare_sums(comparison: Comparison) -> tuple[Counts, Sums]:
    """`changed` counts the sums that differ, and those are returned too."""
    ours, theirs = (_totals(comparison, side) for side in (OURS, THEIRS))
    sums = {}
    for pair, (one, our_noise), (other, their_noise) in zip(comparison.pairs, ours[1], theirs[1], strict=True):
        if _differ(one, other, our_noise + their_noise, comparison.tolerance):
            sums[pair.name] = one, other
    return Counts(ours[0], max(theirs[0] - ours[0], 0), max(ours[0] - theirs[0], 0), len(sums)), sums


def _totals(comparison: Comparison, side: int) -> tuple[int, list[tuple[Any, float]]]:
    """Return the number of rows, and each column's sum with its rounding error."""
    reader = comparison.readers[side]
    names = [reader.table.names[int(pair.columns[side].key[1:])] for pair in comparison.pairs]
    metrics: list[Metric] = [Rows(), *map(Sum, names), *map(SumNoise, names)]
    measured = reader.measure({(): metrics}, lambda rows: None)[()]
    found = {metric: values.tolist()[0] for metric, values in measured.values.items()}
    return measured.rows, [(found[Sum(name)], found[SumNoise(name)]) for name in names]


def _differ(one: Any, other: Any, noise: float, tolerance: Tolerance) -> bool:
    if not (Decimal(one).is_finite() and Decimal(other).is_finite()):
        return str(float(one)) != str(float(other))
    gap = abs(float(Context(prec=100).subtract(Decimal(one), Decimal(other))))
    return gap > (tolerance.absolute + tolerance.relative * abs(float(other))) * (1 + 1e-12) + noise
