"""A few failing rows for each new incident. They are read after its scan is safely stored."""

import json
import sqlite3
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from fieldhealth.engines import Rule, labels
from fieldhealth.errors import ProblemError
from fieldhealth.groups import Key
from fieldhealth.metrics import Duplicate, inputs
from fieldhealth.results import Reading
from fieldhealth.scanning.job import Job, Request
from fieldhealth.scanning.record import Outcome
from fieldhealth.scanning.rows import Scope, plan_for
from fieldhealth.scanning.task import Task
from fieldhealth.store import Store, transaction
from fieldhealth.text import plain, to_json

MAX_INCIDENTS = 100  # Of one monitor in one scan. The others get theirs if they fail again.
MAX_CHARACTERS = 200


class Want(NamedTuple):
    incident: int
    task: Task
    group: Key
    rules: tuple[Rule, ...]
    rows: int


def wanting(connection: sqlite3.Connection, outcomes: Sequence[Outcome]) -> list[Want]:
    """The unresolved incidents of this scan that have no samples yet."""
    found: dict[int, Want] = {}
    for task, _, readings in outcomes:
        for reading in (it for it in readings if it.incidents and it.judged.any() and task.monitor.samples):
            query = """SELECT id FROM incidents WHERE id IN (SELECT value FROM json_each(?))
                       AND samples IS NULL AND cause = 'failed' AND status != 'resolved'"""
            bare = {number for (number,) in connection.execute(query, [json.dumps(list(reading.incidents.values()))])}
            indices = [index for index, number in reading.incidents.items() if number in bare][:MAX_INCIDENTS]
            for want in _wants(task, reading, indices):  # Both the shortest and the longest may be at fault.
                found[want.incident] = want._replace(
                    rules=(*getattr(found.get(want.incident), "rules", ()), *want.rules)
                )
    return list(found.values())


def _wants(task: Task, reading: Reading, indices: list[int]) -> list[Want]:
    return [
        Want(
            reading.incidents[index],
            task,
            reading.groups.keys[index],
            (rule,),
            min(task.monitor.samples, result.failing or 100),
        )
        for index, result in zip(indices, reading.results(indices), strict=True)
        if not (result.failing is not None and (result.value or 0) < (result.lower or 0))  # Too few is no row's fault.
        if (rule := reading.measure.blame(result.lower, result.upper))
    ]


def keep(job: Job, request: Request, store: Store, wants: Sequence[Want]) -> list[str]:
    """Gives notes on what could not be read."""
    if not wants:
        return []
    monitors = {want.task.title: want.task.monitor for want in wants}
    plan = plan_for(job, request, list(monitors.values()), [name for each in monitors.values() for name in each.key])
    found: dict[int, list[dict[str, Any]]] = {}
    alike: dict[tuple[str, tuple[Rule, ...]], list[Want]] = {}
    for want in wants:
        alike.setdefault((want.task.title, want.rules), []).append(want)
    notes = {}
    for (title, rules), members in alike.items():
        try:
            scope = Scope.of(plan, monitors[title], members[0].task.slot)
            if not _fill(scope, rules, members, found, quick=True) and isinstance(rules[0], Duplicate):
                _fill(scope, rules, members, found, quick=False)
        except ProblemError as error:
            notes[title] = f"no failing rows were kept for {title}: {error.problems[0].redacted(request.redact)}"
    with transaction(store.path, write=True) as (connection, _):
        kept = ((to_json(rows), incident) for incident, rows in found.items())
        connection.executemany("UPDATE incidents SET samples = ? WHERE id = ?", kept)
    return list(notes.values())


def _fill(
    scope: Scope, rules: Sequence[Rule], wants: list[Want], found: dict[int, list[dict[str, Any]]], quick: bool
) -> bool:
    """Reads no farther than it must, and says whether each got all that it wants."""
    tested = {name: scope.reader.table.column(name, need).key for name, need in inputs(rules[0])}
    if not (keys := scope.keys(scope.monitor.key) | tested):  # A query tests no one column.
        return True
    found |= {want.incident: [] for want in wants}
    written = {key: scope.reader.table.written(key) for key in keys.values()}
    focus, most = scope.focus(rules, [want.group for want in wants]), max(want.rows for want in wants)
    for failing in scope.reader.failing(focus, [*written, *written.values()], most, quick):
        for want in wants if failing.height else ():
            rows = scope.reader.among(failing, focus.grouping, [want.group])
            found[want.incident] += _records(rows.head(want.rows - len(found[want.incident])), keys, written)
        if not (wants := [want for want in wants if len(found[want.incident]) < want.rows]):
            return True
    return False


def _records(rows: pl.DataFrame, keys: dict[str, str], written: dict[str, str]) -> list[dict[str, Any]]:
    """A text file's value stays as it is written where its type would spell it otherwise, as with +49."""
    columns = []
    for key in keys.values():
        values = labels(rows[key])
        texts = labels(rows[written[key]])
        columns.append(
            [_short(value if plain(value) == text else text) for value, text in zip(values, texts, strict=True)]
        )
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def _short(value: Any) -> Any:
    text = to_json(value) if isinstance(value, list | dict | bytes) else value
    return f"{text[:MAX_CHARACTERS]}..." if isinstance(text, str) and len(text) > MAX_CHARACTERS else value
