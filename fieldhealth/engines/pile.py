"""Partial results that merge as they pile up, so that memory follows the answer and not the table."""

from collections.abc import Callable

import polars as pl

SLACK_ROWS = 2_000_000


class Pile:
    def __init__(self, merge: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        self.merge = merge
        self.parts: list[pl.DataFrame] = []
        self.room = SLACK_ROWS

    def add(self, part: pl.DataFrame) -> None:
        """`part` must be merged in itself."""
        self.parts.append(part)
        self.room -= part.height
        if self.room < 0:
            self.room = max(SLACK_ROWS, 2 * self.total().height)

    def total(self) -> pl.DataFrame:
        if len(self.parts) > 1:
            self.parts = [self.merge(pl.concat(self.parts))]
        return self.parts[0]
