"""JSON Lines, and JSON that holds a list of objects. Every record has a say in the columns and their types."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from fieldhealth.errors import Code, Problem, SourceError
from fieldhealth.objects import from_objects
from fieldhealth.sources.decoding import opened, recoded
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import Table, Wanted, reading
from fieldhealth.sources.text_types import Ambiguous, Locale, is_code, typed
from fieldhealth.text import fold, quoted


def read_json(name: str, paths: Sequence[Path], source: Source, wanted: Wanted) -> Table:
    table = Table(name, [], pl.DataFrame(), textual=True)
    files = {path: _records(path, source, table.notes) for path in paths}
    keys = {path: dict.fromkeys(key for record in records for key in record) for path, records in files.items()}
    table.names = list(dict.fromkeys(key for found in keys.values() for key in found))
    columns: dict[str, pl.Series] = {}
    for index in wanted.among(table.names):
        key = table.names[index]
        if lacking := next((path for path in paths if files[path] and key not in keys[path]), None):
            message = f"{lacking.name} has no column {quoted(key)}"
            table.faults[index] = Problem(Code.UNREADABLE, message, "All files of a table need the tested columns.")
        columns |= _column(table, index, [record.get(key) for records in files.values() for record in records], source)
    for path in wanted.hints:  # A field within objects is taken out here, so that it is typed on its own.
        top, *inner = path.split(".")
        key = next((key for key in table.names if fold(key) == fold(top)), "")
        values = [_dig(record, [key, *inner]) for records in files.values() for record in records] if inner else []
        if fold(path) not in map(fold, table.names) and any(value is not _ABSENT for value in values):
            table.names.append(path)
            table.fields.append(path)
            columns |= _column(table, len(table.names) - 1, [None if it is _ABSENT else it for it in values], source)
    if not table.names and not any(files.values()):  # With no record, nothing says that a column is not there.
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
    nested = (dict, list)
    if any(issubclass(kind, nested) for kind in set(map(type, values))):
        table.nested |= {index} if all(it is None or isinstance(it, nested) for it in values) else set()
        values = [json.dumps(it, ensure_ascii=False, sort_keys=True) if isinstance(it, nested) else it for it in values]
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
    """All that stand one after another, however they are laid out."""
    decoder, values, at = json.JSONDecoder(), [], 0
    while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        value, at = decoder.raw_decode(text, at)
        values.append(value)
    return values
