"""Time `watch` beside one plain Polars query for each column's nulls, mean and distinct count, and weigh its history.

Run as `python benchmarks/watch_speed.py`.
"""

import argparse
import shutil
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from timing import heading, race, show

import fieldhealth as fh

FIRST_DAY = datetime(2026, 1, 1)
WATCH = fh.Watch(timestamp="ts", schedule="daily")


def table(days: int, rows_a_day: int, columns: int = 20) -> pl.DataFrame:
    """After the timestamp and the id come amounts, counts, categories, texts and flags, in turn."""
    rng, rows = np.random.default_rng(0), days * rows_a_day
    seconds = np.repeat(np.arange(days) * 86_400, rows_a_day) + rng.normal(50_000, 15_000, rows).astype(int) % 86_400
    makers = [
        lambda: pl.Series(rng.lognormal(3, 1, rows).round(2)),
        lambda: pl.Series(["eu", "us", "apac", "latam", "mea"]).gather(rng.binomial(4, 0.3, rows)),
        lambda: pl.Series(rng.poisson(40, rows)).set(pl.Series(rng.random(rows) < 0.02), None),
        lambda: "user" + pl.Series(rng.integers(10**5, 10**6, rows)).cast(pl.String) + "@example.com",
        lambda: pl.Series(rng.normal(20, 5, rows)),
        lambda: pl.Series(rng.random(rows) < 0.3),
    ]
    stamps = pl.select(pl.lit(FIRST_DAY) + pl.duration(seconds=pl.Series(np.sort(seconds)))).to_series()
    others = {f"c{at}": makers[at % len(makers)]() for at in range(columns - 2)}
    return pl.DataFrame({"ts": stamps, "id": np.arange(rows), **others})


def plain(path: Path, day: int | None) -> pl.DataFrame:
    """Of one day, or of each."""
    totals = [pl.all().null_count().name.suffix(" nulls"), pl.all().n_unique().name.suffix(" distinct")]
    totals.append(pl.selectors.numeric().mean().name.suffix(" mean"))
    rows = pl.scan_parquet(path)
    if day is None:
        return rows.group_by(pl.col("ts").dt.date().alias("day")).agg(totals).collect()
    start = FIRST_DAY + timedelta(day)
    return rows.filter(pl.col("ts").is_between(start, start + timedelta(1), closed="left")).select(totals).collect()


def watch(path: Path, day: int) -> None:
    [result] = fh.scan(
        path, WATCH, table="t", store=path.with_suffix("") / "store.db", at=FIRST_DAY + timedelta(day + 1)
    )
    assert result.status == "passed", result.message


def first_run(path: Path, day: int) -> None:
    shutil.rmtree(path.with_suffix(""), ignore_errors=True)
    watch(path, day)


def written(folder: Path, name: str, rows: pl.DataFrame) -> Path:
    rows.write_parquet(path := folder / f"{name}.parquet")
    return path


def main(folder: Path, rounds: int) -> None:
    heading()
    for rows, days in ((1_000_000, 7), (10_000, 121)):
        path, last = written(folder, f"window{rows}", table(days, rows)), days - 1
        first_run(path, last)
        times = race(
            lambda path=path, last=last: watch(path, last), lambda path=path, last=last: plain(path, last), rounds
        )
        show(f"a window of {rows:,} rows", *times, 1 / 3 if rows > 10_000 else None)
    path = written(folder, "training", table(121, 50_000))
    show("training, 120 x 50,000 rows", *race(lambda: first_run(path, 120), lambda: plain(path, None), rounds), 1 / 3)

    narrow, wide = (written(folder, f"columns{count}", table(30, 10_000, count)) for count in (50, 500))
    show("500 columns beside 50", *race(lambda: watch(wide, 29), lambda: watch(narrow, 29), rounds), 1 / 12)

    path = written(folder, "year", table(365, 2_000))
    for day in range(7, 365):
        fh.scan(path, WATCH, table="t", store=folder / "year.db", at=FIRST_DAY + timedelta(day + 1))
    print(
        f"the store after a year of daily scans: {(folder / 'year.db').stat().st_size / 1e6:.1f} MB (target: under 5)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), parser.parse_args().rounds)
