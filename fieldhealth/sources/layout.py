"""The columns and types that the schema test sees, down to fields such as address.zip and items[].price."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
from polars.datatypes import DataType, DataTypeClass

from fieldhealth.core.value_classes import value_class
from fieldhealth.metrics import ColumnType
from fieldhealth.sources.column_types import fitting_types
from fieldhealth.sources.table import Table, is_text

MAX_KEYS = 100  # An object with more keys than this is taken for a map.
_JSON_TYPES = {dict: "object", list: "list", str: "text", bool: "Boolean", int: "numbers", float: "numbers"}
_JSON_TYPES[bytes] = "numbers"  # The reader keeps a number with a fraction as its literal.

Fields = Iterator[tuple[str, str | None]]  # A type of None means that no value shows the type.


@value_class
class Layout:
    types: dict[str, str | None]  # In a text file that lacks its header, the names are the values of a row.
    textual: bool
    nested: dict[str, dict[str, str | None]]  # For each column of objects or lists, the type at each path in it.
    fitting: dict[str, list[ColumnType] | None]  # The types that each column or named field passes for.


def layout_of(table: Table) -> Layout:
    fitting = {name: fitting_types(table, index) for index, name in enumerate(table.names)}
    layout = Layout({}, table.textual, {}, fitting)
    own = {name: index for index, name in enumerate(table.names) if name not in table.fields}
    for name, index in own.items():
        key = f"c{index}"
        dtype = table.schema.get(key, pl.Null())
        layout.types[name] = _type_name(table, index, dtype)
        if index in table.nested:
            texts = table.frame.lazy().select(key).collect()[key].drop_nulls().unique(maintain_order=True)
            layout.nested[name] = dict(JsonShape().add([json.loads(text) for text in texts]).fields(name))
        elif dtype.is_nested() and not table.remote:
            layout.nested[name] = dict(struct_fields(name, dtype))
    return layout


def _type_name(table: Table, index: int, dtype: pl.DataType) -> str | None:
    if table.remote:
        return table.remote.fields[f"c{index}"].native or None
    if index in table.clashes:
        return " and ".join(sorted("text" if is_text(clash) else str(clash) for clash in table.clashes[index]))
    if dtype == pl.Null or index in table.ambiguous:
        return None
    # Where types are inferred, a fraction or a leading zero among whole numbers is no change of type.
    if table.textual and dtype.is_numeric():
        return "numbers"
    if table.textual and dtype.is_temporal():
        return "dates"
    if table.textual and dtype == pl.String:
        only_digits = pl.col(f"c{index}").str.contains(r"^\s*[+-]?[0-9]+\s*$").all()
        return "numbers" if table.frame.lazy().select(only_digits).collect().item() else "text"
    return "text" if is_text(dtype) else str(dtype)


def single_fields(fields: Iterable[tuple[str, str | None]]) -> list[str]:
    """Of a column and what is inside it, the paths that hold one value for each row, such as address.zip."""
    _, *inner = fields
    return [path for path, kind in inner if kind not in ("object", None) and "[]" not in path]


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


class JsonShape:
    """The types of the JSON values at one place, and the shapes of what is inside them."""

    def __init__(self) -> None:
        self._types: set[str] = set()
        self._items: JsonShape | None = None
        self._by_key: dict[str, JsonShape] | None = {}  # A map has none.

    def add(self, values: list[Any]) -> "JsonShape":
        self._types.update(_JSON_TYPES[type(value)] for value in values if value is not None)
        if "list" in self._types:
            items = [item for value in values if isinstance(value, list) for item in value]
            self._items = (self._items or JsonShape()).add(items)
        if self._by_key is None:
            return self
        by_key: dict[str, list[Any]] = {}
        for value in values:
            if isinstance(value, dict):
                for key, item in value.items():
                    by_key.setdefault(key, []).append(item)
        # The keys of a map, such as ids, dates or addresses, are data. They come and go, and must not be stored.
        if len(by_key.keys() | self._by_key) > MAX_KEYS or any(key[:1].isdigit() or "@" in key[1:] for key in by_key):
            self._by_key = None
        else:
            for key, items in by_key.items():
                self._by_key.setdefault(key, JsonShape()).add(items)
        return self

    def fields(self, path: str) -> Fields:
        """Yield the column itself, and then every field that any of its values has."""
        yield path, " and ".join(sorted(self._types)) or None
        if self._items:
            yield from self._items.fields(f"{path}[]")
        if self._by_key is None:
            yield f"{path}.*", None
        for key, shape in (self._by_key or {}).items():
            yield from shape.fields(f"{path}.{key}")
