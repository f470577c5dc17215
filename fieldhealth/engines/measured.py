"""The numbers of a pass, by group, in the same order from every engine."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.groups import WHOLE, Groups
from fieldhealth.core.tuning import tuning
from fieldhealth.metrics import Metric, Rows
from fieldhealth.thresholds import Values

PART = "part"  # The column with the number of each row's part, in a window that is cut.


@dataclass(frozen=True)
class Measured:
    """Each metric has one value for each group. `in_window` counts each part's rows before the where filter.

    A window that was cut has one value for each group in each part, by part. `cells` then has the number of
    the part and the position of the group for each.
    """

    groups: Groups
    cells: tuple[Values, Values] | None
    values: dict[Metric, Values]
    in_window: Values
    undated: int

    def part(self, number: int) -> "Measured":
        if not self.cells:
            return self
        cut = slice(*np.searchsorted(self.cells[0], [number, number + 1]))
        groups, values = WHOLE, {metric: each[cut] for metric, each in self.values.items()}
        if self.groups.columns:
            groups = replace(self.groups, keys=[self.groups.keys[at] for at in self.cells[1][cut].tolist()])
        elif cut.start == cut.stop:
            values = {metric: np.zeros(1, each.dtype) for metric, each in values.items()}
        return Measured(groups, None, values, self.in_window[number : number + 1], self.undated)

    @cached_property
    def rows(self) -> int:
        return int(self.values[Rows()].sum())


def most_cells(cut: bool) -> int:
    return tuning.max_group_windows if cut else tuning.max_groups


def check_size(cells: int, columns: Sequence[str], cut: bool) -> None:
    if cells > (limit := most_cells(cut)):
        message = f"grouping by {', '.join(columns)} makes more than {limit:,} groups{' in all windows' * cut}"
        raise ConfigError.of(Code.LIMIT, message, "Group by a coarser column, or narrow the rows with where.")


def arranged(
    totals: pl.DataFrame, columns: tuple[str, ...], keys: Sequence[str], cut: bool
) -> tuple[pl.DataFrame, Groups, tuple[Values, Values] | None]:
    """The totals in order, their groups and their cells. `keys` are those of `columns`."""
    by = tuple(dict.fromkeys([*[PART] * cut, *keys]))
    groups = totals = totals.sort(by, nulls_last=True) if by else totals
    cells = None
    if cut:
        groups, positions = _each_once(totals, by[1:])
        cells = totals[PART].to_numpy(), positions
    found = list(zip(*(labels(groups[key]) for key in keys), strict=True)) if keys else [()]
    return totals, Groups(columns, found), cells


def _each_once(totals: pl.DataFrame, keys: tuple[str, ...]) -> tuple[pl.DataFrame, Values]:
    """The groups in order, and the position among them of each row's."""
    if not keys:
        return totals, np.zeros(totals.height, int)
    groups = totals.select(keys).unique().sort(keys, nulls_last=True).with_row_index()
    joined = totals.select(keys).join(groups, keys, how="left", nulls_equal=True, maintain_order="left")
    return groups, joined["index"].to_numpy()


def labels(keys: pl.Series) -> list[Any]:
    """As Python values, or as text where those would be out of range, or too coarse to tell the keys apart."""
    if keys.dtype in (pl.Float32, pl.Float16):
        keys = keys.cast(pl.String).cast(pl.Float64)
    if not keys.dtype.is_temporal():
        return keys.to_list()
    with suppress(ValueError, OverflowError, pl.exceptions.PanicException):
        if len(set(found := keys.to_list())) == keys.n_unique():
            return found
    return keys.dt.to_string("iso").to_list()
