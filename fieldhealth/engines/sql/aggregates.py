"""Write the totals of one grouping as queries."""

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
from fieldhealth.engines.members import operands
from fieldhealth.engines.sql import non_additive
from fieldhealth.engines.sql.earlier_rows import repeated_keys
from fieldhealth.engines.sql.row_rules import RowRules
from fieldhealth.engines.sql.selection import RowQuery, prefixed
from fieldhealth.engines.totals import SHRINK, Form, How, Totals, present_name, total_name
from fieldhealth.sources import Column
from fieldhealth.sql.dialects.base import Row
from fieldhealth.sql.dialects.syntax import ALIAS, Expr, all_of, column, fill, not_null, select
from fieldhealth.thresholds import Values

RETURNED = "returned"  # The name of the total that counts the rows of a custom_sql test.


class Branch(NamedTuple):
    """One SELECT of the statement's UNION. Its values are the group's keys and then totals, unless it has `build`."""

    query: exp.Select  # Its select list is filled in later.
    values: dict[str, Expr]
    build: Callable[[list[Row]], Any] | None = None  # It makes one total out of all the values of a group's rows.
    total: str = ""  # The name of that total.


class Aggregates(Totals):
    error_per_row = 2.0**-54

    def __init__(
        self, query: RowQuery, columns: tuple[str, ...], metrics: Collection[m.Metric], filtered: bool = True
    ) -> None:
        super().__init__(query)
        self.query = query
        self.database = query.database
        self.rules = RowRules(query)
        self.columns = columns
        self.filtered = filtered
        self.group_keys = query.group_keys(columns)
        self.by = list(dict.fromkeys([PART, *self.group_keys] if query.timestamp else self.group_keys))
        self.totals: dict[str, Expr] = {"rows": fill("COUNT(*)")}  # These are in the main branch.
        self.user_totals: dict[str, Expr] = {}  # These share a branch, in which columns have their real names.
        self.other_branches: dict[str, Branch] = {}  # Each has a total that needs rows of its own.
        self.array_types: dict[str, Any] = {}  # The default is a 64-bit integer.
        self.patterns = 0
        self.finishers = {metric: self.compile(metric) for metric in metrics}

    def branches(self, undated: bool) -> Iterator[Branch]:
        """The first has a row for every group. With `undated`, it counts rows with no timestamp under a null part."""
        keys = {key: column(ALIAS, key) for key in self.by}
        rows = self.query.rows({*self.keys, *self.by}, self.rules.extra, undated, self.filtered)
        yield Branch(self.rules.with_joins(self._grouped(rows)), keys | self.totals)
        for branch in self.other_branches.values():
            yield branch._replace(values=keys | branch.values)
        if self.user_totals:
            query = select({}, self.query.rows_for_user_sql(self.by), by=map(prefixed, self.by), alias=self.query.alias)
            yield Branch(query, {key: column(prefixed(key)) for key in self.by} | self.user_totals)

    def array(self, name: str, values: Sequence[Any]) -> Values:
        """Convert the values that the database gave for a total."""
        kind = self.array_types.get(name, np.int64)
        if kind is Fraction:
            exact = [Fraction(value or 0) if math.isfinite(value or 0) else float(value) for value in values]
            return np.array(exact, object)
        if kind is float:  # A null becomes NaN.
            return np.array(values, float)
        if kind is tuple:  # The objects are kept as they are, and so is None.
            return np.fromiter(values, object, len(values))
        return np.array([0 if value is None else value for value in values], kind)

    def total(self, how: How, form: Form, column: Column) -> str:
        name = total_name(how, form, column.key)
        self.totals[name] = fill(f"{how}(_0)", self._operand(form, column))
        if (how, form) == ("max", "past"):
            self.totals[name] = self.database.for_transfer(self.totals[name], column.dtype)
        elif form in ("shrunk", "magnitude"):
            self.array_types[name] = np.float64
        elif form == "value" and column.dtype.is_float():
            self.array_types[name] = np.float32 if column.dtype == pl.Float32 else np.float64
        elif form == "value" and not isinstance(column.dtype, pl.Int32 | pl.Int64):
            self.array_types[name] = object
        return name

    def present(self, keys: tuple[str, ...]) -> str:
        name = present_name(keys)
        self.totals[name] = (
            fill("COUNT(_0)", keys[0]) if len(keys) == 1 else self._count_if(all_of(map(not_null, keys)))
        )
        return name

    def distinct(self, keys: tuple[str, ...]) -> str:
        name = f"distinct {' '.join(keys)}"
        # A single window is short, so most of its cost is in finding its rows, which each branch would pay again.
        method = "inline" if self.query.timestamp and not self.query.cuts else self.database.count_distinct
        if len(keys) == 1 and method == "inline":
            self.totals[name] = fill("COUNT(DISTINCT _0)", keys[0])
        elif len(keys) == 1 and method == "separate":
            self._add_branch(name, fill("COUNT(DISTINCT _0)", keys[0]), self.query.rows({*self.by, *keys}))
        else:
            rows = select(None, self.query.rows({*self.by, *keys}), map(not_null, keys))
            self._add_branch(name, fill("COUNT(*)"), rows.distinct(copy=False))
        return name

    def repeated(self, keys: tuple[str, ...]) -> str:
        name = f"repeated {' '.join(keys)}"
        self._add_branch(name, fill("COUNT(*)"), repeated_keys(self.query, self.group_keys, keys))
        return name

    def count_failing(self, rule: m.ValueRule) -> str:
        name = repr(rule if isinstance(rule, m.Violation) else replace(rule, column=operands(self.query, rule)[0].key))
        if name not in self.totals:
            self.totals[name] = self._count_if(self.rules.breaks(rule))
            if isinstance(rule, m.Mismatch):
                self.patterns += 1
        return name

    def returned(self, rule: m.Query) -> str:
        query, returned = self.rules.custom_query(rule)
        with at_setting("sql"):
            names = queries.group_columns(self.columns, returned)
        keys = {key: self.rules.like_table_column(key, name) for key, name in zip(self.group_keys, names, strict=True)}
        self._add_branch(RETURNED, fill("COUNT(*)"), select({PART: fill("0")} | keys, query))
        return RETURNED

    def non_additive(self, metric: m.NonAdditive, columns: list[Column]) -> str:
        name = repr(metric)
        rows = self.query.rows({*self.by, *(operand.key for operand in columns)})
        self.array_types[name] = tuple if isinstance(metric, m.Distribution | m.Frequent) else float
        match metric:
            case m.Distribution(runs=runs):
                query, values = non_additive.sketch(self.database, rows, self.by, columns[0], runs)
                self.other_branches[name] = Branch(self._grouped(query), values, non_additive.to_sketch, name)
            case m.Frequent(most=most):
                query, values = non_additive.frequent_items(self.database, rows, self.by, columns[0], most)
                build = partial(non_additive.to_frequent_items, dtype=columns[0].dtype, most=most)
                self.other_branches[name] = Branch(select({}, query), values, build, name)
            case m.Formula(template):
                self.totals[name] = fill(template, *(fill("CAST(_0 AS DOUBLE)", operand.key) for operand in columns))
            case m.Aggregate(text, what):
                self.query.options = self.query.options._replace(what=what)
                self.user_totals[name] = fill("CAST(_0 AS DOUBLE)", self.query.user_sql(text, "aggregate"))
        return name

    def sum_parts(self, column: Column) -> tuple[dict[str, int], int]:
        weights = {}
        for weight, template in self.database.sum_parts(column.dtype):
            name = f"sum {column.key} {template}"
            weights[name] = weight
            self.totals[name] = self.database.fill(f"SUM({template})", column.key)
            self.array_types[name] = Fraction
        return weights, 1

    def _count_if(self, condition: Expr) -> Expr:
        return self.database.fill(self.database.count_if, condition)

    def _grouped(self, rows: Expr) -> exp.Select:
        return select({}, rows, by=self.by)

    def _add_branch(self, name: str, total: Expr, rows: Expr) -> None:
        self.other_branches[name] = Branch(self._grouped(rows), {name: total})

    def _operand(self, form: Form, measured: Column) -> Expr:
        match form:
            case "value":
                return column(measured.key)
            case "length":
                return fill("LENGTH(_0)", self.rules.text(measured))
            case "past":
                assert self.query.now
                future = self.query.time_literal(self.query.now + TICK, measured.dtype)
                return fill("CASE WHEN _0 < _1 THEN _0 END", measured.key, future)
            case "shrunk" | "magnitude":
                value = fill("ABS(_0)" if form == "magnitude" else "_0", measured.key)
                return self.database.fill(self.database.float_product, value, self.database.literal(SHRINK))
        assert_never(form)
