"""Tests that count the rows that break a rule."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fieldhealth.checks.base import ColumnMonitor, Dimension, Learnable, Measure
from fieldhealth.checks.bounds import CountOrPercent, amount, check_order
from fieldhealth.core.errors import Code, ConfigError, at_setting
from fieldhealth.core.models import Texts, listed
from fieldhealth.core.text import as_text, quoted
from fieldhealth.core.windows import Duration, as_duration, seconds
from fieldhealth.metrics import (
    Difference,
    Duplicate,
    Failing,
    IsNull,
    Mismatch,
    NotIn,
    Orphan,
    Query,
    RowRule,
    Veto,
    Violation,
)
from fieldhealth.patterns import matching
from fieldhealth.patterns.parser import Match
from fieldhealth.thresholds import RATE, Fixed

_LETTER = r"\p{L}\p{M}"
_ATOM = rf"[{_LETTER}0-9!#$%&'*+/=?^_`{{|}}~-]+"
_ALNUM = rf"[{_LETTER}0-9]"
_HYPHENATED = rf"(?:-+{_ALNUM}+)*"
_NOT_ALL_DIGITS = rf"(?:[0-9]*[{_LETTER}]{_ALNUM}*|[0-9]+-+{_ALNUM}+)"
EMAIL = rf"{_ATOM}(?:\.{_ATOM})*@(?:{_ALNUM}+{_HYPHENATED}\.)+{_NOT_ALL_DIGITS}{_HYPHENATED}"
# The length limits are a second pattern, since counted repeats of "any letter" would be huge and slow.
EMAIL_TOO_LONG = Veto(r"^[^@]{65}|@(?:.*\.)?[^.]{64}|^.{255}", shortest=65)
UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_VALUE_FILTER = ") AS judged_value WHERE "


class CountingTest(Learnable):
    """With no bound, no row may fail. A percentage is of all rows scanned, nulls included."""

    noun: ClassVar[str] = "invalid"
    phrase: ClassVar[str]

    min: CountOrPercent | None = Field(default=None, description="The fewest failing rows: a count, or such as 1%.")
    max: CountOrPercent | None = Field(default=None, description="The most failing rows: a count, or such as 5%.")

    @abstractmethod
    def failing(self) -> RowRule | Difference: ...

    @model_validator(mode="after")
    def _bounds_agree(self) -> Self:
        if self.min and self.max and isinstance(self.min, str) != isinstance(self.max, str):
            message = f"min {self.min} and max {self.max} mix a count with a percentage"
            raise ConfigError.of(Code.BOUND, message, "Use one kind, or two monitors.", ("min",))
        check_order(self.min, self.max)
        return self

    def measures(self) -> list[Measure]:
        in_percent = self.auto or isinstance(self.min, str) or isinstance(self.max, str)
        bounds = (None, 0) if self.min is None and self.max is None else (self.min, self.max)
        lower, upper = (None if bound is None else amount(bound) for bound in bounds)
        threshold = self.learned(RATE) if self.auto else Fixed(lower, upper, "percentage" if in_percent else "absolute")
        name = f"{self.noun}_{'percent' if in_percent else 'count'}"
        return [Measure(name, Failing(self.failing()), threshold, self.phrase)]


class Null(CountingTest, ColumnMonitor):
    """Counts nulls. A float NaN is null; an empty string is not."""

    test: Literal["null"] = "null"
    dimension: Dimension = "completeness"
    noun = "null"
    phrase = "is null"

    def failing(self) -> RowRule:
        return IsNull(self.column)


def _within(value: Any) -> str:
    if value in ("window", "table"):
        return str(value)
    with suppress(ConfigError):
        if seconds(duration := as_duration(value)):
            return duration
    hint = "Write window, table, or a span longer than 0, such as 14d or 36h."
    raise ConfigError.of(Code.VALUE, f"within cannot be {quoted(value)}", hint)


Within = Annotated[
    str | timedelta, BeforeValidator(_within, json_schema_input_type=Literal["window", "table"] | Duration)
]


class Unique(CountingTest):
    """Counts surplus rows: x, x, x, y, y, z gives 3. A key with a null part is skipped."""

    test: Literal["unique"] = "unique"
    needs = "key"
    dimension: Dimension = "uniqueness"
    column: str | None = Field(default=None, kw_only=False, description="The column to test.")
    columns: Texts | None = Field(default=None, min_length=1, description="The parts of a composite key.")
    within: Within = Field(default="window", description="Earlier rows to compare with too: such as 14d, or table.")
    noun = "duplicate"
    phrase = "is a duplicate"

    @model_validator(mode="before")
    @classmethod
    def _a_list_is_a_composite_key(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if isinstance(settings.get("column"), list | tuple) and "columns" not in settings:
            return settings | {"column": None, "columns": settings["column"]}
        return settings

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        if (self.column is None) == (self.columns is None):
            hint = "Write column: id, or columns: [a, b] for a composite key."
            raise ConfigError.of(Code.MISSING_KEY, "unique needs either column or columns", hint)
        return self

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(self.columns or [str(self.column)])

    @property
    def subject(self) -> str:
        return ",".join(self.parts)

    def definition(self) -> tuple[Any, ...]:
        return super().definition() if self.within == "window" else (*super().definition(), self.within)

    def failing(self) -> RowRule:
        return Duplicate(self.parts)


class Email(CountingTest, ColumnMonitor):
    """Counts values that are no email address. Nulls are left to the null test; nothing is looked up."""

    test: Literal["email"] = "email"
    needs = "text"
    dimension: Dimension = "validity"
    phrase = "is not an email address"

    def failing(self) -> RowRule:
        return Mismatch(self.column, EMAIL, veto=EMAIL_TOO_LONG)


class Uuid(CountingTest, ColumnMonitor):
    """Counts values that are not 8-4-4-4-12 hex digits. Nulls are left to the null test."""

    test: Literal["uuid"] = "uuid"
    needs = "text"
    dimension: Dimension = "validity"
    phrase = "is not a UUID"

    def failing(self) -> RowRule:
        return Mismatch(self.column, UUID)


class Regex(CountingTest, ColumnMonitor):
    """Counts values that do not match a pattern. Nulls are left to the null test."""

    test: Literal["regex"] = "regex"
    needs = "text"
    dimension: Dimension = "accuracy"
    pattern: str = Field(kw_only=False, description="A regular expression, or a SQL LIKE pattern.")
    match: Match = Field(default="whole", description="Match the whole value, search anywhere in it, or use LIKE.")
    phrase = "does not match the pattern"

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        with at_setting("pattern"):
            matching.verify(self.pattern, self.match)
        return self

    def definition(self) -> tuple[Any, ...]:
        return *super().definition(), self.pattern, self.match

    def failing(self) -> RowRule:
        return Mismatch(self.column, self.pattern, self.match)


class Values(CountingTest, ColumnMonitor):
    """Counts values that are not in a list. Nulls are left to the null test; 7, 7.0 and "7" are the same number."""

    test: Literal["values"] = "values"
    needs = "key"
    dimension: Dimension = "accuracy"
    allowed: Annotated[Sequence[Any], BeforeValidator(listed, json_schema_input_type=Any)] = Field(
        kw_only=False, min_length=1, description="The values that the column may hold."
    )
    phrase = "is not an allowed value"

    def definition(self) -> tuple[Any, ...]:
        return *super().definition(), *self.failing().allowed

    def failing(self) -> NotIn:
        texts = {as_text(value) for value in self.allowed if value is not None}
        for value in self.allowed:
            if isinstance(value, bool):  # pandas writes True to a text file, and spreadsheets write TRUE.
                texts |= {str(value), str(value).upper()}
        numeric = not any(isinstance(value, str) for value in self.allowed)
        return NotIn(self.column, tuple(sorted(texts)), numeric)


class Reference(CountingTest, ColumnMonitor):
    """Counts values that another table's column does not hold. Nulls are left to the null test."""

    test: Literal["reference"] = "reference"
    needs = "key"
    dimension: Dimension = "consistency"
    to: str = Field(kw_only=False, pattern=r"^[^.]+\..", description="A table and its column, such as customers.id.")
    noun = "orphan"
    phrase = "refers to nothing"

    def definition(self) -> tuple[Any, ...]:
        return *super().definition(), self.to

    def failing(self) -> RowRule:
        return Orphan(self.column, *self.to.split(".", 1))


class Rule(CountingTest):
    """Counts the rows for which a SQL expression is false. Null passes, as in SQL's CHECK."""

    test: Literal["rule"] = "rule"
    dimension: Dimension = "validity"
    sql: str = Field(kw_only=False, min_length=1, description="What each row must meet, such as ended >= started.")
    noun = "failing"
    phrase = "breaks the rule"

    @property
    def expressions(self) -> dict[str, str]:
        return super().expressions | {"rule": self.sql}

    def definition(self) -> tuple[Any, ...]:
        return *super().definition(), self.sql

    def failing(self) -> RowRule:
        return Violation(self.sql)


class CustomSql(CountingTest):
    """Counts the rows that a SELECT returns. The table's name stands for its rows in the window."""

    test: Literal["custom_sql"] = "custom_sql"
    sql: str = Field(kw_only=False, min_length=1, description="One SELECT that returns the bad rows.")
    noun = "failing"
    phrase = "fails the query"

    @staticmethod
    def of_value(query: str, fails: str) -> dict[str, Any]:
        """The settings of a monitor that fails if the one row of `query` meets the condition `fails`."""
        return {"test": "custom_sql", "sql": f"SELECT * FROM ({query}{_VALUE_FILTER}{fails}"}

    @property
    def judges_one_value(self) -> bool:
        return self.sql.startswith("SELECT * FROM (") and _VALUE_FILTER in self.sql

    @property
    def expressions(self) -> dict[str, str]:
        return super().expressions | {"sql": self.sql}

    def definition(self) -> tuple[Any, ...]:
        return *super().definition(), self.sql

    def failing(self) -> RowRule:
        return Query(self.sql)
