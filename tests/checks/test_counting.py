import polars as pl
import pytest

import fieldhealth as fh

A_UUID = "3b241101-e2bb-4255-8caf-4136c566a962"


def test_nan_is_null_and_an_empty_string_is_not(scan):
    report = scan({"x": [1.0, None, float("nan")], "s": ["", " ", "a"]}, fh.Null("x"), fh.Null("s"))
    assert [(result.value, result.status) for result in report] == [(2, "failed"), (0, "passed")]


def test_unique_counts_surplus_rows_and_skips_nulls(scan):
    count, share = scan({"k": [*"aabbbc", None, None]}, fh.Unique("k", max=3), fh.Unique("k", max="37%", name="share"))
    assert (count.value, count.status, count.metric) == (3, "passed", "duplicate_count")
    assert (share.value, share.status, share.metric) == (37.5, "failed", "duplicate_percent")


def test_a_composite_key_keeps_its_parts_apart_and_skips_null_parts(scan):
    data = {"a": ["12", "1", "1", "z", "z"], "b": ["3", "23", "23", None, None]}
    [result] = scan(data, fh.Unique(columns=["a", "b"]))
    assert (result.monitor, result.failing, result.rows) == ("unique:a,b", 1, 5)


def test_both_zeros_are_one_value(scan):
    [result] = scan({"x": [0.0, -0.0, float("nan"), float("nan")]}, fh.Unique("x"))
    assert result.failing == 1


@pytest.mark.parametrize(
    ("nulls", "rows", "bounds", "status"),
    [
        (7, 100, {"max": "7%"}, "passed"),
        (29, 100, {"min": "29%", "max": "29%"}, "passed"),
        (7, 1000, {"max": "0.7%"}, "passed"),
        (1, 100_000, {"max": "0%"}, "failed"),
        (1, 3, {"max": "33.33%"}, "failed"),
        (1, 3, {"min": 2, "max": 5}, "failed"),
        (2, 3, {"min": 2}, "passed"),
        (1, 3, {}, "failed"),
    ],
)
def test_bounds_are_inclusive_and_nothing_is_rounded(nulls, rows, bounds, status):
    [result] = fh.scan(pl.DataFrame({"x": [None] * nulls + [1] * (rows - nulls)}), fh.Null("x", **bounds))
    assert (result.status, result.failing) == (status, nulls)


def test_a_message_never_rounds_a_value_onto_its_bound():
    [result] = fh.scan(pl.DataFrame({"x": [None, 1, 1]}), fh.Null("x", max="33.33%"))
    assert result.message == "33.333% of x is null (1 of 3 rows); at most 33.33% allowed"


@pytest.mark.parametrize(
    "address",
    [
        "d'arcy+tag@mail.example.co.uk",
        "UP_PER@EXAMPLE.MUSEUM",
        "zoë@bücher.example",
        "用户@例子.广告",
        "cafe\u0301@example.com",
        "a@1.2.3.x4",
        "a@b.1-2",
        "a@xn--p1ai.xn--p1ai",
        f"{'é' * 64}@{'x' * 63}.{'y' * 63}.{'z' * 57}.com",
    ],
)
def test_valid_addresses(address):
    assert fh.scan(pl.DataFrame({"e": [address, None]}), fh.Email("e")).ok


@pytest.mark.parametrize(
    "address",
    [
        *("", "a@example.com\n", " a@example.com", "a b@example.com", "a@@example.com", "a@b@example.com"),
        *(".a@example.com", "a.@example.com", "a..b@example.com", '"a"@example.com', "☃@example.com"),
        *("a@example", "a@example.", "a@.example.com", "a@-x.com", "a@x-.com", "a@x_y.com"),
        *("a@192.168.0.1", "a@[192.168.0.1]", "a@example.123"),
        f"{'a' * 65}@example.com",
        f"a@{'x' * 64}.com",
        f"a@x.{'y' * 64}",
        f"{'a' * 64}@{'x' * 63}.{'y' * 63}.{'z' * 58}.com",
    ],
)
def test_invalid_addresses(address):
    [result] = fh.scan(pl.DataFrame({"e": [address, None]}), fh.Email("e"))
    assert result.failing == 1


def test_uuid_forms(scan):
    good = [A_UUID, A_UUID.upper(), "00000000-0000-0000-0000-000000000000", None]
    bad = [A_UUID + "\n", A_UUID.replace("-", ""), f"{{{A_UUID}}}", A_UUID[:-1] + "g", A_UUID[:-1] + "２"]
    [result] = scan({"id": good + bad}, fh.Uuid("id"))
    assert (result.failing, result.rows) == (5, 9)


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["red", "b1", "unused 1"])])
def test_categoricals_are_text(scan, dtype):
    data = {"c": pl.Series(["red", "red", "b1", None], dtype=dtype)}
    report = scan(data, fh.Regex("c", "[a-z]+"), fh.Unique("c"), fh.StringLength("c", max=3))
    assert [result.value for result in report] == [1, 1, 2, 3]


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: fh.Null("x", max=0.05), "Write 5%"),
        (lambda: fh.Null("x", max=-1), "below zero"),
        (lambda: fh.Null("x", max="101%"), "0% to 100%"),
        (lambda: fh.Null("x", max=True), "no number"),
        (lambda: fh.Null("x", min=1, max="5%"), "mix a count with a percentage"),
        (lambda: fh.Null("x", min="9%", max="5%"), "nothing could pass"),
        (lambda: fh.Null("x", mxa=1), 'Did you mean "max"'),
        (lambda: fh.Null(), "column is missing"),
        (lambda: fh.Unique(), "either column or columns"),
        (lambda: fh.Unique("a", columns=["b"]), "either column or columns"),
        (lambda: fh.Average("x"), "needs a range"),
        (lambda: fh.Average("x", max="5%"), "no number"),
        (lambda: fh.Max("x", max=float("nan")), "no number"),
        (lambda: fh.Cardinality("x", window=1), "Add a tolerance"),
        (lambda: fh.Cardinality("x", tolerance=0.1), "no percentage"),
    ],
)
def test_a_wrong_setting_fails_on_construction(make, says):
    with pytest.raises(fh.ConfigError, match=says):
        make()
