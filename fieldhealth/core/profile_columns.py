"""The columns of a table's profile and drift tables: which rows have each, and what it means."""

from typing import Literal, NamedTuple

import polars as pl

TABLE = ":table"  # The column name of the row about the whole table,
ALL_MODELS = "*"  # and the model id of the rows about all models.


class Statistic(NamedTuple):
    of: Literal["key", "both", "table", "column", "classification", "regression"]
    meaning: str
    dtype: pl.DataType = pl.Float64()


_TEXT, _WHOLE, _TIME = pl.String(), pl.Int64(), pl.Datetime("us", "UTC")
_BY_CLASS = pl.List(pl.Struct({"label": _TEXT, "value": pl.Float64()}))
FAIRNESS = {
    "predictive_parity": "precision",
    "predictive_equality": "false-positive rate",
    "equal_opportunity": "recall",
    "statistical_parity": "share of the predictions",
}

_WINDOW = {
    "window_start": Statistic("key", "Null for the baseline. A snapshot starts and ends at its time.", _TIME),
    "window_end": Statistic("key", "The first time that is not in the window.", _TIME),
    "granularity": Statistic("key", "Such as 1d; null for a snapshot or the baseline.", _TEXT),
    "monitor_version": Statistic("key", "It rises by one with each change to what the profile measures.", _WHOLE),
    "slice_key": Statistic("key", "The slice's text; null for the whole table.", _TEXT),
    "slice_value": Statistic("key", "Its value as text.", _TEXT),
    "model_id": Statistic("key", f"In an inference profile; {ALL_MODELS} is all models together.", _TEXT),
    "column_name": Statistic("key", f"{TABLE} is the row about the whole table.", _TEXT),
    "data_type": Statistic("key", "As the source calls it.", _TEXT),
}

PROFILE = {
    **_WINDOW,
    "log_type": Statistic("key", "INPUT or BASELINE.", _TEXT),
    "logging_table_commit_version": Statistic("key", "The version of a Delta table that was read.", _WHOLE),
    "count": Statistic("both", "The table's rows, or a column's values that are not null.", _WHOLE),
    "non_null_columns": Statistic("table", "The columns that have a value.", pl.List(_TEXT)),
    "num_nulls": Statistic("column", "Nulls, NaN among them.", _WHOLE),
    "percent_null": Statistic("column", "Of all rows, from 0 to 100."),
    "distinct_count": Statistic("column", "Exact, and without null.", _WHOLE),
    "percent_distinct": Statistic("column", "Of the values."),
    "mean": Statistic("column", "Of numbers."),
    "stddev": Statistic("column", "Of a sample."),
    "min": Statistic("column", "Of numbers, or of times as seconds since 1970."),
    "max": Statistic("column", "Likewise."),
    "median": Statistic("column", "Likewise; exact."),
    "quantiles": Statistic("column", "1,000 values, with 0.1% to 100% of them at or below.", pl.List(pl.Float64)),
    "num_zeros": Statistic("column", "Of numbers.", _WHOLE),
    "percent_zeros": Statistic("column", "Of the values."),
    "num_nan": Statistic("column", "Of numbers.", _WHOLE),
    "percent_nan": Statistic("column", "Of all rows."),
    "min_length": Statistic("column", "Of text, in characters.", _WHOLE),
    "max_length": Statistic("column", "Likewise.", _WHOLE),
    "avg_length": Statistic("column", "Likewise."),
    "min_size": Statistic("column", "Of lists, in items.", _WHOLE),
    "max_size": Statistic("column", "Likewise.", _WHOLE),
    "avg_size": Statistic("column", "Likewise."),
    "frequent_items": Statistic(
        "column",
        "The 100 commonest of text, Booleans or whole numbers.",
        pl.List(pl.Struct({"item": _TEXT, "count": _WHOLE})),
    ),
    "accuracy_score": Statistic(
        "classification", "Like all of a model's, over the rows with a prediction and a label."
    ),
    "confusion_matrix": Statistic(
        "classification",
        "The pairs that occur.",
        pl.List(pl.Struct({"prediction": _TEXT, "label": _TEXT, "count": _WHOLE})),
    ),
    **{
        f"{name}{way}": Statistic("classification", meaning, dtype)
        for name in ("precision", "recall", "f1_score")
        for way, meaning, dtype in (
            ("", "Of the positive class if there is one, else the macro mean.", pl.Float64()),
            ("_macro", "The mean over the classes.", pl.Float64()),
            ("_weighted", "The same, weighted by their labels.", pl.Float64()),
            ("_one_vs_all", "Of each class.", _BY_CLASS),
        )
    },
    "log_loss": Statistic("classification", "It needs probabilities."),
    "roc_auc_score": Statistic("classification", "With more than two classes, the mean over their pairs."),
    "roc_auc_score_weighted": Statistic("classification", "The same, weighted by their labels."),
    **{
        f"{name}{way}": Statistic("classification", meaning, dtype)
        for name, rate in FAIRNESS.items()
        for way, meaning, dtype in (
            ("", f"The positive class's {rate} where the slice is true, less where it is false.", pl.Float64()),
            ("_one_vs_all", "The same for each class.", _BY_CLASS),
        )
    },
    "mean_squared_error": Statistic("regression", "MSE."),
    "root_mean_squared_error": Statistic("regression", "RMSE."),
    "mean_absolute_error": Statistic("regression", "MAE."),
    "mean_average_error": Statistic("regression", "MAE, by the name that Databricks gives it."),
    "mean_absolute_percentage_error": Statistic("regression", "MAPE, as a fraction."),
    "r2_score": Statistic("regression", "R²."),
}

DELTAS = {"count": "count", "avg": "mean", **{f"percent_{it}": f"percent_{it}" for it in ("null", "zeros", "distinct")}}
DRIFT = {
    **_WINDOW,
    "window_cmp_start": Statistic("key", "Of the window that it is compared with; null for the baseline.", _TIME),
    "window_cmp_end": Statistic("key", "Likewise.", _TIME),
    "drift_type": Statistic("key", "CONSECUTIVE or BASELINE.", _TEXT),
    "count_delta": Statistic("both", "This window's less the other's, like all the deltas.", _WHOLE),
    **{f"{name}_delta": Statistic("column", f"Of {of}.") for name, of in DELTAS.items() if name != "count"},
    "non_null_columns_added": Statistic("table", "Columns that have a value in this window only.", _WHOLE),
    "non_null_columns_missing": Statistic("table", "Columns that have a value in the other only.", _WHOLE),
    "ks_statistic": Statistic("column", "Of numbers: the widest gap between the two distributions, from 0 to 1."),
    "ks_pvalue": Statistic("column", "Asymptotic."),
    "wasserstein_distance": Statistic("column", "Of numbers, in their own unit."),
    "population_stability_index": Statistic("column", "Of numbers, by the other window's deciles."),
    "chi_squared_statistic": Statistic("column", "Of text and Booleans, without Yates's correction."),
    "chi_squared_pvalue": Statistic("column", "Its p-value."),
    "tv_distance": Statistic("column", "Of text and Booleans: total variation, from 0 to 1."),
    "l_infinity_distance": Statistic("column", "The largest change in the share of one value."),
    "js_distance": Statistic("column", "Jensen-Shannon, with natural logarithms: from 0 to 0.83."),
    "drift_statistic": Statistic("column", "The headline measure: ks_statistic or js_distance.", _TEXT),
    "drift_score": Statistic("column", "Its value."),
}


def numbers(columns: dict[str, Statistic], *of: str) -> list[str]:
    """Those that hold one number, in the rows of these kinds."""
    return [name for name, column in columns.items() if column.of in ("both", *of) and column.dtype.is_numeric()]
