"""Derived and drift metrics: SQL in DuckDB's dialect over numbers that are already known."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from fieldhealth.checks.custom import SIDES, CustomMetric, in_order
from fieldhealth.sql import sandbox
from fieldhealth.store.profiles import Numbers, Record, RecordKey


class Comparison(NamedTuple):
    """The numbers of one record in two windows, and the drift between them."""

    column: str
    drift: Numbers
    current: Numbers
    base: Numbers


def derive(metrics: Sequence[CustomMetric], records: Sequence[tuple[RecordKey, Record]]) -> None:
    """Add the derived metrics to the records."""
    for metric in in_order(metrics):
        own = [record.numbers for key, record in records if metric.is_on(key.column_name)]
        _evaluate(metric, own, [own])


def compare(metrics: Sequence[CustomMetric], comparisons: Sequence[Comparison]) -> None:
    """Add the custom drift metrics to the drift of each comparison."""
    for metric in metrics:
        if metric.drift:
            own = [row for row in comparisons if metric.is_on(row.column)]
            _evaluate(metric, [row.drift for row in own], [[row.current for row in own], [row.base for row in own]])


def _evaluate(metric: CustomMetric, into: Sequence[Numbers], sides: Sequence[Sequence[Numbers]]) -> None:
    if not into:
        return
    frames = {}
    for side, rows in zip(SIDES, sides, strict=False):
        folded = [{name.lower(): value for name, value in row.items()} for row in rows]
        columns = [
            pl.Series(name, [row.get(name) for row in folded], pl.Float64).fill_nan(None) for name in metric.needs()
        ]
        frames[side] = pl.DataFrame([pl.Series("__row", range(len(rows))), *columns])
    with sandbox.converting_errors(metric.what), sandbox.connect() as connection:
        sandbox.register(connection, frames)
        source = " JOIN ".join(frames)
        if len(frames) > 1:
            source += " USING (__row)"
        found = connection.execute(f"SELECT __row, {sandbox.enclosed(metric.sql({}))}::DOUBLE FROM {source}").fetchall()
    for at, value in found:
        into[at][metric.name] = value
