"""Find a watched table's columns that change as their rows age, such as shipped_at and status."""

from collections.abc import Iterable, Iterator

import numpy as np

from fieldhealth.thresholds import Values
from fieldhealth.thresholds.maturity import LEAST_WINDOWS, Hint, find_maturing, has_matured, hint_for
from fieldhealth.watch.summaries import Grid

VALUES_TRIED = 5
LEAST_CHANGE = 5  # In percent of the rows.


def settled_ages(grid: Grid, ages: Values, length: float) -> dict[str, float]:
    """The age in hours from which each such column stops changing. The windows were measured at these ages."""
    if not (found := list(_percentages(grid, grid.columns))):
        return {}
    names, hints, values = zip(*found, strict=True)
    has_rows = grid.rows > 0
    if has_rows.sum() <= LEAST_WINDOWS:  # Only the name can tell so early.
        return {name: float(ages.max() + length) for name, hint, _ in found if hint != "nulls"}
    settled: dict[str, float] = {}
    maturing = find_maturing(np.column_stack(values), ages, length, hints)
    for at in np.flatnonzero(maturing.matures).tolist():
        settled[names[at]] = max(settled.get(names[at], 0), float(maturing.settled[at]))
    return settled


def matured_columns(grid: Grid, columns: Iterable[str]) -> set[str]:
    """The grid has each window twice: first all as they were, and then all as they are now."""
    names, _, values = zip(*_percentages(grid, columns), strict=True)
    before, after = np.split(np.column_stack(values), 2)
    has_moved = has_matured(before, after)
    if len(after) <= 2 * LEAST_WINDOWS:  # There may be no settled window yet, so any clear change counts.
        has_moved |= (np.abs(after - before) > LEAST_CHANGE).any(0)
    return {name for name, moved in zip(names, has_moved, strict=True) if moved}


def _percentages(grid: Grid, columns: Iterable[str]) -> Iterator[tuple[str, Hint, Values]]:
    for name in columns:
        rows = grid.total("measured", name)
        rows = np.where(rows > 0, rows, np.nan)
        yield name, hint_for(name, is_null_percent=True), 100 - 100 * grid.total("present", name) / rows
        if grid.columns[name].kind == "category" and (hint := hint_for(name, is_null_percent=False)):
            counts = grid.series("values", name)[1]
            for value in np.argsort(-counts.sum(0))[:VALUES_TRIED]:
                yield name, hint, 100 * counts[:, value] / rows
