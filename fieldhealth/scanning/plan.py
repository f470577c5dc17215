"""One plan for a table: which window each monitor is about, and which monitors share a pass over the rows."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Self, TypeVar

import polars as pl

from fieldhealth import sql
from fieldhealth.checks import Monitor
from fieldhealth.engines import Others, Reader, Selection, WindowOfFiles, reader_for, sql_frame, stamps
from fieldhealth.errors import Code, ConfigError, Problem, ProblemError, SourceError, about
from fieldhealth.metrics import Age, Columns, Failing, IsNull, Metric
from fieldhealth.scanning import profiled
from fieldhealth.scanning.job import Job, Request, identities
from fieldhealth.scanning.task import Task
from fieldhealth.scanning.timing import Slot, going_back, slot
from fieldhealth.sources import Source, Table, Use, Wanted
from fieldhealth.sources.delta_log import Log
from fieldhealth.store import Filing
from fieldhealth.text import count, fold
from fieldhealth.windows import Window, parse_moment, seconds

T = TypeVar("T")


class Plan:
    """`bind` checks each monitor against the table; `execute` then reads the rows."""

    def __init__(self, job: Job, request: Request, types_only: bool = False, shown: Wanted | None = None) -> None:
        """With `shown`, the rows are numbered and have those columns too."""
        self.job, self.request, self.types_only, self.shown = job, request, types_only, shown
        self._clock = time.perf_counter()
        # Each window has its own files, or those of a table that a monitor could name.
        dated = any(other.dated for other in request.others)
        self.by_day = job.dated or any(
            dated and (each.expressions or each.test == "reference") for each in job.monitors
        )
        self.notes: dict[str, None] = {}
        self.passes: dict[Reader, list[Task]] = {}
        self.profiled: list[Task] = []
        self.delta: tuple[Log, int] | None = None  # With the version that was read.
        self._done: dict[object, Any] = {}
        self.tasks = [Task(monitor, monitor.measures(), self._slot(monitor, None)) for monitor in job.monitors]
        for task in self.tasks if request.at == "latest" else ():
            with self.guarding([task]):
                task.slot = self._slot(task.monitor, self._newest)

    def bind(self, tasks: Sequence[Task] | None = None) -> Self:
        for task in self.tasks if tasks is None else tasks:
            if not task.problem:
                with self.guarding([task]):
                    self._bind(task)
        return self

    def spread(self, monitors: Sequence[Monitor], windows: Sequence[Window]) -> list[list[Task]]:
        """Each monitor's tasks for these consecutive windows: one, unless each window has its own files or query."""
        found: list[list[Task]] = [[] for _ in monitors]
        apart = [self.by_day or "sql" in monitor.expressions for monitor in monitors]
        for single, parts in [*((True, [window]) for window in windows if any(apart)), (False, windows)]:
            whole = Slot(parts[-1].end, Window(parts[0].start, parts[-1].end))
            for tasks, monitor, own in zip(found, monitors, apart, strict=True):
                if own == single:
                    tasks.append(Task(monitor, monitor.measures(), whole, windows=parts))
                    self.bind(tasks[-1:])
            if self.by_day:
                self._pass_over()  # Else all the files would be in memory at once.
        return found

    def lap(self) -> float:
        """The seconds since it was made, or last asked."""
        before, self._clock = self._clock, time.perf_counter()
        return self._clock - before

    def filing(self, task: Task) -> Filing:
        windowed = task.monitor.windowed or (self.job.dated and task.monitor.by_window)
        return Filing(task.slot.at, task.slot.window, *identities(self.job.table, task.monitor), windowed)

    def execute(self) -> None:
        """A profile comes first, while the table is at hand, and once all its windows are known."""
        tasks, self.profiled = self.profiled, []
        if tasks and (profile := profiled.profile_of(tasks[0])):
            with self.guarding(tasks):
                profiled.fill(self, tasks, profile)
        self._pass_over()

    def told(self) -> list[str]:
        return [note if note.startswith("made a new") else f"{self.job.table}: {note}" for note in self.notes]

    def advance(self, rows: int) -> None:
        self.request.progress(self.job.table, rows)

    def _pass_over(self) -> None:
        for reader, tasks in self.passes.items():
            with self.guarding(tasks):
                self._run(reader, tasks)
            self.notes.update(dict.fromkeys(reader.table.notes))  # Measuring may have added some.
        # The readers refer back to the plan; without this, their rows would wait for the garbage collector.
        self.passes.clear()
        self._done.clear()

    def _bind(self, task: Task) -> None:
        profile = profiled.profile_of(task)
        if profile and not self.types_only:
            self.profiled.append(task)
            return
        try:
            table = self.table(task.slot.day) if profile else self._table_of(task)
        except SourceError as error:
            if not (self.job.dated and error.problems[0].code == Code.NO_SOURCE):
                raise
            task.why_empty = self.request.redact(error.problems[0].message, False)
            return
        if profile:
            profiled.try_out(self, task, profile)
            return
        task.uneven = table.uneven
        for name, need in task.inputs:
            table.column(name, need)
        self._refuse_vanished(task, table)
        with about("group_by"):
            for name in task.monitor.grouping:
                table.column(name, "group")
        with about("key"):
            for name in task.monitor.key if self.types_only else ():
                table.column(name)
        if self.types_only and isinstance(task.monitor.timestamp, str):
            with about("timestamp"):
                table.column(task.monitor.timestamp, "time")
        monitor, window = task.monitor, task.slot.window
        span = (
            (monitor.timestamp, window)
            if monitor.timestamp and monitor.by_window and window and not self.job.batch
            else None
        )
        cuts = tuple(part.start for part in task.windows[1:])
        at, aging = self.request.at, isinstance(task.measures[0].metric, Age)
        now = (self.request.now if at in (None, "latest") else parse_moment(at, monitor.zone)) if aging else None
        own = (seconds(str(monitor.timeout)), now, monitor.expressions.get("sql"))
        reader = self._reader(table, Selection(span, monitor.where, monitor.zone, cuts, *own), task.slot.day)
        if isinstance(reader.stamp_type, pl.Date) and monitor.period and (monitor.hours or 0) < 24:
            message = "the timestamp holds dates, which cannot be cut into windows shorter than a day"
            raise ConfigError.of(Code.COLUMN_TYPE, message, "Use a daily schedule, or a column with times.")
        if self.types_only:
            reader.try_out(task.measures[0].metric, monitor.grouping)
        self.passes.setdefault(reader, []).append(task)
        task.reader = reader if self.shown else None
        if span:
            parts = task.windows or [span[1]]
            task.blind = [stamps.is_blind(reader.stamp_type, part, monitor.zone) for part in parts]

    def _table_of(self, task: Task) -> Table:
        """Of a folder, a monitor reads the files of its window, and the schema test only the newest of those."""
        monitor, window, day = task.monitor, task.slot.window, task.slot.day
        use: Use = "layout" if Columns() in task.metrics else "rows"
        if monitor.timestamp and window and (monitor.by_window or use == "layout") and not self.job.batch:
            return self.table(day, self._file_window(monitor, window, day), use)
        return self.table(day, use=use)

    def _file_window(self, monitor: Monitor, window: Window, day: datetime) -> WindowOfFiles:
        assert monitor.timestamp
        timeout = seconds(str(monitor.timeout))
        return WindowOfFiles(monitor.timestamp, window, monitor.zone, timeout, partial(self._catalog, day))

    def _refuse_vanished(self, task: Task, table: Table) -> None:
        """Only the null test counts the rows of files that lack a column. Any other would skip them, and pass."""
        if not table.vanished:
            return
        counted = {it.rule.column for it in task.metrics if isinstance(it, Failing) and isinstance(it.rule, IsNull)}
        names = {name for name, _ in task.inputs} - counted
        for key, text in task.monitor.expressions.items():
            with about(key):
                names.update(sql.check(key, text, self.job.table).columns or ())
        for name in sorted(names):
            if problem := table.vanished.get(fold(name)):
                raise SourceError(problem)

    def _run(self, reader: Reader, tasks: Sequence[Task]) -> None:
        wanted: dict[tuple[str, ...], dict[Metric, None]] = {}
        for task in tasks:
            wanted.setdefault(task.monitor.grouping, {}).update(dict.fromkeys(task.metrics))
        try:
            found = reader.measure(wanted, self.advance)
        except ProblemError as error:
            if len(tasks) == 1 or error.problems[0].code in (Code.SQL, Code.CONNECTION):
                raise
            # A damaged column or too many groups is the fault of some monitors only: halve to find them.
            for half in (tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :]):
                with self.guarding(half):
                    self._run(reader, half)
            return
        for task in tasks:
            task.take(measured := found[task.monitor.grouping])
        if measured.undated:
            self.notes[f"{count(measured.undated, 'row')} with a null timestamp fell in no window"] = None

    @contextmanager
    def guarding(self, tasks: Sequence[Task]) -> Iterator[None]:
        """One broken monitor never sinks the others."""
        try:
            yield
        except ProblemError as error:
            problem = error.problems[0].redacted(self.request.redact)
            for task in tasks:
                place = problem.place or self.job.place(task.title, _blamed(problem))
                task.problem = replace(problem, place=place)

    def _once(self, key: object, make: Callable[[], T]) -> T:
        """Remember a failure too, so that a broken file is not read again for each monitor."""
        if key not in self._done:
            try:
                self._done[key] = make()
            except ProblemError as error:
                self._done[key] = error
        made: T = self._done[key]
        if isinstance(made, ProblemError):
            raise made.with_traceback(None)
        return made

    def _slot(self, monitor: Monitor, newest: Callable[[Monitor, datetime], datetime | None] | None) -> Slot:
        key = (monitor.timestamp, monitor.period, monitor.span, monitor.delay, monitor.timezone, newest)
        return self._once(key, lambda: slot(monitor, self.request, newest))

    def _newest(self, monitor: Monitor, limit: datetime) -> datetime | None:
        if self.job.dated:
            source: Source = self.job.data
            return source.newest(going_back(monitor, limit, hourly="%H" in source.path), self.job.folder)
        if not monitor.timestamp or not (monitor.period or monitor.span):
            return None
        ever = Window(limit - timedelta(days=365_000), limit)
        selection = Selection((monitor.timestamp, ever), None, monitor.zone)
        table = self.table(limit, self._file_window(monitor, ever, limit), "newest rows")
        return self._reader(table, selection, limit).stamp_at("max")

    def _reader(self, table: Table, selection: Selection, day: datetime) -> Reader:
        key = (id(table), selection, self.by_day and day)
        return self._once(key, lambda: reader_for(table, selection, self.others(day)))

    def table(self, day: datetime, window: WindowOfFiles | None = None, use: Use = "rows") -> Table:
        """`window` and `use` choose among the files of a folder. Any other source is one table for all monitors."""
        source = self.job.data.on(day) if self.job.dated else self.job.data
        path = source.path if self.job.dated else "table"
        if isinstance(source, Source) and self._once(("several", path), lambda: source.may_be_several(self.job.folder)):
            folders: dict[str, Any] = self._once("folders", dict)
            return self._once(
                (path, window, use),
                lambda: self._read(replace(self._wanted(), window=window, use=use, folders=folders), day),
            )
        return self._once(path, partial(self.read, day))

    @property
    def tables(self) -> list[Table]:
        """Those that are open."""
        return [it for it in self._done.values() if isinstance(it, Table)]

    def read(self, day: datetime) -> Table:
        return self._read(self._wanted(), day)

    def _read(self, wanted: Wanted, day: datetime) -> Table:
        table = self.job.read(wanted, day)
        self.notes.update(dict.fromkeys(table.notes))
        self.delta = (table.log, table.version or 0) if table.log else None
        return table

    def _wanted(self) -> Wanted:
        names, every = set((self.shown and self.shown.names) or ()), bool(self.shown and self.shown.names is None)
        for task in self.tasks:
            monitor, every = task.monitor, every or Columns() in task.metrics
            names.update((name for name, _ in task.inputs), monitor.grouping, monitor.key if self.types_only else ())
            if isinstance(monitor.timestamp, str) and ((task.slot.window and monitor.by_window) or self.types_only):
                names.add(monitor.timestamp)
            expressions = list(monitor.expressions.items())
            if profile := profiled.profile_of(task):
                names.update(profile.inputs, [profile.timestamp] if isinstance(profile.timestamp, str) else ())
                every = every or profile.columns is None or any(it.aggregate for it in profile.metrics)
                expressions += [*profile.expressions.items(), *(("slice", text) for text in profile.slices)]
            for key, text in expressions:
                with suppress(ProblemError):  # It is reported when the monitor is bound.
                    mentioned = sql.check(key, text, self.job.table).columns
                    names, every = names.union(mentioned or ()), every or mentioned is None
        runs_sql = any(it.monitor.expressions or profiled.profile_of(it) for it in self.tasks) and not self.shown
        return Wanted(None if every else names, self.types_only, names, sql=runs_sql, numbered=bool(self.shown))

    def others(self, day: datetime) -> Others:
        jobs = {job.table.lower(): job for job in (*self.request.others, self.job)}
        return Others({name: partial(job.read, day=day) for name, job in jobs.items()}, partial(self._catalog, day))

    def _catalog(self, day: datetime, mentions: sql.Mentions) -> dict[str, pl.DataFrame]:
        return self._once(
            (mentions, self.by_day and day),
            lambda: tables_named(mentions, [*self.request.others, self.job], day, self.types_only),
        )


def _blamed(problem: Problem) -> str:
    return str(problem.keys[0]) if problem.keys else "source" if problem.code.startswith("FH-SRC") else "column"


def tables_named(
    mentions: sql.Mentions, jobs: Sequence[Job], day: datetime, types_only: bool = False
) -> dict[str, pl.DataFrame]:
    """The tables that a piece of SQL names, with the columns that it names. Of two alike, the later counts."""
    by_name = {job.table.lower(): job for job in jobs}
    frames = {}
    for name in mentions.tables & by_name.keys():
        table = by_name[name].read(Wanted(mentions.columns, types_only), day)
        with table.reading():
            frames[name] = sql_frame(table, table.schema.to_frame() if types_only else None, mentions)
    return frames
