"""Find the keys of a window that also stand in the rows before it. Of those rows, only the matches are kept."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace

import polars as pl

from fieldhealth.core.errors import Code, ConfigError, ProblemError, SourceError
from fieldhealth.core.text import quoted
from fieldhealth.engines import timestamps
from fieldhealth.engines.measured import PART, positions_in
from fieldhealth.engines.members import common_type, exactly_as, incomparable
from fieldhealth.engines.polars.hashes import Finder, finder, hash_rows, repeats, shortened
from fieldhealth.engines.polars.key import Key
from fieldhealth.engines.polars.merge_buffer import MergeBuffer, filtered_copy
from fieldhealth.engines.polars.selection import TICKS, RowReader
from fieldhealth.sources import Table

EARLIER = -1  # The part number of the rows before the first window.


class RepeatedKeys:
    """A `Counter` of each part's distinct keys that also stand in one of its earlier rows.

    It takes a hash of each of the window's keys. Only the rows with such a hash are compared by their values.
    """

    counts_duplicates = False

    def __init__(self, reader: RowReader, key: Key) -> None:
        assert reader.earlier
        self.reader, self.earlier, self.key = reader, reader.earlier, key
        self.names = [name for name in key.names if name != PART]
        self.hashes: list[pl.Series] = []
        self.types = _plain(reader.table.schema.to_frame().select(self.names)).schema

    def take(self, batch: pl.DataFrame) -> pl.Series:
        return self._hash(self.key.rows(batch))

    def add(self, taken: pl.Series) -> None:
        self.hashes.append(taken)

    def finish(self) -> pl.DataFrame:
        repeated = self._repeated()
        return repeated if repeated.is_empty() else self.key.count(repeated)

    def locator(self) -> Callable[[pl.DataFrame], pl.Series]:
        """Read the window, and return a function that says which rows of a batch have a repeated key."""
        self.hashes += self.reader.map_batches(self.names, self.take)
        repeated = self._repeated()
        if repeated.is_empty():
            return lambda rows: pl.repeat(False, rows.height, eager=True)
        return lambda rows: positions_in(repeated.select(self.names), _plain(rows.select(self.names))).is_not_null()

    def _repeated(self) -> pl.DataFrame:
        """Return a row for each repeated key of each part."""
        hashes, self.hashes = pl.concat(self.hashes), []
        if hashes.is_empty():
            return pl.DataFrame()
        before = self._merged(self._earlier_matches(finder(hashes)))
        suspects = self._hash(before)
        if self.reader.has_parts:  # The rows of one part are earlier rows to the next.
            suspects = pl.concat([suspects, repeats(hashes)])
        if suspects.is_empty():
            return pl.DataFrame()
        own = self._merged(self._matches(self.reader, self.names, finder(suspects)))
        rows = pl.concat([before.with_columns(pl.lit(EARLIER, pl.Int64).alias(PART)), own]).sort(PART)
        rows = rows.with_columns(previous=pl.col(TICKS).shift().over(self.names)).drop_nulls("previous")
        if not self.reader.has_parts:
            return rows
        edges = (timestamps.edge(start, self.reader.timestamp_type, self.reader.zone) for start in self.earlier.starts)
        rows = rows.filter(pl.col("previous") >= pl.Series(edges, dtype=pl.Int64).gather(rows[PART]))
        return rows.cast({PART: pl.get_index_type()})

    def _earlier_matches(self, among: Finder) -> Iterator[pl.DataFrame]:
        selection = replace(self.reader.selection, earlier=None)
        if selection.span:
            before = copy(self.reader)
            before.window = self.earlier.before(selection.span[1])
            selection = replace(selection, span=(selection.span[0], before.window))
            yield from self._matches(before, self.names, among)
        for day in self.earlier.days:  # Only one day's files are open at a time.
            try:
                table = self.earlier.read(day)
                with table.reading():
                    if names := self._names_in(table):
                        yield from self._matches(type(self.reader)(table, selection, self.reader.others), names, among)
            except ProblemError as error:
                problem = error.problems[0]
                if problem.code != Code.NO_SOURCE:  # A day's folder may be there and have no files.
                    message = f"cannot compare with the rows of {day:%Y-%m-%d}: {problem.message}"
                    raise SourceError(replace(problem, message=message)) from error

    def _names_in(self, table: Table) -> list[str]:
        """Return the keys that another day's table has for the same columns, or none if it lacks one."""
        found = []
        for key, dtype in self.types.items():
            name = self.reader.table.names[int(key[1:])]
            try:
                column = table.column(name, "key")
            except ConfigError as error:
                if error.problems[0].code != Code.NO_COLUMN:
                    raise
                self.reader.table.notes.append(f"earlier files without the column {quoted(name)} were not compared")
                return []
            if common_type(column.dtype, dtype) is None:
                raise incomparable(name, column.dtype, dtype)
            found.append(column.key)
        return found

    def _matches(self, reader: RowReader, names: list[str], among: Finder) -> Iterator[pl.DataFrame]:
        """Yield the keys with these hashes, batch by batch. `names` are the reader's own keys for the columns."""
        # With a single window, any earlier row that is read counts, so its time does not matter.
        times = {name: (pl.col(name) if reader.has_parts else pl.lit(0)).cast(pl.Int64) for name in (PART, TICKS)}

        def pick(batch: pl.DataFrame) -> pl.DataFrame:
            rows = _plain(batch.select(**dict(zip(self.names, names, strict=True)), **times))
            for name, dtype in self.types.items():
                if rows[name].dtype != dtype:  # A value that the window's type cannot hold matches nothing.
                    values = exactly_as(rows[name], dtype).alias(name)
                    rows = rows.with_columns(values).filter(values.is_null() == rows[name].is_null())
            return self._latest(filtered_copy(rows, among(self._hash(rows))).drop_nulls(self.key.columns))

        return reader.map_batches(names, pick)

    def _merged(self, batches: Iterator[pl.DataFrame]) -> pl.DataFrame:
        buffer = MergeBuffer()
        buffer.add(pl.DataFrame(schema={PART: pl.Int64, **self.types, TICKS: pl.Int64}), self._latest)
        for rows in batches:
            buffer.add(rows, self._latest)
        return buffer.total(self._latest)

    def _latest(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Keep the latest time of each key in each part."""
        return rows.group_by(PART, *self.names).agg(pl.max(TICKS))

    def _hash(self, rows: pl.DataFrame) -> pl.Series:
        return shortened(hash_rows(_plain(rows.select(self.names))))


def _plain(rows: pl.DataFrame) -> pl.DataFrame:
    """Two files may have different codes for the same text, so the text itself is compared."""
    return rows.with_columns((pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String))
