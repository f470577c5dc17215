"""The columns of a table's profile and drift tables: which rows have each, and what it means."""

from typing import Literal, NamedTuple

import polars as pl

TABLE = ":table"  # The column name of the row about the whole table.
ALL_MODELS = "*"  # The model id of the rows about all models.


class Statistic(NamedTuple):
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
    "window_start": Statistic(
        "key",
        "The start of the window. It is null for the baseline, and a snapshot starts and ends at its time.",
        _TIME,
    ),
    "window_end": Statistic("key", "The first time that is not in the window.", _TIME),
    "granularity": Statistic(
        "key", "The window's length, such as 1d. It is null for a snapshot or the baseline.", _TEXT
    ),
    "monitor_version": Statistic("key", "It rises by one with each change to what the profile measures.", _INTEGER),
    "slice_key": Statistic("key", "The slice's column or SQL, or null for the whole table.", _TEXT),
    "slice_value": Statistic("key", "The slice's value, as text.", _TEXT),
    "model_id": Statistic("key", f"The model in an inference profile. {ALL_MODELS} is all models together.", _TEXT),
    "column_name": Statistic("key", f"The column's name. {TABLE} is the row about the whole table.", _TEXT),
    "data_type": Statistic("key", "The column's type, as the source calls it.", _TEXT),
}

PROFILE = {
    **_WINDOW,
    "log_type": Statistic("key", "INPUT or BASELINE.", _TEXT),
    "logging_table_commit_version": Statistic("key", "The version of a Delta table that was read.", _INTEGER),
    "count": Statistic("both", "The table's rows, or a column's values that are not null.", _INTEGER),
    "non_null_columns": Statistic("table", "The columns that have a value.", pl.List(_TEXT)),
    "num_nulls": Statistic("column", "The number of nulls, including NaN.", _INTEGER),
    "percent_null": Statistic("column", "Nulls as a percentage of all rows."),
    "distinct_count": Statistic("column", "The exact number of different values, without null.", _INTEGER),
    "percent_distinct": Statistic("column", "Distinct values as a percentage of the non-null values."),
    "mean": Statistic("column", "The mean of a column of numbers."),
    "stddev": Statistic("column", "The sample standard deviation."),
    "min": Statistic("column", "The lowest number, or the earliest time in seconds since 1970."),
    "max": Statistic("column", "The highest number, or the latest time in seconds since 1970."),
    "median": Statistic("column", "The exact median of numbers or times."),
    "quantiles": Statistic("column", "The 1,000 quantiles from 0.1% to 100%.", pl.List(pl.Float64)),
    "num_zeros": Statistic("column", "The number of values that are 0.", _INTEGER),
    "percent_zeros": Statistic("column", "Zeros as a percentage of the non-null values."),
    "num_nan": Statistic("column", "The number of values that are NaN.", _INTEGER),
    "percent_nan": Statistic("column", "NaN as a percentage of all rows."),
    "min_length": Statistic("column", "The shortest text, in characters.", _INTEGER),
    "max_length": Statistic("column", "The longest text, in characters.", _INTEGER),
    "avg_length": Statistic("column", "The mean length of text, in characters."),
    "min_size": Statistic("column", "The fewest items in a list.", _INTEGER),
    "max_size": Statistic("column", "The most items in a list.", _INTEGER),
    "avg_size": Statistic("column", "The mean number of items in a list."),
    "frequent_items": Statistic(
        "column",
        "The 100 commonest values of text, Booleans or whole numbers.",
        pl.List(pl.Struct({"item": _TEXT, "count": _INTEGER})),
    ),
    "accuracy_score": Statistic(
        "classification", "The share of correct predictions, among rows with a prediction and a label."
    ),
    "confusion_matrix": Statistic(
        "classification",
        "The number of rows for each pair of prediction and label that occurs.",
        pl.List(pl.Struct({"prediction": _TEXT, "label": _TEXT, "count": _INTEGER})),
    ),
    **{
        f"{name}{way}": Statistic("classification", meaning, dtype)
        for name in ("precision", "recall", "f1_score")
        for way, meaning, dtype in (
            ("", "The score of the positive class if there is one, or else the macro mean.", pl.Float64()),
            ("_macro", "The mean over the classes.", pl.Float64()),
            ("_weighted", "The mean over the classes, weighted by the rows with each label.", pl.Float64()),
            ("_one_vs_all", "The score of each class.", _BY_CLASS),
        )
    },
    "log_loss": Statistic("classification", "The mean negative log of the true class's probability."),
    "roc_auc_score": Statistic(
        "classification", "The area under the ROC curve, or its mean over the pairs of classes."
    ),
    "roc_auc_score_weighted": Statistic("classification", "That mean, weighted by the rows with each label."),
    **{
        f"{name}{way}": Statistic("classification", meaning, dtype)
        for name, rate in FAIRNESS.items()
        for way, meaning, dtype in (
            ("", f"The positive class's {rate} where the slice is true, minus that where it is false.", pl.Float64()),
            ("_one_vs_all", "That difference for each class.", _BY_CLASS),
        )
    },
    "mean_squared_error": Statistic("regression", "MSE."),
    "root_mean_squared_error": Statistic("regression", "RMSE."),
    "mean_absolute_error": Statistic("regression", "MAE."),
    "mean_average_error": Statistic("regression", "MAE, by the name that Databricks gives it."),
    "mean_absolute_percentage_error": Statistic("regression", "MAPE, as a fraction."),
    "r2_score": Statistic("regression", "R²."),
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
    "window_cmp_start": Statistic("key", "The start of the other window, or null for the baseline.", _TIME),
    "window_cmp_end": Statistic("key", "The end of the other window, or null for the baseline.", _TIME),
    "drift_type": Statistic("key", "CONSECUTIVE or BASELINE.", _TEXT),
    "count_delta": Statistic("both", "This window's count minus the other's.", _INTEGER),
    **{
        f"{name}_delta": Statistic("column", f"This window's {of} minus the other's.")
        for name, of in DELTAS.items()
        if name != "count"
    },
    "non_null_columns_added": Statistic("table", "Columns that have a value in this window only.", _INTEGER),
    "non_null_columns_missing": Statistic("table", "Columns that have a value in the other only.", _INTEGER),
    "ks_statistic": Statistic("column", "For numbers, the widest gap between the two distributions, from 0 to 1."),
    "ks_pvalue": Statistic("column", "The asymptotic p-value of ks_statistic."),
    "wasserstein_distance": Statistic("column", "For numbers, the mean distance that values moved, in their own unit."),
    "population_stability_index": Statistic("column", "For numbers, the PSI with the other window's deciles as bins."),
    "chi_squared_statistic": Statistic("column", "For text and Booleans, chi-squared without Yates's correction."),
    "chi_squared_pvalue": Statistic("column", "The p-value of chi_squared_statistic."),
    "tv_distance": Statistic("column", "For text and Booleans, the total variation distance, from 0 to 1."),
    "l_infinity_distance": Statistic("column", "The largest change in the share of one value."),
    "js_distance": Statistic("column", "The Jensen-Shannon distance with natural logarithms, from 0 to 0.83."),
    "drift_statistic": Statistic("column", "The headline measure: ks_statistic or js_distance.", _TEXT),
    "drift_score": Statistic("column", "The value of the headline measure."),
}


def numbers(columns: dict[str, Statistic], *of: str) -> list[str]:
    """Return the names of the columns that hold a single number in these kinds of row."""
    return [name for name, column in columns.items() if column.of in ("both", *of) and column.dtype.is_numeric()]
