"""Spell the store's values as PostgreSQL reads them, so that each comes back as it would from SQLite."""

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format

# JSON keeps a whole number, a float and the text of a long number apart.
TYPES = {"INTEGER": "bigint", "REAL": "float8", "BOOLEAN": "boolean", "TEXT": "text", "BLOB": "bytea", "NUMBER": "json"}


def as_input(value: Any, kind: str) -> str | None:
    """The text that PostgreSQL reads as this value, in a column of the type that schema.sql calls `kind`."""
    return None if value is None or value != value else _SPELLINGS[kind](value)  # SQLite stores NaN as null too.


def as_array(values: Sequence[Any], kind: str) -> str:
    """The same for many values. Most columns are plain numbers, or a few words that repeat."""
    types = set(map(type, values))
    if kind in ("INTEGER", "REAL", "NUMBER") and types <= {int, float, type(None)}:
        text = ",".join(map(repr, values)).replace("None", "NULL").replace("nan", "NULL")
        if kind != "INTEGER" or float not in types:
            return "{" + (text.replace("inf", "9e999") if kind == "NUMBER" else text) + "}"
    if types <= {str, type(None)}:
        spelled = {value: _element(as_input(value, kind)) for value in set(values)}
        return "{" + ",".join(map(spelled.__getitem__, values)) + "}"
    return "{" + ",".join(_element(as_input(value, kind)) for value in values) + "}"


def _element(text: str | None) -> str:
    return "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _text(value: Any) -> str:
    """PostgreSQL's text cannot hold the character 0. It is escaped with the character 1, which keeps texts in order."""
    if not isinstance(value, str | int | float):
        raise TypeError(f"a value of type {type(value).__name__} cannot be stored as text")
    return str(value).replace("\x01", "\x01\x02").replace("\x00", "\x01\x01")


class TextLoader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return re.sub("\x01(.)", lambda found: chr(ord(found[1]) - 1), text) if "\x01" in text else text


def _integer(value: Any) -> str:
    return str(int(value)) if isinstance(value, int | float) else _text(value)


def _number(value: Any) -> str:
    if isinstance(value, float) and math.isinf(value):
        return "9e999" if value > 0 else "-9e999"
    return json.dumps(int(value) if isinstance(value, bool) else value)


_SPELLINGS: dict[str, Callable[[Any], str]] = {
    "INTEGER": _integer,
    "REAL": lambda value: repr(float(value)),
    "BOOLEAN": lambda value: "t" if value else "f",
    "TEXT": _text,
    "BLOB": lambda value: "\\x" + value.hex(),
    "NUMBER": _number,
}
