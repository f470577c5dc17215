"""Columns that are filled in later, or that change as their rows age."""

import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.scanning import RunOptions
from fieldhealth.scanning.catchup import catch_up

FIRST, START, ROWS = datetime(2026, 3, 1), 40, 300  # The first run is at the start of day 40.
SHIPPED = {"test": "null", "column": "shipped_at", "auto": True}
STATUS = {"test": "cardinality", "column": "status"}
MADE = np.arange(70 * ROWS) / ROWS  # In days, as are the others.
_rng = np.random.default_rng(3)
SENT = np.where(_rng.random(len(MADE)) < 0.04, np.inf, MADE + _rng.uniform(0.25, 2, len(MADE)))
ARRIVED = SENT + _rng.uniform(1, 4, len(MADE))


def load(table, today, broken=(0, 0)):
    """What is known at the start of a day. The rows made in the span `broken` have lost their values."""
    lost = (broken[0] <= MADE) & (broken[1] > MADE)
    status = np.select([lost, np.isinf(SENT), today > ARRIVED, today > SENT], ["?", "void", "arrived", "sent"], "paid")
    columns = {
        "ts": np.datetime64(FIRST) + np.rint(MADE * 86_400).astype("timedelta64[s]"),
        "shipped_at": np.where((today > SENT) & ~lost, SENT, np.nan),
        "status": status,
        "paid_at": np.where(lost, np.nan, MADE),
        "email": np.where(lost, np.nan, 1),
        "visits": np.minimum(today - MADE, 3) * 10,
        "shop": np.arange(len(MADE)) % 2,
    }
    table.fill(**pl.DataFrame(columns).fill_nan(None).filter(today > MADE).to_dict())


def define(table, *monitors, **settings):
    return table.define(*monitors, **{"timestamp": "ts", "schedule": "daily"} | settings)


def night(table, today, broken=(0, 0), scheduled=False, hour=2):
    """The first letters of the statuses that the run found."""
    load(table, today + (hour - 2) / 24, broken)
    at, project = FIRST + timedelta(today, hours=hour), fh.Project.load()
    report = catch_up(project.scheduled()[0], project.context(), RunOptions(at), True) if scheduled else table.run(at)
    return "".join(sorted({result.status[0] for result in report}))


def nights(table, first, last, **options):
    return " ".join(night(table, today, **options) for today in range(first, last + 1))


def incidents(table):
    return [(row["monitor"], row["status"]) for row in table.store.sql("FROM incidents ORDER BY id")]


@pytest.mark.parametrize("settings", [{}, {"group_by": "shop"}, {"schedule": "external", "lookback": "3d"}])
def test_it_is_learning_until_there_are_windows_of_its_age(table, settings):
    define(table, SHIPPED, STATUS, **settings)
    assert nights(table, START, START + 7) == "l l l l l p p p"


def test_a_file_a_day_may_be_rewritten_as_its_rows_mature(table):
    table.define(SHIPPED, STATUS, source="{date}.parquet", schedule="daily")
    found = []
    for today in range(START, START + 7):
        load(table, today)
        for (day,), rows in pl.read_parquet("t.parquet").group_by(pl.col("ts").dt.date()):
            rows.write_parquet(f"{day}.parquet")
        found.append({result.status for result in table.run(FIRST + timedelta(today))})
    assert found == [{"learning"}] * 5 + [{"passed"}] * 2


def test_the_message_says_why_it_is_learning(table):
    load(define(table, SHIPPED), START)
    [result] = table.run(FIRST + timedelta(START))
    assert result.message.endswith("as rows age, and is judged once 5 earlier windows were scanned at this age")


@pytest.mark.parametrize("smart_training", [True, False])
def test_rechecks_are_silent(table, smart_training):
    define(table, SHIPPED, STATUS, recheck="3d", smart_training=smart_training)
    found = nights(table, START, START + 11, scheduled=True)
    assert (found[-7:], "f" in found, incidents(table)) == ("p p p p", False, [])


def test_missed_runs_and_a_run_at_another_hour_do_no_harm(table):
    nights(define(table, SHIPPED, STATUS), START, START + 5)
    assert [night(table, START + 5, hour=17), *(night(table, START + days) for days in (9, 10))] == ["l", "p", "p"]


def test_a_backfill_is_judged_against_settled_windows(table):
    nights(define(table, SHIPPED), START, START + 6)
    old = FIRST + timedelta(START + 1, hours=2)
    assert table.run(old).status == "passed"
    load(table, START + 6, broken=(START, START + 0.5))
    assert table.run(old).status == "failed"


@pytest.mark.parametrize("monitor", [SHIPPED, STATUS])
def test_a_fault_in_it_fails_and_is_not_repaired_by_growing_older(table, monitor):
    nights(define(table, monitor), START, START + 6)
    assert nights(table, START + 7, START + 17, broken=(START + 6, START + 7)) == "f" + " p" * 10
    assert [status for _, status in incidents(table)] == ["stopped"]
    night(table, START + 18)
    assert [status for _, status in incidents(table)] == ["resolved"]


@pytest.mark.parametrize("since", [START - 1, START - 1.5, START - 3])
def test_a_fault_in_another_column_fails_from_the_first_run(table, since):
    define(table, SHIPPED | {"column": "email"})
    assert nights(table, START, START + 7, broken=(since, 99)) == " ".join("f" * 8)


@pytest.mark.parametrize("scheduled", [False, True])
def test_a_fault_that_looks_like_maturing_fails_from_the_second_run(table, scheduled):
    define(table, SHIPPED | {"column": "paid_at"}, recheck="3d")
    found = nights(table, START, START + 7, broken=(START - 2, 99), scheduled=scheduled).split()
    assert ["f" in each for each in found] == [False] + [True] * 7
    assert table.store.incidents()[0]["since"].startswith("2026-04-08")


def test_a_fault_that_is_repaired_each_day_stays_a_fault(table):
    nights(define(table, SHIPPED | {"column": "email"}), START, START + 9)
    found = [night(table, today, broken=(today - 1, today)) for today in range(START + 10, START + 18)]
    assert found == ["f"] * 8


def test_any_statistic_matures_once_its_windows_have_kept_changing(table):
    define(table, {"test": "average", "column": "visits", "auto": True})
    assert nights(table, START, START + 11) == "f f f f f f p p p p p p"
    assert incidents(table) == [("average:visits", "resolved")]


def test_training_fires_on_no_young_window(table, cli):
    load(define(table, SHIPPED, STATUS), START)
    rows = json.loads(cli("train", "--at", "2026-04-10T02:00", "--format", "json").stdout)
    assert [(row["fired"], row["judged"] > 20) for row in rows] == [([], True)] * 2
    assert nights(table, START + 1, START + 6) == "l l l l p p"
