"""A test that is defined and registered in one file outside the package works wherever a built-in one does."""

import importlib
import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import Literal

import jsonschema
import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.checks import TESTS, register_check
from tests.web.client import serving_client

PLUGIN = '''
from typing import Literal

from fieldhealth.checks import register_check
from fieldhealth.checks.base import ColumnMonitor
from fieldhealth.checks.counting import CountingTest
from fieldhealth.metrics import Mismatch


@register_check
class Country(CountingTest, ColumnMonitor):
    """Counts values that are not a country code."""

    test: Literal["country"] = "country"
    letters: int = 2
    needs = "text"
    phrase = "is not a country code"

    def definition(self):
        return *super().definition(), self.letters

    def failing(self):
        return Mismatch(self.column, "[A-Z]" * self.letters)
'''
CODES = ["DE", "DEU", "FRA", None]
MONITOR = {"test": "country", "column": "code"}


@pytest.fixture(autouse=True)
def restored_registry():
    before = dict(TESTS)
    yield
    TESTS.clear()
    TESTS.update(before)


@pytest.fixture
def plugin(tmp_path, monkeypatch, table):
    table.fill(code=CODES, ts=[datetime(2026, 3, 1, 12)] * len(CODES))
    Path("country_check.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("country_check")
    del sys.modules["country_check"]


def test_it_runs_in_a_scan(plugin):
    [result] = fh.scan(pl.DataFrame({"code": CODES}), plugin.Country("code"))
    assert result.message == "code is not a country code in 2 of 4 rows; none allowed"


def test_it_runs_in_a_project(plugin, table):
    [result] = table.define(MONITOR | {"letters": 3}).run()
    assert (result.monitor, result.failing) == ("country:code", 1)
    assert fh.Project.load().failing_rows(result.incident)["code"].to_list() == ["DE"]


def test_it_runs_in_the_schedulers_workers(plugin, table):
    table.define(MONITOR, timestamp="ts", schedule="daily")
    [result] = fh.Scheduler(fh.Project.load()).once("2026-03-02T12:00")
    assert (result.status, result.failing) == ("failed", 2)


def test_the_scheduler_says_that_a_class_in_the_main_script_must_move(table):
    table.define(MONITOR, schedule="daily").fill(code=CODES)
    script = PLUGIN + "import fieldhealth as fh\nfh.Scheduler(fh.Project.load()).once()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "cannot import the test country from the main script" in done.stderr


def test_it_is_in_the_json_schema_even_under_a_class_name_that_is_taken(plugin, cli):
    @register_check
    class Volume(fh.Volume):
        test: Literal["size"] = "size"

    validator = jsonschema.Draft202012Validator(json.loads(cli("schema").stdout))

    def is_valid(monitor):
        return validator.is_valid({"tables": {"t": {"source": "t.parquet", "monitors": [monitor]}}})

    assert is_valid(MONITOR | {"letters": 3}) and not is_valid(MONITOR | {"letters": "three"})
    assert is_valid({"test": "size", "min": 1}) and is_valid({"test": "volume", "min": 1})
    assert not is_valid({"test": "size"})


def test_it_can_be_set_up_on_the_web_form(plugin, table):
    table.define({"test": "null", "column": "ts"})
    with serving_client(["-c", "import country_check, fieldhealth.cli; fieldhealth.cli.main()"]) as client:
        page = client.submit(client.get("/setup"), action="next", mode="on demand", **MONITOR)
        assert "It ran: 1 failed" in client.submit(page, action="run", letters="3")
    assert fh.Project.load().workshop("t").settings("country:code") == MONITOR | {"letters": 3}


def test_a_module_may_be_loaded_again(plugin):
    assert importlib.reload(plugin).Country is TESTS["country"]


def test_a_name_that_is_taken_or_missing_is_refused():
    class Mine(fh.Null):
        pass

    class Capitals(fh.Null):
        test: Literal["Mine"] = "Mine"

    for taken in (Mine, fh.Profile):
        with pytest.raises(fh.ConfigError, match="FH-CFG-003"):
            register_check(taken)
    for nameless in (Capitals, fh.Monitor, dict, fh.Null("x")):
        with pytest.raises(fh.ConfigError, match="is not a test with a name"):
            register_check(nameless)
    assert TESTS["null"] is fh.Null
