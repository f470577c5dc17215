"""Profiles in a project: what is stored, what is read again, and the tests over them."""

import json
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fieldhealth as fh

DAILY = {"type": "time_series", "granularities": ["1d"]}
REVENUE = [
    {"name": "per_order", "derived": "revenue / nullif(count, 0)"},
    {"name": "revenue", "aggregate": "sum(amount)", "description": "It's all the money."},
    {"name": "change", "drift": "{{current_df}}.revenue - {{base_df}}.revenue"},
]


def orders(days=40, rows=100):
    rng, day = np.random.default_rng(0), np.arange(days).repeat(rows)
    stamps = [datetime(2026, 1, 1, 12) + timedelta(int(it)) for it in day]
    regions = rng.choice(["eu", "us"], len(day))
    return pl.DataFrame(
        {
            "ts": stamps,
            "amount": rng.normal(50, 5, len(day)),
            "region": regions,
            "email": [f"p{it % 9}@x.org" for it in range(len(day))],
        }
    )


def ask(query):
    return [tuple(row.values()) for row in fh.Project.load().sql(query)]


def profiled(report):
    return next(int(note.split()[2]) for note in report.notes if "profiled" in note)


@pytest.fixture
def shop(table):
    return table.fill(**orders().to_dict())


def test_a_refresh_reads_only_new_and_recent_windows(shop):
    shop.define(profile=DAILY | {"metrics": REVENUE}, timestamp="ts")
    assert [profiled(shop.run(at)) for at in ("2026-02-01T06:00", "2026-02-02T06:00", "2026-02-09T06:00")] == [32, 3, 9]
    shop.fill(**orders().filter(pl.col("ts") > datetime(2026, 2, 5)).to_dict()).run("2026-02-11")
    daily = orders().group_by("ts").agg(pl.col("amount").sum()).sort("ts")["amount"]
    found = ask("SELECT revenue, per_order FROM t_profile_metrics WHERE column_name = ':table' ORDER BY window_start")
    assert np.allclose(found, [(it, it / 100) for it in daily])
    assert np.allclose(
        ask("SELECT change FROM t_drift_metrics WHERE column_name = ':table' ORDER BY window_end"),
        daily.diff()[1:].to_frame(),
    )
    assert ask("SELECT comment FROM duckdb_columns() WHERE column_name = 'revenue'") == [("It's all the money.",)]


@pytest.mark.parametrize(
    ("granularity", "start", "end"),
    [
        ("5m", "2026-03-29T01:55+01:00", "2026-03-29T03:00+02:00"),
        ("30m", "2026-03-29T01:30+01:00", "2026-03-29T03:00+02:00"),
        ("1h", "2026-03-29T01:00+01:00", "2026-03-29T03:00+02:00"),
        ("1d", "2026-03-29T00:00+01:00", "2026-03-30T00:00+02:00"),
        ("1w", "2026-03-23T00:00+01:00", "2026-03-30T00:00+02:00"),
        ("2w", "2026-03-16T00:00+01:00", "2026-03-30T00:00+02:00"),
        ("3w", "2026-03-09T00:00+01:00", "2026-03-30T00:00+02:00"),
        ("4w", "2026-03-16T00:00+01:00", "2026-04-13T00:00+02:00"),
        ("1mo", "2026-03-01T00:00+01:00", "2026-04-01T00:00+02:00"),
        ("1y", "2026-01-01T00:00+01:00", "2027-01-01T00:00+01:00"),
    ],
)
def test_each_granularity_and_a_row_from_long_ago(table, granularity, start, end):
    table.define(
        profile={"type": "time_series", "granularities": granularity}, timestamp="ts", timezone="Europe/Berlin"
    )
    table.fill(ts=[datetime(1970, 1, 1), datetime(2026, 3, 29, 1, 59), None]).run("2026-04-02")
    _, found = ask("SELECT epoch(window_start), epoch(window_end) FROM t_profile_metrics WHERE column_name = 'ts'")
    assert found == tuple(datetime.fromisoformat(it).timestamp() for it in (start, end))


def test_changing_the_profile_loses_nothing_and_fills_in_what_is_new(shop):
    shop.define(profile=DAILY | {"metrics": REVENUE, "slices": "region"}, timestamp="ts").run("2026-01-11")
    shop.fill(**orders()[150:].to_dict())
    shop.define(
        profile=DAILY | {"metrics": [{"name": "top", "aggregate": "max(amount)"}], "exclude": "email"}, timestamp="ts"
    )
    shop.run("2026-01-12")
    query = """SELECT monitor_version, count(*), min(count), count(revenue), count(top) FROM t_profile_metrics
               WHERE column_name = ':table' AND slice_key IS NULL GROUP BY 1 ORDER BY 1"""
    assert ask(query) == [(0, 2, 100, 2, 0), (1, 10, 100, 9, 10)]
    assert ask("SELECT count(change), count(slice_key) > 0 FROM t_drift_metrics WHERE column_name = ':table'") == [
        (30, True)
    ]
    assert b"@x.org" not in Path(".fieldhealth/store.db").read_bytes()


def test_a_baseline_is_read_once_and_a_new_one_is_compared_with_all_windows(shop):
    base = orders(3).drop("ts")
    base.write_parquet("base.parquet")
    shop.define(
        {"test": "drift", "column": "amount", "max": 0.3}, profile=DAILY | {"baseline": "base.parquet"}, timestamp="ts"
    )
    assert shop.run("2026-01-21").status == "passed"
    base.with_columns(pl.col("amount") + 100).write_parquet("base.parquet")
    [result] = shop.run("2026-01-22")
    assert (result.monitor, result.value, result.incident) == ("drift:amount", 1, 1)
    assert ask(
        "SELECT count(*), min(drift_score) FROM t_drift_metrics WHERE drift_type = 'BASELINE' AND avg_delta < 0"
    ) == [(22, 1)]
    assert ask("SELECT window_end, count FROM t_profile_metrics WHERE log_type = 'BASELINE' LIMIT 1") == [(None, 300)]


def test_labels_that_arrive_late_are_picked_up(table):
    data = orders(30, 10).with_columns(said=1, label=pl.when(pl.col("ts").dt.day() < 3).then(1))
    profile = DAILY | {
        "type": "inference",
        "problem": "classification",
        "prediction": "said",
        "label": "label",
        "model_id": "region",
    }
    table.define(profile=profile, timestamp="ts").fill(**data.to_dict()).run("2026-01-31")
    late = data.with_columns(label=pl.when(pl.col("ts").dt.day() < 3).then(1).when(pl.col("ts").dt.day() == 5).then(0))
    assert profiled(table.fill(**late.to_dict()).run("2026-02-03")) == 2
    query = "SELECT day(window_start), accuracy_score FROM t_profile_metrics WHERE region = '*' AND accuracy_score >= 0"
    assert ask(query) == [(1, 1), (2, 1), (5, 0)]


def test_a_metric_is_trained_judged_by_slice_and_alerts(table, hook):
    cents = pl.when((pl.col("ts") > datetime(2026, 2, 8)) & (pl.col("region") == "us")).then(100).otherwise(1)
    table.fill(**orders().with_columns(pl.col("amount") * cents).to_dict())
    monitors = [
        {"test": "metric", "metric": "revenue", "auto": True},
        {"test": "drift", "column": "Amount", "auto": True},
    ]
    monitors += [{"test": "metric", "column": "amount", "metric": "median", "max": 60, "group_by": "region"}]
    table.define(
        *monitors,
        profile={"type": "time_series", "granularities": ["1d", "1w"], "metrics": REVENUE, "slices": "region"},
        timestamp="ts",
    )
    assert [it.status for it in table.run("2026-02-08", dry_run=True)] == ["passed"] * 4 and not Path(
        ".fieldhealth"
    ).exists()
    report = table.run("2026-02-09")
    assert [(it.group, it.status) for it in report] == [(None, "failed")] * 2 + [
        ({"region": "eu"}, "passed"),
        ({"region": "us"}, "failed"),
    ]
    assert hook.events() == [[("opened", 1), ("opened", 2), ("opened", 3)]] and "made a new store" in str(report.notes)
    assert report.results[3].message.startswith("median of amount is ")
    assert [row["windows"] for row in fh.Project.load().train(at="2026-02-09", dry_run=True)] == [39, 38]


def test_snapshots_are_compared_with_the_one_before(table):
    table.define({"test": "drift", "column": "s", "metric": "tv_distance", "max": 0.4}, profile={})
    first = table.day(1, s=list("aaab"))
    table.fill(s=list("abbb")), fh.Project.load().profile(at="2026-03-01T12:00")  # A look hides no drift.
    second, again = (table.day(2, s=list(text)) for text in ("abbb", "aabb"))
    assert (first.ok, first.results[0].message) == (True, "there is no window before it to compare with")
    assert [(it.results[0].value, it.status) for it in (second, again)] == [(0.5, "failed"), (0.25, "passed")]


def test_the_scheduler_refreshes_and_a_broken_profile_is_an_incident(shop, cli):
    test = {"test": "metric", "metric": "count", "min": 700, "granularity": "1w"}
    shop.define(test, profile={"type": "time_series", "granularities": ["1d", "1w"]}, timestamp="ts", schedule="daily")
    assert [cli("schedule", "--once", "--at", f"2026-01-{day}").exit_code for day in (12, 13, 27)] == [0] * 3
    assert [row["value"] for row in shop.store.history(monitor="metric:count")] == [700] * 3
    assert ask("SELECT count(*) FROM t_profile_metrics WHERE granularity = '1d' AND column_name = 'ts'") == [(27,)]
    shop.fill(other=[1])
    assert cli("schedule", "--once", "--at", "2026-01-28").exit_code == 2
    assert 'no column "ts"' in shop.store.incidents()[0]["message"]


def test_a_file_a_day_and_a_batch_are_each_one_window(table):
    for day in (1, 2, 3, 5):
        pl.DataFrame({"x": range(day)}).write_parquet(f"2026-03-0{day}.parquet")
    table.define(
        {"test": "drift", "metric": "count_delta", "max": 1}, profile=DAILY, source="{date}.parquet", schedule="daily"
    )
    assert [
        (it.value, it.status) for day in (4, 5, 6) for it in table.run(f"2026-03-0{day}", monitor="drift:count_delta")
    ] == [(1, "passed"), (None, "no_data"), (2, "failed")]
    assert table.run("2026-03-07", data=pl.DataFrame({"x": range(9)})).results[0].value == 4
    assert table.run("2026-03-07", data=pl.DataFrame({"x": [1]}).clear()).results[0].status == "no_data"
    for day in (1, 4):  # One is mended, and one comes late.
        pl.DataFrame({"x": range(20)}).write_parquet(f"2026-03-0{day}.parquet")
    table.run("2026-03-06")
    assert ask("SELECT count FROM t_profile_metrics WHERE column_name = 'x'") == [(20,), (2,), (3,), (20,), (5,), (9,)]


def test_a_window_that_is_judged_is_read_as_it_is_now(shop):
    shop.define(
        {"test": "metric", "metric": "count", "min": 100, "delay": "5d"},
        profile=DAILY,
        timestamp="ts",
        schedule="daily",
    )
    hole = orders().filter(pl.col("ts").dt.day() != 4)
    found = [
        shop.fill(**rows.to_dict()).run(f"2026-01-10T0{hour}:00").results[0]
        for hour, rows in enumerate([orders()[:350], orders(), hole])
    ]
    assert [(it.value, it.status) for it in found] == [(50, "failed"), (100, "passed"), (None, "no_data")]
    assert ask("SELECT day(window_cmp_start) FROM t_drift_metrics WHERE day(window_start) IN (4, 5) LIMIT 1") == [(3,)]


def test_a_source_that_is_pruned_takes_nothing_from_a_window(shop):
    shop.define(profile=DAILY | {"granularities": "1mo"}, timestamp="ts").run("2026-02-01")
    shop.fill(**orders()[2_000:].to_dict()).run("2026-02-03")
    assert ask("SELECT count FROM t_profile_metrics WHERE column_name = 'ts'") == [(3_100,), (900,)]


def test_an_excluded_column_leaves_no_slice_and_may_be_gone(shop):
    shop.define(profile={"slices": ["email", "upper(email)"]}).run("2026-01-01")
    assert shop.define(profile={"exclude": "email"}).fill(x=[1]).run("2026-01-02").ok
    assert b"@x.org" not in Path(".fieldhealth/store.db").read_bytes().lower()


def test_a_baseline_may_lack_what_a_slice_or_a_metric_needs(shop):
    orders(2).select("email").write_parquet("base.parquet")
    shop.define(
        {"test": "drift", "column": "email", "max": 0.1},
        profile={"baseline": "base.parquet", "slices": "region", "metrics": REVENUE},
    )
    assert (report := shop.run()).status == "passed" and "these need: region, revenue" in str(report.notes)


def test_a_changed_aggregate_starts_the_history_of_what_is_derived_from_it_afresh(shop):
    for text in ("sum(amount)", "100 * sum(amount)"):
        metrics = [REVENUE[0], {"name": "revenue", "aggregate": text}]
        shop.define(
            {"test": "metric", "metric": "per_order", "auto": True},
            profile=DAILY | {"metrics": metrics},
            timestamp="ts",
        )
        assert shop.run("2026-02-09").status == "passed"


def test_a_profile_in_each_database(table, put):
    profile = DAILY | {"metrics": REVENUE, "slices": ["amount > 50"], "baseline": "old"}
    table.top["include"], source = "old.yaml", put(orders(4))
    Path("old.yaml").write_text(
        json.dumps({"tables": {"old": {"source": put(orders(4)[:100], "older"), "monitors": [{"test": "schema"}]}}})
    )
    table.define({"test": "metric", "metric": "per_order", "min": 0}, profile=profile, timestamp="ts", source=source)
    assert fh.Project.load().validate() == []
    assert fh.Project.load().run("t", at="latest").results[0].value == pytest.approx(orders(4)["amount"][300:].mean())
    query = """SELECT drift_type, count(*), min(drift_score) = 0 FROM t_drift_metrics
               WHERE slice_value = 'true' AND column_name = 'amount' GROUP BY 1 ORDER BY 1"""
    assert ask(query) == [("BASELINE", 4, True), ("CONSECUTIVE", 3, False)]


def test_in_a_script():
    monitors = [
        fh.Profile(type="time_series", timestamp="ts"),
        fh.Drift("amount", max=0.3),
        fh.Metric("region", metric="distinct_count", min=3),
    ]
    assert [it.status for it in fh.scan(orders(), monitors, at="latest")] == ["passed", "failed"]


@pytest.mark.parametrize(
    ("profile", "monitor", "says"),
    [
        ({"metrics": [{"name": "a", "derived": "revenu / 2"}, REVENUE[1]]}, {}, 'Did you mean "revenue"'),
        ({"metrics": [REVENUE[0], REVENUE[1] | {"columns": "amount"}]}, {}, "need the same columns"),
        ({"metrics": [{"name": "a", "derived": "mean * 2"}]}, {}, "the row :table has not"),
        ({"metrics": [{"name": "a", "derived": "b"}, {"name": "b", "derived": "a + 1"}]}, {}, "in a circle"),
        ({"metrics": [{"name": "a", "aggregate": "avg(sum(amount))"}]}, {}, "aggregate within an aggregate"),
        ({"metrics": [{"name": "a", "aggregate": "sum(amount) / amount"}]}, {}, "outside any aggregate"),
        ({"metrics": [{"name": "a", "aggregate": "sum({{input_column}})"}]}, {}, "needs columns"),
        ({"metrics": [{"name": "a", "aggregate": "sum(amount) FROM t"}]}, {}, "not a single expression"),
        ({"metrics": [{"name": "a", "derived": "sum(count)"}]}, {}, "aggregate"),
        ({"metrics": [{"name": "a", "derived": "{{count}} + 1"}]}, {}, "bare names"),
        ({"metrics": [{"name": "a", "drift": "count"}]}, {}, "does not compare two windows"),
        ({"metrics": [{"name": "Mean", "aggregate": "avg(amount)"}]}, {}, "already"),
        ({"metrics": [{"name": "a"}]}, {}, "needs one of"),
        ({"granularities": ["1d"]}, {}, "type: time_series"),
        ({"type": "time_series"}, {}, "needs a timestamp"),
        ({"exclude": "email", "slices": "lower(Email)"}, {}, "that is excluded"),
        ({"type": "inference"}, {}, "needs problem and prediction"),
        (None, {"test": "drift", "column": "x", "max": 1}, "the table has none"),
        ({}, {"test": "drift", "column": "x", "metric": "psi", "max": 1}, 'no drift "psi"'),
        ({}, {"test": "metric", "metric": "mean", "max": 1}, "Give it a column"),
        ({}, {"test": "drift", "column": "x", "against": "baseline", "max": 1}, "no baseline"),
        ({}, {"test": "metric", "metric": "count", "group_by": "region", "max": 1}, "slices"),
    ],
)
def test_what_would_be_null_for_ever_is_an_error_on_loading(table, profile, monitor, says):
    table.define(*filter(None, [monitor]), profile=profile)
    with pytest.raises(fh.ConfigError, match=says):
        fh.Project.load()


@pytest.mark.parametrize(
    ("profile", "monitor", "says"),
    [
        ({"metrics": [{"name": "a", "aggregate": "sum(amont)"}]}, {}, "amont"),
        ({"slices": "amount >"}, {}, "slice"),
        ({"exclude": "emial"}, {}, 'Did you mean "email"'),
        ({"baseline": "none.parquet"}, {}, "no data at none.parquet"),
        ({"exclude": "email"}, {"test": "drift", "column": "email", "max": 1}, 'no column "email" in the profile'),
        ({}, {"test": "metric", "column": "region", "metric": "mean", "max": 1}, "has no mean"),
    ],
)
def test_validate_and_run_find_the_rest(shop, profile, monitor, says):
    shop.define(*filter(None, [monitor]), {"test": "null", "column": "ts"}, profile=profile)
    assert says in str(fh.Project.load().validate()[0])
    assert {it.status: says in it.message for it in shop.run()} == {"error": True, "passed": False}


def test_the_commands(shop, cli):
    shown = cli("profile", "t.parquet").stdout
    assert "4,000 rows" in shown and "█" in shown and "p0@x.org 11%" in shown and not Path(".fieldhealth").exists()
    orders().with_columns(pl.col("amount") + 5).write_csv("later.csv")
    assert cli("profile", "later.csv", "--against", "t.parquet").stdout.splitlines()[2].startswith("amount  0.3")
    shop.define({"test": "null", "column": "ts"}, profile=DAILY, timestamp="ts").run()
    assert cli("profile").stdout.startswith("t, 2026-02-09: 100 rows")
    assert json.loads(cli("profile", "t", "--full", "--format", "json").stdout)[0]["count"] == 100
    assert [
        cli("forget", *words).exit_code for words in (["t"], ["u", "--yes"], ["t", "--yes", "--profiles-only"])
    ] == [2, 2, 0]
    assert shop.store.history() and b"@x.org" not in Path(".fieldhealth/store.db").read_bytes()
    assert (
        cli("forget", "t", "--yes").exit_code == 0
        and ask("SELECT count(*) FROM scans") == [(0,)]
        and not shop.store.history()
    )


def test_names_and_values_are_shown_as_text():
    found = fh.profile(pl.DataFrame({"[red]<b>": ["<i>\x1b[2J"] * 3, "when": [date.max] * 3}))
    assert (
        "\x1b" not in repr(found)
        and "[red]<b>" in repr(found)
        and "to 9999-12-31" in repr(found)
        and "<i>" not in found._repr_html_()
    )
    assert repr(fh.profile(pl.DataFrame({"x": [1]}).clear())) == "data: 0 rows"
