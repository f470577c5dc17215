"""What users stored with any release opens, whole."""

import gzip
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import fieldhealth as fh
from tests.store import formats


@pytest.fixture(params=sorted(int(path.stem.removeprefix("format-")) for path in formats.FOLDER.glob("format-*.db")))
def saved(request):
    formats.write_project()
    Path(".fieldhealth").mkdir()
    shutil.copy(formats.FOLDER / f"format-{request.param}.db", ".fieldhealth/store.db")
    return request.param


def holds(now, then):
    """A later release may add keys, but takes none away and changes no value."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_it_shows_all_that_it_showed(saved):
    with closing(sqlite3.connect(".fieldhealth/store.db")) as store:
        names = [name for (name,) in store.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        assert [name for name in names if not store.execute(f"SELECT 1 FROM {name}").fetchall()] == []
    then = json.loads(gzip.decompress((formats.FOLDER / f"format-{saved}.json.gz").read_bytes()))
    now = formats.contents(fh.Project.load())
    assert [name for name in then if not holds(now[name], then[name])] == []


def test_the_next_scan_goes_on_from_it(saved, hook, monkeypatch):
    monkeypatch.setenv("HOOK", hook.url)
    project = fh.Project.load()
    report = project.run(at=formats.after(formats.BAD_DAY + 1))
    assert {result.status for result in report} == {"passed"}  # None is learning: each series has kept its history.
    incident = project.store.incident(1)
    assert (incident["status"], incident["since"]) == ("stopped", "2026-03-12T00:00:00+00:00")
    assert incident["windows"] == [{"start": "2026-03-12T00:00:00+00:00", "end": "2026-03-13T00:00:00+00:00"}]
    kinds = sorted(kind for events in hook.events() for kind, _ in events)
    assert kinds == ["opened", "opened", "resolved", "stopped"]
    assert project.sql("SELECT DISTINCT monitor_version FROM orders_profile_metrics") == [{"monitor_version": 0}]
    assert not project.collect(at=formats.after(3)).taken.total()


def test_an_upgraded_store_has_the_schema_of_a_new_one_and_is_closed_to_other_users(saved):
    def schema(path):
        with closing(sqlite3.connect(path)) as store:
            objects = store.execute("SELECT type, name FROM sqlite_master ORDER BY 1, 2").fetchall()
            return {name: store.execute(f"PRAGMA {kind}_xinfo({name})").fetchall() for kind, name in objects}

    Path(".fieldhealth/store.db").chmod(0o664)
    for store in (".fieldhealth/store.db", "new.db"):
        fh.Project.load(store=store).run(at=formats.after(formats.BAD_DAY + 1), notify=False)
    assert schema(".fieldhealth/store.db") == schema("new.db")
    assert Path(".fieldhealth/store.db").stat().st_mode & 0o777 == (0o660 if saved == 1 else 0o664)


def test_it_can_be_read_where_it_cannot_be_written(saved, monkeypatch):
    before = Path(".fieldhealth/store.db").read_bytes()
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anywhere
    project = fh.Project.load()
    assert project.store.incident(1)["status"] == "acknowledged"
    assert project.run(at=formats.after(formats.BAD_DAY + 1), dry_run=True).status == "passed"
    assert Path(".fieldhealth/store.db").read_bytes() == before
