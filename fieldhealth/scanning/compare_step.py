"""Measure the compare test: open both tables in the same window, and put what differs into numbers and words."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from fieldhealth.checks import Compare
from fieldhealth.comparing import (
    DIFFERENCE,
    Comparison,
    Counts,
    Sums,
    compare_by_key,
    compare_sums,
    comparison_of,
    shown_names,
)
from fieldhealth.core.errors import Code, ConfigError, Problem, ProblemError
from fieldhealth.core.groups import WHOLE
from fieldhealth.core.text import counted, format_number
from fieldhealth.engines import Measured
from fieldhealth.metrics import Difference, DifferenceKind, Failing, Metric, Rows
from fieldhealth.scanning.other_tables import job_named, mirrored
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.task import Measurement, Task
from fieldhealth.thresholds import Values

COLUMNS_SHOWN = 5


@contextmanager
def opened_comparison(task: Task, source: OpenSource) -> Iterator[Comparison]:
    monitor = task.monitor
    assert isinstance(monitor, Compare)
    other = job_named(monitor.to, source.context)
    if other.table.lower() == source.job.table.lower():
        raise ConfigError.of(Code.CONFLICT, f"{other.table} is compared with itself", "Name another table.", ("to",))
    mirror = mirrored(monitor, source.job, other)
    other_source = OpenSource(other.with_monitors([mirror]), source.context, source.options, source.types_only)
    ours = source.reader_for(task)
    with other.connected():
        try:
            theirs = other_source.reader_for(Task(mirror, task.slots))
        except ProblemError as error:
            raise type(error)(_about_other_table(error.problems[0], other.table)) from error
        yield comparison_of(monitor, ours, theirs)
    source.notes |= dict.fromkeys(f"in {other.table}, {note}" for note in other_source.notes)
    other_source.close()


def _about_other_table(problem: Problem, table: str) -> Problem:
    hint = problem.hint
    if setting := next((key for key in ("timestamp", "where") if key in problem.keys), None):
        hint = f"{hint} Give {table} its own {setting}, or give this monitor to_{setting}.".strip()
    message = problem.message if table in problem.message else f"{problem.message}, in {table}"
    return replace(problem, message=message, hint=hint, keys=("to",))


def measure_comparison(task: Task, source: OpenSource) -> Measurement:
    monitor = task.monitor
    assert isinstance(monitor, Compare)
    with opened_comparison(task, source) as comparison:
        if monitor.key:
            counts, read_rows = compare_by_key(comparison, monitor.samples)
            unchanged = [pair for pair in comparison.values if pair.name not in counts.by_column]
            hidden = [name for pair in unchanged for name in shown_names(comparison, pair)]
            source.differing_rows[monitor.title, task.slot] = partial(_samples, read_rows, hidden, monitor.samples)
            sentences = _about_rows(counts, monitor.to, len(comparison.values))
        else:
            counts, sums = compare_sums(comparison)
            sentences = _about_totals(counts, monitor.to, sums, len(comparison.pairs))
    source.report_progress(counts.rows)
    # The missing rows count as compared, so that an empty copy of a full table fails, and no share is over 100%.
    rows = np.array([counts.rows + counts.missing])
    values: dict[Metric, Values] = {Failing(Difference(kind)): np.array([getattr(counts, kind)]) for kind in sentences}
    numbers = Measured(WHOLE, None, values | {Rows(): rows}, rows, 0)
    measurement = Measurement.of(task, numbers, windowed=bool(comparison.readers[0].window))
    return replace(measurement, sentences=tuple(sentences.values()))


def differing_rows(task: Task, source: OpenSource) -> tuple[Comparison, pl.DataFrame]:
    """Read all the rows that differ now."""
    with source.job.connected(), opened_comparison(task, source) as comparison:
        return comparison, compare_by_key(comparison, None).rows()


def _samples(read_rows: Callable[[], pl.DataFrame], hidden: list[str], size: int) -> pl.DataFrame:
    """Missing, extra and changed rows take turns, so that the samples show each."""
    rows = read_rows().drop(hidden, strict=False)
    return rows.sort(pl.int_range(pl.len()).over(DIFFERENCE), DIFFERENCE).head(size)


def _about_rows(counts: Counts, other: str, columns: int) -> dict[DifferenceKind, str]:
    missing = f"{counted(counts.missing, 'key')} of {other} {_verb(counts.missing, 'is', 'are')} not here"
    if counts.repeats:
        missing += f", not counting {counted(counts.repeats, 'more row')} under keys that {other} repeats"
    of_rows = f"of {counted(counts.rows, 'row')}"
    extra = (
        f"{counts.extra:,} {of_rows} {_verb(counts.extra, 'has no row of its', 'have no row of their')} own in {other}"
    )
    changed = f"{counts.changed:,} {of_rows} {_verb(counts.changed, 'differs', 'differ')} from {other} in "
    by_column = [f"{name} ({rows:,})" for name, rows in counts.by_column.most_common()]
    return {"missing": missing, "extra": extra, "changed": changed + (_listed(by_column) or counted(columns, "column"))}


def _about_totals(counts: Counts, other: str, sums: Sums, columns: int) -> dict[DifferenceKind, str]:
    sizes = f"{counts.rows:,} here, {counts.rows + counts.missing - counts.extra:,} there"
    changed = f"{len(sums):,} of {counted(columns, 'sum')} {_verb(len(sums), 'differs', 'differ')} from {other}"
    both = [
        f"{name} is {format_number(it[0], it[1:])} here and {format_number(it[1], it[:1])} there"
        for name, it in sums.items()
    ]
    return {
        "missing": f"{counted(counts.missing, 'row')} fewer than {other} ({sizes})",
        "extra": f"{counted(counts.extra, 'row')} more than {other} ({sizes})",
        "changed": f"{changed}: {_listed(both)}" if both else changed,
    }


def _verb(count: int, one: str, several: str) -> str:
    return one if count == 1 else several


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - COLUMNS_SHOWN} more" if len(items) > COLUMNS_SHOWN else ""
    return ", ".join(items[:COLUMNS_SHOWN]) + more
