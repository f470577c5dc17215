"""Time the reference monitors on each database, beside one hand-written statement for the same numbers.

Run as `python benchmarks/databases.py`. The servers are those that the tests start.
"""

import argparse
import io
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import clickhouse_connect
import duckdb
import polars as pl
import psycopg
import pymysql

from fieldhealth.sql.sandbox import OFFLINE

sys.path.append(str(Path(__file__).parent.parent))
from plain import REFERENCE, statement
from timing import heading, race, show
from workload import agree, orders, project, reference_monitors

from tests import servers

GOAL = 1 / 1.2
DISTINCT = ("unique", "cardinality")


def cases(engine: str, source: str, fetch: Callable[[str], list], rounds: int) -> None:
    def case(name: str, by: str | None, without: tuple[str, ...]) -> None:
        loaded = project(source, [it for it in reference_monitors() if it["test"] not in without], group_by=by)
        numbers = [it for it in REFERENCE if not it.startswith(without)]

        def theirs() -> pl.DataFrame:
            rows = [list(map(float, row)) for row in fetch(statement(engine, by, numbers))]
            return pl.DataFrame(rows, [*filter(None, [by]), *numbers], orient="row")

        show(engine + name, *race(loaded.run, theirs, rounds, agree), GOAL)

    case("", None, ())
    case(", no distinct counts", None, DISTINCT)
    case(" by store_id", "store_id", ())


def on_duckdb(frame: pl.DataFrame, rounds: int) -> None:
    def fetch(query: str) -> list:
        with duckdb.connect("shop.duckdb", read_only=True, config=OFFLINE) as connection:
            return connection.execute(query).fetchall()

    servers.to_duckdb_file(frame, "orders")
    cases("duckdb", str(Path("shop.duckdb").absolute()), fetch, rounds)


def load_into(server: servers.Postgres, frame: pl.DataFrame, name: str) -> None:
    server.put(frame.clear(), name)
    with psycopg.connect(server.url) as connection, connection.cursor().copy(f"COPY {name} FROM STDIN CSV") as copy:
        for part in frame.iter_slices(100_000):
            part.write_csv(text := io.BytesIO(), include_header=False)
            copy.write(text.getvalue())
    server.execute(f"VACUUM ANALYZE {name}")


def on_postgres(frame: pl.DataFrame, rounds: int) -> None:
    with servers.Postgres(servers.postgres_programs()) as server:
        load_into(server, frame, "orders")
        cases("postgres", server.url, server.execute, rounds)


def on_mariadb(frame: pl.DataFrame, rounds: int) -> None:
    def fetch(query: str) -> list:
        """Like a run, it connects with the driver's defaults, under which TLS is prepared and preferred."""
        login = {"host": "127.0.0.1", "port": server.port, "user": "tester", "password": servers.PASSWORD}
        with pymysql.connect(**login, database="shop") as connection, connection.cursor() as cursor:
            cursor.execute(query)
            return list(cursor.fetchall())

    with servers.MariaDb("--innodb-buffer-pool-size=1G") as server:
        server.put(frame.clear(), "orders")
        texts = (f'MODIFY "{name}" varchar(64) COLLATE utf8mb4_bin' for name in frame.select(pl.col(pl.String)).columns)
        frame.write_csv(path := server.folder / "orders.csv", include_header=False, null_value="NULL")
        server.execute(f"""ALTER TABLE orders {", ".join(texts)};
            LOAD DATA INFILE '{path}' INTO TABLE orders FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '"'""")
        cases("mariadb", server.url, fetch, rounds)


def on_clickhouse(frame: pl.DataFrame, rounds: int) -> None:
    def fetch(query: str) -> list:
        with closing(clickhouse_connect.get_client(dsn=server.url)) as client:
            return client.query(query).result_rows

    with servers.ClickHouse() as server:
        server.put(frame, "orders", order="order_id")
        server.execute("OPTIMIZE TABLE orders FINAL")
        cases("clickhouse", server.url, fetch, rounds)


def on_snowflake(frame: pl.DataFrame, rounds: int) -> None:
    """This times an emulator on DuckDB, which says little about Snowflake."""
    with servers.Snowflake() as server:
        server.put(frame, "ORDERS")
        cases("snowflake", server.url, server.execute, rounds)


def on_spark(frame: pl.DataFrame, rounds: int) -> None:
    with servers.Spark(megabytes=3_072) as cluster:
        from pyspark.sql.connect.session import SparkSession

        cluster.put(frame, "orders")
        client = SparkSession(cluster.url)
        cases("spark", cluster.url, lambda query: client.sql(query).collect(), rounds)
        client.stop()  # Else it would look for the server for minutes after that has gone.


if __name__ == "__main__":
    engines = {"duckdb": (on_duckdb, 10), "postgres": (on_postgres, 2), "spark": (on_spark, 5)}
    engines |= {"mariadb": (on_mariadb, 0.5), "clickhouse": (on_clickhouse, 5), "snowflake": (on_snowflake, 2)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", default=list(engines))
    parser.add_argument("--rows", type=int, help="by default from half a million to 10 million")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    heading()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for engine in options.engines:
            run, millions = engines[engine]
            run(orders(options.rows or int(millions * 1_000_000)), options.rounds)
