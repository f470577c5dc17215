"""Time tables of odd shapes from Parquet or JSON Lines, beside one hand-written Polars query for the same numbers."""

import argparse
import re
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from plain import REFERENCE, by_hand
from timing import heading, race, show
from workload import agree, orders, project, reference_monitors

import fieldhealth as fh

GOAL, SLACK = 1 / 1.5, 0.02
ROWS = 10_000_000

# A table, the numbers to find in it, and the column to group by.
Shape = tuple[pl.DataFrame, list[str], str | None]
rng = np.random.default_rng(41)


def wide() -> Shape:
    frame = pl.DataFrame({f"x{at}": rng.normal(at, 1, 200_000) for at in range(500)})
    return frame, [f"{test}:{name}" for name in frame.columns for test in ("null", "average", "min", "max")], None


def many_groups() -> Shape:
    frame = pl.DataFrame({"device": rng.integers(100_000, size=ROWS), "volts": rng.gamma(9, 2, ROWS)})
    return frame, ["null:volts", "average:volts", "max:volts"], "device"


def many_groups_22() -> Shape:
    return orders(ROWS // 2).with_columns(store_id=rng.integers(100_000, size=ROWS // 2)), REFERENCE, "store_id"


def long_text() -> Shape:
    words = pl.Series(["дорога", "東京都庁", "λόγος", "مرحبا", "naïve", "🙂🚲", "हिन्दी", "Grüße"])
    words = pl.select(pl.format("{}{} ", pl.lit(words).gather(rng.integers(8, size=4_000)), pl.int_range(4_000)))
    text = pl.select(sku=pl.concat_str(words.to_series().gather(rng.integers(4_000, size=500_000)) for _ in range(60)))
    return text, ["null:sku", "unique:sku", "min_length:sku", "max_length:sku", "regex:sku"], None


def sparse_keys() -> Shape:
    return pl.DataFrame({"id": rng.integers(-(2**63), 2**63 - 1, ROWS)}), ["unique:id", "cardinality:id"], None


def repeated_keys() -> Shape:
    half = orders(ROWS // 2).select("order_uuid", id=rng.integers(2**62, size=ROWS // 2))
    return pl.concat([half, half.sample(fraction=1, shuffle=True, seed=1)]), ["unique:order_uuid", "unique:id"], None


def small_files() -> Shape:
    return orders(ROWS // 2), REFERENCE, None


def json_lines(rows: int) -> Shape:
    return orders(rows), REFERENCE, None


SHAPES: dict[str, Callable[[], Shape]] = {
    "500 columns, 2,000 monitors": wide,
    "100,000 groups, 3 monitors": many_groups,
    "100,000 groups, 22 monitors": many_groups_22,
    "long text beyond ASCII": long_text,
    "sparse 64-bit keys": sparse_keys,
    "keys that all repeat": repeated_keys,
    "5,000 small files": small_files,
    "JSON Lines, 1 million rows": partial(json_lines, ROWS // 10),
    "JSON Lines, 3 million rows": partial(json_lines, 3 * ROWS // 10),  # These go through temporary files.
}


def monitors_for(numbers: list[str]) -> Iterator[dict]:
    """With bounds that hold."""
    own = {"regex": {"pattern": r"SKU-\d{5}", "max": "100%"}, "cardinality": {}}
    own |= {"null": {"max": "100%"}, "unique": {"max": "100%"}}
    for test, column in (number.split(":") for number in numbers if not number.startswith("max_length")):
        yield {"test": test.replace("min_length", "string_length"), "column": column, **own.get(test, {"max": 10**9})}


def kept(find: Callable[[], pl.DataFrame], by: str, folder: Path) -> pl.DataFrame:
    """The baseline's numbers, written to SQLite with a row for each."""
    with closing(sqlite3.connect(folder / "plain.db")) as store, store:
        store.execute("CREATE TABLE IF NOT EXISTS results (key, name, value)")
        store.executemany("INSERT INTO results VALUES (?, ?, ?)", (found := find()).unpivot(index=by).iter_rows())
    return found


def case(name: str, folder: Path, rounds: int) -> None:
    frame, numbers, by = SHAPES[name]()
    (data := folder / "data").mkdir()
    if "JSON" in name:
        frame.write_ndjson(data / "0.jsonl")
        scan = partial(pl.scan_ndjson, data / "0.jsonl", schema=frame.schema)
    else:
        for number, part in enumerate(frame.iter_slices(frame.height // (5_000 if "files" in name else 1))):
            part.write_parquet(data / f"{number}.parquet")
        scan = partial(pl.scan_parquet, data)
    monitors = list(monitors_for(numbers))
    if numbers == REFERENCE:
        monitors = [it | {"max": "100%"} if "%" in str(it.get("max")) else it for it in reference_monitors()]
    loaded = project(data, monitors, group_by=by)
    ours, theirs = loaded.run, lambda: by_hand(scan(), by, numbers)
    if by:  # So many results take longer to keep than to find.
        alone = race(lambda: fh.scan(data, loaded.tables["orders"]), theirs, rounds)
        show(f"{name}, not kept", *alone, GOAL, SLACK)
    show(name, *race(ours, partial(kept, theirs, by, folder) if by else theirs, rounds, agree), GOAL, SLACK)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the shapes")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    heading()
    for shape in (shape for shape in SHAPES if re.search(options.only, shape)):
        with tempfile.TemporaryDirectory() as temporary:
            case(shape, Path(temporary), options.rounds)
