"""What is asked of an engine, answered by statements."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
from sqlglot import exp

from fieldhealth.engines.measured import Measured
from fieldhealth.engines.reader import AT_FAULT, Condition, Groupings, OtherTables, RowFilter, Selection
from fieldhealth.engines.sql.aggregates import Aggregates
from fieldhealth.engines.sql.compute import measure
from fieldhealth.engines.sql.row_rules import POSITION, Marks
from fieldhealth.engines.sql.selection import RowQuery, seen
from fieldhealth.metrics import Metric
from fieldhealth.sources import ROW, Table
from fieldhealth.sql.dialects import Expr, fill, layer
from fieldhealth.sql.dialects.syntax import column, every, over, selected, some


class SqlReader(RowQuery):
    def measure(self, wanted: Groupings, advance: Callable[[int], None]) -> dict[tuple[str, ...], Measured]:
        found = measure(self, wanted)
        advance(int(next(iter(found.values())).in_window.sum()))
        return found

    def validate(self, metric: Metric, grouping: tuple[str, ...]) -> None:
        for branch in list(Aggregates(self, grouping, [metric]).branches(undated=False))[1:]:
            self.database.fields(branch.query.select(*selected(branch.values), append=False), self.session, ())

    def failing(
        self, focus: RowFilter, keys: Sequence[str], most: int | None = None, quick: bool = False
    ) -> Iterator[pl.DataFrame]:
        """A database's rows have no position, so they come in the order of their values, which also tell them apart."""
        by = self.group_keys(focus.grouping)
        keys = list(dict.fromkeys([*keys, *by]))
        query = layer(None, self._marked(focus, keys), [column(AT_FAULT)])
        if most and by:
            ranked = layer({key: column(key) for key in keys} | {"rank": over(exp.RowNumber(), by, keys)}, query)
            query = layer(None, ranked, [fill("_0 <= _1", "rank", most)])
        elif most:
            query = query.order_by(*map(column, keys)).limit(most)
        rows = self.database.frame(query, self.remote.dtypes(keys), self.session).sort(keys)
        values = pl.struct(keys).hash()
        yield rows.with_columns(pl.struct(values, twin=pl.int_range(pl.len()).over(values)).alias(ROW))

    def sample(self, focus: RowFilter, keys: Sequence[str], size: int) -> pl.DataFrame:
        keys = list(filter(None, [*keys, focus.value]))
        marked, dtypes = self._marked(focus, keys), self.remote.dtypes(keys) | {AT_FAULT: pl.Boolean()}
        sides = (layer(None, marked, [fill(side, AT_FAULT)]) for side in ("_0", "NOT _0")[not focus.rules :])
        drawn = (side.order_by(exp.Rand()).limit(size) for side in sides)
        rows = pl.concat((self.database.frame(it, dtypes, self.session) for it in drawn), how="vertical_relaxed")
        return rows.sort(keys).sample(fraction=1, shuffle=True, seed=0)  # The same rows give the same answer.

    def tally(self, focus: RowFilter, where: Sequence[Condition]) -> pl.DataFrame:
        inside = every(map(self.holds, where)) if where else some(())
        value = fill("CAST(_0 AS DOUBLE)", focus.value or 0)
        rows = layer(
            {AT_FAULT: column(AT_FAULT), "inside": inside, "value": value},
            self._marked(focus, [it.key for it in where]),
        )
        by = {AT_FAULT: pl.Boolean(), "inside": pl.Boolean()}
        totals = {how: fill(f"{how}(_0)", "value") for how in ("sum", "min", "max")}
        query = layer({key: column(key) for key in by} | {"rows": fill("COUNT(*)")} | totals, rows, by=by)
        dtypes = {**by, "rows": pl.Int64(), **dict.fromkeys(totals, pl.Float64())}
        return self.database.frame(query, dtypes, self.session)

    def marks_of(self, focus: RowFilter, marks: Marks, within: Sequence[str] = ()) -> tuple[list[Expr], Expr]:
        """The conditions for a row to be in focus, and the one for it to be at fault, which is never null."""
        by = self.group_keys(focus.grouping)
        marks.keys.update(filter(None, [*by, focus.value]))
        kept = []
        if focus.groups and by:
            here = self.database.frame(self.rows(by).distinct(), self.remote.dtypes(by), self.session)
            found = self.matching(here, focus.grouping, focus.groups)
            rows = [found] if found.width == 1 else found.iter_slices(1)
            kept.append(some(every(self.holds(Condition("", it.name, "in", it)) for it in row) for row in rows))
        if focus.value and not self.table.schema[focus.value].is_integer():
            kept.append(fill("ABS(CAST(_0 AS DOUBLE)) < _1", focus.value, self.database.literal(float("inf"))))
        elif focus.value:
            kept.append(fill("_0 IS NOT NULL", focus.value))
        return kept, fill("COALESCE(_0, FALSE)", some(marks.broken(rule, [*within, *by]) for rule in focus.rules))

    def _marked(self, focus: RowFilter, keys: Sequence[str]) -> exp.Select:
        kept, fault = self.marks_of(focus, marks := Marks(self))
        values = {key: column(key) for key in filter(None, [*keys, focus.value])} | {AT_FAULT: fault}
        return marks.joined(layer(values, self.rows({*keys, *marks.keys}, marks.more), kept))


def split(table: Table, monitors: Mapping[str, tuple[SqlReader, RowFilter]], names: str) -> tuple[Any, Any]:
    """The good rows, and the bad with the `names` of the monitors that they break, from one statement."""
    whole = SqlReader(table, Selection(None, None, ZoneInfo("UTC")), OtherTables({}, lambda mentions: {}))
    whole = next((reader for reader, _ in monitors.values()), whole)
    remote, database, marks, broke = whole.remote, whole.database, Marks(whole), []
    for number, (title, (reader, focus)) in enumerate(monitors.items()):
        marks.reader, within = reader, [f"kept{number}"] * bool(reader.where)
        marks.more |= {name: fill("COALESCE(_0, FALSE)", reader.where) for name in within if reader.where}
        kept, fault = reader.marks_of(focus, marks, within)
        broke.append(
            fill("CASE WHEN _0 THEN _1 END", every([*map(column, within), *kept, fault]), database.literal(title))
        )
    own = {f"raw{key}": it.path[0] for key, it in remote.columns.items()}
    source = seen(remote, **{key: column("fh", name) for key, name in own.items()})
    if marks.joins:
        marks.more[POSITION] = database.fill(database.position)
    values = remote.values(marks.keys, whole.alias) | marks.more | {key: column(key) for key in own}
    listed = database.fill(database.compact or "_0", exp.Array(expressions=broke or [fill("CAST(NULL AS TEXT)")]))
    query = layer(
        {name: column(key) for key, name in own.items()} | {names: listed}, layer(values, source, alias=whole.alias)
    )
    query = query.order_by(column("fh", POSITION)) if POSITION in marks.more else query
    return database.parted(marks.joined(query), whole.session, names)
