"""Each number against NumPy, SciPy and scikit-learn."""

import math
from collections import Counter
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars import testing
from scipy import spatial, stats
from sklearn import metrics

import fieldhealth as fh

INF = math.inf
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "heavy": lambda rng, size: rng.pareto(1.1, size),
    "cauchy": lambda rng, size: rng.standard_cauchy(size),
    "few": lambda rng, size: rng.poisson(2, size).astype(float),
    "mostly zero": lambda rng, size: rng.lognormal(0, 2, size) * (rng.random(size) < 0.3),
    "far apart": lambda rng, size: rng.random(size) + 1e4 * (rng.random(size) < 0.02),
    "rounded": lambda rng, size: rng.lognormal(3, 1, size).round(1),
}


def part(row, **expected):
    assert {name: row[name] for name in expected} == {
        name: it if it is None else pytest.approx(it, rel=1e-9) for name, it in expected.items()
    }


def test_each_kind_of_column(scan):
    data = {
        "x": [0.0, 1.0, 4.0, math.nan, None, 4.0],
        "n": [2**62, 2**62 + 1, 0, 0, -5, None],
        "s": ["né", "b", "b", "", None, "b"],
        "flag": [True, False, True, None, None, True],
        "at": [datetime(2026, 1, day) for day in (1, 2, 3, 4, 5, 9)],
        "day": [date(2026, 1, 1)] * 6,
        "empty": pl.Series([None] * 6, dtype=pl.Float64),
    }
    found = fh.profile(scan.into(pl.DataFrame(data), "data"), timezone="Asia/Tokyo")
    nans = int(scan.door not in ("sqlite", "mariadb"))
    part(found["x"], count=4, num_nulls=2, percent_null=100 / 3, num_nan=nans, distinct_count=3, percent_distinct=75)
    part(found["x"], mean=2.25, stddev=np.std([0, 1, 4, 4], ddof=1), min=0, max=4, median=2.5, percent_zeros=25)
    assert Counter(found["x"]["quantiles"]) == {0: 250, 1: 250, 4: 500} and found["x"]["frequent_items"] is None
    part(found["n"], distinct_count=4, num_zeros=2, median=0, mean=(2**63 - 4) / 5)
    assert found["n"]["frequent_items"][::3] == [{"item": "0", "count": 2}, {"item": str(2**62 + 1), "count": 1}]
    part(found["s"], min_length=0, max_length=2, avg_length=1, distinct_count=3, mean=None)
    assert found["flag"]["frequent_items"] == [{"item": "true", "count": 3}, {"item": "false", "count": 1}]
    start = 1_767_225_600 - 9 * 3_600
    first = start + 9 * 3_600 * (scan.door == "clickhouse")  # All its timestamps have a zone.
    part(found["at"], min=first, max=first + 8 * 86_400, median=first + 2.5 * 86_400, mean=None, distinct_count=6)
    part(found["day"], min=start, distinct_count=1)
    part(found["empty"], count=0, percent_null=100, mean=None, median=None, distinct_count=0)
    assert (found[":table"]["count"], found[":table"]["non_null_columns"]) == (6, list(data)[:-1])


@pytest.mark.not_on("sqlite", "mariadb", "clickhouse", "snowflake")  # No null list, or no list.
def test_lists_decimals_and_infinities(scan):
    money = [Decimal("100000000000000000000.01"), Decimal("100000000000000000000.02"), None]
    data = pl.DataFrame({"tags": [[1, 2, 3], [], None], "money": money, "x": [1.0, INF, 2.0]})
    found = fh.profile(scan.into(data, "data"))
    part(found["tags"], min_size=0, max_size=3, avg_size=1.5, count=2)
    part(found["money"], distinct_count=2, median=1e20)
    part(found["x"], max=INF, mean=INF, median=2, stddev=None)


@pytest.mark.not_on("lazy", "arrow", "pandas")
def test_every_engine_gives_the_same_sketch_slices_and_custom_metrics(scan):
    rng = np.random.default_rng(3)
    data = pl.DataFrame({"x": SHAPES["mostly zero"](rng, 9_000), "id": rng.integers(3_000, size=9_000)})
    data = data.with_columns(g=pl.when(pl.col("id") > 5).then((pl.col("id") % 150).cast(pl.String)))
    own = [
        {"name": "big", "aggregate": "sum(CASE WHEN {{input_column}} > 9 THEN 1 ELSE 0 END)", "columns": ["x", "id"]}
    ]
    settings = {"slices": ["g", "x > 1"], "metrics": own, "where": "id != 7"}
    ours, theirs = (fh.profile(it, **settings).to_polars().drop("data_type") for it in (scan.into(data, "data"), data))
    assert ours.filter(slice_key="g")["slice_value"].n_unique() == 101
    assert ours.filter(slice_key="x > 1", column_name="x")["slice_value"].to_list() == ["false", "true"]
    assert ours.filter(column_name="x")["big"][0] == data.filter(pl.col("x") > 9, pl.col("id") != 7).height
    order = ["slice_key", "slice_value", "column_name"]
    testing.assert_frame_equal(ours.sort(order), theirs.sort(order), rel_tol=1e-9)


@given(st.sampled_from(list(SHAPES)), st.sampled_from([30, 900, 5_000, 60_000]), st.floats(0, 0.3), st.integers(0, 99))
def test_drift_of_numbers_agrees_with_scipy(shape, size, change, draw):
    rng = np.random.default_rng(draw)
    base, current = (
        SHAPES[shape](rng, size),
        SHAPES[shape](rng, size * 2 // 3) * (1 + change * (draw % 2)) + change * (draw % 3 == 0),
    )
    found, ks = (
        fh.drift(pl.DataFrame({"x": base}), pl.DataFrame({"x": current}))["x"],
        stats.ks_2samp(base, current, method="asymp"),
    )
    assert (
        found["ks_statistic"]
        == found["drift_score"]
        == pytest.approx(ks.statistic, abs=0.002 if size > 1_000 else 1e-12)
    )
    assert found["ks_pvalue"] == pytest.approx(ks.pvalue, abs=0.05 if size > 1_000 else 0.01)
    distance = stats.wasserstein_distance(base, current)
    assert found["wasserstein_distance"] == pytest.approx(
        distance, rel=0.02, abs=0.002 * min(base.std(), current.std())
    )
    profile = fh.profile(pl.DataFrame({"x": base}))["x"]
    part(profile, median=np.median(base), stddev=base.std(ddof=1), distinct_count=len(set(base)))
    ranks, ordered = np.arange(1, 1_001) / 1_000, np.sort(base)
    assert (np.searchsorted(ordered, profile["quantiles"]) / size <= ranks + 0.0011).all()
    assert (np.searchsorted(ordered, profile["quantiles"], "right") / size >= ranks - 0.0011).all()


def test_two_large_samples_of_one_distribution_are_not_told_apart():
    one, other = np.random.default_rng(0).normal(size=(2, 2_000_000))
    found = fh.drift(pl.DataFrame({"x": one}), pl.DataFrame({"x": other}))["x"]
    assert found["ks_pvalue"] == pytest.approx(stats.ks_2samp(one, other).pvalue, abs=0.1)


@pytest.mark.parametrize(
    ("base", "current", "index"),
    [
        (range(100), range(10, 110), (0.1 - 1e-4) * math.log(1_000) + 0.1 * math.log(2)),
        ([0] * 50 + [1] * 50, [0] * 25 + [1] * 75, 0.25 * math.log(3)),
        ([5] * 10, [4] * 10, 2 * (1 - 1e-4) * math.log(10_000)),
        ([5, INF], [5, INF], 0),
    ],
)
def test_psi(base, current, index):
    frames = (pl.DataFrame({"x": map(float, values)}) for values in (base, current))
    assert fh.drift(*frames)["x"]["population_stability_index"] == pytest.approx(index)


@given(*[st.lists(st.sampled_from(["a", "b", "null", "", "é", None]), min_size=1, max_size=40)] * 2)
def test_drift_of_categories_agrees_with_scipy(base, current):
    found = fh.drift(*(pl.DataFrame({"s": pl.Series(it, dtype=pl.String), "n": 1}) for it in (base, current)))
    counts = np.array([[it.count(value) for value in {*base, *current} - {None}] for it in (base, current)])
    part(found["s"], count_delta=counts[1].sum() - counts[0].sum(), ks_statistic=None)
    part(found["n"], ks_statistic=0)
    if not counts.any():
        return part(found["s"], drift_score=None)
    with_nulls = np.array([[it.count(value) for value in {*base, *current}] for it in (base, current)])
    tables = [with_nulls, counts] if counts.sum(1).all() else [with_nulls]
    tests = [stats.chi2_contingency(table, correction=False) for table in tables]
    shares = [table / table.sum(1, keepdims=True) for table in tables]
    part(found["s"], chi_squared_statistic=max(test.statistic for test in tests))
    part(found["s"], chi_squared_pvalue=min(test.pvalue for test in tests))
    part(found["s"], tv_distance=max(abs(one - other).sum() / 2 for one, other in shares))
    part(found["s"], l_infinity_distance=max(abs(one - other).max() for one, other in shares))
    distance = max(spatial.distance.jensenshannon(*pair) for pair in shares)
    assert found["s"]["js_distance"] == pytest.approx(distance, abs=1e-7)
    return None


@given(st.integers(0, 1_000), st.sampled_from([5, 100, 101, 150, 2_000]), st.sampled_from([pl.Int16, pl.UInt64]))
def test_the_commonest_whole_numbers_agree_with_a_count(seed, distinct, dtype):
    values = [*range(distinct), *np.random.default_rng(seed).integers(distinct, size=seed).tolist()]
    counts = sorted(Counter(values).items(), key=lambda pair: (-pair[1], pair[0]))
    expected = [{"item": str(value), "count": count} for value, count in counts if count > 1 or distinct <= 100]
    found = fh.profile(pl.DataFrame({"n": pl.Series([None, *reversed(values)], dtype=dtype)}))["n"]
    assert (found["frequent_items"], found["distinct_count"]) == (expected[:100], distinct)


def test_among_very_many_values_only_a_real_change_is_drift():
    ids = pl.int_range(9_000, eager=True).cast(pl.String)
    same, half = pl.DataFrame({"s": "x" + ids}), pl.DataFrame({"s": [*ids[:4_500], *["n/a"] * 4_500]})
    assert fh.drift(pl.DataFrame({"s": ids}), same)["s"]["tv_distance"] == 0
    assert fh.drift(same, half)["s"]["tv_distance"] == pytest.approx(0.5, abs=0.001)
    assert fh.profile(same)["s"]["frequent_items"] == []


def model(data, **settings):
    return fh.profile(data, type="inference", prediction="said", label="is", **settings)


def classified(draw, size, classes):
    rng = np.random.default_rng(draw)
    truth, chances = rng.integers(classes, size=size), rng.dirichlet([1] * classes, size).round(draw % 3 * 4 + 1) + 1e-3
    truth[:classes], chances[np.arange(size), truth] = range(classes), chances[np.arange(size), truth] + 0.3
    chances /= chances.sum(1, keepdims=True)
    return truth, chances.argmax(1), chances


def check_classes(into, draw, size, classes):
    truth, said, chances = classified(draw, size, classes)
    data = pl.DataFrame(
        {"is": [*truth, None], "said": [*said, 0], **{f"p{at}": [*it, 0.5] for at, it in enumerate(chances.T)}},
        strict=False,
    )
    probability = "p1" if classes == 2 else {at: f"p{at}" for at in range(classes)}
    found = model(into(data), problem="classification", probability=probability)[":table"]
    scores = chances[:, 1] if classes == 2 else chances
    part(found, accuracy_score=metrics.accuracy_score(truth, said), log_loss=metrics.log_loss(truth, scores))
    for way, name in (("macro", "roc_auc_score"), ("weighted", "roc_auc_score_weighted")):
        part(found, **{name: metrics.roc_auc_score(truth, scores, multi_class="ovo", average=way)})
    for way in ("macro", "weighted", "binary" if classes == 2 else "macro"):
        expected = metrics.precision_recall_fscore_support(truth, said, average=way, zero_division=0)
        names = (f"{name}_{way}".removesuffix("_binary") for name in ("precision", "recall", "f1_score"))
        part(found, **dict(zip(names, expected, strict=False)))
    matrix = {(int(it["label"]), int(it["prediction"])): it["count"] for it in found["confusion_matrix"]}
    assert matrix == {at: count for at, count in np.ndenumerate(metrics.confusion_matrix(truth, said)) if count}


@given(st.integers(0, 999), st.sampled_from([8, 60, 3_000]), st.integers(2, 4))
def test_classification_agrees_with_scikit_learn(draw, size, classes):
    check_classes(lambda data: data, draw, size, classes)


def check_regression(into, pairs):
    data = pl.DataFrame([*pairs, (None, 1.0), (1.0, None)], {"said": pl.Float64, "is": pl.Float64}, orient="row")
    found, (said, truth) = model(into(data), problem="regression")[":table"], zip(*pairs, strict=True)
    for name in (
        "mean_squared_error",
        "root_mean_squared_error",
        "mean_absolute_error",
        "mean_absolute_percentage_error",
        "r2_score",
    ):
        assert found[name] == pytest.approx(getattr(metrics, name)(truth, said), abs=1e-7), name


@given(st.lists(st.tuples(*[st.integers(-400, 400).map(lambda it: it / 4)] * 2), min_size=2, max_size=20))
def test_regression_agrees_with_scikit_learn(pairs):
    check_regression(lambda data: data, pairs)


@pytest.mark.not_on("polars", "lazy", "arrow", "pandas", "parquet")
def test_model_quality_in_each_database(scan):
    check_classes(lambda data: scan.into(data, "data"), 2, 300, 3)
    check_regression(lambda data: scan.into(data, "data"), [(1e9 + 1, 1e9), (1e9, 1e9 + 2), (1e9 + 4, 1e9 + 5)])


def test_fairness_and_each_model_version():
    rows = (
        [(1, 1, 60)] * 3
        + [(1, 0, 60), (0, 1, 60), (0, 0, 60)]
        + [(1, 1, 20), (1, 0, 20)]
        + [(0, 0, 20)] * 4
        + [(0, 1, 20)] * 2
    )
    data = pl.DataFrame(rows, ["said", "is", "age"], orient="row").with_columns(
        pl.col("said") > 0, v=pl.col("age") // 50
    )
    found = (
        model(data, problem="classification", slices="age > 50", model_id="v").to_polars().filter(column_name=":table")
    )
    [protected] = found.filter(slice_value="true", model_id="*").to_dicts()
    part(protected, predictive_parity=3 / 4 - 1 / 2, equal_opportunity=3 / 4 - 1 / 3)
    part(protected, predictive_equality=1 / 2 - 1 / 5, statistical_parity=4 / 6 - 2 / 8)
    whole = found.filter(pl.col("slice_key").is_null())
    assert dict(whole.select("model_id", "accuracy_score").rows()) == {"*": 9 / 14, "0": 5 / 8, "1": 4 / 6}


def test_a_probability_of_an_unnamed_class_is_refused():
    data = pl.DataFrame({"said": ["stay", "churn"], "is": ["churn", "stay"], "p": [0.9, 0.2]})
    with pytest.raises(fh.ConfigError, match="which class p is of"):
        model(data, problem="classification", probability="p")
    assert model(data, problem="classification", probability="p", positive="churn")[":table"]["roc_auc_score"] == 1


def test_a_wider_float_is_no_drift():
    narrow, wide = (pl.DataFrame({"x": [0.1, 0.2, 0.3]}, {"x": dtype}) for dtype in (pl.Float32, pl.Float64))
    assert fh.drift(narrow, wide)["x"]["ks_statistic"] == 0
