"""What must stay small: the start, a scan on an old store, a scheduler's memory, and 100 million rows."""

import argparse
import itertools
import os
import statistics
import subprocess
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
from timing import apart, heading, peak_gigabytes, python, race, seconds_of, show
from workload import FIRST_DAY, orders, project, reference_monitors

from fieldhealth.core.tuning import tuning
from fieldhealth.scanning import RunOptions
from fieldhealth.scheduler.pool import WorkerPool
from fieldhealth.scheduler.resident import ResidentScheduler

PIECE = 5_000_000
TICKS = 1_000


def write_piece(path: Path, number: int) -> None:
    own = pl.col("order_id") + number * PIECE, pl.col("customer_id") + number * PIECE // 10
    orders(PIECE, seed=number).with_columns(own).write_parquet(path, row_group_size=250_000)


def scan(path: Path) -> tuple[float, float, int]:
    loaded, start = project(path, reference_monitors()), time.perf_counter()
    report = loaded.run()
    assert report.exit_code < 2, report
    surplus = next(it.failing for it in report if it.monitor == "unique:order_uuid")
    return time.perf_counter() - start, peak_gigabytes(), surplus


def join(pieces: list[Path], path: Path) -> None:
    pl.scan_parquet(pieces).sink_parquet(path, row_group_size=250_000)


def rows(folder: Path) -> None:
    pieces = [folder / f"{number}.parquet" for number in range(20)]
    for number, piece in enumerate(pieces):
        apart(write_piece, piece, number)
    heading(sides=("100M", "10M"))
    apart(join, pieces[:2], path := folder / "orders.parquet")
    small = statistics.median(apart(scan, path)[0] for _ in range(3))
    for name, copies in (("distinct keys", 1), ("ten copies of the 10M", 10)):
        apart(join, pieces[: len(pieces) // copies] * copies, path)
        seconds, gigabytes, surplus = apart(scan, path)
        assert surplus == len(pieces) * PIECE * (copies - 1) // copies
        show(name, seconds, small, 1 / 15)
        print(f"  peak memory: {gigabytes:.2f} GB; target 4 GB", flush=True)


def start(folder: Path) -> None:
    orders(10_000).write_parquet(small := folder / "small.parquet")
    fixed = project(small, [it for it in reference_monitors() if it["test"] != "cardinality"])
    heading(sides=("ours", "import"))
    for name, command, goal in (("a small run", ["run", "-c", fixed.path], 1 / 2.5), ("--help", ["--help"], 1)):
        show(name, *race(python("-m", "fieldhealth", *command), python("-c", "import polars"), 21), goal)


def history(folder: Path) -> None:
    """A scan each day for three years, with more than a year of them kept. Some fail, so incidents pile up."""
    (frame := orders(10_000)).write_parquet(small := folder / "small.parquet")
    bad, loaded = frame.with_columns(amount=-pl.col("amount")), project(small, reference_monitors(), group_by="region")

    def day(number: int) -> float:
        return seconds_of(
            lambda: loaded.run(data=frame if number % 9 else bad, at=FIRST_DAY + timedelta(number - 1_095))
        )

    times = list(map(day, range(1_095)))
    heading(sides=("later", "early"))
    for name, end in (("a scan after one year", 365), ("after three years", 1_095)):
        show(name, statistics.median(times[end - 30 : end]), statistics.median(times[10:40]), 1 / 1.25)


def megabytes(process: int) -> str:
    return f"{int(subprocess.check_output(['ps', '-o', 'rss=', '-p', str(process)])) / 1e3:.1f}"


def scheduler(folder: Path) -> None:
    """First the resident one, with ticks quicker than usual and a window each second; then a scan for each tick."""
    orders(1_000).write_parquet(small := folder / "small.parquet")
    loaded = project(small, reference_monitors(), schedule={"cron": "* * * * * ?"})
    tuning.scheduler_tick_seconds, ticks, sizes = 0.05, itertools.count(1), []

    class Counting(ResidentScheduler):
        def _tick(self) -> datetime:
            sizes.extend([] if next(ticks) % (TICKS // 5) else [megabytes(os.getpid())])
            return super()._tick()

    (resident := Counting(loaded, workers=4, timeout="1h")).start()
    while len(sizes) < 5:
        time.sleep(0.2)
    resident.stop()
    assert loaded.store.history()
    print(f"MB at every {TICKS // 5} ticks: {', '.join(sizes)}", flush=True)

    loaded, pool, sizes = project(small, reference_monitors(), schedule="hourly"), WorkerPool(1, "1h"), []
    for hour in range(1, TICKS + 1):
        options = RunOptions(at=FIRST_DAY + timedelta(hours=hour))
        assert pool.scan(*loaded.scheduled(), loaded.context(), options, recheck=False).readings
        if hour % (TICKS // 5) == 0:
            sizes.append(f"{megabytes(os.getpid())} and {megabytes(pool._idle[0].process.pid)}")
    pool.close_idle()
    print(f"MB of it and of a worker that never rests, at every {TICKS // 5} scans: {', '.join(sizes)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, history, scheduler, rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[part](Path(temporary))
