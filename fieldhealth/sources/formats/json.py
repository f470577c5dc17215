"""JSON Lines, and JSON that holds a list of objects. All records count for the columns and their types."""

import json
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.objects import from_objects
from fieldhealth.core.text import fold_name, quoted, to_json
from fieldhealth.sources.formats.registry import FileFormat
from fieldhealth.sources.layout import json_fields, single_fields
from fieldhealth.sources.request import FileSet, ReadOptions
from fieldhealth.sources.table import Table, reading
from fieldhealth.sources.text.decoding import opened, recoded
from fieldhealth.sources.text.files import FilePart, TextFiles
from fieldhealth.sources.text_types import Ambiguous, Locale, is_code, typed

FLOAT_DIGITS = 15  # A float keeps every number with up to this many digits.
_ABSENT = object()


def _read(files: FileSet, paths: Sequence[Path]) -> tuple[Table, list[FilePart]]:
    table = Table(files.table, [], pl.DataFrame(), textual=True)
    options, wanted = files.options, files.wanted
    by_file = [_records(path, options.encoding, table.notes) for path in paths]
    names_by_file = [dict.fromkeys(key for record in records for key in record) for records in by_file]
    table.names = list(dict.fromkeys(name for names in names_by_file for name in names))
    columns: dict[str, pl.Series] = {}
    paths_inside = list(wanted.hints)
    for index in wanted.among(table.names):
        key = table.names[index]
        cells = [record.get(key) for records in by_file for record in records]
        columns |= _column(table, index, cells, options)
        if wanted.json_fields and index in table.nested:
            paths_inside += single_fields(json_fields(key, cells))
    for path in paths_inside:  # A field of an object is taken out here, so that it is typed on its own.
        top, *inner = path.split(".")
        if not inner or fold_name(path) in map(fold_name, table.names):
            continue
        key = next((key for key in table.names if fold_name(key) == fold_name(top)), "")
        values: list[Any] = []
        for records, names in zip(by_file, names_by_file, strict=True):
            found = [_dig(record, [key, *inner]) for record in records]
            if any(value is not _ABSENT for value in found):
                names[path] = None
            values += (None if value is _ABSENT else value for value in found)
        if any(path in names for names in names_by_file):
            table.names.append(path)
            table.fields.append(path)
            columns |= _column(table, len(table.names) - 1, values, options)
    if not any(by_file):  # Without a record, nothing shows that a column is missing.
        table.names = list(wanted.hints) or [""]
        columns = {f"c{index}": pl.Series([], dtype=pl.Null) for index in range(len(table.names))}
    table.frame = pl.DataFrame(columns)
    return table, [FilePart(names, len(records)) for names, records in zip(names_by_file, by_file, strict=True)]


def _dig(value: Any, path: list[str]) -> Any:
    for key in path:
        value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def _column(table: Table, index: int, values: list[Any], options: ReadOptions) -> dict[str, pl.Series]:
    """Strings may turn out to be dates or numbers. An object or a list becomes its JSON text."""
    nested, kinds = (dict, list), set(map(type, values))
    if bytes in kinds and fold_name(table.names[index]) in map(fold_name, options.text):
        values = [value.decode() if isinstance(value, bytes) else value for value in values]
    elif bytes in kinds:
        values = _with_numbers(values)
    if not kinds.isdisjoint(nested):
        if all(value is None or isinstance(value, nested) for value in values):
            table.nested.add(index)
        values = [_as_json(value) if isinstance(value, nested) else value for value in values]
    column = from_objects(values) if any(value is not None for value in values) else pl.Series(values, dtype=pl.Null)
    if column.dtype.is_integer():
        return {f"c{index}": column, f"t{index}": column.cast(pl.String)}
    if column.dtype != pl.String:
        return {f"c{index}": column}
    text = column
    if options.null_values:
        text = text.set(text.is_in(list(options.null_values)).fill_null(False), None)
    try:
        column = typed(text, Locale(options.decimal, options.date_format))
    except Ambiguous as doubt:
        table.ambiguous[index] = doubt.problem(table.names[index], table.name)
        return {f"c{index}": text}
    if is_code(column, text):
        table.codes.add(index)
    return {f"c{index}": column, f"t{index}": text}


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


def _text(path: Path, encoding: str | None, notes: list[str]) -> str:
    if not encoding:
        with suppress(UnicodeError), opened(path) as file:
            data = file.read()
            return data.decode(json.detect_encoding(data))
    return recoded(path, encoding, notes).decode()


def _records(path: Path, encoding: str | None, notes: list[str]) -> list[dict[str, Any]]:
    with reading(path.name):
        try:
            records = _values(_text(path, encoding, notes))
        except json.JSONDecodeError as error:
            message = f"line {error.lineno} of {path.name} is no JSON, or the file is cut off there"
            raise SourceError.of(Code.RAGGED, message, f"{error.msg}.") from None
    if len(records) == 1 and isinstance(records[0], dict) and path.suffix.lower() == ".json":
        lists = [
            key for key, value in records[0].items() if value and isinstance(value, list) and isinstance(value[0], dict)
        ]
        if len(lists) == 1:
            notes.append(f"read the list {quoted(lists[0])} of {path.name}")
            records = [records[0][lists[0]]]
    if len(records) == 1 and isinstance(records[0], list):
        records = records[0]
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise SourceError.of(Code.FORMAT, f"record {number} of {path.name} is no object", "Each row must be one.")
    return records


def _values(text: str) -> list[Any]:
    """Parse JSON values that follow one another, on one line each or not.

    A number with a fraction stays its literal, as bytes, until its column is needed.
    """
    decoder = json.JSONDecoder(parse_float=str.encode)
    values = []
    end = 0
    while (end := json.decoder.WHITESPACE.match(text, end).end()) < len(text):  # type: ignore[attr-defined]
        value, end = decoder.raw_decode(text, end)
        values.append(value)
    return values


_ENDINGS = (".json", ".json.gz", ".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz")
FORMAT = FileFormat("json", _ENDINGS, (b"{", b"["), partial(TextFiles, _read))
