"""Pandera on Polars. It has no cardinality, and counts every row of a repeated key, not the surplus."""

import pandera.polars as pa
import polars as pl
from pandera.errors import SchemaErrors
from plain import PATTERNS, REFERENCE

_NAMES = {"not_nullable": "null", "field_uniqueness": "repeated"}


def check(table: pl.DataFrame | pl.LazyFrame) -> dict[str, int]:
    checks: dict[str, list] = {number.split(":")[1]: [] for number in REFERENCE}
    counts = {}
    for number in REFERENCE:
        test, column = number.split(":")
        if number in PATTERNS:
            checks[column].append(pa.Check.str_matches(PATTERNS[number], error=test))
        elif test == "min":
            checks[column].append(pa.Check.ge(0, error=(test := "negative")))
        elif test == "min_length":
            checks[column].append(pa.Check.str_length(2, 20, error=(test := "odd_length")))
        elif test not in ("null", "unique"):
            continue
        counts[f"{test.replace('unique', 'repeated')}:{column}"] = 0
    columns = {
        name: pa.Column(checks=own, nullable=f"null:{name}" not in counts, unique=f"repeated:{name}" in counts)
        for name, own in checks.items()
    }
    try:
        pa.DataFrameSchema(columns).validate(table.lazy().select(*checks).collect(), lazy=True)
    except SchemaErrors as errors:
        for test, column, size in errors.failure_cases.group_by("check", "column").len().iter_rows():
            counts[f"{_NAMES.get(test, test)}:{column}"] = size
    return counts
