"""The columns of a table's profile and drift tables: which rows have each, and what it means."""

from typing import Literal, NamedTuple

import polars as pl

TABLE = ":table"  # The column name of the row about the whole table.
ALL_MODELS = "*"  # The model id of the rows about all models.


class ProfileColumn(NamedTuple):
    """A column of those tables. `of` says which rows have it, and "both" means the table's row and each column's."""

    of: Literal["key", "both", "table", "column", "classification", "regression"]
    meaning: str
    dtype: pl.DataType = pl.Float64()


_TEXT, _INTEGER, _TIME = pl.String(), pl.Int64(), pl.Datetime("us", "UTC")
_BY_CLASS = pl.List(pl.Struct({"label": _TEXT, "value": pl.Float64()}))
FAIRNESS = {
    "predictive_parity": "precision",
    "predictive_equality": "false-positive rate",
    "equal_opportunity": "recall",
    "statistical_parity": "share of the predictions",
}

_WINDOW = {
    "window_start": ProfileColumn(
        "key",
        "The start of the window. It is null for the baseline, and a snapshot starts and ends at its time.",
        _TIME,
    ),
    "window_end": ProfileColumn("key", "The first time that is not in the window.", _TIME),
    "granularity": ProfileColumn(
        "key", "The window's length, such as 1d. It is null for a snapshot or the baseline.", _TEXT
    ),
    "monitor_version": ProfileColumn("key", "It rises by one with each change to what the profile measures.", _INTEGER),
    "slice_key": ProfileColumn("key", "The slice's column or SQL, or null for the whole table.", _TEXT),
    "slice_value": ProfileColumn("key", "The slice's value, as text.", _TEXT),
    "model_id": ProfileColumn("key", f"The model in an inference profile. {ALL_MODELS} is all models together.", _TEXT),
    "column_name": ProfileColumn("key", f"The column's name. {TABLE} is the row about the whole table.", _TEXT),
    "data_type": ProfileColumn("key", "The column's type, as the source calls it.", _TEXT),
}

PROFILE = {
    **_WINDOW,
    "log_type": ProfileColumn("key", "INPUT or BASELINE.", _TEXT),
    "logging_table_commit_version": ProfileColumn("key", "The version of a Delta table that was read.", _INTEGER),
    "count": ProfileColumn("both", "The table's rows, or a column's values that are not null.", _INTEGER),
    "non_null_columns": ProfileColumn("table", "The columns that have a value.", pl.List(_TEXT)),
    "num_nulls": ProfileColumn("column", "The number of nulls, including NaN.", _INTEGER),
    "percent_null": ProfileColumn("column", "Nulls as a percentage of all rows."),
    "distinct_count": ProfileColumn("column", "The exact number of different values, without null.", _INTEGER),
    "percent_distinct": ProfileColumn("column", "Distinct values as a percentage of the non-null values."),
    "mean": ProfileColumn("column", "The mean of a column of numbers."),
    "stddev": ProfileColumn("column", "The sample standard deviation."),
    "min": ProfileColumn("column", "The lowest number, or the earliest time in seconds since 1970."),
    "max": ProfileColumn("column", "The highest number, or the latest time in seconds since 1970."),
    "median": ProfileColumn("column", "The exact median of numbers or times."),
    "quantiles": ProfileColumn("column", "The 1,000 quantiles from 0.1% to 100%.", pl.List(pl.Float64)),
    "num_zeros": ProfileColumn("column", "The number of values that are 0.", _INTEGER),
    "percent_zeros": ProfileColumn("column", "Zeros as a percentage of the non-null values."),
    "num_nan": ProfileColumn("column", "The number of values that are NaN.", _INTEGER),
    "percent_nan": ProfileColumn("column", "NaN as a percentage of all rows."),
    "min_length": ProfileColumn("column", "The shortest text, in characters.", _INTEGER),
    "max_length": ProfileColumn("column", "The longest text, in characters.", _INTEGER),
    "avg_length": ProfileColumn("column", "The mean length of text, in characters."),
    "min_size": ProfileColumn("column", "The fewest items in a list.", _INTEGER),
    "max_size": ProfileColumn("column", "The most items in a list.", _INTEGER),
    "avg_size": ProfileColumn("column", "The mean number of items in a list."),
    "frequent_items": ProfileColumn(
        "column",
        "The 100 commonest values of text, Booleans or whole numbers.",
        pl.List(pl.Struct({"item": _TEXT, "count": _INTEGER})),
    ),
    "accuracy_score": ProfileColumn(
        "classification", "The share of correct predictions, among rows with a prediction and a label."
    ),
    "confusion_matrix": ProfileColumn(
        "classification",
        "The number of rows for each pair of prediction and label that occurs.",
        pl.List(pl.Struct({"prediction": _TEXT, "label": _TEXT, "count": _INTEGER})),
    ),
    **{
        f"{name}{way}": ProfileColumn("classification", meaning, dtype)
        for name in ("precision", "recall", "f1_score")
        for way, meaning, dtype in (
            ("", "The score of the positive class if there is one, or else the macro mean.", pl.Float64()),
            ("_macro", "The mean over the classes.", pl.Float64()),
            ("_weighted", "The mean over the classes, weighted by the rows with each label.", pl.Float64()),
            ("_one_vs_all", "The score of each class.", _BY_CLASS),
        )
    },
    "log_loss": ProfileColumn("classification", "The mean negative log of the true class's probability."),
    "roc_auc_score": ProfileColumn(
        "classification", "The area under the ROC curve, or its mean over the pairs of classes."
    ),
    "roc_auc_score_weighted": ProfileColumn("classification", "That mean, weighted by the rows with each label."),
    **{
        f"{name}{way}": ProfileColumn("classification", meaning, dtype)
        for name, rate in FAIRNESS.items()
        for way, meaning, dtype in (
            ("", f"The positive class's {rate} where the slice is true, minus that where it is false.", pl.Float64()),
            ("_one_vs_all", "That difference for each class.", _BY_CLASS),
        )
    },
    "mean_squared_error": ProfileColumn("regression", "MSE."),
    "root_mean_squared_error": ProfileColumn("regression", "RMSE."),
    "mean_absolute_error": ProfileColumn("regression", "MAE."),
    "mean_average_error": ProfileColumn("regression", "MAE, by the name that Databricks gives it."),
    "mean_absolute_percentage_error": ProfileColumn("regression", "MAPE, as a fraction."),
    "r2_score": ProfileColumn("regression", "R²."),
}

DELTAS = {  # Each gives the drift column NAME_delta, from a column of the profile.
    "count": "count",
    "avg": "mean",
    "percent_null": "percent_null",
    "percent_zeros": "percent_zeros",
    "percent_distinct": "percent_distinct",
}
DRIFT = {
    **_WINDOW,
    "window_cmp_start": ProfileColumn("key", "The start of the other window, or null for the baseline.", _TIME),
    "window_cmp_end": ProfileColumn("key", "The end of the other window, or null for the baseline.", _TIME),
    "drift_type": ProfileColumn("key", "CONSECUTIVE or BASELINE.", _TEXT),
    "count_delta": ProfileColumn("both", "This window's count minus the other's.", _INTEGER),
    **{
        f"{name}_delta": ProfileColumn("column", f"This window's {of} minus the other's.")
        for name, of in DELTAS.items()
        if name != "count"
    },
    "non_null_columns_added": ProfileColumn("table", "Columns that have a value in this window only.", _INTEGER),
    "non_null_columns_missing": ProfileColumn("table", "Columns that have a value in the other only.", _INTEGER),
    "ks_statistic": ProfileColumn("column", "For numbers, the widest gap between the two distributions, from 0 to 1."),
    "ks_pvalue": ProfileColumn("column", "The asymptotic p-value of ks_statistic."),
    "wasserstein_distance": ProfileColumn(
        "column", "For numbers, the mean distance that values moved, in their own unit."
    ),
    "population_stability_index": ProfileColumn(
        "column", "For numbers, the PSI with the other window's deciles as bins."
    ),
    "chi_squared_statistic": ProfileColumn("column", "For text and Booleans, chi-squared without Yates's correction."),
    "chi_squared_pvalue": ProfileColumn("column", "The p-value of chi_squared_statistic."),
    "tv_distance": ProfileColumn("column", "For text and Booleans, the total variation distance, from 0 to 1."),
    "l_infinity_distance": ProfileColumn("column", "The largest change in the share of one value."),
    "js_distance": ProfileColumn("column", "The Jensen-Shannon distance with natural logarithms, from 0 to 0.83."),
    "drift_statistic": ProfileColumn("column", "The headline measure: ks_statistic or js_distance.", _TEXT),
    "drift_score": ProfileColumn("column", "The value of the headline measure."),
}


def numbers(columns: dict[str, ProfileColumn], *of: str) -> list[str]:
    """Return the names of the columns that hold a single number in these kinds of row."""
    return [name for name, column in columns.items() if column.of in ("both", *of) and column.dtype.is_numeric()]
