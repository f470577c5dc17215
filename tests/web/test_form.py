"""An edit changes what was typed, and nothing else."""

from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest
from werkzeug.datastructures import MultiDict

import fieldhealth as fh
from fieldhealth.web.form import Form
from fieldhealth.web.setup import _preview


def load(monitor, table=""):
    days = [date(2026, 3, 1) + timedelta(day) for day in range(4)]
    pl.DataFrame({"ts": days, "x": [1, 2, None, 4], "y": [5, 6, 7, 8], "code": ["+1", "+44"] * 2}).write_parquet(
        "t.parquet"
    )
    Path("fieldhealth.yaml").write_text(
        f"tables:\n  t:\n    source: t.parquet\n{table}    monitors:\n      - {monitor}\n"
    )
    return fh.Project.load()


def edit(project, **typed):
    """As a browser sends it: a one-line control loses its line ends."""
    form = Form(project, MultiDict({"table": "t", "editing": "m"}))
    controls = [it for section in form.sections(2).values() for it in section if it.kind != "boxes"]
    sent = {it.name: it.value.replace("\n", "\r\n" if it.kind == "long" else "") for it in controls}
    form = Form(project, MultiDict(dict(form.carried(2)) | sent | {"step": "2"} | typed))
    form.workshop.save(form.settings(), "m")
    return Path("fieldhealth.yaml").read_text().partition("      - ")[2].strip()


@pytest.mark.parametrize(
    ("before", "typed", "after"),
    [
        ('{name: m, test: null, column: x, where: "x > 0 -- no refunds\\nAND y > 0"}', {}, None),
        ('{name: m, test: "${KIND}", column: x}', {}, None),
        (
            '{name: m, test: values, column: code, allowed: ["+1", "", "TRUE"]}',
            {"allowed": '+1\n""\nTRUE\n+49'},
            '{name: m, test: values, column: code, allowed: ["+1", "", "TRUE", "+49"]}',
        ),
        (
            "{name: m, test: null, column: x, group_by: code, groups: [a]}",
            {"group_by": "y"},
            "{name: m, test: null, column: x, group_by: y}",
        ),
        (
            "{name: m, test: null, column: x, timestamp: ts, schedule: external, lookback: 7d}",
            {"every": "1d", "lookback": ""},
            "{name: m, test: null, column: x, timestamp: ts, schedule: daily}",
        ),
        (
            '{name: m, test: null, column: x, schedule: {every: 6h, at: "01:15"}}',
            {"every": "12h"},
            '{name: m, test: null, column: x, schedule: {every: 12h, at: "01:15"}}',
        ),
        (
            "{name: m, test: null, column: x, # a, b\n         level: info}",
            {"level": ""},
            "{name: m, test: null, column: x # a, b\n         }",
        ),
        (
            "name: &n m\n        test: volume\n        min: 1\n        description: *n",
            {"level": "info"},
            "name: &n m\n        test: volume\n        min: 1\n        description: *n\n        level: info",
        ),
    ],
)
def test_an_edit_changes_only_what_was_typed(before, typed, after, monkeypatch):
    monkeypatch.setenv("KIND", "null")
    assert edit(load(before), **typed) == (after or before)


def test_a_test_that_no_longer_fits_its_column_is_not_swapped_for_another():
    with pytest.raises(fh.ConfigError, match="FH-CFG-013"):
        edit(load("{name: m, test: average, column: code, max: 5}"), level="info")


def test_a_switch_from_the_environment_is_not_overwritten(monkeypatch):
    monkeypatch.setenv("ON", "true")
    with pytest.raises(fh.ConfigError, match=r"switched by \$\{ON\}"):
        load('{name: m, test: null, column: x, enabled: "${ON}"}').workshop("t").set_enabled("m", False)


def test_a_preview_counts_no_data_where_a_run_would_open_an_incident():
    workshop = load("{test: null, column: y}", "    timestamp: ts\n").workshop("t")
    average = {"test": "average", "column": "x", "max": 9}
    assert "in 1 of the last 4" in _preview(workshop.preview(average | {"schedule": "daily"}))["told"]
    assert _preview(workshop.preview(average | {"where": "y > 100"}))["told"] == "it would fire now"


def test_pages_keep_apart_what_a_monitor_measured_before_an_edit():
    load("{name: m, test: max, column: y, max: 4}").run()
    (project := load("{name: m, test: max, column: x, max: 4, schedule: monthly}")).run()
    with project.store.read() as tx:
        assert [row["value"] for row in tx.dashboard.newest_results("t", "m", 9, 0)] == [4]
        assert [row["value"] for row in tx.dashboard.incident_history(project.store.incident(1), 9)] == [8]
