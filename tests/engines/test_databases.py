"""Whole jobs on each database, held to what the same rows give as a frame."""

import json
import math
import random
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh

START = datetime(2026, 3, 10)
ODD = 'we"ird`; -- ${x} {0}'
ONLY_MOMENTS = pytest.mark.not_on("clickhouse")  # It has no timestamps without a zone.


def found(report):
    assert report.status != "error", report
    return [
        (it.monitor, it.group, it.status, it.rows, it.failing, it.value and pytest.approx(it.value)) for it in report
    ]


def orders(rows=1_200):
    """Every 37 minutes, across a change of the clocks. On the last day, prices in the north go missing."""
    rng = random.Random(1)
    stamps = [START + timedelta(minutes=37 * row) for row in range(rows)]
    regions = [rng.choice(["north", "south", "o'st", None]) for _ in stamps]
    return pl.DataFrame(
        {
            "id": range(rows),
            "ts": [None if row == 5 else stamp for row, stamp in enumerate(stamps)],
            "region": regions,
            "price": [
                None if row > rows - 150 and it == "north" else rng.uniform(5, 9) for row, it in enumerate(regions)
            ],
        }
    )


@pytest.mark.parametrize(
    ("stamp", "schedule"),
    [
        pytest.param(pl.col("ts"), "daily", marks=ONLY_MOMENTS),
        (pl.col("ts").dt.replace_time_zone("UTC"), "daily"),
        (pl.col("ts").dt.date(), "weekly"),
        pytest.param(pl.col("ts"), "hourly", marks=ONLY_MOMENTS),
    ],
    ids=["naive", "zoned", "dates", "hours"],
)
def test_windows_and_training_give_the_history_of_a_file(table, put, stamp, schedule):
    data = orders().with_columns(stamp)
    monitors = [
        {"test": "volume", "auto": True},
        {"test": "average", "column": "price", "auto": True, "group_by": "region", "where": "id % 7 != 0"},
        {"test": "cardinality", "column": "region"},
        {"test": "freshness", "column": "ts", "max": "1d"},
    ]
    seen = []
    for number, source in enumerate(["t.parquet", put(data)]):
        table.top["store"] = f"{number}.db"
        table.fill(**data.to_dict()).define(
            *monitors, source=source, timestamp="ts", schedule=schedule, timezone="Europe/Berlin"
        )
        report = table.run("2026-04-07T10:30")
        bands = [(it.lower, it.upper) for it in report]
        latest = table.run("latest", monitor="volume", dry_run=True).results[0]
        seen.append((found(report), report.notes[:-1], latest.window, [it[0] and pytest.approx(it) for it in bands]))
    assert seen[1][:3] == seen[0][:3] and "1 row with a null timestamp" in seen[1][1][0]
    assert [it[0] and it for it in bands] == seen[0][3]


def test_an_incident_has_samples_rows_and_a_cause(table, put):
    data = orders().with_columns(pl.when(pl.col("id") == 9).then(8).otherwise("id").alias("id"), shop=pl.col("id") % 2)
    data = data.with_columns(pl.col("ts").dt.replace_time_zone("UTC"))
    table.define(
        {"test": "null", "column": "price", "samples": 2},
        {"test": "null", "column": "price", "group_by": ["region", "shop"], "samples": 1},
        {"test": "unique", "column": "id"},
        {"test": "max", "column": "price", "max": 8.99},
        {"test": "custom_sql", "sql": "SELECT id, region FROM t WHERE id BETWEEN 20 AND 24;"},
        source=put(data),
        key="id",
    )
    report, project, missing = table.run(), fh.Project.load(), data.filter(pl.col("price").is_null())
    numbers = [it.incident for it in report if it.incident]
    assert table.store.incident(numbers[0])["samples"] == missing.select("id", "price").head(2).to_dicts()
    assert (
        table.store.incident(numbers[2])["samples"] == missing.filter(shop=1).select("id", "price").head(1).to_dicts()
    )
    rows = [project.failing_rows(number) for number in numbers]
    assert rows[0].equals(missing) and rows[1].equals(missing.filter(shop=0))
    assert [it["id"].to_list() for it in rows[3:]] == [
        [8],
        data.filter(pl.col("price") > 8.99)["id"].to_list(),
        [20, 21, 22, 23, 24],
    ]
    told = project.explain(numbers[0])
    [late] = (it for it in told["conditions"] if it["test"] == ">=")
    inside = data.filter(pl.col(late["column"]) >= late["values"][0], region="north")
    assert (told["failing_inside"], told["rows_inside"]) == (inside["price"].null_count(), inside.height)
    assert "region = north" in told["text"] and (told["failing"], told["rows"]) == (missing.height, 1_200)


def test_a_moved_average_is_explained(table, put):
    late = (pl.col("id") > 600) & (pl.col("region") == "o'st")
    data = orders().with_columns(
        ts=pl.lit(START) + pl.duration(days=pl.col("id") // 601), price=pl.col("price") + late.fill_null(False) * 9
    )
    table.define({"test": "average", "column": "price", "max": 8}, source=put(data), timestamp="ts", schedule="daily")
    table.run("2026-03-12")
    told = fh.Project.load().explain(1)
    assert told["conditions"] == [{"column": "region", "test": "in", "values": ["o'st"]}]
    assert told["inside"] == pytest.approx(data.filter(late)["price"].mean())


def test_names_and_values_stay_text(put):
    data = pl.DataFrame({ODD: [ODD, "a\\b", "${env:HOME}", "%s :p $1 ?", "'"], "select": [1, 1, 2, 2, 2]})
    monitors = [fh.Values(ODD, data[ODD][:4], group_by="select"), fh.Unique(ODD), fh.Null("select", group_by=ODD)]
    assert found(fh.scan(fh.Source(**put(data, "order")), monitors)) == found(fh.scan(data, monitors))


def test_groupings_and_distinct_counts_share_one_statement(table, put, tune):
    data = orders(60).with_columns(flag=pl.col("id") > 9, day=pl.col("ts").dt.date())
    data = data.with_columns(pl.col("ts").dt.replace_time_zone("UTC"))
    monitors = [{"test": "unique", "columns": ["region", "day"]}, {"test": "unique", "column": "region"}]
    monitors += [{"test": "unique", "column": "day", "group_by": "flag"}]
    monitors += [
        {"test": "min", "column": "price", "min": 5, "group_by": by} for by in ("ts", "price", ["day", "region"])
    ]
    expected = found(table.fill(**data.to_dict()).define(*monitors).run(dry_run=True))
    table.define(*monitors, source=put(data))

    def statements():
        """Each statement reports the rows that it has read."""
        reported = []
        assert found(table.run(dry_run=True, progress=lambda name, rows: reported.append(rows))) == expected
        return reported.count(data.height)

    assert statements() == 1
    tune(columns_per_statement=6)
    assert statements() > 1


def test_sql_names_the_projects_tables_and_sees_no_nan(put, write):
    tables = {
        "a": {
            "source": put(
                {"id": [1, 2, 3, 4], "x": [math.nan, 200, 1, 1], "ts": ["2026-03-01"] * 3 + ["2026-02-01"]}, "b"
            )
        },
        "b": {"source": put({"id": [1, 2]}, "a"), "monitors": [{"test": "reference", "column": "id", "to": "c.id"}]},
        "c": {"source": "c.csv", "monitors": [{"test": "reference", "column": "id", "to": "a.id"}]},
    }
    tables["a"] |= {"timestamp": {"sql": "date(a.ts)"}, "schedule": "daily"}
    tables["a"]["monitors"] = [
        {"test": "volume", "min": 0, "where": "x > 100 -- dear"},
        {"test": "volume", "min": 0, "where": "id IN (SELECT id FROM b)", "name": "known"},
        {
            "test": "custom_sql",
            "sql": "WITH w AS (SELECT * FROM a) SELECT w.* FROM w LEFT JOIN B o ON o.id = w.id WHERE o.id IS NULL",
        },
        {"test": "reference", "column": "id", "to": "b.id"},
    ]
    write("fieldhealth.yaml", json.dumps({"tables": tables})), write("c.csv", "id\n2\n7\n8\n")
    project = fh.Project.load()
    assert project.validate() == project.validate(offline=True) == []
    assert [result.value for result in project.run(at="2026-03-02")] == [1, 2, 1, 1, 1, 2]
    assert project.sql("SELECT count(*) AS n FROM a JOIN c USING (id)") == [{"n": 1}]


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"sql": "DELETE FROM t"}, "not a single SELECT"),
        ({"sql": "SELECT 1; DROP TABLE t"}, "not a single SELECT"),
        ({"sql": "WITH gone AS (DELETE FROM t RETURNING x) SELECT * FROM gone"}, "not a single SELECT"),
        ({"sql": "SELECT * INTO u FROM t"}, "not a single SELECT"),
        ({"sql": "SELECT * FROM private"}, 'no table "private"'),
        ({"sql": "WITH private AS (SELECT * FROM private) SELECT * FROM private"}, 'no table "private"'),
        ({"sql": "WITH RECURSIVE private AS (SELECT * FROM private) SELECT * FROM private"}, 'no table "private"'),
        ({"sql": "SELECT * FROM t, LATERAL sniff_csv('t.csv')"}, "calls sniff_csv"),
        ({"sql": "SELECT * FROM main.private"}, "by its key"),
        ({"sql": "SELECT * FROM read_csv('t.csv')"}, "calls read_csv"),
        ({"sql": "SELECT pg_read_file('log')"}, "calls pg_read_file"),
        ({"sql": "SELECT nope FROM t"}, "nope"),
        ({"sql": "SELECT x FROM t", "group_by": "g"}, "all the columns of group_by"),
        ({"test": "volume", "min": 1, "where": "x = 1) OR (x = 2"}, "not a single expression"),
        ({"test": "volume", "min": 1, "where": "nope IS NULL"}, "nope"),
        ({"test": "null", "column": "X_"}, 'no column "X_"'),
        ({"test": "email", "column": "x"}, "not text"),
        ({"test": "reference", "column": "x", "to": "t.id"}, 'no column "id" in t'),
    ],
)
def test_validate_and_run_find_what_is_wrong_and_the_others_still_run(table, put, settings, says):
    table.define({"test": "custom_sql"} | settings, {"test": "null", "column": "x"}, source=put({"x": [1], "g": [1]}))
    assert says.lower() in str(fh.Project.load().validate()[0]).lower()
    broken, sound = table.run()
    assert says.lower() in broken.message.lower() and (broken.status, sound.status) == ("error", "passed")


@pytest.mark.not_on("snowflake")  # The emulator cannot stop a statement.
def test_a_statement_has_a_time_limit(put):
    slow = fh.CustomSql("SELECT 1 FROM t a, t b, t c, t d WHERE (a.x * b.x + c.x + d.x) % 7 = 3", timeout="1s")
    report = fh.scan(fh.Source(**put({"x": range(2_000)})), [slow, fh.Null("x")], table="t")
    assert "stopped after 1 s" in report.results[0].message and report.results[1].status == "passed"


def test_a_missing_table_is_named_and_schema_shows_the_databases_types(table, put):
    source = put({"x": [True], "at": [datetime(2026, 3, 1, tzinfo=UTC)], "d": [date(2026, 3, 1)]})
    assert 'no table "nope"' in fh.scan(fh.Source(**source | {"table": "nope"}), fh.Null("x")).results[0].message
    table.define({"test": "schema"}, source=source | {"table": "T"}).run("2026-03-01")
    put({"x": [True], "at": [datetime(2026, 3, 1, tzinfo=UTC)], "new": [1]})
    assert table.run("2026-03-02").results[0].message == 'dropped "d", added "new"'


def test_the_scheduler_catches_up(table, put, cli):
    table.define({"test": "volume", "min": 1}, source=put(orders(200)), timestamp="ts", schedule="daily")
    for day in ("11", "14"):
        assert cli("schedule", "--once", "--at", f"2026-03-{day}").exit_code == 0
    assert [row["value"] for row in table.store.history()] == [39, 39, 39, 38]
    assert "t.parquet" not in {path.name for path in Path().iterdir()}


@pytest.mark.not_on("polars", "lazy", "arrow", "pandas", "parquet", "sqlite", "servers")
def test_split_gives_frames_of_the_same_kind(scan):
    data = pl.DataFrame({"id": [1, 1, 2, 2, 3, 4], "g": [*"aabbbc"], "x": [math.nan, 1, 2, 3, 99, 5], "l": [[1]] * 6})
    monitors = [fh.Unique("id", where="x > 1"), fh.Null("x"), fh.Max("x", max=4, group_by="g", groups="b")]
    monitors += [
        fh.Reference("id", "o.id"),
        fh.CustomSql("SELECT id FROM data WHERE id IN (SELECT id + 2 FROM o) AND g = 'c'", name="it's"),
    ]
    given, other = scan.into(data, "data"), pl.DataFrame({"id": [1, 2, 3]})
    parts = fh.split(given, monitors, tables={"o": scan.into(other, "o")})
    for part, expected in zip(parts, fh.split(data, monitors, tables={"o": other}), strict=True):
        assert type(part) is type(given) and expected.height
        assert (pl.DataFrame(part.toArrow()) if scan.door == "spark" else part.pl()).equals(expected)
