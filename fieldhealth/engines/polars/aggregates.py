"""The totals in Polars: what each batch adds up, and how batches merge."""

from collections.abc import Iterator, Sequence
from typing import assert_never

import numpy as np
import polars as pl

from fieldhealth import metrics as m
from fieldhealth.engines import timestamps
from fieldhealth.engines.polars.expressions import rule_keys, sql_keys
from fieldhealth.engines.reader import Reader
from fieldhealth.engines.totals import SHRINK, Arrays, Form, How, Totals, present_name, total_name
from fieldhealth.sources import Column
from fieldhealth.sql import sandbox


class Aggregates(Totals):
    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        # Each of these is keyed by the name of a total.
        self.per_batch: dict[str, pl.Expr] = {"rows": pl.len().alias("rows")}
        self.merges: dict[str, How] = {"rows": "count"}
        self.rules: dict[str, m.ValueRule] = {}  # A batch needs a Boolean column under this name for each.
        self.distinct_keys: dict[str, tuple[str, ...]] = {}
        self.repeated_keys: dict[str, tuple[str, ...]] = {}
        self.non_additive_metrics: dict[str, tuple[m.NonAdditive, list[str]]] = {}
        self._present_keys: dict[str, tuple[str, ...]] = {}
        self.known: dict[str, int] = {}  # These come from the table's statistics.

    def totals_by_key(self) -> dict[str, set[str]]:
        """Return the totals of each column, unless a rule, a counter or a non-additive metric needs its rows."""
        by_key: dict[str, set[str]] = {}
        for name, total in self.per_batch.items():
            for key in total.meta.root_names():
                by_key.setdefault(key, set()).add(name)
        needed = [*(rule_keys(self.reader, rule) for rule in self.rules.values()), *self.repeated_keys.values()]
        needed += [keys for _, keys in self.non_additive_metrics.values()]
        return {key: by_key[key] for key in self.keys.intersection(by_key).difference(*needed)}

    def take_as_known(self, key: str, totals: dict[str, int]) -> None:
        """These must be all of the column's totals. It is then not read."""
        self.keys.remove(key)
        self.known |= totals
        for name in totals:
            del self.per_batch[name], self.merges[name]

    def non_additive(self, metric: m.NonAdditive, columns: list[Column]) -> str:
        keys = [column.key for column in columns]
        if isinstance(metric, m.Aggregate):
            keys = list(sql_keys(self.table, sandbox.expression(metric.sql, metric.what, self.table.name)).values())
        self.keys.update(keys)
        self.non_additive_metrics[repr(metric)] = metric, keys
        return repr(metric)

    def for_groups(self, rows: pl.DataFrame) -> Iterator[pl.Expr]:
        """Yield `per_batch` for these rows. In groups, Polars would count a column's values even if none is null."""
        for name, total in self.per_batch.items():
            keys = self._present_keys.get(name)
            yield pl.len().alias(name) if keys and not any(rows[key].has_nulls() for key in keys) else total

    def merged(self) -> list[pl.Expr]:
        """Return the expressions that merge the batches' totals. Counts are widened, since 32 bits could overflow."""
        return [
            pl.col(name).cast(pl.Int64).sum() if how == "count" else getattr(pl.col(name), how)()
            for name, how in self.merges.items()
        ]

    def total(self, how: How, form: Form, column: Column) -> str:
        if (name := total_name(how, form, column.key)) not in self.per_batch:
            values = self._values(form, column)
            if how == "sum" and form == "length":
                values = values.cast(pl.Int64)
            self._add(name, getattr(values, how)(), how)
        return name

    def present(self, keys: tuple[str, ...]) -> str:
        if (name := present_name(keys)) not in self.per_batch:
            self._present_keys[name] = keys
            self._add(name, pl.col(keys[0]).count() if len(keys) == 1 else _has_no_null(keys).sum(), "count")
        return name

    def distinct(self, keys: tuple[str, ...]) -> str:
        self.present(keys)
        values = pl.col(keys[0]).drop_nulls() if len(keys) == 1 else pl.struct(keys).filter(_has_no_null(keys))
        name = f"distinct {' '.join(keys)}"
        self.per_batch[name] = values.n_unique().alias(name)
        self.distinct_keys[name] = keys
        return name

    def repeated(self, keys: tuple[str, ...]) -> str:
        name = f"repeated {' '.join(keys)}"
        self.repeated_keys[name] = keys
        return name

    def count_failing(self, rule: m.ValueRule) -> str:
        # The name has keys in place of column names, so that rules on "id" and on "ID" are computed once.
        keys = rule_keys(self.reader, rule)
        self.keys.update(keys)
        options = {field: value for field, value in vars(rule).items() if field not in ("column", "columns")}
        name = f"{type(rule).__name__} {keys} {options}"
        self.rules[name] = rule
        return self._add(name, pl.col(name).sum(), "count")

    def returned(self, rule: m.Query) -> str:
        return "rows"  # This is a placeholder. The query runs after the pass, when the groups are known.

    def sum_parts(self, column: Column) -> tuple[dict[str, int], int]:
        values, dtype = pl.col(column.key), column.dtype
        if (
            dtype in (pl.Int128, pl.UInt128) or dtype.is_decimal()
        ):  # The two halves are summed apart, to avoid overflow.
            unit = pl.lit(2**64, pl.UInt128 if dtype == pl.UInt128 else pl.Int128)
            parts = {1: values.to_physical() % unit, 2**64: values.to_physical() // unit}
        else:
            parts = {1: values.cast(pl.Int128 if dtype in (pl.Int64, pl.UInt64, pl.UInt32) else pl.Int64)}
        weights = {self._add(f"sum {column.key} {weight}", part.sum(), "sum"): weight for weight, part in parts.items()}
        return weights, 10 ** getattr(dtype, "scale", 0)

    def _add(self, name: str, total: pl.Expr, how: How) -> str:
        self.per_batch[name] = total.alias(name)
        self.merges[name] = how
        return name

    def _values(self, form: Form, column: Column) -> pl.Expr:
        values = pl.col(column.key)
        match form:
            case "value":
                return values
            case "length":
                return length(column)
            case "past":
                assert self.reader.now
                return timestamps.until(values, column.dtype, self.reader.now, self.reader.zone)
            case "shrunk":
                return (values.cast(pl.Float64) * SHRINK).fill_null(0)  # Without nulls, a sum is three times as fast.
            case "magnitude":
                return self._values("shrunk", column).abs()
        assert_never(form)


def _has_no_null(keys: Sequence[str]) -> pl.Expr:
    return pl.all_horizontal(pl.col(keys).is_not_null())


def length(column: Column) -> pl.Expr:
    values = pl.col(column.key)
    coded = isinstance(column.dtype, pl.Categorical | pl.Enum)
    return values.cat.len_chars() if coded else values.cast(pl.String).str.len_chars()


def to_arrays(totals: pl.DataFrame) -> Arrays:
    """Convert to NumPy, with 0 for null. Wide integers and decimals become Python objects, to keep their digits."""
    arrays = {}
    for column in totals:
        values = column.fill_null(0) if column.has_nulls() else column
        wide = isinstance(values.dtype, pl.Int128 | pl.UInt128 | pl.Decimal)
        arrays[values.name] = np.array(values.to_list(), object) if wide else values.to_numpy()
    return arrays
