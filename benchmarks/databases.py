"""Time the reference monitors on each database, beside one hand-written statement for the same numbers.

Run as `python benchmarks/databases.py`. The servers are those that the tests start.
"""

import argparse
import io
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import duckdb
import polars as pl
import psycopg

import fieldhealth as fh
from fieldhealth.sql import OFFLINE

sys.path.append(str(Path(__file__).parent.parent))
from speed import race, show
from workload import BY_HAND, MONITORS, orders

from tests import servers

MATCHES = {"duckdb": "regexp_matches({}, '{}')", "postgres": "{} ~ '{}'", "spark": "{} RLIKE '{}'"}
GOAL = 1 / 1.2


def statement(engine: str, by: str | None, distinct: bool) -> tuple[str, list[str]]:
    numbers = {by: by} if by else {}
    for name in ("order_id", "order_uuid", "customer_id", "email", "city", "amount"):
        numbers[f"null:{name}"] = f"count(*) - count({name})"
    for name in ("order_id", "order_uuid") * distinct:
        numbers[f"unique:{name}"] = f"count({name}) - count(DISTINCT {name})"
    for name in ("status", "customer_id") * distinct:
        numbers[f"cardinality:{name}"] = f"count(DISTINCT {name})"
    for name in ("amount", "quantity"):
        numbers |= {f"average:{name}": f"avg({name})", f"min:{name}": f"min({name})", f"max:{name}": f"max({name})"}
    for name in ("city", "sku"):
        numbers |= {f"{end}_length:{name}": f"{end}(length({name}))" for end in ("min", "max")}
    for title, (name, pattern) in BY_HAND.items():
        text = pattern.replace("\\", "\\\\").replace("'", "\\'") if engine == "spark" else pattern.replace("'", "''")
        numbers[title] = f"count(CASE WHEN NOT {MATCHES[engine].format(name, text)} THEN 1 END)"
    return f"SELECT {', '.join(numbers.values())} FROM orders {f'GROUP BY {by}' if by else ''}", list(numbers)


def cases(engine: str, source: str, fetch: Callable[[str], list], rounds: int) -> None:
    for name, by, distinct in (
        ("", None, True),
        (", no distinct counts", None, False),
        (" by store_id", "store_id", True),
    ):
        os.environ.update(SOURCE=source, GROUP_BY=by or "none", TIMESTAMP="none", SCHEDULE="external")
        project = fh.Project.load(MONITORS, store=Path(tempfile.mkdtemp(dir="."), "store.db"))
        query, names = statement(engine, by, distinct)
        chosen = [it.title for it in project.tables["orders"] if distinct or it.test not in ("unique", "cardinality")]

        def ours(project: fh.Project = project, chosen: list[str] = chosen) -> fh.Report:
            return project.run(monitor=chosen)

        def theirs(query: str = query, names: list[str] = names) -> pl.DataFrame:
            return pl.DataFrame([list(map(float, row)) for row in fetch(query)], names, orient="row")

        show(engine + name, *race(ours, theirs, rounds), GOAL)


def on_duckdb(frame: pl.DataFrame, rounds: int) -> None:
    def fetch(query: str) -> list:
        with duckdb.connect("shop.duckdb", read_only=True, config=OFFLINE) as connection:
            return connection.execute(query).fetchall()

    servers.to_duckdb_file(frame, "orders")
    cases("duckdb", str(Path("shop.duckdb").absolute()), fetch, rounds)


def on_postgres(frame: pl.DataFrame, rounds: int) -> None:
    with servers.Postgres(servers.postgres_programs()) as server:
        server.put(frame.clear(), "orders")
        with psycopg.connect(server.url) as connection, connection.cursor().copy("COPY orders FROM STDIN CSV") as copy:
            for part in frame.iter_slices(100_000):
                part.write_csv(text := io.BytesIO(), include_header=False)
                copy.write(text.getvalue())
        server.execute("VACUUM ANALYZE orders")
        cases("postgres", server.url, server.execute, rounds)


def on_spark(frame: pl.DataFrame, rounds: int) -> None:
    with servers.Spark(megabytes=3_072) as cluster:
        from pyspark.sql.connect.session import SparkSession

        cluster.put(frame, "orders")
        client = SparkSession(cluster.url)
        cases("spark", cluster.url, lambda query: client.sql(query).collect(), rounds)


if __name__ == "__main__":
    engines = {"duckdb": (on_duckdb, 10), "postgres": (on_postgres, 2), "spark": (on_spark, 5)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", default=list(engines))
    parser.add_argument("--rows", type=int, help="by default 10, 2 and 5 million")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{'seconds':<34}{'ours':>8}{'plain':>8}  {'ratio':<16}target")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for engine in options.engines:
            run, millions = engines[engine]
            run(orders(options.rows or millions * 1_000_000), options.rounds)
