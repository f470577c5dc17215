"""Run Pointblank, Pandera and Soda Core beside ours on the reference workload, and check that the counts agree.

Each is installed into an environment of its own. Its start is not timed, and it stores nothing.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import polars as pl
from timing import heading, race, show
from workload import numbers_of, orders, project, reference_monitors

HERE = Path(__file__).parent
ENVIRONMENTS = HERE.parent / ".venv/peers"
PEERS = {
    "pointblank": ["pointblank[pl]", "importlib-resources"],
    "pandera": ["pandera[polars]"],
    "soda": ["soda-duckdb", "polars", "pyarrow"],
    "datacompy": ["datacompy", "polars"],
}
# What the peers count in place of our surplus rows, minimums and lengths.
THEIR_OWN = {
    "repeated": lambda column: column.is_duplicated(),
    "negative": lambda column: column < 0,
    "odd_length": lambda column: ~column.str.len_chars().is_between(2, 20),
}


@contextmanager
def started(peer: str, environments: Path) -> Iterator[Callable[[list[Path], bool], dict]]:
    if not (python := environments / peer / "bin/python").exists():
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[peer]], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [python, HERE / "peers/serve.py", peer], env=os.environ | {"PYTHONPATH": HERE}, **pipes
    ) as it:

        def ask(paths: list[Path], loaded: bool) -> dict:
            print(json.dumps([list(map(str, paths)), loaded]), file=it.stdin, flush=True)
            return json.loads(it.stdout.readline())

        yield ask


def agree(frame: pl.DataFrame, report: object, theirs: dict) -> None:
    ours = {name: number for _, name, number in numbers_of(report)}
    for name, number in theirs.items():
        test, column = name.split(":")
        want = THEIR_OWN[test](frame[column]).sum() if test in THEIR_OWN else ours[name]
        assert math.isclose(number, want, rel_tol=1e-11), (name, number, want)


def main(rows: int, environments: Path, folder: Path) -> None:
    frames = {folder / f"{size}.parquet": orders(size) for size in (rows, 10_000)}
    for path, frame in frames.items():
        frame.write_parquet(path, row_group_size=250_000)
    (large, _), (small, _) = frames.items()
    heading(sides=("ours", "peer"))
    for peer in ("pointblank", "pandera", "soda"):
        with started(peer, environments) as ask:
            print(f"{peer} gives {len(ask([small], True))} numbers")
            for name, path, loaded in (
                ("in memory", large, True),
                ("from Parquet", large, False),
                ("small", small, True),
            ):
                ours = partial(project(path, reference_monitors()).run, data=frames[path] if loaded else None)
                times = race(ours, partial(ask, [path], loaded), 3, partial(agree, frames[path]))
                show(f"{peer}, {name}", *times, 3 if path == large else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--environments", type=Path, default=ENVIRONMENTS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main(options.rows, options.environments, Path(name))
