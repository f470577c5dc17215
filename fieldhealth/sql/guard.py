"""Users' SQL for a database: one read-only statement over the project's tables, passed on as it was written."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokens import TokenType

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.sql.dialects.syntax import Expr, aliased, verbatim

_WRITING = (exp.DML, exp.DDL, exp.Command, exp.Into, exp.Lock, exp.QueryTransform, exp.Set)
# The functions that reach files, servers, sessions or tables that the statement does not name.
_REACHING = re.compile(
    r"pg_(?!typeof|column_size|input_is_valid).*|lo_.*|dblink.*|.*_to_xml.*|ts_stat|ts_rewrite|set_config|(next|set)val"
    r"|read_.*|query(_table)?|getenv|load_extension|(try_)?reflect|java_method|identifier"
)
_TABLE_FUNCTIONS = re.compile(
    r"(exploding_)?(generate_|range|unnest|(pos)?explode|inline|stack|jsonb?_(?!execute)|regexp_|string_to|s?(each|keys)).*"
)


class Named(NamedTuple):
    """Where a statement names a table."""

    start: int
    end: int
    name: str
    aliased: bool


@lru_cache(maxsize=1024)
def check(text: str, what: str, dialect: str, select: bool) -> tuple[str, list[Named]]:
    """The text without a closing semicolon, and its tables. Unless `select`, it must be a single expression."""

    def refuse(fault: str, hint: str) -> SourceError:
        return SourceError.of(Code.SQL, f"{what} {fault}", hint)

    try:
        tokens = sqlglot.tokenize(text, dialect)
        end = next((token.start for token in tokens if token.token_type == TokenType.SEMICOLON), len(text))
        if any(token.start > end and token.token_type != TokenType.SEMICOLON for token in tokens):
            raise refuse("is not a single SELECT" if select else "is not a single expression", "SQL can only read.")
        text = text[:end]
        for token in reversed(tokens) if dialect == "sqlite" else ():
            if text[token.start :].startswith('"'):  # It would be taken for text if there is no such column.
                text = f"{text[: token.start]}`{token.text.replace('`', '``')}`{text[token.end + 1 :]}"
        tree = sqlglot.parse_one(text, read=dialect, into=None if select else exp.Condition)
    except SqlglotError as error:
        detail = next(iter(getattr(error, "errors", ())), None)
        hint = f"It is not understood at {detail['highlight']!r}." if detail else "It is not understood."
        raise refuse(
            f"is not a single {'SELECT' if select else 'expression'}",
            f"{hint} It must be SQL that SQLGlot can read as {dialect}'s.",
        ) from None
    if tree.find(*_WRITING) or (select and not isinstance(tree, exp.Query)):
        raise refuse("is not a single SELECT", "SQL can only read.")
    for function in tree.find_all(exp.Func):
        name = (function.name if isinstance(function, exp.Anonymous) else function.sql_name()).lower()
        as_table = isinstance(function.parent, exp.Table | exp.Lateral) and function.arg_key == "this"
        if _REACHING.fullmatch(name) or (as_table and not _TABLE_FUNCTIONS.fullmatch(name)):
            raise refuse(f"calls {name}", "SQL can only read, and only the project's tables.")
    if dialect == "sqlite" and (
        bare := next((it.args["field"] for it in tree.find_all(exp.In) if it.args.get("field")), None)
    ):
        raise refuse(f"has IN {bare.name}", "Write IN (SELECT ... FROM ...).")
    named = []
    for table in tree.find_all(exp.Table):
        if table.db and not isinstance(table.this, exp.Func):
            raise refuse(f"names {table.db}.{table.name}", "Name a table by its key in the project.")
        if not isinstance(table.this, exp.Func | exp.Table | exp.Subquery | None) and not _is_own(table, dialect):
            place = table.this.meta
            named.append(Named(place.get("start", 0), place.get("end", -1) + 1, table.name, bool(table.alias)))
    return text, sorted(named, reverse=True)


def bound(text: str, what: str, dialect: str, select: bool, source: Callable[[str], Expr]) -> Expr:
    """With each table's `source` in the place of its name."""
    text, named = check(text, what, dialect, select)
    for start, end, name, has_alias in named:
        found = aliased(source(name), name.lower() if text[start] not in '"`' else name)
        if has_alias:
            found.set("alias", None)
        text = f"{text[:start]}{found.sql(dialect)}{text[end:]}"
    return verbatim(text)


def _is_own(table: exp.Table, dialect: str) -> bool:
    """Whether a WITH of the statement defines it: an earlier one, or a recursive one after its first SELECT."""

    def spelled(name: Expr) -> str:
        return name.name if dialect == "postgres" and name.args.get("quoted") else name.name.lower()

    node: Expr = table
    recursing = False
    while above := node.parent:
        recursing |= isinstance(above, exp.Union) and isinstance(above.parent, exp.CTE) and node.arg_key == "expression"
        defined = above.args.get("with_") if not isinstance(node, exp.With) else None
        visible = defined.expressions if defined else []
        if isinstance(above, exp.With):
            visible = above.expressions[: (node.index or 0) + (recursing and (above.recursive or dialect == "sqlite"))]
            recursing = False
        if any(spelled(each.args["alias"].this) == spelled(table.this) for each in visible):
            return True
        node = above
    return False


def is_condition(text: str, dialect: str) -> bool:
    return isinstance(sqlglot.parse_one(text, read=dialect).unnest(), exp.Predicate | exp.Connector | exp.Not)


def aggregate_fault(text: str) -> str | None:
    """Why it is not one number for many rows, in the first dialect that it can be read in."""
    for dialect in ("duckdb", "postgres", "spark", "sqlite"):
        with suppress(SqlglotError):
            tree = sqlglot.parse_one(text, read=dialect, into=exp.Condition)
            if tree.find(exp.Query, exp.Window):
                return "has a subquery or a window function"
            if any(it.find_ancestor(exp.AggFunc) for it in tree.find_all(exp.AggFunc)):
                return "has an aggregate within an aggregate"
            around = (exp.AggFunc, exp.Anonymous, exp.Filter, exp.WithinGroup)
            bare = [it for it in tree.find_all(exp.Column) if not it.find_ancestor(*around)]
            if bare or not tree.find(*around):
                return f"has {bare[0].name} outside any aggregate" if bare else "has no aggregate"
            return None
    return "is not a single expression"
