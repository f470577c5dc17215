"""Parse a pipeline's event or a job's run, from the forms in which Databricks exports them."""

import hashlib
import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from fieldhealth.core.windows import point_of
from fieldhealth.store.activity import LogBatch
from fieldhealth.store.event_outcomes import outcome_of

# The result that the Jobs API's older `state` has for each termination code of its `status`. Any other is a failure.
_RESULTS = {code: code for code in ("SUCCESS", "SUCCESS_WITH_FAILURES", "CANCELED", "SKIPPED", "DISABLED")} | {
    "USER_CANCELED": "CANCELED",
    "MAX_CONCURRENT_RUNS_EXCEEDED": "MAXIMUM_CONCURRENT_RUNS_REACHED",
}


class UnfitRecord(ValueError):
    """A line is JSON, but no event or job run. The message says why."""


class PipelineEvent(NamedTuple):
    digest: bytes
    point: int
    pipeline: str | None
    update_id: str | None
    outcome: str | None
    body: str
    details: str | None


class JobRun(NamedTuple):
    job_run_id: str
    pipeline_id: str
    job_id: str | None
    job_name: str | None
    start: int
    end: int | None
    status: str | None
    pipeline_tags: str
    job_tags: str


def add_event(batch: LogBatch, record: dict[str, Any]) -> None:
    """An event is identified by all its fields except nulls, so that a new column does not make old rows look new."""
    record = _without_nulls(record | {key: _parsed(record.get(key)) for key in ("origin", "details")})
    if (point := _point(record.pop("timestamp", None))) is None:
        raise UnfitRecord("it has no timestamp")
    origin = _mapping(record.get("origin"))
    details = record.pop("details", None)
    event = PipelineEvent(
        digest=hashlib.sha256(json.dumps([point, record, details], sort_keys=True).encode()).digest()[:16],
        point=point,
        pipeline=_text(origin.get("pipeline_id") or origin.get("pipeline_name")),
        update_id=_text(origin.get("update_id")),
        outcome=outcome_of(record, details),
        body=json.dumps(record),
        details=None if details is None else json.dumps(details),
    )
    batch.events.append(event)


def add_job_run(batch: LogBatch, record: dict[str, Any]) -> None:
    """The record is as the Jobs API lists it, or flat. The run is stored once for each pipeline that it ran."""
    run_id = _first(record, "job_run_id", "run_id")
    start = _point(_first(record, "start_time", "job_run_start_time"))
    if run_id is None or start is None:
        raise UnfitRecord("it has no run_id, or no start_time")
    run = JobRun(
        job_run_id=str(run_id),
        pipeline_id="",
        job_id=_text(record.get("job_id")),
        job_name=_text(_first(record, "job_name", "run_name")),
        start=start,
        end=_point(_first(record, "end_time", "job_run_end_time")),
        status=_text(_job_status(record)),
        pipeline_tags=json.dumps(_parsed(record.get("pipeline_tags")) or {}),
        job_tags=json.dumps(_parsed(_first(record, "job_tags", "tags")) or {}),
    )
    tasks = _parsed(record.get("tasks"))
    tasks = [record, *tasks] if isinstance(tasks, list) else [record]
    pipeline_tasks = [_mapping(_mapping(task).get("pipeline_task")) for task in tasks]
    for task in (record, *pipeline_tasks):
        if pipeline := task.get("pipeline_id"):
            batch.job_runs.append(run._replace(pipeline_id=str(pipeline)))


def _job_status(record: dict[str, Any]) -> Any:
    """Return the run's result, or else how far it is."""
    state, status = _mapping(_parsed(record.get("state"))) | _without_nulls(record), _parsed(record.get("status"))
    if result := _first(state, "result_state", "job_run_status"):
        return result
    stage = (status if isinstance(status, str) else _mapping(status).get("state")) or state.get("life_cycle_state")
    termination = _mapping(_mapping(status).get("termination_details"))
    if code := termination.get("code") or termination.get("type"):
        return _RESULTS.get(str(code), "FAILED")
    return {"TERMINATED": None, "INTERNAL_ERROR": "FAILED"}.get(str(stage), stage)


def _point(value: Any) -> int | None:
    """Parse ISO 8601, which is UTC unless it has an offset, or milliseconds since 1970. The API has 0 for no time."""
    if not value:
        return None
    with suppress(ValueError, TypeError, OverflowError, OSError):
        if isinstance(value, str) and not value.isdecimal():
            moment = datetime.fromisoformat(value)
            return point_of(moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))
        moment = datetime.fromtimestamp(float(value) / 1_000, UTC)
        if moment.year >= 1980:  # A smaller number probably counts seconds.
            return point_of(moment)
    raise UnfitRecord("its time is neither ISO 8601 nor milliseconds since 1970")


def _parsed(value: Any) -> Any:
    """An export has JSON text where the log itself has an object."""
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) else value
    return value


def _without_nulls(record: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in record.items()
        if value is not None
    }


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _first(record: dict[str, Any], *keys: str) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def _text(value: Any) -> str | None:
    return None if value is None else str(value).encode(errors="replace").decode()
