"""Write row rules as SQL conditions. The same condition counts the failing rows and finds them, so the two agree."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import assert_never

import polars as pl
from sqlglot import exp

from fieldhealth import metrics as m
from fieldhealth.core.errors import Code, ConfigError, SourceError, at_setting
from fieldhealth.engines import queries
from fieldhealth.engines.members import as_condition, common_type, exactly_as, incomparable, members_of, operands
from fieldhealth.engines.reader import Condition, Rule
from fieldhealth.engines.sql.earlier_rows import repeated_keys
from fieldhealth.engines.sql.selection import RowQuery
from fieldhealth.patterns import portable
from fieldhealth.sources import Column, ReadRequest
from fieldhealth.sql.dialects.syntax import ALIAS, Expr, aliased, all_of, column, fill, is_in, not_null, over, select

POSITION = "position"
MAX_MEMBERS = 100_000  # A statement has to list the values of a table that is not in its database.


class RowRules:
    """It writes conditions, and collects what they need of the query that they go into.

    That query must read `query.rows(keys, extra)`, and then go through `with_joins`.
    """

    def __init__(self, query: RowQuery) -> None:
        self.query = query
        self.database = query.database
        self.keys: set[str] = set()
        self.extra: dict[str, Expr] = {}
        self.joins: list[exp.Join] = []

    def with_joins(self, query: exp.Select) -> exp.Select:
        for join in self.joins:
            query.append("joins", join.copy())
        return query

    def breaks(self, rule: Rule, partition: Sequence[str] = ()) -> Expr:
        """It is true for a failing row, else false or null. Duplicates are sought within each `partition`."""
        columns = operands(self.query, rule)
        keys = [operand.key for operand in columns]
        self.keys.update(keys)
        match rule:
            case m.IsNull():
                return fill("_0 IS NULL", keys[0])
            case m.Mismatch():
                return self._mismatch(self.text(columns[0]), rule)
            case m.NotIn() | m.Orphan():
                joined = self._in_other_table(columns[0], rule) if isinstance(rule, m.Orphan) else None
                return fill("_0 IS NOT NULL AND NOT _1", keys[0], joined or self._in_list(columns[0], rule))
            case m.Query():
                return self._returned_by(rule)
            case m.Violation():
                name = f"violation{len(self.extra)}"
                self.extra[name] = self.query.violation(rule)
                return column(name)
            case m.Among():
                return self.query.condition(as_condition(rule, columns[0]))
            case m.Outside():
                return self._outside(columns[0], rule)
            case m.Duplicate():
                self.extra[POSITION] = self.database.fill(self.database.row_number)
                occurrence = over(exp.RowNumber(), [*partition, *keys], [POSITION])
                is_surplus = all_of([*map(not_null, keys), fill("_0 > 1", occurrence)])
                if not self.query.earlier:
                    return is_surplus
                # One database loses a window function that stands under both AND and OR.
                return fill("CASE WHEN _0 THEN TRUE ELSE _1 END", is_surplus, self._repeated(partition, keys))
        assert_never(rule)

    def text(self, tested: Column) -> Expr:
        if not self.database.knows_characters:
            hint = "Lengths and patterns need a database in UTF8 or LATIN1."
            raise SourceError.of(Code.FORMAT, "the database's encoding is not supported for this test", hint)
        if tested.dtype == pl.String:
            return column(tested.key)
        return self.database.fill(self.database.as_text, tested.key)

    def custom_query(self, rule: m.Query) -> tuple[Expr, list[str]]:
        """Return the query of a custom_sql test, and the names of its columns."""
        with at_setting("sql"):
            query = self.query.user_sql(rule.sql, "sql")
            return query, [field.path[0] for field in self.query.describe(query, "sql")]

    def like_table_column(self, key: str, name: str) -> Expr:
        """Convert a column of a custom query, so that it compares with the table's column `key`."""
        return self.database.fill(self.query.remote.fields[key].template, column(ALIAS, name))

    def _repeated(self, groups: Sequence[str], keys: Sequence[str]) -> Expr:
        """Join the keys that stand in the rows before the window."""
        name = f"joined{len(self.joins)}"
        values = {f"{name}{key}": column(key) for key in (*groups, *keys)}
        repeated = select(values | {name: fill("1")}, repeated_keys(self.query, groups, keys))
        equal = [fill("_0 = _1", key, f"{name}{key}") for key in keys]
        equal += [self.database.fill(self.database.null_safe_equals, key, f"{name}{key}") for key in groups]
        self.joins.append(exp.Join(this=aliased(repeated, f"{name}s"), on=all_of(equal), side="LEFT"))
        return not_null(name)

    def _mismatch(self, text: Expr, rule: m.Mismatch) -> Expr:
        matches = self._matches(text, rule.pattern, rule.match)
        if not rule.veto:
            return fill("NOT _0", matches)
        is_long = fill("_0 >= _1", self.database.fill(self.database.byte_length, text), rule.veto.shortest)
        vetoed = fill("CASE WHEN _0 THEN _1 END", is_long, self._matches(text, rule.veto.pattern, "anywhere"))
        return fill("CASE WHEN _0 THEN TRUE ELSE NOT _1 END", vetoed, matches)

    def _matches(self, text: Expr, pattern: str, match: m.Match) -> Expr:
        database = self.database
        translation = portable.translate(pattern, match, database.regex_flavour)
        regex = database.literal(translation.regex)
        replaced = text
        for old, new in translation.replacements:
            replaced = database.fill(database.regex_replace_all, replaced, database.literal(old), database.literal(new))
        matches = database.fill(database.regex_search, replaced, regex)
        if translation.replaces_ascii or not translation.replacements:
            return matches
        # Replacing is slow, so it is done only for the values that need it.
        matches_as_is = database.fill(database.regex_search, text, regex)
        not_ascii = fill("_0 > LENGTH(_1)", database.fill(database.byte_length, text), text)
        template = "CASE WHEN _0 THEN TRUE WHEN _1 THEN _2 WHEN _3 IS NOT NULL THEN FALSE END"
        return fill(template, matches_as_is, not_ascii, matches, text)

    def _in_list(self, tested: Column, rule: m.NotIn | m.Orphan) -> Expr:
        members = members_of(tested.dtype, rule, self.query.catalog)
        if len(members) > MAX_MEMBERS:
            message = f"a column in a database is compared with more than {MAX_MEMBERS:,} values from outside it"
            raise ConfigError.of(Code.LIMIT, message, "Keep both tables in one database.")
        if members.dtype == pl.String:
            spellings = [*members, *members.filter(members.str.contains("^-?[0-9]+$")) + ".0"]
            return is_in(self.text(tested), list(map(self.database.literal, spellings)))
        if tested.dtype == pl.String:
            raise incomparable(rule.column, tested.dtype, members.dtype)
        return self.query.condition(Condition("", tested.key, "in", exactly_as(members, tested.dtype).drop_nulls()))

    def _in_other_table(self, tested: Column, rule: m.Orphan) -> Expr | None:
        """Join the other table. Return None if it is elsewhere, or if the database would compare the types wrongly."""
        with at_setting("to"):
            other = self.query.other_table(rule.table, ReadRequest([rule.target]))
            target = other.column(rule.target, "written" if tested.dtype == pl.String else "key")
        if not (other.remote and (source := self.database.source_of(other.remote))):
            return None
        types = {tested.dtype, target.dtype}
        ours, theirs = column(tested.key), other.remote.value(target.key)
        if common_type(tested.dtype, target.dtype) == pl.String:
            as_key = self.database.key_comparison(source, other.remote.fields[target.key])
            ours, theirs = as_key(self._key_text(ours, tested.dtype)), as_key(self._key_text(theirs, target.dtype))
        elif len(types) > 1 and (pl.Float32() in types or not all(dtype.is_numeric() for dtype in types)):
            return None
        elif len(types) > 1 and pl.Float64() in types:
            ours, theirs = _as_double(ours, tested.dtype), _as_double(theirs, target.dtype)
        name = f"joined{len(self.joins)}"
        known = aliased(select({name: theirs}, source).distinct(), f"{name}s")
        self.joins.append(exp.Join(this=known, on=fill("_0 = _1", ours, name), side="LEFT"))
        return not_null(name)

    def _key_text(self, value: Expr, dtype: pl.DataType) -> Expr:
        """Write a key as text without a final .0, because pandas writes 7 as 7.0 once its column has a null."""
        if dtype != pl.String:
            return self.database.fill(self.database.as_text, value)
        is_whole = fill("CASE WHEN _0 LIKE '%.0' THEN _1 END", value, self._matches(value, r"-?[0-9]+\.0", "whole"))
        # SQLGlot would write SUBSTRING, which is not as widely known.
        trimmed = exp.Anonymous(this="SUBSTR", expressions=[value.copy(), fill("1"), fill("LENGTH(_0) - 2", value)])
        return fill("CASE WHEN _0 THEN _1 ELSE _2 END", is_whole, trimmed, value)

    def _returned_by(self, rule: m.Query) -> Expr:
        """A row fails if it equals a row of the query in all the columns that both have."""
        query, returned = self.custom_query(rule)
        table = self.query.table
        name = f"joined{len(self.joins)}"
        shared = {table.column(ours).key: theirs for ours, theirs in queries.own_columns(table.names, returned).items()}
        values = {f"{name}{key}": self.like_table_column(key, theirs) for key, theirs in shared.items()}
        failing = aliased(select(values | {name: fill("1")}, query).distinct(), f"{name}s")
        equal = all_of(self.database.fill(self.database.null_safe_equals, key, f"{name}{key}") for key in shared)
        rows = aliased(self.query.rows(shared, {"here": fill("1")}), "own")
        pairs = exp.select("1").from_(failing.copy()).join(exp.Join(this=rows, on=equal.copy(), side="LEFT"))
        if self.database.rows(pairs.where(fill("_0 IS NULL", "here")).limit(1), self.query.options):
            raise queries.ForeignRows(queries.STRAY_ROWS)
        self.keys.update(shared)
        self.joins.append(exp.Join(this=failing, on=equal, side="LEFT"))
        return not_null(name)

    def _outside(self, tested: Column, rule: m.Outside) -> Expr:
        value = fill("LENGTH(_0)", self.text(tested)) if rule.length else column(tested.key)
        limit = rule.edge
        if tested.dtype.is_float():
            rounded = pl.Series([float(limit)]).cast(tested.dtype).item()  # Compare at the column's own precision.
            limit = rounded if math.isfinite(rounded) else float(limit)
        elif abs(limit) >= 10**37:  # No exact literal has so many digits.
            limit = float(limit)
        elif tested.dtype.is_decimal():
            limit = Decimal(str(limit))
        else:
            limit = math.ceil(limit) if rule.end == "min" else math.floor(limit)
        return fill("_0 < _1" if rule.end == "min" else "_0 > _1", value, self.database.literal(limit))


def _as_double(value: Expr, dtype: pl.DataType) -> Expr:
    """A number that a float would round becomes null, so that it matches nothing."""
    if dtype.is_float():
        return value
    return fill(f"CASE WHEN _0 BETWEEN -{2**53} AND {2**53} THEN CAST(_0 AS DOUBLE) END", value)
