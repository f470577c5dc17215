"""Partial results that merge as they pile up, so that memory follows the answer and not the table."""

from collections.abc import Callable

import polars as pl

SLACK_ROWS = 2_000_000

Merge = Callable[[pl.DataFrame], pl.DataFrame]


class Pile:
    """`merge` is passed to each call, not kept: a bound method would make a cycle, and delay freeing the rows."""

    def __init__(self) -> None:
        self.parts: list[pl.DataFrame] = []
        self.room = SLACK_ROWS

    def add(self, part: pl.DataFrame, merge: Merge) -> None:
        """`part` must be merged in itself."""
        self.parts.append(part)
        self.room -= part.height
        if self.room < 0:
            self.room = max(SLACK_ROWS, 2 * self.total(merge).height)

    def total(self, merge: Merge) -> pl.DataFrame:
        if len(self.parts) > 1:
            self.parts = [merge(pl.concat(self.parts, how="vertical_relaxed"))]
        return self.parts[0]
