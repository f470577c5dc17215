"""All the failing rows of an incident, from the source as it is now."""

import os
import tempfile
from pathlib import Path

import polars as pl

from fieldhealth.causes.case import Case
from fieldhealth.engines import ROW
from fieldhealth.errors import Code, ConfigError, cause
from fieldhealth.scanning.rows import AT_FAULT
from fieldhealth.sources import Source
from fieldhealth.sources.table import is_text
from fieldhealth.text import plain, to_json

ENDINGS = (".csv", ".parquet", ".jsonl", ".json")
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def failing_rows(case: Case, as_written: bool = False) -> pl.DataFrame:
    """With `as_written`, a text file's values keep their spelling, and are all text."""
    parts = []
    for slot, rules in case.failures():
        if not rules:
            hint = f"Try: fieldhealth incidents explain {case.incident['id']}"
            raise ConfigError.of(Code.NOT_FOUND, f"no single row is at fault for {case.monitor.title}", hint)
        scope = case.scope(slot)
        keys = scope.keys(None, as_written)
        rows = pl.concat(batch.filter(AT_FAULT) for batch in scope.marked(rules, case.groups, list(keys.values())))
        # The file's position tells a row that two overlapping windows hold from a true twin.
        place = pl.struct(ROW, file=pl.lit(scope.reader.table.path)).alias("\0")
        rows = rows.sort(ROW).with_columns(pl.selectors.categorical().cast(pl.String))
        parts.append(rows.select(place, *(pl.col(key).alias(name) for name, key in keys.items())))
    return pl.concat(parts, how="diagonal_relaxed").unique("\0", keep="first", maintain_order=True).drop("\0")


def write_rows(case: Case, path: Path) -> int:
    """The file appears whole or not at all."""
    ending = path.suffix.lower()
    if ending not in ENDINGS:
        raise ConfigError.of(Code.VALUE, f"cannot tell a format from {path.name}", f"End it in {', '.join(ENDINGS)}.")
    if any(isinstance(job.data, Source) and job.data.covers(path, job.folder) for job in case.plan.request.others):
        raise ConfigError.of(Code.CONFLICT, f"{path} would be part of a table's source", "Name a file elsewhere.")
    rows = failing_rows(case, as_written=ending == ".csv")
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            if ending == ".parquet":
                rows.write_parquet(draft)
            elif ending == ".csv":
                _for_spreadsheets(rows).write_csv(draft)
            else:
                lines = list(map(to_json, rows.iter_rows(named=True)))
                draft.write_text(
                    "".join(f"{line}\n" for line in lines) if ending == ".jsonl" else f"[{', '.join(lines)}]"
                )
            os.replace(draft, path)  # noqa: PTH105
    except (OSError, pl.exceptions.PolarsError) as error:
        reason = getattr(error, "strerror", None) or cause(error)
        raise ConfigError.of(Code.NO_FILE, f"cannot write {path}", f"{reason}.") from error
    return rows.height


def _for_spreadsheets(rows: pl.DataFrame) -> pl.DataFrame:
    """Text that a spreadsheet would run as a formula gets an apostrophe, unless it is a plain number."""

    def guarded(text: pl.Series) -> pl.Series:
        number = text.str.contains(r"^[+-]?[0-9.]+([eE][+-]?[0-9]+)?$")
        return text.zip_with(number.fill_null(True), text.str.replace(_FORMULA, "'${1}"))

    columns = []
    for column, name in zip(rows, guarded(pl.Series(rows.columns)), strict=True):
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
            spell = to_json if column.dtype.is_nested() else plain
            column = pl.Series([None if value is None else spell(value) for value in column.to_list()], dtype=pl.String)
        columns.append((guarded(column.cast(pl.String)) if is_text(column.dtype) else column).alias(name))
    return pl.DataFrame(columns)
