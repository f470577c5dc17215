"""Find the slice whose mean moved most, compared with itself in an earlier window or else with the other rows."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import polars as pl

from fieldhealth.explain.slices import Condition, is_ranged, threshold

VALUE, NOW = "tested value", "is now"  # Two columns of the sample. NOW is false for the rows of the earlier window.
LEAST_ROWS = 10  # Each window needs this many rows inside the slice, and as many outside.
LEAST_STANDARD_ERRORS = 5  # It is this high because many slices are tried.
MOST_VALUES = 8  # A condition lists no more than this.
NEARLY = 0.97  # A simpler slice is preferred if it has this share of the best score.

_MOMENTS = ("count", "sum", "squares")
_SUMS = pl.col("^(now|before) (count|sum|squares)$")  # A frame of slices has these, with a row for each slice.


class _Candidate(NamedTuple):
    score: float
    condition: Condition


def shifted_slice(sample: pl.DataFrame, keys: Mapping[str, str], sign: int) -> list[Condition]:
    """Return up to two conditions, or none if all rows moved. `sign` is 1 if the value is too high, and else -1."""
    where: list[Condition] = []
    windows = ["now"] if sample[NOW].all() else ["now", "before"]
    for _ in range(2):
        candidates = [found for name, key in keys.items() for found in _candidates(sample, name, key, sign, windows)]
        if not candidates:
            break
        best = max(candidate.score for candidate in candidates)
        chosen = min((candidate for candidate in candidates if candidate.score >= NEARLY * best), key=_complexity)
        where.append(chosen.condition)
        sample = sample.filter(chosen.condition.holds)
    return where


def _complexity(candidate: _Candidate) -> tuple[int, bool, float]:
    return len(candidate.condition.values), candidate.condition.test != "in", -candidate.score


def _candidates(sample: pl.DataFrame, name: str, key: str, sign: int, windows: list[str]) -> Iterator[_Candidate]:
    """Yield the column's best single value, its best lists of a few values, and its best thresholds."""
    sums: dict[str, pl.Expr] = {}
    for window in windows:
        value = pl.col(VALUE).filter(pl.col(NOW) == (window == "now"))
        sums[f"{window} count"] = value.len().cast(pl.Float64)
        sums[f"{window} sum"] = value.sum()
        sums[f"{window} squares"] = (value**2).sum()
    by_value = sample.group_by(key).agg(**sums).sort(key)
    totals = by_value.select(_SUMS.sum()).row(0, named=True)
    singles = _scored(by_value, totals, sign, windows)
    for row in singles.filter("significant").top_k(1, by="score").iter_slices(1):
        yield _Candidate(row["score"].item(), Condition(name, key, "in", row[key]))
    if by_value.height <= 10 * MOST_VALUES:  # Among more values, a few would always look alike by chance.
        leaders = singles.filter(pl.col("now count") >= LEAST_ROWS).sort("shift", descending=True).head(MOST_VALUES)
        lists = _scored(leaders.with_columns(_SUMS.cum_sum()), totals, sign, windows).with_row_index()
        for at, score in lists.filter("significant").select("index", "score").iter_rows():
            yield _Candidate(score, Condition(name, key, "in", leaders[key][: at + 1].sort()))
    if is_ranged(by_value[key]):
        steps = by_value.drop_nulls(key)
        for above, summed in ((True, _SUMS.cum_sum(reverse=True)), (False, _SUMS.cum_sum().shift(fill_value=0))):
            ranges = _scored(steps.with_columns(summed), totals, sign, windows).with_row_index()[1:]
            for at, score in ranges.filter("significant").top_k(1, by="score").select("index", "score").iter_rows():
                yield _Candidate(score, threshold(name, key, steps[key], at, above))


def _scored(slices: pl.DataFrame, totals: dict[str, float], sign: int, windows: list[str]) -> pl.DataFrame:
    """Add each slice's `shift`, its `score`, and whether it moved `significant`ly more than the other rows."""
    shifts = {"inside": pl.lit(0.0), "outside": pl.lit(0.0)}
    variance = pl.lit(0.0)
    significant = pl.lit(True)
    overall_shift = 0.0
    for window in windows:
        weight = sign if window == "now" else -sign
        total = {moment: totals[f"{window} {moment}"] for moment in _MOMENTS}
        inside = {moment: pl.col(f"{window} {moment}") for moment in _MOMENTS}
        outside = {moment: total[moment] - inside[moment] for moment in _MOMENTS}
        for side, sums in (("inside", inside), ("outside", outside)):
            if window == "before":  # A new slice, such as a release or an hour, is compared with all the earlier rows.
                is_new = sums["count"] < LEAST_ROWS
                sums = {moment: pl.when(is_new).then(total[moment]).otherwise(sums[moment]) for moment in _MOMENTS}
            count = sums["count"]
            shifts[side] += weight * sums["sum"] / count
            variance += (sums["squares"] / count - (sums["sum"] / count) ** 2).clip(0) / count
            significant &= count >= LEAST_ROWS
        overall_shift += weight * total["sum"] / max(total["count"], 1)
    gap = shifts["inside"] - shifts["outside"]
    significant &= gap > LEAST_STANDARD_ERRORS * variance.sqrt()
    if "before" in windows:  # The slice must account for most of the move.
        significant &= shifts["outside"] < overall_shift / 3
    size = pl.col("now count")
    score = gap**2 * size * (1 - size / totals["now count"])
    return slices.with_columns(shift=shifts["inside"], score=score, significant=significant)
