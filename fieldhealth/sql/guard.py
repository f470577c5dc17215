"""Check users' SQL for a database: it must be one read-only statement over the project's tables."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokens import Token, TokenType

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.sql import dialects
from fieldhealth.sql.dialects.base import Database
from fieldhealth.sql.dialects.syntax import Expr, aliased, verbatim

_WRITING = (exp.DML, exp.DDL, exp.Command, exp.Into, exp.Lock, exp.QueryTransform, exp.Set)


class TableName(NamedTuple):
    """A place in the text where a statement names a table."""

    start: int
    end: int
    name: str
    quoted: bool
    has_alias: bool


def check(text: str, what: str, dialect: dialects.Dialect, select: bool) -> None:
    """Check a SELECT, or a single expression if `select` is false. This needs no connection."""
    _check(text, what, dialect.database_class(), select)


def bind_tables(text: str, what: str, database: Database, select: bool, source_of: Callable[[str], Expr]) -> Expr:
    """Check the SQL, and replace each table's name by its source. The rest is passed on as it was written."""
    text, tables = _check(text, what, database.__class__, select)
    for table in sorted(tables, reverse=True):  # Going backwards keeps the other positions valid.
        source = aliased(source_of(table.name), table.name if table.quoted else database.unquoted(table.name))
        if table.has_alias:
            source.set("alias", None)
        text = f"{text[: table.start]}{database.sql(source)}{text[table.end :]}"
    return verbatim(text)


@lru_cache(maxsize=1024)
def _check(text: str, what: str, rules: type[Database], select: bool) -> tuple[str, list[TableName]]:
    """Return the text as it is to be sent, and the places where it names the project's tables."""

    def refusal(fault: str, hint: str) -> SourceError:
        return SourceError.of(Code.SQL, f"{what} {fault}", hint)

    not_single = "is not a single SELECT" if select else "is not a single expression"
    try:
        tokens = sqlglot.tokenize(text, rules.sqlglot_dialect)
        end = next((token.start for token in tokens if token.token_type == TokenType.SEMICOLON), len(text))
        if any(token.start > end and token.token_type != TokenType.SEMICOLON for token in tokens):
            raise refusal(not_single, "SQL can only read.")
        if rules.refused_text and (found := re.search(rules.refused_text, text)):
            raise refusal(f"has {found[0]}", "The database may read that in several ways. Write it in another.")
        text = rules.rewrite_user_sql(_without_comments(text[:end], tokens))
        tree = sqlglot.parse_one(text, read=rules.sqlglot_dialect, into=None if select else exp.Condition)
    except SqlglotError as error:
        details = getattr(error, "errors", None)
        hint = f"It is not understood at {details[0]['highlight']!r}." if details else "It is not understood."
        hint += f" It must be SQL that SQLGlot can read as {rules.sqlglot_dialect}'s."
        raise refusal(not_single, hint) from None
    if tree.find(*_WRITING) or (select and not isinstance(tree, exp.Query)):
        raise refusal("is not a single SELECT", "SQL can only read.")
    for function in tree.find_all(exp.Func):
        name = (function.name if isinstance(function, exp.Anonymous) else function.sql_name()).lower()
        after_from = (
            isinstance(function.parent, exp.Table | exp.Lateral | exp.TableFromRows) and function.arg_key == "this"
        )
        if re.fullmatch(rules.refused_functions, name) or (
            after_from and not re.fullmatch(rules.table_functions, name)
        ):
            raise refusal(f"calls {name}", "SQL can only read, and only the project's tables.")
        if rules.other_functions is not None and not after_from and not _is_built_in(function, name, rules):
            hint = "It may call only built-in functions that work on values. Call any other in a view."
            raise refusal(f"calls {name}", hint)
    for test in tree.find_all(exp.In):
        if rules.in_takes_table and test.args.get("field"):
            raise refusal(f"has IN {test.args['field'].name}", "Write IN (SELECT ... FROM ...).")
    for node in tree.walk():
        if fault := rules.refusal(node):
            raise refusal(fault, "SQL can only read, and only the project's tables.")
    tables = []
    for table in tree.find_all(exp.Table):
        if table.db and not isinstance(table.this, exp.Func):
            raise refusal(f"names {table.db}.{table.name}", "Name a table by its key in the project.")
        if not isinstance(table.this, exp.Identifier | exp.Func | exp.Table | exp.Subquery | None):
            raise refusal(f"reads {table.this.sql(rules.sqlglot_dialect)}", "Name a table by its key in the project.")
        if isinstance(table.this, exp.Identifier) and not is_cte(table, rules):
            start, end = table.this.meta.get("start", 0), table.this.meta.get("end", -1) + 1
            tables.append(TableName(start, end, table.name, bool(table.this.args.get("quoted")), bool(table.alias)))
    return text, tables


def _without_comments(text: str, tokens: list[Token]) -> str:
    """Databases differ on where a comment ends, so the check and the database see none."""
    if not any(token.comments for token in tokens):
        return text
    kept = [" "] * len(text)
    for token in tokens:
        kept[token.start : token.end + 1] = text[token.start : token.end + 1]
    return "".join(kept[: len(text)])


def _is_built_in(function: exp.Func, name: str, rules: type[Database]) -> bool:
    has_schema = isinstance(function.parent, exp.Dot | exp.ModelAttribute) and function.arg_key == "expression"
    is_known = not isinstance(function, exp.Anonymous) or re.fullmatch(rules.other_functions or "", name)
    return bool(is_known) and not has_schema


def is_cte(table: exp.Table, rules: type[Database]) -> bool:
    """Tell whether the name refers to a query that a WITH defines, and not to a real table.

    Inside a WITH, a query sees the ones before it. It sees itself only after the UNION of a recursive query.
    """

    def folded(name: Expr) -> str:
        return name.name if rules.quoted_names_keep_case and name.args.get("quoted") else rules.unquoted(name.name)

    node: Expr = table
    after_union = False
    while parent := node.parent:
        if isinstance(parent, exp.Union) and isinstance(parent.parent, exp.CTE) and node.arg_key == "expression":
            after_union = True
        visible = []
        if isinstance(parent, exp.With):
            visible = parent.expressions[: node.index or 0]
            if after_union and isinstance(node, exp.CTE) and (parent.recursive or not rules.recursion_needs_keyword):
                visible.append(node)
            after_union = False
        elif parent.args.get("with_") and not isinstance(node, exp.With):
            visible = parent.args["with_"].expressions
        queries = [cte for cte in visible if not cte.args.get("scalar")]  # A WITH may also name a single value.
        if any(folded(cte.args["alias"].this) == folded(table.this) for cte in queries):
            return True
        node = parent
    return False


def is_condition(text: str, database: Database) -> bool:
    tree = sqlglot.parse_one(text, read=database.sqlglot_dialect)
    return isinstance(tree.unnest(), exp.Predicate | exp.Connector | exp.Not)


def column_names(text: str, database: Database) -> set[str]:
    """Return the names in an expression that may be columns, among them the structs whose fields it names."""
    tree = sqlglot.parse_one(text, read=database.sqlglot_dialect)
    return {part.name for column in tree.find_all(exp.Column) for part in column.parts}


@lru_cache(maxsize=1024)
def subtracted_from(text: str, table: str) -> set[str]:
    """Return the tables whose rows stand before an EXCEPT that takes away the rows of this table, all in lower case."""
    for dialect in dialects.registered():
        try:
            tree = sqlglot.parse_one(text, read=dialect.database_class().sqlglot_dialect)
        except SqlglotError:
            continue
        named = {cte.alias.lower(): cte.this for cte in tree.find_all(exp.CTE)}
        found: set[str] = set()
        for operation in tree.find_all(exp.Except):
            if table in _row_sources(operation.right, named):
                found |= _row_sources(operation.left, named)
        return found - {table}
    return set()


def _row_sources(node: Expr, named: dict[str, Expr]) -> set[str]:
    """Return the first table after each FROM that gives a query's rows. `named` has the queries of WITH clauses."""
    if isinstance(node, exp.Table):
        name = node.name.lower()
        others = {key: query for key, query in named.items() if key != name}
        return _row_sources(named[name], others) if name in named else {name}
    if isinstance(node, exp.Union):
        return _row_sources(node.left, named) | _row_sources(node.right, named)
    inner = node.args.get("from_") if isinstance(node, exp.Select) else node.this
    return _row_sources(inner, named) if isinstance(inner, exp.Expr) else set()


def aggregate_fault(text: str) -> str | None:
    """Say why the SQL does not give one number for many rows, in the first dialect that can parse it."""
    for dialect in dialects.registered():
        try:
            tree = sqlglot.parse_one(text, read=dialect.database_class().sqlglot_dialect, into=exp.Condition)
        except SqlglotError:
            continue
        if tree.find(exp.Query, exp.Window):
            return "has a subquery or a window function"
        if any(function.find_ancestor(exp.AggFunc) for function in tree.find_all(exp.AggFunc)):
            return "has an aggregate within an aggregate"
        aggregates = (exp.AggFunc, exp.Anonymous, exp.Filter, exp.WithinGroup)  # An unknown function may be one.
        for column in tree.find_all(exp.Column):
            if not column.find_ancestor(*aggregates):
                return f"has {column.name} outside any aggregate"
        return None if tree.find(*aggregates) else "has no aggregate"
    return "is not a single expression"
