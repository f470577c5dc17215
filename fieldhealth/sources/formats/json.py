"""JSON Lines, and JSON that holds a list of objects. Every record has a say in the columns and their types."""

import json
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

from fieldhealth.core.errors import Code, Problem, SourceError
from fieldhealth.core.objects import from_objects
from fieldhealth.core.text import fold_name, quoted, to_json
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import FilePart, ReadRequest, Table, reading
from fieldhealth.sources.text.decoding import opened, recoded
from fieldhealth.sources.text_types import Ambiguous, Locale, is_code, typed

FLOAT_DIGITS = 15  # A float keeps every number with up to so many digits.


def read_json(name: str, paths: Sequence[Path], source: Source, wanted: ReadRequest) -> Table:
    table = Table(name, [], pl.DataFrame(), textual=True)
    files = [_records(path, source, table.notes) for path in paths]
    keys = [dict.fromkeys(key for record in records for key in record) for records in files]
    table.names = list(dict.fromkeys(key for found in keys for key in found))
    columns: dict[str, pl.Series] = {}
    for index in wanted.among(table.names):
        key = table.names[index]
        columns |= _column(table, index, [record.get(key) for records in files for record in records], source)
    for path in wanted.hints:  # A field within objects is taken out here, so that it is typed on its own.
        top, *inner = path.split(".")
        if not inner or fold_name(path) in map(fold_name, table.names):
            continue
        key = next((key for key in table.names if fold_name(key) == fold_name(top)), "")
        by_file = [[_dig(record, [key, *inner]) for record in records] for records in files]
        having = [found for found, own in zip(keys, by_file, strict=True) if any(it is not _ABSENT for it in own)]
        for found in having:
            found[path] = None
        if having:
            table.names.append(path)
            table.fields.append(path)
            values = [None if value is _ABSENT else value for own in by_file for value in own]
            columns |= _column(table, len(table.names) - 1, values, source)
    table.parts = [FilePart(found, len(records)) for found, records in zip(keys, files, strict=True)]
    if not table.names and not any(files):  # With no record, nothing says that a column is not there.
        table.names = list(wanted.hints) or [""]
        columns = {f"c{index}": pl.Series([], dtype=pl.Null) for index in range(len(table.names))}
    table.frame = pl.DataFrame(columns)
    return table


_ABSENT = object()


def _dig(value: Any, path: list[str]) -> Any:
    for key in path:
        value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def _column(table: Table, index: int, values: list[Any], source: Source) -> dict[str, pl.Series]:
    """Text can be dates, or numbers in quotes. An object or a list is its JSON."""
    nested, kinds = (dict, list), set(map(type, values))
    if bytes in kinds and fold_name(table.names[index]) in map(fold_name, source.text):
        values = [value.decode() if isinstance(value, bytes) else value for value in values]
    elif bytes in kinds:
        values = _with_numbers(values)
    if not kinds.isdisjoint(nested):
        if all(value is None or isinstance(value, nested) for value in values):
            table.nested.add(index)
        values = [_as_json(value) if isinstance(value, nested) else value for value in values]
    column = from_objects(values) if any(value is not None for value in values) else pl.Series(values, dtype=pl.Null)
    if column.dtype != pl.String:
        return {f"c{index}": column} | ({f"t{index}": column.cast(pl.String)} if column.dtype.is_integer() else {})
    text = column.set(column.is_in(list(source.null_values)).fill_null(False), None) if source.null_values else column
    try:
        column = typed(text, Locale(source.decimal, source.date_format))
        table.codes |= {index} if is_code(column, text) else set()
        return {f"c{index}": column, f"t{index}": text}
    except Ambiguous as doubt:
        message = f"the column {quoted(table.names[index])} of {table.name} can be read in two ways"
        table.doubts[index] = Problem(Code.FORMAT, message, str(doubt))
        return {f"c{index}": text}


def _number(literal: bytes) -> float | Decimal:
    """Return a float if it has all the digits of the literal, and otherwise a decimal."""
    number = float(literal)
    if (len(literal) <= FLOAT_DIGITS and 1e-300 < abs(number) < 1e300) or repr(number).encode() == literal:
        return number
    exact = Decimal(literal.decode())
    return number if exact == Decimal(repr(number)) else exact


def _with_numbers(values: list[Any]) -> list[Any]:
    """Some writers give every float 17 digits. Those stay floats, unless two different numbers would become one."""
    values = [_number(value) if isinstance(value, bytes) else value for value in values]
    if Decimal not in set(map(type, values)):
        return values
    decimals = {value for value in values if isinstance(value, Decimal)}
    are_floats = all(number == Decimal(f"{float(number):.17g}") for number in decimals)
    if are_floats and set(map(float, decimals)).isdisjoint(value for value in values if isinstance(value, float)):
        return [float(value) if isinstance(value, Decimal) else value for value in values]
    return values


def _as_json(value: Any) -> str:
    try:
        return _ENCODER.encode(value)
    except TypeError:  # It holds a decimal, which only the slower writer keeps.
        return to_json(_sorted_with_numbers(value))


def _sorted_with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted_with_numbers(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(_sorted_with_numbers, value))
    return _number(value) if isinstance(value, bytes) else value


def _float(value: Any) -> float:
    if isinstance(number := _number(value), Decimal):
        raise TypeError("no float holds this number")
    return number


_ENCODER = json.JSONEncoder(ensure_ascii=False, sort_keys=True, default=_float)


def _records(path: Path, source: Source, notes: list[str]) -> list[dict[str, Any]]:
    with reading(path.name):
        text = None
        if not source.encoding:
            with suppress(UnicodeError), opened(path) as file:
                text = (data := file.read()).decode(json.detect_encoding(data))
        text = recoded(path, source.encoding, notes).decode() if text is None else text
        try:
            records = _values(text)
        except json.JSONDecodeError as error:
            message = f"line {error.lineno} of {path.name} is no JSON, or the file is cut off there"
            raise SourceError.of(Code.RAGGED, message, f"{error.msg}.") from None
    if len(records) == 1 and isinstance(records[0], dict) and path.suffix.lower() == ".json":
        lists = {key: it for key, it in records[0].items() if it and isinstance(it, list) and isinstance(it[0], dict)}
        if len(lists) == 1:
            notes.append(f"read the list {quoted(*lists)} of {path.name}")
            records = [*lists.values()]
    records = records[0] if len(records) == 1 and isinstance(records[0], list) else records
    if odd := next((number for number, record in enumerate(records, 1) if not isinstance(record, dict)), 0):
        raise SourceError.of(Code.FORMAT, f"record {odd} of {path.name} is no object", "Each row must be one.")
    return records


def _values(text: str) -> list[Any]:
    """All that stand one after another, however they are laid out.

    A number with a fraction stays its literal, as bytes, until its column is needed.
    """
    decoder, values, at = json.JSONDecoder(parse_float=str.encode), [], 0
    while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        value, at = decoder.raw_decode(text, at)
        values.append(value)
    return values
