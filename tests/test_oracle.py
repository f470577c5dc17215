"""Every test, grouped and not, on every route through the engine, against plain Python."""

import math
import re
import string
import unicodedata
from collections import defaultdict
from datetime import date
from decimal import Decimal
from fractions import Fraction

import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import fieldhealth as fh
from fieldhealth.engines.polars import distinct
from fieldhealth.patterns import fixed_width, matching, parser


def is_letter(char):
    return unicodedata.category(char)[0] in "LM"


def is_email(text):
    local, at, host = text.partition("@")
    labels = host.split(".")
    return bool(
        at
        and len(text) <= 254
        and len(local) <= 64
        and all(
            atom and all(is_letter(c) or c in "0123456789!#$%&'*+/=?^_`{|}~-" for c in atom)
            for atom in local.split(".")
        )
        and len(labels) > 1
        and all(0 < len(label) <= 63 and label == label.strip("-") for label in labels)
        and all(is_letter(c) or c in "0123456789-." for c in host)
        and labels[-1].strip(string.digits)
    )


def is_uuid(text):
    blocks = text.split("-")
    return [len(block) for block in blocks] == [8, 4, 4, 4, 12] and set("".join(blocks)) <= set(string.hexdigits)


# Each rule, the columns that it reads, and the same in Python.
RULES = {
    "small < ratio": (["small", "ratio"], lambda small, ratio: small < ratio),
    "kind <> 'a' AND kind LIKE '___%'": (["kind"], lambda kind: kind != "a" and len(kind) > 2),
}


def oracle(monitor, metric, rows):
    if monitor.test == "rule":
        names, holds = RULES[monitor.sql]
        operands = ([row[name] for name in names] for row in rows)
        return sum(not holds(*each) for each in operands if all(it is not None and it == it for it in each))
    columns = monitor.columns if monitor.test == "unique" and monitor.columns else [monitor.column]
    keys = [tuple(row[name] for name in columns) for row in rows]
    keys = [key for key in keys if all(part is not None and part == part for part in key)]
    values = [key[0] for key in keys]
    if monitor.test in ("average", "sum", "min", "max", "string_length") and not values:
        return None
    return {
        "null": lambda: len(rows) - len(values),
        "unique": lambda: len(keys) - len(set(keys)),
        "cardinality": lambda: len(set(values)),
        "email": lambda: sum(not is_email(value) for value in values),
        "uuid": lambda: sum(not is_uuid(value) for value in values),
        "regex": lambda: sum(not re.fullmatch(monitor.pattern, value) for value in values),
        "average": lambda: float(sum(map(Fraction, values)) / len(values)),
        "sum": lambda: sum(map(Fraction, values)),
        "min": lambda: min(values),
        "max": lambda: max(values),
        "string_length": lambda: (min if metric == "min_length" else max)(map(len, values)),
    }[monitor.test]()


def spoiled(text):
    """Mostly the text itself; else with one character changed, added or taken out."""
    edit = st.builds(
        lambda s, at, new, cut: s[:at] + new + s[at + cut :],
        text,
        st.integers(0, 40),
        st.text("g-.@é\n/:`G", max_size=1),
        st.integers(0, 1),
    )
    return st.one_of(text, text, edit)


_PART = st.text("ab1é-", min_size=1, max_size=3) | st.sampled_from(["x" * 63, "x" * 64, "é" * 62, "12"])
_DOTTED = st.lists(_PART, min_size=1, max_size=4).map(".".join)
COLUMNS = {
    "small": (st.integers(-9, 30), pl.Int8),
    "sparse": (st.integers(-(2**63), 2**63 - 1) | st.integers(0, 12), pl.Int64),
    "unsigned": (st.integers(2**64 - 12, 2**64 - 1) | st.just(0), pl.UInt64),
    "ratio": (st.floats(-1e9, 1e9) | st.sampled_from([math.nan, 0.0, -0.0, 0.1]), pl.Float64),
    "money": (st.decimals(-(10**30), 10**30, places=2) | st.decimals(0, 1, places=1), pl.Decimal(38, 2)),
    "email": (spoiled(st.builds("{}@{}".format, _DOTTED, _DOTTED)), pl.String),
    "uuid": (spoiled(st.uuids().map(str) | st.just("ABCDEF01-2345-6789-abcd-ef0123456789")), pl.String),
    "code": (spoiled(st.from_regex(r"[A-C]-[0-2]", fullmatch=True)), pl.String),
    "day": (st.dates(date(2026, 1, 1), date(2026, 2, 1)), pl.Date),
    "kind": (st.sampled_from(["a", "null", "é9"]), pl.Categorical),
}
NUMBERS, TEXTS = list(COLUMNS)[:5], ["email", "uuid", "code", "kind"]
ROWS = st.lists(
    st.fixed_dictionaries({name: values | values | st.none() for name, (values, _) in COLUMNS.items()}),
    min_size=1,
    max_size=14,
)
# Drawing rows from a pool makes them repeat.
TABLES = ROWS.flatmap(lambda pool: st.lists(st.sampled_from(pool), max_size=14).map(lambda more: pool + more))
GROUPINGS = [None, ["kind"], ["code", "small"]]


def monitors(by):
    yield from (test(name, group_by=by) for name in COLUMNS for test in (fh.Null, fh.Unique))
    yield from (fh.Cardinality(name, group_by=by, schedule="external") for name in COLUMNS)
    yield from (test(name, min=0, group_by=by) for name in NUMBERS for test in (fh.Average, fh.Sum, fh.Min, fh.Max))
    yield from (fh.Rule(sql, name=sql, group_by=by) for sql in RULES)
    yield from (test(name, group_by=by) for name in TEXTS for test in (fh.Email, fh.Uuid))
    yield from (fh.StringLength(name, min=0, group_by=by) for name in TEXTS)
    yield from (fh.Regex(name, "[A-Cé]-?[0-9]", group_by=by) for name in ("kind", "email"))
    yield fh.Regex("code", "[A-Cé]-[0-9]", group_by=by)
    yield from (fh.Unique(columns=key, group_by=by) for key in (["code", "small"], ["ratio", "kind"]))


def check(rows, door, by):
    frame = pl.DataFrame(rows, schema={name: dtype for name, (_, dtype) in COLUMNS.items()})
    if door == "parquet":
        frame.write_parquet("t.parquet", row_group_size=5)
    by_title = {monitor.title: monitor for monitor in monitors(by)}
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in by or ())].append(row)
    given = (
        door(frame, "t") if callable(door) else {"memory": frame, "lazy": frame.lazy(), "parquet": "t.parquet"}[door]
    )
    report = fh.scan(given, by_title.values())
    assert len(report.results) == (len(by_title) + len(TEXTS)) * len(groups), report
    for result in report:
        members = groups[tuple((result.group or {}).values())]
        expected = oracle(by_title[result.monitor], result.metric, members)
        if result.monitor.startswith("average:ratio") and expected is not None:
            expected = pytest.approx(expected, rel=1e-12, abs=1e-6)
        elif result.monitor.startswith("sum:ratio") and expected is not None:
            expected = pytest.approx(float(expected), rel=1e-12, abs=1e-5)
        elif result.monitor.startswith("sum:money") and callable(door) and expected is not None:
            if any(abs(row["money"] or 0) > 10**26 for row in members):  # A database adds these as floats.
                expected = pytest.approx(Decimal(expected.numerator) / expected.denominator, abs=10**16, rel=0)
        elif result.monitor.startswith("average:money") and callable(door) and expected is not None:
            expected = pytest.approx(
                expected, abs=1e15 * any(abs(row["money"] or 0) > 10**26 for row in members), rel=0
            )
        assert (result.value, result.rows) == (expected, len(members)), result


@pytest.mark.parametrize("by", GROUPINGS, ids=str)
@given(TABLES)
def test_one_batch(by, rows):
    check(rows, "memory", by)


@pytest.mark.parametrize(("door", "few_share"), [("memory", 0), ("memory", 2), ("lazy", 0), ("parquet", 0.5)])
@given(TABLES, st.sampled_from(GROUPINGS))
def test_many_batches(tiny_batches, tune, door, few_share, rows, by):
    tune(few_distinct_share=few_share)
    tune(large_parquet_bytes=0)
    tune(dictionary_bytes_per_row=25)
    check(rows, door, by)


@pytest.mark.parametrize(("door", "sift_share"), [("memory", 1), ("lazy", 1), ("lazy", 0)])
@given(TABLES, st.sampled_from(GROUPINGS), st.sampled_from([1, 3]), st.sampled_from([1, 2**32]))
def test_colliding_hashes_change_no_count(tiny_batches, monkeypatch, tune, door, sift_share, rows, by, kinds, shift):
    tune(repeated_hash_share=sift_share)
    tune(few_distinct_share=0)
    monkeypatch.setattr(distinct, "hash_rows", lambda rows: rows.hash_rows() % kinds * shift)
    check(rows, door, by)


@pytest.mark.not_on("polars", "lazy", "arrow", "pandas", "parquet")
def test_databases(scan):
    @settings(max_examples=6 if scan.door in ("spark", "snowflake") else 20, phases=[Phase.generate])
    @given(TABLES.filter(lambda rows: len(rows) > 3), st.sampled_from(GROUPINGS))
    def each(rows, by):
        if scan.door == "sqlite":  # It has no decimals, and no whole numbers of that size.
            rows = [row | {"money": None, "unsigned": row["unsigned"] and row["unsigned"] // 2} for row in rows]
        check(rows, scan.into, by)

    each()


@pytest.mark.parametrize("route", ["by_distinct", "_by_shape", "_by_regex"])
@given(st.lists(COLUMNS["uuid"][0] | st.none(), min_size=1, max_size=20))
def test_each_route_finds_the_same_rows(tiny_batches, route, values):
    rule, column = fh.Uuid("s").failing(), pl.Series("s", values, pl.String)
    given = [rule, fixed_width.shape_of(parser.parse(rule.pattern))][: 1 + (route == "_by_shape")]
    given = [lambda it: matching.mismatches(rule, it)] if route == "by_distinct" else given
    found = column.to_frame().with_columns(found=getattr(matching, route)(column, *given).fill_null(False))
    assert found["found"].to_list() == [value is not None and not is_uuid(value) for value in values]


@pytest.mark.parametrize("char", ["[0-9a-fA-F]", "(?i:[k-z])", "[@-Z`-z]", r"[ -@]", r"\w", "[A-Fa-e]", "[^a]"])
def test_a_shape_accepts_exactly_the_ascii_that_its_pattern_does(char):
    values = [f"-{letter}" for letter in fixed_width.ASCII]
    misfits = fixed_width.shape_of(parser.parse(f"-{char}")).misfits(pl.Series(values))
    assert sorted(misfits) == [at for at, value in enumerate(values) if not re.fullmatch(f"-{char}", value)]
