"""Scan tables. Each scan is planned, measured, evaluated and recorded, once and in that order."""

import os
import shlex
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Any

from fieldhealth.checks import Level, Monitor, Options, Profile, link_profile_tests, rank
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import counted, quoted, some_of
from fieldhealth.core.windows import Moment
from fieldhealth.incidents import reconcile
from fieldhealth.incidents.parents import group_within_table
from fieldhealth.results.readings import Reading
from fieldhealth.results.report import Report
from fieldhealth.scanning.context import Context, RunOptions
from fieldhealth.scanning.evaluate import evaluate
from fieldhealth.scanning.fault_start import Fault, find_starts, first_failures, new_faults
from fieldhealth.scanning.job import NOTHING_ENABLED, Job, as_data, monitor_conflicts
from fieldhealth.scanning.measure import MeasuredScan
from fieldhealth.scanning.pending import missed_window_notes
from fieldhealth.scanning.record import EvaluatedScan, end_waits, record
from fieldhealth.scanning.samples import samples_needed, take_samples
from fieldhealth.scanning.side_by_side import measured_tables
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.task import Measurement, Task
from fieldhealth.scanning.timing import WindowSetting
from fieldhealth.scanning.training import fill_gaps
from fieldhealth.sql.dialects.connections import shared_connections
from fieldhealth.store import NO_STORE, MetricHistory, Outcome, Store, TableRepositories, Transaction

FEW_TABLES = 3


def scan(
    data: Any,
    monitors: Monitor | Iterable[Monitor],
    *,
    table: str | None = None,
    store: str | os.PathLike[str] | None = None,
    project: str | None = None,
    at: Moment | None = None,
    window: WindowSetting | None = None,
    fail_on: Level = "info",
    tables: Mapping[str, Any] | None = None,
) -> Report:
    """Test a Polars, pandas or Arrow table, or the files at a path. Bad data is a result, not an exception.

    Nothing is kept without a `store`. With one, results are stored under the name `table` and the time `at`,
    as under `schedule: external`, and a retry with the same `at` replaces them. `window` takes the place of the one
    that `at` would select. `tables` are the frames or paths that `reference` and SQL may name besides.
    If several projects in the store have a table of that name, `project` says whose it is.
    """
    given = as_monitors(monitors)
    if store is not None and not table:
        raise ConfigError.of(Code.MISSING_KEY, "a store keeps results by table", 'Name it, as in table="orders".')
    if store is not None:
        given = [monitor.with_defaults(Options(schedule="external")) for monitor in given]
    given = link_profile_tests(given)
    if problems := [
        *monitor_conflicts(given),
        *(problem for monitor in given for problem in monitor.ineffective_settings([monitor])),
    ]:
        raise ConfigError(*problems)
    job = Job(table or "data", [monitor for monitor in given if monitor.enabled], as_data(data), complete=False)
    context = Context(None if store is None else Store(store, project), catalog=as_catalog(tables))
    report = run([job], context, RunOptions(at, window, fail_on=fail_on))
    if context.store:
        group_within_table(context.store, job.table)
    return report


def as_catalog(tables: Mapping[str, Any] | None) -> list[Job]:
    return [Job(name, (), as_data(data)) for name, data in (tables or {}).items()]


def as_monitors(monitors: Monitor | Iterable[Monitor]) -> list[Monitor]:
    given = [monitors] if isinstance(monitors, Monitor) else list(monitors)
    if odd := [item for item in given if not isinstance(item, Monitor)]:
        hint = 'Give a list such as [fh.Null("email"), fh.Unique("id")].'
        raise ConfigError.of(Code.VALUE, f"an object of type {type(odd[0]).__name__} is no monitor", hint)
    return given


def run(jobs: Sequence[Job], context: Context, options: RunOptions) -> Report:
    rank(options.fail_on)  # This raises on an unknown level.
    if not any(job.monitors for job in jobs):
        raise ConfigError(NOTHING_ENABLED)
    tables = measured_tables(jobs, context, options)
    with (context.store or NO_STORE).kept_open(), shared_connections(), closing(tables):
        reports = [_finish_scan(measured, source, is_first=source.job is jobs[0]) for source, measured in tables]
    if options.dry_run:
        reports.append(Report([], ["a dry run: nothing was stored"]))
    return combined(reports, context, options)


def combined(reports: Sequence[Report], context: Context, options: RunOptions) -> Report:
    """A profile judges nothing, so beside other monitors it is reported only if something is wrong with it."""
    readings = [reading for report in reports for reading in report.readings]
    shown = [it for it in readings if not isinstance(it.monitor, Profile) or it.problem or it.any_fails]
    notes = dict.fromkeys(context.redact(note, False) for report in reports for note in report.notes)
    return Report(shown or readings, merged_notes(notes, {reading.table for reading in readings}), options.fail_on)


def merged_notes(notes: Iterable[str], tables: Container[str]) -> list[str]:
    """A note that more than a few tables have comes once, with their names."""
    alike: dict[str, dict[str, str]] = {}
    for note in notes:
        table, _, text = note.partition(": ")
        shared = text.replace(f"fieldhealth run {shlex.quote(table)} ", "fieldhealth run TABLE ")
        alike.setdefault(shared if table in tables else note, {})[table] = note
    merged: list[str] = []
    for text, by_table in alike.items():
        merged += [f"{some_of(list(by_table))}: {text}"] if len(by_table) > FEW_TABLES else by_table.values()
    return merged


def _finish_scan(measured: MeasuredScan, source: OpenSource, is_first: bool) -> Report:
    if source.context.store:
        report = evaluate_and_record(measured, source, source.job.complete, follow_edits=is_first)
    else:
        report = Report(evaluate_without_history(measured, source))
    return Report(report.readings, [*table_notes(source, source.notes), *report.notes])


def evaluate_and_record(
    measured: MeasuredScan,
    source: OpenSource,
    complete: bool,
    follow_edits: bool = False,
    is_due: Callable[[TableRepositories, Task], bool] = lambda table, task: True,
) -> Report:
    """Store one scan in one transaction. Tasks that are no longer due once the store is locked are left out.

    The scan is evaluated inside the transaction, so that two runs at once each see a whole history. With
    `follow_edits`, the incidents of the project's renamed and removed monitors are brought up to date first.
    """
    job, context, options = source.job, source.context, source.options
    assert context.store
    faults: list[Fault] = []
    with scan_transaction(measured, source) as tx:
        notes = [_other_project_note(name) for name in tx.tables.other_projects(job.table)]
        table = tx.table(job.table)
        measured = with_profile_metrics(measured, table)
        measured = replace(measured, measurements=[it for it in measured.measurements if is_due(table, it.task)])
        if measured.measurements:
            notes += add_training(measured, table.history, source)
        if options.dry_run:
            outcomes, needs = evaluate(job, measured.measurements, table.history, source.now), []
        else:
            if follow_edits and context.registry:
                reconcile(tx, context.registry)
            revisited, outcomes, faults = _record_with_revisits(tx, measured, source, complete, notes)
            needs = samples_needed(tx.incidents, [*revisited, *outcomes])
    find_starts(faults, source)
    notes = table_notes(source, notes + take_samples(needs, source))
    notes += new_store_notes(tx, measured, context.store)
    return Report([reading for outcome in outcomes for reading in outcome.readings], notes)


def _record_with_revisits(
    tx: Transaction, measured: MeasuredScan, source: OpenSource, complete: bool, notes: list[str]
) -> tuple[list[Outcome], list[Outcome], list[Fault]]:
    """Return the outcomes of the windows that were read again, those of the scan, and the faults of unknown start.

    The older windows come first, so that an incident which has been repaired recovers without stopping.
    """
    job, context, options, revisits = source.job, source.context, source.options, measured.revisits
    table = tx.table(job.table)
    faults: list[Fault] = []

    def judge(measurements: Sequence[Measurement], scan: EvaluatedScan) -> list[Outcome]:
        started = time.perf_counter()
        outcomes = evaluate(job, measurements, table.history, source.now)
        table.history.save()
        seconds = scan.seconds + time.perf_counter() - started
        first_scans = first_failures(job, table, outcomes)
        notes.extend(record(tx, replace(scan, outcomes=outcomes, seconds=seconds), context, options))
        faults.extend(new_faults(tx, first_scans))
        return outcomes

    revisited, outcomes = [], []
    if revisits:
        revisits.save(table, measured.revisited)
    for measurements in revisits.changed(measured.revisited) if revisits else ():
        revisited += judge(measurements, EvaluatedScan(job.table, [], versioned=source.versioned, is_revisit=True))
    if measured.measurements:
        scan = EvaluatedScan(job.table, [], complete, measured.seconds, source.versioned)
        outcomes = judge(measured.measurements, scan)
    if revisits:
        revisits.save_failures(table, measured.measurements, outcomes)
    notes += end_waits(tx, table, source.now, options)
    if not options.scheduled:
        notes += missed_window_notes(table.scans, job, outcomes)
    return revisited, outcomes, faults


def scan_transaction(measured: MeasuredScan, source: OpenSource) -> AbstractContextManager[Transaction]:
    """A dry run only reads. If it has a profile, it writes that so that its tests can read it, and rolls back."""
    store, options = source.context.store or NO_STORE, source.options
    if options.dry_run and not measured.profile:
        return store.read()
    dry_run = options.dry_run or store is NO_STORE
    return store.write(dry_run=dry_run, as_at=source.context.as_at(options))


def evaluate_without_history(measured: MeasuredScan, source: OpenSource) -> list[Reading]:
    """For a scan with no store, and for a dry run whose bounds are fixed."""
    if measured.profile:
        with scan_transaction(measured, source) as tx:
            measured = with_profile_metrics(measured, tx.table(source.job.table))
    return [reading for outcome in evaluate(source.job, measured.measurements, None) for reading in outcome.readings]


def with_profile_metrics(measured: MeasuredScan, table: TableRepositories) -> MeasuredScan:
    if not (profile := measured.profile):
        return measured
    training = [it._replace(measurements=profile.provide_metrics(table, it.measurements)) for it in measured.training]
    measurements, revisited = (profile.provide_metrics(table, it) for it in (measured.measurements, measured.revisited))
    return replace(measured, measurements=measurements, training=training, revisited=revisited)


def add_training(measured: MeasuredScan, history: MetricHistory, source: OpenSource) -> list[str]:
    """Add the older windows to the history, and return notes on them."""
    notes, windows = [], set[int]()
    broken = {it.task.monitor.title for it in measured.measurements if it.problem}
    for gaps, measurements in measured.training:
        windows |= fill_gaps(history, gaps, measurements, source)
        problem = next((it.problem for it in measurements if it.problem), None)
        if problem and gaps.monitor.title not in broken:
            notes.append(f"{gaps.monitor.title} was not fully trained: {problem}")
    if windows:
        notes.append(f"learned from {counted(len(windows), 'earlier window')}")
    return notes


def table_notes(source: OpenSource, notes: Iterable[str]) -> list[str]:
    return [f"{source.job.table}: {note}" for note in notes]


def new_store_notes(tx: Transaction, measured: MeasuredScan, store: Store) -> list[str]:
    created = tx.created_store or (measured.profile and measured.profile.refresh.created_store)
    return [f"made a new store at {store.location}"] if created else []


def _other_project_note(project: str) -> str:
    return (
        f"the project {quoted(project)} has a table of this name in the store too, with a history of its own. "
        f"If this is that project under a new file name, give it name: {quoted(project)}"
    )
