"""One pass over a table: every metric of every grouping, from one read of the rows."""

from collections.abc import Callable
from itertools import chain, islice

import numpy as np
import polars as pl

from fieldhealth.core.threads import parallel_map
from fieldhealth.engines.measured import Measured
from fieldhealth.engines.polars import row_rules
from fieldhealth.engines.polars.grouping import BatchResult, Grouping
from fieldhealth.engines.polars.known_totals import use_statistics
from fieldhealth.engines.polars.selection import Chunk, RowReader
from fieldhealth.engines.reader import Groupings
from fieldhealth.thresholds import Values


def measure(
    reader: RowReader, wanted: Groupings, report_progress: Callable[[int], None]
) -> dict[tuple[str, ...], Measured]:
    groupings = [Grouping(reader, columns, metrics) for columns, metrics in wanted.items()]
    rules = {name: rule for grouping in groupings for name, rule in grouping.aggregates.rules.items()}

    def measure_batch(chunk: Chunk) -> tuple[Values, int, list[BatchResult]]:
        batch = reader.batch(chunk)
        distinct: dict[str, pl.Series] = {}
        for_counters = [grouping.take_distinct(batch.rows, distinct) for grouping in groupings]
        failing = {name: condition(batch.rows, distinct) for name, condition in conditions.items()}
        rows = batch.rows.lazy().with_columns(**failing)
        if len(groupings) > 1:
            rows = rows.collect().lazy()  # Otherwise each grouping would evaluate the rules again.
        results = [
            BatchResult(grouping.take_totals(batch.rows, rows), taken, grouping.take_kept(batch.rows))
            for grouping, taken in zip(groupings, for_counters, strict=True)
        ]
        return batch.in_window, batch.undated, results

    in_window = np.zeros(reader.parts, int)
    undated = reader.table.undated_elsewhere
    with reader.table.reading():
        claimed_rows = use_statistics(reader, groupings)
        chunks = reader.chunks({key for grouping in groupings for key in grouping.aggregates.keys})
        ahead = list(islice(chunks, 2))
        ahead[0] = first = ahead[0] if isinstance(ahead[0], pl.DataFrame) else ahead[0].collect()
        conditions = {name: row_rules.condition(reader, rule, first) for name, rule in rules.items()}
        if len(ahead) > 1:
            if reader.has_parts:
                first = reader.batch(first).rows  # The counters need the column of part numbers.
            for grouping in groupings:
                grouping.add_counters(first)
        chunks = chain(iter(ahead), chunks)
        del first, ahead  # Otherwise the first batch would stay in memory to the end.
        for batch_in_window, batch_undated, results in parallel_map(measure_batch, chunks):
            in_window += batch_in_window
            undated += batch_undated
            for grouping, result in zip(groupings, results, strict=True):
                grouping.add(result)
            report_progress(int(batch_in_window.sum()))
        if claimed_rows - {in_window.sum()}:
            reader.table.statistics = None
            return measure(reader, wanted, lambda rows: None)
        return {grouping.columns: grouping.finish(in_window, undated) for grouping in groupings}
