"""Pointblank on Polars. It has no cardinality, and counts every row of a repeated key, not the surplus."""

import pointblank as pb
import polars as pl
from plain import PATTERNS, REFERENCE


def check(table: pl.DataFrame | pl.LazyFrame) -> dict[str, int]:
    plan, names = pb.Validate(table.lazy().collect()), []
    for number in REFERENCE:
        test, column = number.split(":")
        if test == "null":
            plan.col_vals_not_null(column)
        elif number in PATTERNS:
            plan.col_vals_regex(column, PATTERNS[number], na_pass=True)
        elif test == "unique":
            plan.rows_distinct([column])
            number = f"repeated:{column}"
        elif test == "min":
            plan.col_vals_ge(column, 0, na_pass=True)
            number = f"negative:{column}"
        elif test == "min_length":
            plan.col_vals_expr(pl.col(column).str.len_chars().is_between(2, 20).fill_null(True))
            number = f"odd_length:{column}"
        else:
            continue
        names.append(number)
    done = plan.interrogate(collect_extracts=False, collect_tbl_checked=False)
    return dict(zip(names, done.n_failed().values(), strict=True))
