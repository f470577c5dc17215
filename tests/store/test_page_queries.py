"""The shortcuts of the web page's queries give what the plain way gives, on each back end."""

import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from statistics import fmean

import pytest

import fieldhealth as fh
from fieldhealth.results.incident_list import LEVELS, folded
from tests.store.conftest import execute

TODAY = datetime.now(UTC).date()
MAX = {"test": "max", "column": "x", "max": 5, "name": "m"}


def run_as_one(location, statements):
    with fh.Store(location).backend.transaction("write", {}) as db:
        for statement in statements:
            db.execute(statement)


def test_each_page_of_the_folded_list_is_a_part_of_the_whole(table, location):
    table.define(MAX | {"group_by": "g"}).fill(x=[9] * 80, g=range(80)).run()
    for seed, share_of_children in enumerate((0, 0.3, 0.6, 0.9)):
        draw = random.Random(seed)
        parents = draw.sample(range(1, 81), 8)
        children = {id for id in range(1, 81) if id not in parents and draw.random() < share_of_children}
        changes = (
            f"""UPDATE incidents SET level = '{draw.choice(LEVELS)}', resolved_at = '2026-01-{draw.randint(10, 30)}',
                    status = '{draw.choice(["open", "open", "acknowledged", "resolved"])}',
                    stopped_at = {draw.choice(["NULL", "NULL", "NULL", 1])},
                    parent_id = {draw.choice(parents) if id in children else "NULL"}
                WHERE id = {id}"""
            for id in range(1, 81)
        )
        run_as_one(location, changes)
        store = table.store
        for chosen in ({}, {"level": "warning"}, {"status": "resolved"}, {"status": "stopped"}):
            whole = folded(store.incidents(**chosen))
            with store.read() as tx:
                for offset in range(0, 12, 2):
                    assert tx.listings.folded_incidents(2, offset, **chosen)[0] == whole[offset : offset + 2]


def test_the_common_score_counts_each_table_with_its_latest_scan(table, location):
    table.others = {name: {"source": "t.parquet", "monitors": [MAX]} for name in "abcd"}
    table.define(MAX).fill(x=[1]).run()
    ids, draw = dict(execute(location, "SELECT name, id FROM tables")), random.Random(0)
    days = [str(date(2026, 3, day)) for day in range(1, 13)]
    scans = {
        (name, day): {it: (draw.randint(50, 99), draw.randint(0, 50)) for it in draw.sample("xyz", draw.randint(1, 2))}
        for name in ids
        for day in draw.sample(days, 5)
    }
    rows = [(day, ids[name], it, *counts) for (name, day), scan in scans.items() for it, counts in scan.items()]
    run_as_one(location, ["DELETE FROM scores", *(f"INSERT INTO scores VALUES {row}" for row in rows)])

    def score(names, day, drawn):
        scanned, failing = Counter(), Counter()
        for name in names:
            own = [it for it in drawn if (name, it) in scans]
            latest = max((it for it in own if it <= day), default=own[0]) if own else None
            for dimension, (rows, bad) in scans.get((name, latest), {}).items():
                scanned[dimension] += rows
                failing[dimension] += bad
        return fmean(1 - failing[it] / scanned[it] for it in scanned) if scanned else None

    for names, number in ((None, 30), (None, 3), (["a", "c"], 6)):
        drawn = sorted({day for name, day in scans if name in (names or ids)})[-number:]
        health = fh.Project.load().health(number, names)
        shown = [str(day.date()) for day in health["days"]]
        assert shown == drawn[-len(shown) :] and len(shown) >= min(len(drawn) - 3, 2)
        wanted = [100 * score(names or ids, day, drawn) for day in drawn]
        assert health["scores"][:1] * (len(drawn) - len(shown)) + health["scores"] == pytest.approx(wanted)
        assert {row["table"]: row["score"] for row in health["tables"]} == pytest.approx(
            {name: score([name], drawn[-1], drawn) for name in names or ids}
        )


def test_the_newest_scan_is_followed_through_backfills_future_scans_and_edits(table, location):
    def statuses():
        project = fh.Project.load()
        found = [it for it in ("passed", "failed", "no_data", "not_run") if project.find_monitors(status=it)[1]]
        return [*found, *(row["status"] for row in project.store.latest())]

    table.fill(ts=[TODAY + timedelta(day) for day in (-3, -2, -1, 4)], x=[1, 9, 1, 9])
    table.define(MAX, timestamp="ts", schedule="daily")
    assert statuses() == ["not_run"]
    for day, status in ((5, "failed"), (-2, "passed"), (-1, "failed"), (0, "passed"), (-1, "passed")):
        table.run(TODAY + timedelta(day))
        assert statuses() == [status] * 2
    table.define(MAX | {"where": "x > 0"}, timestamp="ts", schedule="daily").run(TODAY - timedelta(1))
    assert statuses() == ["failed"] * 2
    table.define(MAX, timestamp="ts", schedule="daily").run(TODAY - timedelta(1))
    assert statuses() == ["passed"] * 2
    execute(location, "UPDATE monitors SET newest_point = NULL")  # A store of format 1 has none.
    assert statuses() == ["passed"] * 2
