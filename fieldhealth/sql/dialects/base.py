"""What every database can do, and a table in one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Literal, NamedTuple

import polars as pl
from sqlglot import exp

from fieldhealth.core.errors import Code, ConfigError, ProblemError, SourceError, first_line, suggest
from fieldhealth.core.objects import from_objects
from fieldhealth.core.text import quoted
from fieldhealth.core.windows import EPOCH
from fieldhealth.sql.dialects.syntax import Expr, column, fill, layer, table

Row = tuple[Any, ...]

NAIVE, ZONED = pl.Datetime("us"), pl.Datetime("us", "UTC")
NESTED = pl.List(pl.String)
FIRST_TICK, LAST_TICK = -62_135_596_800_000_000, 253_402_300_799_999_999  # What an infinite time is taken for.


class Session(NamedTuple):
    """`what` names the user's SQL that a statement holds, if any."""

    zone: str = "UTC"
    timeout: int = 600
    what: str = ""


@dataclass(frozen=True)
class Field:
    """A column. `form` gives its values as they are on every engine: no NaN, and text that is compared exactly."""

    path: tuple[str, ...]
    dtype: pl.DataType
    native: str
    form: str = "_0"
    written: str = ""  # The form of its text, where its type was found in that.
    computed: Expr | None = None  # What it stands for in place of a path.
    oddity: str | None = None  # The value that makes text of a column of numbers.


class Database(ABC):
    """The class attributes are templates in its own dialect, and the limits of one statement."""

    dialect: ClassVar[str]
    text: ClassVar[str]
    # By type: a date or timestamp as the whole number that Polars holds it as, and back from its ISO text or that
    # number. For a type that they lack, the field's form gives that number already.
    ticks: ClassVar[dict[object, str]] = {}
    moment: ClassVar[dict[object, str]] = {}
    matches: ClassVar[str]
    replaced: ClassVar[str]
    not_nan: ClassVar[str] = "NULLIF(_0, 'NaN')"
    bytes_in: ClassVar[str] = "OCTET_LENGTH(_0)"
    hexed: ClassVar[str] = "LOWER(HEX(_0))"
    double: ClassVar[str] = "CAST(_0 AS DOUBLE)"
    scaled: ClassVar[str] = "_0 * _1"
    quotient: ClassVar[str] = "_0 / _1"  # Of whole numbers.
    alike: ClassVar[str] = "_0 IS NOT DISTINCT FROM _1"
    digits: ClassVar[str] = "CAST(_0 AS TEXT)"  # All of a float's.
    joined: ClassVar[str] = "STRING_AGG(_0, ' ')"
    size: ClassVar[str] = "CARDINALITY(_0)"  # Of a list.
    position: ClassVar[str] = "ROW_NUMBER() OVER ()"
    compact: ClassVar[str] = ""  # A list without its nulls, where `parted` works.
    most_patterns: ClassVar[int] = 1_000
    # What counts distinct values quickest: the main SELECT, one of their own, or one over a SELECT DISTINCT.
    distinct: ClassVar[Literal["together", "apart", "nested"]] = "together"
    typed_nulls: ClassVar[bool] = False  # Whether a UNION takes a NULL's type from its first branch alone.

    address: object  # Equal for two that are the same database.
    unicode = True  # Whether it knows its text's characters.

    @abstractmethod
    def _rows(self, statement: str, session: Session) -> list[Row]: ...

    @abstractmethod
    def _fields(self, source: Expr, session: Session, names: Collection[str] | None, quick: bool) -> list[Field]: ...

    @abstractmethod
    def tables(self) -> list[tuple[str, ...]]:
        """Each with its schema, and first the one that its bare name stands for."""

    def field(self, name: str, dtype: pl.DataType, native: str) -> Field:
        """What is no number, date or the like is compared as text."""
        form = (
            "_0"
            if dtype.is_numeric() or isinstance(dtype, pl.Date | pl.Datetime | pl.Boolean | pl.Binary)
            else self.text
        )
        form = self.not_nan if dtype.is_float() else "CAST(_0 AS INT)" if dtype == pl.Null else form
        return Field((name,), dtype, native, form)

    def addends(self, dtype: pl.DataType) -> list[tuple[int, str]]:
        """Weights and forms whose sums add up to that of an exact column, and cannot overflow."""
        if not (isinstance(dtype, pl.Int128 | pl.UInt128) or getattr(dtype, "precision", 0) > 28):
            return [(1, "_0")]
        edge = 10 ** max(28 - getattr(dtype, "scale", 0), 0)
        usual = f"_0 BETWEEN -{edge} AND {edge}"
        return [(1, f"CASE WHEN {usual} THEN _0 END"), (1, f"CASE WHEN NOT {usual} THEN CAST(_0 AS DOUBLE) END")]

    def key_comparison(self, source: Expr, key: Field) -> Callable[[Expr], Expr]:
        """A function that makes text compare as it does in a foreign key to this column of the table `source`."""
        return lambda text: text

    def beside(self, other: "DatabaseTable") -> Expr | None:
        """What stands for another table in a statement here, if one can."""
        return other.source if other.database.address == self.address else None

    def endangered(self, source: Expr, names: Collection[str] | None) -> pl.DataFrame | None:
        """A copy of these columns, if a statement that fails here would cost the caller something."""
        return None

    def parted(self, query: Expr, session: Session, names: str) -> tuple[Any, Any]:
        """The rows whose list `names` is empty, without it, and the others, as its own kind of frame."""
        hint = "Give it a frame, a file, a DuckDB relation or a Spark table."
        raise ConfigError.of(Code.CONFLICT, "split cannot part a table of this database", hint)

    def find(self, name: str) -> Expr:
        """By its exact name, with or without its schema, else by one that differs only in case."""
        known, bare = self.tables(), name.replace('"', "")
        for spell in (str, str.casefold):
            for path in known:
                if {spell(name), spell(bare)} & {spell(".".join(path[at:])) for at in range(len(path))}:
                    return table(*path)
        hint = suggest(name, dict.fromkeys(path[-1] for path in known), "tables")
        hint += " Name one with table, or --table." * (name == "data")
        raise SourceError.of(Code.NO_SOURCE, f"the database has no table {quoted(name)}", hint)

    def fields(
        self, source: Expr, session: Session, names: Collection[str] | None = None, quick: bool = False
    ) -> list[Field]:
        """Where types come from the values, only `names` get one, and if `quick`, from the first rows."""
        with self.explained(session):
            return self._fields(source, session, names, quick)

    def rows(self, query: Expr | str, session: Session) -> list[Row]:
        with self.explained(session):
            return self._rows(query if isinstance(query, str) else self.sql(query), session)

    def frame(self, query: exp.Select, dtypes: dict[str, pl.DataType], session: Session) -> pl.DataFrame:
        """These columns of a query."""
        values = {key: self.carried(column(key), dtype) for key, dtype in dtypes.items()}
        rows = self.rows(layer(values, query), session)
        return pl.DataFrame(
            {key: series([row[at] for row in rows], dtype) for at, (key, dtype) in enumerate(dtypes.items())}
        )

    def sql(self, query: Expr) -> str:
        return query.sql(self.dialect)

    def fill(self, template: str, *parts: Expr | str | int) -> Expr:
        return fill(template, *parts, dialect=self.dialect)

    def carried(self, value: Expr, dtype: pl.DataType) -> Expr:
        """In a form that no driver changes on its way here, as it would a time zone."""
        return self.fill(self.hexed if dtype == pl.Binary else self.ticks.get(repr(dtype), "_0"), value)

    def literal(self, value: Any) -> Expr:
        if isinstance(value, float):
            return self.fill(self.double, exp.Literal.string(repr(value).replace("inf", "Infinity")))
        return exp.convert(value)

    def time(self, ticks: int, dtype: pl.DataType) -> Expr:
        """A constant that a column of this type is compared with as it is, so that indexes and partitions work."""
        if not isinstance(dtype, pl.Date | pl.Datetime):
            return exp.Null()
        micros = ticks // (1_000 if dtype.time_unit == "ns" else 1) if isinstance(dtype, pl.Datetime) else 0
        moment = EPOCH + (timedelta(microseconds=micros) if isinstance(dtype, pl.Datetime) else timedelta(ticks))
        text = moment.isoformat(" ", "microseconds")[: 10 if dtype == pl.Date else 32 if dtype == ZONED else 26]
        return self.fill(self.moment.get(repr(dtype), "_1"), exp.Literal.string(text), ticks)

    @contextmanager
    def explained(self, session: Session) -> Iterator[None]:
        """No driver's exception is passed on, since it may hold the password."""
        try:
            yield
        except ProblemError:
            raise
        except Exception as error:
            code, message = (Code.SQL, f"{session.what} failed") if session.what else (Code.UNREADABLE, "")
            raise SourceError.of(code, message or "the database refused the query", self.said(error)) from None

    def said(self, error: Exception) -> str:
        return f"{first_line(error)}."

    def unreachable(self, error: Exception, hint: str = "") -> SourceError:
        return SourceError.of(Code.CONNECTION, "cannot reach the database", f"{self.said(error)} {hint}".strip())


@dataclass
class DatabaseTable:
    """A table that stays where it is. `fields` are by the keys of its `Table`."""

    database: Database
    source: Expr
    fields: dict[str, Field]

    @property
    def columns(self) -> dict[str, Field]:
        """Its own, without their fields and their texts."""
        return {key: field for key, field in self.fields.items() if key[0] == "c" and len(field.path) == 1}

    def values(self, keys: Collection[str], alias: str = "fh") -> dict[str, Expr]:
        fields = ((key, self.fields[key]) for key in sorted(keys))
        return {
            key: self.database.fill(field.form, field.computed or column(alias, *field.path)) for key, field in fields
        }

    def size_sql(self, key: str) -> str | None:
        field, database = self.fields[key], self.database
        listed = field.dtype == NESTED and not field.native.lower().startswith(("struct", "map"))
        return database.sql(database.fill(database.size, column(*field.path))) if listed else None

    def dtypes(self, keys: Collection[str]) -> dict[str, pl.DataType]:
        return {key: self.fields[key].dtype for key in keys}

    def read(self, keys: Collection[str], distinct: bool = False, most: int | None = None) -> pl.DataFrame:
        query = layer(self.values(keys), self.source).distinct(distinct=distinct, copy=False)
        return self.database.frame(query.limit(most) if most else query, self.dtypes(keys), Session())


def series(values: Sequence[Any], dtype: pl.DataType) -> pl.Series:
    """From the form that they were carried in. Bytes stay hex digits, and such as lists stay text."""
    if dtype.is_decimal() and any(value is not None for value in values):  # It may have more digits than any type.
        return from_objects(list(values))
    if isinstance(dtype, pl.Date | pl.Datetime | pl.Boolean):
        return pl.Series(values, dtype=pl.Int64).cast(dtype)
    return pl.Series(values, dtype=dtype if dtype.is_numeric() or dtype == pl.Null else pl.String)


def by_type(date: str, naive: str, zoned: str, nanos: str = "") -> dict[object, str]:
    return {repr(pl.Date()): date, repr(NAIVE): naive, repr(ZONED): zoned, repr(pl.Datetime("ns")): nanos}
