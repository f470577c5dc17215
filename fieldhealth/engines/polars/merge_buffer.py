"""Partial results that merge as they pile up, so that memory follows the answer and not the table."""

from collections.abc import Callable

import polars as pl

from fieldhealth.core.tuning import tuning

Merge = Callable[[pl.DataFrame], pl.DataFrame]


class MergeBuffer:
    """`merge` is passed to each call, not kept: a bound method would make a cycle, and delay freeing the rows."""

    def __init__(self) -> None:
        self.parts: list[pl.DataFrame] = []
        self.room: float = tuning.merge_buffer_bytes
        self.merged = True

    def add(self, part: pl.DataFrame, merge: Merge) -> None:
        """Merging the part on its own must not change it."""
        self.merged = not self.parts
        self.parts.append(part)
        self.room -= part.estimated_size()
        if self.room < 0:
            self.room = max(tuning.merge_buffer_bytes, 2 * self.total(merge).estimated_size())

    def total(self, merge: Merge) -> pl.DataFrame:
        if not self.merged:
            self.parts, self.merged = [merge(pl.concat(self.parts, how="vertical_relaxed"))], True
        return self.parts[0]


def picked(rows: pl.DataFrame, chosen: pl.Series | pl.Expr | str) -> pl.DataFrame:
    """With their text copied. Only filtered, a few rows would keep all the text of their batch in memory."""
    return rows.filter(chosen).with_columns(pl.selectors.string().as_expr() + "", pl.selectors.binary().as_expr() + b"")
