"""Time `Project.run`, with the store's write, beside one hand-written Polars query for the same numbers.

Run as `python benchmarks/speed.py`. Both sides take turns, the median counts, and their numbers must agree.
"""

import argparse
import math
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from multiprocessing import get_context
from pathlib import Path

import polars as pl
from workload import DAYS, FIRST_DAY, MONITORS, by_hand, orders

import fieldhealth as fh

SMALL_ROWS = 10_000
SETTLE_SECONDS = 2  # Polars hands freed memory back in the background, which would be billed to the other side.


def project(source: Path, by: str | None = None, daily: bool = False) -> fh.Project:
    """The workload's project, on a new store."""
    os.environ.update(
        SOURCE=str(source),
        GROUP_BY=by or "none",
        TIMESTAMP="created_at" if daily else "none",
        SCHEDULE="daily" if daily else "external",
    )
    return fh.Project.load(MONITORS, store=Path(tempfile.mkdtemp(dir=source.parent)) / "store.db")


def race(ours: Callable[[], fh.Report], theirs: Callable[[], object], rounds: int) -> tuple[float, float]:
    report, other = ours(), theirs()
    if isinstance(other, pl.DataFrame):
        agree(report, other)
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds):
        for side, call in zip(times, (ours, theirs), strict=True):
            if side and side[-1] > SETTLE_SECONDS / 2:
                time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            call()
            side.append(time.perf_counter() - start)
    return statistics.median(times[0]), statistics.median(times[1])


def agree(report: fh.Report, expected: pl.DataFrame) -> None:
    rows = {row.get("store_id"): row for row in expected.iter_rows(named=True)}
    assert len(report.results) == (expected.width - ("store_id" in expected.columns)) * len(rows), report
    for result in report:
        name = f"{result.metric if result.test == 'string_length' else result.test}:{result.column}"
        want = rows[result.group and result.group["store_id"]][name]
        got = result.value if result.failing is None else result.failing
        assert math.isclose(got, want, rel_tol=1e-11), (result, want)


def write(rows: int, path: Path) -> None:
    orders(rows).write_parquet(path, row_group_size=250_000)


def peak_gigabytes(path: Path, ours: bool) -> float:
    project(path).run() if ours else by_hand(pl.scan_parquet(path))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def apart(function: Callable, *arguments: object) -> object:
    """Call a function in a process of its own, so that its memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def show(case: str, ours: float, theirs: float, target: float | None = None) -> None:
    """`target` is the lowest ratio of their time to ours that meets it."""

    def ratio(value: float) -> str:
        return f"{value:.2f}x as fast" if value >= 1 else f"{1 / value:.2f}x as long"

    verdict = "" if target is None else f"{ratio(target)}: {'met' if theirs / ours >= target else 'MISSED'}"
    print(f"{case:<34}{ours:>8.4f}{theirs:>8.4f}  {ratio(theirs / ours):<16}{verdict}", flush=True)


def main(rows: int, rounds: int, folder: Path) -> None:
    large, small = folder / "large.parquet", folder / "small.parquet"
    apart(write, rows, large)
    write(SMALL_ROWS, small)
    memory = [apart(peak_gigabytes, large, ours) for ours in (True, False)]
    print(f"{rows:,} rows, {pl.thread_pool_size()} {platform.machine()} cores, Polars {pl.__version__}")
    print(f"{'seconds':<34}{'ours':>8}{'plain':>8}  {'ratio':<16}target")

    def case(name: str, path: Path, frame: pl.DataFrame | None, by: str | None, target: float | None) -> None:
        loaded, table = project(path, by), pl.scan_parquet(path) if frame is None else frame.lazy()
        many = rounds if path == large else 20 * rounds
        show(name, *race(lambda: loaded.run(data=frame), lambda: by_hand(table, by), many), target)

    frame = pl.read_parquet(large)
    case("in memory", large, frame, None, 2.2)
    case("from Parquet", large, None, None, 2)
    case("by store_id, in memory", large, frame, "store_id", 2)
    case("by store_id, from Parquet", large, None, "store_id", 2)
    case(f"{SMALL_ROWS:,} rows in memory", small, pl.read_parquet(small), None, 1 / 2.5)
    case(f"{SMALL_ROWS:,} rows from Parquet", small, None, None, 1 / 2.5)
    daily, whole, middle = project(large, daily=True), project(large), FIRST_DAY + timedelta(DAYS // 2)
    show("one day, against our whole scan", *race(lambda: daily.run(at=middle), whole.run, rounds), 20)
    print(f"peak memory from Parquet: {memory[0]:.2f} GB, plain {memory[1]:.2f} GB; target 1 GB")

    print("\nOther doors, against the plain query through the same door")
    pandas = frame.to_pandas()
    loaded = project(large)
    show("pandas", *race(lambda: loaded.run(data=pandas), lambda: by_hand(pl.from_pandas(pandas).lazy()), rounds))
    arrow = frame.to_arrow()
    show("Arrow", *race(lambda: loaded.run(data=arrow), lambda: by_hand(pl.DataFrame(arrow).lazy()), rounds))
    text = folder / "tenth.csv"
    frame.head(rows // 10).write_csv(text)
    table = pl.scan_csv(text, schema=frame.schema)
    show("CSV, a tenth of the rows", *race(project(text).run, lambda: by_hand(table), rounds), 1 / 1.25)
    for name, path in (("command line", large), (f"command line, {SMALL_ROWS:,} rows", small)):
        command = ["-m", "fieldhealth", "run", "-c", MONITORS, "--store", project(path).store.path]
        script = ["-c", f"from workload import *; print(by_hand(pl.scan_parquet({str(path)!r})))"]
        show(name, *race(python(command), python(script), rounds))


def python(arguments: list) -> Callable:
    def call() -> None:
        done = subprocess.run([sys.executable, *arguments], cwd=MONITORS.parent, capture_output=True, text=True)
        assert done.returncode < 2 and "Traceback" not in done.stderr, done.stderr

    return call


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main(options.rows, options.rounds, Path(name))
