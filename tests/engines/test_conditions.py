"""Whatever Polars evaluates in DuckDB's place must have DuckDB's value."""

import math
from datetime import UTC, date, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fieldhealth as fh
from fieldhealth.engines.polars.conditions import simple_condition
from fieldhealth.engines.polars.expressions import Expression
from fieldhealth.sources import ReadRequest
from fieldhealth.sources.frames import read_frame
from fieldhealth.sql import sandbox

COLUMNS = {
    "tiny": (pl.Int8, [-128, -3, 0, 1, 2, 127]),
    "small": (pl.Int8, [-3, 0, 1, 2]),
    "whole": (pl.Int32, [-(2**31), -1, 0, 2, 100, 2**31 - 1]),
    "big": (pl.Int64, [-(2**63), 0, 1, 2**53, 2**53 + 1, 2**63 - 1]),
    "unsigned": (pl.UInt64, [0, 1, 2**64 - 1]),
    "ratio": (pl.Float64, [-math.inf, -0.0, 0.0, 0.1, 0.3, 1.0, 20.5, 2.0**53, 1e308, math.inf]),
    "short": (pl.Float32, [0.1, 1.0]),
    "Word": (pl.String, ["", "1", "a", "A", "a ", "z", "é", "\U0001f600", "\uffff"]),
    "code": (pl.Categorical, ["z", "a", "1"]),
    "level": (pl.Enum(["z", "a"]), ["z", "a"]),
    "flag": (pl.Boolean, [True, False]),
    "day": (pl.Date, [date(1969, 1, 1), date(2026, 1, 1)]),
    "moment": (pl.Datetime("us", "UTC"), [datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 2, tzinfo=UTC)]),
}
NUMBERS = ["0", "1", "-3", "100", "1000", "3000000000", "9007199254740993", "0.1", ".3", "20.50", "1e3", "NULL"]
KINDS = [
    ["tiny", "small", "whole", "big", "ratio"] * 3 + ["unsigned", "short", *NUMBERS],
    ["word", "code", "level", "''", "'a'", "'1'", "'é'", "'\uffff'"],
    ["flag", "true", "false"],
    ["day", "moment", "'2026-01-01'"],
]
CALCULATIONS = st.recursive(
    st.sampled_from(KINDS[0]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
    max_leaves=3,
)


def comparisons(value):
    return st.one_of(
        st.builds("{} {} {}".format, value, st.sampled_from(["=", "!=", "<", "<=", ">", ">="]), value),
        st.builds("{} {} ({}, {})".format, value, st.sampled_from(["IN", "NOT IN"]), value, value),
        st.builds("{} {} {} AND {}".format, value, st.sampled_from(["BETWEEN", "NOT BETWEEN"]), value, value),
        st.builds("{} {}".format, value, st.sampled_from(["IS NULL", "IS NOT NULL"])),
    )


VALUES = [CALCULATIONS, *map(st.sampled_from, KINDS), st.sampled_from([it for kind in KINDS for it in kind])]
CONDITIONS = st.recursive(
    st.one_of(st.just("flag"), *map(comparisons, VALUES)),
    lambda inner: st.builds("({}) {} ({})".format, inner, st.sampled_from(["AND", "OR", "AND NOT"]), inner),
    max_leaves=2,
)
ROWS = pl.DataFrame(
    pl.Series(name, [*values, None], dtype).sample(300, with_replacement=True, seed=at)
    for at, (name, (dtype, values)) in enumerate(COLUMNS.items())
)


def both(text, rows=ROWS):
    """Return Polars' values and DuckDB's, or None if the condition is left to DuckDB."""
    table = read_frame("t", rows, ReadRequest(None))
    tree = sandbox.expression(text, "it", "t").tree
    ours = simple_condition(tree["select_list"][0], table, table.frame)
    if ours is None:
        return None
    return ours.to_list(), Expression(table, text, "it", "UTC", lambda _: {}, 60)._by_duckdb(table.frame).to_list()


@settings(max_examples=400)
@given(CONDITIONS, st.sampled_from([0, 1, 300]))
def test_a_simple_condition_has_the_value_that_duckdb_gives(text, size):
    if found := both(text, ROWS.head(size)):
        assert found[0] == found[1]


@pytest.mark.parametrize(
    "text",
    [
        "word != 'a' AND ratio > 20",
        "ratio > 10 * small OR NOT flag",
        "ratio - ratio = ratio * 0",
        "big > ratio",
        "tiny < 1000 AND whole > -3000000000",
        "code NOT IN ('a', 'q') OR level = 'q' OR level > code",
        "tiny IN (1, 1000)",
        "ratio BETWEEN 0.1 AND 20.5",
        "short IS NULL OR day >= day",
    ],
)
def test_everyday_conditions_are_simple(text):
    found = both(text)
    assert found and found[0] == found[1]


def test_an_overflow_is_still_an_error():
    [result] = fh.scan(ROWS, [fh.Null("word", where="whole + 1 > tiny")])
    assert result.status == "error" and "Overflow" in str(result)


@pytest.mark.parametrize(
    ("sql", "failing"),
    [
        ("SELECT * FROM t WHERE a > 2", 2),
        ("SELECT b FROM t WHERE a > 1 GROUP BY b HAVING count(*) > 1", 1),
        ("SELECT a FROM t WHERE a > 2 AND b < (SELECT count(*) FROM t)", 2),
        ("SELECT (SELECT count(*) FROM t) AS n FROM t WHERE a > 2 QUALIFY n = 4 AND count(*) OVER () = 2", 2),
        ("SELECT * FROM t AS swapped(b, a) WHERE a > 2", 3),
        ("WITH t AS (SELECT a + 2 AS a FROM t) SELECT a FROM t WHERE a > 2", 4),
        ("SELECT a + 2 AS c FROM t WHERE c > 3", 3),
        ("SELECT a FROM t WHERE a > 3 UNION ALL SELECT a FROM t WHERE a < 2", 2),
    ],
)
def test_a_query_gets_every_row_that_it_can_see(sql, failing):
    rows = pl.DataFrame({"a": [1, 2, 3, 4], "b": [1, 3, 3, 3]})
    [result] = fh.scan(rows, [fh.CustomSql(sql=sql)], table="t")
    assert result.failing == failing, result
