"""A run on a store in PostgreSQL against one on SQLite. Run as `python benchmarks/shared_store.py`.

The server is on loopback, and writes to disk at each commit, as it does by default.
"""

import itertools
import json
import sys
import tempfile
from collections.abc import Callable
from datetime import date, datetime, timedelta
from pathlib import Path

import polars as pl
from timing import heading, python, race, show

import fieldhealth as fh

sys.path.append(str(Path(__file__).parent.parent))
from tests.servers import Postgres, postgres_programs
from tests.store.servers import Relay

ROUNDS, HISTORY = 5, 30
DAYS, FIRST = HISTORY + 2 * ROUNDS + 10, datetime(2026, 1, 1)
MONITORS = [
    {"test": "null", "column": "amount"},
    {"test": "unique", "column": "id"},
    {"test": "max", "column": "amount", "max": 1_000},
    {"test": "volume", "auto": True},
    {"test": "average", "column": "amount", "auto": True},
]
# The tables, the rows of a day, the groups, and the groups that fail on each day.
CASES = {
    "1 table": (1, 100_000, 0, 0),
    "1,000 groups": (1, 100_000, 1_000, 0),
    "20,000 groups": (1, 100_000, 20_000, 0),
    "1,000 failing groups": (1, 100_000, 1_000, 1_000),
    "30 small tables": (30, 1_000, 0, 0),
}


def write_data(file: Path, rows: int, groups: int, failing: int) -> None:
    row = pl.int_range(rows * DAYS)
    group = row % max(groups, 1)
    amount = pl.when((row % rows >= failing) | (row // rows < HISTORY)).then(row.hash() % 1_000)
    columns = {"id": row, "ts": FIRST + pl.duration(days=row // rows), "g": group, "amount": amount}
    pl.select(**columns).write_parquet(file, row_group_size=rows)


def runs(folder: Path, store: str, tables: int, groups: int) -> tuple[Callable[[], object], Callable[[], object]]:
    """Each call scans the next day: the first in this process, and the second as a command."""
    monitors = [monitor | ({"group_by": "g"} if groups else {}) for monitor in MONITORS]
    table = {"source": "../t.parquet", "timestamp": "ts", "schedule": "daily", "monitors": monitors}
    settings = {"name": "shop", "store": store, "tables": {f"t{number}": table for number in range(tables)}}
    folder.mkdir()
    (file := folder / "fieldhealth.yaml").write_text(json.dumps(settings))
    days = (date(2026, 1, 1) + timedelta(HISTORY + number) for number in itertools.count())

    def command() -> None:
        python("-m", "fieldhealth", "run", "-c", file, "--at", next(days))()

    return lambda: fh.Project.load(file).run(at=next(days)), command


def agree(ours: fh.Report, theirs: fh.Report) -> None:
    assert [result.status for result in ours] == [result.status for result in theirs]


if __name__ == "__main__":
    with Postgres(postgres_programs()) as server:
        server._call("pg_ctl", "restart", "-o", f"-p {server.port} -h 127.0.0.1 -k ''", "-l", "log")
        heading(sides=("server", "file"))
        for number, (case, (tables, rows, groups, failing)) in enumerate(CASES.items()):
            with tempfile.TemporaryDirectory() as name, Relay(server) as relay:
                write_data(Path(name, "t.parquet"), rows, groups, failing)
                on_server = runs(Path(name, "server"), f"{server.url}?schema=s{number}", tables, groups)
                in_file = runs(Path(name, "file"), "store.db", tables, groups)
                show(f"{case}, in Python", *race(on_server[0], in_file[0], ROUNDS, agree), target=1 / 1.5)
                show(f"{case}, the command", *race(on_server[1], in_file[1], ROUNDS), target=1 / 1.5)
                counted, _ = runs(Path(name, "counted"), f"{relay.url}&schema=c{number}", tables, groups)
                print(f"{'':<4}{[relay.round_trips(counted) for _ in range(3)][-1]} round trips")
