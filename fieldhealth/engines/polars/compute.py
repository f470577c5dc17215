"""One pass over a table: every metric of every grouping, from one read of the rows."""

from collections.abc import Callable
from functools import partial
from itertools import chain, islice

import numpy as np
import polars as pl

from fieldhealth.core.threads import parallel_map
from fieldhealth.engines.measured import Measured
from fieldhealth.engines.polars.grouping import Grouping, Partial
from fieldhealth.engines.polars.queries import count_returned
from fieldhealth.engines.polars.row_rules import value_matcher
from fieldhealth.engines.polars.selection import Chunk, RowReader
from fieldhealth.engines.reader import Groupings
from fieldhealth.metrics import Failing, Mismatch, Query
from fieldhealth.patterns.matching import by_distinct, mismatches
from fieldhealth.thresholds import Values


def measure(reader: RowReader, wanted: Groupings, advance: Callable[[int], None]) -> dict[tuple[str, ...], Measured]:
    groupings = [Grouping(reader, columns, metrics) for columns, metrics in wanted.items()]
    masks = {name: mask for grouping in groupings for name, mask in grouping.aggregates.masks.items()}

    def work(chunk: Chunk) -> tuple[Values, int, list[Partial]]:
        batch = reader.batch(chunk)
        few: dict[str, pl.Series] = {}
        taken = [grouping.take_distinct(batch.rows, few) for grouping in groupings]
        found = {
            name: by_distinct(few[key], partial(mismatches, rule))
            if key in few and isinstance(rule, Mismatch)
            else matchers[name](batch.rows[key])
            for name, (key, rule) in masks.items()
        }
        rows = batch.rows.lazy().with_columns(**found)
        if len(groupings) > 1:
            rows = rows.collect().lazy()
        totals = [grouping.take_totals(rows, batch.rows.height) for grouping in groupings]
        wholes = [grouping.take_wholes(batch.rows) for grouping in groupings]
        return batch.in_window, batch.undated, list(zip(totals, taken, wholes, strict=True))

    in_window, undated = np.zeros(reader.parts, int), reader.table.undated_elsewhere
    with reader.table.reading():
        chunks = reader.chunks({key for grouping in groupings for key in grouping.aggregates.keys})
        ahead = list(islice(chunks, 2))
        ahead[0] = first = ahead[0] if isinstance(ahead[0], pl.DataFrame) else ahead[0].collect()
        matchers = {name: value_matcher(reader, first[key], rule) for name, (key, rule) in masks.items()}
        if len(ahead) > 1:
            first = reader.batch(first).rows if reader.cut else first
            for grouping in groupings:
                grouping.count_across(first, reader.each if isinstance(reader.table.frame, pl.LazyFrame) else None)
        chunks = chain(iter(ahead), chunks)
        del first, ahead  # Else the first batch would stay in memory to the end.
        for rows, nulls, partials in parallel_map(work, chunks):
            in_window, undated = in_window + rows, undated + nulls
            for grouping, own in zip(groupings, partials, strict=True):
                grouping.add(own)
            advance(int(rows.sum()))
        found = {grouping.columns: Measured(*grouping.finish(), in_window, undated) for grouping in groupings}
        for measured in found.values():
            for metric in measured.values:
                if isinstance(metric, Failing) and isinstance(metric.rule, Query):
                    measured.values[metric] = count_returned(reader, metric.rule, measured.groups)
        return found
