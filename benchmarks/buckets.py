"""Time the reference monitors on tables in a bucket, beside plain Polars on the same server.

Run as `python benchmarks/buckets.py`. The server is the one that the tests start. With --delay it waits before each
answer, as a real service does.
"""

import argparse
import io
import os
import sys
import tempfile
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path

import polars as pl

sys.path.append(str(Path(__file__).parent.parent))
from plain import REFERENCE, by_hand
from timing import heading, race, show
from workload import agree, orders, project, reference_monitors

from tests.buckets import PROVIDERS_VARIABLES, S3Bucket, S3Server
from tests.iceberg import Warehouse

GOAL = 1 / 1.2
DAY, NEXT_DAY = datetime(2026, 3, 1), datetime(2026, 3, 2)
IN_WINDOW = pl.col("created_at").is_between(DAY, NEXT_DAY, closed="left")


def fill(bucket: S3Bucket, frame: pl.DataFrame) -> Warehouse:
    from deltalake import write_deltalake
    from pyiceberg.transforms import DayTransform

    dated = frame.with_columns(day=pl.col("created_at").dt.date())
    for (day,), rows in dated.partition_by("day", as_dict=True, include_key=False).items():
        bucket.put(f"orders/day={day}/0.parquet", rows)
    for number, rows in enumerate(frame.iter_slices(-(-frame.height // 4))):
        bucket.put(f"large/{number}.parquet", rows)
    frame.head(frame.height // 10).write_csv(text := io.BytesIO())
    bucket.put("orders.csv", text.getvalue())
    write_deltalake("delta", dated, partition_by=["day"])
    bucket.upload("delta", "delta")
    warehouse = Warehouse(bucket)
    warehouse.create("shop.orders", frame, by=("created_at", DayTransform(), "day"))
    return warehouse


def cases(bucket: S3Bucket, warehouse: Warehouse, rounds: int) -> None:
    def case(
        name: str, source: str | dict, scan: Callable[[], pl.LazyFrame], timestamp: str = "", few: bool = False
    ) -> None:
        numbers = [it for it in REFERENCE if it.endswith(":amount")] if few else REFERENCE
        monitors = [it for it in reference_monitors() if it["column"] == "amount" or not few]
        window = {"timestamp": timestamp, "schedule": "daily"} if timestamp else {}
        chosen = {"": pl.lit(True), "created_at": IN_WINDOW, "day": pl.col("day") == DAY.date()}[timestamp]
        ours = partial(project(source, monitors, samples=0, **window).run, at=NEXT_DAY)

        def theirs() -> pl.DataFrame:
            return by_hand(scan().filter(chosen), numbers=numbers)

        show(name, *race(ours, theirs, rounds, agree), GOAL)
        counts = []
        for side in (ours, theirs):
            bucket.requests(), side()
            made = bucket.requests()
            counts.append(f"{len(made)} requests and {sum(it.size for it in made) / 1e6:.1f} MB")
        print(f"    {counts[0]}, against {counts[1]}")

    def parquet(key: str) -> Callable[[], pl.LazyFrame]:
        return partial(pl.scan_parquet, f"{bucket.url}/{key}", credential_provider=None)

    def iceberg() -> pl.LazyFrame:
        return pl.scan_iceberg(warehouse.catalog.load_table("shop.orders"))

    large, daily, delta = (f"{bucket.url}/{key}" for key in ("large", "orders", "delta"))
    catalog = {"catalog": f"sqlite:///{Path('catalog.db').absolute()}", "table": "shop.orders"}
    scan_delta = partial(pl.scan_delta, delta, storage_options={"allow_http": "true"}, credential_provider=None)
    case("4 objects", large, parquet("large/"))
    case("4 objects, one column", large, parquet("large/"), few=True)
    case("90 objects", daily, parquet("orders/"))
    case("90 objects, one column", daily, parquet("orders/"), few=True)
    case("90 objects, a day by its folder", daily, parquet("orders/"), "day")
    case("90 objects, a day by a column", daily, parquet("orders/"), "created_at")
    case(
        "CSV, a tenth of the rows",
        f"{bucket.url}/orders.csv",
        partial(pl.scan_csv, f"{bucket.url}/orders.csv", credential_provider=None),
    )
    case("Delta", delta, scan_delta)
    case("Delta, a day", delta, scan_delta, "created_at")
    case("Iceberg", catalog, iceberg)
    case("Iceberg, a day", catalog, iceberg, "created_at")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--delay", type=float, default=0.0, help="in seconds")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, S3Server() as server:
        os.chdir(folder)
        for variable in [name for name in os.environ if name.startswith(PROVIDERS_VARIABLES)]:
            del os.environ[variable]
        os.environ.update(server.variables)
        filled = fill(bucket := server.bucket(), orders(options.rows))
        bucket.fail(".", options.delay)
        heading()
        cases(bucket, filled, options.rounds)
