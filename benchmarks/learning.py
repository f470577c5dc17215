"""Time learned bands through `Project`: judging many series, Smart Training, and one monitor on a small table.

Run as `python benchmarks/learning.py`.
"""

import tempfile
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import workload
from plain import by_hand
from timing import heading, race, show
from workload import DAYS, FIRST_DAY, orders, reference_monitors

ROUNDS = 3

project = partial(workload.project, timestamp="created_at", schedule="daily")


def series(path: Path, groups: int, windows: int, step: str = "D") -> Path:
    """One row for each group in each window."""
    cells = np.arange(groups * windows)
    times = np.datetime64(FIRST_DAY) + cells // groups * np.timedelta64(1, step)
    values = 100 + 5 * np.random.default_rng(0).standard_t(4, len(cells))
    pl.DataFrame({"created_at": times, "g": cells % groups, "x": values}).write_parquet(path)
    return path


def main(folder: Path) -> None:
    large, table = folder / "large.parquet", orders(10_000_000)
    table.write_parquet(large, row_group_size=250_000)
    heading()
    average, end = {"test": "average", "column": "x", "auto": True}, FIRST_DAY + timedelta(193)

    many = project(series(folder / "many.parquet", 10_000, 193), [average], group_by="g")
    show("judging 10,000 series", *race(lambda: many.run(at=end), lambda: by_hand(table.lazy()), ROUNDS), 1)

    monitors = [
        {key: value for key, value in each.items() if key not in ("min", "max")}
        | ({} if each["test"] == "cardinality" else {"auto": True})
        for each in reference_monitors()
    ]
    daily, last = pl.scan_parquet(large).with_columns(day=pl.col("created_at").dt.date()), FIRST_DAY + timedelta(DAYS)
    for name in ("train", "run"):
        times = race(
            lambda name=name: getattr(project(large, monitors), name)(at=last), lambda: by_hand(daily, "day"), ROUNDS
        )
        show(f"{DAYS} windows, first {name}", *times, 1 / 2)

    for schedule, windows, step in (("daily", 193, "D"), ("hourly", 1_537, "h")):
        path = series(folder / f"{schedule}.parquet", 50, windows, step)
        auto, plain = (
            project(path, [each], schedule=schedule) for each in (average, average | {"auto": False, "min": 0})
        )
        at = (np.datetime64(FIRST_DAY) + np.timedelta64(windows, step)).item()
        ours, theirs = race(lambda auto=auto, at=at: auto.run(at=at), lambda plain=plain, at=at: plain.run(at=at), 21)
        print(f"one {schedule} auto monitor adds {1000 * (ours - theirs):.0f} ms to a fixed bound's; target 30 ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
