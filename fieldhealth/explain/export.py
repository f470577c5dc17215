"""All the failing rows of an incident, from the source as it is now."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from fieldhealth.checks import Compare
from fieldhealth.core.errors import Code, ConfigError, SourceError, first_line
from fieldhealth.core.text import as_text, counted, from_json, to_json
from fieldhealth.engines import ROW, ForeignRows, RowFilter
from fieldhealth.explain.differences import rows_that_differ
from fieldhealth.explain.incident_rows import IncidentRows
from fieldhealth.scanning.rows import MonitorRows, typed_by
from fieldhealth.sources import Source
from fieldhealth.sources.table import is_text

ENDINGS = (".csv", ".parquet", ".jsonl", ".json")
_ORIGIN = "\0"  # The column with each row's file and position, so that overlapping windows give a row only once.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def failing_rows(case: IncidentRows, as_written: bool = False) -> tuple[pl.DataFrame, list[str]]:
    """Return the rows, and notes on how they differ from what the scans saw.

    With `as_written`, the values of a text file stay as the file has them.
    """
    if isinstance(case.monitor, Compare):
        return rows_that_differ(case)
    parts, missing, failures = [], [], case.failures()
    if not any(scan.has_rows for scan in failures):
        if findings := failures[-1].findings:
            hint = "Its rows are missing, or it is about the table as a whole."
            message = f"incident {case.incident['id']} has no rows to show: {findings[0].message}"
            raise ConfigError.of(Code.NOT_FOUND, case.source.job.mask.hide(message), hint)
        hint = f"Try: fieldhealth incidents explain {case.incident['id']}"
        raise ConfigError.of(Code.NOT_FOUND, f"no single row is at fault for {case.monitor.title}", hint)
    for scan in failures:
        try:
            parts += [_rows(scope, focus, as_written) for scope, focus in case.filters(scan)]
        except ForeignRows:
            returned = pl.concat([case.scope(it.slot).returned(case.groups) for it in failures], how="diagonal_relaxed")
            return returned, [
                f"these are the rows that the SQL returns, since {case.source.job.table} lacks some of them"
            ]
        except SourceError as error:
            if error.problems[0].code != Code.NO_SOURCE:
                raise
            missing.append(error)
    if not parts:
        raise missing[0]
    # One day's file may hold numbers where another's holds dates. Such a column becomes text, so that neither changes.
    types = Counter(name for name, _ in {(name, str(dtype)) for part in parts for name, dtype in part.schema.items()})
    parts = [pl.DataFrame([col.cast(pl.String) if types[col.name] > 1 else col for col in part]) for part in parts]
    every = pl.concat(parts, how="diagonal")
    notes = [f"left out: {error.problems[0].message}" for error in missing]
    without_rows = [case.source.job.mask.hide(it.message) for it in failures[-1].findings if not it.test]
    notes += [f"this finding has no rows to show: {message}" for message in without_rows]
    if case.windowed and not case.incident["windows"] and len(failures) < case.incident["occurrences"]:
        notes.append(f"only {len(failures):,} of its {case.incident['occurrences']:,} scans are still stored")
    all_were_counted = case.counts_rows and all(scan.results for scan in failures)
    if (
        all_were_counted
        and (total := sum(it["failing"] or 0 for scan in failures for it in scan.results)) != every.height
    ):
        notes.append(f"the scans counted {counted(total, 'failing row')}; the source or the monitor has changed since")
    return every.unique(_ORIGIN, keep="first", maintain_order=True).drop(_ORIGIN), notes


def _rows(scope: MonitorRows, focus: RowFilter, as_written: bool) -> pl.DataFrame:
    table = scope.reader.table
    keys = table.lossless_keys(typed_by(scope.monitor))
    if as_written:
        keys = {name: table.written(key) for name, key in keys.items()}
    rows = pl.concat(scope.reader.failing(focus, list(keys.values())))
    if not table.remote:
        rows = rows.sort(ROW)
    rows = rows.with_columns(pl.selectors.categorical().cast(pl.String))
    origin = pl.struct(ROW, file=pl.lit(table.path)).alias(_ORIGIN)
    return rows.select(origin, *(pl.col(key).alias(name) for name, key in keys.items()))


def write_rows(case: IncidentRows, path: Path) -> tuple[int, list[str]]:
    """Write the failing rows, and return their number and the notes. The file appears complete or not at all."""
    ending = path.suffix.lower()
    if ending not in ENDINGS:
        raise ConfigError.of(Code.VALUE, f"cannot tell a format from {path.name}", f"End it in {', '.join(ENDINGS)}.")
    if any(isinstance(job.data, Source) and job.data.covers(path, job.folder) for job in case.source.context.catalog):
        raise ConfigError.of(Code.CONFLICT, f"{path} would be part of a table's source", "Name a file elsewhere.")
    rows, notes = failing_rows(case, as_written=ending == ".csv")
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            if ending == ".parquet":
                rows.write_parquet(draft)
            elif ending == ".csv":
                _for_spreadsheets(rows).write_csv(draft)
            elif ending == ".jsonl":
                draft.write_text("".join(f"{to_json(row)}\n" for row in _as_records(case, rows)))
            else:
                draft.write_text(f"[{', '.join(map(to_json, _as_records(case, rows)))}]")
            draft.replace(path)
    except (OSError, pl.exceptions.PolarsError) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise ConfigError.of(Code.NO_FILE, f"cannot write {path}", f"{reason}.") from error
    return rows.height, notes


def _as_records(case: IncidentRows, rows: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """A JSON file's objects and lists were read as text, and are parsed again here."""
    nested = set.intersection(*({table.names[at] for at in table.nested} for table in case.source.open_tables))
    for row in rows.iter_rows(named=True):
        yield row | {name: from_json(row[name]) for name in nested if row.get(name)}


def _for_spreadsheets(rows: pl.DataFrame) -> pl.DataFrame:
    """Text that a spreadsheet would run as a formula gets an apostrophe, unless it is a plain number."""

    def guarded(text: pl.Series) -> pl.Series:
        number = text.str.contains(r"^[+-]?[0-9.]+([eE][+-]?[0-9]+)?$")
        return text.zip_with(number.fill_null(True), text.str.replace(_FORMULA, "'${1}"))

    columns = []
    for column, name in zip((each.alias("value") for each in rows), guarded(pl.Series(rows.columns)), strict=True):
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
            spell = to_json if column.dtype.is_nested() else as_text
            column = pl.Series([None if value is None else spell(value) for value in column.to_list()], dtype=pl.String)
        columns.append((guarded(column.cast(pl.String)) if is_text(column.dtype) else column).alias(name))
    return pl.DataFrame(columns)
