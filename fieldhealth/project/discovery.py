"""What a project's files leave to its sources: the tables of `discover`, the columns of `each`, `timestamp: auto`.

The answers are kept in the store. So most commands open no source, a choice stays made, and what vanishes is noticed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

from fieldhealth.checks import Options
from fieldhealth.core.errors import Code, Problem, ProblemError, StoreError
from fieldhealth.core.schedules import NAMED
from fieldhealth.core.text import digest, fold_name, some_of
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import HOURS, Moment, moment_of, point_of
from fieldhealth.metrics import ColumnUse
from fieldhealth.project.entries import Entry
from fieldhealth.project.selection import with_data
from fieldhealth.scanning import Context, Job, RunOptions, choose_timestamp, open_for_types
from fieldhealth.sources import Table
from fieldhealth.sources.table_listing import has_wildcard, matches
from fieldhealth.store import Store
from fieldhealth.store.discovered import Discovered

CHOOSE_AGAIN_AFTER = timedelta(days=7)  # If no column dated a table's rows, it may have been too young.


@value_class
class Lookup:
    """A request to ask the sources. If it names `tables`, others are opened only for what is not known of them."""

    tables: Collection[str] = ()
    at: Moment | None = None
    data: Any = None  # It stands in for the source of the one table.


class ColumnPattern(NamedTuple):
    pattern: str
    need: ColumnUse


class Discovery:
    """Without a `lookup`, all answers come from the store, and `is_complete` says whether it had them all.

    `problems` stop no other table. `unresolved` has the problem of each table whose timestamp could not be chosen.
    """

    def __init__(self, store: Store, lookup: Lookup | None, unsaved: Mapping[str, Discovered]) -> None:
        """`unsaved` has answers that count as kept, though the store may not have them."""
        self._store, self.lookup, self._unsaved = store, lookup, unsaved
        self.is_used, self.is_complete = False, True
        self.problems: list[Problem] = []
        self.unresolved: dict[str, Problem] = {}
        self.notes: list[str] = []
        self.vanished_columns: dict[str, set[str]] = {}  # By table, those that a pattern once matched.
        self.changes: dict[str, Discovered] = {}
        self._chosen: dict[str | None, list[str]] = defaultdict(list)  # The tables, by their new timestamp.

    @cached_property
    def kept(self) -> dict[str, Discovered]:
        """A project must load while its store is broken, since it names the channels that are told of that."""
        self.is_used = True
        with suppress(*(() if self.lookup else (StoreError,))), self._store.read() as tx:
            return {**tx.discovered.all(), **self._unsaved}
        return {**self._unsaved}

    def known(self, table: str) -> Discovered:
        return self.changes.get(table) or self.kept.get(table) or Discovered()

    def update(self, table: str, **facts: Any) -> None:
        if (found := replace(self.known(table), **facts)) != self.known(table):
            self.changes[table] = found

    def save(self) -> None:
        if self.changes:
            with self._store.write() as tx:
                for table, found in self.changes.items():
                    tx.discovered.save(table, found)

    def report(self, entry: Entry, problem: Problem, *keys: str | int) -> None:
        """Record a problem that depends on the sources. Only an answer from the sources themselves can show one."""
        if self.lookup:
            self.problems.append(replace(problem, keys=(), place=problem.place or entry.place(*keys)))
        else:
            self.is_complete = False

    def columns(self, job: Job, patterns: Sequence[ColumnPattern], entry: Entry) -> dict[ColumnPattern, list[str]]:
        """The columns that each pattern matches or has matched. A pattern that has no answer is left out."""
        keys = {pattern: digest(*pattern) for pattern in patterns}
        kept = self.known(job.table).columns
        columns = {pattern: kept[key] for pattern, key in keys.items() if key in kept}
        is_known = len(columns) == len(keys)
        if not self.lookup or (is_known and not self._is_asked_for(job)):
            self.is_complete &= is_known
            return columns
        if self.lookup.data is not None and self._is_asked_for(job):
            job = with_data(job, self.lookup.data, batch=False)
        try:
            table = open_for_types(job, Context(), [it.pattern for it in patterns if "." in it.pattern])
        except ProblemError as error:
            if not is_known and self._is_asked_for(job):  # Otherwise the monitors of its columns report it.
                problem = error.problems[0]
                message = f"the columns of {job.table} are not known: {problem.message}"
                self.report(entry, replace(problem, message=message), "each")
            return columns
        columns = {pattern: _union(_matching(table, pattern), columns.get(pattern, [])) for pattern in keys}
        self.vanished_columns[job.table] = {name for names in columns.values() for name in names if name not in table}
        self.update(job.table, columns={keys[pattern]: names for pattern, names in columns.items()})
        return columns

    def timestamp(self, job: Job, settings: Options) -> str | None:
        """The column for `timestamp: auto`. Rows that come less often than the table is scanned are scanned whole."""
        if job.dated:  # Each window has its own files.
            return None
        try:
            if self.lookup and self._is_asked_for(job):
                self._choose_timestamp(job, settings, self.lookup)
        except ProblemError as error:
            self.unresolved[job.table] = error.problems[0]
        known = self.known(job.table)
        if known.chosen_at is None:
            self.is_complete = False
            message = f"the timestamp of {job.table} has not been chosen, since the table could not be read"
            self.unresolved.setdefault(job.table, Problem(Code.UNREADABLE, message, "Run it by hand to see why."))
        is_rare = known.schedule not in (None, "daily") and HOURS[NAMED[str(known.schedule)]] > (settings.hours or 24)
        return None if is_rare else known.timestamp

    def all_notes(self) -> Iterator[str]:
        yield from self.notes
        for column, tables in self._chosen.items():
            if column:
                yield f"timestamp: auto chose {column} for {some_of(tables)}"
            else:
                yield f"timestamp: auto found none for {some_of(tables)}, so all their rows are scanned"

    def _is_asked_for(self, job: Job) -> bool:
        return bool(self.lookup and (not self.lookup.tables or job.table in self.lookup.tables))

    def _choose_timestamp(self, job: Job, settings: Options, lookup: Lookup) -> None:
        known, context = self.known(job.table), Context(zone=settings.zone)
        now = context.as_at(RunOptions(lookup.at)) or context.now
        was_tried = known.chosen_at is not None
        if known.timestamp or (was_tried and now < moment_of(known.chosen_at or 0, settings.zone) + CHOOSE_AGAIN_AFTER):
            return
        with suppress(*((ProblemError,) if was_tried else ())):
            found = choose_timestamp(job, replace(context, now=now))
            column, schedule = (found.name, found.schedule) if found else (None, None)
            self.update(job.table, timestamp=column, schedule=schedule, chosen_at=point_of(now))
            if found or not was_tried:
                self._chosen[self.timestamp(job, settings)].append(job.table)


def _matching(table: Table, wanted: ColumnPattern) -> list[str]:
    """A wildcard leaves out the columns of a type that the test cannot take."""
    names = [name for name in table.names if matches(name, wanted.pattern)]
    if wanted.need != "any" and has_wildcard(wanted.pattern):
        return [name for name in names if table.fits(name, wanted.need)]
    return names


def _union(present: list[str], earlier: list[str]) -> list[str]:
    folded = set(map(fold_name, present))
    return [*dict.fromkeys(present), *(name for name in earlier if fold_name(name) not in folded)]
