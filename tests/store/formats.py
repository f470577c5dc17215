"""A store with rows in every table. `python -m tests.store.formats` saves one for a format that has none yet."""

import contextlib
import gzip
import json
import shutil
import sqlite3
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl

import fieldhealth as fh
from fieldhealth.store.formats import FORMAT
from tests.activity.logs import append, ended, loads

FOLDER = Path(__file__).absolute().parent
FIRST, DAYS, BAD_DAY = datetime(2026, 3, 1), 14, 11
PROJECT = """
channels: {team: {webhook: "${HOOK}", default: true}}
activity: {delta: [lake], event_logs: {ingest: events.jsonl}, job_runs: runs.jsonl}
tables:
  orders:
    source: orders.parquet
    timestamp: made
    schedule: daily
    smart_training: false
    key: id
    profile:
      {type: time_series, columns: [amount, city], slices: [city], metrics: [{name: total, aggregate: sum(amount)}]}
    monitors:
      - {test: null, column: city, where: "id >= 0"}
      - {test: average, column: amount, auto: true, group_by: city, groups: [Köln, Oslo]}
      - {test: max, column: id, max: 9007199254740993, timestamp: {sql: made}}
      - {test: cardinality, column: city}
      - {test: schema}
"""


def write_project():
    """Into the working folder. On one day a city is missing, and the amounts of another are ten times as high."""
    row, day = pl.int_range(20 * DAYS), pl.int_range(20 * DAYS) // 20
    city = pl.when(row % 2 == 0).then(pl.lit("Köln")).when(row != 20 * BAD_DAY + 1).then(pl.lit("Oslo"))
    amount = (50 + row % 7) * pl.when((day == BAD_DAY) & (row % 2 == 0)).then(10).otherwise(1)
    pl.select(id=row + 2**53 - 300, made=FIRST + pl.duration(days=day), city=city, amount=amount).write_parquet(
        "orders.parquet"
    )
    loads("lake", range(3))
    append("events.jsonl", ended("u1", 0))
    append("runs.jsonl", {"job_run_id": 1, "pipeline_id": "p1", "job_run_start_time": "2026-03-02T06:00:00Z"})
    Path("fieldhealth.yaml").write_text(PROJECT, "utf-8")


def after(day):
    return FIRST + timedelta(day + 1)


def fill():
    write_project()
    project = fh.Project.load()
    for day in range(BAD_DAY + 1):
        project.run(at=after(day))
    project.collect(at=after(3))
    project.store.acknowledge([1], note="looking", author="operator")
    project.store.feedback(2, "false_alarm", author="operator")
    # Only a scheduler writes to the first of these tables, and only an on-call service fills the second.
    with contextlib.closing(sqlite3.connect(project.store.path)) as store, store:
        store.execute("INSERT INTO collections VALUES ('fieldhealth.yaml', '../fieldhealth.yaml', 0)")
        store.execute("INSERT INTO covered VALUES ('pager', 1)")
        store.execute("INSERT INTO discovered VALUES (1, 1, NULL, '[]', NULL, NULL, NULL, '{}')")
        # No column of this table matures.
        store.execute("INSERT INTO maturity VALUES (1, '', 'null', 'cleared', 0, NULL)")
        store.execute("INSERT INTO other_ages VALUES (1, '', 'null', 0, 0, 0, true, x'', 0)")
    return project


def contents(project):
    """All that users can see of it."""
    tables = "scans results incidents orders_profile_metrics orders_drift_metrics delta_commits delta_files jobs_stats"
    found = {name: project.sql(f"FROM {name} ORDER BY ALL") for name in tables.split()}
    found |= {"incident": project.store.incident(1), "score": project.store.score(), "channels": project.channels()}
    found |= {"events": project.sql("FROM pipeline_events ORDER BY ALL"), "history": project.store.history()}
    return json.loads(json.dumps(found, default=str))


if __name__ == "__main__":
    target = FOLDER / f"format-{FORMAT}.db"
    assert not target.exists(), "A format's store is made once."
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        made = fill()
        target.with_suffix(".json.gz").write_bytes(gzip.compress(json.dumps(contents(made)).encode()))
        shutil.copy(made.store.path, target)
