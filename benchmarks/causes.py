"""How often `explain` finds a planted cause, and how often it invents one. Run as `python benchmarks/causes.py`."""

import json
import tempfile
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

import fieldhealth as fh

MONITORS = {"rows": {"test": "email", "column": "email"}, "average": {"test": "average", "column": "amount", "max": 1}}


def orders(rng: np.random.Generator, size: int) -> pl.DataFrame:
    """Two days of rows. The amount differs by product all along, which explains nothing."""

    def skewed(names: list) -> pl.Series:
        return pl.Series(names).gather(rng.choice(len(names), size, p=rng.dirichlet([3] * len(names))))

    product = skewed(list(range(8)))
    return pl.DataFrame(
        {
            "id": np.arange(size),
            "ts": np.datetime64("2026-03-01", "us") + np.arange(size) * 172_800 // size * 1_000_000,
            "region": skewed(["eu", "us", "apac", "latam", None]),
            "app_version": skewed(["2.9", "3.0", "3.1", "3.2"]),
            "device": skewed(["ios", "android", "web"]),
            "store": skewed(list(range(25))),
            "member": skewed([True, False]),
            "product": product,
            "weight": rng.lognormal(0, 1, size),
            "note": pl.Series(rng.integers(size // 3, size=size)).cast(pl.String),
            "amount": rng.lognormal(3, 0.5, size) * (1 + product / 4),
        }
    )


def trial(number: int, kind: str, columns: int, folder: Path, size: int | None = None) -> tuple[dict, dict]:
    """The planted cause of so many columns, and the one that was found, each as values by column."""
    rng = np.random.default_rng([number, columns, len(kind)])
    table = orders(rng, size or int(10 ** rng.uniform(4, 5)))
    row = table.row(int(rng.integers(table.height)), named=True)
    names = rng.choice(["region", "app_version", "device", "store", "member"], columns, replace=False)
    planted = {str(name): [row[name]] for name in names}
    late = pl.col("ts") >= datetime(2026, 3, 2)
    inside = pl.all_horizontal(late, *(pl.col(name).eq_missing(value) for name, [value] in planted.items()))
    if kind == "average":
        table = table.with_columns(pl.col("amount") * pl.when(inside).then(rng.choice([3, 10, 100])).otherwise(1))
    else:
        lot, rate = pl.lit(pl.Series(rng.random(table.height))), rng.uniform(0.3, 0.9) if columns else 0
        share = table.filter(late).select(inside.mean()).item()
        background = rate * share * rng.uniform(0, 0.5) if columns else 10 ** rng.uniform(-2.7, -0.7)
        table = table.with_columns(
            email=pl.when((inside & (lot < rate)) | (lot < background)).then(pl.lit("none")).otherwise(pl.lit("a@b.co"))
        )
    table.write_parquet(folder / "orders.parquet")
    settings = {"source": "orders.parquet", "timestamp": "ts", "schedule": "daily", "monitors": [MONITORS[kind]]}
    (folder / "fieldhealth.yaml").write_text(json.dumps({"tables": {"orders": settings}}))
    project = fh.Project.load(folder, store=folder / f"{kind}{columns}-{number}.db")
    project.run(at="2026-03-03")
    return planted, {
        each["column"]: each["values"] if each["test"] == "in" else each for each in project.explain(1)["conditions"]
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for kind in MONITORS:
            for columns in (1, 2, 0):
                start = time.perf_counter()
                trials = [trial(number, kind, columns, Path(name)) for number in range(1000, 1100)]
                right = sum(planted == found for planted, found in trials)
                what = f"a cause in {columns} columns found exactly" if columns else "no cause, and none named"
                print(f"{kind}: {what} in {right} of {len(trials)} trials ({time.perf_counter() - start:.0f} s)")
