"""Decide from a sample of rows how each column is summarised, and which columns are the slices and the key."""

import math
import re
from collections.abc import Mapping
from dataclasses import field
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl

from fieldhealth.checks.watch import MAX_SLICES
from fieldhealth.core.codes import Bins
from fieldhealth.core.value_classes import value_class
from fieldhealth.sources.table import is_text

SAMPLE_ROWS = 5_000
ENOUGH_VALUES = 100  # A role that was chosen from fewer values is chosen again once there are twice as many.
MOST_CATEGORIES = 200
MOST_NUMBER_CATEGORIES = 12
MOST_SLICE_VALUES = 50
MOST_SLICE_CELLS = 300  # The combinations of the slices' values.
SMALLEST_SLICE = 0.015
MOST_KEY_COLUMNS = 4

# The sample also has the number of each row's window, and its timestamp. The timestamp can be a part of the key.
WINDOW, TIMESTAMP = "\0window", "\0timestamp"

_SLICE_WORD = re.compile(
    "region|country|market|source|origin|site|store|warehouse|location|tenant|platform|device|channel|partner|provider"
)

Type = Literal["number", "text", "boolean", "time", "other"]
Kind = Literal["category", "number", "text", "time", "other"]  # Of the last kind, only the nulls are counted.


class Role(NamedTuple):
    kind: Kind
    bins: Bins | None = None
    mostly_distinct: bool = False
    sampled: int = 0  # The number of values that it was chosen from.


@value_class
class Roles:
    """They are stored with each summary, and the next scan goes on with them.

    A column has a role for each type that it has had, so that its history counts again once its type is back.
    """

    columns: dict[tuple[str, Type], Role] = field(default_factory=dict)
    slices: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    sampled: int = 0  # The number of rows that the slices and the key were chosen from.

    def to_list(self) -> list[Any]:
        return [[[*name, *role] for name, role in self.columns.items()], self.slices, self.key, self.sampled]

    @classmethod
    def from_list(cls, stored: list[Any]) -> Self:
        columns, slices, key, sampled = stored
        roles = {(name, of): Role(kind, bins and Bins(*bins), *rest) for name, of, kind, bins, *rest in columns}
        return cls(roles, tuple(slices), tuple(key), sampled)

    def undecided(self, types: Mapping[str, Type]) -> list[str]:
        """The columns that need a sample."""
        if self.sampled < ENOUGH_VALUES:
            return [name for name, of in types.items() if of != "other"]
        roles = {name: self.columns.get((name, of), Role("other")) for name, of in types.items() if of != "other"}
        return [name for name, role in roles.items() if role.sampled < ENOUGH_VALUES]

    def decided(self, values: Mapping[str, pl.Series], times: pl.DataFrame, types: Mapping[str, Type]) -> "Roles":
        """`values` has a sample of the undecided columns, with times as seconds from the row's timestamp.

        `times` has the WINDOW and the TIMESTAMP of the same rows.
        """
        columns = dict(self.columns)
        for name, column in values.items():
            known = columns.get((name, types[name]), Role("other"))
            if column.count() > 2 * known.sampled:
                role = _role(column.drop_nulls(), types[name])
                # Other bins would start the column's history anew.
                columns[name, types[name]] = role._replace(bins=known.bins or role.bins)
        if self.sampled >= ENOUGH_VALUES or times.height <= 2 * self.sampled:
            return Roles(columns, self.slices, self.key, self.sampled)
        # Polars would take a name such as * or ^a$ for a pattern, so each gets a space in front.
        sample = times.hstack([column.alias(f" {name}") for name, column in values.items()])
        kinds = {f" {name}": columns.get((name, types[name]), Role("other")).kind for name in values}
        slices = _slices(sample, [name for name, kind in kinds.items() if kind == "category"])
        key = _key(sample, [name for name, kind in kinds.items() if kind in ("category", "number", "text")])
        slices, key = (tuple(name.removeprefix(" ") for name in names) for names in (slices, key))
        return Roles(columns, slices, key, sample.height)


def type_of(dtype: pl.DataType) -> Type:
    if dtype.is_numeric():
        return "number"
    if isinstance(dtype, pl.Date | pl.Datetime):
        return "time"
    if dtype == pl.Boolean:
        return "boolean"
    return "text" if is_text(dtype) else "other"


def _role(values: pl.Series, of: Type) -> Role:
    distinct, size = values.n_unique(), len(values)
    repeats = size >= max(4 * distinct, 20)
    mostly_distinct = distinct >= 0.1 * size
    if of == "boolean" or (of == "text" and repeats and distinct <= MOST_CATEGORIES):
        return Role("category", sampled=size)
    if of == "text":
        return Role("text", None, mostly_distinct, size)
    numbers = values.cast(pl.Float64).to_numpy()
    numbers = numbers[np.abs(numbers) < 1e100]
    bins = _bins(numbers) if len(numbers) else Bins(0, 1)
    if of == "time":
        return Role("time", bins, sampled=size)
    if repeats and distinct <= MOST_NUMBER_CATEGORIES and (numbers % 1 == 0).all():
        return Role("category", sampled=size)
    return Role("number", bins, mostly_distinct, size)


def _bins(numbers: np.ndarray) -> Bins:
    """Sizes and amounts get logarithmic bins. Other numbers, such as latitudes, get bins around their median."""
    low, first, median, third, high = np.quantile(numbers, [0.05, 0.25, 0.5, 0.75, 0.95]).tolist()
    if low >= 0 and high > 2 * median > 0:
        return Bins(0, _rounded(median / 1_000))
    scale = _rounded((third - first) / 2 or (high - low) / 2 or abs(median) / 10 or 1)
    return Bins(round(median / scale) * scale, scale)  # Rounded, so that it is no row's own value.


def _rounded(scale: float) -> float:
    return float(2.0 ** round(math.log2(max(scale, 1e-100))))


def _slices(sample: pl.DataFrame, categories: list[str]) -> tuple[str, ...]:
    """The categories that divide each window into a few large parts, and none that an earlier one implies."""
    merits = {}
    for name in categories:
        shares = sample[name].drop_nulls().unique_counts().to_numpy() / sample.height
        large = shares[shares >= SMALLEST_SLICE]
        varies = sample.n_unique([WINDOW, name]) > 1.5 * sample[WINDOW].n_unique()
        if varies and len(shares) <= MOST_SLICE_VALUES and len(large) >= 2 and large.sum() > 0.6:
            merit = large.sum() * min(1 - large.max(), 0.6) / len(shares) ** 0.1
            merits[name] = merit * (1.2 if is_text(sample[name].dtype) else 1) + bool(_SLICE_WORD.search(name.lower()))
    chosen: list[str] = []
    cells = 1
    for name in sorted(merits, key=lambda name: -merits[name]):
        if len(chosen) < MAX_SLICES and cells < (more := sample.n_unique([*chosen, name])) <= MOST_SLICE_CELLS:
            chosen.append(name)
            cells = more
    return tuple(chosen)


def _key(sample: pl.DataFrame, candidates: list[str]) -> tuple[str, ...]:
    """The fewest columns that tell nearly all rows apart, or else those of each window, as in a daily snapshot."""
    filled = [name for name in candidates if sample[name].count() >= 0.9 * sample.height]
    filled.sort(key=lambda name: (sample[name].dtype.is_float(), -sample[name].n_unique()))
    options = [tuple(filled[:count]) for count in range(1, min(len(filled), MOST_KEY_COLUMNS) + 1)]
    for within in ((), (WINDOW,)):
        for key in options:
            if sample.n_unique([*within, *key]) >= 0.999 * sample.height:
                return key
    for key in (*options[-1:], *((*key, TIMESTAMP) for key in options[-1:])):
        if sample.n_unique([WINDOW, *key]) >= 0.8 * sample.height:
            return key
    return ()
