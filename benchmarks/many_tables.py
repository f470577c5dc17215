"""Time a project of many small tables with 10 monitors each, beside a hand-written loop of one query a table.

Run as `python benchmarks/many_tables.py`. Each side is a command of its own. PostgreSQL's server is the one that the
tests start.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

import duckdb
import psycopg

from fieldhealth.sql.sandbox import OFFLINE

sys.path.append(str(Path(__file__).parent.parent))
from timing import heading, python, seconds_of, show

from tests import servers

PROJECT = """\
defaults: {timestamp: created_at, schedule: daily}
discover:
  - source: %s
    monitors:
      - {test: null, each: "*id"}
      - {test: unique, column: id}
      - {test: regex, column: sku, pattern: 'SKU-[0-9]+'}
      - {test: volume, min: 1}
      - {test: min, each: [amount, quantity], min: 0}
      - {test: average, each: [amount, quantity], max: 1000}
"""
DAYS, ROWS_A_DAY = 20, 50
FIRST_DAY = date.today() - timedelta(DAYS + 10)  # So the newest windows have been missed.
ROWS = f"""SELECT i AS id, i % 97 AS customer_id, i % 13 AS shop_id, 'SKU-' || i AS sku, i % 7 + 1 AS quantity,
                  CAST(i % 500 AS DOUBLE PRECISION) + {{table}} % 100 AS amount,
                  TIMESTAMP '{FIRST_DAY}' + i * INTERVAL '{86_400 // ROWS_A_DAY} seconds' AS created_at
           FROM generate_series(0, {DAYS * ROWS_A_DAY - 1}) AS series(i)"""


def make(engine: str, tables: int, url: str = "") -> str:
    """Write the tables, and return the source that discovers them."""
    selects = {f"t{number:05}": ROWS.format(table=number) for number in range(tables)}
    if engine == "PostgreSQL":
        with psycopg.connect(url, autocommit=True) as server:
            for name, select in selects.items():
                server.execute(f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} AS {select}")
        return json.dumps({"url": url})
    Path("lake").mkdir()
    with duckdb.connect("shop.duckdb", config=OFFLINE) as database:
        database.execute("BEGIN")
        for name, select in selects.items():
            into_file = f"COPY ({select}) TO 'lake/{name}.parquet'"
            database.execute(into_file if engine == "Parquet" else f"CREATE TABLE {name} AS {select}")
        database.execute("COMMIT")
    return "lake/*" if engine == "Parquet" else "shop.duckdb"


def command(*arguments: object) -> Callable[[], None]:
    return python("-m", "fieldhealth", *arguments, "-c", Path("fieldhealth.yaml").absolute())


def run_and_loop(engine: str, tables: int, rounds: int, url: str) -> tuple[float, float, float]:
    """Time a run, the loop, and the loop when it also stores its numbers. The first day does not count."""
    Path("fieldhealth.yaml").write_text(PROJECT % make(engine, tables, url))
    times = []
    for day in (FIRST_DAY + timedelta(number) for number in range(rounds + 1)):
        loop = ("plain_many_tables.py", engine, url or Path.cwd(), day)
        calls = command("run", "--at", day + timedelta(1)), python(*loop), python(*loop, Path("plain.db").absolute())
        times.append(list(map(seconds_of, calls)))
    agree(tables, rounds + 1)
    ours, plain, storing = map(statistics.median, zip(*times[1:], strict=True))
    return ours, plain, storing


def agree(tables: int, days: int) -> None:
    import sqlite3

    import fieldhealth as fh

    ours = sorted((row["table"], round(row["value"], 6)) for row in fh.Project.load().store.history())
    theirs = sorted(sqlite3.connect("plain.db").execute("SELECT name, round(value, 6) FROM results"))
    assert ours == theirs and len(ours) == 10 * tables * days


def cases(engine: str, tables: int, rounds: int, url: str = "") -> None:
    with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
        os.chdir(few)
        tenth, _, _ = run_and_loop(engine, tables // 10, rounds, url)
        os.chdir(many)
        ours, plain, storing = run_and_loop(engine, tables, rounds, url)
        show(f"{engine}: run", ours, plain, 1 / 1.5)
        show("  beside a loop that stores", ours, storing)
        show("  beside a tenth of the tables", ours, tenth, 1 / 12)
        load = python("-c", f"import fieldhealth; fieldhealth.Project.load({many!r})")
        others = {"loading": load, "monitors": command("monitors"), "incidents": command("incidents", "list")}
        for name, call in others.items():
            show(f"  {name} beside the run", statistics.median(seconds_of(call) for _ in range(rounds)), ours, 10)
        os.chdir(Path(many).parent)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("engines", nargs="*", default=["DuckDB", "Parquet", "PostgreSQL"])
    parser.add_argument("--tables", type=int, default=1_000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    heading(sides=("ours", "other"))
    for chosen in given.engines:
        if chosen == "PostgreSQL":
            with servers.Postgres(servers.postgres_programs()) as postgres:
                cases(chosen, given.tables, given.rounds, postgres.url)
        else:
            cases(chosen, given.tables, given.rounds)
