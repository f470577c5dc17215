"""Guess from names and counts which columns are keys, and which refer to other tables. The rows then decide."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations

from fieldhealth.onboarding.columns import Column

ROWS_TO_TRUST = 100  # With fewer rows, only its name can make a column a key.
MAX_DUPLICATE_SHARE = 0.005
MAX_KEY_COLUMNS, COLUMNS_COMBINED = 4, 6


def unique_columns(columns: Sequence[Column], rows: int, formatted: Collection[str]) -> Iterator[Column]:
    """The identifiers that are almost unique. `formatted` names the columns of UUIDs and of email addresses."""
    for column in _filled(columns, rows) if rows > 1 else ():
        duplicates = column.present - column.distinct
        if column.is_time:
            continue
        if column.is_named_like_an_id or column.name in formatted:
            if duplicates <= MAX_DUPLICATE_SHARE * rows:
                yield column
        elif not duplicates and column is columns[0] and rows >= ROWS_TO_TRUST:
            yield column


def possible_keys(columns: Sequence[Column], rows: int) -> Iterator[list[list[str]]]:
    """Yield the pairs of columns that could tell the rows apart, then the triples, and so on."""
    # A column that is almost unique on its own, such as an exact time, would make a key with any other.
    filled = [column for column in _filled(columns, rows) if 1 < column.distinct < 0.98 * rows]
    likely = sorted(filled, key=lambda column: not _names_things(column))[:COLUMNS_COMBINED]
    likely.sort(key=filled.index)
    for size in range(2, MAX_KEY_COLUMNS + 1) if rows >= ROWS_TO_TRUST else ():
        keys = [
            key
            for key in combinations(likely, size)
            # With many more possible combinations than this, the rows could be unique by chance.
            if any(map(_names_things, key)) and rows <= math.prod(it.distinct for it in key) <= rows**2 / 50
        ]
        keys.sort(key=lambda key: -sum(map(_names_things, key)))
        yield [[column.name for column in key] for key in keys]


def parents_by_column(keys: Mapping[str, Sequence[str]]) -> dict[str, list[tuple[str, str]]]:
    """For each `plain_name` that a referring column could have, the tables and keys that it could refer to."""
    parents: dict[str, list[tuple[str, str]]] = {}
    for table, key in keys.items():
        if len(key) == 1:
            subjects = _singulars(re.sub("^(dim|fact|fct|stg|raw|tbl)_", "", table))
            names = {plain_name(subject + key[0]) for subject in subjects}
            if plain_name(key[0]).startswith(tuple(map(plain_name, subjects))):  # As in payments.payment_id.
                names.add(plain_name(key[0]))
            for name in names:
                parents.setdefault(name, []).append((table, key[0]))
    return parents


def plain_name(name: str) -> str:
    """customer_id, CustomerID and customer.id are the same name."""
    return re.sub(r"[\W_]", "", name.lower())


def _singulars(table: str) -> set[str]:
    return {table, table.removesuffix("s"), table.removesuffix("es"), re.sub("ies$", "y", table)} - {""}


def _filled(columns: Sequence[Column], rows: int) -> list[Column]:
    return [it for it in columns if it.present > 0.99 * rows and it.distinct]


def _names_things(column: Column) -> bool:
    return column.is_named_like_an_id or column.is_time
