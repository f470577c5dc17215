"""The columns in which distinct values and duplicates are counted."""

from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from fieldhealth.core.threads import parallel_map
from fieldhealth.core.value_classes import value_class

# Reads the same rows again with only these columns, and passes each batch through a function.
Reread = Callable[[list[str], Callable[[pl.DataFrame], Any]], Iterable[Any]]


@value_class
class Key:
    """The columns whose distinct values are counted, and the columns of the groups that they are counted in."""

    groups: tuple[str, ...]
    columns: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.groups + self.columns))

    def rows(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Return these columns of a batch, without the rows that have a null in a counted column."""
        rows = pl.DataFrame([batch.get_column(name) for name in self.names])
        return rows.drop_nulls(self.columns) if any(rows[key].has_nulls() for key in self.columns) else rows

    def count(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Count the rows of each group, as `n`."""
        if not self.groups:
            return pl.DataFrame({"n": [rows.height]})
        return rows.group_by(self.groups).agg(n=pl.len().cast(pl.Int64))

    def count_duplicates(self, partitions: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """Count each group's rows minus its distinct rows, as `n`. Equal rows must be in the same partition."""

        def of_partition(rows: pl.DataFrame) -> pl.DataFrame:
            return pl.concat([self.count(rows), self.count(distinct_rows(rows)).with_columns(-pl.col("n"))])

        return self.total(list(parallel_map(of_partition, partitions)))

    def total(self, counts: list[pl.DataFrame]) -> pl.DataFrame:
        """Add up several counts by group."""
        if not counts:
            return pl.DataFrame()
        return pl.concat(counts).group_by(self.groups).sum() if self.groups else pl.concat(counts).sum()


def distinct_rows(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.lazy().unique().collect(engine="streaming")
