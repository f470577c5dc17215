from decimal import Decimal

import polars as pl
import pytest

import fieldhealth as fh

INF = float("inf")


def test_nan_and_null_are_left_out(scan):
    monitors = fh.Min("x", min=0), fh.Max("x", max=9), fh.Average("x", max=9)
    assert [result.value for result in scan({"x": [8.0, None, float("nan"), 0.5]}, *monitors)] == [0.5, 8, 4.25]


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Int64, pl.Null])
def test_no_value_is_no_data_and_fails(scan, dtype):
    data = {"x": pl.Series([None, None], dtype=dtype), "s": pl.Series([None, None], dtype=pl.String)}
    report = scan(data, fh.Average("x", min=1), fh.Min("x", min=1), fh.StringLength("s", min=1), fh.Email("s"))
    assert [(result.status, result.value) for result in report] == [("no_data", None)] * 4 + [("passed", 0)]
    assert report.exit_code == 1


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2**31 - 1, pl.Int32),
        (2**63 - 1, pl.Int64),
        (2**64 - 1, pl.UInt64),
        (2**127 - 1, pl.Int128),
        (-(2**127), pl.Int128),
        (Decimal("9" * 38), pl.Decimal(38, 0)),
        (1.7e308, pl.Float64),
    ],
)
def test_an_average_does_not_overflow(value, dtype):
    [result] = fh.scan(pl.DataFrame({"x": pl.Series([value] * 3, dtype=dtype)}), fh.Average("x", min=-1.79e308))
    assert result.value == float(value)


def test_an_average_of_integers_loses_nothing_to_cancellation(scan):
    [result] = scan({"x": [2**62, 3, -(2**62)]}, fh.Average("x", min=1, max=1))
    assert (result.value, result.status) == (1, "passed")


@pytest.mark.parametrize(
    ("values", "bound", "status"),
    [
        ([0.1, 0.2], 0.15, "passed"),
        ([0.1, 0.2, -0.3], 0, "passed"),
        ([0.1, 0.2], 0.150000001, "failed"),
        ([1e-20, 3e-20], 0, "failed"),
    ],
)
def test_float_noise_decides_nothing(scan, values, bound, status):
    [result] = scan({"x": values}, fh.Average("x", min=bound, max=bound))
    assert result.status == status


@pytest.mark.parametrize("by", [None, "g"])
def test_float_noise_stays_small_over_many_rows(by):
    data = pl.select(x=pl.int_range(600_000) % 4 // 2 * 0.2 + 0.1, g=pl.int_range(600_000) % 2)
    more = 1e-12 if by and pl.__version__.startswith("1.") else 0  # Polars 1 adds a group's values one by one.
    assert fh.scan(data, fh.Average("x", min=0.2 - more, max=0.2 + more, group_by=by)).ok


@pytest.mark.not_on("sqlite")
def test_a_short_float_is_compared_at_its_own_precision(scan):
    data = {"x": pl.Series([0.1, 0.1], dtype=pl.Float32)}
    report = scan(data, fh.Max("x", max=0.1), fh.Average("x", min=0.1, max=0.1), fh.Min("x", max=0.09999999))
    assert [result.status for result in report] == ["passed", "passed", "failed"]
    assert report.results[0].value == 0.1


@pytest.mark.parametrize(
    ("value", "dtype", "below"),
    [
        (2**53 + 1, pl.Int64, 2**53),
        pytest.param(2**64 - 1, pl.UInt64, 2**64 - 2, marks=pytest.mark.not_on("sqlite")),
        pytest.param(
            Decimal("12345678901234567890.11"),
            pl.Decimal(38, 2),
            Decimal("12345678901234567890.10"),
            marks=pytest.mark.not_on("sqlite"),
        ),
        (3, pl.Int8, 2.5),
        (0, pl.UInt8, -1),
    ],
)
def test_every_digit_counts(scan, value, dtype, below):
    data = {"x": pl.Series([value], dtype=dtype)}
    over, on = scan(data, fh.Max("x", max=below), fh.Min("x", min=value, max=value))
    assert (over.status, on.status, over.value) == ("failed", "passed", value)


@pytest.mark.not_on("sqlite")
def test_decimals_are_numbers(scan):
    report = scan({"x": [Decimal("0.10"), Decimal("0.70")]}, fh.Average("x", min=0.4, max=0.4), fh.Min("x", min=0.1))
    assert report.ok
    assert [result.value for result in report] == [0.4, Decimal("0.10")]


@pytest.mark.not_on("mariadb")
def test_infinity_is_a_value(scan):
    data = {"one": [1.0, INF], "both": [-INF, INF]}
    report = scan(data, fh.Max("one", max=10), fh.Average("one", max=10), fh.Average("both", max=10))
    assert [(result.value, result.status) for result in report] == [(INF, "failed"), (INF, "failed"), (None, "failed")]


def test_length_is_in_characters_and_both_ends_are_held_to_the_range(scan):
    report = scan({"s": ["ñu", "京都市", None]}, fh.StringLength("s", min=3, max=3))
    found = [(result.metric, result.value, result.status) for result in report]
    assert found == [("min_length", 2, "failed"), ("max_length", 3, "passed")]


def test_a_bound_beyond_a_short_float_does_not_become_infinite():
    data = pl.DataFrame({"x": pl.Series([1, INF], dtype=pl.Float32)})
    assert [result.status for result in fh.scan(data, [fh.Max("x", max=1e39), fh.Min("x", max=1e39)])] == [
        "failed",
        "passed",
    ]
