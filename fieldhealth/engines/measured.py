"""The numbers of a pass, by group, in the same order from every engine."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.groups import WHOLE, Groups
from fieldhealth.core.tuning import tuning
from fieldhealth.core.value_classes import value_class
from fieldhealth.metrics import Metric, Rows
from fieldhealth.thresholds import Values

PART = "part"  # The column with the number of each row's window, when a pass measures several windows.


@value_class
class Measured:
    """Each metric has one value for each group.

    A pass can measure several consecutive windows, which are called its parts. Each metric then has a value for each
    cell, which is one group in one part, and `cells` has the part's number and the group's position for each cell.
    """

    groups: Groups
    cells: tuple[Values, Values] | None
    values: dict[Metric, Values]
    in_window: Values  # The rows of each part, before the where filter.
    undated: int  # The rows with a null timestamp.

    def part(self, number: int) -> "Measured":
        """The monitors of a pass get the same object, so that they share the work on its groups."""
        if not self.cells:
            return self
        if number not in self._parts:
            self._parts[number] = self._cut(number, self.cells)
        return self._parts[number]

    @cached_property
    def _parts(self) -> dict[int, "Measured"]:
        return {}

    def _cut(self, number: int, cells: tuple[Values, Values]) -> "Measured":
        parts, positions = cells
        start, end = np.searchsorted(parts, [number, number + 1])
        values = {metric: array[start:end] for metric, array in self.values.items()}
        groups = WHOLE
        if self.groups.columns:
            groups = replace(self.groups, keys=[self.groups.keys[at] for at in positions[start:end].tolist()])
        elif start == end:  # The whole table has a result even in a window with no rows.
            values = {metric: np.zeros(1, array.dtype) for metric, array in values.items()}
        return Measured(groups, None, values, self.in_window[number : number + 1], self.undated)

    @cached_property
    def rows(self) -> int:
        return int(self.values[Rows()].sum())


def most_cells(cut: bool) -> int:
    return tuning.max_group_windows if cut else tuning.max_groups


class TooManyGroups(ConfigError):
    """It stops every monitor with that grouping, and no other."""


def check_size(groups: int, columns: Sequence[str], cut: bool, windows: int = 1) -> None:
    """Each group counts in each of the `windows`, since a history has a place for it there even without rows."""
    if groups * windows > (limit := most_cells(cut)):
        message = f"grouping by {', '.join(columns)} makes more than {limit // windows:,} groups"
        if windows > 1:
            message += f" in {windows:,} windows, and groups times windows may be at most {limit:,}"
        elif cut:
            message += " in all windows"
        raise TooManyGroups.of(Code.LIMIT, message, "Group by a coarser column, or narrow the rows with where.")


def sort_totals(
    totals: pl.DataFrame, columns: tuple[str, ...], keys: Sequence[str], cut: bool
) -> tuple[pl.DataFrame, Groups, tuple[Values, Values] | None]:
    """Sort the totals, and return them with their groups and cells. `keys` are the table's keys for `columns`."""
    by = list(dict.fromkeys(keys))
    cells = None
    if not cut:
        groups = totals = totals.sort(by, nulls_last=True) if by else totals
    else:
        groups = totals = totals.sort(PART, *by, nulls_last=True)
        positions = np.zeros(totals.height, int)
        if by:
            groups = totals.select(by).unique().sort(by, nulls_last=True)
            positions = positions_in(groups, totals.select(by)).to_numpy()
        cells = totals[PART].to_numpy(), positions
    group_keys = list(zip(*(labels(groups[key]) for key in keys), strict=True)) if keys else [()]
    return totals, Groups(columns, group_keys), cells


def positions_in(distinct: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
    """Return the position of each row in `distinct`, which has the same columns, or null if it is not there."""
    numbered = distinct.with_row_index()
    return rows.join(numbered, rows.columns, how="left", nulls_equal=True, maintain_order="left")["index"]


def labels(keys: pl.Series) -> list[Any]:
    """Convert keys to Python values. Times that Python cannot hold, or cannot tell apart, become text."""
    if keys.dtype in (pl.Float32, pl.Float16):
        keys = keys.cast(pl.String).cast(pl.Float64)
    if not keys.dtype.is_temporal():
        return keys.to_list()
    with suppress(ValueError, OverflowError, pl.exceptions.PanicException):
        if len(set(found := keys.to_list())) == keys.n_unique():
            return found
    return keys.dt.to_string("iso").to_list()
