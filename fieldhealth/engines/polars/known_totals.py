"""Take a pass's totals from the table's statistics, for the columns of which it needs nothing else."""

from collections.abc import Sequence

import polars as pl

from fieldhealth.core.windows import TICK
from fieldhealth.engines import timestamps
from fieldhealth.engines.polars.grouping import Grouping
from fieldhealth.engines.polars.selection import RowReader
from fieldhealth.engines.totals import present_name, total_name
from fieldhealth.sources.statistics import Statistics, combined, has_exact_extremes, has_exact_nulls


def use_statistics(reader: RowReader, groupings: Sequence[Grouping]) -> set[int | None]:
    """Return the numbers of rows that the statistics claim. They only hold if the pass finds as many."""
    table = reader.table
    whole = next((grouping for grouping in groupings if not grouping.by), None)
    if not (table.statistics and whole and reader.selects_all_rows):
        return set()
    needed = whole.aggregates.totals_by_key()
    read_anyway = {key for grouping in groupings if grouping is not whole for key in grouping.aggregates.keys}
    keys = {
        name: key
        for position, name in enumerate(table.names)
        if (key := f"c{position}") in needed
        and key not in read_anyway
        and name not in table.fields
        and has_exact_nulls(table.schema[key])
        # These are all the totals that the fullest statistics could give.
        and needed[key] <= _totals(reader, key, Statistics(1, 0, 0, 0)).keys()
    }
    if not keys:
        return set()
    claimed = set()
    for name, parts in table.statistics({name: table.schema[key] for name, key in keys.items()}).items():
        key = keys[name]
        if (found := combined(parts)) and needed[key] <= (totals := _totals(reader, key, found)).keys():
            whole.aggregates.take_as_known(key, {total: totals[total] for total in needed[key]})
            claimed.add(found.rows)
    return claimed


def _totals(reader: RowReader, key: str, found: Statistics) -> dict[str, int]:
    assert found.rows is not None and found.nulls is not None
    dtype, present = reader.table.schema[key], found.rows - found.nulls
    totals = {present_name([key]): present}
    if found.least is None or found.most is None or not has_exact_extremes(dtype):
        return totals
    if not isinstance(dtype, pl.Date | pl.Datetime):
        return totals | {total_name("min", "value", key): found.least, total_name("max", "value", key): found.most}
    if reader.now and found.most < timestamps.edge(reader.now + TICK, dtype, reader.zone):
        return totals | {total_name("count", "past", key): present, total_name("max", "past", key): found.most}
    return totals
