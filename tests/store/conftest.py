import itertools
import sqlite3
from contextlib import closing

import psycopg
import pytest

import fieldhealth as fh
from fieldhealth.store.schema import column_types
from tests.store.servers import pgbouncer

DEFAULT_FILE = ".fieldhealth/store.db"
_schemas = itertools.count()


def only_on(*back_ends):
    return pytest.mark.parametrize("location", back_ends, indirect=True)


def new_schema(url):
    return f"{url}{'&' if '?' in url else '?'}schema=store_{next(_schemas)}"


@pytest.fixture(scope="session")
def pooler(postgres):
    with pgbouncer(postgres, pool_size=1) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request):
    """That of a store which does not exist yet, on each back end in turn."""
    if request.param == "sqlite":
        return DEFAULT_FILE
    get = request.getfixturevalue
    return new_schema(get("pooler") if request.param == "pgbouncer" else get("postgres").url)


@pytest.fixture
def table(table, location):
    if location != DEFAULT_FILE:
        table.top |= {"name": "shop", "store": location}
    return table


def execute(location, statement):
    """Run a statement on the store's own tables, behind its back."""
    url, _, schema = str(location).partition("?schema=")
    with closing(psycopg.connect(url) if schema else sqlite3.connect(location)) as connection, connection:
        if schema:
            connection.execute(f"SET LOCAL search_path = {schema}")
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def dump(location):
    """Every row of every table, with the type of each value. PostgreSQL gives true where SQLite gives 1."""
    backend, found = fh.Store(location).backend, {}
    with backend.transaction("read", {}) as db:
        for table, columns in {**column_types(), backend.last_ids_table: ("name", "seq")}.items():
            rows = db.tuples(f"""SELECT "{'", "'.join(columns)}" FROM {table}""")
            spelled = [repr([int(it) if isinstance(it, bool) else it for it in row]) for row in rows]
            found["last ids" if table == backend.last_ids_table else table] = sorted(spelled)
    return found
