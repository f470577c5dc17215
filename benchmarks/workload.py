"""The reference workload: a table of orders and its 22 monitors."""

import json
import math
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import yaml

import fieldhealth as fh

DAYS = 90
FIRST_DAY = datetime(2026, 1, 1)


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


def reference_monitors() -> list[dict]:
    return yaml.safe_load(Path(__file__).with_name("orders.yaml").read_text())


def project(
    source: Path | str | dict, monitors: list[dict], others: dict | None = None, **settings: object
) -> fh.Project:
    """With the table orders, on a new store beside the source, or for a URL in the working folder."""
    folder = Path(tempfile.mkdtemp(dir=source.parent if isinstance(source, Path) else "."))
    table = {
        "source": source if isinstance(source, dict) else str(source),
        "schedule": "external",
        **settings,
        "monitors": monitors,
    }
    (folder / "fieldhealth.yaml").write_text(json.dumps({"tables": {"orders": table, **(others or {})}}))
    return fh.Project.load(folder)


def numbers_of(report: fh.Report) -> Iterator[tuple[fh.Result, str, float]]:
    """Each result, with the name that the baselines give it and its number."""
    for result in report:
        name = f"{result.metric if result.test == 'string_length' else result.test}:{result.column}"
        yield result, name, result.value if result.failing is None else result.failing


def agree(report: fh.Report, expected: pl.DataFrame) -> None:
    """A column of `expected` that is not named test:column holds the group, or the day."""
    by = next((name for name in expected.columns if ":" not in name), None)
    rows = {row.get(by): row for row in expected.iter_rows(named=True)}
    assert len(report.results) == (expected.width - bool(by)) * len(rows), report
    for result, name, got in numbers_of(report):
        want = rows[result.window.start.date() if by == "day" else by and result.group[by]][name]
        assert got == want or math.isclose(got, want, rel_tol=1e-11), (result, want)
