"""A pipeline's event and a job's run, from the forms in which Databricks exports them."""

import hashlib
import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from fieldhealth.core.windows import point_of
from fieldhealth.store.activity import LogBatch

_ENDS = ("COMPLETED", "FAILED", "CANCELED")


def event(batch: LogBatch, record: dict[str, Any]) -> None:
    """It is known by all that it says, less its nulls: a column that a table gains changes none of its old rows."""
    record = _without_nulls(record | {key: _parsed(record.get(key)) for key in ("origin", "details")})
    if (point := _point(record.pop("timestamp", None))) is None:
        raise ValueError("it has no timestamp")
    origin, details = _mapping(record.get("origin")), record.pop("details", None)
    state = _mapping(_mapping(details).get("update_progress")).get("state")
    texts = json.dumps(record), None if details is None else json.dumps(details)
    known_by = json.dumps([point, record, details], sort_keys=True)
    update = (_text(origin.get("pipeline_id") or origin.get("pipeline_name")), _text(origin.get("update_id")))
    digest = hashlib.sha256(known_by.encode()).digest()[:16]
    batch.events.append((digest, point, *update, state if state in _ENDS else None, *texts))


def job_run(batch: LogBatch, record: dict[str, Any]) -> None:
    """As the Jobs API lists it, or flat. It is kept once for each pipeline that it ran."""
    run, start = _first(record, "job_run_id", "run_id"), _point(_first(record, "start_time", "job_run_start_time"))
    if run is None or start is None:
        raise ValueError("it has no run_id, or no start_time")
    state = _mapping(_parsed(record.get("state"))) | _without_nulls(record)
    about = (
        *map(_text, (record.get("job_id"), _first(record, "job_name", "run_name"))),
        start,
        _point(_first(record, "end_time", "job_run_end_time")),
        _text(_first(state, "result_state", "job_run_status")),
        *(json.dumps(_parsed(it) or {}) for it in (record.get("pipeline_tags"), _first(record, "job_tags", "tags"))),
    )
    tasks = tasks if isinstance(tasks := _parsed(record.get("tasks")), list) else []
    for task in (record, *(_mapping(_mapping(it).get("pipeline_task")) for it in (record, *tasks))):
        if pipeline := task.get("pipeline_id"):
            batch.job_runs.append((str(run), str(pipeline), *about))


def _point(value: Any) -> int | None:
    """From ISO 8601, which is UTC if it does not say, or from milliseconds since 1970. The API has 0 for none."""
    if not value:
        return None
    with suppress(ValueError, TypeError, OverflowError, OSError):
        counted = not isinstance(value, str) or value.isdecimal()
        moment = datetime.fromtimestamp(float(value) / 1_000, UTC) if counted else datetime.fromisoformat(value)
        if not (counted and moment.year < 1980):  # Else it counts seconds.
            return point_of(moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))
    raise ValueError("its time is neither ISO 8601 nor milliseconds since 1970")


def _parsed(value: Any) -> Any:
    """An export has JSON text where the log itself has an object."""
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) else value
    return value


def _without_nulls(record: dict[str, Any]) -> dict[str, Any]:
    return {key: _without_nulls(it) if isinstance(it, dict) else it for key, it in record.items() if it is not None}


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _first(record: dict[str, Any], *keys: str) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def _text(value: Any) -> str | None:
    return None if value is None else str(value).encode(errors="replace").decode()
