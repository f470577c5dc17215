"""Build SQLGlot's trees from short templates."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

import sqlglot
from sqlglot import exp

Expr = exp.Expr


def fill(template: str, *parts: Expr | str | int, dialect: str = "") -> Expr:
    """The template with each part in the place of _0, _1 and so on. Text is a column's name, never SQL."""

    def part(node: Expr) -> Expr:
        if not (isinstance(node, exp.Column) and node.name.startswith("_")):
            return node
        found = parts[int(node.name[1:])]
        if isinstance(found, int):
            found = exp.Literal.number(found)
        found = column(found) if isinstance(found, str) else found.copy()
        return exp.Paren(this=found) if isinstance(found, exp.Binary | exp.Unary | exp.In) else found

    return _parsed(template, dialect).transform(part)


@lru_cache(maxsize=256)
def _parsed(template: str, dialect: str) -> Expr:
    return sqlglot.parse_one(template, read=dialect)


def column(*path: str) -> Expr:
    """Such as a table's alias, its column, and a field of that."""
    names = [exp.to_identifier(name, quoted=True) for name in path]
    found: Expr = exp.Column(this=names[:2][-1], table=names[0] if names[1:] else None)
    return exp.Dot.build([found, *names[2:]]) if names[2:] else found


def table(*path: str) -> Expr:
    names = [exp.to_identifier(name, quoted=True) for name in reversed(path)]
    return exp.Table(**dict(zip(("this", "db", "catalog"), names, strict=False)))


def verbatim(text: str) -> Expr:
    """SQL that has been checked, between parentheses. The line ends close a trailing comment."""
    return exp.Var(this=f"(\n{text}\n)")


def aliased(source: Expr, alias: str) -> Expr:
    """A table or a query, as it stands after FROM."""
    source = exp.Subquery(this=source) if isinstance(source, exp.Query) else source.copy()
    source = exp.Table(this=source) if isinstance(source, exp.Var) else source
    source.set("alias", exp.TableAlias(this=exp.to_identifier(alias, quoted=True)))
    return source


def selected(values: Mapping[str, Expr]) -> list[Expr]:
    return [exp.Alias(this=it.copy(), alias=exp.to_identifier(name, quoted=True)) for name, it in values.items()]


def layer(
    values: Mapping[str, Expr] | None,
    source: Expr,
    where: Iterable[Expr] = (),
    by: Iterable[str] = (),
    alias: str = "fh",
) -> exp.Select:
    """SELECT these values under their names, or for None, *. A query that is given becomes part of the result."""
    query = exp.Select(expressions=[exp.Star()] if values is None else selected(values or {"one": fill("1")}))
    query = query.from_(aliased(source, alias), copy=False).where(*(it.copy() for it in where), copy=False)
    return query.group_by(*(column(alias, name) for name in by), copy=False)


def over(function: Expr, within: Iterable[str], order: Iterable[Expr | str] = ()) -> Expr:
    ordered = [exp.Ordered(this=fill("_0", key)) for key in order]
    ordering = exp.Order(expressions=ordered) if ordered else None
    return exp.Window(this=function, partition_by=list(map(column, within)), order=ordering)


def every(conditions: Iterable[Expr]) -> Expr:
    return exp.and_(*found) if (found := list(conditions)) else exp.true()


def some(conditions: Iterable[Expr]) -> Expr:
    return exp.or_(*found) if (found := list(conditions)) else exp.false()
