"""Time `Project.run`, with the store's write, beside one hand-written Polars query for the same numbers.

Run as `python benchmarks/speed.py`. Both sides take turns, the median counts, and their numbers must agree.
"""

import argparse
import platform
import tempfile
from datetime import timedelta
from pathlib import Path

import polars as pl
from plain import REFERENCE, by_hand
from timing import apart, heading, peak_gigabytes, python, race, show
from workload import DAYS, FIRST_DAY, agree, orders, project, reference_monitors

SMALL_ROWS = 10_000
MONITORS = reference_monitors()


def write(rows: int, path: Path) -> None:
    orders(rows).write_parquet(path, row_group_size=250_000)


def gigabytes(path: Path, ours: bool) -> float:
    project(path, MONITORS).run() if ours else by_hand(pl.scan_parquet(path))
    return peak_gigabytes()


def floors(path: Path, frame: pl.DataFrame, rounds: int) -> None:
    """Time the bare library calls that any solution in Polars must make, beside the whole plain query."""
    used, email = list(dict.fromkeys(it["column"] for it in MONITORS)), ["email:email"]
    keys = ["unique:order_id", "unique:order_uuid", "cardinality:customer_id", "cardinality:status"]
    rest = [number for number in REFERENCE if number not in keys]
    scan = pl.scan_parquet(path)
    for name, part, whole in (
        ("floor: the email pattern alone", lambda: by_hand(frame.lazy(), None, email), frame.lazy()),
        ("floor: decoding the columns alone", scan.select(pl.col(used).null_count()).collect, scan),
        ("floor: in memory, no distinct counts", lambda: by_hand(frame.lazy(), None, rest), frame.lazy()),
        ("floor: Parquet, no distinct counts", lambda: by_hand(scan, None, rest), scan),
    ):
        show(name, *race(part, lambda whole=whole: by_hand(whole), rounds))
    sides = (lambda numbers=numbers: by_hand(frame.lazy(), "store_id", numbers) for numbers in (rest, REFERENCE))
    show("floor: groups, no distinct counts", *race(*sides, rounds))


def main(rows: int, rounds: int, folder: Path) -> None:
    large, small = folder / "large.parquet", folder / "small.parquet"
    apart(write, rows, large)
    write(SMALL_ROWS, small)
    memory = [apart(gigabytes, large, ours) for ours in (True, False)]
    print(f"{rows:,} rows, {pl.thread_pool_size()} {platform.machine()} cores, Polars {pl.__version__}")
    heading()

    def case(name: str, path: Path, frame: pl.DataFrame | None, by: str | None, target: float | None) -> None:
        loaded, table = project(path, MONITORS, group_by=by), pl.scan_parquet(path) if frame is None else frame.lazy()
        many = rounds if path == large else 20 * rounds
        show(name, *race(lambda: loaded.run(data=frame), lambda: by_hand(table, by), many, agree), target)

    frame = pl.read_parquet(large)
    case("in memory", large, frame, None, 3)
    case("from Parquet", large, None, None, 2.5)
    case("by store_id, in memory", large, frame, "store_id", 3)
    case("by store_id, from Parquet", large, None, "store_id", 2)
    case(f"{SMALL_ROWS:,} rows in memory", small, pl.read_parquet(small), None, 0.6)
    case(f"{SMALL_ROWS:,} rows from Parquet", small, None, None, 1 / 2.5)
    daily, whole = project(large, MONITORS, timestamp="created_at", schedule="daily"), project(large, MONITORS)
    middle = FIRST_DAY + timedelta(DAYS // 2)
    show("one day, against our whole scan", *race(lambda: daily.run(at=middle), whole.run, rounds), 20)
    floors(large, frame, rounds)
    print(f"peak memory from Parquet: {memory[0]:.2f} GB, plain {memory[1]:.2f} GB; target 1 GB")

    print("\nOther doors, against the plain query through the same door")
    for name, data in (("pandas", frame.to_pandas()), ("Arrow", frame.to_arrow())):
        sides = (lambda data=data: whole.run(data=data), lambda data=data: by_hand(pl.DataFrame(data).lazy()))
        show(name, *race(*sides, rounds, agree))
    text = folder / "tenth.csv"
    frame.head(rows // 10).write_csv(text)
    table = pl.scan_csv(text, schema=frame.schema)
    show("CSV, a tenth of the rows", *race(project(text, MONITORS).run, lambda: by_hand(table), rounds, agree), 1.5)
    command = python("-m", "fieldhealth", "run", "-c", whole.path)
    script = python("-c", f"from plain import *; print(by_hand(pl.scan_parquet({str(large)!r})))")
    show("command line", *race(command, script, rounds), 2.2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main(options.rows, options.rounds, Path(name))
