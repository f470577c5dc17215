"""The reader for a table in a database, and `split` for such a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
from sqlglot import exp

from fieldhealth.core.text import fold_name
from fieldhealth.engines.measured import Measured
from fieldhealth.engines.reader import AT_FAULT, Condition, Groupings, OtherTables, RowFilter, Selection
from fieldhealth.engines.sql.aggregates import Aggregates
from fieldhealth.engines.sql.compute import measure
from fieldhealth.engines.sql.row_rules import POSITION, RowRules
from fieldhealth.engines.sql.selection import RowQuery, prefixed, without_nan
from fieldhealth.metrics import Failing, Metric, Query
from fieldhealth.sources import ROW, Table
from fieldhealth.sql.dialects.base import DatabaseTable
from fieldhealth.sql.dialects.syntax import (
    ALIAS,
    Expr,
    all_of,
    any_of,
    column,
    columns,
    fill,
    over,
    select,
    select_list,
)


class SqlReader(RowQuery):
    def measure(self, wanted: Groupings, report_progress: Callable[[int], None]) -> dict[tuple[str, ...], Measured]:
        rules = [metric.rule for metrics in wanted.values() for metric in metrics if isinstance(metric, Failing)]
        found = measure(self.for_rules(rules), wanted)
        report_progress(int(next(iter(found.values())).in_window.sum()))
        return found

    def validate(self, metric: Metric, grouping: tuple[str, ...]) -> None:
        # The main branch is skipped, because any users' SQL in it was checked when this reader was created.
        _, *branches = Aggregates(self, grouping, [metric]).branches(undated=False)
        for branch in branches:
            self.database.fields(branch.query.select(*select_list(branch.values), append=False), self.options, ())

    def failing(
        self, focus: RowFilter, keys: Sequence[str], most: int | None = None, quick: bool = False
    ) -> Iterator[pl.DataFrame]:
        """A database's rows have no position, so they are ordered and identified by their values."""
        by = self.group_keys(focus.grouping)
        keys = list(dict.fromkeys([*keys, *by]))
        query = select(None, self._flagged_rows(focus, keys), [column(AT_FAULT)])
        if most and by:
            ranked = select(columns(keys) | {"rank": over(exp.RowNumber(), by, keys)}, query)
            query = select(None, ranked, [fill("_0 <= _1", "rank", most)])
        elif most:
            query = query.order_by(*map(column, keys)).limit(most)
        rows = self._fetch(focus, query, self.remote.dtypes(keys)).sort(keys)
        hashed = pl.struct(keys).hash()
        yield rows.with_columns(pl.struct(hashed, occurrence=pl.int_range(pl.len()).over(hashed)).alias(ROW))

    def sample(self, focus: RowFilter, keys: Sequence[str], size: int) -> pl.DataFrame:
        keys = [*keys, focus.value] if focus.value else list(keys)
        flagged = self._flagged_rows(focus, keys)
        dtypes = self.remote.dtypes(keys) | {AT_FAULT: pl.Boolean()}
        samples = []
        for template in ("_0", "NOT _0") if focus.rules else ("NOT _0",):
            query = select(None, flagged, [fill(template, AT_FAULT)]).order_by(exp.Rand()).limit(size)
            samples.append(self._fetch(focus, query, dtypes))
        rows = pl.concat(samples, how="vertical_relaxed")
        return rows.sort(keys).sample(fraction=1, shuffle=True, seed=0)  # The same rows give the same answer.

    def tally(self, focus: RowFilter, where: Sequence[Condition]) -> pl.DataFrame:
        values = {
            AT_FAULT: column(AT_FAULT),
            "inside": all_of(map(self.condition, where)) if where else exp.false(),
            "value": fill("CAST(_0 AS DOUBLE)", focus.value or 0),
        }
        rows = select(values, self._flagged_rows(focus, [condition.key for condition in where]))
        by = {AT_FAULT: pl.Boolean(), "inside": pl.Boolean()}
        totals = {how: fill(f"{how}(_0)", "value") for how in ("sum", "min", "max")}
        query = select(columns(by) | {"rows": fill("COUNT(*)")} | totals, rows, by=by)
        dtypes = {**by, "rows": pl.Int64(), **dict.fromkeys(totals, pl.Float64())}
        return self._fetch(focus, query, dtypes)

    def returned(self, query: Query) -> pl.DataFrame:
        statement = self.user_sql(query.sql, "sql")
        names = [field.path[0] for field in self.describe(statement, "sql")]
        fields = self.describe(statement, "sql", set(map(fold_name, names)))
        result = DatabaseTable(self.database, statement, {f"c{at}": field for at, field in enumerate(fields)})
        rows = self.database.frame(
            select(result.values(result.fields), statement), result.dtypes(result.fields), self.options
        )
        return pl.DataFrame(dict(zip(names, rows, strict=True)))

    def focus_conditions(
        self, focus: RowFilter, rules: RowRules, partition: Sequence[str] = ()
    ) -> tuple[list[Expr], Expr]:
        """Return the conditions for a row to pass the filter, and the one for it to fail, which is never null."""
        by = self.group_keys(focus.grouping)
        rules.keys.update(filter(None, [*by, focus.value]))
        conditions = []
        if focus.groups and by:
            present = self.database.frame(self.rows(by).distinct(), self.remote.dtypes(by), self.options)
            groups = self.matching(present, focus.grouping, focus.groups)
            # One column needs one IN, and several columns need a condition for each group.
            chunks = [groups] if groups.width == 1 else groups.iter_slices(1)
            tests = ([self.condition(Condition("", keys.name, "in", keys)) for keys in chunk] for chunk in chunks)
            conditions.append(any_of(map(all_of, tests)))
        if focus.value and self.table.schema[focus.value].is_integer():
            conditions.append(fill("_0 IS NOT NULL", focus.value))
        elif focus.value:
            conditions.append(fill("ABS(CAST(_0 AS DOUBLE)) < _1", focus.value, self.database.literal(float("inf"))))
        fails = any_of(rules.breaks(rule, [*partition, *by]) for rule in focus.rules)
        return conditions, fill("COALESCE(_0, FALSE)", fails)

    def _flagged_rows(self, focus: RowFilter, keys: Sequence[str]) -> exp.Select:
        """Select these keys, the filter's value and `AT_FAULT` for the rows that pass the filter."""
        rules = RowRules(self)
        conditions, fails = self.focus_conditions(focus, rules)
        values = columns(filter(None, [*keys, focus.value])) | {AT_FAULT: fails}
        rows = self.for_rules(focus.rules).rows({*keys, *rules.keys}, rules.extra)
        return rules.with_joins(select(values, rows, conditions))

    def _fetch(self, focus: RowFilter, query: exp.Select, dtypes: Mapping[str, pl.DataType]) -> pl.DataFrame:
        return self.database.frame(query, dtypes, self.for_rules(focus.rules).options)


def split(table: Table, monitors: Mapping[str, tuple[SqlReader, RowFilter]], names: str) -> tuple[Any, Any]:
    """Return the good rows and the bad, from one statement. The column `names` lists the monitors that a row fails."""
    if monitors:
        first, _ = next(iter(monitors.values()))
    else:
        first = SqlReader(table, Selection(None, None, ZoneInfo("UTC")), OtherTables({}, lambda mentions: {}))
    database = first.database
    rules = RowRules(first)
    failures = []
    for number, (title, (reader, focus)) in enumerate(monitors.items()):
        rules.query = reader
        # Every row must be returned, so a monitor's where filter becomes a column.
        filters = {f"kept{number}": fill("COALESCE(_0, FALSE)", reader.where)} if reader.where else {}
        rules.extra |= filters
        conditions, fails = reader.focus_conditions(focus, rules, list(filters))
        applies = all_of([*map(column, filters), *conditions, fails])
        failures.append(fill("CASE WHEN _0 THEN _1 END", applies, database.literal(title)))
    if rules.joins:  # A join may change the order of the rows.
        rules.extra[POSITION] = database.fill(database.row_number)
    # The rules see NaN as null, but the rows are returned as they are.
    originals = {f"raw{key}": field.path[0] for key, field in first.remote.columns.items()}
    source = without_nan(first.remote, {key: column(ALIAS, name) for key, name in originals.items()})
    values = first.remote.values(rules.keys, first.alias) | rules.extra | columns(map(prefixed, originals))
    output = {name: column(prefixed(key)) for key, name in originals.items()}
    titles = exp.Array(expressions=failures or [fill("CAST(NULL AS TEXT)")])
    output[names] = database.fill(database.list_without_nulls, titles)
    query = select(output, select(values, source, alias=first.alias))
    if POSITION in rules.extra:
        query = query.order_by(column(ALIAS, POSITION))
    options = first.for_rules(rule for _, focus in monitors.values() for rule in focus.rules).options
    return database.split(rules.with_joins(query), options, names)
