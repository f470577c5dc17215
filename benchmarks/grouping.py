"""Grouping 10,000 incidents against storing them. Run as `python benchmarks/grouping.py`."""

import json
import statistics
import tempfile
import time
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

import polars as pl
from timing import heading, seconds_of, show

import fieldhealth as fh
from fieldhealth.incidents import Tracker

ROUNDS = 3
NULLS = {"test": "null", "column": "x"}
BY_GROUP = {"monitors": [NULLS | {"group_by": "g"}]}
CASES = {
    "1 table, 10,000 groups": (10_000, {"t": BY_GROUP}),
    "200 tables, 50 groups": (50, {f"t{n}": BY_GROUP for n in range(200)}),
    "a chain of 200 tables, 50 groups": (
        50,
        {f"t{n}": BY_GROUP | {"depends_on": [f"t{n - 1}"] if n else []} for n in range(200)},
    ),
    "a chain of 200 tables, 50 monitors": (
        1,
        {
            f"t{n}": {
                "monitors": [{"test": "null", "column": f"c{column}"} for column in range(50)],
                "depends_on": [f"t{n - 1}"] if n else [],
            }
            for n in range(200)
        },
    ),
}


def trial(folder: Path, groups: int, tables: dict) -> tuple[float, float]:
    """Storing is only the tracker's part of the scans' transactions. Grouping is a whole transaction of its own."""
    columns = {name: pl.lit(None, pl.Int64) for name in ("x", *(f"c{column}" for column in range(50)))}
    pl.select(g=pl.int_range(groups), ts=datetime(2026, 3, 1), **columns).write_parquet(folder / "t.parquet")
    usual = {"source": "t.parquet", "timestamp": "ts", "schedule": "daily", "samples": 0}
    (folder / "fieldhealth.yaml").write_text(json.dumps({"tables": {name: usual | it for name, it in tables.items()}}))
    project, apply, storing = fh.Project.load(folder), Tracker.apply, []

    def timed_apply(*arguments: object, **options: object) -> object:
        start = time.perf_counter()
        answer = apply(*arguments, **options)
        storing.append(time.perf_counter() - start)
        return answer

    with patch.object(Tracker, "apply", timed_apply), patch.object(project.dispatcher, "prepare"):
        project.run(at="2026-03-02")
    grouping = seconds_of(project.dispatcher.prepare)
    incidents = project.store.incidents()
    assert len(incidents) == 10_000 and sum(row["parent"] is None for row in incidents) <= 200
    return grouping, sum(storing)


if __name__ == "__main__":
    heading(sides=("group", "store"))
    for case, (groups, tables) in CASES.items():
        times = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as name:
                times.append(trial(Path(name), groups, tables))
        show(case, *map(statistics.median, zip(*times, strict=True)), target=1)
