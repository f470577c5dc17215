"""Have Polars read the blocks of a JSON Lines file that are like the records before them.

Polars drops a new key, rounds a long number, changes a value of another type and takes the first of two equal keys.
So it only gets a block in which each line matches a pattern that rules those out.
"""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise, starmap
from typing import Any, NamedTuple

import polars as pl

from fieldhealth.sources.pieces import all_match

# A pattern with more states outgrows the cache of Polars' regular expressions, and is slower than Python's parser.
MAX_STATES = 2_500
_STATES_OF_VALUE, _STATES_OF_NESTED = 40, 500  # Each character of a key adds one more.
_DEEPEST = 6
_PLAIN_KEY = re.compile(r"[\w@][\w @./-]*")

_HEX = "[0-9a-fA-F]"
_ESCAPE = rf'\\(?:["\\/bfnrt]|u(?:[0-9a-cefA-CEF]{_HEX}|[dD][0-7]|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]){_HEX}{{2}})'
_STRING = rf'"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"'
_INTEGER = "0|-?[1-9][0-9]{0,17}"
_FRACTION = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+(?:[eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)"
_SCALAR = f"{_STRING}|{_INTEGER}|{_FRACTION}|true|false|null"
# By the Python types of a wanted key's values, their pattern and their type in Polars.
_KINDS: dict[frozenset[type], tuple[str, pl.DataType]] = {
    frozenset(): ("null", pl.String()),
    frozenset({str}): (_STRING, pl.String()),
    frozenset({bool}): ("true|false", pl.Boolean()),
    frozenset({int}): (_INTEGER, pl.Int64()),
    frozenset({bytes}): (f"{_INTEGER}|{_FRACTION}", pl.Float64()),
    frozenset({int, bytes}): (f"{_INTEGER}|{_FRACTION}", pl.Float64()),
}


class _Layout(NamedTuple):
    values: dict[str, str]  # For each key in its order, the pattern of its values.
    schema: dict[str, pl.DataType]  # It has the wanted keys that have had a value.
    has_nested: bool
    may_split: bool  # The records so far are flat, and have every key.


class RegularLines:
    def __init__(self, is_wanted: Callable[[str], bool]) -> None:
        self._is_wanted = is_wanted
        self._kinds: dict[str, set[type]] = {}
        self._earlier_keys: dict[str, set[str]] = {}
        self._fewest_keys = math.inf
        self._layout: _Layout | None = None
        self._is_hopeless = False

    def learn(self, records: list[dict[str, Any]]) -> None:
        """Widen the pattern to these records, which Python has parsed."""
        if self._is_hopeless or not records:
            return
        for order in set(map(tuple, records)):
            for earlier, key in pairwise(order):
                self._earlier_keys.setdefault(key, set()).add(earlier)
        self._fewest_keys = min(self._fewest_keys, min(map(len, records)))
        keys = dict.fromkeys(chain.from_iterable(records))
        layout = None
        if len(keys) * _STATES_OF_VALUE <= MAX_STATES:
            for key in keys:
                self._kinds.setdefault(key, set()).update({type(record.get(key)) for record in records} - {type(None)})
            with suppress(CycleError):
                layout = self._layout_so_far()
        self._layout, self._is_hopeless = layout, layout is None

    def _layout_so_far(self) -> _Layout | None:
        """Each key may be absent, but they come in one order, so that none comes twice."""
        values, schema, nested_keys = {}, dict[str, pl.DataType](), 0
        for key in TopologicalSorter({key: self._earlier_keys.get(key, ()) for key in self._kinds}).static_order():
            kinds = frozenset(self._kinds[key])
            if not self._is_wanted(key):
                is_nested = not kinds.isdisjoint((dict, list))
                values[key], nested_keys = _nested(_DEEPEST if is_nested else 0), nested_keys + is_nested
            elif kinds in _KINDS and _PLAIN_KEY.fullmatch(key):
                values[key], dtype = _KINDS[kinds]
                schema |= {key: dtype} if kinds else {}
            else:
                return None
        if sum(len(key) + _STATES_OF_VALUE for key in values) + nested_keys * _STATES_OF_NESTED > MAX_STATES:
            return None
        are_full = len(values) == self._fewest_keys and all(map(_PLAIN_KEY.fullmatch, values))
        return _Layout(values, schema, nested_keys > 0, may_split=are_full and bool(schema) and not nested_keys)

    def read(self, block: bytes) -> pl.DataFrame | None:
        """Return the wanted keys, or None if Python has to parse the block. Any thread may call this."""
        if (layout := self._layout) is None or not block.endswith(b"\n"):
            return None
        with suppress(pl.exceptions.PolarsError):
            lines = pl.read_lines(block).to_series()
            rows = _split(block, lines, layout) if layout.may_split else None
            return _parsed(block, lines, layout) if rows is None else rows
        return None


def _parsed(block: bytes, lines: pl.Series, layout: _Layout) -> pl.DataFrame | None:
    members = (rf"(?:{_spellings(key)} *: *(?:{value}|null) *(?:, *|\}}$))?" for key, value in layout.values.items())
    if not (all_match(lines, rf"^\{{ *{''.join(members)}$") and lines.str.ends_with("}").all()):
        return None
    rows = pl.read_ndjson(block, schema=layout.schema or {"none": pl.Null})
    for column in rows.select(pl.selectors.float()):
        number = rf"[{{,] *{_spellings(column.name)} *: *([-0-9][^ ,}}]*)"
        if layout.has_nested and lines.str.count_matches(number).sum() != column.count():
            return None  # An inner object has this key too.
        rows = rows.with_columns(lines.str.extract(number).cast(pl.Binary).alias(column.name))
    return rows


def _split(block: bytes, lines: pl.Series, layout: _Layout) -> pl.DataFrame | None:
    """If each line has every key, and the usual spaces or none, then splitting it at them is quicker than parsing."""
    keys = list(layout.values)
    space = " " if lines[0].startswith(f'{{"{keys[0]}": ') else ""
    members = (f'"{pl.escape_regex(key)}":{space}(?:{value}|null)' for key, value in layout.values.items())
    if not all_match(lines, rf"^\{{{f',{space}'.join(members)}\}}$"):
        return None
    pieces = lines.str.splitn(f',{space}"', len(keys)).struct.rename_fields(keys).struct.unnest()
    if len(keys) > 1 and not pieces[keys[-1]].str.starts_with(f'{keys[-1]}":').all():
        return None  # A string that ends in a comma was split too.
    has_escapes = b"\\" in block

    def values(key: str, dtype: pl.DataType) -> pl.Expr:
        piece = pl.col(key).str.strip_suffix("}") if key == keys[-1] else pl.col(key)
        label = f'{{"{key}":{space}' if key == keys[0] else f'{key}":{space}'
        text = piece.str.strip_prefix(label)
        if dtype == pl.String:
            value = text.str.json_decode(dtype) if has_escapes else text.str.strip_chars('"')
        else:
            value = (
                text == "true"
                if dtype == pl.Boolean
                else text.cast(pl.Binary if dtype.is_float() else dtype, strict=False)
            )
        return pl.when(piece != f"{label}null").then(value)

    return pieces.select(starmap(values, layout.schema.items()))


def _spellings(key: str) -> str:
    """Return a pattern for the key, with or without escapes. Only those can write half of a surrogate pair."""
    spellings = {json.dumps(key), json.dumps(key, ensure_ascii=False).encode(errors="backslashreplace").decode()}
    return f"(?:{'|'.join(map(pl.escape_regex, sorted(spellings)))})"


def _nested(depth: int) -> str:
    """Return a pattern that finds the end of a value. Polars checks the order of what is between the brackets."""
    return rf"{_SCALAR}|[\[{{](?:{_nested(depth - 1)}|[ ,:])*[\]}}]" if depth else _SCALAR
