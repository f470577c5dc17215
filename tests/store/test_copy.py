"""A store moves between a file and PostgreSQL, whole."""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from tests.servers import PASSWORD
from tests.store import formats
from tests.store.conftest import DEFAULT_FILE, dump, execute, new_schema, only_on

NULLS = {"test": "null", "column": "x"}


def saved_store(format):
    formats.write_project()
    Path(".fieldhealth").mkdir()
    shutil.copy(formats.FOLDER / f"format-{format}.db", DEFAULT_FILE)


@only_on("postgresql", "pgbouncer")
@pytest.mark.parametrize("format", [1, 2])
def test_there_and_back_no_value_changes(location, cli, format):
    saved_store(format)
    before, rows = Path(DEFAULT_FILE).read_bytes(), dump(DEFAULT_FILE)
    assert format == 1 or all(rows.values())
    there, back = (
        cli("store", "copy", DEFAULT_FILE, location),
        cli("store", "copy", location, "b.db", "--format", "json"),
    )
    assert dump(location) == dump("b.db") == rows and Path(DEFAULT_FILE).read_bytes() == before
    count = sum(map(len, rows.values())) - len(rows["last ids"])
    assert (there.stdout.split()[:2], json.loads(back.stdout)["rows"]) == (["Copied", f"{count:,}"], count)
    assert PASSWORD not in there.output + back.output


@only_on("postgresql")
def test_a_project_that_moves_and_gets_its_name_goes_on_where_it_was(location, hook, monkeypatch):
    monkeypatch.setenv("HOOK", hook.url)
    saved_store(2)
    shown = formats.contents(fh.Project.load())
    fh.Store(DEFAULT_FILE).copy_to(fh.Store(location))
    shutil.rmtree(".fieldhealth")
    Path("fieldhealth.yaml").write_text(f"name: shop\nstore: {location}{formats.PROJECT}", "utf-8")
    project = fh.Project.load()
    assert formats.contents(project) == shown
    report = project.run(at=formats.after(formats.BAD_DAY + 1))
    assert {result.status for result in report} == {"passed"}  # None is learning.
    assert sorted(kind for events in hook.events() for kind, _ in events) == ["opened", "opened", "resolved", "stopped"]
    assert not project.collect(at=formats.after(3)).taken.total()
    assert {row["project"] for row in fh.Store(location).incidents(all=True)} == {"shop"}


def test_numbers_of_every_kind_and_odd_texts_survive(table, location, postgres):
    values = {"a": [2**63 - 1, 1], "b": [float("-inf"), -0.0], "c": [Decimal("1.10"), Decimal(2)], "d": [3.0, 1e-320]}
    monitors = [{"test": "max", "column": name, "group_by": "g", "max": 2**70} for name in values]
    table.define(*monitors, NULLS).day(1, g=["\x00", "\x01\\"], x=[None, 1], **values)
    table.store.comment(1, "a\x00b\x01")
    other = "other.db" if location != DEFAULT_FILE else new_schema(postgres.url)
    table.store.copy_to(fh.Store(other))
    assert dump(other) == dump(location)


def test_the_id_of_a_sent_alert_is_not_given_out_again(table, location, hook, postgres):
    table.define(NULLS).day(1, x=[None])
    other = "other.db" if location != DEFAULT_FILE else new_schema(postgres.url)
    table.store.copy_to(fh.Store(other))
    hook.answer = lambda path, body: 503
    table.top |= {"name": "shop", "store": other}
    table.define(NULLS).day(2, x=[1])
    assert execute(other, "SELECT id FROM deliveries") == [(4,)]


def test_a_store_that_holds_anything_is_never_overwritten(table, location, cli):
    table.define(NULLS).day(1, x=[None])
    fh.scan(pl.DataFrame({"x": [1]}), fh.Null("x"), table="other", store="other.db")
    before = dump(location)
    for source in ("other.db", location):
        done = cli("store", "copy", source, location)
        assert (done.exit_code, "is not empty" in done.output, dump(location)) == (2, True, before)


def test_a_missing_store_is_not_copied(location, cli):
    done = cli("store", "copy", location, "new.db")
    assert (done.exit_code, "there is no store at" in done.output, Path("new.db").exists()) == (2, True, False)


@only_on("postgresql")
def test_a_copy_that_fails_leaves_nothing_behind(location, cli):
    saved_store(2)
    execute(DEFAULT_FILE, "UPDATE job_runs SET start = 'no number'")
    assert (cli("store", "copy", DEFAULT_FILE, location).exit_code, fh.Store(location).exists()) == (2, False)
