"""A table as the engine sees it: columns found by name, and held under keys that need no quoting."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import polars as pl

from fieldhealth.core.errors import Code, ConfigError, Problem, ProblemError, SourceError, first_line, suggest
from fieldhealth.core.objects import READ_ERRORS
from fieldhealth.core.text import fold_name, quoted
from fieldhealth.metrics import ColumnUse
from fieldhealth.sources import text_types
from fieldhealth.sources.arrow_types import with_named_zones
from fieldhealth.sources.layout import json_fields, struct_fields
from fieldhealth.sql.sandbox import identifier

if TYPE_CHECKING:
    from fieldhealth.sources.delta.log import Log
    from fieldhealth.sources.folders.folder import Folder
    from fieldhealth.sql.dialects import DatabaseTable

ROW = "row"  # The column that tells a table's rows apart: in a file or a frame, their position.
FILE = "\0file"  # While a folder's files are being chosen, the column that has the path of each row's file.
Slices = list[tuple[int, int | None]]
# What a folder is read for: all rows of a window, its newest rows, or the columns of its newest files.
Use = Literal["rows", "newest rows", "layout"]


class Signature(NamedTuple):
    size: int
    written_ns: int


class FilePart(NamedTuple):
    """What one file gave to a table that was read from several text files."""

    names: Collection[str]
    rows: int


class TimeRange(NamedTuple):
    first: datetime
    last: datetime


class Located(NamedTuple):
    times: dict[Path, TimeRange]  # Of each file's rows in the window, for the files that have any.
    undated: dict[Path, int]  # How many rows have no timestamp.


class FileWindow(Protocol):
    """A monitor's window, as far as a folder needs it to choose files."""

    @property
    def column(self) -> str:
        """The timestamp's name, or "" if SQL computes it."""

    def locate(self, table: "Table") -> Located:
        """The table must have the column FILE."""

    def with_earlier_times(self) -> "FileWindow": ...


@dataclass(frozen=True)
class ReadRequest:
    """The columns to load; None for all. With `types_only`, a text file is typed from its first rows.

    `named` are those that the monitors name. Of a folder, only the files of `window` are read.
    `folders` keeps the folders that are open, so that several windows share one listing.
    """

    names: Collection[str] | None
    types_only: bool = False
    named: Collection[str] = ()
    day: datetime | None = None
    sql: bool = False  # Users' SQL will run on it.
    numbered: bool = False  # It needs the column ROW.
    window: FileWindow | None = None
    use: Use = "rows"
    folders: "dict[str, Folder] | None" = None

    @property
    def hints(self) -> Collection[str]:
        return self.names or self.named

    def among(self, names: Sequence[str]) -> list[int]:
        """Their positions. If none is there, the first column stands in, so that the rows can be counted."""
        folded = {fold_name(part) for name in self.names or () for part in (name, name.partition(".")[0])}
        found = [index for index, name in enumerate(names) if self.names is None or fold_name(name) in folded]
        return found or [0][: len(names)]


@dataclass(frozen=True)
class Column:
    key: str
    dtype: pl.DataType


@dataclass(frozen=True)
class Layout:
    """Each column's type. In a text file that lacks its header, the names are a row's values."""

    types: dict[str, str | None]
    textual: bool
    nested: dict[str, dict[str, str | None]]  # For each column of objects or lists, the type at each path in it.


@dataclass
class Table:
    """`frame` has the column `names[7]` as `c7`, and as `t7` its text as written, if a file gave it a type."""

    name: str
    names: list[str]
    frame: pl.DataFrame | pl.LazyFrame
    notes: list[str] = field(default_factory=list)
    faults: dict[int, Problem] = field(default_factory=dict)
    doubts: dict[int, Problem] = field(default_factory=dict)  # Text that is numbers or dates, but in two ways.
    codes: set[int] = field(default_factory=set)  # Text that is numbers only to the tests that need numbers.
    nested: set[int] = field(default_factory=set)  # Text that stands for the objects and lists of a JSON file.
    fields: list[str] = field(default_factory=list)  # The names that stand for a part of another column.
    column_hint: str = ""  # Added to the error about a column that it lacks.
    parts: list[FilePart] = field(default_factory=list)
    clashes: dict[int, list[pl.DataType]] = field(default_factory=dict)  # Its files' types, where none holds them all.
    uneven: bool = False  # Its files disagree about a tested column.
    vanished: dict[str, Problem] = field(default_factory=dict)  # By folded name, the columns its newest files lack.
    undated_elsewhere: int = 0  # Rows without a timestamp in the folder's files that it was not read from.
    count_rows: Callable[[], int] | None = None  # If the frame's own count cannot be trusted.
    textual: bool = False  # Its types come from its values.
    diagnose: Callable[[], Problem | None] = lambda: None  # After a failure: which of its files is at fault.
    path: str = ""
    log: "Log | None" = None  # Of a Delta table,
    version: int | None = None  # and the version that is read.
    signatures: dict[Path, Signature] = field(default_factory=dict)
    slices: Slices = field(default_factory=list)  # How to cut a lazy frame into batches; by default it is streamed.
    # The same table, as it is best read from end to end in batches of about so many rows.
    whole: Callable[["Table", int], "Table"] = lambda table, rows: table
    remote: "DatabaseTable | None" = None  # Its rows stay in a database, and `frame` is empty.
    _found: dict[tuple[str, ColumnUse], Column] = field(default_factory=dict, init=False)

    @cached_property
    def schema(self) -> pl.Schema:
        return self.frame.collect_schema()

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            positions.setdefault(fold_name(name), []).append(index)
        return positions

    def __contains__(self, name: str) -> bool:
        return fold_name(name) in self._positions

    def column(self, name: str, need: ColumnUse = "any") -> Column:
        """By its exact name, else by the one name that differs only in case or surrounding spaces."""
        if (name, need) not in self._found:
            self._found[name, need] = self._find(name, need)
        return self._found[name, need]

    def written(self, key: str) -> str:
        """The key of that column's text as its file spells it; with no such text, the same key."""
        return text if (text := f"t{key[1:]}") in self.schema else key

    def faithful(self, typed: Collection[str] = ()) -> dict[str, str]:
        """The key under which each of its own columns loses nothing of what its file has.

        A text file's column has its type if that spells each value as it was written, or if it is among `typed`.
        """
        found, kept = dict[str, str](), {self.column(name).key for name in typed}
        for at, name in enumerate(self.names):
            key, text = f"c{at}", self.written(f"c{at}")
            if key in self.schema and name not in self.fields:
                same = self.frame.lazy().select(text_types.spells(pl.col(key), pl.col(text), self.schema[key]).all())
                plain = text == key or key in kept or (at not in self.codes and same.collect().item())
                while name in found:  # A header may have it twice.
                    name += "_"
                found[name] = key if plain else text
        return found

    def type_name(self, name: str) -> str:
        column = self.column(name)
        native = self.remote.fields[column.key].native if self.remote else ""
        return native or ("String" if is_text(column.dtype) else str(column.dtype))

    def size_sql(self, name: str) -> str | None:
        """The number of items in each value of a column of lists, in its source's dialect."""
        column = self.column(name)
        if self.remote:
            return self.remote.size_sql(column.key)
        return f"len({identifier(name)})" if isinstance(column.dtype, pl.List | pl.Array) else None

    def position(self, name: str) -> int:
        alike = self._positions.get(fold_name(name), [])
        found = [index for index in alike if self.names[index] == name] or alike
        if not found:
            hint = suggest(name, self.names, "columns")
            hint += f" {self.column_hint}" if self.column_hint else ""
            raise ConfigError.of(Code.NO_COLUMN, f"no column {quoted(name)} in {self.name}", hint)
        if len(found) > 1:
            first, *others = dict.fromkeys(quoted(self.names[index]) for index in found)
            message = f"{quoted(name)} could be {' or '.join([first, *others]) if others else 'any of several columns'}"
            raise ConfigError.of(Code.NO_COLUMN, message, f"Give the columns of {self.name} distinct names.")
        return found[0]

    def _find(self, name: str, need: ColumnUse) -> Column:
        if (at := self.position(name)) in self.faults:
            raise SourceError(self.faults[at])
        as_text = need in ("text", "written") or (at in self.codes and need not in ("number", "time"))
        key = self.written(f"c{at}") if as_text else f"c{at}"
        column = Column(key, self.schema[key])
        if need in ("number", "time") and at in self.doubts:
            raise SourceError(self.doubts[at])
        if wanted := _unmet(need, column.dtype):
            held = "text" if is_text(column.dtype) else str(column.dtype.base_type())
            message = f"the column {quoted(name)} in {self.name} holds {held}, not {wanted}"
            hint = self._no_number(key) if need == "number" and held == "text" else ""
            if need == "time":
                numbers = column.dtype.is_numeric()
                way = f"to_timestamp({name})" if numbers else f"strptime({name}, '%d/%m/%Y')"
                hint = f'A timestamp can be converted in SQL, as in timestamp: {{sql: "{way}"}}.'
                hint += " For milliseconds, use epoch_ms." * numbers
                hint = f"{hint} Or give its source a date_format." if self.textual and not numbers else hint
                hint = "Convert it in the database's SQL, with timestamp: {sql: ...}." if self.remote else hint
            raise ConfigError.of(Code.COLUMN_TYPE, message, hint or "Choose another column or test.")
        return column

    def _no_number(self, key: str) -> str:
        text = pl.col(key).cast(pl.String).str.strip_chars()
        plain = text.cast(pl.Float64, strict=False).is_not_null()
        reasons = [
            # In a column with decimal commas, the first that is no plain number is not the one at fault.
            ("is no number", ~plain & ~text.str.contains("^[+-]?[0-9][0-9.,' ]*$")),
            ("is no number", ~plain),
            ("has a leading zero or too many digits", text.str.contains(r"^[+-]?(0[0-9]+|[0-9]{20,})$")),
            ("is stored as text", pl.lit(True)),
        ]
        with self.reading():
            rows = self.remote.read([key], most=1_000) if self.remote else self.frame
            for reason, odd in reasons:
                values = rows.lazy().filter(odd & text.is_not_null()).select(key).head(1).collect()
                if values.height:
                    return f"The value {quoted(values.item())} {reason}."
        return ""

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A file may be opened more than once, so the numbers only hold if it stayed the same throughout."""
        with reading(self.path or self.name):
            try:
                yield
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
                if problem := self.diagnose():
                    raise SourceError(problem) from error
                raise
            if changed := [file for file, before in self.signatures.items() if signature(file) != before]:
                hint = "Scan it when it is not being written."
                raise SourceError.of(Code.CHANGED, f"{changed[0].name} changed during the scan", hint)

    def layout(self) -> Layout:
        """Of its own columns. Where types come from the values, a fraction among whole numbers is no new one."""

        def kind(at: int) -> str | None:
            dtype = self.schema.get(f"c{at}", pl.Null())
            if self.remote:
                return self.remote.fields[f"c{at}"].native or None
            if at in self.clashes:
                return " and ".join(sorted("text" if is_text(each) else str(each) for each in self.clashes[at]))
            if dtype == pl.Null or at in self.doubts:
                return None
            if self.textual and (dtype.is_numeric() or dtype.is_temporal()):
                return "numbers" if dtype.is_numeric() else "dates"
            if self.textual and dtype == pl.String:  # Nor is a leading zero.
                digits = pl.col(f"c{at}").str.contains(r"^\s*[+-]?[0-9]+\s*$").all()
                return "numbers" if self.frame.lazy().select(digits).collect().item() else "text"
            return "text" if is_text(dtype) else str(dtype)

        own = {name: at for at, name in enumerate(self.names) if name not in self.fields}
        nested = {}
        for name, at in own.items():
            dtype = self.schema.get(f"c{at}", pl.Null())
            if at in self.nested:
                nested[name] = dict(json_fields(name, self.frame.lazy().select(f"c{at}").collect().to_series()))
            elif dtype.is_nested() and not self.remote:
                nested[name] = dict(struct_fields(name, dtype))
        return Layout({name: kind(at) for name, at in own.items()}, self.textual, nested)

    def extended(self, columns: Mapping[str, pl.DataType]) -> "Table":
        """A copy with more columns, which are null until a reader fills them in."""
        keyed = {f"c{at}": pl.lit(None, dtype) for at, dtype in enumerate(columns.values(), len(self.names))}
        more = {"names": [*self.names, *columns], "fields": [*self.fields, *columns]}
        return replace(self, frame=self.frame.with_columns(**keyed), **more) if columns else self  # type: ignore[arg-type]

    def with_only(self, rows: pl.DataFrame, present: Collection[str]) -> "Table":
        """Return a table of some of its rows, without the columns whose folded names are not in `present`."""
        kept = [old for old, name in enumerate(self.names) if fold_name(name) in present]
        moved = {old: new for new, old in enumerate(kept)}
        keys = {f"{kind}{old}": f"{kind}{new}" for old, new in moved.items() for kind in "ct"} | {ROW: ROW}
        columns = {new: rows[old] for old, new in keys.items() if old in rows}
        return replace(
            self,
            names=[self.names[old] for old in kept],
            frame=pl.DataFrame(columns or {"none": pl.repeat(None, rows.height, eager=True)}),
            notes=list(self.notes),
            faults={moved[old]: problem for old, problem in self.faults.items() if old in moved},
            doubts={moved[old]: problem for old, problem in self.doubts.items() if old in moved},
            codes={moved[old] for old in self.codes if old in moved},
            nested={moved[old] for old in self.nested if old in moved},
            vanished={},
        )

    def add_fields(self, paths: Collection[str]) -> None:
        """Make a column of each such as address.zip, unless one has that very name."""
        for path in (path for path in paths if "." in path and path not in self):
            top, *inner = path.split(".")
            key = f"c{self._positions.get(fold_name(top), [-1])[0]}"
            values, dtype = pl.col(key), self.schema.get(key)
            for name in inner:
                fields = dtype.fields if isinstance(dtype, pl.Struct) else []
                alike = [at for at, own in enumerate(fields) if fold_name(own.name) == fold_name(name)]
                alike = [at for at in alike if fields[at].name == name] or alike
                values, dtype = (values.struct[alike[0]], fields[alike[0]].dtype) if len(alike) == 1 else (values, None)  # type: ignore[assignment]
            if dtype is not None:
                self.frame = self.frame.with_columns(values.alias(f"c{len(self.names)}"))
                self.names, self.fields = [*self.names, path], [*self.fields, path]
                del self.schema, self._positions


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except ProblemError:
        raise
    except READ_ERRORS as error:
        raise SourceError.of(Code.UNREADABLE, f"cannot read {what}", f"{first_line(error)}.") from error


def convert_each(name: str, names: list[str], wanted: ReadRequest, convert: Callable[[int], pl.Series]) -> Table:
    """A column that cannot be converted is the fault of its own monitors alone."""
    columns, faults = {}, {}
    for index in wanted.among(names):
        try:
            with reading(f"the column {quoted(names[index])} of {name}"):
                column = convert(index)
                dtype = with_named_zones(column.dtype)
                columns[f"c{index}"] = column if dtype == column.dtype else column.cast(dtype)
        except SourceError as error:
            faults[index] = error.problems[0]
    if faults and not columns:
        raise SourceError(*faults.values())  # Not even the rows can be counted.
    return Table(name, names, pl.DataFrame(columns), faults=faults)


def signature(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def first_row_of(file_number: int) -> pl.Expr:
    """Each file of a folder has its own range of ROW, so a row has the same number in every window."""
    return pl.lit(file_number << 32, pl.UInt64)


def nan_to_null(rows: pl.DataFrame) -> pl.DataFrame:
    floats = [rows.get_column(key) for key, dtype in zip(rows.columns, rows.dtypes, strict=True) if dtype.is_float()]
    spoiled = [column.fill_nan(None) for column in floats if math.isnan(column.sum())]
    return rows.with_columns(spoiled) if spoiled else rows


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def _unmet(need: ColumnUse, dtype: pl.DataType) -> str | None:
    if dtype == pl.Null:
        return None
    if need == "number" and not dtype.is_numeric():
        return "numbers"
    if need == "text" and not is_text(dtype):
        return "text"
    if need == "time" and not isinstance(dtype, pl.Date | pl.Datetime):
        return "dates or timestamps"
    if need == "group" and dtype.is_nested():
        return "single values to group by"
    return "values that can be compared" if need in ("key", "group") and dtype == pl.Object else None
