"""The registry of dialects, which is the only package that names a database.

A dialect is one file with a subclass of `base.Database`. Its entry here only says how to recognise its sources,
because every scan asks whether its source is a database, and must not wait for SQLGlot or a driver to find out.
"""

import re
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fieldhealth.core.errors import Code, ConfigError

if TYPE_CHECKING:
    from fieldhealth.sql.dialects.base import Database, DatabaseTable

HEADER_BYTES = 64


@dataclass(frozen=True)
class Dialect:
    """A kind of database, and the sources that belong to it."""

    database: "type[Database] | str"  # The class, or "module:Class" to import it only when it is used.
    schemes: tuple[str, ...]  # In lower case, without ://.
    file_endings: tuple[str, ...] = ()
    file_header: bytes | None = None  # A regular expression for the first bytes of its files.
    object_types: tuple[str, ...] = ()  # Its connections and frames that fh.scan accepts, as "module:Class".

    def database_class(self) -> "type[Database]":
        if not isinstance(self.database, str):
            return self.database
        module, _, name = self.database.partition(":")
        return cast("type[Database]", getattr(import_module(module), name))


_dialects = [
    Dialect(
        "fieldhealth.sql.dialects.duckdb:DuckDb",
        schemes=("duckdb",),
        file_endings=(".duckdb", ".ddb"),
        file_header=rb"(?s).{8}DUCK",
        object_types=("duckdb:DuckDBPyConnection", "duckdb:DuckDBPyRelation"),
    ),
    Dialect("fieldhealth.sql.dialects.postgres:Postgres", schemes=("postgresql", "postgres")),
    Dialect("fieldhealth.sql.dialects.mysql:MySql", schemes=("mysql", "mariadb")),
    Dialect("fieldhealth.sql.dialects.spark:Spark", schemes=("sc",), object_types=("pyspark.sql:DataFrame",)),
    Dialect(
        "fieldhealth.sql.dialects.sqlite:Sqlite",
        schemes=("sqlite",),
        file_endings=(".sqlite", ".sqlite3", ".db"),
        file_header=b"SQLite",
    ),
    Dialect("fieldhealth.sql.dialects.clickhouse:ClickHouse", schemes=("clickhouse", "clickhouses")),
    Dialect("fieldhealth.sql.dialects.snowflake:Snowflake", schemes=("snowflake",)),
]
_registered_by: dict[Dialect, str] = {}  # The name of the module that added each dialect from outside.


def register_dialect(dialect: Dialect) -> None:
    """Add a dialect. Call it at the top level of a module, so that a worker process can repeat it by an import."""
    if taken := set(dialect.schemes) & set(schemes()):
        raise ConfigError.of(Code.CONFLICT, f"another dialect has the scheme {min(taken)}://", "Choose another one.")
    _dialects.append(dialect)
    _registered_by[dialect] = sys._getframe(1).f_globals.get("__name__", "")


def unregister_dialect(dialect: Dialect) -> None:
    """Undo `register_dialect`, as a test must."""
    del _registered_by[dialect]
    _dialects.remove(dialect)


def plugin_modules() -> list[str]:
    """Return the names of the imported modules that have registered a dialect."""
    return [name for name in dict.fromkeys(_registered_by.values()) if name in sys.modules]


def registered() -> list[Dialect]:
    return list(_dialects)


def schemes() -> Collection[str]:
    """Return the URL schemes of all dialects, without ://."""
    return [scheme for dialect in _dialects for scheme in dialect.schemes]


def for_scheme(scheme: str) -> Dialect | None:
    return next((dialect for dialect in _dialects if scheme in dialect.schemes), None)


def for_file(file: Path, any_ending: bool) -> Dialect | None:
    """Recognise a database's file. Only one with a known ending is opened, unless `any_ending` is set."""
    by_ending = next((dialect for dialect in _dialects if file.suffix.lower() in dialect.file_endings), None)
    if by_ending or any_ending:
        # The header wins over the ending, because several databases call their files .db.
        with suppress(OSError), file.open("rb") as opened:
            header = opened.read(HEADER_BYTES)
            for dialect in filter(None, [by_ending, *_dialects]):
                if dialect.file_header and re.match(dialect.file_header, header):
                    return dialect
    return by_ending


def for_object(data: object) -> Dialect | None:
    """Recognise a connection or frame. None can exist before its library is imported, so nothing is imported here."""
    for dialect in _dialects:
        for object_type in dialect.object_types:
            module, _, name = object_type.partition(":")
            if isinstance(data, getattr(sys.modules.get(module), name, ())):
                return dialect
    return None
