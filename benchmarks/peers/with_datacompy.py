"""datacompy on Polars. It gets two tables, the new one first."""

import time

import datacompy
import polars as pl


def check(new: pl.DataFrame | pl.LazyFrame, old: pl.DataFrame | pl.LazyFrame) -> dict[str, float]:
    start = time.process_time()
    found = datacompy.PolarsCompare(new.lazy().collect(), old.lazy().collect(), join_columns="order_id")
    changed = found.intersect_rows.height - found.count_matching_rows()
    counts = {"missing": found.df2_unq_rows.height, "extra": found.df1_unq_rows.height, "changed": changed}
    return counts | {"processor seconds": time.process_time() - start}
