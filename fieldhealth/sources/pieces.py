"""Work on a long column of text in pieces, side by side. Polars gives one call on a series only one core."""

from collections.abc import Callable

import polars as pl

from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning

FIRST_ROWS = 100  # If these rows are not what is looked for, the others need not be looked at.


def in_pieces(work: Callable[[pl.Series], pl.Series], text: pl.Series) -> pl.Series:
    """`work` must treat each value by itself."""
    if len(text) <= tuning.batch_rows:
        return work(text)
    starts = range(0, len(text), tuning.batch_rows)
    return pl.concat(parallel_map(work, (text.slice(start, tuning.batch_rows) for start in starts)))


def kept(text: pl.Series, condition: Callable[[pl.Series], pl.Series]) -> pl.Series:
    return in_pieces(lambda piece: piece.filter(condition(piece)), text)


def all_match(text: pl.Series, pattern: str) -> bool:
    """Whether each value that is not null has the pattern in it."""
    if len(text) > FIRST_ROWS and not all_match(text.head(FIRST_ROWS), pattern):
        return False
    return bool(in_pieces(lambda piece: piece.str.contains(pattern), text).all())
