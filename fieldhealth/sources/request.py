"""What a scan asks of a source, and what the reader of a file format is given and must offer."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import polars as pl

from fieldhealth.core.models import Texts
from fieldhealth.core.text import fold_name
from fieldhealth.core.value_classes import value_class
from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.location import Signature
from fieldhealth.sources.table import Table

# What a folder is read for: all rows of a window, its newest rows, or the columns of its newest files.
Use = Literal["rows", "newest rows", "layout"]


class TimeRange(NamedTuple):
    first: datetime
    last: datetime


class Located(NamedTuple):
    """Files are named as in the column FILE.

    Files that can be placed without reading their rows may come as a `Located`.
    """

    times: dict[str, TimeRange]  # For each file that has rows in the window, the range of those rows.
    undated: dict[str, int]  # For each file, how many rows have no timestamp.


class FileWindow(Protocol):
    """A monitor's window, as far as a folder needs it to choose files."""

    @property
    def column(self) -> str:
        """The timestamp's name, or "" if SQL computes it."""

    def locate(self, table: Table) -> Located:
        """Find the files that have rows in the window. The table must have the column FILE."""

    def locate_ranges(self, ranges: pl.DataFrame, dtype: pl.DataType) -> Located:
        """Like `locate`, from each file's first and last timestamp as ticks, and its number of undated rows.

        A file that lies across an edge of the window is left out, and every other is in `undated`.
        """

    def with_earlier_times(self) -> "FileWindow": ...


@value_class
class ReadRequest:
    names: Collection[str] | None  # The columns to load, or None for all.
    types_only: bool = False  # No rows are needed, so a text file is typed from its first rows.
    named: Collection[str] = ()  # The columns that the monitors name.
    sql: bool = False  # Users' SQL will run on the table.
    numbered: bool = False  # The table needs the column ROW.
    window: FileWindow | None = None  # Of a folder, only the files of this window are read.
    use: Use = "rows"
    json_fields: bool = False  # Each field of a JSON file's objects is a column too, named or not.

    @property
    def hints(self) -> Collection[str]:
        """The names that the table is expected to have. They help to find a header and the fields of structs."""
        return self.names or self.named

    def among(self, names: Sequence[str]) -> list[int]:
        """Return the positions of the columns to load. If there are none, the first is loaded to count the rows."""
        return [index for index, name in enumerate(names) if self.is_among(name)] or [0][: len(names)]

    def is_among(self, name: str) -> bool:
        return self.names is None or fold_name(name) in self._folded

    @cached_property
    def _folded(self) -> set[str]:
        return {fold_name(part) for name in self.names or () for part in (name, name.partition(".")[0])}


class ReadOptions(Protocol):
    """The settings of a `Source` that say how its files are read."""

    storage_options: dict[str, str]
    delimiter: str | None
    encoding: str | None
    decimal: Literal[".", ","] | None
    date_format: str | None
    skip_rows: int | None
    null_values: Texts | None
    text: Texts
    sheet: str | None


class FileSet(NamedTuple):
    """All files of one table. They have one format."""

    table: str
    signatures: Mapping[AnyPath, Signature]
    options: ReadOptions
    wanted: ReadRequest


class FileReader(Protocol):
    """Reads any of the files of one `FileSet`."""

    def read(self, files: Sequence[AnyPath]) -> Table:
        """Return the rows of these files, with their columns united by name."""

    def read_layout(self, files: Sequence[AnyPath]) -> Table:
        """Like `read`, but no other file has an influence on the types."""

    def columns(self, file: AnyPath) -> Collection[str]:
        """Return the folded names of a file's columns and fields."""

    def needs_choosing(self, window: FileWindow) -> bool:
        """Whether the window's files must be found first. If not, filtering all rows gives the same result."""

    def timestamps(self, window: FileWindow) -> Iterator[Table | Located]:
        """Yield tables that together have the timestamp of every row, and its file's path in the column FILE."""
