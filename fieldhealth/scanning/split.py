"""Split a table into its good rows and a quarantine."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from fieldhealth.checks import Compare, Monitor, Unique
from fieldhealth.core.errors import Code, ConfigError, Problem, ProblemError, ScanError
from fieldhealth.engines import ROW, RowFilter
from fieldhealth.scanning.context import Context
from fieldhealth.scanning.job import Job, as_data
from fieldhealth.scanning.rows import MonitorRows, open_rows, rules_of, typed_by
from fieldhealth.scanning.run import as_catalog, as_monitors
from fieldhealth.scanning.timing import slot_at
from fieldhealth.sources import Source, Table, dialect_of
from fieldhealth.sources.frames import is_a
from fieldhealth.sources.table import reading

FAILED_MONITORS = "failed_monitors"
_TAKEN = Problem(Code.DUPLICATE, f"the data has a column {FAILED_MONITORS} already", "Drop or rename it.")


def split(
    data: Any, monitors: Monitor | Iterable[Monitor], *, table: str = "data", tables: Mapping[str, Any] | None = None
) -> tuple[Any, Any]:
    """The good rows and the bad, in order, as frames of the kind that came in; for a path, as Polars frames.

    A row is bad if a monitor would count it as failing, whatever share its bound allows, or if its value or length
    is beyond a fixed bound. `bad` names those monitors in a last column, `failed_monitors`. Of duplicates the
    first stays good. The data is one batch: no window applies. Raises `ScanError` if a monitor cannot run.
    `table` and `tables` are the names that SQL knows, as in `scan`.
    """
    active = [_for_all_rows(monitor) for monitor in as_monitors(monitors) if monitor.enabled]
    job, context = Job(table, active, as_data(data), batch=True), Context(catalog=as_catalog(tables))
    if isinstance(job.data, pl.LazyFrame):  # It may not give its rows in the same order twice.
        with reading("data"):
            return tuple(part.lazy() for part in split(job.data.collect(), active, table=table, tables=tables))
    try:
        in_database = dialect_of(job.data, job.folder)
        in_file = isinstance(job.data, Source) and not in_database
        # A file is read once with all its columns, both to find the bad rows and to return them.
        source, focused = open_rows(job, context, active, None if in_file else ()), {}
        for monitor in active:
            scope = MonitorRows.of(source, monitor, slot_at(monitor, context.time_in(monitor.zone, source.options)))
            if rules := rules_of(monitor):
                focused[monitor.title] = scope.reader, scope.focus(rules, monitor.listed_groups)
        if in_database:
            return _in_place(source.table(context.now), focused)
        broke = [
            rows.select(ROW, pl.lit(name).alias(FAILED_MONITORS))
            for name, (reader, focus) in focused.items()
            for rows in reader.failing(focus, [])
        ]
        frame = _whole(source.table(context.now), active) if in_file else job.data
    except ProblemError as error:
        raise ScanError(str(error)) from error
    found = pl.concat(broke or [pl.DataFrame(schema={ROW: pl.UInt32, FAILED_MONITORS: pl.String})])
    found = found.sort(ROW, maintain_order=True).group_by(ROW, maintain_order=True).agg(FAILED_MONITORS)
    bad = np.zeros(len(frame), bool)
    bad[found[ROW].to_numpy()] = True
    return _part(frame, bad, found[FAILED_MONITORS])


def _for_all_rows(monitor: Monitor) -> Monitor:
    """The data is the whole table, so `within: table` asks for nothing more. A span has no window to count from."""
    if isinstance(monitor, Compare):
        raise ScanError("split cannot apply compare, since missing rows are in neither part. Scan it instead.")
    if not isinstance(monitor, Unique) or monitor.within == "window":
        return monitor
    if monitor.within != "table":
        raise ScanError(f"split has no window for within: {monitor.within}. Take within out to compare all the rows.")
    return monitor.model_copy(update={"within": "window"})


def _in_place(table: Table, focused: Mapping[str, tuple[Any, RowFilter]]) -> tuple[Any, Any]:
    from fieldhealth.engines.sql import engine

    if FAILED_MONITORS in table:
        raise ConfigError(_TAKEN)
    return engine.split(table, focused, FAILED_MONITORS)


def _whole(table: Table, monitors: Iterable[Monitor]) -> pl.DataFrame:
    if len(table.signatures) > 1:  # A column that only some have would be lost.
        raise ConfigError.of(Code.CONFLICT, "split takes one file or a frame", "Read the files into one frame first.")
    with table.reading():
        keys = table.lossless_keys([name for monitor in monitors for name in typed_by(monitor)])
        return table.frame.lazy().select(pl.col(key).alias(name) for name, key in keys.items()).collect()


def _part(frame: Any, bad: Any, names: pl.Series) -> tuple[Any, Any]:
    arrow = is_a(frame, "pyarrow", "Table", "RecordBatch")
    if FAILED_MONITORS in (frame.column_names if arrow else list(frame.columns)):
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
        return good, rest.append_column(FAILED_MONITORS, pa.array(names.to_list(), pa.list_(pa.string())))
    if isinstance(frame, pl.DataFrame):
        return frame.filter(pl.Series(~bad)), frame.filter(pl.Series(bad)).with_columns(names)
    return frame[~bad], frame[bad].assign(**{FAILED_MONITORS: np.fromiter(names.to_list(), object, len(names))})
