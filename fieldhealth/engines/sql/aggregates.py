"""The totals of one grouping in SQL."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple, assert_never

import numpy as np
import polars as pl
from sqlglot import exp

from fieldhealth import metrics as m
from fieldhealth.core.errors import at_setting
from fieldhealth.core.windows import TICK
from fieldhealth.engines import queries
from fieldhealth.engines.measured import PART
from fieldhealth.engines.sql import non_additive
from fieldhealth.engines.sql.row_rules import Marks
from fieldhealth.engines.sql.selection import RowQuery
from fieldhealth.engines.totals import SHRINK, Form, How, Totals, present_name
from fieldhealth.sources import Column
from fieldhealth.sql.dialects import Expr, fill, layer
from fieldhealth.sql.dialects.syntax import column, every
from fieldhealth.thresholds import Values


class Branch(NamedTuple):
    """A query that lacks only its values. Each is a total, unless `whole` names one that is made from them all."""

    query: exp.Select
    values: dict[str, Expr]
    whole: tuple[str, Callable[[list[Any]], Any]] | None = None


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
        self.apart: dict[str, tuple[Expr, Expr]] = {}  # The totals that are over rows of their own.
        self.wholes: list[Branch] = []
        self.own: dict[str, Expr] = {}  # The user's aggregates.
        self.patterns = 0
        self.finishers = {metric: self.compile(metric) for metric in metrics}

    def branches(self, undated: bool) -> Iterator[Branch]:
        """The rows with no timestamp are the part null."""
        by = {key: column("fh", key) for key in self.by}
        rows = self.query.rows({*self.keys, *self.by}, {}, undated, self.filtered)
        yield Branch(self.marks.joined(layer({}, rows, by=self.by)), by | self.totals)
        yield from (branch._replace(values=by | branch.values) for branch in self.wholes)
        if self.own:
            keys = {key: column(f"fh_{key}") for key in self.by}
            yield Branch(
                layer({}, self.query.named(self.by), by=[it.name for it in keys.values()], alias=self.query.alias),
                keys | self.own,
            )
        for name, (query, total) in self.apart.items():
            yield Branch(layer({}, query, by=self.by), by | {name: total})

    def array(self, name: str, values: Sequence[Any]) -> Values:
        kind = self.kinds.get(name, np.int64)
        if kind is Fraction:
            return np.array([Fraction(it or 0) if math.isfinite(it or 0) else float(it) for it in values], object)
        if kind in (float, tuple):  # Null stays NaN, or None.
            return np.array(values, float) if kind is float else np.fromiter(values, object, len(values))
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
        way = self.database.distinct if self.query.cuts or not self.query.stamp else "together"
        if len(keys) == 1 and way == "together":
            self.totals[name] = fill("COUNT(DISTINCT _0)", keys[0])
        elif len(keys) == 1 and way == "apart":
            self.apart[name] = self.query.rows({*self.by, *keys}), fill("COUNT(DISTINCT _0)", keys[0])
        else:
            rows = layer(None, self.query.rows({*self.by, *keys}), [_whole(keys)])
            self.apart[name] = rows.distinct(copy=False), fill("COUNT(*)")
        return name

    def broken(self, rule: m.Mismatch | m.NotIn | m.Orphan, column: Column) -> str:
        if (name := repr(replace(rule, column=column.key))) not in self.totals:
            self.patterns += isinstance(rule, m.Mismatch)
            self._count(name, _if(self.marks.broken(rule)))
        return name

    def returned(self, rule: m.Query) -> str:
        query, returned = self.marks.returned(rule)
        with at_setting("sql"):
            names = queries.group_columns(self.columns, returned)
        values = {key: self.marks.as_in_table(key, name) for key, name in zip(self.group_keys, names, strict=True)}
        self.apart["returned"] = layer({PART: fill("0")} | values, query), fill("COUNT(*)")
        return "returned"

    def whole(self, metric: m.Whole, columns: list[Column]) -> str:
        name, rows = repr(metric), self.query.rows({*self.by, *(each.key for each in columns)})
        self.kinds[name] = tuple if isinstance(metric, m.Distribution | m.Frequent) else float
        match metric:
            case m.Distribution(runs=runs):
                query, values = non_additive.sketch(self.database, rows, self.by, columns[0], runs)
                self.wholes.append(Branch(layer({}, query, by=self.by), values, (name, non_additive.to_sketch)))
            case m.Frequent(most=most):
                query, values = non_additive.commonest(self.database, rows, self.by, columns[0], most)
                made = partial(non_additive.to_commonest, dtype=columns[0].dtype, most=most)
                self.wholes.append(Branch(layer({}, query), values, (name, made)))
            case m.Formula(template):
                numbers = (fill("CAST(_0 AS DOUBLE)", each.key) for each in columns)
                self.totals[name] = fill(template, *numbers)
            case m.Aggregate(text, what):
                self.query.session = self.query.session._replace(what=what)
                self.own[name] = fill("CAST(_0 AS DOUBLE)", self.query.users(text, "aggregate"))
        return name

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
