"""Write the query for the selected rows: those in the window that pass the user's filter."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from datetime import date, datetime
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import polars as pl
from sqlglot import exp

from fieldhealth.checks import Sql
from fieldhealth.core.codes import RowCode, TimeCode
from fieldhealth.core.errors import Code, ConfigError, at_setting, suggest
from fieldhealth.core.text import quoted
from fieldhealth.engines import timestamps
from fieldhealth.engines.measured import PART
from fieldhealth.engines.reader import Condition, OtherTables, Reader, Selection, nan_key
from fieldhealth.engines.sql.codes import write
from fieldhealth.metrics import Violation
from fieldhealth.sources import ReadRequest, Table
from fieldhealth.sql import guard, sandbox
from fieldhealth.sql.dialects.base import DatabaseTable, Field, QueryOptions
from fieldhealth.sql.dialects.syntax import ALIAS, Expr, column, fill, is_in, select


class RowQuery(Reader):
    """Creating one checks the user's SQL against the database, without reading any rows."""

    def __init__(self, table: Table, selection: Selection, others: OtherTables) -> None:
        super().__init__(table, selection, others)
        assert table.remote
        self.remote = table.remote
        self.database = table.remote.database
        self.cuts = selection.cuts
        timestamp = selection.span[0] if selection.span else None
        settings = {"sql": selection.query, "where": selection.where, "timestamp": getattr(timestamp, "sql", None)}
        what = " or ".join(sandbox.SETTING_LABELS[key] for key, text in settings.items() if text is not None)
        if selection.computed and not what:
            what = sandbox.SETTING_LABELS["slice"]
        self.options = QueryOptions(self.zone.key, self.timeout, what)
        all_sql = " ".join([*filter(None, settings.values()), *selection.computed])
        # The user's SQL may qualify a column by the table's name, which keeps its case only if it is quoted.
        quote = self.database.quote
        self.alias = table.name if f"{quote}{table.name}{quote}" in all_sql else self.database.unquoted(table.name)
        self.source = _source_for(all_sql, self.remote)
        self.timestamp: Expr | None = None
        self.timestamp_field: Field | None = None  # It is None if the timestamp is computed.
        self.where: Expr | None = None
        with at_setting("timestamp"):
            if isinstance(timestamp, str):
                found = table.column(timestamp, "time")
                self.timestamp = self.remote.value(found.key, self.alias)
                self.timestamp_type = found.dtype
                self.timestamp_field = self.remote.fields[found.key]
            elif isinstance(timestamp, Sql):
                field = self._computed(timestamp.sql, "timestamp")
                assert field.computed
                self.timestamp = self.database.fill(field.template, field.computed)
                self.timestamp_type = field.dtype
                self._check_stamp()
        if selection.where is not None:
            with at_setting("where"):
                self.where = self.user_sql(selection.where, "where")
                self.describe(select({}, self.source, [self.where], alias=self.alias), "where")
        slices = {}
        for text in selection.computed:
            slices[text] = self._computed(text, "slice")
            if guard.is_condition(text, self.database):  # A database without Booleans would give 0 and 1.
                slices[text] = replace(slices[text], dtype=pl.Boolean(), template="_0")
        self.table = table.extended({text: field.dtype for text, field in slices.items()})
        added = {f"c{index}": field for index, field in enumerate(slices.values(), len(table.names))}
        self.remote = replace(self.remote, fields=self.remote.fields | added)

    def rows(
        self, keys: Collection[str], extra: Mapping[str, Expr] = {}, undated: bool = False, filtered: bool = True
    ) -> exp.Select:
        """Select these keys, which may include `PART`, and the `extra` values.

        With `undated`, the rows that have no timestamp are included, and their part is null.
        """
        keys = {*keys, self.extra_condition.key} if self.extra_condition else set(keys)
        nan_flags = {}
        for key, field in self.remote.fields.items():
            if key.startswith("c") and nan_key(key) in keys:
                template = f"CASE WHEN _0 IS NOT NULL AND {self.database.nan_to_null} IS NULL THEN 1 END"
                nan_flags[nan_key(key)] = self.database.fill(template, column(ALIAS, *field.path))
        source = without_nan(self.remote, nan_flags) if nan_flags else self.source
        values = self.remote.values(keys - {PART, *nan_flags}, self.alias)
        values |= {key: column(prefixed(key)) for key in nan_flags}
        if PART in keys:
            values[PART] = self._part()
        query = select(values | dict(extra), source, self._conditions(undated, filtered), alias=self.alias)
        return (
            select(None, query, [self.condition(self.extra_condition)]) if self.extra_condition and filtered else query
        )

    def rows_for_user_sql(self, keys: Collection[str]) -> exp.Select:
        """Select the table's columns under their real names, and these keys under `prefixed` names."""
        names = {f"own {key}": field.path[0] for key, field in self.remote.columns.items()}
        reader = copy(self)
        reader.source = without_nan(self.remote)
        rows = reader.rows(keys, {key: column(self.alias, name) for key, name in names.items()})
        values = {name: column(key) for key, name in names.items()}
        return select(values | {prefixed(key): column(key) for key in keys}, rows)

    def beside(self, other: Table, selection: Selection) -> "RowQuery | None":
        """Return a reader of another table for this one's statements, or None if they cannot reach that table."""
        if not (other.remote and (source := self.database.source_of(other.remote))):
            return None
        remote = DatabaseTable(self.database, source, other.remote.fields)
        return type(self)(replace(other, remote=remote), selection, self.others)

    def for_rules(self, rules: Iterable[object]) -> Self:
        """Return a reader whose statements may hold the SQL of these rules. Other monitors share this one."""
        texts = [rule.sql for rule in rules if isinstance(rule, Violation)]
        if not texts:
            return self
        reader = copy(self)
        what = " or ".join(filter(None, [sandbox.SETTING_LABELS["rule"], self.options.what]))
        reader.options = self.options._replace(what=what)
        if self.source is self.remote.source:
            reader.source = _source_for(" ".join(texts), self.remote)
        return reader

    def violation(self, rule: Violation) -> Expr:
        """Check a rule's SQL, and write the condition that it is false as an `extra` value of `rows`."""
        with at_setting("sql"):
            holds = self.user_sql(rule.sql, "rule")
            # A WHERE clause makes the database refuse aggregates and window functions.
            query = select({"x": holds}, self.source, [fill("_0 IS NULL", holds)], alias=self.alias)
            dtype = self.describe(query, "rule")[0].dtype
            if self.database.has_booleans or not dtype.is_integer():
                self.check_rule_type(dtype)
        fails = fill("NOT _0", holds)
        # The filter may keep out the rows on which the rule would raise an error.
        return fill("CASE WHEN _0 THEN _1 END", self.where, fails) if self.where else fails

    def condition(self, condition: Condition) -> Expr:
        """Write the condition over a column of `rows`. It is never null."""
        dtype = self.table.schema[condition.key]
        value = self.database.for_transfer(column(condition.key), dtype)
        values = condition.values
        if isinstance(dtype, pl.Date | pl.Datetime):
            values = values.cast(dtype).to_physical()
        literals = list(map(self.database.literal, values.drop_nulls()))
        if condition.test in (">=", "<"):
            return fill(f"COALESCE(_0 {condition.test} _1, FALSE)", value, *literals)
        is_null = fill("_0 IS NULL", condition.key) if values.has_nulls() else exp.false()
        listed = fill("(_0 OR COALESCE(_1, FALSE))", is_null, is_in(value, literals))
        return listed if condition.test == "in" else exp.Not(this=listed)

    def user_sql(self, text: str, setting: str) -> Expr:
        """Check the SQL of a monitor's setting, and bind the tables that it names."""

        def source_of(name: str) -> Expr:
            if name.lower() == self.alias.lower():
                # In a custom_sql test, the table's own name stands for the selected rows.
                if setting == "sql" and (conditions := list(self._conditions())):
                    return select(None, self.source, conditions, alias=self.alias)
                return self.source
            selection = dict(self.selection.alongside).get(name.lower()) if setting == "sql" else None
            other = self.other_table(name, ReadRequest(None if selection else ()))
            if selection and (windowed := self.beside(other, selection)):
                return select(None, without_nan(windowed.remote), windowed._conditions(), alias=windowed.alias)
            if not (other.remote and (source := self.database.source_of(other.remote))):
                hint = "A database's SQL can name its own tables only; the reference test works across sources."
                raise ConfigError.of(Code.SQL, f"{quoted(name)} is not in the database of {self.table.name}", hint)
            return _source_for(text, DatabaseTable(self.database, source, other.remote.fields))

        return guard.bind_tables(text, sandbox.SETTING_LABELS[setting], self.database, setting == "sql", source_of)

    def other_table(self, name: str, wanted: ReadRequest) -> Table:
        if name.lower() not in self.others.tables:
            hint = f"{suggest(name, self.others.tables, 'tables')} Others go in the project, or in fh.scan's tables."
            raise ConfigError.of(Code.NOT_FOUND, f"no table {quoted(name)}", hint)
        return self.others.tables[name.lower()](wanted)

    def describe(self, query: Expr, setting: str, names: Collection[str] = ()) -> list[Field]:
        """Return the columns of a query that holds the SQL of this setting, which any error will name."""
        return self.database.fields(query, self.options._replace(what=sandbox.SETTING_LABELS[setting]), names)

    def time_literal(self, moment: datetime, dtype: pl.DataType) -> Expr:
        return self.database.time_literal(timestamps.edge(moment, dtype, self.zone), dtype)

    def _add_codes(self, codes: Mapping[str, RowCode]) -> None:
        stamp = (self.timestamp, self.timestamp_type) if self.timestamp else None
        added = {}
        for key, code in codes.items():
            source = None if isinstance(code, TimeCode) else self.table.column(code.column)
            value = (self.remote.value(source.key, self.alias), source.dtype) if source else None
            added[key] = Field((), pl.Int64(), "", computed=write(code, self.database, value, stamp))
        self.remote = replace(self.remote, fields=self.remote.fields | added)

    def _names_in(self, rule: Violation) -> Collection[str]:
        return guard.column_names(rule.sql, self.database)

    def _computed(self, text: str, setting: str) -> Field:
        value = self.user_sql(text, setting)
        [field] = self.describe(select({"x": value}, self.source, alias=self.alias), setting, ["x"])
        return replace(field, path=(), computed=value)

    def _conditions(self, undated: bool = False, filtered: bool = True) -> Iterator[Expr]:
        if self.timestamp and self.window:
            start, end = (
                timestamps.edge(moment, self.timestamp_type, self.zone)
                for moment in (self.window.start, self.window.end)
            )
            if field := self.timestamp_field:
                stored = column(self.alias, *field.path)
                if for_index := self.database.index_condition(field, stored, start, end, undated):
                    yield for_index
            edges = (self.database.time_literal(ticks, self.timestamp_type) for ticks in (start, end))
            template = "_0 >= _1 AND _0 < _2 OR _0 IS NULL" if undated else "_0 >= _1 AND _0 < _2"
            yield fill(template, self.timestamp, *edges)
        if self.where and filtered:
            yield self.where

    def _part(self) -> Expr:
        """Write the number of each row's part, as a binary search for its stretch and a division within that."""
        timestamp = self.timestamp
        assert timestamp
        edges = [timestamps.edge(cut, self.timestamp_type, self.zone) for cut in self.cuts]
        if not edges:
            return fill("CASE WHEN _0 IS NOT NULL THEN 0 END", timestamp)
        ticks = self.database.for_transfer(timestamp, self.timestamp_type)

        def search(stretches: Sequence[_Stretch]) -> Expr:
            if middle := len(stretches) // 2:
                edge = self.database.time_literal(stretches[middle].start, self.timestamp_type)
                before, after = search(stretches[:middle]), search(stretches[middle:])
                return fill("CASE WHEN _0 < _1 THEN _2 WHEN _0 >= _1 THEN _3 END", timestamp, edge, before, after)
            [stretch] = stretches
            if not stretch.step:
                return fill("_0", stretch.first_part)
            steps = self.database.fill(
                self.database.integer_division, fill("_0 - _1", ticks, stretch.start), stretch.step
            )
            return fill("_0 + _1", stretch.first_part, steps)

        return search(_stretches(edges))

    def _extreme(self, end: Literal["min", "max"]) -> date | None:
        assert self.timestamp
        query = select({"found": fill(f"{end}(_0)", "stamp")}, self.rows((), {"stamp": self.timestamp}))
        found: date | None = self.database.frame(query, {"found": self.timestamp_type}, self.options).item()
        return found


def prefixed(key: str) -> str:
    """Return a name for a key that stands beside the table's real columns, and must not clash with them."""
    return f"fh_{key}"


def without_nan(remote: DatabaseTable, extra: Mapping[str, Expr] = {}) -> Expr:
    """Return the table as users' SQL sees it, with NaN as null, and with the `extra` values under `prefixed` names."""
    floats = _float_columns(remote)
    if not floats and not extra:
        return remote.source
    values = {field.path[0]: column(ALIAS, *field.path) for field in remote.columns.values()}
    values |= {name: remote.database.fill(remote.database.nan_to_null, values[name]) for name in floats}
    return select(values | {prefixed(key): value for key, value in extra.items()}, remote.source)


def _source_for(text: str, remote: DatabaseTable) -> Expr:
    """Use the table itself unless the SQL may read a NaN, because a subquery has no keys or column privileges."""
    for name in _float_columns(remote):
        if '"' in name or re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)|columns\s*\(", text):
            return without_nan(remote)
    return remote.source


def _float_columns(remote: DatabaseTable) -> list[str]:
    template = remote.database.nan_to_null
    return [field.path[0] for field in remote.columns.values() if field.template == template != "_0"]


class _Stretch(NamedTuple):
    """Consecutive parts of equal length. There are few stretches, because windows mostly have one length."""

    first_part: int
    start: int  # In ticks.
    step: int  # The length of each part, or 0 for the first and the last part, which are open at one end.


def _stretches(edges: Sequence[int]) -> list[_Stretch]:
    stretches = [_Stretch(0, edges[0], 0)]
    for part, (start, end) in enumerate(pairwise(edges), 1):
        if part == 1 or end - start != stretches[-1].step:
            stretches.append(_Stretch(part, start, end - start))
    return [*stretches, _Stretch(len(edges), edges[-1], 0)]
