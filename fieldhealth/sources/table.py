"""A table as the engines see it. Columns are found by name, and held under keys that need no quoting."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from fieldhealth.core.errors import Code, ConfigError, Problem, ProblemError, SourceError, first_line, suggest
from fieldhealth.core.objects import READ_ERRORS
from fieldhealth.core.text import fold_name, quoted
from fieldhealth.core.value_classes import value_class
from fieldhealth.metrics import ColumnUse
from fieldhealth.sources.buckets.failures import request_problem, without_secrets
from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.location import Signature, require_unchanged
from fieldhealth.sources.statistics import ReadStatistics
from fieldhealth.sources.text_types import is_written_plainly
from fieldhealth.sources.versions import VersionedTable
from fieldhealth.sources.why_text import first_non_number, stray_words
from fieldhealth.sql.sandbox import identifier

if TYPE_CHECKING:
    from fieldhealth.sql.dialects.base import DatabaseTable

ROW = "row"  # The column that tells a table's rows apart. In a file or a frame, it is their position.
FILE = "\0file"  # While a folder's files are being chosen, this column has the path of each row's file.
Slices = list[tuple[int, int | None]]


@value_class
class Column:
    key: str
    dtype: pl.DataType


@dataclass
class Table:
    """`frame` has the column `names[7]` under the key `c7`. If its type was inferred, its text is under `t7`."""

    name: str
    names: list[str]
    frame: pl.DataFrame | pl.LazyFrame
    notes: list[str] = field(default_factory=list)
    fields: list[str] = field(default_factory=list)  # The names that stand for a part of another column.
    textual: bool = False  # The types were inferred from the values.
    empty_is_null: bool = False  # Its format has no empty text, as in CSV.
    remote: "DatabaseTable | None" = None  # The rows stay in this database, and `frame` is empty.
    versioned: VersionedTable | None = None

    # What is special about some columns, by their position.
    faults: dict[int, Problem] = field(default_factory=dict)  # Columns that cannot be read.
    ambiguous: dict[int, Problem] = field(default_factory=dict)  # Text that is numbers or dates, but in two ways.
    codes: set[int] = field(default_factory=set)  # Text that is numbers only to the tests that need numbers.
    nested: set[int] = field(default_factory=set)  # Text that stands for the objects and lists of a JSON file.
    clashes: dict[int, list[pl.DataType]] = field(default_factory=dict)  # The files' types, if none holds them all.

    # The files that the table was read from.
    path: str = ""
    signatures: dict[AnyPath, Signature] = field(default_factory=dict)
    column_hint: str = ""  # This is added to the error about an unknown column.
    uneven: bool = False  # The files disagree about a tested column.
    vanished: dict[str, Problem] = field(default_factory=dict)  # By folded name, the columns the newest files lack.
    undated_elsewhere: int = 0  # The number of rows without a timestamp in the folder's other files.
    diagnose: Callable[[], Problem | None] = lambda: None  # After a failure, this finds the file at fault.

    # How the rows are best read.
    count_rows: Callable[[], int] | None = None  # This is set if the frame's own count cannot be trusted.
    statistics: ReadStatistics | None = None
    slices: Slices = field(default_factory=list)  # The batches of a lazy frame. Without any, it is streamed.
    # This returns the same table, prepared to be read from end to end in batches of about so many rows.
    for_full_scan: Callable[["Table", int], "Table"] = lambda table, rows: table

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

    @property
    def version(self) -> int | None:
        return self.versioned.version if self.versioned else None

    def set_frame(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self.frame = frame
        vars(self).pop("schema", None)

    def __contains__(self, name: str) -> bool:
        return fold_name(name) in self._positions

    def position(self, name: str) -> int:
        """Find a column by its exact name, or else by the one name that differs only in case or outer spaces."""
        alike = self._positions.get(fold_name(name), [])
        found = [index for index in alike if self.names[index] == name] or alike
        if not found:
            hint = f"{suggest(name, self.names, 'columns')} {self.column_hint}".rstrip()
            raise ConfigError.of(Code.NO_COLUMN, f"no column {quoted(name)} in {self.name}", hint)
        if len(found) > 1:
            spellings = dict.fromkeys(quoted(self.names[index]) for index in found)
            choices = " or ".join(spellings) if len(spellings) > 1 else "any of several columns"
            hint = f"Give the columns of {self.name} distinct names."
            raise ConfigError.of(Code.NO_COLUMN, f"{quoted(name)} could be {choices}", hint)
        return found[0]

    def column(self, name: str, need: ColumnUse = "any") -> Column:
        """It is an error if the column's type does not suit the need."""
        if (name, need) not in self._found:
            self._found[name, need] = self._find(name, need)
        return self._found[name, need]

    def fits(self, name: str, need: ColumnUse) -> bool:
        try:
            return self.column(name, need) is not None
        except ProblemError:
            return False

    def written(self, key: str) -> str:
        """Return the key of a column's text as its file spells it, or the same key if there is no such text."""
        text = f"t{key[1:]}"
        return text if text in self.schema else key

    def lossless_keys(self, typed: Collection[str] = ()) -> dict[str, str]:
        """Return, for each of the table's own columns, the key under which it loses nothing that its file has.

        A text file's column keeps its type if that spells each value as it was written, or if it is among `typed`.
        """
        typed_keys = {self.column(name).key for name in typed}
        keys: dict[str, str] = {}
        for index, name in enumerate(self.names):
            key, text = f"c{index}", self.written(f"c{index}")
            if key not in self.schema or name in self.fields:
                continue
            if key != text and key not in typed_keys:
                is_plain = is_written_plainly(pl.col(key), pl.col(text), self.schema[key]).all()
                if index in self.codes or not self.frame.lazy().select(is_plain).collect().item():
                    key = text
            while name in keys:  # A header may have a name twice.
                name += "_"
            keys[name] = key
        return keys

    def type_name(self, name: str) -> str:
        column = self.column(name)
        if self.remote and (native := self.remote.fields[column.key].native):
            return native
        return "String" if is_text(column.dtype) else str(column.dtype)

    def size_sql(self, name: str) -> str | None:
        """Return SQL for the number of items in each value, if the column holds lists."""
        column = self.column(name)
        if self.remote:
            return self.remote.size_sql(column.key)
        return f"len({identifier(name)})" if isinstance(column.dtype, pl.List | pl.Array) else None

    @contextmanager
    def reading(self, gives_rows: bool = True) -> Iterator[None]:
        """A file may be opened more than once, so the numbers only hold if it stayed the same throughout."""
        with reading(self.path or self.name):
            try:
                yield
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
                if request_problem(error, self.name):
                    raise
                require_unchanged(self.signatures)
                if problem := self.diagnose():
                    raise SourceError(problem) from error
                raise
            if gives_rows:  # In a bucket, the check takes a request.
                require_unchanged(self.signatures)

    def extended(self, columns: Mapping[str, pl.DataType]) -> "Table":
        """Return a copy with more columns, which are null until a reader fills them in."""
        if not columns:
            return self
        nulls = {f"c{index}": pl.lit(None, dtype) for index, dtype in enumerate(columns.values(), len(self.names))}
        frame = self.frame.with_columns(**nulls)
        return replace(self, frame=frame, names=[*self.names, *columns], fields=[*self.fields, *columns])

    def add_fields(self, paths: Collection[str]) -> None:
        """Make a column of each struct field, such as address.zip, unless a column has that very name."""
        for path in paths:
            if "." in path and path not in self and (values := self._struct_field(*path.split("."))) is not None:
                self.set_frame(self.frame.with_columns(values.alias(f"c{len(self.names)}")))
                self.names = [*self.names, path]
                self.fields = [*self.fields, path]
                del self._positions

    def _struct_field(self, column: str, *names: str) -> pl.Expr | None:
        if column not in self:
            return None
        key = f"c{self._positions[fold_name(column)][0]}"
        values = pl.col(key)
        dtype: object = self.schema.get(key)
        for name in names:
            fields = dtype.fields if isinstance(dtype, pl.Struct) else []
            alike = [index for index, own in enumerate(fields) if fold_name(own.name) == fold_name(name)]
            found = [index for index in alike if fields[index].name == name] or alike
            if len(found) != 1:
                return None
            values, dtype = values.struct[found[0]], fields[found[0]].dtype
        return values

    def _find(self, name: str, need: ColumnUse) -> Column:
        index, needs_type = self.position(name), need in ("number", "time")
        if index in self.faults:
            raise SourceError(self.faults[index])
        if needs_type and index in self.ambiguous:
            raise SourceError(self.ambiguous[index])
        key = f"c{index}"
        if need in ("text", "written") or (index in self.codes and not needs_type):
            key = self.written(key)
        column = Column(key, self.schema[key])
        if expected := _expected_instead(need, column.dtype):
            held = "text" if is_text(column.dtype) else str(column.dtype.base_type())
            message = f"the column {quoted(name)} in {self.name} holds {held}, not {expected}"
            hint = ""
            if need == "time":
                hint = self._timestamp_hint(name, column)
            elif need == "number" and is_text(column.dtype):
                with self.reading():
                    rows = self.remote.read([key], most=1_000) if self.remote else self.frame
                    hint = first_non_number(rows.lazy().select(key))
            raise ConfigError.of(Code.COLUMN_TYPE, message, hint or "Choose another column or test.")
        return column

    def why_text(self, key: str) -> str | None:
        """Say which few values keep a column of a text file from being numbers or dates, and what to do."""
        if not self.textual or self.schema[key] != pl.String:
            return None
        with self.reading():
            found = stray_words(self.frame.lazy().select(key).collect().to_series())
        return found and f"{found}. Repair the file, or list such words in its source's null_values"

    def _timestamp_hint(self, name: str, column: Column) -> str:
        if self.remote:
            return "Convert it in the database's SQL, with timestamp: {sql: ...}."
        if why := self.why_text(column.key):
            return f"{why}."
        convert = "A timestamp can be converted in SQL, as in timestamp:"
        name = name if name.isidentifier() else identifier(name).replace('"', '\\"')  # It stands in a YAML string.
        if column.dtype.is_numeric():
            return f'{convert} {{sql: "to_timestamp({name})"}}. For milliseconds, use epoch_ms.'
        hint = f"{convert} {{sql: \"strptime({name}, '%d/%m/%Y')\"}}, with the layout of its values."
        return f"{hint} Or give its source a date_format." if self.textual else hint


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn whatever a library raises into an error that names what was being read."""
    try:
        yield
    except ProblemError:
        raise
    except READ_ERRORS as error:
        if problem := request_problem(error, what):
            raise SourceError(problem) from None
        text = without_secrets(str(error))
        cause = error if text == str(error) else OSError(text)
        raise SourceError.of(Code.UNREADABLE, f"cannot read {what}", f"{first_line(cause)}.") from cause


def nan_to_null(rows: pl.DataFrame) -> pl.DataFrame:
    floats = [rows.get_column(key) for key, dtype in zip(rows.columns, rows.dtypes, strict=True) if dtype.is_float()]
    filled = [column.fill_nan(None) for column in floats if column.is_nan().any()]
    return rows.with_columns(filled) if filled else rows


def is_text(dtype: object) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def _expected_instead(need: ColumnUse, dtype: pl.DataType) -> str | None:
    """Describe the values that are needed, if this type does not hold them."""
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
    if need in ("key", "group") and dtype == pl.Object:
        return "values that can be compared"
    return None
