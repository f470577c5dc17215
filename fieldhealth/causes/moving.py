"""Which slice moved most? Each is compared with itself in an earlier window, or else with the other rows."""

from collections.abc import Mapping

import polars as pl

from fieldhealth.causes.slices import Condition

VALUE, NOW = "tested value", "is now"
LEAST_ROWS = 10  # Of a slice, on either side, in each window.
LEAST_SCORE = 5  # In standard errors: many slices are tried.


def moved(sample: pl.DataFrame, keys: Mapping[str, str], sign: int) -> list[Condition]:
    """Up to two conditions; none if the move is everywhere. `sign` is the direction of the fault."""
    where: list[Condition] = []
    for _ in range(2):
        found = filter(None, (_best(sample, name, key, sign) for name, key in keys.items()))
        if not (best := max(found, key=lambda pair: pair[0], default=None)):
            break
        where.append(best[1])
        sample = sample.filter(best[1].holds)
    return where


def _best(sample: pl.DataFrame, name: str, key: str, sign: int) -> tuple[float, Condition] | None:
    """The value of one column whose rows account for most of the move, with how much they do."""
    shifts: list[pl.Expr] = [pl.lit(0.0), pl.lit(0.0)]
    variance, enough, sums = pl.lit(0.0), pl.lit(True), dict[str, pl.Expr]()
    for now, weight in ((True, sign), (False, -sign))[: sample[NOW].n_unique()]:
        value = pl.col(VALUE).filter(pl.col(NOW) == now)
        sums |= {f"n{now}": value.len().cast(pl.Float64), f"s{now}": value.sum(), f"q{now}": (value**2).sum()}
        own = [pl.col(f"{part}{now}") for part in "nsq"]
        # A slice that is new, such as a release, is compared with all the earlier rows.
        inside = own if now else [pl.when(own[0] < LEAST_ROWS).then(part.sum()).otherwise(part) for part in own]
        for side, (size, total, squares) in enumerate((inside, [part.sum() - part for part in own])):
            shifts[side] += weight * total / size
            variance += (squares / size - (total / size) ** 2).clip(0) / size
            enough &= size >= LEAST_ROWS
    gap, size = shifts[0] - shifts[1], pl.col("nTrue")
    # With an earlier window, the other rows must have moved less than half as far.
    alone = shifts[1] < shifts[0] / 2 if sample[NOW].n_unique() > 1 else pl.lit(True)
    slices = sample.group_by(key).agg(**sums).with_columns(merit=gap**2 * size * (1 - size / size.sum()))
    slices = slices.filter(enough & alone & (gap > LEAST_SCORE * variance.sqrt())).sort("merit", key)
    return (slices["merit"][-1], Condition(name, key, "in", slices[key].tail(1))) if slices.height else None
