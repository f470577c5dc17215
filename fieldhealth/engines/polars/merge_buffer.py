"""Keep the results of many batches in little memory, so that it grows with the answer and not with the table."""

from collections.abc import Callable

import polars as pl

from fieldhealth.core.tuning import tuning

Merge = Callable[[pl.DataFrame], pl.DataFrame]


class MergeBuffer:
    """Collects the batches' results, and merges them whenever they have grown by `tuning.merge_buffer_bytes`.

    `merge` is passed to each call and not kept, because a bound method would make a cycle and delay freeing the rows.
    """

    def __init__(self) -> None:
        self.parts: list[pl.DataFrame] = []
        self.free_bytes: float = tuning.merge_buffer_bytes

    def add(self, part: pl.DataFrame, merge: Merge) -> None:
        """The part must be merged in itself already."""
        self.parts.append(part)
        self.free_bytes -= part.estimated_size()
        if self.free_bytes < 0:
            self.free_bytes = max(tuning.merge_buffer_bytes, 2 * self.total(merge).estimated_size())

    def total(self, merge: Merge) -> pl.DataFrame:
        if len(self.parts) > 1:
            self.parts = [merge(pl.concat(self.parts, how="vertical_relaxed"))]
        return self.parts[0]


def filtered_copy(rows: pl.DataFrame, chosen: pl.Series | pl.Expr | str) -> pl.DataFrame:
    """Filter the rows and copy their text. Without the copy, a few rows would keep all the batch's text in memory."""
    return rows.filter(chosen).with_columns(pl.selectors.string().as_expr() + "", pl.selectors.binary().as_expr() + b"")
