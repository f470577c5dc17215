"""The `Reader` for files and frames."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import polars as pl

from fieldhealth import metrics as m
from fieldhealth.core.groups import Groups
from fieldhealth.core.threads import parallel_map
from fieldhealth.engines.measured import Measured
from fieldhealth.engines.polars import row_rules
from fieldhealth.engines.polars.aggregates import Aggregates
from fieldhealth.engines.polars.compute import measure
from fieldhealth.engines.polars.expressions import rule_keys
from fieldhealth.engines.polars.merge_buffer import filtered_copy
from fieldhealth.engines.polars.non_additive import NonAdditiveMetrics
from fieldhealth.engines.polars.queries import count_returned, result_of
from fieldhealth.engines.polars.selection import Chunk, RowReader
from fieldhealth.engines.reader import AT_FAULT, Condition, Groupings, RowFilter
from fieldhealth.sources import ROW
from fieldhealth.thresholds import Flags, Values


class FrameReader(RowReader):
    _last_sampled: tuple[RowFilter, pl.DataFrame] | None = None  # With its tally for no conditions.

    def measure(self, wanted: Groupings, report_progress: Callable[[int], None]) -> dict[tuple[str, ...], Measured]:
        return measure(self, wanted, report_progress)

    def validate(self, metric: m.Metric, grouping: tuple[str, ...]) -> None:
        match metric:
            case m.Failing(m.Query() as query):
                count_returned(self, query, Groups(grouping, []), types_only=True)
            case m.Failing(m.Orphan() | m.Violation() as rule):
                row_rules.condition(self, rule, self.table.schema.to_frame())
            case m.Aggregate():
                no_rows = NonAdditiveMetrics(self, self.table.schema.to_frame(), pl.DataFrame([0]), ())
                no_rows.compute({"": (metric, [])})
            case m.Age():
                Aggregates(self).compile(metric)

    def failing(
        self, focus: RowFilter, keys: Sequence[str], most: int | None = None, quick: bool = False
    ) -> Iterator[pl.DataFrame]:
        for rows in self._checked_batches(focus, keys, most, quick):
            yield self.among(filtered_copy(rows, AT_FAULT), focus.grouping, focus.groups)

    def sample(self, focus: RowFilter, keys: Sequence[str], size: int) -> pl.DataFrame:
        # Each row draws a random number, and the `size` failing rows and other rows with the lowest are kept.
        rng = np.random.default_rng(0)
        kept: list[pl.DataFrame] = []
        lowest = {True: np.ones(size + 1), False: np.ones(size + 1)}  # By whether a row fails. The last is the limit.
        counts = {True: 0, False: 0}

        def is_kept(at_fault: Flags, numbers: Values) -> Flags:
            return np.asarray(numbers < np.where(at_fault, lowest[True][-1], lowest[False][-1]))

        for batch in self._filtered_batches(focus, keys):
            numbers, at_fault = rng.random(batch.height), batch[AT_FAULT].to_numpy()
            for fails, before in lowest.items():
                own = at_fault == fails
                counts[fails] += int(np.count_nonzero(own))
                lowest[fails] = np.partition(np.append(before, numbers[own & (numbers < before[-1])]), size)[: size + 1]
            chosen = is_kept(at_fault, numbers)
            drawn = filtered_copy(batch, pl.Series(chosen)).hstack([pl.Series("random", numbers[chosen])])
            kept.append(drawn.with_columns(pl.selectors.categorical().cast(pl.String)))
        self._last_sampled = focus, pl.DataFrame({AT_FAULT: [*counts], "inside": False, "rows": [*counts.values()]})
        rows = pl.concat(kept)
        return rows.filter(is_kept(rows[AT_FAULT].to_numpy(), rows["random"].to_numpy())).sort(
            ~pl.col(AT_FAULT), "random"
        )

    def tally(self, focus: RowFilter, where: Sequence[Condition]) -> pl.DataFrame:
        if self._last_sampled and self._last_sampled[0] is focus and not (where or focus.value):
            return self._last_sampled[1]
        inside = pl.all_horizontal(condition.holds for condition in where) if where else pl.lit(False)
        value = pl.col(focus.value).cast(pl.Float64) if focus.value else pl.lit(0.0)
        column = pl.col("value")
        totals = {"rows": pl.len().cast(pl.Int64), "sum": column.sum(), "min": column.min(), "max": column.max()}
        parts = [
            batch.select(AT_FAULT, inside=inside, value=value).group_by(AT_FAULT, "inside").agg(**totals)
            for batch in self._filtered_batches(focus, [condition.key for condition in where])
        ]
        return pl.concat(parts).group_by(AT_FAULT, "inside").agg(pl.sum("rows", "sum"), pl.min("min"), pl.max("max"))

    def returned(self, query: m.Query) -> pl.DataFrame:
        with self.table.reading():
            return result_of(self, query)

    def _filtered_batches(self, focus: RowFilter, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        for rows in self._checked_batches(focus, [*keys, focus.value] if focus.value else keys, None, quick=False):
            rows = self.among(rows, focus.grouping, focus.groups)
            yield rows.filter(pl.col(focus.value).cast(pl.Float64).is_finite()) if focus.value else rows

    def _checked_batches(
        self, focus: RowFilter, keys: Sequence[str], most: int | None, quick: bool
    ) -> Iterator[pl.DataFrame]:
        """Yield the batches of all groups, each with the column `AT_FAULT`."""
        used = [key for rule in focus.rules for key in rule_keys(self, rule)]
        with self.table.reading():
            conditions = [row_rules.locator(self, rule, focus, most, quick) for rule in focus.rules]

            def check(chunk: Chunk) -> pl.DataFrame:
                rows = self.batch(chunk).rows
                fails = pl.any_horizontal(False, *(condition(rows, {}) for condition in conditions))
                return rows.with_columns(fails.fill_null(False).alias(AT_FAULT))

            chunks = self.chunks(
                [*([ROW] if ROW in self.table.schema else []), *keys, *used, *self.group_keys(focus.grouping)]
            )
            if most is not None:  # A few samples seldom need more than one batch, so no more is read ahead.
                yield from map(check, islice(chunks, 1))
            yield from parallel_map(check, chunks)
