"""Folders named key=value give columns, but never replace one that the files have."""

import re
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from fieldhealth.sources.text_types import typed

_PLAIN = re.compile(r"\w+=[\w.:%-]+")


def scan_partitioned(files: list[Path], schema: pl.Schema | None) -> pl.LazyFrame:
    scan = partial(pl.scan_parquet, files, glob=False, extra_columns="ignore", schema=schema)
    own = scan(hive_partitioning=False)
    paths = [[part for part in file.parent.parts if "=" in part] for file in files]
    if not any(paths):
        return own
    folders = [{unquote(key): unquote(value) for key, value in (part.split("=", 1) for part in path)} for path in paths]
    keys = list(dict.fromkeys(key for folder in folders for key in folder))
    taken = schema or own.collect_schema()
    columns = {key: _column([folder.get(key) for folder in folders]) for key in keys if key not in taken}
    # Polars skips the folders outside a window, but only understands a layout that is the same for every file.
    layouts = {tuple(part.partition("=")[0] if _PLAIN.fullmatch(part) else "" for part in path) for path in paths}
    if layouts == {tuple(columns)}:
        return scan(hive_partitioning=True, hive_schema={key: values.dtype for key, values in columns.items()})
    names = [file.as_posix() for file in files]
    added = {key: pl.col("__file").replace_strict(names, values) for key, values in columns.items()}
    return scan(hive_partitioning=False, include_file_paths="__file").with_columns(**added).drop("__file")


def _column(values: list[str | None]) -> pl.Series:
    """Typed as a CSV column is, so that 007 stays apart from 7. A fraction stays text: 1.10 is not 1.1."""
    text = pl.Series(
        [None if value in ("", "__HIVE_DEFAULT_PARTITION__") else value for value in values], dtype=pl.String
    )
    column = typed(text)
    whole = column.null_count() == text.null_count() and (column.dtype.is_integer() or column.dtype.is_temporal())
    return column if whole else text
