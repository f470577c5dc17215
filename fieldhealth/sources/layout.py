"""The fields inside structs and JSON objects, by paths such as address.zip and items[].price, with their types."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl
from polars.datatypes import DataType, DataTypeClass

MAX_KEYS = 100  # An object with more keys than this is taken for a map.
_JSON_TYPES = {dict: "object", list: "list", str: "text", bool: "Boolean", int: "numbers", float: "numbers"}

Fields = Iterator[tuple[str, str | None]]  # A type of None means that no value shows the type.


def struct_fields(path: str, dtype: DataType | DataTypeClass) -> Fields:
    """Yield the column itself, and then everything inside it."""
    if isinstance(dtype, pl.Struct):
        yield path, "object"
        for field in dtype.fields:
            yield from struct_fields(f"{path}.{field.name}", field.dtype)
    elif isinstance(dtype, pl.List | pl.Array):
        yield path, "list"
        yield from struct_fields(f"{path}[]", dtype.inner)
    elif dtype in (pl.String, pl.Categorical, pl.Enum):
        yield path, "text"
    else:
        yield path, None if dtype == pl.Null else str(dtype)


def json_fields(path: str, texts: pl.Series) -> Fields:
    """Yield the column itself, and then every field that any of its values has."""
    return _value_fields(path, [json.loads(text) for text in texts.drop_nulls().unique(maintain_order=True)])


def _value_fields(path: str, values: list[Any]) -> Fields:
    types = {_JSON_TYPES[type(value)] for value in values if value is not None}
    yield path, " and ".join(sorted(types)) or None
    if "list" in types:
        yield from _value_fields(f"{path}[]", [item for value in values if isinstance(value, list) for item in value])
    by_key: dict[str, list[Any]] = {}
    for value in values:
        if isinstance(value, dict):
            for key, item in value.items():
                by_key.setdefault(key, []).append(item)
    # The keys of a map, such as ids, dates or addresses, are data. They come and go, and must not be stored.
    if len(by_key) > MAX_KEYS or any(key[:1].isdigit() or "@" in key[1:] for key in by_key):
        yield f"{path}.*", None
        return
    for key, items in by_key.items():
        yield from _value_fields(f"{path}.{key}", items)
