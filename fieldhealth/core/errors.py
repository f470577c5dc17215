"""The errors that fieldhealth reports. Each has a stable code, and says where it is and how to fix it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from enum import StrEnum
from typing import Self

Keys = tuple[str | int, ...]


class Code(StrEnum):
    NO_FILE = "FH-CFG-001"
    YAML = "FH-CFG-002"
    DUPLICATE = "FH-CFG-003"
    UNKNOWN_KEY = "FH-CFG-004"
    MISSING_KEY = "FH-CFG-005"
    VALUE = "FH-CFG-006"
    UNKNOWN_TEST = "FH-CFG-007"
    BOUND = "FH-CFG-008"
    PATTERN = "FH-CFG-009"
    CONFLICT = "FH-CFG-010"
    SUBSTITUTION = "FH-CFG-011"
    NO_COLUMN = "FH-CFG-012"
    COLUMN_TYPE = "FH-CFG-013"
    NOTHING_TO_DO = "FH-CFG-014"
    NOT_FOUND = "FH-CFG-015"
    LIMIT = "FH-CFG-016"
    NO_SOURCE = "FH-SRC-001"
    FORMAT = "FH-SRC-002"
    UNREADABLE = "FH-SRC-003"
    RAGGED = "FH-SRC-004"
    CHANGED = "FH-SRC-005"
    STOPPED = "FH-SRC-006"
    CONNECTION = "FH-SRC-007"
    SQL = "FH-SQL-001"
    STORE = "FH-STO-001"
    STORE_FORMAT = "FH-STO-002"
    CHANNEL = "FH-ALR-001"

    @property
    def is_about_source(self) -> bool:
        return self.startswith("FH-SRC")


@dataclass(frozen=True)
class Problem:
    """One thing to fix. `keys` leads to the setting at fault, and `place` is its file and line.

    Only `hint` may show a value from a row, and it is never stored.
    """

    code: Code
    message: str
    hint: str = ""
    keys: Keys = ()
    place: str = ""

    def redacted(self, redact: "Redact") -> "Problem":
        # DuckDB quotes single words of a statement.
        return replace(self, message=redact(self.message, False), hint=redact(self.hint, self.code == Code.SQL))

    @property
    def brief(self) -> str:
        """The text that may be stored and sent."""
        return f"{self.code} {self.message}"

    def __str__(self) -> str:
        text = f"{self.code} {self.message}. {self.hint}".rstrip()
        return f"{self.place}: {text}" if self.place else text


# It takes secrets out of a text. If the flag is set, it also takes out each single word of a secret.
Redact = Callable[[str, bool], str]


class FieldhealthError(Exception):
    """The base of every exception that fieldhealth raises."""


class ProblemError(FieldhealthError):
    """One or more problems, a line each."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    @classmethod
    def of(cls, code: Code, message: str, hint: str = "", keys: Keys = ()) -> Self:
        return cls(Problem(code, message, hint, keys))

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class ConfigError(ProblemError, ValueError):
    """A project, a monitor or an option is wrong."""


class SourceError(ProblemError):
    """A table cannot be read or queried."""


class StoreError(ProblemError):
    """The store cannot be opened, read or written."""


class StoreInterrupted(StoreError):
    """A transaction lost its connection, as when the server restarts, and the store can be used again."""


class ScanError(FieldhealthError):
    """Raised by `Report.raise_for_failures` when a monitor could not run."""


class DataFailed(FieldhealthError):
    """Raised by `Report.raise_for_failures` when the data is bad."""


@contextmanager
def at_setting(key: str) -> Iterator[None]:
    """Attribute the errors that are raised inside to one setting."""
    try:
        yield
    except ProblemError as error:
        raise type(error)(*(replace(problem, keys=(key,)) for problem in error.problems)) from error.__cause__


@contextmanager
def redacting(redact: Redact) -> Iterator[None]:
    """Take secrets out of the errors that are raised inside."""
    try:
        yield
    except ProblemError as error:
        raise type(error)(*(problem.redacted(redact) for problem in error.problems)) from None


@contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        hint = f'Install it with: pip install "fieldhealth[{extra}]"'
        raise SourceError.of(Code.FORMAT, f"{what} needs the extra {extra}", hint) from error


def closest_name(word: str, names: Iterable[str]) -> str | None:
    folded = {name.lower(): name for name in names}
    word = word[:1_000].lower()  # Comparing a page of text with each name would take long.
    anagrams = [name for name in folded if sorted(name) == sorted(word)]
    close = get_close_matches(word, folded, n=1, cutoff=0.7) or anagrams
    return folded[close[0]] if close else None


def suggest(word: str, known: Iterable[str], plural: str) -> str:
    """Return a hint for a name that was not found. It gives the closest known name, or else the first few."""
    names = list(known)
    if closest := closest_name(word, names):
        return f'Did you mean "{closest}"?'
    if not names:
        return f"There are no {plural}."
    return f"The {plural} are: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"


def first_line(error: BaseException) -> str:
    """Return the first line of a library's message. The rest is advice on that library's own options."""
    lines = str(error).strip().splitlines()
    return lines[0].partition(", hint:")[0][:300].rstrip(". ") if lines else type(error).__name__
