"""The reference workload: a table of orders, its 22 monitors, and the same numbers by hand in Polars."""

from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

DAYS = 90
FIRST_DAY = datetime(2026, 1, 1)
MONITORS = Path(__file__).with_name("orders.yaml")

_HOST = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
BY_HAND = {
    "email:email": ("email", rf"^[A-Za-z0-9.!#$%&'*+/=?^_`{{|}}~-]+@{_HOST}(?:\.{_HOST})+$"),
    "uuid:order_uuid": ("order_uuid", r"^[0-9A-Fa-f]{8}-(?:[0-9A-Fa-f]{4}-){3}[0-9A-Fa-f]{12}$"),
    "regex:sku": ("sku", r"^SKU-[0-9]{5}$"),
    "regex:status": ("status", r"^(?:new|paid|shipped|returned|cancelled)$"),
}


def orders(rows: int, seed: int = 7) -> pl.DataFrame:
    """Twelve columns, in time order over 90 days, with a small share of each kind of fault."""
    rng = np.random.default_rng(seed)

    def draw(low: int, high: int, dtype: type = np.int64) -> pl.Expr:
        return pl.lit(pl.Series(rng.integers(low, high, rows, dtype=dtype)))

    def one_of(*values: str) -> pl.Expr:
        return pl.lit(pl.Series(values).gather(rng.integers(len(values), size=rows)))

    def faulty(column: str, share: float, value: pl.Expr | None = None) -> pl.Expr:
        hit = pl.Series(rng.random(rows, np.float32) < share)
        return pl.when(hit).then(value).otherwise(column).alias(column)

    digits = pl.Series(np.frombuffer(rng.bytes(16 * rows).hex().encode(), "S32")).cast(pl.String)
    blocks = (pl.lit(digits).str.slice(*cut) for cut in ((0, 8), (8, 4), (12, 4), (16, 4), (20, 12)))
    row, customer = pl.int_range(rows), draw(0, max(rows // 10, 1))
    people = one_of("amy", "li", "kwame", "sergei", "min.su", "noor", "otto", "yuki_t", "rosa", "al+news")
    hosts = one_of("example.org", "post.example.com", "corp.example.net", "example.co.nz")
    clean = pl.select(
        order_id=row,
        order_uuid=pl.concat_str(blocks, separator="-"),
        customer_id=customer,
        email=pl.format("{}{}@{}", people, customer, hosts),
        sku=pl.format("SKU-{}", draw(20_000, 70_000)),
        region=one_of(*(f"region_{number:02}" for number in range(20))),
        store_id=draw(0, 1_000, np.int32),
        status=one_of("new", "paid", "shipped", "returned", "cancelled"),
        city=one_of("Oslo", "São Tomé", "Kyoto", "Málaga", "Kampala", "北京", "Dar es Salaam", "Quito"),
        amount=pl.Series(rng.lognormal(3.5, 0.8, rows).round(2)),
        quantity=draw(1, 12, np.int32),
        created_at=pl.lit(FIRST_DAY) + pl.duration(seconds=row * DAYS * 86_400 // rows),
    )
    return clean.with_columns(
        faulty("order_id", 0.001, pl.col("order_id") // 2),
        faulty("order_uuid", 0.002, pl.col("order_uuid").str.head(30)),
        faulty("customer_id", 0.005),
        faulty("email", 0.01, pl.col("email").str.replace("@", "(at)", literal=True)),
        faulty("sku", 0.003, pl.col("sku").str.to_lowercase()),
        faulty("city", 0.01),
        faulty("amount", 0.001),
    ).with_columns(faulty("email", 0.02))


def by_hand(table: pl.LazyFrame, by: str | None = None) -> pl.DataFrame:
    """One query, with a column for each result. It judges nothing and stores nothing."""
    numbers = {}
    for name in ("order_id", "order_uuid", "customer_id", "email", "city", "amount"):
        numbers[f"null:{name}"] = pl.col(name).null_count()
    for name in ("order_id", "order_uuid"):
        numbers[f"unique:{name}"] = pl.len() - pl.col(name).n_unique()
    for name in ("status", "customer_id"):
        numbers[f"cardinality:{name}"] = pl.col(name).n_unique() - (pl.col(name).null_count() > 0)
    for name in ("amount", "quantity"):
        numbers[f"average:{name}"] = pl.col(name).mean()
        numbers[f"min:{name}"], numbers[f"max:{name}"] = pl.col(name).min(), pl.col(name).max()
    for name in ("city", "sku"):
        lengths = pl.col(name).str.len_chars()
        numbers[f"min_length:{name}"], numbers[f"max_length:{name}"] = lengths.min(), lengths.max()
    for title, (name, pattern) in BY_HAND.items():
        numbers[title] = (~pl.col(name).str.contains(pattern)).sum()
    return (table.group_by(by).agg(**numbers) if by else table.select(**numbers)).collect()
