"""A pipeline's failed run opens an incident, and its next good one resolves it."""

from collections.abc import Iterator

from fieldhealth.activity.findings import Findings, not_yet_judged
from fieldhealth.store import Outcome, Transaction
from fieldhealth.store.activity import FinishedRun, StoredSource


def run_outcomes(tx: Transaction, findings: Findings, source: StoredSource) -> Iterator[Outcome]:
    """For each pipeline in the log, judge the runs that ended since the last one judged, or else the newest."""
    by_pipeline: dict[str | None, list[FinishedRun]] = {}
    for run in tx.activity.finished_runs(source, findings.until):
        by_pipeline.setdefault(run.pipeline, []).append(run)
    for pipeline, runs in by_pipeline.items():
        monitor = findings.monitor("run", name=f"run:{pipeline}"[:200] if pipeline else None)
        newest_judged = tx.table(source.name).scans.newest_point(monitor.title)
        for run in runs[not_yet_judged([run.point for run in runs], newest_judged) :]:
            update = f"the update {run.update_id}" if run.update_id else "an update"
            message = f"{update} {run.outcome.lower()}"
            yield findings.pass_or_fail(source.name, monitor, run.point, run.outcome == "FAILED", message)
