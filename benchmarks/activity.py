"""Time a first collection of 100 Delta tables beside a loop over their `history()`, and one that finds nothing new."""

import json
import os
import random
import shutil
import tempfile
import time
from pathlib import Path

import polars as pl
from deltalake import DeltaTable
from plain_operations import collect
from timing import heading, python, race, show

import fieldhealth as fh

TABLES, COMMITS = 100, 100


def make_lake(folder: Path) -> list[Path]:
    """Copies of one table that delta-rs wrote. Each gets a timetable of its own, so that all have a rhythm to learn."""
    chance = random.Random(1)
    for _ in range(COMMITS):
        pl.DataFrame({"id": range(chance.randint(950, 1_050)), "city": "Oslo"}).write_delta(
            folder / "model", mode="append"
        )
    for number in range(TABLES):
        log = shutil.copytree(folder / "model/_delta_log", folder / f"lake/t{number}/_delta_log")
        step = chance.choice([3_600, 21_600, 86_400, 86_400])
        last = time.time() - chance.uniform(0, step / 2)
        for version in range(COMMITS):
            file, stamp = log / f"{version:020}.json", last - (COMMITS - 1 - version) * step - chance.uniform(0, 240)
            actions = list(map(json.loads, file.read_text().splitlines()))
            next(it["commitInfo"] for it in actions if "commitInfo" in it)["timestamp"] = int(stamp * 1_000)
            file.write_text("\n".join(map(json.dumps, actions)))
            os.utime(file, (stamp, stamp))
    (folder / "fieldhealth.yaml").write_text("activity: {delta: [lake/*]}")
    return sorted((folder / "lake").iterdir())


def compare(folder: Path) -> None:
    tables = make_lake(folder)

    def new() -> Path:
        return Path(tempfile.mkdtemp(dir=folder), "store.db")

    def first() -> None:
        assert fh.Project.load(folder, store=new()).collect().taken.total() == TABLES * COMMITS

    def again() -> None:
        assert not fh.Project.load(folder).collect().taken.total()

    fh.Project.load(folder).collect()
    show("first, beside history()", *race(first, lambda: [list(DeltaTable(it).history()) for it in tables], 3), 1)
    show("first, beside one by hand", *race(first, lambda: collect(folder / "lake", new()), 3), 1 / 1.5, 0.02)
    sides = (
        lambda: python("-m", "fieldhealth", "collect", "-c", folder, "--store", new())(),
        lambda: python("plain_operations.py", "collect", folder / "lake", new())(),
    )
    show("the same, on the command line", *race(*sides, 3), 1 / 1.5, 0.02)
    show("nothing new, beside the first", *race(again, first, 3), 10)


if __name__ == "__main__":
    heading(sides=("ours", "other"))
    with tempfile.TemporaryDirectory() as name:
        compare(Path(name))
