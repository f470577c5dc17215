"""Build SQLGlot's syntax trees from short templates.

Copying trees would take most of the time, so they share their values. A value must therefore never be changed in place.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache

import sqlglot
from sqlglot import exp

Expr = exp.Expr
ALIAS = "fh"  # What a query calls the table or subquery that it reads.


def fill(template: str, *arguments: Expr | str | int, dialect: str = "") -> Expr:
    """Put the arguments in the place of _0, _1 and so on. A string is a column's name, never SQL."""

    def substitute(node: Expr) -> Expr:
        if not (isinstance(node, exp.Column) and node.name.startswith("_")):
            built = type(node)()
            for key, value in node.args.items():
                if isinstance(value, list):
                    built.set(key, [substitute(item) if isinstance(item, Expr) else item for item in value])
                else:
                    built.set(key, substitute(value) if isinstance(value, Expr) else value)
            return built
        argument = arguments[int(node.name[1:])]
        if isinstance(argument, str):
            return column(argument)
        value = exp.Literal.number(argument) if isinstance(argument, int) else _shared(argument)
        return exp.Paren(this=value) if isinstance(value, exp.Binary | exp.Unary | exp.In) else value

    return substitute(_parse(template, dialect))


def _shared(value: Expr) -> Expr:
    """A query is copied, since more clauses may be added to it later."""
    return value.copy() if isinstance(value, exp.Query) else value


@lru_cache(maxsize=256)
def _parse(template: str, dialect: str) -> Expr:
    return sqlglot.parse_one(template, read=dialect)


def column(*path: str) -> Expr:
    """The path is a column's name alone, or a table's alias, a column and any fields inside that column."""
    names = [exp.to_identifier(name, quoted=True) for name in path]
    if len(names) == 1:
        return exp.Column(this=names[0])
    alias, name, *fields = names
    qualified = exp.Column(this=name, table=alias)
    return exp.Dot.build([qualified, *fields]) if fields else qualified


def columns(names: Iterable[str]) -> dict[str, Expr]:
    """Return the values for `select` that pass these columns on unchanged."""
    return {name: column(name) for name in names}


def table(*path: str) -> Expr:
    names = [exp.to_identifier(name, quoted=True) for name in reversed(path)]
    return exp.Table(**dict(zip(("this", "db", "catalog"), names, strict=False)))


def verbatim(text: str) -> Expr:
    """Put SQL that has been checked between parentheses. The line ends close a trailing comment."""
    return exp.Var(this=f"(\n{text}\n)")


def aliased(source: Expr, alias: str) -> Expr:
    """Make a table or a query ready to stand after FROM or JOIN."""
    source = exp.Subquery(this=source) if isinstance(source, exp.Query) else source.copy()
    if isinstance(source, exp.Var):
        source = exp.Table(this=source)
    source.set("alias", exp.TableAlias(this=exp.to_identifier(alias, quoted=True)))
    return source


def select_list(values: Mapping[str, Expr]) -> list[Expr]:
    return [
        exp.Alias(this=_shared(value), alias=exp.to_identifier(name, quoted=True)) for name, value in values.items()
    ]


def select(
    values: Mapping[str, Expr] | None,
    source: Expr,
    where: Iterable[Expr] = (),
    by: Iterable[str] = (),
    alias: str = ALIAS,
) -> exp.Select:
    """SELECT the values under their names, or * for None. To save time, a query given as `source` is not copied."""
    query = exp.Select(expressions=[exp.Star()] if values is None else select_list(values or {"one": fill("1")}))
    query = query.from_(aliased(source, alias), copy=False).where(*where, copy=False)
    return query.group_by(*(column(alias, name) for name in by), copy=False)


def over(function: Expr, partition: Iterable[str], order: Iterable[Expr | str] = ()) -> Expr:
    ordered = [exp.Ordered(this=fill("_0", key)) for key in order]
    ordering = exp.Order(expressions=ordered) if ordered else None
    return exp.Window(this=function, partition_by=list(map(column, partition)), order=ordering)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return exp.and_(*listed, copy=False) if (listed := list(conditions)) else exp.true()


def any_of(conditions: Iterable[Expr]) -> Expr:
    return exp.or_(*listed, copy=False) if (listed := list(conditions)) else exp.false()


def is_in(value: Expr, members: list[Expr]) -> Expr:
    return exp.In(this=fill("_0", value), expressions=members) if members else exp.false()


def not_null(name: str) -> Expr:
    return fill("_0 IS NOT NULL", name)
