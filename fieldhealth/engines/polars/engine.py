"""What is asked of an engine, answered from batches of rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import polars as pl

from fieldhealth import metrics as m
from fieldhealth.core.groups import Groups
from fieldhealth.core.threads import parallel_map
from fieldhealth.engines.measured import Measured
from fieldhealth.engines.members import members_of, operands
from fieldhealth.engines.polars import row_rules
from fieldhealth.engines.polars.aggregates import Aggregates
from fieldhealth.engines.polars.compute import measure
from fieldhealth.engines.polars.merge_buffer import picked
from fieldhealth.engines.polars.non_additive import NonAdditiveMetrics
from fieldhealth.engines.polars.queries import count_returned
from fieldhealth.engines.polars.selection import Chunk, RowReader
from fieldhealth.engines.reader import AT_FAULT, Condition, Groupings, RowFilter
from fieldhealth.sources import ROW


class FrameReader(RowReader):
    def measure(self, wanted: Groupings, advance: Callable[[int], None]) -> dict[tuple[str, ...], Measured]:
        return measure(self, wanted, advance)

    def validate(self, metric: m.Metric, grouping: tuple[str, ...]) -> None:
        match metric:
            case m.Failing(m.Query() as query):
                count_returned(self, query, Groups(grouping, []), types_only=True)
            case m.Failing(m.Orphan() as rule):
                members_of(operands(self, rule)[0].dtype, rule, self.catalog)
            case m.Aggregate():
                NonAdditiveMetrics(self, self.table.schema.to_frame(), pl.DataFrame([0]), ()).compute(
                    {"": (metric, [])}
                )
            case m.Age():
                Aggregates(self).compile(metric)

    def failing(
        self, focus: RowFilter, keys: Sequence[str], most: int | None = None, quick: bool = False
    ) -> Iterator[pl.DataFrame]:
        for rows in self._marked(focus, keys, most, quick):
            yield self.among(picked(rows, AT_FAULT), focus.grouping, focus.groups)

    def sample(self, focus: RowFilter, keys: Sequence[str], size: int) -> pl.DataFrame:
        """The rows that drew the lowest lots."""
        rng, kept, limits = np.random.default_rng(0), list[pl.DataFrame](), {True: 1.0, False: 1.0}

        def lucky() -> pl.Expr:
            return pl.col("lot") < pl.when(AT_FAULT).then(limits[True]).otherwise(limits[False])

        for batch in self._focused(focus, keys):
            drawn = picked(batch.with_columns(lot=rng.random(batch.height)), lucky())
            kept.append(drawn.with_columns(pl.selectors.categorical().cast(pl.String)))
            for side in limits:
                lots = np.concatenate([it["lot"].filter(it[AT_FAULT] == side) for it in kept])
                limits[side] = np.partition(lots, size)[size] if len(lots) > size else 1
        return pl.concat(kept).filter(lucky()).sort(~pl.col(AT_FAULT), "lot")

    def tally(self, focus: RowFilter, where: Sequence[Condition]) -> pl.DataFrame:
        inside = pl.all_horizontal(condition.holds for condition in where) if where else pl.lit(False)
        value = pl.col(focus.value).cast(pl.Float64) if focus.value else pl.lit(0.0)
        totals = {"rows": pl.len().cast(pl.Int64)} | {
            how: getattr(pl.col("value"), how)() for how in ("sum", "min", "max")
        }
        batches = self._focused(focus, [condition.key for condition in where])
        parts = (it.select(AT_FAULT, inside=inside, value=value).group_by(AT_FAULT, "inside") for it in batches)
        merged = pl.concat(part.agg(**totals) for part in parts).group_by(AT_FAULT, "inside")
        return merged.agg(pl.sum("rows", "sum"), pl.min("min"), pl.max("max"))

    def _focused(self, focus: RowFilter, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        for rows in self._marked(focus, [*keys, *filter(None, [focus.value])], None, quick=False):
            rows = self.among(rows, focus.grouping, focus.groups)
            yield rows.filter(pl.col(focus.value).cast(pl.Float64).is_finite()) if focus.value else rows

    def _marked(self, focus: RowFilter, keys: Sequence[str], most: int | None, quick: bool) -> Iterator[pl.DataFrame]:
        used = [column.key for rule in focus.rules for column in operands(self, rule)]
        with self.table.reading():
            markers = [row_rules.marker(self, rule, focus, most, quick) for rule in focus.rules]

            def marked(chunk: Chunk) -> pl.DataFrame:
                rows = self.batch(chunk).rows
                marks = [mark(rows) for mark in markers] or [pl.repeat(False, rows.height, eager=True)]
                return rows.with_columns(pl.any_horizontal(marks).alias(AT_FAULT))

            chunks = self.chunks([ROW, *keys, *used, *self.group_keys(focus.grouping)])
            yield from map(marked, islice(chunks, 1))  # A few samples seldom need more.
            yield from parallel_map(marked, chunks)
