"""Green means that the data is right. Each story is told through `run` and through the scheduler."""

import sqlite3
from datetime import date, datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.engines.polars import engine
from fieldhealth.scheduler.worker import Worker

FIRST = date(2026, 1, 5)
DAILY = {"timestamp": "ts", "schedule": "daily"}
MAX = {"test": "max", "column": "x", "max": 5}
AVERAGE = {"test": "average", "column": "x", "auto": True}
STEADY = [100, 102, 99, 101, 98, 100, 103, 97, 100, 101] * 2


def day(number):
    return FIRST + timedelta(number)


def fill(table, values):
    """One row for each day. None stands for a day with no row."""
    rows = [(day(number), value) for number, value in enumerate(values) if value is not None]
    return table.fill(ts=[ts for ts, _ in rows], x=[x for _, x in rows])


def states(table):
    incidents = sorted(table.store.incidents(all=True), key=lambda incident: incident["id"])
    return [incident["resolution"] or incident["status"] for incident in incidents]


def bad_days(table, id=1):
    return [(date.fromisoformat(window["start"][:10]) - FIRST).days for window in table.store.incident(id)["windows"]]


def kinds(hook):
    return [kind for message in hook.events() for kind, _ in message]


@pytest.fixture(params=["run", "scheduler"])
def scan(request, table, monkeypatch):
    """Scan a day, on the morning after it. The scheduler's workers run in this process, which is much quicker."""
    monkeypatch.setattr(Worker, "__init__", lambda self: None)
    monkeypatch.setattr(Worker, "close", lambda self: None)
    monkeypatch.setattr(Worker, "call", lambda self, work, seconds: work())

    def call(number):
        return table.run(day(number + 1)) if request.param == "run" else fh.Scheduler().once(day(number + 1))

    call.statuses = lambda first, end: "".join(call(number).results[-1].status[0] for number in range(first, end))
    return call


@pytest.fixture
def passes(monkeypatch):
    """The span of each pass over the rows."""
    found, measure = [], engine.measure
    monkeypatch.setattr(engine, "measure", lambda reader, *rest: found.append(reader.window) or measure(reader, *rest))
    return found


@pytest.mark.parametrize("recheck", [{}, {"recheck": "3d"}])
def test_a_bad_day_is_stopped_until_it_is_repaired(table, hook, scan, recheck):
    fill(table.define(MAX, **DAILY | recheck), [1, 99, 1, 1, 1])
    for number in range(4):
        scan(number)
    assert (states(table), bad_days(table), kinds(hook)) == (["stopped"], [1], ["opened", "stopped"])
    fill(table, [1] * 5)
    assert scan(4).ok
    assert (states(table), bad_days(table), kinds(hook)) == (["recovered"], [], ["resolved"])
    assert {result["status"] for result in table.store.history()} == {"passed"}


def test_a_stopped_incident_changes_no_result_and_sends_no_reminder(table, hook, scan):
    fill(table.define(MAX, remind="1h", **DAILY), [99, 1, 1, 1])
    scan(0), scan(1), hook.events()
    assert [(report.exit_code, len(report.results)) for report in (scan(2), scan(3))] == [(0, 1), (0, 1)]
    assert hook.events() == []


def test_a_repair_before_the_next_scan_recovers_without_stopping(table, hook, scan):
    fill(table.define(MAX, **DAILY), [99, 1])
    scan(0), fill(table, [1, 1]), scan(1)
    assert (states(table), kinds(hook)) == (["recovered"], ["opened", "resolved"])


def test_an_emptied_window_is_no_repair_and_the_incident_ends_after_14_days(table, hook, scan):
    fill(table.define(MAX, **DAILY), [99] + [1] * 15)
    scan(0), scan(1), fill(table, [None] + [1] * 15), scan(14)
    assert states(table) == ["stopped"]
    scan(15)
    assert (states(table), kinds(hook)) == (["unrepaired"], ["opened", "stopped", "resolved"])


def test_a_wider_bound_repairs_a_window_whose_rows_are_as_they_were(table, scan):
    fill(table.define(MAX, **DAILY), [9, 1, 1])
    scan(0), scan(1), table.define(MAX | {"max": 10}, **DAILY), scan(2)
    assert states(table) == ["recovered"]


def test_a_repair_in_the_table_that_it_refers_to_is_noticed(table, scan, write):
    write(
        "fieldhealth.yaml",
        """
        tables:
          t: {source: t.parquet, timestamp: ts, schedule: daily, monitors: [{test: reference, column: x, to: p.id}]}
          p: {source: p.csv, monitors: [{test: null, column: id}]}
        """,
    )
    fill(table, [7, 1, 1, 1]), write("p.csv", "id\n1\n"), scan(0), scan(1), scan(2)
    assert states(table) == ["stopped"]
    write("p.csv", "id\n1\n7\n"), scan(3)
    assert states(table) == ["recovered"]


def test_a_fault_that_keeps_coming_back_within_a_day_stays_one_incident_with_few_messages(table, hook):
    hours = [datetime(2026, 1, 5) + timedelta(hours=hour) for hour in range(40)]
    table.define(MAX, timestamp="ts", schedule="hourly").fill(ts=hours, x=[99, 1] * 6 + [1] * 28)
    for hour in hours[1:]:
        table.run(hour)
    assert (states(table), len(bad_days(table))) == (["stopped"], 6)
    assert kinds(hook) == ["opened", "stopped", "reminder", "stopped"]


def test_a_batch_that_failed_is_unrepaired_once_the_next_one_passes(table, hook):
    table.define(MAX, **DAILY)
    for number, value in ((1, 99), (1, 1), (2, 99), (3, 1)):
        table.run(day(number), data=pl.DataFrame({"x": [value]}))
    assert (states(table), kinds(hook)) == (["recovered", "unrepaired"], ["opened", "resolved"] * 2)


def test_another_source_is_not_searched_for_a_repair(table):
    fill(table.define(MAX, **DAILY), [99]).run(day(1))
    pl.DataFrame({"ts": [day(0), day(1)], "x": [1, 1]}).write_parquet("next.parquet")
    table.run(day(2), source="next.parquet")
    assert states(table) == ["stopped"]


def test_a_late_file_is_scanned_when_it_arrives(table, hook, scan, write):
    table.define(MAX, source="{date}.csv", schedule="daily")
    write(f"{day(0)}.csv", "x\n1\n"), scan(0), scan(1), write(f"{day(2)}.csv", "x\n1\n"), scan(2)
    assert (states(table), kinds(hook)) == (["stopped"], ["opened", "stopped"])
    write(f"{day(1)}.csv", "x\n99\n"), write(f"{day(3)}.csv", "x\n1\n")
    assert scan(3).ok
    assert (states(table), bad_days(table, 2)) == (["recovered", "stopped"], [1])
    assert sorted(kinds(hook)) == ["opened", "resolved"]
    assert table.store.incident(2)["samples"] == [{"x": 99}]


def test_an_empty_window_is_one_incident_until_it_is_backfilled(table, scan):
    volumes = {"test": "volume", "min": 1}, {"test": "volume", "auto": True, "name": "learned"}
    fill(table.define(*volumes, MAX, **DAILY), [1] * 30)
    scan(29), scan(30), scan(31)
    assert [(it["monitor"], it["cause"]) for it in table.store.incidents()] == [(None, "no_data")]
    fill(table, [1] * 31 + [None, 1]), scan(32)
    assert (states(table), bad_days(table)) == (["stopped"], [31])
    fill(table, [1] * 34), scan(33)
    assert states(table) == ["recovered"]


def test_a_run_names_a_missed_window_and_scanning_it_opens_an_incident_with_one_message(table, hook):
    fill(table.define(MAX, **DAILY), [99] + [1] * 16 + [99, 1]).run(day(17))
    note = "t: the window 2026-01-22 was missed; scan it with: fieldhealth run t --at 2026-01-23"
    assert note in table.run(day(19)).notes
    assert table.run("2026-01-23").exit_code == table.run(day(1)).exit_code == 1  # The second is too old to report.
    assert (states(table), bad_days(table), kinds(hook)) == (["stopped"], [17], ["opened"])
    assert not any("2026-01-22" in note for note in table.run(day(19)).notes)


def test_a_day_that_is_found_bad_next_to_a_stopped_incident_is_reported_and_gets_14_days(table, hook, scan):
    fill(table.define(MAX, **DAILY), [1, 99] + [1] * 26)
    scan.statuses(1, 13)
    assert kinds(hook) == ["opened", "stopped"]
    fill(table, [1, 99, 99] + [1] * 25).run(day(3))
    assert (bad_days(table), kinds(hook)) == ([1, 2], ["opened"])
    scan.statuses(13, 26)
    assert states(table) == ["stopped"]
    scan(26)
    assert states(table) == ["unrepaired"]


def test_a_window_that_a_recheck_finds_bad_gets_an_incident_and_one_message(table, hook):
    fill(table.define(MAX, recheck="3d", **DAILY), [1] * 4)
    for number in range(1, 5):
        fh.Scheduler().once(day(number))
        if number == 2:
            fill(table, [99, 1, 1, 1])
    assert (states(table), bad_days(table), kinds(hook)) == (["stopped"], [0], ["opened"])


def test_the_failing_windows_are_read_in_one_pass_and_only_if_the_source_has_changed(table, passes):
    values = [99, 1, 1, None, 1, 99, 1, 1, 1]
    fill(table.define(MAX, {"test": "average", "column": "x", "max": 5}, samples=0, **DAILY), values)
    for number in range(1, 9):
        table.run(day(number))
    assert len(passes) == 11  # The first scan fails, so three passes look for the start of the fault.
    fill(table, values).run(day(9))
    assert [(span.start.date(), span.end.date()) for span in passes[11:]] == [(day(8), day(9)), (day(0), day(6))]


def test_a_source_that_cannot_show_a_change_is_read_after_1_2_and_4_runs_and_daily(table):
    with duckdb.connect("t.duckdb") as database:
        fill(table, [99, 1, 1])
        database.execute(f"CREATE VIEW t AS FROM '{Path('t.parquet').absolute()}'")
    table.define(MAX, source="t.duckdb", samples=0, **DAILY).run(day(1))

    def looks(at):
        batches = []
        table.run(at, progress=lambda name, rows: rows and batches.append(rows))
        return len(batches) - 1

    assert [looks(day(2)) for _ in range(8)] == [1, 0, 1, 0, 0, 0, 1, 0]
    fill(table, [1, 1, 1])
    assert (looks(day(3)), states(table)) == (1, ["recovered"])


def test_a_repair_in_a_database_file_or_a_delta_table_is_noticed(table):
    rows = pl.DataFrame({"ts": [day(0), day(1)], "x": [99, 1]})
    rows.write_delta("lake")
    with sqlite3.connect("t.db") as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute(f"CREATE TABLE t AS SELECT '{day(0)}' AS ts, 99 AS x UNION SELECT '{day(1)}', 1")
        repairs = {
            "lake": lambda: rows.with_columns(x=pl.lit(1, pl.Int64)).write_delta("lake", mode="overwrite"),
            "t.db": lambda: database.executescript("UPDATE t SET x = 1"),
        }
        for source, repair in repairs.items():
            table.define(MAX, source=source, **DAILY).run(day(1)), table.run(day(2))
            assert states(table) == ["stopped"]
            repair(), table.run(day(2))
            assert states(table) == ["recovered"]
            table.store.path.unlink()
    database.close()


def regions(table, first_bad, days):
    """From one day on, the amounts of one region are a hundred times too high."""
    rng, size = np.random.default_rng(1), 300 * days
    numbers, region = np.arange(size) // 300, rng.choice(["eu", "us", "apac"], size)
    amounts = rng.normal(50, 8, size) * np.where((numbers >= first_bad) & (region == "us"), 100, 1)
    return table.define(AVERAGE | {"level": "critical"}, **DAILY).fill(
        ts=[*map(day, numbers.tolist())], region=region, x=amounts
    )


def test_a_lasting_fault_stays_red_with_its_direction_its_start_and_its_slice(table, scan):
    regions(table, 30, 45)
    assert scan.statuses(29, 45) == "p" + "f" * 15
    [incident] = table.store.incidents()
    result = table.store.incident(1)["result"]
    assert (incident["since"][:10], incident["level_shift"]) == (str(day(30)), True)
    assert result["value"] > result["upper"] and 45 < result["lower"] < result["upper"] < 55
    assert "region = us" in fh.Project.load().explain(1)["text"]


@pytest.mark.parametrize("days_before", [1, 3, 8, 12])
def test_a_fault_that_began_before_the_first_run_has_its_start_and_its_slice(table, scan, days_before):
    regions(table, 30, 46)
    assert scan.statuses(30 + days_before, 33 + days_before) == "fff"
    [incident] = table.store.incidents()
    assert (incident["since"][:10], bad_days(table)) == (str(day(30)), [*range(30, 33 + days_before)])
    assert "region = us" in fh.Project.load().explain(1)["text"]


@pytest.mark.parametrize(
    ("values", "first_bad"),
    [
        ([9, 1, 9], 2),
        ([9, 1, 9, 9, 9], 2),
        ([9, 9, 9], 2),
        ([1] + [9] * 12, 1),
        ([1] + [9] * 30, 1),
        ([1] + [9] * 39, 39),
        ([1, 1, None, None, None], 2),
        ([9, 9, None, None, None], 2),
        ([1] + [None] * 39, 39),
    ],
)
def test_a_fixed_bound_that_fails_its_first_scan_has_the_start_of_the_fault(table, hook, scan, values, first_bad):
    fill(table.define(MAX, **DAILY), values)
    scan(len(values) - 1)
    [incident] = table.store.incidents()
    assert (incident["since"][:10], bad_days(table)) == (str(day(first_bad)), [*range(first_bad, len(values))])
    [(_, _, message)] = hook.taken
    [sent] = [event["incident"] for event in message["events"]]
    assert (sent["since"], len(sent["windows"])) == (incident["since"], len(values) - first_bad)


def test_the_start_of_a_fault_is_found_across_days_without_rows(table, scan):
    fill(table.define(MAX, **DAILY), [1, 9, None, None, 9])
    scan(4)
    assert bad_days(table) == [1, 4]


def test_each_group_has_its_own_start_and_the_days_before_the_first_run_must_be_repaired_too(table, scan):
    def load(a, b):
        table.fill(ts=[day(number) for number in range(5)] * 2, g=["a"] * 5 + ["b"] * 5, x=a + b)

    table.define(MAX | {"group_by": "g"}, **DAILY)
    load([1, 9, 9, 9, 1], [9, 1, 9, 9, 1])
    scan(3)
    assert (bad_days(table, 1), bad_days(table, 2)) == ([1, 2, 3], [2, 3])
    assert fh.Project.load().failing_rows(1).height == 3
    load([1, 9, 1, 1, 1], [9, 1, 1, 1, 1])
    scan(4)
    assert (states(table), bad_days(table)) == (["stopped", "recovered"], [1])


@pytest.mark.parametrize("call_normal", [["accept", "1"], ["feedback", "1", "--false-alarm"]])
@pytest.mark.parametrize(
    ("monitor", "health"), [(AVERAGE, "healthy"), ({"test": "schema"}, "healthy"), (MAX | {"max": 200}, "warning")]
)
def test_calling_a_failure_normal_gives_at_once_the_health_of_the_next_scan(table, cli, call_normal, monitor, health):
    def healths():
        return [row["health"] for row in fh.Project.load().health()["tables"]]

    table.define(monitor, schedule="external")
    for number, value in enumerate(STEADY):
        table.fill(x=[value], dropped=[1]).run(day(number))
    table.fill(x=[300]).run(day(20))
    cli("incidents", *call_normal)
    assert healths() == [health]
    table.store.reopen(1)
    assert healths() == ["warning"]
    cli("incidents", *call_normal)
    table.run(day(21))
    assert healths() == [health]


def test_a_change_long_before_the_first_run_is_normal(table, scan):
    regions(table, 30, 61)
    assert scan.statuses(60, 61) == "p"


def test_a_table_that_died_long_before_the_first_run_is_empty_since_then(table, scan):
    fill(table.define({"test": "volume", "auto": True}, MAX, **DAILY), [1] * 40)
    scan(69)
    assert [incident["since"][:10] for incident in table.store.incidents()] == [str(day(40))]


def test_a_fault_stays_red_when_no_normal_value_is_left_in_its_history(table):
    fill(table.define(AVERAGE, **DAILY), STEADY + [300] * 250)
    assert [table.run(day(number)).status for number in (21, 150, 270)] == ["failed"] * 3


def test_resolving_by_hand_changes_nothing_about_what_is_normal(table, scan):
    fill(table.define(AVERAGE, **DAILY), STEADY + [300] * 14)
    for number in range(20, 34):
        assert scan.statuses(number, number + 1) == "f"
        table.store.resolve([incident["id"] for incident in table.store.incidents()])
    assert table.store.incident(14)["since"][:10] == str(day(20))


@pytest.mark.parametrize("failures", [1, 8])
def test_an_accepted_change_is_normal_at_once_and_keeps_its_weekends(table, scan, failures):
    week = [100, 102, 99, 101, 98, 30, 31]
    fill(table.define(AVERAGE, **DAILY), week * 6 + [3 * value for value in week] * 3 + week)
    assert scan.statuses(41, 42 + failures) == "p" + "f" * failures
    table.store.accept(1)
    assert table.run(day(42 + failures)).ok
    assert (scan.statuses(42 + failures, 63), states(table)) == ("p" * (21 - failures), ["accepted"])
    assert scan.statuses(63, 65) == "ff"  # The old level is now the change.


def test_an_accepted_share_of_nulls_is_normal_and_a_higher_one_still_fails(table):
    rng, shares = np.random.default_rng(2), [0.01] * 30 + [0.3] * 9 + [0.6]
    values = [None if rng.random() < share else 1 for share in shares for _ in range(1_000)]
    table.define({"test": "null", "column": "x", "auto": True}, **DAILY)
    table.fill(ts=[day(row // 1_000) for row in range(len(values))], x=values).run(day(31))
    table.store.accept(1)
    assert [table.run(day(number)).ok for number in range(32, 41)] == [True] * 8 + [False]


@pytest.mark.parametrize("call_normal", [fh.Store.accept, lambda store, id: store.feedback(id, "false_alarm")])
def test_calling_it_normal_can_be_taken_back(table, hook, scan, call_normal):
    fill(table.define(AVERAGE, **DAILY), STEADY + [300] * 9)
    assert scan.statuses(20, 21) == "f"
    call_normal(table.store, 1)
    assert scan.statuses(21, 28) == "p" * 7
    table.store.reopen(1)
    assert (scan.statuses(28, 29), states(table)) == ("f", ["open"])
    assert kinds(hook) == ["opened", "resolved", "opened"]


def test_a_dropped_column_stays_red_until_it_is_back(table, scan):
    table.define({"test": "schema"}, schedule="daily").fill(a=[1], b=[1])
    scan(0), table.fill(a=[1], renamed=[1])
    assert scan.statuses(1, 4) == "fff" and table.run(day(4)).status == "failed"
    table.fill(a=[1], b=[1])
    assert (scan.statuses(4, 6), states(table)) == ("pp", ["recovered"])
    table.fill(a=[1], b=[1], added=[1])
    assert (scan.statuses(6, 8), states(table)) == ("fp", ["recovered"] * 2)


def test_a_dropped_column_can_be_accepted_and_that_can_be_taken_back(table, scan):
    table.define({"test": "schema"}, schedule="daily").fill(a=[1], b=[1])
    scan(0), table.fill(a=[1]), scan(1), table.store.resolve(1)
    assert scan.statuses(2, 3) == "f"
    table.store.accept(2)
    assert table.run(day(3)).ok and scan.statuses(3, 5) == "pp"
    table.store.reopen(2)
    assert (scan.statuses(5, 7), states(table)) == ("ff", ["by_hand", "open"])


def test_a_table_that_is_commented_out_for_a_moment_gets_its_incident_back(table, hook, scan):
    fill(table.define(MAX, **DAILY), [99]), scan(0), table.store.acknowledge(1)
    project = Path("fieldhealth.yaml").read_text()
    Path("fieldhealth.yaml").write_text(project.replace('"t":', '"other":').replace('"max": 5', '"max": 500'))
    scan(0)
    assert states(table) == ["retired"]
    Path("fieldhealth.yaml").write_text(project), scan(0)
    assert (states(table), bad_days(table)) == (["acknowledged"], [0])
    assert kinds(hook) == ["opened", "resolved", "opened"]
