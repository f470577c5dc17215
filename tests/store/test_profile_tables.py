"""A stored profile as SQL and the web page read it, on each back end."""

import json
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

import fieldhealth as fh
from fieldhealth.cli.commands import app
from tests.web.client import serving_client

FIRST, SECOND, THIRD = (datetime(2026, 1, day, tzinfo=UTC) for day in (1, 2, 3))
MODEL = {"type": "inference", "problem": "classification", "prediction": "guess", "label": "truth", "probability": "p"}


@pytest.fixture
def ask(table):
    kinds = ["a"] * 50 + ["b"] * 50
    table.fill(
        ts=[FIRST] * 50 + [SECOND] * 50,
        x=range(100),
        kind=kinds,
        granularity=["1 day"] * 100,
        g=["u", None] * 50,
        guess=[0, 1] * 50,
        truth=[0, 1] * 50,
        p=[0.1, 0.9] * 50,
    )
    metrics = [{"name": "total", "aggregate": "sum(x)"}]
    table.define(profile=MODEL | {"granularities": ["1d", "1w"], "slices": "g", "metrics": metrics}, timestamp="ts")
    table.run("2026-01-10")
    project = fh.Project.load()
    return lambda query: [tuple(row.values()) for row in project.sql(query)]


def test_queries_written_for_databricks_run(ask):
    daily = "slice_key IS NULL AND granularity = '1 day'"
    query = f"""SELECT window.start, window.end, total FROM t_profile_metrics -- The é of a window's comment.
                WHERE log_type = 'INPUT' AND column_name = ':table' AND {daily} ORDER BY window.start DESC"""
    assert ask(query) == [(SECOND, THIRD, 3_725), (FIRST, SECOND, 1_225)]
    assert ask(f"SELECT avg FROM t_profile_metrics WHERE column_name = 'x' AND {daily} ORDER BY window") == [
        (24.5,),
        (74.5,),
    ]
    query = f"SELECT column_name, ks_test.statistic, window_cmp.start FROM t_drift_metrics WHERE {daily} AND"
    assert ask(f"{query} ks_test.pvalue < 0.05") == [("x", 1, FIRST)]
    assert ask(f"{query} chi_squared_test.pvalue < 0.05 AND ks_test IS NULL") == [("kind", None, FIRST)]
    assert ask(f"{query} non_null_columns_delta.missing = 0") == [(":table", None, FIRST)]
    query = "SELECT f1_score.macro, m.recall.weighted, roc_auc_score.one_vs_one.macro FROM t_profile_metrics AS m"
    assert ask(f"{query} WHERE column_name = ':table' AND {daily}") == [(1, 1, 1)] * 2
    for condition, windows in {
        "granularity = '1d'": 2,
        "'1 week' = m.granularity": 1,
        "granularity <> '1 day'": 1,
        "GRANULARITY in ('1 day', '1 week', '5 minutes')": 3,
        "NOT granularity NOT IN ('1 day') AND window.end - window.start = INTERVAL '1 day'": 2,
    }.items():
        assert ask(f"SELECT count(DISTINCT window) FROM t_profile_metrics AS m WHERE {condition}") == [(windows,)]
    printed = CliRunner().invoke(app, ["sql", "SELECT window FROM t_drift_metrics LIMIT 1", "--format", "json"]).stdout
    assert json.loads(printed) == [{"window": {"start": SECOND.isoformat(), "end": THIRD.isoformat()}}]


def test_what_only_looks_like_databricks_stays(ask):
    query = """SELECT 'window.start', $$granularity = '1 day'$$, count(*) OVER w FROM (FROM t_drift_metrics LIMIT 1), t
               WHERE t.granularity = '1 day' WINDOW w AS () LIMIT 1"""
    assert ask(query) == [("window.start", "granularity = '1 day'", 100)]


def test_the_page_ranks_the_table_and_a_slice_of_nulls(ask):
    with serving_client() as client:
        for query in ("", "slice=g: null"):
            page = client.get(f"/profiles?{query}")
            assert "Distribution of kind, 2026-01-02" in page and "all versions" in page
