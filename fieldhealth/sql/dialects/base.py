"""The class that each dialect implements, and a table in a database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any, ClassVar, Literal, NamedTuple

import polars as pl
from sqlglot import exp

from fieldhealth.core.errors import Code, ConfigError, ProblemError, SourceError, first_line, suggest
from fieldhealth.core.objects import from_objects
from fieldhealth.core.text import quoted
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import EPOCH
from fieldhealth.patterns.portable import Flavour
from fieldhealth.sql.dialects.connections import remembered
from fieldhealth.sql.dialects.statements import Listener
from fieldhealth.sql.dialects.syntax import ALIAS, Expr, column, fill, select, table

Row = tuple[Any, ...]

DATE, NAIVE, ZONED = pl.Date(), pl.Datetime("us"), pl.Datetime("us", "UTC")
NESTED = pl.List(pl.String)  # It stands for every list, struct and map.
FIRST_TICK, LAST_TICK = -62_135_596_800_000_000, 253_402_300_799_999_999  # Infinite times become the years 1 and 9999.
# A 64-bit integer in three pieces with their weights, for the databases whose sums of integers can overflow.
INT64_PARTS = [(1, "_0 & 16777215"), (2**24, "(_0 >> 24) & 16777215"), (2**48, "_0 >> 48")]


class QueryOptions(NamedTuple):
    zone: str = "UTC"
    timeout: int = 600  # In seconds.
    what: str = ""  # If the statement holds a user's SQL, what an error calls that, such as "the where filter".


DEFAULTS = QueryOptions()


@value_class
class Field:
    """A column, or a field inside a column."""

    path: tuple[str, ...]
    dtype: pl.DataType
    native: str  # The database's name for its type.
    template: str = "_0"  # It gives the values as every engine has them: no NaN, and text that compares exactly.
    text_template: str = ""  # If its type was inferred from text, this gives the original text.
    computed: Expr | None = None  # The expression of a column that has no path.
    stray_text: str | None = None  # A value that prevents it from being a column of numbers or times.


class Database(ABC):
    """One database. The class describes its dialect.

    Users' SQL is checked against the class alone, so a subclass imports its driver only inside its methods.
    """

    sqlglot_dialect: ClassVar[str]
    regex_flavour: Flavour
    quote: ClassVar[str] = '"'  # The character around a quoted name.
    is_file: ClassVar[bool] = False  # Whether its URL names a local file.
    infers_types: ClassVar[bool] = False  # Whether a column's type is found from its values.
    works_side_by_side: ClassVar[bool] = False  # Whether several threads may each scan a table of it.
    has_structs: ClassVar[bool] = False  # Whether a monitor can name a field such as address.zip.
    has_booleans: ClassVar[bool] = True  # If not, a condition gives an integer.

    # These rules apply to users' SQL. Functions are given as regular expressions for their names in lower case.
    # It may call no function that reaches a file, a server, a session or a table that the statement does not name.
    refused_functions: ClassVar[str] = (
        r"pg_(?!typeof|column_size|input_is_valid).*|lo_.*|dblink.*|.*_to_xml.*|ts_stat|ts_rewrite|set_config"
        r"|(next|set)val|read_.*|query(_table)?|getenv|load_extension|(try_)?reflect|java_method|identifier"
        r"|(load_)?file|system\$.*"
    )
    # If this is set, it may call only the functions that SQLGlot knows as built in, and these. That suits a database
    # with too many ways out to list.
    other_functions: ClassVar[str | None] = None
    refused_text: ClassVar[str | None] = None  # A regular expression for what it may read otherwise than SQLGlot does.
    # After FROM, it may call only these.
    table_functions: ClassVar[str] = (
        r"(exploding_)?(generate_|range|unnest|(pos)?explode|inline|stack|jsonb?_(?!execute)|regexp_|string_to"
        r"|s?(each|keys)).*"
    )
    quoted_names_keep_case: ClassVar[bool] = False
    recursion_needs_keyword: ClassVar[bool] = True  # Whether a WITH can only refer to itself after RECURSIVE.
    in_takes_table: ClassVar[bool] = False  # Whether `x IN name` reads a table.

    # These are templates for `fill`, written in the dialect. _0 and _1 stand for the arguments.
    as_text: str  # The text must compare exactly, whatever the column's collation.
    as_double: ClassVar[str] = "CAST(_0 AS DOUBLE)"
    as_hex: ClassVar[str] = "LOWER(HEX(_0))"
    float_as_text: ClassVar[str] = "CAST(_0 AS TEXT)"  # It must keep every digit, or add "~" and the remainder.
    # Ticks are the integer that Polars holds a date or timestamp as. If a type is missing from these two, the
    # template of its field gives ticks already.
    to_ticks: ClassVar[Mapping[pl.DataType, str]] = {}
    time_literals: ClassVar[Mapping[pl.DataType, str]] = {}  # _0 is the ISO text, and _1 the ticks.
    # The compare test needs these. The first gives the first ten hex digits of the MD5 of UTF-8 text as an integer.
    text_hash: ClassVar[str] = ""
    with_zone: ClassVar[str] = "TIMEZONE(_1, _0)"  # The moment of a time without a zone that is in the zone _1.
    local_ticks: ClassVar[str] = ""  # The ticks of a time with a zone, as the clock shows it in the zone _1.
    regex_search: ClassVar[str]
    regex_replace_all: ClassVar[str]
    nan_to_null: ClassVar[str] = "NULLIF(_0, 'NaN')"
    byte_length: ClassVar[str] = "OCTET_LENGTH(_0)"
    count_if: ClassVar[str] = "COUNT(CASE WHEN _0 THEN 1 END)"
    float_product: ClassVar[str] = "_0 * _1"
    integer_division: ClassVar[str] = "_0 / _1"
    null_safe_equals: ClassVar[str] = "_0 IS NOT DISTINCT FROM _1"
    join_with_spaces: ClassVar[str] = "STRING_AGG(_0, ' ')"
    list_length: ClassVar[str] = "CARDINALITY(_0)"
    list_without_nulls: ClassVar[str] = "_0"  # Only a database that implements `split` needs it.
    row_number: ClassVar[str] = "ROW_NUMBER() OVER ()"

    max_patterns: ClassVar[int] = 1_000  # In one statement.
    # The fastest way to count distinct values: in the main SELECT, in a separate one, or over a SELECT DISTINCT.
    count_distinct: ClassVar[Literal["inline", "separate", "subquery"]] = "inline"
    union_needs_types: ClassVar[bool] = False  # Whether a UNION takes the type of a NULL from its first SELECTs.

    address: object  # It is equal for two objects that stand for the same database.
    tag = "fieldhealth"  # It marks the statements in the server's logs.
    listener: Listener | None = None
    knows_characters = True  # It is false if the encoding makes lengths and patterns work on bytes.

    @abstractmethod
    def __init__(self, source: Any) -> None:
        """The source is a `Path` if `is_file` is set, and otherwise a URL; or it is the caller's own object."""

    @abstractmethod
    def _rows(self, statement: str, options: QueryOptions) -> list[Row]:
        """Run a statement read-only, and stop it after the timeout."""

    @abstractmethod
    def _fields(self, source: Expr, options: QueryOptions, names: Collection[str] | None, quick: bool) -> list[Field]:
        """Describe the columns of a table or query. See `fields`."""

    @abstractmethod
    def tables(self) -> list[tuple[str, ...]]:
        """List the tables with their schemas. If names repeat, the table that the bare name means comes first."""

    def discoverable_tables(self, is_wanted_schema: Callable[[str], bool]) -> list[tuple[str, ...]]:
        """List the tables that `discover` may match. Those of schemas that are not wanted may be left out."""
        return self.tables()

    @property
    def pool_key(self) -> Hashable | None:
        """What its shared connections are known by, if it has any. See `connections`."""
        return None

    @classmethod
    def rewrite_user_sql(cls, text: str) -> str:
        """Change what the database would misread without an error."""
        return text

    @classmethod
    def unquoted(cls, name: str) -> str:
        """Return the name that a table's name or alias means when it stands without quotes."""
        return name.lower()

    @classmethod
    def refusal(cls, node: Expr) -> str | None:
        """If this part of a user's SQL could reach beyond the project's tables, say how, as in "has SETTINGS"."""
        return None

    def is_default_schema(self, schema: str) -> bool:
        """Whether a table of this schema may be named without it."""
        return True

    def index_condition(self, field: Field, stored: Expr, start: int, end: int, undated: bool) -> Expr | None:
        """If a timestamp's template would hide it from indexes, write a condition on the column as it is `stored`.

        It must be true between the ticks `start` and `end`, and with `undated` also for what counts as null.
        """
        return None

    def adapt(self, node: Expr) -> Expr:
        """Replace a node of our own statements that SQLGlot would write wrongly. Its children have been adapted."""
        return node

    def field(self, name: str, dtype: pl.DataType, native: str) -> Field:
        if dtype.is_float():
            template = self.nan_to_null
        elif dtype == pl.Null:
            template = "CAST(_0 AS INT)"
        elif dtype.is_numeric() or isinstance(dtype, pl.Date | pl.Datetime | pl.Boolean | pl.Binary):
            template = "_0"
        else:
            template = self.as_text
        return Field((name,), dtype, native, template)

    def sum_parts(self, dtype: pl.DataType) -> list[tuple[int, str]]:
        """Split integers or decimals into weighted templates, each of which can be summed without overflow."""
        if not (isinstance(dtype, pl.Int128 | pl.UInt128) or getattr(dtype, "precision", 0) > 28):
            return [(1, "_0")]
        limit = 10 ** max(28 - getattr(dtype, "scale", 0), 0)
        small = f"_0 BETWEEN -{limit} AND {limit}"
        return [(1, f"CASE WHEN {small} THEN _0 END"), (1, f"CASE WHEN NOT {small} THEN CAST(_0 AS DOUBLE) END")]

    def key_comparison(self, source: Expr, key: Field) -> Callable[[Expr], Expr]:
        """Return a function that makes text compare as it does in a foreign key to this column of `source`."""
        return lambda text: text

    def source_of(self, other: "DatabaseTable") -> Expr | None:
        """Return what a statement on this database writes for another table, or None if it cannot read it."""
        return other.source if other.database.address == self.address else None

    def reads_other_files(self) -> bool:
        """Whether the rows of a database in a file can change while that file stays as it is."""
        return False

    def protective_copy(self, source: Expr, names: Collection[str] | None) -> pl.DataFrame | None:
        """Copy these columns into memory if a failing statement would roll back the caller's transaction."""
        return None

    def split(self, query: Expr, options: QueryOptions, list_column: str) -> tuple[Any, Any]:
        """Return two of the database's own frames: the rows whose list column is empty, and the other rows.

        The first frame does not have the list column.
        """
        hint = "Give it a frame, a file, a DuckDB relation or a Spark table."
        raise ConfigError.of(Code.CONFLICT, "split does not work on a table of this database", hint)

    def find(self, name: str) -> Expr:
        """Find a table by its exact name, with or without its schema, or else by a name that differs only in case."""
        spellings = remembered(self.pool_key, "tables", self._spellings)
        exact = [name, name.replace('"', "")]
        for key in [*((False, it) for it in exact), *((True, it.casefold()) for it in exact)]:
            if key in spellings:
                return table(*spellings[key])
        hint = suggest(name, dict.fromkeys(path[-1] for path in spellings.values()), "tables")
        if name == "data":  # This is what fh.scan calls a table that was given no name.
            hint += " Name one with table, or --table."
        raise SourceError.of(Code.NO_SOURCE, f"the database has no table {quoted(name)}", hint)

    def _spellings(self) -> dict[tuple[bool, str], tuple[str, ...]]:
        """The first table that each name can mean, both as it is and with its case folded."""
        spellings: dict[tuple[bool, str], tuple[str, ...]] = {}
        for path in self.tables():
            for name in (".".join(path[start:]) for start in range(len(path))):
                if len(path) > 1 and name == path[-1] and not self.is_default_schema(path[-2]):
                    continue
                spellings.setdefault((False, name), path)
                spellings.setdefault((True, name.casefold()), path)
        return spellings

    def fields(
        self, source: Expr, options: QueryOptions = DEFAULTS, names: Collection[str] | None = None, quick: bool = False
    ) -> list[Field]:
        """Describe the columns. Types are inferred from values only for `names`, and from a few rows if `quick`."""
        with self.converting_errors(options):
            return self._fields(source, options, names, quick)

    def rows(self, query: Expr | str, options: QueryOptions = DEFAULTS) -> list[Row]:
        """A statement that is given as text reads only the catalogue."""
        statement = self.tagged(query if isinstance(query, str) else self.sql(query))
        if self.listener and not isinstance(query, str):
            self.listener.show(statement)
            if not (self.listener.scans or self.is_file):
                statement = self.listener.without_rows(statement)
        with self.converting_errors(options):
            return self._rows(statement, options)

    def tagged(self, statement: str) -> str:
        return f"/* {self.tag} */ {statement}"

    def frame(
        self, query: exp.Select, dtypes: Mapping[str, pl.DataType], options: QueryOptions = DEFAULTS
    ) -> pl.DataFrame:
        """Fetch the columns of a query that `dtypes` names."""
        values = {key: self.for_transfer(column(key), dtype) for key, dtype in dtypes.items()}
        return pl.DataFrame(to_columns(self.rows(select(values, query), options), dtypes))

    def sql(self, query: Expr) -> str:
        query = query.copy()
        for node in reversed(list(query.dfs())):
            parent, key, index = node.parent, node.arg_key, node.index
            if (adapted := self.adapt(node)) is not node:
                if parent and key:
                    parent.set(key, adapted, index)
                else:
                    query = adapted
        return query.sql(self.sqlglot_dialect, copy=False)

    def infix(self, left: Expr, operator: str, right: Expr) -> Expr:
        """Write an operator that SQLGlot would replace."""
        return exp.Var(this=f"({left.sql(self.sqlglot_dialect)} {operator} {right.sql(self.sqlglot_dialect)})")

    def fill(self, template: str, *arguments: Expr | str | int) -> Expr:
        return fill(template, *arguments, dialect=self.sqlglot_dialect)

    def for_transfer(self, value: Expr, dtype: pl.DataType) -> Expr:
        """Turn times into ticks and bytes into hex digits, which no driver changes on the way."""
        return self.fill(self.as_hex if dtype == pl.Binary else self.to_ticks.get(dtype, "_0"), value)

    def literal(self, value: Any) -> Expr:
        if isinstance(value, float):
            return self.fill(self.as_double, exp.Literal.string(repr(value).replace("inf", "Infinity")))
        if isinstance(value, Decimal) and value < 0:  # SQLGlot may round it to 28 digits as it takes the sign off.
            return exp.Neg(this=exp.convert(value.copy_abs()))
        return exp.convert(value)

    def add_zone(self, naive: Expr, zone: str) -> Expr:
        return self.fill(self.with_zone, naive, self.literal(zone))

    def to_local_ticks(self, zoned: Expr, zone: str) -> Expr | None:
        return self.fill(self.local_ticks, zoned, self.literal(zone)) if self.local_ticks else None

    def time_literal(self, ticks: int, dtype: pl.DataType) -> Expr:
        """The constant has the column's own type, so that indexes and partitions are used."""
        if isinstance(dtype, pl.Date):
            text = (EPOCH + timedelta(days=ticks)).date().isoformat()
        elif isinstance(dtype, pl.Datetime):
            moment = EPOCH + timedelta(microseconds=ticks // 1_000 if dtype.time_unit == "ns" else ticks)
            if dtype != ZONED:
                moment = moment.replace(tzinfo=None)
            text = moment.isoformat(" ", "microseconds")
        else:
            return exp.Null()
        return self.fill(self.time_literals.get(dtype, "_1"), exp.Literal.string(text), ticks)

    @contextmanager
    def converting_errors(self, options: QueryOptions = DEFAULTS) -> Iterator[None]:
        """A driver's exception is never passed on, since it may hold the password."""
        try:
            yield
        except ProblemError:
            raise
        except Exception as error:
            if options.what:
                raise SourceError.of(Code.SQL, f"{options.what} failed", self.error_hint(error)) from None
            raise SourceError.of(Code.UNREADABLE, "the database refused the query", self.error_hint(error)) from None

    def error_hint(self, error: Exception) -> str:
        return f"{first_line(error)}."


@dataclass
class DatabaseTable:
    """A table whose rows stay in its database. `fields` has the same keys as the frame of its `Table`."""

    database: Database
    source: Expr
    fields: dict[str, Field]

    @property
    def columns(self) -> dict[str, Field]:
        """The table's own columns, without struct fields, computed columns and original texts."""
        # The source's own columns have the keys c0, c1 and so on.
        return {key: field for key, field in self.fields.items() if key.startswith("c") and len(field.path) == 1}

    def value(self, key: str, alias: str = ALIAS) -> Expr:
        field = self.fields[key]
        return self.database.fill(field.template, field.computed or column(alias, *field.path))

    def values(self, keys: Collection[str], alias: str = ALIAS) -> dict[str, Expr]:
        return {key: self.value(key, alias) for key in sorted(keys)}

    def size_sql(self, key: str) -> str | None:
        """Return the SQL for the length of each list, or None if the column holds no lists."""
        field = self.fields[key]
        if field.dtype != NESTED or field.native.lower().startswith(("struct", "map", "tuple", "object")):
            return None
        return self.database.sql(self.database.fill(self.database.list_length, column(*field.path)))

    def dtypes(self, keys: Collection[str]) -> dict[str, pl.DataType]:
        return {key: self.fields[key].dtype for key in keys}

    def read(self, keys: Collection[str], distinct: bool = False, most: int | None = None) -> pl.DataFrame:
        query = select(self.values(keys), self.source).distinct(distinct=distinct, copy=False)
        return self.database.frame(query.limit(most) if most else query, self.dtypes(keys))


def to_series(values: Sequence[Any], dtype: pl.DataType) -> pl.Series:
    """Undo `Database.for_transfer`. Bytes stay hex digits, and lists and the like stay text."""
    if dtype.is_decimal() and any(value is not None for value in values):  # It may have more digits than any type.
        return from_objects(list(values))
    if isinstance(dtype, pl.Date | pl.Datetime | pl.Boolean):
        return pl.Series(values, dtype=pl.Int64).cast(dtype)
    return pl.Series(values, dtype=dtype if dtype.is_numeric() or dtype == pl.Null else pl.String)


def to_columns(rows: Sequence[Row], dtypes: Mapping[str, pl.DataType]) -> dict[str, pl.Series]:
    return {key: to_series([row[index] for row in rows], dtypes[key]) for index, key in enumerate(dtypes)}


def unreachable(hint: str) -> SourceError:
    return SourceError.of(Code.CONNECTION, "cannot reach the database", hint)


def bad_url(hint: str) -> SourceError:
    return SourceError.of(Code.FORMAT, "the source's URL cannot be understood", hint)
