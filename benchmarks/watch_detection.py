"""Count the planted faults that `watch` catches, and its false pages. Then see whether a fitted model does better.

Run as `python benchmarks/watch_detection.py TABLE.parquet ...`, with two or more tables that have half a year of rows
and their time in a column `ts`. After eight weeks, about one day in six gets a fault.
"""

import argparse
import tempfile
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.linear_model import LogisticRegression
from watch_faults import FAULTS

import fieldhealth as fh
from fieldhealth.watch import judging

WARM_UP = 56
FALSE_PAGES = 0.015  # The models are compared at this share of the clean days.


class Day(NamedTuple):
    table: str
    fault: str  # Empty on a clean day.
    paged: bool
    caught: bool
    scores: np.ndarray  # The highest of any column, for each kind and grade of signal.


def planted(rows: pl.DataFrame, name: str, rng: np.random.Generator) -> tuple[pl.DataFrame, str | None, bool]:
    """The flag says whether the fault has touched at least ten rows, and one in twenty."""
    new, column = FAULTS[name](rows, rng)
    touched = new[column].ne_missing(rows[column]).sum() if column else abs(new.height - rows.height)
    return (new, column, True) if touched >= max(10, rows.height / 20) else (rows, None, False)


def replay(path: Path, holidays: str, folder: Path) -> Iterator[Day]:
    rng, known, waiting, last_fault = np.random.default_rng(0), {None}, [], 0
    watch = fh.Watch(timestamp="ts", schedule="daily", holidays=holidays)
    delivered = []
    for at, ((day,), rows) in enumerate(
        pl.read_parquet(path).sort("ts").group_by(pl.col("ts").dt.date().alias("_"), maintain_order=True)
    ):
        rows, fault, column = rows.drop("_", strict=False), "", None
        if at >= WARM_UP and at > last_fault + 2 and rng.random() < 0.3:
            waiting = waiting or list(rng.permutation(list(FAULTS)))
            rows, column, is_planted = planted(rows, name := waiting.pop(), rng)
            fault, last_fault = (name, at) if is_planted else ("", last_fault)
        delivered.append(rows)
        if at < WARM_UP:
            continue
        with patch.object(judging, "table_limits", wraps=judging.table_limits) as spy:
            results = fh.scan(
                pl.concat(delivered), watch, table=path.stem, store=folder / "s.db", at=day + timedelta(1)
            )
        columns, last = spy.call_args.args
        scores = np.max([it.worst[last] for it in columns], axis=0) / judging.table_limits(columns, last)
        opened = [result for result in results if result.incident not in known]
        known |= {result.incident for result in opened}
        caught = any(column in (None, result.column) for result in opened)
        yield Day(path.stem, fault, bool(opened), caught, scores.ravel())


def report(title: str, days: list[Day]) -> None:
    caught, paged = [day.caught for day in days if day.fault], [day.paged for day in days if not day.fault]
    print(
        f"{title:<12} caught {np.mean(caught):.2f} of {len(caught)}; {100 * np.mean(paged):.1f} false pages in 100 days"
    )


def compare_models(days: list[Day]) -> None:
    """Each model learns from the other tables. None of them sees the row count, which has a band of its own."""
    scores, is_fault = np.log1p([day.scores for day in days]), np.array([bool(day.fault) for day in days])
    tables = np.array([day.table for day in days])
    ranks = {"the highest score, as shipped": scores.max(1)}
    for model in (LogisticRegression(), HistGradientBoostingClassifier(), IsolationForest(random_state=0)):
        ranks[type(model).__name__] = rank = np.zeros(len(days))
        for own in (tables == table for table in set(tables)):
            if isinstance(model, IsolationForest):
                rank[own] = -model.fit(scores[~own & ~is_fault]).score_samples(scores[own])
            else:
                rank[own] = model.fit(scores[~own], is_fault[~own]).decision_function(scores[own])
    for name, rank in ranks.items():
        found = rank[is_fault] > np.quantile(rank[~is_fault], 1 - FALSE_PAGES)
        print(f"{name:<32} finds {found.mean():.2f} at {100 * FALSE_PAGES} false pages in 100 days")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--holidays", default="US")
    asked, days = parser.parse_args(), []
    for path in asked.tables:
        with tempfile.TemporaryDirectory() as name:
            days += replay(path, asked.holidays, Path(name))
        report(path.stem, [day for day in days if day.table == path.stem])
    report("all", days)
    missed = [day.fault for day in days if day.fault and not day.caught]
    print("missed:", ", ".join(f"{fault} {missed.count(fault)}" for fault in sorted(set(missed))))
    compare_models(days)
