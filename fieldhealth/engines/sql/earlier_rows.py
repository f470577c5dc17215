"""Write the query for the keys of a window that also stand in the rows before it."""

from collections.abc import Sequence
from copy import copy

from sqlglot import exp

from fieldhealth.core.windows import Window
from fieldhealth.engines.measured import PART
from fieldhealth.engines.sql.selection import RowQuery
from fieldhealth.sql.dialects.syntax import column, columns, fill, over, select


def repeated_keys(query: RowQuery, groups: Sequence[str], keys: Sequence[str]) -> exp.Select:
    """Select the part, the groups and the keys, once for each key of a part that one of its earlier rows has too."""
    assert query.earlier and query.window and query.timestamp
    starts, names = query.earlier.starts, list(dict.fromkeys([*groups, *keys]))
    span = copy(query)  # Its first part is the rows before the window.
    span.window = Window(query.earlier.before(query.window).start, query.window.end)
    span.cuts = (query.window.start, *query.cuts)
    # This leaves out null keys, and spares the database from grouping the keys that the window does not have.
    in_window = [exp.In(this=column(key), query=query.rows([key]).subquery(copy=False)) for key in keys]
    cell = columns([PART, *names])
    rows = span.rows(cell, {"stamp": query.timestamp})
    latest = select(cell | {"latest": fill("MAX(_0)", "stamp")}, rows, in_window, by=cell)
    paired = select(cell | {"previous": over(fill("LAG(_0)", "latest"), names, [PART])}, latest)
    is_repeated = fill("_0 IS NOT NULL", "previous")
    if len(set(starts)) > 1:
        by_part = [
            exp.If(this=fill("_0", part), true=query.time_literal(start, query.timestamp_type))
            for part, start in enumerate(starts, 1)
        ]
        is_repeated = fill("_0 >= _1", "previous", exp.Case(this=column(PART), ifs=by_part))
    return select(cell | {PART: fill("_0 - 1", PART)}, paired, [is_repeated])
