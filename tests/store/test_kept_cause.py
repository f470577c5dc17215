"""An incident keeps the cause that was found, on each back end."""

import os
import shutil
from pathlib import Path

import fieldhealth as fh
from tests.store import formats
from tests.store.conftest import dump, only_on

NULL = {"test": "null", "column": "x"}
CAUSE = "100% of the 100 failing rows have region = lapland, which is 25% of the rows."


def fill(table, repaired=False):
    regions = ["asia", "eu", "us", "lapland"] * 100
    return table.fill(x=[1 if repaired or it != "lapland" else None for it in regions], region=regions)


def explain():
    return fh.Project.load().explain(1)


def test_the_cause_is_shown_once_the_rows_are_repaired_and_once_the_incident_has_recovered(table):
    fill(table.define(NULL)).run()
    found = explain()
    assert found["text"] == CAUSE and "earlier" not in explain()
    fill(table, repaired=True)
    assert explain()["text"].startswith("None of the 400 rows fails now") and explain()["text"].endswith(CAUSE)
    table.run()
    assert explain()["text"].startswith("The rows have been repaired")
    assert explain()["text"].endswith(f"\nThis was found earlier: {CAUSE}")
    assert explain()["earlier"] == {"text": CAUSE, "conditions": found["conditions"]}


def test_without_samples_no_cause_is_kept_and_one_that_was_kept_is_deleted(table, location):
    fill(table.define(NULL)).run()
    explain()
    assert "lapland" in str(dump(location))
    table.define(NULL | {"samples": 0}).run()
    assert explain()["text"].startswith(CAUSE) and "lapland" not in str(dump(location))


@only_on("sqlite")
def test_a_substituted_value_is_not_kept(table, location, monkeypatch):
    monkeypatch.setenv("REGION", "lapland")
    fill(table.define(NULL, {"test": "volume", "min": 1, "group_by": "region", "groups": ["${REGION}"]})).run()
    explain()
    fill(table, repaired=True).run()
    assert explain()["text"].endswith(CAUSE.replace("lapland", "${REGION}")) and "lapland" not in str(dump(location))


@only_on("sqlite")
def test_a_store_that_cannot_be_written_still_gives_the_cause(table, monkeypatch):
    fill(table.define(NULL)).run()
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anywhere
    assert explain()["text"] == CAUSE


def test_a_store_of_the_release_before_is_not_upgraded_to_keep_a_cause():
    store = fh.Store(shutil.copy(formats.FOLDER / "format-1.db", Path("old.db")))
    assert not store.backend.is_writable_as_it_is()
    with store.write():
        pass
    assert store.backend.is_writable_as_it_is()
