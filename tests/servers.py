"""Throw-away databases on loopback, and a way to put a Polars frame into each."""

import glob
import itertools
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import psycopg
import pymysql
import pytest
import requests

import fieldhealth as fh
from fieldhealth.sql import dialects, sandbox

PASSWORD = "s3cr3t-pa55"
_numbers = itertools.count()


def missing(what, package):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing: apt-get install {package}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Postgres:
    def __init__(self, programs):
        self.programs, self.port, self.folder = Path(programs), free_port(), Path(tempfile.mkdtemp())
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.folder, self.user)

    def __enter__(self):
        self._call("initdb", "-U", "tester", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "--no-sync")
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync=off -c timezone=Asia/Tokyo"
        self._call("pg_ctl", "start", "-o", options, "-l", "log")
        return self

    def __exit__(self, *error):
        self._call("pg_ctl", "stop", "-m", "immediate")
        shutil.rmtree(self.folder)

    def _call(self, program, *arguments):
        command = [self.programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)

    def execute(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def put(self, frame, name):
        kinds = {pl.Float64: "float8", pl.Float32: "real", pl.Boolean: "bool", pl.Date: "date", pl.Binary: "bytea"}
        kinds |= {pl.Int64: "int8", pl.Int32: "int4", pl.Int8: "int2", pl.UInt8: "int2", pl.Null: "int4"}
        kinds |= {pl.Duration: "interval", pl.List: "int8[]"}

        def kind(dtype):
            if dtype == pl.Datetime:
                return "timestamptz" if dtype.time_zone else "timestamp"
            return kinds.get(type(dtype), "numeric" if dtype.is_numeric() else "text")

        with psycopg.connect(self.url) as connection:
            connection.execute(_create(frame, name, kind).encode())
            with connection.cursor().copy(f"COPY {sandbox.identifier(name)} FROM STDIN".encode()) as copy:
                for row in frame.iter_rows():
                    copy.write_row(row)
        return {"url": self.url, "table": name}


def postgres_programs():
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
    return found[-1] and Path(found[-1]).parent


@pytest.fixture(scope="session")
def postgres():
    with Postgres(postgres_programs() or missing("PostgreSQL", "postgresql")) as server:
        yield server


class _KilledAfterwards:
    """A server with a `process` and a `folder`, of which nothing is kept."""

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)


class MariaDb(_KilledAfterwards):
    """It has Debian's defaults, so its text ignores case and trailing spaces, and it has no time zone tables."""

    def __init__(self, *options):
        self.port, self.folder, self.options = free_port(), Path(tempfile.mkdtemp()), options
        self.url = f"mysql://tester:{PASSWORD}@127.0.0.1:{self.port}/shop"

    def __enter__(self):
        common = ["--no-defaults", f"--datadir={self.folder}/data", "--innodb-log-file-size=16M"]
        common += [f"--tmpdir={self.folder}"]  # A server that starts deletes the temporary tables in that folder.
        common += ["--user=root"] * (os.geteuid() == 0)
        subprocess.run(["mariadb-install-db", *common, "--skip-test-db"], check=True, capture_output=True)
        (self.folder / "start.sql").write_text(f"""CREATE DATABASE shop;
            CREATE USER tester IDENTIFIED BY '{PASSWORD}';
            GRANT ALL ON *.* TO tester WITH GRANT OPTION;
        """)
        options = [f"--port={self.port}", "--bind-address=127.0.0.1", "--skip-name-resolve", *self.options]
        options += [f"--socket={self.folder}/socket", f"--init-file={self.folder}/start.sql"]
        options += ["--character-set-server=utf8mb4", "--default-time-zone=+09:00"]
        options += ["--innodb-flush-log-at-trx-commit=0", "--debug-no-sync", f"--log-error={self.folder}/log"]
        self.process = subprocess.Popen([mariadb_program(), *common, *options], stderr=subprocess.DEVNULL)
        wait_for(self.process, lambda: self.execute("SELECT 1"), pymysql.OperationalError)
        return self

    def connect(self, **options):
        login = {"host": "127.0.0.1", "port": self.port, "user": "tester", "password": PASSWORD, "database": "shop"}
        session = {"sql_mode": "ANSI_QUOTES,ALLOW_INVALID_DATES", "init_command": "SET time_zone = '+00:00'"}
        flags = pymysql.constants.CLIENT.MULTI_STATEMENTS
        return pymysql.connect(**login, **session, **options, client_flag=flags, autocommit=True, ssl_disabled=True)

    def execute(self, statements):
        """Return the rows of the last statement."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(statements)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
            return list(rows)

    def put(self, frame, name):
        kinds = {pl.Float64: "double", pl.Float32: "float", pl.Boolean: "bit(1)", pl.Date: "date", pl.Binary: "blob"}
        kinds |= {pl.UInt64: "bigint unsigned", pl.UInt8: "tinyint unsigned", pl.Int32: "int", pl.Null: "int"}
        kinds |= {pl.Int128: "decimal(65,0)", pl.Time: "time(6)"}

        def kind(dtype):
            if dtype == pl.Datetime:
                return "timestamp(6) NULL" if dtype.time_zone else "datetime(6)"
            if dtype.is_decimal():
                return f"decimal(65,{dtype.scale})"
            return kinds.get(type(dtype), "bigint" if dtype.is_integer() else "text")

        def stored(value):
            if isinstance(value, datetime) and value.tzinfo:
                return value.astimezone(UTC)
            return None if value != value else value  # It has no NaN.

        self.execute(_create(frame, name, kind))
        with self.connect() as connection, connection.cursor() as cursor:
            insert = f"INSERT INTO {sandbox.identifier(name)} VALUES ({', '.join(['%s'] * frame.width)})"
            cursor.executemany(insert, [[*map(stored, row)] for row in frame.iter_rows()])
        return {"url": self.url, "table": name}


def mariadb_program():
    return shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")


@pytest.fixture(scope="session")
def mariadb():
    if not mariadb_program():
        missing("MariaDB", "mariadb-server")
    with MariaDb() as server:
        yield server


WAREHOUSES_PYTHON = Path(__file__).parent.parent / ".venv/warehouses/bin/python"


def need_warehouses():
    if not WAREHOUSES_PYTHON.exists():
        message = "chdb and fakesnow are missing: make .venv/warehouses/installed"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)


class ClickHouse(_KilledAfterwards):
    """The real engine, in a process of its own. A column can hold null only if its frame has one there."""

    def __init__(self):
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp())
        self.url = f"clickhouse://tester:{PASSWORD}@127.0.0.1:{self.port}/shop"

    def __enter__(self):
        script = Path(__file__).with_name("clickhouse_server.py")
        command = [WAREHOUSES_PYTHON, "-I", script, str(self.port), self.folder / "data", PASSWORD]
        self.process = subprocess.Popen(command, env=os.environ | {"TZ": "Asia/Tokyo"})
        wait_for(self.process, lambda: self.execute("SELECT 1"), requests.ConnectionError)
        return self

    def execute(self, statements):
        """Return the last statement's rows as text."""
        address = f"http://127.0.0.1:{self.port}/?database=shop"
        answer = requests.post(address, statements.encode(), auth=("tester", PASSWORD))
        assert answer.ok, answer.text
        return [line.split("\t") for line in answer.content.decode().splitlines()]

    def put(self, frame, name, order="tuple()"):
        def kind(dtype):
            if dtype == pl.Datetime:
                return f"DateTime64({9 if dtype.time_unit == 'ns' else 6}, 'UTC')"
            if dtype.is_decimal():
                return f"Decimal({dtype.precision}, {dtype.scale})"
            if dtype == pl.List:
                return f"Array({kind(dtype.inner)})"
            kinds = {pl.Boolean: "Bool", pl.Date: "Date32", pl.Null: "Int32"}
            return kinds.get(type(dtype), str(dtype) if dtype.is_numeric() else "String")

        def declared(values):
            own = f"Nullable({kind(values.dtype)})" if values.has_nulls() and values.dtype != pl.List else None
            own = own or kind(values.dtype)
            return f"{quoted(values.name)} {f'LowCardinality({own})' if values.dtype == pl.Categorical else own}"

        def quoted(name):
            return sandbox.identifier(name.replace("\\", "\\\\"))

        path = self.folder / f"{next(_numbers)}.parquet"
        as_text = pl.col(pl.Int128, pl.Categorical, pl.Enum, pl.Time).cast(pl.String)
        sent = frame.with_columns(as_text, pl.col(pl.Null).cast(pl.Int32))
        pl.DataFrame({f"c{at}": values for at, values in enumerate(sent)}).write_parquet(path)
        columns = ", ".join(map(declared, frame))
        self.execute(f"""
            CREATE OR REPLACE TABLE {quoted(name)} ({columns}) ENGINE MergeTree ORDER BY {order};
            INSERT INTO {quoted(name)} SELECT * FROM file('{path}')
            SETTINGS use_structure_from_insertion_table_in_table_functions = 0""")
        return {"url": self.url, "table": name}


@pytest.fixture(scope="session")
def clickhouse():
    need_warehouses()
    with ClickHouse() as server:
        yield server


class Snowflake(_KilledAfterwards):
    """An emulator, in an environment of its own. The URL has dummy credentials, and leads to loopback."""

    def __init__(self):
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp())
        self.url = f"snowflake://tester:{PASSWORD}@dummy/shop/main?host=127.0.0.1&port={self.port}&protocol=http"

    def __enter__(self):
        script = Path(__file__).with_name("snowflake_server.py")
        command = [WAREHOUSES_PYTHON, "-I", "-Wignore", script, str(self.port), self.folder / "log"]
        self.process = subprocess.Popen(command, cwd=self.folder)
        wait_for(self.process, lambda: socket.create_connection(("127.0.0.1", self.port)).close(), OSError)
        return self

    def execute(self, statement):
        with closing(dialects.for_scheme("snowflake").database_class()(self.url)._connect()) as connection:
            return connection.cursor().execute(statement).fetchall()

    def requests(self):
        return [json.loads(line) for line in (self.folder / "log").read_text().splitlines()]

    def put(self, frame, name):
        """The names are quoted, so they keep their case."""
        path = self.folder / f"{next(_numbers)}.parquet"
        frame.with_columns(
            pl.selectors.integer().cast(pl.Decimal(38, 0)),
            pl.selectors.datetime().dt.cast_time_unit("us"),
            pl.col(pl.Float32).cast(pl.String).cast(pl.Float64),
            pl.col(pl.Null).cast(pl.Int32),
            pl.col(pl.Categorical, pl.Enum).cast(pl.String),
        ).write_parquet(path)
        self.execute(f"CREATE OR REPLACE TABLE {sandbox.identifier(name)} AS SELECT * FROM READ_PARQUET('{path}')")
        return {"url": self.url, "table": name}


@pytest.fixture(scope="session")
def snowflake():
    need_warehouses()
    with Snowflake() as server:
        yield server


def wait_for(process, ask, refusal):
    """Wait until a server that is starting answers."""
    deadline = time.monotonic() + 120
    while True:
        try:
            return ask()
        except refusal:
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                raise
            time.sleep(0.1)


class Spark:
    """Two executor processes, and a Spark Connect server."""

    def __init__(self, megabytes=1024):
        self.port, self.folder, self.megabytes = free_port(), Path(tempfile.mkdtemp()), megabytes
        self.url = f"sc://127.0.0.1:{self.port}"

    def __enter__(self):
        with warnings.catch_warnings(action="ignore"):
            import pyspark.sql.connect.session
            import pyspark.testing.utils
        home = self.folder / "home"  # Its workers write there.
        home.mkdir()
        for part in ("bin", "jars"):
            (home / part).symlink_to(Path(pyspark.__path__[0], part))
        (home / "RELEASE").touch()
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="127.0.0.1", SPARK_HOME=str(home))
        is_spark_3 = pyspark.__version__.startswith("3")  # Its package has no Connect server.
        os.environ.update(SPARK_SCALA_VERSION="2.12" if is_spark_3 else "2.13", PYSPARK_PYTHON=sys.executable)
        settings = {
            "plugins": "" if is_spark_3 else "org.apache.spark.sql.connect.SparkConnectPlugin",
            "connect.grpc.binding.address": "127.0.0.1",
            "connect.grpc.binding.port": self.port,
            "driver.host": "127.0.0.1",
            "executor.memory": f"{self.megabytes}m",
            "ui.enabled": False,
            "ui.showConsoleProgress": False,
            "log.level": "OFF",
            "sql.shuffle.partitions": 2,
            "sql.session.timeZone": "America/New_York",
            "sql.warehouse.dir": self.folder / "warehouse",
        }
        builder = pyspark.sql.SparkSession.builder.master(f"local-cluster[2,1,{self.megabytes}]")
        self.session = builder.config(map={f"spark.{key}": it for key, it in settings.items()}).getOrCreate()
        return self

    def __exit__(self, *error):
        self.session.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def frame(self, frame):
        path = str(self.folder / f"{next(_numbers)}.parquet")
        frame.with_columns(
            pl.selectors.datetime().dt.cast_time_unit("us"),
            pl.col(pl.Null).cast(pl.Int32),
            pl.col(pl.Categorical, pl.Enum).cast(pl.String),
        ).write_parquet(path)
        return self.session.read.parquet(path)

    def put(self, frame, name):
        self.session.sql(f"DROP TABLE IF EXISTS `{name}`")
        self.frame(frame).write.saveAsTable(f"`{name}`")
        return {"url": self.url, "table": name}


@pytest.fixture(scope="session")
def spark():
    if not shutil.which("java"):
        missing("Java", "default-jre-headless")
    with Spark() as cluster:
        yield cluster


def to_duckdb(frame, name, connection):
    sandbox.register(connection, {"given": frame})
    connection.execute(f"CREATE OR REPLACE TABLE {sandbox.identifier(name)} AS FROM given; DROP VIEW given")
    return connection.table(sandbox.identifier(name))


def to_duckdb_file(frame, name):
    with duckdb.connect("shop.duckdb", config=sandbox.OFFLINE) as connection:
        to_duckdb(frame, name, connection)
    return {"path": "shop.duckdb", "table": name}


def to_sqlite(frame, name):
    def stored(value):
        if isinstance(value, date):
            return str(value)
        return float(value) if isinstance(value, Decimal) else value

    with closing(sqlite3.connect("shop.db")) as connection, connection:
        connection.executescript(_create(frame, name, lambda dtype: "BOOLEAN" if dtype == pl.Boolean else ""))
        rows = ([*map(stored, row)] for row in frame.iter_rows())
        connection.executemany(f"INSERT INTO {sandbox.identifier(name)} VALUES ({', '.join('?' * frame.width)})", rows)
    return {"url": "sqlite:///shop.db", "table": name}


def _create(frame, name, kind):
    columns = ", ".join(f"{sandbox.identifier(column)} {kind(dtype)}" for column, dtype in frame.schema.items())
    return f"DROP TABLE IF EXISTS {sandbox.identifier(name)}; CREATE TABLE {sandbox.identifier(name)} ({columns})"


@pytest.fixture(params=["duckdb", "sqlite", "postgres", "mariadb", "clickhouse", "snowflake", "spark"])
def put(request):
    """Puts a frame into each database in turn, and gives its source as a project file has it."""
    own = {"duckdb": to_duckdb_file, "sqlite": to_sqlite}.get(request.param)
    into = own or request.getfixturevalue(request.param).put
    return lambda data, name="t": into(pl.DataFrame(data), name)


def door(request):
    """Return a function that puts a frame into the parameter's database, and returns what fh.scan takes for it."""
    if request.param == "spark":
        return lambda frame, name: request.getfixturevalue("spark").frame(frame)
    if request.param == "duckdb":
        connection = duckdb.connect(config=sandbox.OFFLINE)
        request.addfinalizer(connection.close)
        return lambda frame, name: to_duckdb(frame, name, connection)
    into = to_sqlite if request.param == "sqlite" else request.getfixturevalue(request.param).put
    return lambda frame, name: fh.Source(**into(frame, name))
