from datetime import datetime

import polars as pl
import pytest

import fieldhealth as fh

NULLS = {"test": "null", "column": "x"}
BAD, GOOD, NONE = [1, None], [1, 2], pl.Series([], dtype=pl.Int64)


@pytest.fixture
def table(table):
    return table.define(NULLS, schedule="external")


def states(table):
    return [(row["monitor"], row["status"], row["occurrences"]) for row in table.store.incidents(all=True)]


def test_repeats_share_an_incident_and_a_pass_resolves_it(table):
    assert [table.day(day, x=BAD).results[0].incident for day in (1, 2)] == [1, 1]
    assert table.day(3, x=GOOD).results[0].incident is None
    assert table.day(4, x=BAD).results[0].incident == 2
    first = table.store.incident(1)
    assert (first["status"], first["resolution"], first["occurrences"], len(first["results"])) == (
        "resolved",
        "recovered",
        2,
        2,
    )
    assert [(event["event"], event["author"]) for event in first["events"]] == [
        (event, "fieldhealth") for event in ("opened", "repeated", "resolved")
    ]


def test_a_rerun_replaces_its_results_and_acts_only_on_a_new_verdict(table):
    table.day(1, x=BAD)
    table.day(1, x=BAD)
    assert (states(table), len(table.store.incident(1)["events"])) == ([("null:x", "open", 1)], 1)
    table.day(1, x=GOOD)
    assert states(table) == [("null:x", "resolved", 1)]
    assert [row["status"] for row in table.store.history()] == ["passed"]


def test_a_backfill_of_all_records_stores_and_fails_but_touches_no_incident(table):
    table.day(5, x=GOOD)
    report = table.day(1, x=BAD)
    assert (report.exit_code, states(table), len(table.store.history())) == (1, [], 2)
    assert "backfill" in report.notes[0]
    table.day(6, x=BAD)
    table.day(2, x=GOOD)
    assert states(table) == [("null:x", "open", 1)]


def test_a_new_monitor_opens_nothing_in_a_backfill(table):
    table.day(5, x=GOOD)
    table.define(NULLS, {"test": "unique", "column": "x"}, schedule="external").day(1, x=[1, 1])
    assert states(table) == []


def test_a_mistyped_year_does_not_switch_incidents_off(table):
    table.fill(x=GOOD).run("2926-03-01")
    table.day(2, x=BAD)
    assert states(table) == [("null:x", "open", 1)]
    assert fh.Project.load().monitors()[0]["status"] == "failed"


def test_a_monitor_with_a_longer_delay_is_no_backfill(table):
    table.define(NULLS, NULLS | {"name": "late", "delay": "2d"}, schedule="daily")
    table.day(5, x=GOOD)
    assert [result.incident for result in table.day(6, x=BAD)] == [1, 2]


def test_an_error_neither_resolves_nor_erases(table):
    table.day(1, x=BAD)
    assert table.day(1, y=GOOD).exit_code == table.day(2, y=GOOD).exit_code == 2
    assert [(row["cause"], row["occurrences"]) for row in table.store.incidents()] == [("failed", 1), ("error", 2)]
    assert [row["status"] for row in table.store.history()] == ["error", "failed"]


def test_an_empty_table_is_one_incident_at_the_highest_level(table):
    table.define(NULLS | {"level": "info"}, {"test": "unique", "column": "x", "level": "critical"}, schedule="external")
    assert [result.incident for day in (1, 2) for result in table.day(day, x=NONE)] == [1] * 4
    assert (states(table), table.store.incidents()[0]["level"]) == ([(None, "open", 2)], "critical")
    table.day(3, x=GOOD)
    assert table.store.incidents() == []


def test_rows_outside_the_window_do_not_resolve_an_empty_window(table):
    table.define(NULLS, NULLS | {"name": "all", "timestamp": "none"}, timestamp="ts", schedule="daily")
    table.day(9, x=[1], ts=[datetime(2026, 3, 1)])
    table.run("2026-03-10", monitor="all")
    assert states(table) == [(None, "open", 1)]


def test_an_allowed_empty_table_opens_nothing(table):
    table.define(NULLS, allow_empty=True).day(1, x=NONE)
    assert states(table) == []


def test_both_lengths_share_one_incident(table):
    table.define({"test": "string_length", "column": "x", "min": 2, "max": 2}, schedule="external")
    assert [result.incident for result in table.day(1, x=["a", "abc"])] == [1, 1]
    assert [result.incident for result in table.day(2, x=["ab", "abc"])] == [None, 1]
    assert states(table) == [("string_length:x", "open", 2)]


def test_a_vanished_group_does_not_recover(table):
    table.define(NULLS, group_by="g", schedule="external").day(1, g=["a", "b"], x=BAD)
    for day in range(2, 10):
        report = table.day(day, g=["a"], x=[1])
        assert (report.ok, report.results[1].group, report.results[1].status) == (True, {"g": "b"}, "no_data")
    assert [row["group"] for row in table.store.incidents()] == [{"g": "b"}]


def test_a_group_is_the_same_whatever_its_type(table):
    table.define(NULLS, group_by="g", schedule="external").day(1, g=[7], x=pl.Series([None], dtype=pl.Int64))
    assert len(table.day(2, g=[7.0], x=[1]).results) == 1
    assert table.store.incidents() == []


def test_a_filter_that_keeps_nothing_is_its_monitors_incident(table):
    table.define(NULLS | {"where": "x > 5"}, group_by="g", schedule="external").day(1, g=["a"], x=[1])
    assert states(table) == [("null:x:by:g", "open", 1)]
    table.day(2, g=["a"], x=[6])
    assert table.store.incidents() == []


def test_only_a_return_to_the_earlier_level_resolves_a_rolling_incident(table):
    table.define({"test": "cardinality", "column": "x"}, schedule="external")
    statuses = [table.day(day, x=range(count)).status for day, count in enumerate([3] * 5 + [9] * 7, 1)]
    assert statuses[5:] == ["failed"] * 7
    [incident] = table.store.incidents()
    assert (incident["status"], incident["level_shift"]) == ("open", True)
    table.day(13, x=range(3))
    assert table.store.incidents() == []


def test_an_incident_follows_an_unambiguous_rename(table):
    table.day(1, x=BAD)
    table.define(NULLS | {"name": "new"}, schedule="external").day(2, x=BAD)
    assert states(table) == [("new", "open", 2)]
    assert len(table.store.history(monitor="new")) == 2


def test_an_ambiguous_rename_retires_the_old_name(table):
    table.day(1, x=BAD)
    table.define(NULLS | {"name": "a"}, NULLS | {"name": "b"}, schedule="external").day(2, x=BAD)
    assert states(table) == [("a", "open", 1), ("b", "open", 1), ("null:x", "resolved", 1)]
    assert table.store.incident(1)["resolution"] == "retired"


def test_a_disabled_or_unselected_monitor_keeps_its_incident(table):
    other = {"test": "unique", "column": "x"}
    table.day(1, x=BAD)
    table.define(NULLS | {"enabled": False}, other, schedule="external").day(2, x=GOOD)
    table.define(NULLS, other, schedule="external").run("2026-03-03", monitor="unique:x")
    assert states(table) == [("null:x", "open", 1)]


def test_a_project_retires_only_its_own_monitors(table, write):
    table.fill(x=BAD)
    fh.scan("t.parquet", fh.Null("x", name="script"), table="t", store=table.store.path)
    write("other.yaml", "tables: {u: {source: t.parquet, monitors: [{test: null, column: x}]}}")
    fh.Project.load("other.yaml").run()
    table.run()
    assert len(table.store.incidents()) == 3


def test_an_earlier_spike_does_not_widen_what_counts_as_normal(table):
    table.define({"test": "cardinality", "column": "x"}, schedule="external")
    statuses = [table.day(day, x=range(count)).status for day, count in enumerate([10] * 5 + [20, 10, 40, 30], 1)]
    assert statuses[5:] == ["failed", "passed", "failed", "failed"]
    assert [row["id"] for row in table.store.incidents()] == [2]


def test_a_rerun_with_a_wider_tolerance_takes_a_rolling_failure_back(table):
    cardinality = {"test": "cardinality", "column": "x", "window": 2}
    table.define(cardinality, schedule="external")
    assert [table.day(day, x=range(count)).ok for day, count in enumerate([20, 20, 21], 1)] == [True, True, False]
    table.define(cardinality | {"tolerance": "10%"}, schedule="external").run("2026-03-03")
    assert table.store.incidents() == []


def test_a_group_that_is_no_longer_watched_is_retired(table):
    table.define(NULLS | {"groups": ["a", "typo"]}, group_by="g", schedule="external").day(1, g=["a"], x=[1])
    table.define(NULLS | {"groups": ["a"]}, group_by="g", schedule="external").run("2026-03-02")
    assert table.store.incident(1)["resolution"] == "retired"


def test_a_project_checked_out_elsewhere_still_retires_its_monitors(table, write):
    table.fill(x=BAD)
    for folder, test in (("first", "null"), ("second", "unique")):
        write(
            f"{folder}/fieldhealth.yaml",
            f"tables: {{t: {{source: ../t.parquet, monitors: [{{test: {test}, column: x}}]}}}}",
        )
        fh.Project.load(folder, store=table.store.path).run()
    assert states(table) == [("null:x", "resolved", 1)]


def test_running_one_monitor_does_not_lower_the_tables_incident(table):
    table.define(NULLS | {"level": "info"}, {"test": "unique", "column": "x", "level": "critical"}).day(1, x=NONE)
    table.run("2026-03-02", monitor="null:x")
    assert table.store.incidents()[0]["level"] == "critical"


def test_an_older_window_that_fails_again_stays_with_its_incident(table):
    for day in (1, 2, 1):
        table.day(day, x=BAD)
    assert (states(table), len(table.store.incident(1)["results"])) == ([("null:x", "open", 2)], 2)


@pytest.mark.parametrize(
    ("before", "after"),
    [({}, {"group_by": "g"}), ({"group_by": "g"}, {}), ({"group_by": "g", "groups": ["z"]}, {"group_by": "g"})],
)
def test_an_incident_that_no_scan_could_resolve_is_retired(table, before, after):
    table.define(NULLS | {"name": "n"} | before, schedule="external").day(1, g=["a", "a"], x=BAD)
    table.define(NULLS | {"name": "n"} | after, schedule="external").day(2, g=["a", "a"], x=GOOD)
    assert [row["resolution"] for row in table.store.incidents(all=True)] == ["retired"]
