"""Logs written by hand, so that they can have any times and any faults."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import fieldhealth as fh

START = datetime(2026, 3, 2, 6, tzinfo=UTC)  # A Monday.


def project(**activity):
    Path("fieldhealth.yaml").write_text(
        json.dumps({"activity": activity.pop("activity", activity), **activity.pop("top", {})})
    )
    return fh.Project.load()


def rows(project, query):
    return [tuple(row.values()) for row in project.sql(query)]


def add(path, rows=1, **more):
    return {
        "add": {"path": path, "size": 10 * rows, "dataChange": True, "stats": json.dumps({"numRecords": rows}), **more}
    }


def commit(table, *actions, day=0, operation="WRITE", version=None, **info):
    (log := Path(table, "_delta_log")).mkdir(parents=True, exist_ok=True)
    version = max((int(it.name[:20]) for it in log.glob("0*")), default=-1) + 1 if version is None else version
    info |= {"timestamp": int((START + timedelta(day)).timestamp() * 1_000), "operation": operation}
    (file := log / f"{version:020}.json").write_text(
        "\n".join(map(json.dumps, [*actions, {"commitInfo": info}])) + "\n"
    )
    return file


def loads(table, days, rows=1_000):
    for day in days:
        commit(table, add(f"{day}.parquet", rows + round(day) % 7), day=day)


def event(update, kind, minute, details=None, pipeline="p1", flow=None, **more):
    origin = {"pipeline_id": pipeline, "pipeline_name": f"name of {pipeline}", "update_id": update, "flow_name": flow}
    time = (START + timedelta(minutes=minute)).isoformat().replace("+00:00", "Z")
    return {
        "timestamp": time,
        "event_type": kind,
        "origin": origin,
        "details": json.dumps({kind: details or {}}),
        **more,
    }


def ended(update, minute, state="COMPLETED", **more):
    return event(update, "update_progress", minute, {"state": state}, **more)


def append(path, *records):
    with Path(path).open("a") as file:
        file.writelines(it if isinstance(it, str) else json.dumps(it) + "\n" for it in records)


def checked(update, minute, failed, total=5_000, name="valid_id", **more):
    """The event in which a flow that appends counts its records for one expectation."""
    counts = {"name": name, "dataset": "orders", "passed_records": total - failed, "failed_records": failed}
    flow = {"metrics": {"num_output_rows": total}, "data_quality": {"expectations": [counts]}}
    return event(update, "flow_progress", minute, flow, flow="orders", **more)


def validation(update, minute, state="COMPLETED"):
    return event(update, "create_update", minute, {"validate_only": True}), ended(update, minute + 1, state)
