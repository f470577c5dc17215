"""Folders named key=value give columns, but never replace one that the files have."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.table import FILE
from fieldhealth.sources.text_types import typed

_PLAIN = re.compile(r"\w+=[\w.:%-]+")


class Partitions:
    """`columns` has a value for each file under each key. All files together decide a key's type."""

    def __init__(self, files: Sequence[AnyPath]) -> None:
        self._folders = {file: _folders(file) for file in files}
        pairs = [dict(map(_key_and_value, folders)) for folders in self._folders.values()]
        keys = dict.fromkeys(key for found in pairs for key in found)
        self.columns = {key: _column([found.get(key) for found in pairs]) for key in keys}
        self.paths = [file.as_posix() for file in files]
        self.positions = {file: position for position, file in enumerate(files)}

    def keys_of(self, file: AnyPath) -> list[str]:
        return [_key_and_value(folder)[0] for folder in self._folders[file]]

    def plain_schema(self, files: Sequence[AnyPath], own: Collection[str]) -> pl.Schema | None:
        """Return the keys' types if Polars can read these folders itself, which is faster than `add_to`."""
        keys = list(self.columns)
        for folders in {self._folders[file] for file in files}:
            if [folder.partition("=")[0] for folder in folders] != keys or not all(map(_PLAIN.fullmatch, folders)):
                return None
        if not keys or any(key in own for key in keys):
            return None
        return pl.Schema({key: values.dtype for key, values in self.columns.items()})

    def add_to(self, frame: pl.LazyFrame, files: Sequence[AnyPath], own: Collection[str]) -> pl.LazyFrame:
        """Add the keys that are not among the files' own columns. The frame must have the column FILE."""
        positions = [self.positions[file] for file in files]
        paths = [self.paths[position] for position in positions]
        return frame.with_columns(
            pl.col(FILE).replace_strict(paths, values.gather(positions)).alias(key)
            for key, values in self.columns.items()
            if key not in own
        )


def label(file: AnyPath) -> str:
    """Name a file for a message, with its partitions, since files in different ones often have the same name."""
    return "/".join([*_folders(file), file.name]) if isinstance(file, Path) else str(file)


def _folders(file: AnyPath) -> tuple[str, ...]:
    return tuple(part for part in file.parts[:-1] if "=" in part)


def _key_and_value(folder: str) -> tuple[str, str]:
    key, _, value = folder.partition("=")
    return unquote(key), unquote(value)


def _column(values: list[str | None]) -> pl.Series:
    """Type the values as in a CSV file, so that 007 stays apart from 7. Fractions stay text: 1.10 is not 1.1."""
    text = pl.Series(
        [None if value in ("", "__HIVE_DEFAULT_PARTITION__") else value for value in values], dtype=pl.String
    )
    column = typed(text)
    is_exact = column.null_count() == text.null_count() and (column.dtype.is_integer() or column.dtype.is_temporal())
    return column if is_exact else text
