"""Run a pass as one statement, a UNION of every grouping's branches, so that all its numbers share a snapshot."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import islice

import numpy as np
import polars as pl
from sqlglot import exp

from fieldhealth.core.errors import Code, ConfigError, SourceError
from fieldhealth.core.tuning import tuning
from fieldhealth.engines import queries
from fieldhealth.engines.measured import PART, Measured, check_size, most_cells, sort_totals
from fieldhealth.engines.reader import Groupings
from fieldhealth.engines.sql.aggregates import RETURNED, Aggregates, Branch
from fieldhealth.engines.sql.selection import RowQuery
from fieldhealth.sql.dialects.base import Database, Row, to_columns
from fieldhealth.sql.dialects.syntax import Expr, aliased, column, fill, select_list
from fieldhealth.thresholds import Values

MAX_BRANCHES = 100


def measure(query: RowQuery, wanted: Groupings) -> dict[tuple[str, ...], Measured]:
    groupings = [Aggregates(query, columns, metrics) for columns, metrics in wanted.items()]
    if query.where:  # The first grouping counts the rows in the window, which must be done before the filter.
        groupings.insert(0, Aggregates(query, (), (), filtered=False))
    branches = {grouping: list(grouping.branches(undated=grouping is groupings[0])) for grouping in groupings}
    types = {PART: pl.Int64(), **query.table.schema}
    patterns = sum(grouping.patterns for grouping in groupings)
    results = iter(_run(query, [branch for own in branches.values() for branch in own], types, patterns))
    has_parts = bool(query.cuts)
    measured: dict[tuple[str, ...], Measured] = {}
    for grouping, own in branches.items():
        keys, totals = _collect_totals(grouping, own, list(islice(results, len(own))))
        key_columns = to_columns(keys, {key: types[key] for key in grouping.by})
        cells = pl.DataFrame({"index": np.arange(len(keys)), **key_columns})
        if grouping is groupings[0]:
            # The rows without a timestamp are counted as one more part, after the last.
            parts = cells[PART].fill_null(query.parts) if query.timestamp else np.zeros(len(keys), int)
            sizes = np.bincount(parts, totals["rows"], query.parts + 1).astype(int)
        if query.timestamp:
            cells = cells.drop_nulls(PART)
        check_size(cells.height, grouping.columns, has_parts)
        cells, groups, positions = sort_totals(cells, grouping.columns, grouping.group_keys, has_parts)
        if cells.is_empty() and not has_parts and not grouping.columns:
            # An empty window gives no row when it is grouped by its part, but it still needs its totals.
            totals = {name: grouping.array(name, [None]) for name in totals}
        else:
            order = cells["index"].to_numpy()
            totals = {name: values[order] for name, values in totals.items()}
        values = {metric: finish(totals) for metric, finish in grouping.finishers.items()}
        measured[grouping.columns] = Measured(groups, positions, values, sizes[:-1], int(sizes[-1]))
    return {columns: measured[columns] for columns in wanted}


def _run(query: RowQuery, branches: list[Branch], types: Mapping[str, pl.DataType], patterns: int) -> list[list[Row]]:
    """Run the statement. Return the rows of each branch, with only that branch's values, in their order."""
    database = query.database
    names = list(dict.fromkeys(name for branch in branches for name in branch.values))
    if len(names) > tuning.columns_per_statement or len(branches) > MAX_BRANCHES or patterns > database.max_patterns:
        # The caller then tries again with half of the monitors.
        raise ConfigError.of(Code.LIMIT, "the statement would be too large for the database")
    for branch in branches:
        for key in branch.values.keys() & types.keys():
            branch.values[key] = database.for_transfer(branch.values[key], types[key])
    statement = _union(database, branches, names, limit=most_cells(bool(query.cuts)) + 2)
    index_of = {name: index for index, name in enumerate(names)}
    indexes = [[index_of[name] for name in branch.values] for branch in branches]
    results: list[list[Row]] = [[] for _ in branches]
    for row in database.rows(statement, query.options):
        number = row[len(names)]
        results[number].append(tuple(map(row.__getitem__, indexes[number])))
    return results


def _union(database: Database, branches: Sequence[Branch], names: Sequence[str], limit: int) -> Expr:
    """Each row has a column for every name, which is null if its branch lacks it, and then its branch's number."""
    subqueries = []
    for number, branch in enumerate(branches):
        values = {f"v{index}": branch.values[name] for index, name in enumerate(names) if name in branch.values}
        branch.query.set("expressions", select_list(values))
        if branch.query.args.get("group"):
            branch.query.limit(limit, copy=False)
        subqueries.append(aliased(branch.query, f"b{number}"))

    def select_from(first: int, *others: int) -> exp.Select:
        values = {}
        for index, name in enumerate(names):
            owner = next((number for number in (first, *others) if name in branches[number].values), None)
            values[f"v{index}"] = exp.Null() if owner is None else column(f"b{owner}", f"v{index}")
        query = exp.Select(expressions=select_list(values | {"branch": fill("_0", first)})).from_(
            subqueries[first], copy=False
        )
        query.set("joins", [exp.Join(this=subqueries[number], kind="CROSS") for number in others])
        return query

    selects: list[exp.Query] = [select_from(number) for number in range(len(branches))]
    if database.union_needs_types and {name for branch in branches[:2] for name in branch.values} != set(names):
        # A column that is null in the first two SELECTs would become text. An empty SELECT gives each its type.
        selects.insert(0, select_from(*range(len(branches))).where(exp.false(), copy=False))
    return reduce(lambda left, right: exp.Union(this=left, expression=right, distinct=False), selects)


def _collect_totals(
    grouping: Aggregates, branches: list[Branch], results: list[list[Row]]
) -> tuple[list[Row], dict[str, Values]]:
    """Return the keys of the groups, which the first branch has all of, and each total in their order."""
    width = len(grouping.by)
    keys = [row[:width] for row in results[0]]
    totals = {}
    for branch, rows in zip(branches, results, strict=True):
        by_key: dict[Row, list[Row]] = {}
        for row in rows:
            by_key.setdefault(row[:width], []).append(row[width:])
        if RETURNED in branch.values and grouping.columns and by_key.keys() - keys:
            raise SourceError(queries.STRAY_GROUPS)
        if branch.build:
            totals[branch.total] = grouping.array(branch.total, [branch.build(by_key.get(key, [])) for key in keys])
            continue
        ordered = [by_key[key][0] if key in by_key else None for key in keys]
        for index, name in enumerate(list(branch.values)[width:]):
            totals[name] = grouping.array(name, [row[index] if row else None for row in ordered])
    return keys, totals
