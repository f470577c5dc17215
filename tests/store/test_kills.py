"""Eight workers and two schedulers share a store, while they are killed and its server is restarted."""

import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.core.tuning import tuning
from tests.servers import Postgres
from tests.store.conftest import execute
from tests.store.servers import pgbouncer, restart

WORKERS, SCHEDULERS, DAYS, HOURS = 8, 2, 6, 240
LOADED = ("orders", "payments")  # Workers scan these. The schedulers catch up on the table clicks.
BAD_HOURS = range(5, HOURS, 10)
NULLS = {"test": "null", "column": "x", "group_by": "g"}

# A process is forked from one that has done the imports, so that a kill finds it at work.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["fieldhealth.api", "fieldhealth.store.postgres", "tests.store.test_kills"])


def load_in_empty_folder(settings):
    os.environ["no_proxy"], tuning.store_lease_seconds = "127.0.0.1", 2
    os.chdir(tempfile.mkdtemp(dir="."))
    Path("fieldhealth.yaml").write_text(json.dumps(settings))
    return fh.Project.load()


def work(settings, day):
    """On each day, the group of that number is bad, and that of the day before has recovered."""
    project = load_in_empty_folder(settings)
    rows = pl.DataFrame({"g": range(DAYS), "x": [None if group == day else 1 for group in range(DAYS)]})
    try:
        for table in random.sample(LOADED, len(LOADED)):
            assert project.run(table, data=rows, at=f"2026-03-{day + 1:02}").status == "failed"
    except fh.StoreError:
        sys.exit(2)


def schedule(settings):
    tuning.scheduler_tick_seconds = 0.2
    with fh.Scheduler(load_in_empty_folder(settings), workers=1):
        time.sleep(3_600)


class Group:
    """Processes that are started again until they succeed, as an orchestrator does it."""

    def __init__(self, size, *call):
        self.call, self.members = call, []
        self.members += [self._start() for _ in range(size)]

    def _start(self):
        process = processes.Process(target=self.call[0], args=self.call[1:], daemon=True)
        process.start()
        return process

    def is_done(self):
        for at, process in enumerate(self.members):
            if process.exitcode:
                assert process.exitcode != 1, "an exception that is no fault of the store"
                self.members[at] = self._start()
        return all(process.exitcode == 0 for process in self.members)

    def kill(self, count=None):
        for process in random.sample(self.members, count or len(self.members)):
            process.kill()


@pytest.fixture
def location():
    """The test starts a server of its own."""


@pytest.mark.parametrize("through", ["directly", "pgbouncer"])
def test_each_window_is_recorded_once_and_each_alert_arrives_under_one_id(postgres, hook, until, through):
    random.seed(through)
    first = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=HOURS)
    rows = pl.select(hour=pl.int_range(HOURS + 2)).join(pl.select(g=pl.Series(BAD_HOURS)), how="cross")
    x = pl.when(pl.col("g") != pl.col("hour")).then(1)
    rows.select("g", x=x, ts=first + pl.duration(hours="hour")).write_parquet(clicks := Path("c.parquet").absolute())
    tables = {name: {"source": "unused.parquet", "schedule": "external", "monitors": [NULLS]} for name in LOADED}
    tables["clicks"] = {"source": str(clicks), "timestamp": "ts", "schedule": "hourly", "monitors": [NULLS]}

    with (
        Postgres(postgres.programs) as server,
        pgbouncer(server, pool_size=3) if through == "pgbouncer" else nullcontext(server.url) as url,
    ):
        channels = {"team": {"webhook": hook.url, "default": True}}
        settings = {"name": "shop", "store": url, "channels": channels, "tables": tables}
        Path("fieldhealth.yaml").write_text(json.dumps(settings))
        project, direct = fh.Project.load(), f"{server.url}?schema=fieldhealth"
        project.run("clicks", at=first + timedelta(hours=1))
        disturb(server, settings, hook, until, lambda: count(direct, "scans WHERE scheduled"))
        fh.Scheduler(project).once()  # It does whatever the last kills have left.
        assert count(direct, "deliveries") == 0

        windows = Counter((row["table"], row["at"]) for row in project.store.history() if row["group"]["g"] == 5)
        scans = execute(direct, "SELECT count(*) FROM scans WHERE scheduled GROUP BY point")
        incidents, scores = project.store.incidents(all=True), project.store.score("clicks")

    hours = sum(table == "clicks" for table, _ in windows)
    assert hours in (HOURS, HOURS + 1) and len(windows) == hours + DAYS * len(LOADED)  # An hour may have ended since.
    assert set(windows.values()) == {1} and scans == [(1,)] * (hours - 1)
    assert sum(row["rows"] or 0 for row in scores) == hours * len(BAD_HOURS)
    faults = [*((table, day) for table in LOADED for day in range(DAYS)), *(("clicks", hour) for hour in BAD_HOURS)]
    assert sorted((row["table"], row["group"]["g"], row["occurrences"]) for row in incidents) == sorted(
        (*fault, 1) for fault in faults
    )

    ids, bodies = defaultdict(set), defaultdict(list)
    for _, _, body in hook.taken:
        bodies[body["id"]].append(body)
        for event in body["events"]:
            ids[event["type"], event["incident"]["id"]].add(body["id"])
    resolved = [row["id"] for row in incidents if row["status"] == "resolved"]
    assert ids.keys() >= {("opened", row["id"]) for row in incidents} | {("resolved", id) for id in resolved}
    assert len(resolved) >= (DAYS - 1) * len(LOADED)
    # Incident 0 is the alarm about the store itself, which cannot be kept there.
    assert [event for event, messages in ids.items() if len(messages) > 1 and event[1]] == []
    assert all(copies == copies[:1] * len(copies) for copies in bodies.values())
    assert max(map(len, bodies.values())) > 1


def count(location, rows):
    return execute(location, f"SELECT count(*) FROM {rows}")[0][0]


def disturb(server, settings, hook, until, scheduled_scans):
    """Each day, all the workers scan the same windows. Once, everyone dies between sending an alert and noting that."""
    schedulers = Group(SCHEDULERS, schedule, settings)
    workers = Group(0)

    def kill_the_sender(path, body):
        if body["events"][0]["incident"]["id"]:
            hook.answer = lambda path, body: 200
            workers.kill(), schedulers.kill()
        return 200

    def is_calm():
        schedulers.is_done()
        return workers.is_done()

    try:
        until(scheduled_scans)
        for day in range(DAYS):
            workers = Group(WORKERS, work, settings, day)
            if day == 3:
                hook.answer = kill_the_sender
            for step in range(4):
                time.sleep(random.uniform(0, 0.3))
                workers.kill(2), is_calm()
                if step == day % 4 and day % 2 == 0:
                    restart(server, "immediate" if day % 4 == 0 else "fast")
            schedulers.kill(1)
            until(is_calm)
    finally:
        for group in (workers, schedulers):
            group.kill()
            for process in group.members:
                process.join()
