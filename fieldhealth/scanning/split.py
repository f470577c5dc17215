"""Part a table into its good rows and a quarantine."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from fieldhealth.checks import Monitor
from fieldhealth.engines import ROW, Focus
from fieldhealth.errors import Code, ConfigError, Problem, ProblemError, ScanError
from fieldhealth.scanning.job import Job, Request, as_data
from fieldhealth.scanning.rows import Scope, plan_for, rules_of, typed_by
from fieldhealth.scanning.run import as_monitors, as_others
from fieldhealth.sources import Source, Table, dialect_of
from fieldhealth.sources.frames import is_a
from fieldhealth.sources.table import reading

BROKE = "failed_monitors"
_TAKEN = Problem(Code.DUPLICATE, f"the data has a column {BROKE} already", "Drop or rename it.")


def split(
    data: Any, monitors: Monitor | Iterable[Monitor], *, table: str = "data", tables: Mapping[str, Any] | None = None
) -> tuple[Any, Any]:
    """The good rows and the bad, in order, as frames of the kind that came in; for a path, as Polars frames.

    A row is bad if a monitor would count it as failing, whatever share its bound allows, or if its value or length
    is beyond a fixed bound. `bad` names those monitors in a last column, `failed_monitors`. Of duplicates the
    first stays good. The data is one batch: no window applies. Raises `ScanError` if a monitor cannot run.
    `table` and `tables` are the names that SQL knows, as in `scan`.
    """
    active = [monitor for monitor in as_monitors(monitors) if monitor.enabled]
    job, request = Job(table, active, as_data(data), batch=True), Request(others=as_others(tables))
    if isinstance(job.data, pl.LazyFrame):  # It may not give its rows in the same order twice.
        with reading("data"):
            return tuple(part.lazy() for part in split(job.data.collect(), active, table=table, tables=tables))
    try:
        in_database = dialect_of(job.data, job.folder)
        in_file = isinstance(job.data, Source) and not in_database  # One read serves the marks and the parts.
        plan, broke = plan_for(job, request, active, None if in_file else ()), list[pl.DataFrame]()
        scopes = {task.title: Scope.of(plan, task.monitor, task.slot) for task in plan.tasks}
        focused = {
            title: (it.reader, it.focus(rules_of(it.monitor), it.monitor.listed)) for title, it in scopes.items()
        }
        focused = {title: pair for title, pair in focused.items() if pair[1].rules}
        if in_database:
            return _in_place(plan.table(request.now), focused)
        for title, (reader, focus) in focused.items():
            broke += (rows.select(ROW, pl.lit(title).alias(BROKE)) for rows in reader.failing(focus, []))
        frame = _whole(plan.table(request.now), active) if in_file else job.data
    except ProblemError as error:
        raise ScanError(str(error)) from error
    found = pl.concat(broke or [pl.DataFrame(schema={ROW: pl.UInt32, BROKE: pl.String})])
    found = found.sort(ROW, maintain_order=True).group_by(ROW, maintain_order=True).agg(BROKE)
    bad = np.zeros(len(frame), bool)
    bad[found[ROW].to_numpy()] = True
    return _part(frame, bad, found[BROKE])


def _in_place(table: Table, focused: Mapping[str, tuple[Any, Focus]]) -> tuple[Any, Any]:
    from fieldhealth.engines.statements import engine

    if BROKE in table:
        raise ConfigError(_TAKEN)
    return engine.split(table, focused, BROKE)


def _whole(table: Table, monitors: Iterable[Monitor]) -> pl.DataFrame:
    if len(table.signatures) > 1:  # A column that only some have would be lost.
        raise ConfigError.of(Code.CONFLICT, "split takes one file or a frame", "Read the files into one frame first.")
    with table.reading():
        keys = table.faithful([name for monitor in monitors for name in typed_by(monitor)])
        return table.frame.lazy().select(pl.col(key).alias(name) for name, key in keys.items()).collect()


def _part(frame: Any, bad: Any, names: pl.Series) -> tuple[Any, Any]:
    arrow = is_a(frame, "pyarrow", "Table", "RecordBatch")
    if BROKE in (frame.column_names if arrow else list(frame.columns)):
        raise ConfigError(_TAKEN)
    if arrow:
        import pyarrow as pa

        def filtered(column: Any, mask: Any) -> Any:
            try:
                return column.filter(mask)
            except pa.ArrowNotImplementedError:  # Arrow cannot filter its view types.
                return pl.Series(column).filter(pl.Series(mask)).to_arrow(compat_level=pl.CompatLevel.newest())

        good, rest = (
            frame.from_arrays([filtered(it, mask) for it in frame.columns], schema=frame.schema) for mask in (~bad, bad)
        )
        return good, rest.append_column(BROKE, pa.array(names.to_list(), pa.list_(pa.string())))
    if isinstance(frame, pl.DataFrame):
        return frame.filter(pl.Series(~bad)), frame.filter(pl.Series(bad)).with_columns(names)
    return frame[~bad], frame[bad].assign(**{BROKE: np.fromiter(names.to_list(), object, len(names))})
