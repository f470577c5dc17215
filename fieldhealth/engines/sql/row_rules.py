"""Row rules as SQL conditions. Those that count the rows at fault also find them, so the two agree."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import assert_never

import polars as pl
from sqlglot import exp

from fieldhealth import metrics as m
from fieldhealth.core.errors import Code, ConfigError, SourceError, at_setting
from fieldhealth.engines import queries
from fieldhealth.engines.members import common_type, exactly_as, incomparable, members_of, operands
from fieldhealth.engines.reader import Condition, Rule
from fieldhealth.engines.sql.conditions import among
from fieldhealth.engines.sql.selection import RowQuery
from fieldhealth.sources import Column, ReadRequest
from fieldhealth.sql.dialects import Expr, fill, layer, regex
from fieldhealth.sql.dialects.syntax import aliased, column, every, over

POSITION = "position"
MAX_MEMBERS = 100_000  # Of a table elsewhere, which a statement has to list.
_POINT_ZERO = r"-?[0-9]+\.0"


class Marks:
    """Conditions on the columns `keys` of a layer of rows, once `joined` has added the tables that they look at."""

    def __init__(self, reader: RowQuery) -> None:
        self.reader, self.database = reader, reader.database
        self.keys: set[str] = set()
        self.more: dict[str, Expr] = {}
        self.joins: list[tuple[Expr, Expr]] = []

    def joined(self, query: exp.Select) -> exp.Select:
        for source, on in self.joins:
            query.append("joins", exp.Join(this=source.copy(), on=on.copy(), side="LEFT"))
        return query

    def broken(self, rule: Rule, within: Sequence[str] = ()) -> Expr:
        """True, or else false or null. A duplicate is one among the rows that are alike in `within`."""
        columns = operands(self.reader, rule)
        self.keys.update(each.key for each in columns)
        match rule:
            case m.IsNull():
                return fill("_0 IS NULL", columns[0].key)
            case m.Mismatch():
                return self._mismatch(self.text(columns[0]), rule)
            case m.NotIn() | m.Orphan():
                known = self._referred(columns[0], rule) if isinstance(rule, m.Orphan) else None
                return fill("_0 IS NOT NULL AND NOT _1", columns[0].key, known or self._listed(columns[0], rule))
            case m.Query():
                return self._returned(rule)
            case m.Outside():
                return self._outside(columns[0], rule)
            case m.Duplicate():
                self.more[POSITION] = self.database.fill(self.database.position)
                keys = [each.key for each in columns]
                return every(
                    [
                        *(fill("_0 IS NOT NULL", key) for key in keys),
                        fill("_0 > 1", over(exp.RowNumber(), [*within, *keys], [POSITION])),
                    ]
                )
        assert_never(rule)

    def text(self, of: Column) -> Expr:
        if not self.database.unicode:
            hint = "Lengths and patterns need a database in UTF8 or LATIN1."
            raise SourceError.of(Code.FORMAT, "the database's encoding is not supported for this test", hint)
        return column(of.key) if of.dtype == pl.String else self.database.fill(self.database.text, of.key)

    def _mismatch(self, text: Expr, rule: m.Mismatch) -> Expr:
        matches = regex.matches(self.database, text, rule.pattern, rule.match)
        if not rule.veto:
            return fill("NOT _0", matches)
        long = fill("_0 >= _1", self.database.fill(self.database.bytes_in, text), rule.veto.shortest)
        vetoed = fill(
            "CASE WHEN _0 THEN _1 END", long, regex.matches(self.database, text, rule.veto.pattern, "anywhere")
        )
        return fill("CASE WHEN _0 THEN TRUE ELSE NOT _1 END", vetoed, matches)

    def _listed(self, own: Column, rule: m.NotIn | m.Orphan) -> Expr:
        members = members_of(own.dtype, rule, self.reader.catalog)
        if len(members) > MAX_MEMBERS:
            message = f"a column in a database is compared with more than {MAX_MEMBERS:,} values from outside it"
            raise ConfigError.of(Code.LIMIT, message, "Keep both tables in one database.")
        if members.dtype == pl.String:
            spellings = [*members, *members.filter(members.str.contains("^-?[0-9]+$")) + ".0"]
            return among(self.text(own), list(map(self.database.literal, spellings)))
        if own.dtype == pl.String:
            raise incomparable(rule.column, own.dtype, members.dtype)
        return self.reader.holds(Condition("", own.key, "in", exactly_as(members, own.dtype).drop_nulls()))

    def _referred(self, own: Column, rule: m.Orphan) -> Expr | None:
        """By a join, if the other table is in this database and its type compares there as it does everywhere."""
        with at_setting("to"):
            other = self.reader.other(rule.table, ReadRequest([rule.target]))
            target = other.column(rule.target, "written" if own.dtype == pl.String else "key")
        if not (other.remote and (source := self.database.beside(other.remote))):
            return None
        types = {own.dtype, target.dtype}
        ours, theirs = column(own.key), other.remote.values([target.key])[target.key]
        if common_type(own.dtype, target.dtype) == pl.String:
            as_key = self.database.key_comparison(source, other.remote.fields[target.key])
            ours, theirs = as_key(self._as_text(ours, own.dtype)), as_key(self._as_text(theirs, target.dtype))
        elif len(types) > 1 and (pl.Float32() in types or not all(each.is_numeric() for each in types)):
            return None
        elif len(types) > 1 and pl.Float64() in types:
            ours, theirs = _as_double(ours, own.dtype), _as_double(theirs, target.dtype)
        name = f"joined{len(self.joins)}"
        known = layer({name: theirs}, source).distinct()
        self.joins.append((aliased(known, f"{name}s"), fill("_0 = _1", ours, name)))
        return fill("_0 IS NOT NULL", name)

    def _as_text(self, value: Expr, dtype: pl.DataType) -> Expr:
        """pandas writes 7 as 7.0 once its column has a null."""
        if dtype != pl.String:
            return self.database.fill(self.database.text, value)
        whole = fill(
            "CASE WHEN _0 LIKE '%.0' THEN _1 END", value, regex.matches(self.database, value, _POINT_ZERO, "whole")
        )
        # SQLGlot would write SUBSTRING, which SQLite lacks before 3.34.
        cut = exp.Anonymous(this="SUBSTR", expressions=[value.copy(), fill("1"), fill("LENGTH(_0) - 2", value)])
        return fill("CASE WHEN _0 THEN _1 ELSE _2 END", whole, cut, value)

    def returned(self, rule: m.Query) -> tuple[Expr, list[str]]:
        """The query, and its columns."""
        with at_setting("sql"):
            query = self.reader.users(rule.sql, "sql")
            return query, [field.path[0] for field in self.reader.described(query, "sql")]

    def _returned(self, rule: m.Query) -> Expr:
        """Whether a row has the values that the query returns in the table's own columns."""
        (query, returned), table, name = self.returned(rule), self.reader.table, f"joined{len(self.joins)}"
        keys = {table.column(own).key: theirs for own, theirs in queries.own_columns(table.names, returned).items()}
        forms = {f"{name}{key}": self.as_in_table(key, theirs) for key, theirs in keys.items()}
        found = aliased(layer(forms | {name: fill("1")}, query).distinct(), f"{name}s")
        alike = every(self.database.fill(self.database.alike, key, f"{name}{key}") for key in keys)
        own = aliased(self.reader.rows(keys, {"here": fill("1")}), "own")
        strays = exp.select("1").from_(found.copy()).join(exp.Join(this=own, on=alike.copy(), side="LEFT"))
        if self.database.rows(strays.where(fill("_0 IS NULL", "here")).limit(1), self.reader.session):
            raise SourceError(queries.STRAY_ROWS)
        self.keys.update(keys)
        self.joins.append((found, alike))
        return fill("_0 IS NOT NULL", name)

    def as_in_table(self, key: str, name: str) -> Expr:
        return self.database.fill(self.reader.remote.fields[key].form, column("fh", name))

    def _outside(self, own: Column, rule: m.Outside) -> Expr:
        value, edge = fill("LENGTH(_0)", self.text(own)) if rule.length else column(own.key), rule.edge
        if own.dtype.is_float():
            near = pl.Series([float(edge)]).cast(own.dtype).item()  # At the column's own precision.
            edge = near if math.isfinite(near) else float(edge)
        elif abs(edge) < 10**37:
            edge = (
                Decimal(str(edge)) if own.dtype.is_decimal() else (math.ceil if rule.end == "min" else math.floor)(edge)
            )
        else:
            edge = float(edge)
        return fill("_0 < _1" if rule.end == "min" else "_0 > _1", value, self.database.literal(edge))


def _as_double(value: Expr, dtype: pl.DataType) -> Expr:
    """A number that a float would round matches none."""
    return (
        value
        if dtype.is_float()
        else fill(f"CASE WHEN _0 BETWEEN -{2**53} AND {2**53} THEN CAST(_0 AS DOUBLE) END", value)
    )
