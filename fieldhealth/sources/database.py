"""Open a table whose rows stay in its database.

SQLGlot is slow to import, so whatever needs it is imported only once a source is known to be a database.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import polars as pl

from fieldhealth.core.errors import Code, Problem, SourceError
from fieldhealth.core.text import fold_name, quoted
from fieldhealth.sources.frames import read_polars
from fieldhealth.sources.request import ReadRequest
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import Table
from fieldhealth.sql import dialects
from fieldhealth.sql.dialects import statements
from fieldhealth.sql.dialects.connections import close_other_files, shared_connections

if TYPE_CHECKING:
    from fieldhealth.sql.dialects.base import Database, Field
    from fieldhealth.sql.dialects.syntax import Expr


def dialect_of(data: Any, folder: Path) -> dialects.Dialect | None:
    """Return the dialect of the database that holds the data, or None if it is in no database."""
    if not isinstance(data, Source):
        return dialects.for_object(data)
    if not data.url:
        return dialects.for_file(database_file(data, folder), any_ending=bool(data.table))
    scheme, separator, _ = data.url.partition("://")
    # SQLAlchemy's URLs name a driver, as in postgresql+psycopg://.
    if separator and (dialect := dialects.for_scheme(scheme.partition("+")[0].lower())):
        return dialect
    *others, last = (f"{known}://" for known in dialects.schemes())
    hint = f"Give the path of local files, or a URL that starts with {', '.join(others)} or {last}."
    raise SourceError.of(Code.FORMAT, "the source is a URL of a kind that cannot be read", hint)


def connect(data: Any, folder: Path) -> "Database":
    dialect = dialect_of(data, folder)
    if dialect is None:
        raise SourceError.of(Code.FORMAT, "the source is not a database")
    database_class = dialect.database_class()
    if not isinstance(data, Source):
        return database_class(data)
    if not database_class.is_file:
        return database_class(data.url)
    file = database_file(data, folder)
    if not os.path.isfile(file):
        raise SourceError.of(Code.NO_SOURCE, f"no database at {file}", f"Paths start at {folder.resolve()}.")
    return database_class(file)


@contextmanager
def held_open(data: Any, folder: Path) -> Iterator[None]:
    """Share connections between the statements of a table's scan."""
    with shared_connections():
        close_other_files(database_file(data, folder) if isinstance(data, Source) else None)
        yield


def is_on_server(data: Any, folder: Path) -> bool:
    """Whether the data is in a database that can take the statements of several tables at once."""
    with suppress(SourceError):  # The first statement will raise it again.
        dialect = dialect_of(data, folder) if isinstance(data, Source) and data.url else None
        return bool(dialect and dialect.database_class().works_side_by_side)
    return False


def has_fixed_types(data: Any, folder: Path) -> bool:
    """Whether the data is a database's file or URL whose types are known without reading any values."""
    with suppress(SourceError):  # The first statement will raise it again.
        dialect = dialect_of(data, folder) if isinstance(data, Source) and (data.url or data.table) else None
        return bool(dialect and not dialect.database_class().infers_types)
    return False


def read_database(name: str, data: Any, folder: Path, wanted: ReadRequest) -> Table:
    """Find the table's columns and their types. A source without `table` means the table called `name`."""
    from fieldhealth.sql.dialects.base import DatabaseTable

    database = connect(data, folder)
    database.tag = f"fieldhealth table={re.sub(r'[^A-Za-z0-9_.-]', '_', name)}"
    source = database.find(data.table if isinstance(data, Source) and data.table else name)
    if listener := statements.listener():
        database.listener = listener
        listener.tables.add(database.sql(source))
    if wanted.sql and (rows := database.protective_copy(source, wanted.names)) is not None:
        table = read_polars(name, rows, wanted)
        table.add_fields(wanted.hints)
        return table
    folded_names = None if wanted.names is None else set(map(fold_name, wanted.names))
    columns = database.fields(source, names=folded_names, quick=wanted.types_only)
    names = [column.path[0] for column in columns]
    nested = _struct_fields(database, source, names, wanted.hints) if database.has_structs else {}
    fields = {f"c{index}": field for index, field in enumerate([*columns, *nested.values()])}
    doubts = {}
    for index, column in enumerate(columns):
        if column.text_template:
            fields[f"t{index}"] = replace(column, dtype=pl.String(), template=column.text_template)
        if column.stray_text is not None:
            message = f"the column {quoted(names[index])} in {name} holds text among its numbers or times"
            doubts[index] = Problem(
                Code.COLUMN_TYPE, message, f"The value {quoted(column.stray_text)} is none of these."
            )
    frame = pl.DataFrame(schema={key: field.dtype for key, field in fields.items()})
    remote = DatabaseTable(database, source, fields)
    return Table(name, [*names, *nested], frame, ambiguous=doubts, fields=list(nested), remote=remote)


def _struct_fields(
    database: "Database", source: "Expr", names: list[str], paths: Collection[str]
) -> dict[str, "Field"]:
    """Describe those of the paths, such as address.zip, that name a field inside a column."""
    from fieldhealth.sql.dialects.syntax import ALIAS, column, select

    by_folded_name = {fold_name(name): name for name in names}
    found = {}
    for path in paths:
        first, *rest = path.split(".")
        name = by_folded_name.get(fold_name(first))
        if name is not None and fold_name(path) not in by_folded_name:
            with suppress(SourceError):  # The monitor that names it will report a missing column.
                [field] = database.fields(select({"x": column(ALIAS, name, *rest)}, source))
                found[path] = replace(field, path=(name, *rest))
    return found


def database_file(source: Source, folder: Path) -> Path:
    """After three slashes, a URL's path starts at the folder, or failing that at the root. Four mean the root."""
    if not source.url:
        return folder / os.path.expanduser(source.path)
    path = unquote(source.url.partition("://")[2].partition("?")[0])
    in_folder = folder / os.path.expanduser(path.removeprefix("/"))
    return Path(path) if os.path.isfile(path) and not os.path.exists(in_folder) else in_folder
