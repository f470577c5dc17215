import json
import os
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from tests.watch.orders import after, changed, load, on_days, orders

CENTS = pl.col("amount") * 100


def ending_yesterday(rows):
    return rows.with_columns(pl.col("ts") + (datetime.now(UTC).date() - after(35)))


def test_it_writes_learns_lists_the_past_and_judges_the_latest(cli):
    ending_yesterday(changed(orders(), on_days(28, 29), amount=CENTS)).write_csv("orders.csv")
    done = cli("watch", "orders.csv")
    assert done.exit_code == 0 and "2 of the last 30 windows would have fired" in done.stdout
    assert done.stdout.count("amount is about 100x") == 1 and "(2 windows in a row)" in done.stdout
    assert "are as usual" in done.stdout and not fh.Project.load().store.incidents()
    assert "learned from" not in cli("run").stderr
    assert "fieldhealth run runs it" in cli("watch", "orders.csv").stderr


def test_a_fault_in_the_last_day_of_an_old_export_opens_an_incident(cli):
    rows = changed(orders(), on_days(35), email=None).with_columns(pl.col("ts").dt.offset_by("-520w"))
    rows.write_parquet("orders.parquet")
    done = cli("watch", "orders.parquet", "--holidays", "SG", "--format", "json")
    answer = json.loads(done.stdout)
    assert (done.exit_code, answer["status"], answer["tables"][0]["timestamp"]) == (1, "failed", "ts")
    assert [it["column"] for it in answer["past"][0]["fired"]] == ["email"]
    assert [(it["column"], it["incident"]) for it in answer["results"] if it["status"] == "failed"] == [("email", 1)]
    assert fh.Project.load().tables["orders"][0].holidays
    assert "leaves out what watch finds, which has 1 unresolved incident" in cli("score").stderr


@pytest.mark.not_on("spark")
def test_a_database_needs_no_variable_for_its_url(cli, put, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "another")
    source = put(ending_yesterday(orders()), "sales")
    done = cli("watch", source.get("url") or source["path"], "--table", "sales")
    assert done.exit_code == 0 and "are as usual" in done.stdout and os.environ["DATABASE_URL"] == "another"


@pytest.mark.parametrize(
    ("name", "text"),
    [("t.csv", "a\n1\n"), ("t.csv", "a,b\n,\n1,\n"), ("t.jsonl", '{"a": {"b": [1], "c": {}}}\n{"a": null}\n')],
)
def test_a_table_with_next_to_nothing_is_learning(cli, write, name, text):
    write(name, text)
    done = cli("watch", name, "--format", "json")
    [watched] = [it for it in json.loads(done.stdout)["results"] if it["test"] == "watch"]
    assert (done.exit_code, watched["status"]) == (0, "learning")


def test_the_demo_is_that_command(cli):
    shown = cli("demo").stdout
    assert shown.startswith("$ fieldhealth watch data/orders.parquet") and "3 of the last 30 windows" in shown
    assert all(words in shown for words in ("repeat the order_id", "amount is about 100x", '"PAID"', "email is null"))
    assert cli("demo").exit_code == 0 and len(fh.Project.load("fieldhealth-demo").store.incidents()) == 1


def test_train_replays_every_signal_at_each_sensitivity(table):
    load(table, changed(orders(), on_days(30), amount=CENTS).filter(~on_days(33)))
    for row in fh.Project.load().train(at=after(35), sensitivity=[0, -2], dry_run=True):
        assert [(it["window"]["start"][:10], it["column"]) for it in row["fired"]] == [
            ("2026-04-01", "amount"),
            ("2026-04-04", None),
        ]
    assert not Path(".fieldhealth").exists()
    fh.Project.load().train(at=after(35))
    report = table.run(after(35))
    assert report.status == "passed" and not any("learned from" in note for note in report.notes)


def test_train_does_not_take_a_column_that_is_filled_in_later_for_a_fault(table):
    delivered = pl.col("ts") + pl.duration(hours=24 + pl.col("id") % 96)
    load(table, orders().with_columns(delivered_at=pl.when(delivered < after(35)).then(delivered)))
    [row] = fh.Project.load().train(at=after(35), dry_run=True)
    assert row["judged"] == 30 and row["fired"] == []


@pytest.mark.parametrize(("fault", "event"), [(True, "opened"), (False, "test")])
def test_notify_sends_the_alert_or_a_test_and_keeps_the_address_out_of_the_file(cli, hook, monkeypatch, fault, event):
    ending_yesterday(changed(orders(), on_days(35), email=None) if fault else orders()).write_parquet("orders.parquet")
    done = cli("watch", "orders.parquet", "--notify", f"{hook.url}/hush", "-c", "first.yaml")
    assert done.exit_code == fault and "was sent" in done.stderr and "export ALERT_URL=" in done.stdout
    [(path, _, body)] = hook.taken
    assert (path, body["events"][0]["type"]) == ("/hush", event)
    assert "hush" not in Path("first.yaml").read_text() + done.stdout + done.stderr and "ALERT_URL" not in os.environ
    monkeypatch.setenv("ALERT_URL", f"{hook.url}/hush")
    assert cli("channels", "test", "-c", "first.yaml").exit_code == 0


def test_the_last_day_of_an_old_export_is_alerted_too(cli, hook):
    changed(orders(), on_days(35), email=None).with_columns(pl.col("ts").dt.offset_by("-520w")).write_csv("old.csv")
    assert cli("watch", "old.csv", "--notify", hook.url, "-c", "first.yaml").exit_code == 1
    assert [body["events"][0]["type"] for _, _, body in hook.taken] == ["opened"]


@pytest.mark.parametrize("fault", [True, False])
def test_an_alert_that_is_refused_is_reported(cli, hook, fault):
    hook.answer = lambda path, body: 500
    ending_yesterday(changed(orders(), on_days(35), email=None) if fault else orders()).write_parquet("orders.parquet")
    done = cli("watch", "orders.parquet", "--notify", f"{hook.url}/hush", "-c", "first.yaml")
    assert done.exit_code == (1 if fault else 2) and "500" in done.stderr and "was sent" not in done.stderr


@pytest.mark.parametrize("address", ["", "someone@example.com", "mailtos://me:pa[ss@127.0.0.1:1?to="])
def test_notify_needs_an_address(cli, address):
    done = cli("watch", "orders.parquet", "--notify", address)
    assert done.exit_code == 2 and "mailtos://" in done.stderr and not Path("fieldhealth.yaml").exists()


def test_a_few_words_among_numbers_or_dates_are_named(cli):
    rows = ending_yesterday(orders()).select(pl.col("ts").dt.strftime("%d.%m.%Y").alias("Order Date"), "amount")
    rows = pl.concat([rows] * (11_000 // rows.height + 1)).cast(pl.String)
    pl.concat([rows, pl.DataFrame([("unknown", "tbd")], rows.schema, orient="row")]).write_csv("orders.csv")
    done = cli("watch", "orders.csv")
    assert done.exit_code == 0 and '"amount" is read as text, since 1 of its' in done.stderr
    assert f'is no date ("unknown", in row {rows.height + 1:,})' in done.stderr
    [result] = fh.scan("orders.csv", fh.Freshness("Order Date", max="2d"))
    assert result.status == "error" and '"unknown"' in result.message
