"""Derived and drift metrics: SQL in DuckDB's dialect over numbers that are already known."""

from collections.abc import Sequence

import polars as pl

from fieldhealth.checks.custom import SIDES, CustomMetric, in_order
from fieldhealth.sql import sandbox
from fieldhealth.store.profiles import Numbers, Record, RecordKey


def derive(metrics: Sequence[CustomMetric], records: Sequence[tuple[RecordKey, Record]]) -> None:
    for metric in in_order(metrics):
        own = [record.numbers for place, record in records if metric.is_on(place.column_name)]
        _evaluate(metric, own, [own])


def compare(metrics: Sequence[CustomMetric], rows: Sequence[tuple[RecordKey, Numbers, Record, Record]]) -> None:
    """Each row has its drift's numbers, to add to, and the records of its current and its base window."""
    for metric in (each for each in metrics if each.drift):
        own = [row for row in rows if metric.is_on(row[0].column_name)]
        _evaluate(metric, [row[1] for row in own], [[row[2].numbers for row in own], [row[3].numbers for row in own]])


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
    with sandbox.explained(metric.what), sandbox.connect() as connection:
        sandbox.register(connection, frames)
        source = " JOIN ".join(frames) + " USING (__row)" * (len(frames) > 1)
        found = connection.execute(f"SELECT __row, {sandbox.enclosed(metric.sql({}))}::DOUBLE FROM {source}").fetchall()
    for at, value in found:
        into[at][metric.name] = value
