"""The selected rows as a query, with the user's SQL in it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from datetime import date, datetime
from itertools import pairwise
from typing import Literal

import polars as pl
from sqlglot import exp

from fieldhealth.checks import Sql
from fieldhealth.core.errors import Code, ConfigError, at_setting, suggest
from fieldhealth.core.text import quoted
from fieldhealth.engines import timestamps
from fieldhealth.engines.measured import PART
from fieldhealth.engines.reader import Condition, OtherTables, Reader, Selection, nan_key
from fieldhealth.engines.sql.conditions import holds
from fieldhealth.sources import ReadRequest, Table
from fieldhealth.sql import guard, sandbox
from fieldhealth.sql.dialects import DatabaseTable, Expr, Field, Session, fill, layer
from fieldhealth.sql.dialects.syntax import column


class RowQuery(Reader):
    def __init__(self, table: Table, selection: Selection, others: OtherTables) -> None:
        super().__init__(table, selection, others)
        assert table.remote
        self.remote, self.database, self.cuts = table.remote, table.remote.database, selection.cuts
        timestamp = selection.span[0] if selection.span else None
        own = {"sql": selection.query, "where": selection.where, "timestamp": getattr(timestamp, "sql", None)}
        what = " or ".join(sandbox.NAMES[key] for key, text in own.items() if text is not None)
        what = what or "a slice" * bool(selection.computed)
        self.session = Session(self.zone.key, self.timeout, what)
        written = " ".join([*filter(None, own.values()), *selection.computed])
        self.alias = table.name if f'"{table.name}"' in written else table.name.lower()
        self.source = _as_seen_by(written, self.remote)
        self.stamp: Expr | None = None
        self.where: Expr | None = None
        with at_setting("timestamp"):
            if isinstance(timestamp, str):
                found = table.column(timestamp, "time")
                self.stamp, self.stamp_type = self.remote.values([found.key], self.alias)[found.key], found.dtype
            elif isinstance(timestamp, Sql):
                value = self.users(timestamp.sql, "timestamp")
                [field] = self.described(layer({"t": value}, self.source, alias=self.alias), "timestamp", ["t"])
                self.stamp, self.stamp_type = self.database.fill(field.form, value), field.dtype
                self._check_stamp()
        if selection.where is not None:
            with at_setting("where"):
                self.where = self.users(selection.where, "where")
                self.described(layer({}, self.source, [self.where], alias=self.alias), "where")
        computed = {}
        for text in selection.computed:
            value = self.users(text, "slice")
            [field] = self.described(layer({"x": value}, self.source, alias=self.alias), "slice", ["x"])
            if guard.is_condition(text, self.database.dialect):  # In SQLite it is 0 or 1.
                field = replace(field, dtype=pl.Boolean(), form="_0")
            computed[text] = replace(field, path=(), computed=value)
        self.table = table.extended({text: field.dtype for text, field in computed.items()})
        keyed = {f"c{at}": field for at, field in enumerate(computed.values(), len(table.names))}
        self.remote = replace(self.remote, fields=self.remote.fields | keyed)

    def rows(
        self, keys: Collection[str], more: Mapping[str, Expr] = {}, undated: bool = False, filtered: bool = True
    ) -> exp.Select:
        """With these keys. `PART` is one too; it is null for the `undated` rows, if they are taken along."""
        keys = {*keys, *([self.only.key] if self.only else ())}
        fields, source = self.remote.fields, self.source
        nans = {nan_key(key): key for key in fields if key[0] == "c" and nan_key(key) in keys}
        if nans:
            raws = {f"fh_{name}": column("fh", *fields[key].path) for name, key in nans.items()}
            lost = f"CASE WHEN _0 IS NOT NULL AND {self.database.not_nan} IS NULL THEN 1 END"
            source = seen(self.remote, **{name: self.database.fill(lost, raw) for name, raw in raws.items()})
        values = self.remote.values(keys - {PART, *nans}, self.alias) | {name: column(f"fh_{name}") for name in nans}
        if PART in keys:
            values[PART] = self._part()
        query = layer(values | dict(more), source, self._conditions(undated, filtered), alias=self.alias)
        return layer(None, query, [self.holds(self.only)]) if self.only and filtered else query

    def named(self, keys: Collection[str]) -> exp.Select:
        """With the table's own columns as users' SQL sees them, and each of these keys with fh_ before it."""
        own = {f"own {key}": field.path[0] for key, field in self.remote.columns.items()}
        rows = copy(self)
        rows.source = seen(self.remote)
        query = rows.rows(keys, {key: column(self.alias, name) for key, name in own.items()})
        return layer(
            {name: column(key) for key, name in own.items()} | {f"fh_{key}": column(key) for key in keys}, query
        )

    def holds(self, condition: Condition) -> Expr:
        return holds(self.database, condition, self.table.schema[condition.key])

    def users(self, text: str, key: str) -> Expr:
        """In a custom_sql test, the table's own name stands for the selected rows."""

        def source(name: str) -> Expr:
            if name.lower() == self.alias.lower():
                conditions = list(self._conditions()) if key == "sql" else []
                return layer(None, self.source, conditions, alias=self.alias) if conditions else self.source
            other = self.other(name, ReadRequest(()))
            if not (other.remote and (beside := self.database.beside(other.remote))):
                hint = "A database's SQL can name its own tables only; the reference test works across sources."
                raise ConfigError.of(Code.SQL, f"{quoted(name)} is not in the database of {self.table.name}", hint)
            return _as_seen_by(text, DatabaseTable(self.database, beside, other.remote.fields))

        return guard.bound(text, sandbox.NAMES[key], self.database.dialect, key == "sql", source)

    def other(self, name: str, wanted: ReadRequest) -> Table:
        if name.lower() not in self.others.tables:
            hint = f"{suggest(name, self.others.tables, 'tables')} Others go in the project, or in fh.scan's tables."
            raise ConfigError.of(Code.NOT_FOUND, f"no table {quoted(name)}", hint)
        return self.others.tables[name.lower()](wanted)

    def described(self, query: Expr, key: str, typed: Collection[str] | None = ()) -> list[Field]:
        return self.database.fields(query, self.session._replace(what=sandbox.NAMES[key]), typed)

    def edge(self, moment: datetime, dtype: pl.DataType) -> Expr:
        return self.database.time(timestamps.edge(moment, dtype, self.zone), dtype)

    def _conditions(self, undated: bool = False, filtered: bool = True) -> Iterator[Expr]:
        if self.stamp and self.window:
            edges = (self.edge(it, self.stamp_type) for it in (self.window.start, self.window.end))
            yield fill(f"_0 >= _1 AND _0 < _2{' OR _0 IS NULL' * undated}", self.stamp, *edges)
        if self.where and filtered:
            yield self.where

    def _part(self) -> Expr:
        assert self.stamp
        edges = [timestamps.edge(cut, self.stamp_type, self.zone) for cut in self.cuts]
        if not edges:
            return fill("CASE WHEN _0 IS NOT NULL THEN 0 END", self.stamp)
        ticks = self.database.carried(self.stamp, self.stamp_type)
        runs = list(_runs(edges))

        def search(some: Sequence[tuple[int, int]]) -> Expr:
            """Windows are mostly of one length, so each run of them takes one division."""
            (at, step), (middle, _) = some[0], some[len(some) // 2]
            if len(some) > 1:
                halves = search(some[: len(some) // 2]), search(some[len(some) // 2 :])
                edge = self.database.time(edges[middle], self.stamp_type)
                return fill("CASE WHEN _0 < _1 THEN _2 WHEN _0 >= _1 THEN _3 END", self.stamp or "", edge, *halves)
            steps = self.database.fill(self.database.quotient, fill("_0 - _1", ticks, edges[at]), step) if step else 0
            return fill("_0 + _1", at + 1, steps)

        return search([(-1, 0), *runs])

    def _extreme(self, end: Literal["min", "max"]) -> date | None:
        assert self.stamp
        query = layer({"found": fill(f"{end}(_0)", "stamp")}, self.rows((), {"stamp": self.stamp}))
        found: date | None = self.database.frame(query, {"found": self.stamp_type}, self.session).item()
        return found


def seen(remote: DatabaseTable, **more: Expr) -> Expr:
    """The table as users' SQL sees it: with its own names and types, but no NaN."""
    forms = {it.path[0]: it.form if it.form == remote.database.not_nan else "_0" for it in remote.columns.values()}
    if set(forms.values()) == {"_0"} and not more:
        return remote.source
    return layer(
        {name: remote.database.fill(it, column("fh", name)) for name, it in forms.items()} | more, remote.source
    )


def _as_seen_by(text: str, remote: DatabaseTable) -> Expr:
    """The table itself if the SQL names no column that can hold NaN, since a subquery has no keys or privileges."""
    floats = (it.path[0] for it in remote.columns.values() if it.form == remote.database.not_nan)
    named = any(re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)|columns\s*\(", text) or '"' in name for name in floats)
    return seen(remote) if named else remote.source


def _runs(edges: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Where each run of equal steps starts, and its step; the last edge has none."""
    before = None
    for at, (start, end) in enumerate(pairwise(edges)):
        if end - start != before:
            yield at, (before := end - start)
    yield len(edges) - 1, 0
