"""Which slice moved most? Each is compared with itself in an earlier window, or else with the other rows."""

from collections.abc import Iterator, Mapping

import polars as pl

from fieldhealth.explain.slices import Condition, is_ranged, threshold

VALUE, NOW = "tested value", "is now"
LEAST_ROWS = 10  # Of a slice, on either side, in each window.
LEAST_SCORE = 5  # In standard errors: many slices are tried.
MOST_VALUES = 8  # In one slice.
NEARLY = 0.97  # A plainer slice is taken if it has this share of the best one's merit.

# A row for each slice, with the number, sum and sum of squares of its values in each window.
Slices = pl.DataFrame
_SUMS = pl.col("^[nsq](True|False)$")


def moved(sample: pl.DataFrame, keys: Mapping[str, str], sign: int) -> list[Condition]:
    """Up to two conditions; none if the move is everywhere. `sign` is the direction of the fault."""
    where: list[Condition] = []
    windows = [True, False][: sample[NOW].n_unique()]
    for _ in range(2):
        found = [pair for name, key in keys.items() for pair in _candidates(sample, name, key, sign, windows)]
        if not found:
            break
        best = max(merit for merit, _ in found)
        good = (pair for pair in found if pair[0] >= NEARLY * best)
        where.append(min(good, key=lambda pair: (len(pair[1].values), pair[1].test != "in", -pair[0]))[1])
        sample = sample.filter(where[-1].holds)
    return where


def _candidates(
    sample: pl.DataFrame, name: str, key: str, sign: int, windows: list[bool]
) -> Iterator[tuple[float, Condition]]:
    """The column's best single value, its best few values, and its best cut."""
    sums: dict[str, pl.Expr] = {}
    for now in windows:
        value = pl.col(VALUE).filter(pl.col(NOW) == now)
        sums |= {f"n{now}": value.len().cast(pl.Float64), f"s{now}": value.sum(), f"q{now}": (value**2).sum()}
    each = sample.group_by(key).agg(**sums).sort(key)
    totals = each.select(_SUMS.sum()).row(0, named=True)
    singles = _rated(each, totals, sign, windows)
    for row in singles.filter("sound").top_k(1, by="merit").iter_slices(1):
        yield row["merit"].item(), Condition(name, key, "in", row[key])
    leaders = singles.filter(pl.col("nTrue") >= LEAST_ROWS).sort("shift", descending=True).head(MOST_VALUES)
    several = _rated(leaders.with_columns(_SUMS.cum_sum()), totals, sign, windows).with_row_index()
    if each.height <= 10 * MOST_VALUES:  # Among more, some few would always look alike.
        for at, merit in several.filter("sound").select("index", "merit").iter_rows():
            yield merit, Condition(name, key, "in", leaders[key][: at + 1].sort())
    if is_ranged(each[key]):
        steps, order = each.drop_nulls(key), each[key].drop_nulls()
        sides = {">=": _SUMS.cum_sum(reverse=True), "<": _SUMS.cum_sum().shift(fill_value=0)}
        for test, totalled in sides.items():
            cuts = _rated(steps.with_columns(totalled), totals, sign, windows).with_row_index()[1:]
            for at, merit in cuts.filter("sound").top_k(1, by="merit").select("index", "merit").iter_rows():
                yield merit, threshold(name, key, order, at, above=test == ">=")


def _rated(slices: Slices, totals: dict[str, float], sign: int, windows: list[bool]) -> Slices:
    shifts, variance, enough, overall = [pl.lit(0.0), pl.lit(0.0)], pl.lit(0.0), pl.lit(True), 0.0
    for now in windows:
        weight, whole = sign if now else -sign, [totals[f"{part}{now}"] for part in "nsq"]
        own = [pl.col(f"{part}{now}") for part in "nsq"]
        pairs = list(zip(own, whole, strict=True))
        # A slice that is new, such as a release or an hour, is compared with all the earlier rows.
        inside = own if now else [pl.when(own[0] < LEAST_ROWS).then(total).otherwise(part) for part, total in pairs]
        outside = [total - part for part, total in pairs]
        if not now:
            outside = [
                pl.when(outside[0] < LEAST_ROWS).then(it).otherwise(part)
                for part, it in zip(outside, whole, strict=True)
            ]
        for side, (size, total, squares) in enumerate((inside, outside)):
            shifts[side] += weight * total / size
            variance += (squares / size - (total / size) ** 2).clip(0) / size
            enough &= size >= LEAST_ROWS
        overall += weight * whole[1] / max(whole[0], 1)
    gap, size = shifts[0] - shifts[1], pl.col("nTrue")
    # With an earlier window, the slice must account for most of the move.
    alone = shifts[1] < overall / 3 if len(windows) > 1 else pl.lit(True)
    sound = enough & alone & (gap > LEAST_SCORE * variance.sqrt())
    return slices.with_columns(shift=shifts[0], merit=gap**2 * size * (1 - size / totals["nTrue"]), sound=sound)
