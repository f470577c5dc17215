"""Return a profile's stored numbers as an engine would, so that they are trained on and judged like any others."""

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
    """Return the test's number in each window and group, and for each window whether it had none to compare with."""
    number = test.number
    cells: list[_Cell] = []
    is_first = [False] * len(windows)
    for part, window in enumerate(windows):
        if not window:
            continue
        column = column_of(test, stored.column_names(window), strict=len(windows) == 1)
        found = stored.numbers(window, column, number.against)
        is_first[part] = bool(number.against) and not stored.numbers(window, TABLE, number.against)
        for group, key, rows in _groups(test, stored.numbers(window, TABLE, None), redact):
            value = found.get(key._replace(column_name=column), {}).get(number.name)
            cells.append(_Cell(part, group, rows, np.nan if value is None else value))
    if len(windows) == 1 and not (cells or test.grouping):
        cells.append(_Cell(0, (), 0, np.nan))
    keys = sorted({cell.group for cell in cells}, key=lambda group: [(value is None, value) for value in group])
    positions = {key: at for at, key in enumerate(keys)}
    cells.sort(key=lambda cell: (cell.part, positions[cell.group]))
    values = np.array([cell.value for cell in cells], float)
    known = ~np.isnan(values)
    metrics: dict[Metric, Any] = {number: np.where(known, values, 0), replace(number, known=True): known}
    metrics[Rows()] = np.array([cell.rows for cell in cells], int)
    parts = np.array([cell.part for cell in cells], int), np.array([positions[cell.group] for cell in cells], int)
    groups = Groups(test.grouping, keys if test.grouping else [()])
    in_window = np.array([window.row_count if window else 0 for window in windows])
    return Measured(groups, parts if len(windows) > 1 else None, metrics, in_window, 0), is_first


def column_of(test: ProfileTest, names: Sequence[str], strict: bool = True) -> str:
    """Return the test's column as the profile names it, which may be in another case."""
    if test.column is None or test.column in names:
        return test.column or TABLE
    for name in names:
        if fold_name(name) == fold_name(test.column):
            return name
    if strict:
        hint = suggest(test.column, (name for name in names if name != TABLE), "columns")
        raise ConfigError.of(Code.NO_COLUMN, f"no column {quoted(test.column)} in the profile", hint)
    return test.column


def _groups(
    test: ProfileTest, tables: dict[RecordKey, Numbers], redact: Redact
) -> Iterator[tuple[Key, RecordKey, int]]:
    """Yield the group, key and rows of each record about the whole table that belongs to the test's grouping."""
    model = test.profile.model_id
    slice_key = next((redact(name, False) for name in test.grouping if name != model), None)
    for key, numbers in tables.items():
        fits_model = test.profile.type != "inference" or (key.model_id != ALL_MODELS) == (model in test.grouping)
        if key.slice_key == slice_key and fits_model:
            group = tuple(key.model_id if name == model else key.slice_value for name in test.grouping)
            yield group, key, numbers["count"]
