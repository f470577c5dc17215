"""A table's source during one run. It is opened once, with the columns that the monitors need."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

import polars as pl

from fieldhealth.checks import Compare, Monitor, Reference, Schema, Watch
from fieldhealth.core.errors import Code, ConfigError, Problem, ProblemError, SourceError, at_setting
from fieldhealth.core.text import fold_name
from fieldhealth.core.windows import Window, point_of, seconds
from fieldhealth.engines import EarlierRows, OtherTables, Reader, Selection, WindowOfFiles, reader_for, sql_frame
from fieldhealth.metrics import Age, Failing, IsNull
from fieldhealth.scanning.context import Context, RunOptions
from fieldhealth.scanning.job import Job
from fieldhealth.scanning.other_tables import windowed_alongside
from fieldhealth.scanning.task import Measurement, Task, profile_of
from fieldhealth.scanning.timing import Slot, file_dates
from fieldhealth.scanning.within import earlier_days, earlier_start
from fieldhealth.sources import OpenFolders, ReadRequest, Source, Table, Use, VersionedTable, has_fixed_types
from fieldhealth.sql import sandbox

T = TypeVar("T")


class MissingFile(SourceError):
    """A source with a file for each window has none for this window."""


class OpenSource:
    """With `types_only`, no rows will be read. With `shown`, the rows are numbered and have those columns too."""

    def __init__(
        self,
        job: Job,
        context: Context,
        options: RunOptions,
        types_only: bool = False,
        shown: ReadRequest | None = None,
    ) -> None:
        self.job, self.context, self.options, self.types_only = job, context, options, types_only
        self._wanted = _columns_needed(job, options, types_only, shown)
        names_other_tables = any(
            monitor.expressions or isinstance(monitor, Reference | Compare) for monitor in job.monitors
        )
        # Whether each window has its own files: those of this table, or of one that a monitor could name.
        self.by_day = job.dated or (names_other_tables and any(other.dated for other in context.catalog))
        self.opened_at, self.opened_ns = time.perf_counter(), time.time_ns()
        self.notes: dict[str, None] = {}
        self.versioned: VersionedTable | None = None
        # For each compare monitor's name and slot, a function that gives some of the rows that differed.
        self.differing_rows: dict[tuple[str, Slot], Callable[[], pl.DataFrame]] = {}
        self._tables: dict[object, Any] = {}
        self._readers: dict[object, Any] = {}

    @property
    def now(self) -> int:
        """The time that the run is as at, as a point."""
        return point_of(self.context.as_at(self.options) or self.context.now)

    def table(self, day: datetime, window: WindowOfFiles | None = None, use: Use = "rows") -> Table:
        """`window` and `use` choose among the files of a folder. Any other source is one table for all monitors."""
        data = self.job.data.on(day) if self.job.dated else self.job.data
        path = data.path if isinstance(data, Source) else ""
        if path and _cached(self._tables, ("is a folder", path), partial(data.may_be_several, self.job.folder)):
            wanted = replace(self._wanted, window=window, use=use)
            folders: OpenFolders = _cached(self._tables, "listings", dict)
            return _cached(self._tables, (path, window, use), partial(self.read, day, wanted, folders))
        return _cached(self._tables, path, partial(self.read, day))

    def table_for(self, task: Task, use: Use = "rows") -> Table:
        """In a folder, a monitor reads the files of the rows that it compares, and the schema test only the newest."""
        monitor, slot = task.monitor, task.slot
        use = "layout" if isinstance(monitor, Schema) else use
        if monitor.timestamp and slot.window and (monitor.by_window or use == "layout") and not self.job.batch:
            earlier = self._earlier_starts(task) if use == "rows" else ()
            window = Window(min(earlier, default=slot.window.start), slot.window.end)
            return self.table(slot.day, self._files_in(window, monitor, slot.day), use)
        return self.table(slot.day, use=use)

    def read(self, day: datetime, wanted: ReadRequest | None = None, folders: OpenFolders | None = None) -> Table:
        """Open the table without keeping it."""
        try:
            table = self.job.read(wanted or self._wanted, day, folders)
        except SourceError as error:
            if self.job.dated and error.problems[0].code == Code.NO_SOURCE:
                raise MissingFile(*error.problems) from None
            raise
        self.notes.update(dict.fromkeys(table.notes))
        self.versioned = table.versioned
        return table

    @property
    def open_tables(self) -> list[Table]:
        return [table for table in self._tables.values() if isinstance(table, Table)]

    def release_day(self) -> None:
        """Let go of one day's files, so that those of all days are never in memory at once."""
        self._readers.clear()
        if self.job.dated:
            self._tables.clear()

    def close(self) -> None:
        """The readers refer back to this object, so without this their rows would wait for the garbage collector."""
        self._readers.clear()
        self._tables.clear()

    def others(self, day: datetime) -> OtherTables:
        tables = {job.table.lower(): partial(job.read, day=day) for job in (*self.context.catalog, self.job)}
        return OtherTables(tables, partial(self._frames, day))

    def reader_for(self, task: Task) -> Reader:
        """Check the task's monitor against the table, and return the reader of its rows. Tasks share readers."""
        monitor, table = task.monitor, self.table_for(task)
        for name, need in monitor.kept_inputs():
            table.column(name, need)
        if table.vanished:
            self._refuse_vanished_columns(task, table)
        for name in monitor.grouping:
            with at_setting("group_by"):
                table.column(name, "group")
        span = None
        if monitor.timestamp and monitor.by_window and task.slot.window and not self.job.batch:
            span = monitor.timestamp, task.slot.window
        window = task.slot.window if span or self.job.dated or self.job.batch else None
        measures_age = isinstance(task.measures[0].metric, Age)
        selection = Selection(
            span,
            monitor.where,
            monitor.zone,
            cuts=tuple(window.start for window in task.windows[1:]),
            timeout=seconds(str(monitor.timeout)),
            now=self.context.time_in(monitor.zone, self.options) if measures_age else None,
            query=monitor.expressions.get("sql"),
            earlier=self._earlier_rows(task, table),
            alongside=tuple(windowed_alongside(monitor, window, self.job.table, self.context)) if window else (),
        )
        reader = self._reader(table, selection, task.slot.day)
        if isinstance(reader.timestamp_type, pl.Date) and monitor.period and (monitor.hours or 0) < 24:
            message = "the timestamp holds dates, which cannot be cut into windows shorter than a day"
            raise ConfigError.of(Code.COLUMN_TYPE, message, "Use a daily schedule, or a column with times.")
        return reader

    def newest_row(self, monitor: Monitor, limit: datetime) -> datetime | None:
        """The time of the last row or file before `limit`."""
        if self.job.dated:
            days = file_dates(monitor, limit, hourly="%H" in self.job.data.path)
            newest: datetime | None = self.job.data.newest(days, self.job.folder)
            return newest
        if not monitor.timestamp or not (monitor.period or monitor.span):
            return None
        ever = Window(limit - timedelta(days=365_000), limit)
        table = self.table(limit, self._files_in(ever, monitor, limit), "newest rows")
        return self._reader(table, Selection((monitor.timestamp, ever), None, monitor.zone), limit).timestamp_at("max")

    def failed(self, task: Task, error: ProblemError) -> Measurement:
        """A day's file that has not come is `no_data`. Any other error is the task's problem."""
        if isinstance(error, MissingFile):
            return Measurement(task, why_empty=self.context.redact(error.problems[0].message, False))
        return Measurement(task, problem=self.problem(error, task.monitor))

    def problem(self, error: ProblemError, monitor: Monitor) -> Problem:
        """The error as a result shows it: without secrets, and with the line of the setting at fault."""
        problem = error.problems[0].redacted(self.context.redact)
        default_key = "source" if problem.code.is_about_source else "column"
        key = str(problem.keys[0]) if problem.keys else default_key
        return replace(problem, place=problem.place or self.job.place(monitor.title, key))

    def report_progress(self, rows: int) -> None:
        self.context.progress(self.job.table, rows)

    def _reader(self, table: Table, selection: Selection, day: datetime) -> Reader:
        key = id(table), selection, self.by_day and day
        return _cached(self._readers, key, lambda: reader_for(table, selection, self.others(day)))

    def _earlier_starts(self, task: Task) -> tuple[datetime, ...]:
        return tuple(filter(None, (earlier_start(self.job, task.monitor, slot) for slot in task.slots)))

    def _earlier_rows(self, task: Task, table: Table) -> EarlierRows | None:
        if not (starts := self._earlier_starts(task)):
            return None
        if table.remote and self.job.dated:
            if isinstance(task.monitor, Watch):
                return None
            hint = "Keep the days in one table with a timestamp, or in files such as Parquet."
            raise ConfigError.of(Code.CONFLICT, "within cannot compare a database for each day", hint, ("within",))
        wanted = _columns_needed(self.job.with_monitors([task.monitor]), self.options, False, ReadRequest(()))
        days = earlier_days(self.job, task.monitor, task.slot)
        return EarlierRows(starts, tuple(days), partial(self.job.read, replace(wanted, numbered=False)))

    def _files_in(self, window: Window, monitor: Monitor, day: datetime) -> WindowOfFiles:
        assert monitor.timestamp
        timeout = seconds(str(monitor.timeout))
        return WindowOfFiles(monitor.timestamp, window, monitor.zone, timeout, partial(self._frames, day))

    def _frames(self, day: datetime, mentions: sandbox.Mentions) -> dict[str, pl.DataFrame]:
        read = partial(tables_named, mentions, [*self.context.catalog, self.job], day, self.types_only)
        return _cached(self._readers, (mentions, self.by_day and day), read)

    def _refuse_vanished_columns(self, task: Task, table: Table) -> None:
        """Only the null test counts the rows of files that lack a column. Any other would skip them, and pass."""
        counted = {it.rule.column for it in task.metrics if isinstance(it, Failing) and isinstance(it.rule, IsNull)}
        names = {name for name, _ in task.monitor.kept_inputs()} - counted
        for key, text in task.monitor.expressions.items():
            with at_setting(key):
                names.update(sandbox.check(key, text, self.job.table).columns or ())
        for name in sorted(names):
            if problem := table.vanished.get(fold_name(name)):
                raise SourceError(problem)


def _cached(cache: dict[object, Any], key: object, make: Callable[[], T]) -> T:
    """A failure is cached too, so that a broken file is not read again for each monitor."""
    if key not in cache:
        try:
            cache[key] = make()
        except ProblemError as error:
            cache[key] = error
    made: T = cache[key]
    if isinstance(made, ProblemError):
        raise made.with_traceback(None)
    return made


def _columns_needed(job: Job, options: RunOptions, types_only: bool, shown: ReadRequest | None) -> ReadRequest:
    names = set(shown.names or ()) if shown else set()
    needs_all = shown is not None and shown.names is None
    runs_sql = False
    # A database with fixed types describes all its columns anyway, so its SQL need not be parsed for their names.
    parses_sql = bool(shown) or not has_fixed_types(job.data, job.folder)
    for monitor in job.monitors:
        needs_all |= isinstance(monitor, Schema | Watch)
        names.update(name for name, _ in monitor.kept_inputs())
        names.update(monitor.expected if isinstance(monitor, Schema) else monitor.grouping)
        if isinstance(monitor, Compare):
            names.update(monitor.key, monitor.columns or (), monitor.renamed)
            needs_all |= monitor.columns is None
        if types_only:
            names.update(monitor.key)
        has_window = monitor.by_window and (monitor.period or monitor.span or options.window or shown)
        if isinstance(monitor.timestamp, str) and (has_window or types_only):
            names.add(monitor.timestamp)
        expressions = list(monitor.expressions.items())
        if profile := profile_of(monitor):
            names.update(profile.inputs)
            if isinstance(profile.timestamp, str):
                names.add(profile.timestamp)
            needs_all |= profile.columns is None or any(metric.aggregate for metric in profile.metrics)
            expressions += [*profile.expressions.items(), *(("slice", text) for text in profile.slices)]
        runs_sql |= bool(expressions or profile)
        needs_all |= bool(expressions) and not parses_sql
        for key, text in expressions if parses_sql else ():
            with suppress(ProblemError):  # The monitor reports it when it is measured.
                mentioned = sandbox.check(key, text, job.table).columns
                names.update(mentioned or ())
                needs_all |= mentioned is None
    json_fields = any(isinstance(monitor, Watch) for monitor in job.monitors)
    return ReadRequest(
        None if needs_all else names,
        types_only,
        names,
        sql=runs_sql and not shown,
        numbered=bool(shown),
        json_fields=json_fields,
    )


def tables_named(
    mentions: sandbox.Mentions, jobs: Sequence[Job], day: datetime, types_only: bool = False
) -> dict[str, pl.DataFrame]:
    """The tables that some SQL names, with the columns that it names. Of two jobs with one name, the later counts."""
    by_name = {job.table.lower(): job for job in jobs}
    frames = {}
    for name in mentions.tables & by_name.keys():
        table = by_name[name].read(ReadRequest(mentions.columns, types_only), day)
        with table.reading():
            frames[name] = sql_frame(table, table.schema.to_frame() if types_only else None, mentions)
    return frames
