import subprocess
import sys
import uuid
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fieldhealth as fh


def values(data, *monitors):
    return [result.value for result in fh.scan(data, monitors)]


@pytest.mark.not_on("spark", "mariadb")  # Their SQL has other quotes.
def test_any_column_name_works(scan):
    names = ["unit price", "a.b", "^x$", "*", 'say "hi"', "x", "rows", "c0"]
    data = {name: [None] * count + [1] * (len(names) - count) for count, name in enumerate(names)}
    assert [result.value for result in scan(data, *map(fh.Null, names))] == list(range(len(names)))
    assert scan(data, fh.Null("x", group_by="^x$", where='"say ""hi""" = 1')).results[0].group == {"^x$": 1}


@pytest.mark.not_on("duckdb", "sqlite", "mariadb", "snowflake", "spark")
def test_a_column_is_found_by_its_exact_name_then_by_the_one_alike(scan):
    data = {" City ": [None], "id": [1], "ID": [None]}
    report = scan(data, fh.Null("city"), fh.Null("id"), fh.Null("ID"), fh.Null("Id"))
    assert [result.value for result in report] == [1, 0, 1, None]
    assert 'could be "id" or "ID"' in report.results[3].message


def test_one_broken_monitor_does_not_stop_the_rest(scan):
    report = scan({"price": ["3", "three", None]}, fh.Null("prcie"), fh.Average("price", min=0), fh.Null("price"))
    typo, wrong_type, sound = report
    assert (typo.status, wrong_type.status, sound.status, report.exit_code) == ("error", "error", "failed", 2)
    assert typo.message == 'FH-CFG-012 no column "prcie" in data. Did you mean "price"?'
    assert 'The value "three" is no number' in wrong_type.message


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, None, 1, 3], dtype="Int64"),
        pd.Series([1, None, 1, 3], dtype="Float32"),
        pd.Series([1, None, 1, 3], dtype="int64[pyarrow]"),
        pd.Series([1, np.nan, 1, 3]),
        pd.Series([1, None, 1, 3], dtype="category"),
        pd.Series([1, pd.NA, 1.0, np.int8(3)], dtype=object),
        pd.Series([Decimal("1"), None, 1, Decimal("3.00")]),
        pd.Series([1, np.nan, 1, 3], dtype="Sparse[float]"),
    ],
    ids=lambda column: str(column.dtype),
)
def test_pandas_numbers(column):
    assert values(pd.DataFrame({"x": column}), fh.Null("x"), fh.Unique("x"), fh.Max("x", min=0)) == [1, 1, 3]


@pytest.mark.parametrize("dtype", [object, "str", "string[python]", "string[pyarrow]", "category"])
def test_pandas_text(dtype):
    frame = pd.DataFrame({"s": pd.Series(["ab", None, "ab", "é"], dtype=dtype)})
    assert values(frame, fh.Null("s"), fh.Unique("s"), fh.Regex("s", "a."), fh.StringLength("s", min=0)) == [
        1,
        1,
        1,
        1,
        2,
    ]


def test_a_mixed_pandas_column_is_text_and_loses_no_value():
    frame = pd.DataFrame({"x": ["a@example.com", 7, None, float("nan"), pd.NaT, 2.5, True, date(2026, 1, 1), [1]]})
    assert values(frame, fh.Null("x"), fh.Email("x"), fh.Unique("x")) == [3, 5, 0]
    assert "is no number" in fh.scan(frame, fh.Average("x", min=0)).results[0].message


def test_pandas_objects_keep_their_digits_and_kinds():
    frame = pd.DataFrame({"big": [2**70 + 1, 1], "id": [uuid.uuid4(), None], "day": [date(2026, 3, 1), None]})
    recent = fh.Null("big", timestamp="day", lookback="2d")
    assert values(frame, fh.Max("big", min=0), fh.Uuid("id")) == [2**70 + 1, 0]
    assert fh.scan(frame, recent, at=datetime(2026, 3, 2)).results[0].rows == 1


def test_an_empty_pandas_column_suits_any_test():
    assert values(pd.DataFrame({"e": [np.nan, np.nan]}), fh.Email("e"), fh.Null("e")) == [0, 2]


def test_pandas_labels_and_index():
    frame = pd.DataFrame({0: [1, None], "id": [5, 5]}).set_index("id")
    assert values(frame, fh.Null("0"), fh.Unique("id")) == [1, 1]


def test_only_the_columns_in_use_are_converted_and_the_frame_is_not_changed():
    class Untouchable:
        def __str__(self):
            raise AssertionError

    frame = pd.DataFrame({"x": pd.Series([1, np.nan], dtype=object), "other": [Untouchable(), Untouchable()]})
    assert values(frame, fh.Null("x")) == [1]
    assert frame["x"][1] is np.nan


def test_pandas_and_sql_need_no_pyarrow():
    script = """
import sys; sys.modules["pyarrow"] = None
import pandas as pd, fieldhealth as fh
frame = pd.DataFrame({"s": ["a", None, "a"], "n": pd.array([1, None, 2], "Int64"), "c": pd.Categorical([*"xyx"])})
frame["t"] = pd.to_datetime(["2026-03-01T00:30+01:00"] * 3)
monitors = [fh.Unique("s"), fh.Max("n", min=0, where="c = 'x'"), fh.Null("s", timestamp="t", lookback="1h")]
print([result.value for result in fh.scan(frame, monitors, at="2026-03-01")])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[1, 2, 1]"


def test_arrow_dictionaries_batches_and_streams():
    batches = [pa.record_batch({"s": pa.array(part).dictionary_encode()}) for part in (["a", "b"], ["b", None])]
    stream = pa.RecordBatchReader.from_batches(batches[0].schema, batches)
    for data in (pa.Table.from_batches(batches), stream):
        assert values(data, fh.Unique("s"), fh.Null("s"), fh.Regex("s", "a")) == [1, 1, 2]
    assert values(batches[1], fh.Null("s")) == [1]


def test_what_is_no_table_is_an_error_result():
    assert "object of type list" in fh.scan([1, 2], fh.Null("x")).results[0].message
    assert fh.scan(pl.LazyFrame({"x": [1]}).select("y"), fh.Null("y")).exit_code == 2


@pytest.mark.parametrize(
    "objects", [[Decimal(1) / 3_000_000, Decimal(250_000)], [10**18, 1e-25], [[1], [1.5]], [2**200, 2**200 + 1]]
)
def test_objects_that_fit_no_type_are_not_lost(objects):
    assert values(pd.DataFrame({"x": pd.Series(objects, dtype=object)}), fh.Null("x"), fh.Unique("x")) == [0, 0]


def test_arrow_types_that_polars_lacks():
    columns = {
        "id": pa.array([uuid.uuid4().bytes, None], pa.uuid()),
        "wide": pa.array([Decimal("1.5"), None], pa.decimal256(40, 1)),
        "ts": pa.array([0, None], pa.timestamp("s", "+05:30")),
    }
    assert values(pa.table(columns), fh.Uuid("id"), fh.Max("wide", min=0), fh.Null("ts")) == [0, Decimal("1.5"), 1]


def test_a_stream_can_be_named_in_a_subquery():
    stream = pa.table({"x": [1, 2, 3]}).to_reader()
    assert fh.scan(stream, fh.Null("x", where="x >= (SELECT avg(x) FROM data)")).results[0].rows == 2


def test_a_column_that_raises_sinks_only_its_own_monitors():
    lazy = pl.LazyFrame({"ok": [1], "bad": ["x"]}).with_columns(pl.col("bad").map_batches(lambda _: 1 / 0, pl.Int64))
    for data in (lazy, pd.DataFrame({"ok": [1], "bad": [Decimal("sNaN")]})):
        assert [result.status for result in fh.scan(data, [fh.Null("ok"), fh.Null("bad")])] == ["passed", "error"]


def test_pandas_values_keep_their_own_precision():
    short = pd.DataFrame(
        {"o": pd.Series([np.float32(0.1)], dtype=object), "s": pd.Series([0.1], dtype="Sparse[float32]")}
    )
    assert fh.scan(short, [fh.Max("o", max=0.1), fh.Max("s", max=0.1)]).ok
    assert fh.scan(pd.DataFrame({"t": pd.Series([pd.Timestamp(1), pd.Timestamp(2)], dtype=object)}), fh.Unique("t")).ok
