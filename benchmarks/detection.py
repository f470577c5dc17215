"""Replay the auto detector over series of metrics, each scan judged from the scans before it.

    python benchmarks/detection.py                       score it on series that are made here
    python benchmarks/detection.py SERIES --out ALARMS   write the alarms for a Parquet file of series

SERIES has the columns series, metric (see MEASURES), ts, value (null if there was none) and n, the scan's rows.
ALARMS gets series, ts, alarm, lower and upper. A lasting change counts as accepted after five scans, unless
--accept-nothing is given: a silence and a higher share of bad rows then go on failing.
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
import polars as pl

import fieldhealth as fh
from fieldhealth.thresholds import Auto, AutoVolume, Bands, History, replay
from fieldhealth.thresholds.normal import at_new_level

# The test that reports each metric.
MEASURES = {
    "null_pct": fh.Null,
    "dup_pct": fh.Unique,
    "invalid_pct": fh.Email,
    "avg": fh.Average,
    "min": fh.Min,
    "max": fh.Max,
    "mean_len": fh.StringLength,
    "row_count": lambda column, **settings: fh.Volume(**settings),
}
PERIODS = {1: "1h", 3: "3h", 6: "6h", 12: "12h", 24: "1d", 168: "1w"}
ACCEPTED_AFTER = 5


def alarms(series: pl.DataFrame, sensitivity: float = 0, accept: bool = True) -> pl.DataFrame:
    batches = defaultdict(list)
    for one in series.select("series", "metric", "ts", "value", "n").sort("series", "ts").partition_by("series"):
        times = one["ts"].to_numpy()
        period = PERIODS.get((times[1] - times[0]) / np.timedelta64(1, "h")) if len(times) > 1 else None
        schedule = {"every": period} if period else "external"
        monitor = MEASURES[one["metric"][0]]("x", auto=True, sensitivity=sensitivity, schedule=schedule)
        batches[monitor.measures()[-1].threshold, times.tobytes()].append(one)
    found = []
    for (threshold, _), members in batches.items():
        values, rows = (
            np.column_stack([one[name].cast(pl.Float64).to_numpy() for one in members]) for name in ("value", "n")
        )
        history = History(members[0]["ts"].to_numpy(), values, np.nan_to_num(rows), np.zeros(values.shape, bool))
        lower, upper, *_ = (replay_and_accept if accept else replay)(threshold, history)
        columns = {"alarm": (values < lower) | (values > upper), "lower": lower, "upper": upper}
        for at, one in enumerate(members):
            found.append(one.select("series", "ts").with_columns(**{key: grid[:, at] for key, grid in columns.items()}))
    return pl.concat(found).fill_nan(None).sort("series", "ts")


def replay_and_accept(threshold: Auto, history: History) -> Bands:
    """Nobody is there to accept a lasting change, so it counts as accepted after five failures in a row.

    A band follows most changes by then. A silence and a higher share of bad rows would go on failing.
    """
    bands = replay(threshold, history)
    for series in range(history.values.shape[1]):
        own = Bands(*(edge[:, series] for edge in bands))
        if isinstance(threshold, AutoVolume):
            accept_silences(history.values[:, series], own.lower)
        if threshold.kind.has_ceiling:
            accept_rises(threshold, history.part(series=[series]), own)
    return bands


def accept_silences(counts: np.ndarray, lower: np.ndarray) -> None:
    failures = 0
    for scan, count in enumerate(counts):
        if count == 0 and failures == ACCEPTED_AFTER:
            lower[scan] = 0
        else:
            failures = failures + (lower[scan] > 0) if count == 0 else 0


def accept_rises(threshold: Auto, history: History, bands: Bands) -> None:
    """Move the earlier values as `incidents accept` does, and judge the later scans again."""
    values, failures = history.values[:, 0].copy(), []
    for scan in np.flatnonzero(~np.isnan(values[:-1])):
        failures = [*failures, scan] if values[scan] > bands.upper[scan] else []
        if len(failures) == ACCEPTED_AFTER:
            first, start = failures[0], max(scan + 1 - threshold.depth, 0)
            values[:first] = at_new_level(
                values[:first], threshold.kind, bands.centre[first], np.median(values[failures])
            )
            moved = replace(history, values=values[:, None]).part(slice(start, None))
            for edge, later in zip(bands, replay(threshold, moved), strict=True):
                edge[scan + 1 :] = later[scan + 1 - start :, 0]
            failures = []


def made_up(each: int = 100, days: int = 180) -> pl.DataFrame:
    """Daily series with weekends, trends and heavy tails. After four weeks, 2% of the scans have a `fault`."""
    rng, shape = np.random.default_rng(0), (days, each)
    times = np.datetime64("2025-01-01", "us") + np.arange(days) * np.timedelta64(1, "D")
    weekend = ~np.is_busday(times.astype("datetime64[D]"))[:, None]
    trend = np.exp(np.linspace(0, rng.normal(0, 0.3, each), days))

    def wobble(size: float) -> np.ndarray:
        return np.exp(rng.standard_t(4, shape) * rng.uniform(0.1, 1, each) * size)

    size = 10 ** rng.uniform(2, 5, each) * trend * np.where(weekend, rng.uniform(0.2, 1, each), 1)
    rows = rng.poisson(size * wobble(0.06)) + 1
    rate = np.minimum(10 ** rng.uniform(-3, -1, each) * wobble(0.3), 1)
    mean = 50 * trend * np.where(weekend, rng.uniform(0.8, 1.2, each), 1) * wobble(0.04)
    sound = {
        "row_count": rows,
        "null_pct": 100 * rng.binomial(rows, rate) / rows,
        "avg": mean,
        "max": mean * wobble(0.2),
    }
    faulty = {
        "row_count": np.rint(rows * rng.choice([0.1, 0.5, 0.75, 2], shape)),
        "null_pct": np.minimum(sound["null_pct"] + rng.choice([2, 10, 40], shape), 100),
        "avg": mean * rng.choice([0.5, 0.85, 1.3, 100], shape),
        "max": sound["max"] * rng.choice([0.01, 3, 100], shape),
    }
    frames = []
    for metric, values in sound.items():
        faults = (rng.random(shape) < 0.02) & (np.arange(days) >= 28)[:, None]
        grids = {"value": np.where(faults, faulty[metric], values).astype(float), "n": rows, "fault": faults}
        for at in range(each):
            columns = {name: grid[:, at] for name, grid in grids.items()}
            frames.append(pl.DataFrame({"series": f"{metric}/{at}", "metric": metric, "ts": times, **columns}))
    return pl.concat(frames)


def score(series: pl.DataFrame, found: pl.DataFrame) -> pl.DataFrame:
    scans = series.join(found.drop_nulls("lower"), ["series", "ts"])
    alarm, fault = pl.col("alarm"), pl.col("fault")
    figures = {
        "recall": alarm.filter(fault).mean(),
        "false alarms per 1,000": 1000 * alarm.filter(~fault).mean(),
        "F1": 2 * (alarm & fault).sum() / (alarm.sum() + fault.sum()),
    }
    every = pl.concat([scans, scans.with_columns(metric=pl.lit("all"))])
    return every.group_by("metric").agg(**{name: figure.round(2) for name, figure in figures.items()}).sort("metric")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("series", nargs="?", metavar="SERIES")
    parser.add_argument("--out", metavar="ALARMS")
    parser.add_argument("--sensitivity", type=float, default=0)
    parser.add_argument("--accept-nothing", action="store_true")
    arguments = parser.parse_args()
    series = pl.read_parquet(arguments.series) if arguments.series else made_up()
    found = alarms(series, arguments.sensitivity, accept=not arguments.accept_nothing)
    if arguments.out:
        found.write_parquet(arguments.out)
    print(f"{found['alarm'].sum():,} alarms in {found.height:,} scans" if arguments.series else score(series, found))
