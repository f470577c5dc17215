"""One pass as one statement, so that all its numbers come from one snapshot: a UNION of each grouping's branches."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import polars as pl
from sqlglot import exp

from fieldhealth.core.errors import Code, ConfigError, SourceError
from fieldhealth.core.tuning import tuning
from fieldhealth.engines import queries
from fieldhealth.engines.measured import PART, Measured, arranged, check_size, most_cells
from fieldhealth.engines.reader import Groupings
from fieldhealth.engines.sql.aggregates import Aggregates, Branch
from fieldhealth.engines.sql.selection import RowQuery
from fieldhealth.sql.dialects import Database, Expr, fill
from fieldhealth.sql.dialects.base import Row, series
from fieldhealth.sql.dialects.syntax import aliased, selected
from fieldhealth.thresholds import Values

MAX_BRANCHES = 100


def measure(reader: RowQuery, wanted: Groupings) -> dict[tuple[str, ...], Measured]:
    """The rows before the where filter are counted by the first grouping, or if there is a filter, by one more."""
    database, cut = reader.database, bool(reader.cuts)
    groupings = [Aggregates(reader, columns, metrics) for columns, metrics in wanted.items()]
    groupings[:0] = [Aggregates(reader, (), (), filtered=False)] * bool(reader.where)
    owned = [(each, branch) for each in groupings for branch in each.branches(undated=each is groupings[0])]
    names = list(dict.fromkeys(name for _, branch in owned for name in branch.values))
    patterns = sum(each.patterns for each in groupings)
    if len(names) > tuning.columns_per_statement or len(owned) > MAX_BRANCHES or patterns > database.most_patterns:
        raise ConfigError.of(Code.LIMIT, "the statement would be too large for the database")  # The pass is halved.
    types = {PART: pl.Int64(), **reader.table.schema}
    branches = [
        each._replace(
            values={key: database.carried(it, types[key]) if key in types else it for key, it in each.values.items()}
        )
        for _, each in owned
    ]
    found: list[list[Row]] = [[] for _ in owned]
    for row in database.rows(_union(database, branches, names, most_cells(cut) + 2), reader.session):
        found[row[-1]].append(row)
    measured: dict[tuple[str, ...], Measured] = {}
    for grouping in groupings:
        own = [(branch, rows) for (it, branch), rows in zip(owned, found, strict=True) if it is grouping]
        keys, totals = _merged(grouping, own, {name: at for at, name in enumerate(names)})
        held = {key: series([it[at] for it in keys], types[key]) for at, key in enumerate(grouping.by)}
        cells = pl.DataFrame({"at": np.arange(len(keys)), **held})
        if grouping is groupings[0]:
            parts = cells[PART].fill_null(reader.parts) if reader.stamp else np.zeros(len(keys), int)
            sizes = np.bincount(parts, totals["rows"], reader.parts + 1).astype(int)
        cells = cells.drop_nulls(PART) if reader.stamp else cells
        check_size(cells.height, grouping.columns, cut)
        cells, groups, parted = arranged(cells, grouping.columns, grouping.group_keys, cut)
        order = cells["at"].to_numpy()
        if not (len(order) or cut or grouping.columns):  # Grouped by its part, an empty window has no row.
            order = np.array([len(keys)])
        totals = {name: np.append(it, grouping.array(name, [None]))[order] for name, it in totals.items()}
        values = {metric: finish(totals) for metric, finish in grouping.finishers.items()}
        measured[grouping.columns] = Measured(groups, parted, values, sizes[:-1], int(sizes[-1]))
    return {columns: measured[columns] for columns in wanted}


def _union(database: Database, branches: Sequence[Branch], names: Sequence[str], most: int) -> Expr:
    """Each row has all the names, null where they are another branch's, and last the number of its own."""
    queries = []
    for number, (query, values, _) in enumerate(branches):
        query.set("expressions", selected({f"v{at}": it for at, name in enumerate(names) if (it := values.get(name))}))
        queries.append(aliased(query.limit(most, copy=False) if query.args.get("group") else query, f"b{number}"))

    def listed(among: Sequence[int], number: int) -> exp.Select:
        owners = (next((it for it in among if name in branches[it][1]), None) for name in names)
        values = (exp.Null() if it is None else exp.column(f"v{at}", f"b{it}") for at, it in enumerate(owners))
        query = exp.Select(expressions=[*values, fill("_0", number)]).from_(queries[among[0]], copy=False)
        query.set("joins", [exp.Join(this=queries[it], kind="CROSS") for it in among[1:]])
        return query

    parts: list[exp.Query] = [listed([number], number) for number in range(len(branches))]
    if database.typed_nulls and any(not {*branches[0][1], *branches[1][1]} >= set(it) for _, it, _ in branches[2:]):
        parts.insert(0, listed(range(len(branches)), 0).where(exp.false(), copy=False))
    return reduce(lambda left, right: exp.Union(this=left, expression=right, distinct=False), parts)


def _merged(
    grouping: Aggregates, branches: Sequence[tuple[Branch, list[Row]]], places: dict[str, int]
) -> tuple[list[Row], dict[str, Values]]:
    """The values of `by` in the first branch, and each total in their order."""
    by, totals = [places[key] for key in grouping.by], {}
    cells = [tuple(row[at] for at in by) for row in branches[0][1]]
    for (_, values, whole), rows in branches:
        names, found = [name for name in values if name not in grouping.by], dict[Row, list[Row]]()
        for row in rows:
            found.setdefault(tuple(row[at] for at in by), []).append(tuple(row[places[name]] for name in names))
        if "returned" in values and found.keys() - cells and grouping.columns:
            raise SourceError(queries.STRAY_GROUPS)
        ordered = [found.get(cell, []) for cell in cells]
        if whole:
            totals[whole[0]] = grouping.array(whole[0], list(map(whole[1], ordered)))
        for at, name in enumerate(() if whole else names):
            totals[name] = grouping.array(name, [rows[0][at] if rows else None for rows in ordered])
    return cells, totals
