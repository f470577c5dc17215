"""Stored numbers in the shape that an engine gives, so that they are trained on and judged like any others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fieldhealth.checks import ProfileTest
from fieldhealth.core.errors import Code, ConfigError, Redact, suggest
from fieldhealth.core.groups import Groups, Key
from fieldhealth.core.profile_columns import ALL_MODELS, TABLE
from fieldhealth.core.text import fold_name, quoted
from fieldhealth.engines import Measured
from fieldhealth.metrics import Metric, Rows
from fieldhealth.store.profiles import Numbers, ProfileRepository, ProfileWindow, RecordKey


class _Cell(NamedTuple):
    part: int
    group: Key
    rows: int
    value: float


def look_up(
    stored: ProfileRepository, test: ProfileTest, windows: Sequence[ProfileWindow | None], redact: Redact
) -> tuple[Measured, list[bool]]:
    """With it, for each window, whether it had none to be compared with."""
    number, cells, alone = test.number, list[_Cell](), [False] * len(windows)
    for part, window in ((at, it) for at, it in enumerate(windows) if it):
        column = column_of(test, stored.column_names(window), strict=len(windows) == 1)
        found = stored.numbers(window, column, number.against)
        alone[part] = bool(number.against) and not stored.numbers(window, TABLE, number.against)
        for group, place, table in _groups(test, stored.numbers(window, TABLE, None), redact):
            value = found.get(place._replace(column_name=column), {}).get(number.name)
            cells.append(_Cell(part, group, table["count"], np.nan if value is None else value))
    if len(windows) == 1 and not (cells or test.grouping):
        cells.append(_Cell(0, (), 0, np.nan))
    keys: list[Any] = sorted({cell.group for cell in cells}, key=lambda key: [(it is None, it) for it in key])
    positions = {key: at for at, key in enumerate(keys)}
    cells.sort(key=lambda cell: (cell.part, positions[cell.group]))
    known = ~np.isnan(values := np.array([cell.value for cell in cells], float))
    metrics: dict[Metric, Any] = {number: np.where(known, values, 0), replace(number, known=True): known}
    metrics[Rows()] = np.array([cell.rows for cell in cells], int)
    parted = np.array([it.part for it in cells], int), np.array([positions[it.group] for it in cells], int)
    groups, sizes = (
        Groups(test.grouping, keys if test.grouping else [()]),
        [it.row_count if it else 0 for it in windows],
    )
    return Measured(groups, parted if len(windows) > 1 else None, metrics, np.array(sizes), 0), alone


def column_of(test: ProfileTest, names: Sequence[str], strict: bool = True) -> str:
    if test.column is None or test.column in names:
        return test.column or TABLE
    alike = [name for name in names if fold_name(name) == fold_name(test.column)]
    if strict and not alike:
        hint = suggest(test.column, (name for name in names if name != TABLE), "columns")
        raise ConfigError.of(Code.NO_COLUMN, f"no column {quoted(test.column)} in the profile", hint)
    return [*alike, test.column][0]


def _groups(
    test: ProfileTest, rows: dict[RecordKey, Numbers], redact: Redact
) -> Iterator[tuple[Key, RecordKey, Numbers]]:
    model = test.profile.model_id
    text = next((redact(name, False) for name in test.grouping if name != model), None)
    for place, numbers in rows.items():
        if place.slice_key == text and (
            test.profile.type != "inference" or (place.model_id != ALL_MODELS) == (model in test.grouping)
        ):
            yield (
                tuple(place.model_id if name == model else place.slice_value for name in test.grouping),
                place,
                numbers,
            )
