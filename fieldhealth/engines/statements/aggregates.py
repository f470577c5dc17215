"""The totals of one grouping in SQL."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, assert_never

import numpy as np
import polars as pl
from sqlglot import exp

from fieldhealth import metrics as m
from fieldhealth.databases import Expr, fill, layer
from fieldhealth.databases.syntax import column, every
from fieldhealth.engines import queries
from fieldhealth.engines.measured import PART
from fieldhealth.engines.statements.marks import Marks
from fieldhealth.engines.statements.selection import RowQuery
from fieldhealth.engines.totals import SHRINK, Form, How, Totals, present_name
from fieldhealth.errors import about
from fieldhealth.sources import Column
from fieldhealth.thresholds import Values
from fieldhealth.windows import TICK

Branch = tuple[exp.Select, dict[str, Expr]]  # A query that lacks only its values, and those.


class Aggregates(Totals):
    """Each of its branches gives some of the totals for each value of `by`. The first has a row for every one."""

    drift = 2.0**-54

    def __init__(
        self, reader: RowQuery, columns: tuple[str, ...], metrics: Collection[m.Metric], filtered: bool = True
    ) -> None:
        super().__init__(reader)
        self.query, self.database, self.marks = reader, reader.database, Marks(reader)
        self.columns, self.filtered, self.group_keys = columns, filtered, reader.group_keys(columns)
        self.by = list(dict.fromkeys([*[PART] * bool(reader.stamp), *self.group_keys]))
        self.totals: dict[str, Expr] = {"rows": fill("COUNT(*)")}
        self.kinds: dict[str, Any] = {}  # What NumPy holds a total as, if not as a 64-bit integer.
        self.apart: dict[str, Expr] = {}  # The totals that are the number of a query's rows.
        self.patterns = 0
        self.finishers = {metric: self.compile(metric) for metric in metrics}

    def branches(self, undated: bool) -> Iterator[Branch]:
        """The rows with no timestamp are the part null."""
        by = {key: column("fh", key) for key in self.by}
        rows = self.query.rows({*self.keys, *self.by}, {}, undated, self.filtered)
        yield self.marks.joined(layer({}, rows, by=self.by)), by | self.totals
        for name, query in self.apart.items():
            yield layer({}, query, by=self.by), by | {name: fill("COUNT(*)")}

    def array(self, name: str, values: Sequence[Any]) -> Values:
        kind = self.kinds.get(name, np.int64)
        if kind is Fraction:
            return np.array([Fraction(it or 0) if math.isfinite(it or 0) else float(it) for it in values], object)
        return np.array([0 if value is None else value for value in values], kind)

    def total(self, how: How, form: Form, column: Column) -> str:
        name, dtype = f"{how} {form} {column.key}", column.dtype
        total = fill(f"{how}(_0)", self._values(form, column))
        self.totals[name] = self.database.carried(total, dtype) if (how, form) == ("max", "past") else total
        if form in ("shrunk", "magnitude") or (form == "value" and dtype.is_float()):
            self.kinds[name] = np.float32 if form == "value" and dtype == pl.Float32 else np.float64
        elif form == "value" and not isinstance(dtype, pl.Int32 | pl.Int64):
            self.kinds[name] = object
        return name

    def present(self, keys: tuple[str, ...]) -> str:
        return self._count(present_name(keys), column(keys[0]) if len(keys) == 1 else _if(_whole(keys)))

    def distinct(self, keys: tuple[str, ...]) -> str:
        name = f"distinct {' '.join(keys)}"
        # A short window is mostly the cost of finding it, which each branch would pay again.
        if len(keys) == 1 and not (self.database.distinct_apart and (self.query.cuts or not self.query.stamp)):
            self.totals[name] = fill("COUNT(DISTINCT _0)", keys[0])
        else:
            self.apart[name] = layer(None, self.query.rows({*self.by, *keys}), [_whole(keys)]).distinct(copy=False)
        return name

    def broken(self, rule: m.Mismatch | m.NotIn | m.Orphan, column: Column) -> str:
        if (name := repr(replace(rule, column=column.key))) not in self.totals:
            self.patterns += isinstance(rule, m.Mismatch)
            self._count(name, _if(self.marks.broken(rule)))
        return name

    def returned(self, rule: m.Query) -> str:
        query, returned = self.marks.returned(rule)
        with about("sql"):
            names = queries.group_columns(self.columns, returned)
        values = {key: self.marks.as_in_table(key, name) for key, name in zip(self.group_keys, names, strict=True)}
        self.apart["returned"] = layer({PART: fill("0")} | values, query)
        return "returned"

    def addends(self, column: Column) -> tuple[dict[str, int], int]:
        weights = {}
        for weight, form in self.database.addends(column.dtype):
            weights[name := f"sum {column.key} {form}"] = weight
            self.totals[name], self.kinds[name] = self.database.fill(f"SUM({form})", column.key), Fraction
        return weights, 1

    def _count(self, name: str, value: Expr) -> str:
        self.totals[name] = fill("COUNT(_0)", value)
        return name

    def _values(self, form: Form, of: Column) -> Expr:
        match form:
            case "value":
                return column(of.key)
            case "length":
                return fill("LENGTH(_0)", self.marks.text(of))
            case "past":
                assert self.query.now
                return fill("CASE WHEN _0 < _1 THEN _0 END", of.key, self.query.edge(self.query.now + TICK, of.dtype))
            case "shrunk" | "magnitude":
                value = fill("ABS(_0)" if form == "magnitude" else "_0", of.key)
                return self.database.fill(self.database.scaled, value, self.database.literal(SHRINK))
        assert_never(form)


def _whole(keys: Sequence[str]) -> Expr:
    return every(fill("_0 IS NOT NULL", key) for key in keys)


def _if(condition: Expr) -> Expr:
    return fill("CASE WHEN _0 THEN 1 END", condition)
