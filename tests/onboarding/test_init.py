import json
import uuid
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.onboarding.demo import orders
from tests.servers import PASSWORD


def healthy(today):
    return orders(today + timedelta(6)).filter(pl.col("created_at") < today)


def titles(table):
    return {monitor.title: monitor for monitor in fh.Project.load().tables[table]}


def test_a_live_table_gets_watch_and_exact_tests_that_pass(cli):
    healthy(datetime.now(UTC).date()).write_csv("Orders 2.csv")
    made = cli("init", "Orders 2.csv")
    assert "daily by created_at" in made.stdout and "latest" not in made.stdout
    found = titles("orders_2")
    assert {"watch", "unique:order_id", "uuid:payment_id", "email:email", "values:status"} <= found.keys()
    assert [name for name, monitor in found.items() if monitor.learns] == ["watch"]
    assert found["freshness:created_at"].max == "26h" and found["watch"].key == ("order_id",)
    assert "a run will report" not in made.stdout and not Path(".fieldhealth").exists()
    assert cli("run").exit_code == 0
    text = Path("fieldhealth.yaml").read_text()
    assert cli("init", "Orders 2.csv").exit_code == 2 and Path("fieldhealth.yaml").read_text() == text


def test_a_table_from_years_ago_is_checked_whole(cli):
    healthy(date(2015, 6, 1)).write_parquet("orders.parquet")
    assert "fieldhealth run --at 2015-06-01" in cli("init", "orders.parquet", "--timezone", "UTC").stdout
    now, then = (json.loads(cli("run", *at, "--format", "json").stdout) for at in ([], ["--at", "latest"]))
    assert now["status"] == then["status"] == "passed"
    assert max(result["rows"] for result in now["results"] if result["monitor"] == "uuid:payment_id") > 50_000
    assert [result["status"] for result in then["results"] if result["test"] == "watch"] == ["passed"]


def test_rows_from_before_1900_have_windows_too(cli):
    pl.DataFrame({"day": [date(1880, 1, 1 + row % 20) for row in range(400)]}).write_parquet("weather.parquet")
    assert "daily by day" in cli("init", "weather.parquet").stdout


def test_a_table_whose_rows_stopped_last_month_passes(cli):
    healthy(datetime.now(UTC).date() - timedelta(40)).write_parquet("orders.parquet")
    cli("init", "orders.parquet")
    assert (titles("orders")["watch"].delay, cli("run").exit_code) == ("40d", 0)


def test_a_last_day_that_was_exported_at_noon_is_left_for_later(cli):
    today = datetime.now(UTC).date()
    rows = healthy(today - timedelta(2))
    rows.filter(pl.col("created_at") < pl.col("created_at").max() - timedelta(hours=14)).write_parquet("orders.parquet")
    assert "taken to be unfinished" in cli("init", "orders.parquet").stderr
    assert (titles("orders")["watch"].delay, cli("run").exit_code) == ("3d", 0)


def test_a_fault_in_the_newest_rows_is_announced_and_not_hidden(cli):
    orders(datetime.now(UTC).date()).write_parquet("orders.parquet")
    made = cli("init", "orders.parquet")
    assert made.exit_code == 0 and "a run will report" in made.stdout and "amount is about 100x" in made.stdout
    assert "values:status" not in titles("orders")  # It would have allowed both "paid" and "PAID".
    assert {result.test for result in fh.Project.load().run() if result.status == "failed"} == {"watch"}


def test_a_folder_of_tables_with_odd_names_and_no_time(cli, write):
    people = {"id": range(300), 'a: "b" #${HOME}': 1.5, "null": [None, *["x"] * 299], "born": date(1990, 1, 1)}
    Path("data/lines").mkdir(parents=True)
    pl.DataFrame(people).write_csv("data/people.csv")
    for part in (0, 1):
        lines = {"people_id": range(part * 100, part * 100 + 100), "line": 1, "token": [str(uuid.UUID(int=part))] * 100}
        pl.concat([pl.DataFrame(lines), pl.DataFrame(lines | {"line": 2})]).write_parquet(
            f"data/lines/part-{part}.parquet"
        )
    write("data/broken.parquet", "no"), write("data/notes.txt", "hello")
    assert "left out broken" in cli("init", "data").stderr
    assert {"unique:people_id,line", "reference:people_id", "uuid:token"} <= titles("lines").keys()
    assert "null:null" not in titles("people") and cli("run").exit_code == 0
    pl.DataFrame(people | {'a: "b" #${HOME}': None})[:99].write_csv("data/people.csv")
    assert {it.test for it in fh.Project.load().run("people") if it.status == "failed"} == {"volume", "null"}


def test_a_database(cli, put, monkeypatch):
    source = put(healthy(date(2020, 1, 1))[::20].select("order_id", "created_at", "amount"), "sales")
    assert cli("init", source.get("url") or source["path"], "--table", "sales").exit_code == 0
    assert PASSWORD not in Path("fieldhealth.yaml").read_text()
    monkeypatch.setenv("DATABASE_URL", source.get("url", ""))
    assert titles("sales")["watch"].timestamp == "created_at" and cli("run").exit_code == 0


@pytest.mark.parametrize("text", ["a,b\n", "a\n1\n", "a,b\n,\n1,\n"])
def test_a_table_with_next_to_nothing(cli, write, text):
    write("t.csv", text)
    assert cli("init", "t.csv").exit_code == 0 and cli("validate").exit_code == 0


def test_daily_files_that_lag_beside_another_table(cli, write):
    write("data/regions.csv", "id\n1\n")
    for (day,), rows in healthy(datetime.now(UTC).date() - timedelta(2)).group_by(pl.col("created_at").dt.date()):
        rows.select("created_at", "amount").write_csv(f"data/orders_{day}.csv")
    assert cli("init", "data").exit_code == 0 and list(fh.Project.load().tables) == ["orders", "regions"]
    assert titles("orders")["watch"].delay == "2d" and cli("run").exit_code == 0


def test_the_column_with_rows_on_most_days_dates_them_whatever_its_name(cli):
    days = [date.today() - timedelta(1 + at % 60) for at in range(6_000)]
    born = [date(1990, 1, 1) + timedelta(at // 4) for at in range(6_000)]
    pl.DataFrame({"Geburtsdatum": born, "Aufnahme": days}).write_parquet("visits.parquet")
    cli("init", "visits.parquet")
    assert titles("visits")["watch"].timestamp == "Aufnahme"


@pytest.mark.parametrize("days_late", [[20], [400], [30, 31, 900]])
def test_stray_late_rows_do_not_cost_the_timestamp(cli, days_late):
    days = [date(2020, 3, 1) - timedelta(at % 60) for at in range(3_000)]
    pl.DataFrame({"day": days + [days[0] + timedelta(late) for late in days_late]}).write_parquet("visits.parquet")
    made = cli("init", "visits.parquet").stdout
    assert "daily by day" in made and "March 2020" in made


def test_the_timestamp_may_be_a_field_of_a_json_object(cli, write):
    events = [{"id": at, "meta": {"sent_at": f"2020-03-{1 + at % 30:02}T10:00:00"}} for at in range(600)]
    write("events.jsonl", "\n".join(map(json.dumps, events)))
    assert "daily by meta.sent_at" in cli("init", "events.jsonl").stdout
