"""Evaluate a simple SQL condition in Polars, which spares its rows the trip to DuckDB and back.

DuckDB parses the SQL and defines its meaning. Only what both libraries agree on is evaluated here: comparisons
within one kind of value, IN, BETWEEN, IS NULL, AND, OR, NOT, and +, - and * where they cannot overflow.
"""

import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from fieldhealth.sources.table import Table, is_text
from fieldhealth.sql.sandbox import Node

Value = pl.Series | bool | int | float | str
Operator = Callable[[Any, Any], Any]

_COMPARISONS: dict[str, Operator] = {
    "COMPARE_EQUAL": operator.eq,
    "COMPARE_NOTEQUAL": operator.ne,
    "COMPARE_LESSTHAN": operator.lt,
    "COMPARE_LESSTHANOREQUALTO": operator.le,
    "COMPARE_GREATERTHAN": operator.gt,
    "COMPARE_GREATERTHANOREQUALTO": operator.ge,
}
_CONJUNCTIONS: dict[str, Operator] = {"CONJUNCTION_AND": operator.and_, "CONJUNCTION_OR": operator.or_}
_ARITHMETIC: dict[str, Operator] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64)


class _NotSimple(Exception):
    """DuckDB must evaluate this condition."""


def simple_condition(node: Node, table: Table, rows: pl.DataFrame) -> pl.Series | None:
    """Return the condition's value for each row, or None if it is not simple."""
    try:
        return _Evaluator(table, rows).condition(node)
    except (_NotSimple, RecursionError):
        return None


class _Evaluator:
    def __init__(self, table: Table, rows: pl.DataFrame) -> None:
        self.table, self.rows = table, rows

    def condition(self, node: Node) -> pl.Series:
        match node:
            case {"type": kind, "children": children} if kind in _CONJUNCTIONS:
                return reduce(_CONJUNCTIONS[kind], map(self.condition, children))
            case {"type": "OPERATOR_NOT", "children": [inner]}:
                return ~self.condition(inner)
            case {"type": "OPERATOR_IS_NULL", "children": [inner]}:
                return self.column(inner).is_null()
            case {"type": "OPERATOR_IS_NOT_NULL", "children": [inner]}:
                return self.column(inner).is_not_null()
            case {"type": kind, "left": left, "right": right} if kind in _COMPARISONS:
                return _apply(_COMPARISONS[kind], self.value(left), self.value(right))
            case {"type": "COMPARE_BETWEEN", "input": inner, "lower": lower, "upper": upper}:
                values = self.column(inner)
                return _apply(operator.ge, values, _constant(lower)) & _apply(operator.le, values, _constant(upper))
            case {"type": "COMPARE_IN", "children": [inner, *listed]}:
                return _is_in(self.column(inner), list(map(_constant, listed)))
        values = self.column(node)
        _require(values.dtype == pl.Boolean)
        return values

    def value(self, node: Node) -> Value:
        match node:
            case {"type": "COLUMN_REF"}:
                return self.column(node)
            case {"is_operator": True, "function_name": name, "arguments": [left, right]} if name in _ARITHMETIC:
                return _calculate(_ARITHMETIC[name], self.value(left["expression"]), self.value(right["expression"]))
        return _constant(node)

    def column(self, node: Node) -> pl.Series:
        match node:
            case {"type": "COLUMN_REF", "column_names": [name]}:
                alike = [own for own in self.table.names if own.lower() == name.lower()]
                _require(len(alike) == 1 and (name.isascii() or name in alike))  # DuckDB only folds ASCII letters.
                values = self.rows[self.table.column(alike[0]).key]
                return values.cast(pl.String) if is_text(values.dtype) else values
        raise _NotSimple


def _constant(node: Node) -> Value:
    """Longer numbers are left to DuckDB, which would round them in its own way."""
    match node.get("literal"):
        case {"kind": "STRING", "text": str(text)}:
            return text
        case {"kind": "BOOLEAN", "text": "true" | "false" as text}:
            return bool(text == "true")
        case {"kind": "INTEGER", "text": text} if re.fullmatch(r"-?[0-9]{1,15}", text):
            return int(text)
        case {"kind": "NUMERIC", "text": text} if re.fullmatch(r"-?[0-9.]{2,16}", text):
            return float(text)
    raise _NotSimple


def _kind(value: Value) -> object:
    """Return the Python type that stands for a value's kind, or for dates and times their own type."""
    if not isinstance(value, pl.Series):
        return type(value)
    dtype = value.dtype
    if dtype in (*_INTEGERS, pl.Float64, pl.String, pl.Boolean):
        return dtype.to_python()
    # DuckDB drops the nanoseconds of a time that has a zone.
    _require(dtype == pl.Date or (isinstance(dtype, pl.Datetime) and not (dtype.time_unit == "ns" and dtype.time_zone)))
    return dtype


def _apply(operation: Operator, left: Value, right: Value) -> pl.Series:
    columns = [side for side in (left, right) if isinstance(side, pl.Series)]
    kinds = {_kind(left), _kind(right)}
    # To DuckDB 1.5 is a decimal, and only a column of floats makes it a float.
    as_floats = kinds <= {int, float} and any(column.dtype == pl.Float64 for column in columns)
    _require(bool(columns) and (as_floats or len(kinds) == 1))
    sides = (pl.lit(side).cast(pl.Float64) if as_floats else pl.lit(side) for side in (left, right))
    return pl.select(operation(*sides)).to_series()


def _calculate(operation: Operator, left: Value, right: Value) -> pl.Series:
    kinds = {_kind(left), _kind(right)}
    _require(kinds <= {int, float})
    if kinds == {int}:  # Where DuckDB reports an overflow, Polars would wrap around.
        limits = [np.iinfo(str(side.dtype).lower()).max for side in (left, right) if isinstance(side, pl.Series)]
        results = [operation(one, other) for one in _extremes(left) for other in _extremes(right)]
        _require(max(map(abs, results)) <= max(limits, default=0))
    return _apply(operation, left, right)


def _extremes(value: Value) -> list[Any]:
    return [value.min() or 0, value.max() or 0] if isinstance(value, pl.Series) else [value]


def _is_in(values: pl.Series, listed: list[Value]) -> pl.Series:
    _require({_kind(values), *map(_kind, listed)} in ({int}, {str}))
    members = pl.Series(listed)
    return values.cast(members.dtype).is_in(members.implode())


def _require(is_simple: bool) -> None:
    if not is_simple:
        raise _NotSimple
