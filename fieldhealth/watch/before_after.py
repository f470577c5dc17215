"""A column's mix of values in a failing window, beside its mix in the sound windows before."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldhealth.core.text import counted, format_number
from fieldhealth.thresholds import Values
from fieldhealth.watch.summaries import RARE, Grid, Summary

MOST_LINES = 8


class Share(NamedTuple):
    """The part of the rows that a value or a range had."""

    label: str
    before: float
    after: float


def before_and_after(summaries: Sequence[Summary], column: str) -> list[Share]:
    """The last summary is that of the failing window. The list is empty if the column cannot be compared."""
    grid = Grid(summaries)
    role, rows = grid.columns.get(column), _two_sides(grid.total("measured", column))
    if not role or not rows.all():
        return []
    if role.kind == "category":
        labels, counts = _categories(grid, column, rows)
    elif role.kind == "text":
        lengths, by_length = grid.series("lengths", column)
        spans, counts = _ranges(lengths, _two_sides(by_length))
        labels = [counted(low, "character") if low == high else f"{low} to {high} characters" for low, high in spans]
    elif role.kind == "number" and role.bins:
        bins, by_bin = grid.series("bins", column, *role.bins)
        spans, counts = _ranges(bins, _two_sides(by_bin))
        edges = ([float(role.bins.start(edge)) for edge in (low, high + 1)] for low, high in spans)
        labels = [" to ".join(format_number(it, digits=3, decimals=0) for it in pair) for pair in edges]
        if len(labels) > 1:  # The outer edges would tell too much of a single row's value.
            labels[0], labels[-1] = f"under {labels[0].split(' to ')[1]}", f"over {labels[-1].split(' to ')[0]}"
    else:
        labels, counts = ["not null"], _two_sides(grid.total("present", column))[:, None]
    nulls = rows - _two_sides(grid.total("present", column))
    lines = zip([*labels, "null"], (np.column_stack([counts, nulls]) / rows[:, None]).T.tolist(), strict=True)
    return [Share(label, *shares) for label, shares in lines if any(shares)]


def _two_sides(by_window: Values) -> Values:
    return np.stack([by_window[:-1].sum(axis=0), by_window[-1]])


def _categories(grid: Grid, column: str, rows: Values) -> tuple[list[str], Values]:
    """The values whose share moved most. Those that are not stored by name count among the others."""
    items, by_item = grid.series("values", column)
    counts, names = _two_sides(by_item), grid.values(column)
    moved = np.abs(np.diff(counts / rows[:, None], axis=0)[0])
    named = [at for at in np.argsort(-moved, kind="stable") if items[at] != RARE and items[at] in names][:MOST_LINES]
    others = counts.sum(axis=1) - counts[:, named].sum(axis=1)
    labels = [f'"{it}"' if isinstance(it, str) else str(it).lower() for it in (names[items[at]] for at in named)]
    return [*labels, "other values" if named else "not null"], np.column_stack([counts[:, named], others])


def _ranges(items: Values, counts: Values) -> tuple[list[tuple[int, int]], Values]:
    """Join neighbouring items into a few ranges, each with about the same part of both sides' rows."""
    weights = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).sum(axis=0)
    if not len(items):
        return [], counts
    middles = (weights.cumsum() - weights / 2) / weights.sum()
    _, starts = np.unique((middles * MOST_LINES).astype(int), return_index=True)
    ends = [*starts[1:] - 1, len(items) - 1]
    return list(zip(items[starts].tolist(), items[ends].tolist(), strict=True)), np.add.reduceat(counts, starts, axis=1)
