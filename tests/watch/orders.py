"""A generated table of orders, in which tests plant faults."""

from datetime import date, datetime, timedelta
from functools import cache

import numpy as np
import polars as pl

FIRST = date(2026, 3, 2)  # A Monday.
WATCH = {"test": "watch"}
DAILY = {"timestamp": "ts", "schedule": "daily"}


@cache
def orders(days=36, rows=300):
    rng, parts, count = np.random.default_rng(3), [], 0
    for day in (FIRST + timedelta(number) for number in range(days)):
        size = rng.poisson(rows * (0.6 if day.weekday() > 4 else 1))
        seconds = np.sort(rng.normal(14, 4.5, size) % 24 * 3_600).astype(int)
        columns = {
            "ts": [datetime(day.year, day.month, day.day) + timedelta(seconds=int(it)) for it in seconds],
            "id": np.arange(count, count := count + size) + 10_000,
            "month": [day.month] * size,
            "region": rng.choice(["eu", "us", "apac"], size, p=[0.55, 0.35, 0.1]),
            "method": rng.choice(["card", "paypal", "invoice"], size, p=[0.6, 0.3, 0.1]),
            "amount": rng.lognormal(3, 0.4, size).round(2),
            "email": [None if rng.random() < 0.03 else f"user{rng.integers(10**5, 10**6)}@x.org" for _ in seconds],
        }
        parts.append(pl.DataFrame(columns, schema_overrides={"ts": pl.Datetime("us"), "month": pl.Int64}))
    return pl.concat(parts).cast({"region": pl.String, "method": pl.String, "email": pl.String})


def on_days(first, last=None):
    """Days are counted from 0."""
    return pl.col("ts").dt.date().is_between(FIRST + timedelta(first), FIRST + timedelta(last or first))


def changed(rows, where, **columns):
    return rows.with_columns(
        pl.when(where).then(new).otherwise(pl.col(name)).alias(name) for name, new in columns.items()
    )


def after(day):
    """The time of the run that judges this day."""
    return FIRST + timedelta(day + 1)


def load(table, rows, watch=WATCH, **settings):
    table.define(watch, **DAILY | settings)
    rows.write_parquet("t.parquet")
    return table


def found(report):
    return [(result.status, result.column, result.group) for result in report]
