"""Tables that stay in their database."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import polars as pl

from fieldhealth.core.errors import Code, Problem, SourceError, needs_extra
from fieldhealth.core.text import fold_name, quoted
from fieldhealth.sources.frames import is_a, read_polars
from fieldhealth.sources.request import ReadRequest
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import Table

if TYPE_CHECKING:
    from fieldhealth.sql.dialects import Database

_SCHEMES = {"postgresql": "postgres", "postgres": "postgres", "sc": "spark", "duckdb": "duckdb", "sqlite": "sqlite"}
_ENDINGS = {".duckdb": "duckdb", ".ddb": "duckdb", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".db": "sqlite"}


def dialect_of(data: Any, folder: Path) -> str | None:
    """Of the database that it is in, if it is in one."""
    if not isinstance(data, Source):
        if is_a(data, "duckdb", "DuckDBPyConnection", "DuckDBPyRelation"):
            return "duckdb"
        return "spark" if is_a(data, "pyspark.sql", "DataFrame") else None
    if data.url:
        if (scheme := data.url.partition("://")[0].partition("+")[0].lower()) not in _SCHEMES or "://" not in data.url:
            hint = (
                "Give the path of local files, or a URL that starts with postgresql://, sc://, duckdb:// or sqlite://."
            )
            raise SourceError.of(Code.FORMAT, "the source is a URL of a kind that cannot be read", hint)
        return _SCHEMES[scheme]
    named = _ENDINGS.get(Path(data.path).suffix.lower())
    if named or data.table:
        with suppress(OSError), _file(data, folder).open("rb") as file:  # Both are called .db.
            start = file.read(12)
            return "duckdb" if start.endswith(b"DUCK") else "sqlite" if start.startswith(b"SQLite") else named
    return named


def connect(data: Any, folder: Path) -> "Database":
    match dialect := dialect_of(data, folder):
        case "postgres":
            with needs_extra("postgres", "PostgreSQL"):
                from fieldhealth.sql.dialects.postgres import Postgres
            return Postgres(data.url)
        case "spark":
            from fieldhealth.sql.dialects.spark import Spark

            with needs_extra("spark", "Spark"):
                return Spark(data.url if isinstance(data, Source) else data)
    if isinstance(data, Source) and not os.path.isfile(data := _file(data, folder)):
        raise SourceError.of(Code.NO_SOURCE, f"no database at {data}", f"Paths start at {folder.resolve()}.")
    if dialect == "sqlite":
        from fieldhealth.sql.dialects.sqlite import Sqlite

        return Sqlite(data)
    from fieldhealth.sql.dialects.duckdb import DuckDb

    return DuckDb(data)


@contextmanager
def held_open(data: Any, folder: Path) -> Iterator[None]:
    """Opening a DuckDB file takes longer than most statements, but not while the process has it open already."""
    with ExitStack() as stack:
        with suppress(SourceError):  # The first statement will meet it again.
            if isinstance(data, Source) and dialect_of(data, folder) == "duckdb":
                from fieldhealth.sql.dialects.duckdb import opened

                stack.enter_context(opened(_file(data, folder)))
        yield


def read_database(name: str, data: Any, folder: Path, wanted: ReadRequest) -> Table:
    """Its columns and their types. Without `table`, the source is the table of that very name."""
    from fieldhealth.sql.dialects import DatabaseTable, Session, layer
    from fieldhealth.sql.dialects.syntax import column

    database, session = connect(data, folder), Session()
    source = database.find((data.table if isinstance(data, Source) else None) or name)
    if wanted.sql and (rows := database.endangered(source, wanted.names)) is not None:
        table = read_polars(name, rows, wanted)
        table.add_fields(wanted.hints)
        return table
    typed = None if wanted.names is None else set(map(fold_name, wanted.names))
    fields = database.fields(source, session, typed, wanted.types_only)
    names = [field.path[0] for field in fields]
    inner, tops = list[str](), {fold_name(name): name for name in names}
    for path in wanted.hints:
        top, *rest = path.split(".")
        if rest and fold_name(top) in tops and fold_name(path) not in tops and database.dialect in ("duckdb", "spark"):
            with suppress(SourceError):  # Then there is no such column.
                [field] = database.fields(layer({"x": column("fh", tops[fold_name(top)], *rest)}, source), session)
                fields, inner = [*fields, replace(field, path=(tops[fold_name(top)], *rest))], [*inner, path]
    keyed = {f"c{at}": field for at, field in enumerate(fields)}
    keyed |= {f"t{at}": replace(it, dtype=pl.String(), form=it.written) for at, it in enumerate(fields) if it.written}
    frame = pl.DataFrame(schema={key: field.dtype for key, field in keyed.items()})
    table = Table(name, [*names, *inner], frame, fields=inner, remote=DatabaseTable(database, source, keyed))
    for at, field in ((at, it) for at, it in enumerate(fields) if it.oddity is not None):
        message = f"the column {quoted(names[at])} in {name} holds text among its numbers or times"
        table.doubts[at] = Problem(Code.COLUMN_TYPE, message, f"The value {quoted(field.oddity)} is none.")
    return table


def _file(source: Source, folder: Path) -> Path:
    """In a URL, three slashes start a path from the folder, or failing that from the root; four, from the root."""
    if not source.url:
        return folder / os.path.expanduser(source.path)
    path = unquote(source.url.partition("://")[2].partition("?")[0])
    near = folder / os.path.expanduser(path.removeprefix("/"))
    return Path(path) if os.path.isfile(path) and not os.path.exists(near) else near
