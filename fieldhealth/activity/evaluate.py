"""Evaluate the sources that were read: whether each can be read, its tables' loads, and its pipelines' runs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fieldhealth.activity.expectations import ExpectationMonitors
from fieldhealth.activity.load_monitors import LoadMonitors
from fieldhealth.activity.outcomes import OutcomeBuilder, first_to_judge
from fieldhealth.activity.reader import SourceState
from fieldhealth.scanning.learning import apply_learned_bands
from fieldhealth.sources.versions import ESTIMATED_AGE
from fieldhealth.store import Outcome, Transaction
from fieldhealth.store.activity import FinishedRun, StoredSource


class EvaluatedSource(NamedTuple):
    source: SourceState
    outcomes: list[tuple[Outcome, int | None]]  # The outcome of a load comes with the version of its last commit.
    due: int | None  # The point at which it must be evaluated again, even if nothing is new.


def needs_evaluation(source: SourceState, builder: OutcomeBuilder) -> bool:
    if builder.as_at or source.problem or source.stored.error:
        return True
    return source.stored.due is not None and source.stored.due <= builder.now


def evaluate_sources(
    tx: Transaction, builder: OutcomeBuilder, sources: Sequence[SourceState], notes: list[str]
) -> Iterator[EvaluatedSource]:
    """The bands of all the tables are learned in one call, which is much faster than one call for each."""
    tables = [source for source in sources if source.stream.is_table and not source.problem]
    load_monitors = {source: LoadMonitors(tx, builder, source) for source in tables}
    apply_learned_bands(
        (monitors.table.history, key, reading)
        for monitors in load_monitors.values()
        for (key, [reading]), _ in monitors.outcomes
    )
    for source in sources:
        name, due = source.stream.name, None
        outcomes: list[tuple[Outcome, int | None]] = []
        if source.problem or source.stored.error:
            outcomes.append((builder.readable(name, source.problem), None))
        if monitors := load_monitors.get(source):
            due = monitors.judge()
            outcomes += [(outcome, load.version if load else None) for outcome, load in monitors.outcomes]
            if monitors.age_is_estimated:
                notes.append(f"{name}: {ESTIMATED_AGE}")
            elif not monitors.loads:
                notes.append(f"{name}: its log has no write, so there is no verdict")
        elif source.stream.kind == "events" and not source.problem:
            expectations = ExpectationMonitors(tx, builder, source.stored)
            outcomes += [(it, None) for it in (*_run_outcomes(tx, builder, source.stored), *expectations.outcomes())]
            due = expectations.due
        if builder.as_at or any(outcome.readings[0].any_fails for outcome, _ in outcomes):
            due = 0
        yield EvaluatedSource(source, outcomes, due)


def _run_outcomes(tx: Transaction, builder: OutcomeBuilder, source: StoredSource) -> Iterator[Outcome]:
    """For each pipeline in the log, judge the runs that ended since the last one judged, or else the newest."""
    by_pipeline: dict[str | None, list[FinishedRun]] = {}
    for run in tx.activity.finished_runs(source, builder.until):
        by_pipeline.setdefault(run.pipeline, []).append(run)
    for pipeline, runs in by_pipeline.items():
        monitor = builder.monitor("run", name=f"run:{pipeline}"[:200] if pipeline else None)
        newest_judged = tx.table(source.name).scans.newest_point(monitor.title)
        for run in runs[first_to_judge([run.point for run in runs], newest_judged) :]:
            update = f"the update {run.update_id}" if run.update_id else "an update"
            message = f"{update} {run.outcome.lower()}"
            yield builder.pass_or_fail(source.name, monitor, run.point, run.outcome == "FAILED", message)
