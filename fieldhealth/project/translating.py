"""What the translations of dbt tests and of data contracts share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

# These tests and clauses speak of all the rows, so they take no window, filter or groups from their table.
WHOLE_TABLE: dict[str, Any] = {"timestamp": None, "where": None, "group_by": None, "min_rows": 0, "allow_empty": True}
LONGEST_NAME = 180  # A monitor's name has at most 200 characters, and this leaves room for an ending.


class Untranslatable(Exception):
    """One test or clause cannot become a monitor. The message gives the reason."""


@contextmanager
def noting(notes: list[str], place: str, what: str) -> Iterator[None]:
    """Turn `Untranslatable` into a note, so that the other tests and clauses go on."""
    try:
        yield
    except Untranslatable as reason:
        notes.append(f"{place}: left out {what}: {reason}")


def first_paragraph(text: str | None) -> str | None:
    """A description is sent with each alert, and other tools allow pages of it."""
    return " ".join((text or "").strip().partition("\n\n")[0].split()) or None


def quote_name(name: str, dialect: str | None) -> str:
    quote = "`" if dialect in ("spark", "mysql") else '"'
    return quote + name.replace(quote, 2 * quote) + quote


def cast(value: str, to: Literal["TEXT", "BIGINT"], dialect: str | None) -> str:
    from sqlglot import exp

    return exp.cast(exp.Var(this=value), to).sql(dialect)


def with_project_tables(sql: str, dialect: str | None, key_of: Callable[[tuple[str, ...]], str | None]) -> str:
    """Name each table in a query by its key in the project, and leave the rest of the text as it is.

    `key_of` gets the parts of a table's name in lower case. The old name stays as an alias, and a WITH query
    that would hide one of the keys gets another name.
    """
    import sqlglot
    from sqlglot import exp

    from fieldhealth.sql.dialects.base import Database
    from fieldhealth.sql.guard import is_cte

    try:
        tree = sqlglot.parse_one(sql, read=dialect)
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise Untranslatable("its SQL cannot be parsed") from None
    ctes = [cte.args["alias"].this for cte in tree.find_all(exp.CTE)]
    named = [table for table in tree.find_all(exp.Table) if isinstance(table.this, exp.Identifier)]
    keys: dict[int, str] = {}
    for table in named:
        if table.db or not is_cte(table, Database):  # type: ignore[type-abstract]
            path = tuple(part.name.lower() for part in table.parts)
            if not (key := key_of(path)):
                raise Untranslatable(f"its SQL reads {'.'.join(path)}, which is no table of the project")
            keys[id(table)] = key
    if not keys:
        raise Untranslatable("its SQL reads no table, so its result would never change")
    hidden = {key.lower() for key in keys.values()}
    edits = [(name, name, f"{name.name}__cte") for name in ctes if name.name.lower() in hidden]
    for table in named:
        if id(table) in keys or table.name.lower() in hidden:
            new = quote_name(keys[id(table)], dialect) if id(table) in keys else f"{table.name}__cte"
            alias = "" if table.alias else f" AS {table.this.sql(dialect)}"
            edits.append((table.parts[0], table.this, new + alias))
    for column in tree.find_all(exp.Column):
        if column.db and key_of(tuple(part.name.lower() for part in column.parts[:-1])):
            edits.append((column.parts[0], column.args["table"], column.args["table"].sql(dialect)))
    for first, last, text in sorted(edits, key=lambda edit: -edit[0].meta["start"]):
        sql = sql[: first.meta["start"]] + text + sql[last.meta["end"] + 1 :]
    return sql.strip().rstrip(";")
