"""Time each page on a store with 10,000 series and a year of daily results, beside the same on the demo's store."""

import json
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import yaml
from plain_operations import report
from timing import heading, python, race, seconds_of, show

import fieldhealth as fh
from fieldhealth.core.windows import point_of
from fieldhealth.onboarding.demo import run_demo
from fieldhealth.web import Server

DAYS, SERIES = 365, 10_000
AFTER_AN_EDIT = "overview, with a reload of the project"


def year(folder: Path, tables: int, monitors: int, profiled: dict) -> fh.Project:
    """One real day, in which about a fiftieth of the series fail, copied back over the year.

    It also has the demo's table with its profile, so that the page on profiles draws the same as the demo's.
    """
    folder.mkdir()
    groups, day = SERIES // tables // monitors, datetime.now(UTC) - timedelta(1)
    values = {f"x{at}": np.random.default_rng(at).normal(size=groups * 4) for at in range(monitors)}
    pl.DataFrame({"ts": day, "g": np.arange(groups * 4) % groups, **values}).write_parquet(folder / "t.parquet")
    own = [{"test": "average", "column": name, "max": 1, "group_by": "g"} for name in values]
    own[0] = {"test": "null", "column": "x0", "min": "1%", "group_by": "g"} if groups < 100 else own[0]
    own[1] = {"test": "null", "column": "x1", "group_by": "g"}
    table = {"source": "t.parquet", "timestamp": "ts", "schedule": "daily", "monitors": own}
    settings = {"tables": {f"t{at}": table for at in range(tables)} | {"orders": profiled}}
    (folder / "fieldhealth.yaml").write_text(json.dumps(settings))
    (project := fh.Project.load(folder)).run()
    with closing(sqlite3.connect(project.store.path)) as store, store:
        [(readings,)], times = store.execute("SELECT max(id) FROM readings"), ("at", "window_start", "window_end")
        moved = {name: f"strftime('%Y-%m-%dT%H:%M:%S+00:00', {name}, -:back || ' days')" for name in times}
        moved |= {"day": "date(day, -:back || ' days')", "point": "point - :back * 86400000000"}
        moved |= {name: f"{name} + :back * {readings}" for name in ("id", "reading_id")}
        for back in range(1, DAYS):
            for name, key in (("readings", "id"), ("results", "reading_id")):
                columns = (moved.get(it[1], it[1]) for it in store.execute(f"PRAGMA table_info({name})").fetchall())
                query = f"INSERT INTO {name} SELECT {', '.join(columns)} FROM {name} WHERE {key} <= {readings}"
                store.execute(query, {"back": back})
    return project


def profiled_table(demo: fh.Project) -> dict:
    orders = yaml.safe_load(demo.path.read_text())["tables"]["orders"]
    return orders | {"source": str(demo.path.parent / orders["source"]), "monitors": []}


def times(project: fh.Project) -> dict[str, float]:
    """Each request is the first after a write to the store."""
    server = Server(project)
    client, incident = server.app.test_client(), next(it for it in project.store.incidents() if it["group"])
    monitor = f"/monitor?table={incident['table']}&monitor={incident['monitor']}"
    paths = {"overview": "/", "monitors": "/monitors", "monitors by status": "/monitors?status=failed"}
    paths |= {"a monitor": monitor, "incidents": "/incidents", "an incident": f"/incidents/{incident['id']}"}
    paths |= {"new monitor": "/setup?table=orders", "activity": "/activity", "profiles": "/profiles"}
    paths |= {"a table": f"/table?table={incident['table']}", "metrics": "/metrics"}

    def once(path: str) -> float:
        with project.store.write() as tx:
            tx.incidents.mark_notified(incident["id"])
        start = time.perf_counter()
        headers = {"Authorization": f"Bearer {server.token}"}
        assert client.get(path, headers=headers, follow_redirects=True).status_code == 200
        return time.perf_counter() - start

    def after_an_edit() -> float:
        project.path.touch()
        return once("/")

    found = {name: statistics.median(once(path) for _ in range(11)) for name, path in paths.items()}
    return found | {AFTER_AN_EDIT: statistics.median(after_an_edit() for _ in range(3))}


def floor_of_metrics(project: fh.Project) -> float:
    """The one query that no answer can do without: the newest status and run of each monitor."""

    def read() -> None:
        with project.store.read() as tx:
            tx.listings.latest_statuses(point_of(tx.now))

    return statistics.median(seconds_of(read) for _ in range(11))


def reports(project: fh.Project) -> None:
    show("report, beside one by hand", *race(project.to_html, lambda: report(project.store.path), 3), 1 / 1.5, 0.02)
    ours = python("-m", "fieldhealth", "report", "-c", project.path, "-o", "-")
    theirs = python("plain_operations.py", "report", project.store.path)
    show("the same, on the command line", *race(ours, theirs, 3), 1 / 1.5, 0.02)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        demo = times(small := run_demo(Path(name, "demo"))[0])
        heading("the demo")
        reports(small)
        for tables, monitors in ((1, 10), (25, 20), (1_000, 5)):
            heading(f"{tables:,} tables, {tables * monitors:,} monitors", ("large", "demo"))
            large = year(Path(name, str(tables)), tables, monitors, profiled_table(small))
            for page, seconds in times(large).items():
                show(page, seconds, demo[page], None if page == AFTER_AN_EDIT else 1 / 5)
            show("metrics: only the query for statuses", floor_of_metrics(large), demo["metrics"])
            reports(large)
