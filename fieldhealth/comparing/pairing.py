"""Pair the rows of two tables by their key, and say which are missing, extra or changed."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from fieldhealth.comparing.columns import OURS, THEIRS, Comparison
from fieldhealth.comparing.values import Pair, comparable, differ

DIFFERENCE, CHANGED_COLUMNS = "difference", "changed_columns"


@dataclass
class Counts:
    rows: int = 0  # Of this table.
    missing: int = 0
    extra: int = 0
    changed: int = 0
    repeats: int = 0  # The other table's further rows under a key that it repeats, which have no row here.
    by_column: Counter[str] = field(default_factory=Counter)  # The changed rows.

    def add(self, other: "Counts") -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)


class Differences(NamedTuple):
    counts: Counts  # Its `rows` is left at 0.
    rows: pl.DataFrame


def differences(comparison: Comparison, ours: pl.DataFrame, theirs: pl.DataFrame) -> Differences:
    """If a side has one row of a key, then both must have all their rows of it. Columns go by their labels."""
    one, other = (
        pl.DataFrame([comparable(rows[pair.label], beside[pair.label].dtype, pair) for pair in comparison.pairs])
        for rows, beside in ((ours, theirs), (theirs, ours))
    )
    keys = [pair.label for pair in comparison.keys]
    paired = _paired(one, other, keys)
    here, there = pl.col("here").is_not_null(), pl.col("there").is_not_null()
    # A key is missing once, however often the other table has it. A key with a null in it names no row, so each counts.
    is_lost = pl.any_horizontal(pl.col(keys).is_null()) | (pl.col("known").is_null() & (pl.col("place") == 0))
    known = one.select(keys).unique().with_columns(known=True)
    paired = paired.join(known, keys, how="left", nulls_equal=True).sort(*keys, "place", nulls_last=True)

    has_both = paired.select(here & there).to_series()
    changes = {}
    for pair in comparison.values:
        values = one[pair.label].gather(paired["here"]), other[pair.label].gather(paired["there"])
        changes[pair.name] = has_both & differ(*values, comparison.tolerance_of(pair))
    changes = {name: flags for name, flags in changes.items() if flags.any()}
    is_changed = pl.any_horizontal(False, *map(pl.lit, changes.values()))
    kind = pl.when(~there).then(pl.lit("extra")).when(is_changed).then(pl.lit("changed"))
    kind = kind.when(~here & is_lost).then(pl.lit("missing"))
    names: list[pl.Expr] = [pl.when(pl.lit(flags)).then(pl.lit(name)) for name, flags in changes.items()] or [
        pl.lit(None, pl.String)
    ]
    listed = pl.when(is_changed).then(pl.concat_str(names, separator=", ", ignore_nulls=True))
    found = paired.with_columns(kind.alias(DIFFERENCE), listed.alias(CHANGED_COLUMNS)).drop_nulls(DIFFERENCE)

    missing, extra, changed = (int((found[DIFFERENCE] == it).sum()) for it in ("missing", "extra", "changed"))
    by_column = Counter({name: int(flags.sum()) for name, flags in changes.items()})
    counts = Counts(0, missing, extra, changed, paired["here"].null_count() - missing, by_column)
    return Differences(counts, _side_by_side(comparison, found, ours, theirs))


def shown_names(comparison: Comparison, pair: Pair) -> list[str]:
    """The names of a column's two values among the differing rows."""
    return [f"{comparison.table(side).name}.{pair.name}" for side in (OURS, THEIRS)]


def _paired(ours: pl.DataFrame, theirs: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Return the key, the `place` within it, and the positions `here` and `there`, for each pair or single row.

    Under a key that repeats, equal rows cancel out first, and the others are paired in the order of their values.
    """
    one, other = ours.with_row_index("here"), theirs.with_row_index("there")
    if any(rows.select(keys).hash_rows().n_unique() < rows.height for rows in (ours, theirs)):
        copy = pl.int_range(pl.len()).over("hash")
        one = one.with_columns(hash=ours.hash_rows()).with_columns(copy=copy)
        other = other.with_columns(hash=theirs.hash_rows()).with_columns(copy=copy)
        sortable = [name for name, dtype in ours.schema.items() if not dtype.is_nested()]
        one, other = (
            rows.join(beside, ["hash", "copy"], how="anti")
            .sort(*sortable, "hash")
            .with_columns(place=pl.int_range(pl.len()).over(keys))
            for rows, beside in ((one, other), (other, one))
        )
    else:
        one, other = one.with_columns(place=0), other.with_columns(place=0)
    on = [*keys, "place"]
    return one.select(*on, "here").join(other.select(*on, "there"), on, how="full", nulls_equal=True, coalesce=True)


def _side_by_side(
    comparison: Comparison, found: pl.DataFrame, ours: pl.DataFrame, theirs: pl.DataFrame
) -> pl.DataFrame:
    """Each column comes twice, after the name of its table, and with the values as that table has them."""
    shown = {DIFFERENCE: found[DIFFERENCE], CHANGED_COLUMNS: found[CHANGED_COLUMNS]}
    for pair in comparison.pairs:
        one, other = ours[pair.label].gather(found["here"]), theirs[pair.label].gather(found["there"])
        if pair not in comparison.keys:
            shown.update(zip(shown_names(comparison, pair), (one, other), strict=True))
            continue
        if pair.kinds[OURS] != pair.kinds[THEIRS] or (one.dtype != other.dtype and one.dtype.is_temporal()):
            one, other = one.cast(pl.String), other.cast(pl.String)
        name = shown_names(comparison, pair)[OURS] if pair.name in shown else pair.name
        shown[name] = pl.select(pl.coalesce(one, other)).to_series()
    return pl.DataFrame(shown)
