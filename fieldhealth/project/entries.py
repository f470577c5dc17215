"""Settings together with the place where they stand, and the models that are built from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from fieldhealth.checks import TESTS, Monitor
from fieldhealth.core.errors import Code, ConfigError, Keys, Problem, suggest
from fieldhealth.core.models import Model
from fieldhealth.core.text import quoted
from fieldhealth.project.document import Document

M = TypeVar("M", bound=Model)
Places = dict[str | None, str]  # The file and line of each of an entry's settings, and under None its own.

# Other keys are checked against these. Leaving one out would cause problems that the user's file does not have.
_INTERDEPENDENT = {"min", "max", "auto", "column", "columns", "tolerance", "name", "group_by", "schedule", "timestamp"}


class GeneratedDocument(Document):
    """Settings that no project file holds. All of them have one place, which is the document's name."""

    def place(self, keys: Keys) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Entry:
    """The value at `keys` in a file, with its substitutions filled in."""

    value: Any
    file: Document
    keys: Keys = ()

    @classmethod
    def generated(cls, value: Any, place: str, project_file: Path, problems: list[Problem]) -> "Entry":
        return cls(value, GeneratedDocument(project_file, place, value, problems=problems))

    @property
    def is_generated(self) -> bool:
        return isinstance(self.file, GeneratedDocument)

    @property
    def written(self) -> dict[str, Any]:
        """The settings as the file has them, with each ${NAME} in place."""
        value = self.file.value
        for key in self.keys:
            value = value[key]
        return value if isinstance(value, dict) else {}

    @cached_property
    def places(self) -> Places:
        return {None: self.place()} | {key: self.place(key) for key in self.written}

    def inner(self, value: Any, *keys: str | int) -> "Entry":
        return Entry(value, self.file, (*self.keys, *keys))

    def place(self, *keys: str | int) -> str:
        return self.file.place((*self.keys, *keys))

    def report(self, problem: Problem, *keys: str | int) -> None:
        self.file.report(problem, *self.keys, *keys)


def build(model: type[M], entry: Entry) -> M | None:
    """Return the model, or None once its problems are reported."""
    built, _ = _try_to_build(model, entry)
    return built


def salvage(model: type[M], entry: Entry) -> M:
    """Build the model, without its invalid keys if it has any, so that what is nested in it can still be checked."""
    if not isinstance(entry.value, dict):
        name = next((key for key in reversed(entry.keys) if isinstance(key, str)), "the file")
        what = f"each entry of {name}" if entry.keys and isinstance(entry.keys[-1], int) else name
        hint = f"Its keys are: {', '.join(model.model_fields)}."
        entry.report(Problem(Code.VALUE, f"{what} must be a mapping", hint))
        return model()
    built, rest = _try_to_build(model, entry)
    return built or model(**rest)


def build_monitor(entry: Entry) -> Monitor | None:
    value = entry.value
    if not isinstance(value, dict) or "test" not in value:
        entry.report(Problem(Code.MISSING_KEY, "a monitor needs a test", "Write one as {test: null, column: id}."))
        return None
    test = test_name(value)
    if test not in TESTS:
        problem = Problem(Code.UNKNOWN_TEST, f"unknown test {quoted(value['test'])}", suggest(test, TESTS, "tests"))
        entry.report(problem, "test")
        return None
    monitor, rest = _try_to_build(TESTS[test], replace(entry, value=value | {"test": test}))
    if monitor or rest.keys() == value.keys() or entry.is_generated:
        return monitor
    # pydantic checks keys against each other only once each is valid, so try again without the invalid ones.
    second_try = replace(entry.file, problems=[])
    monitor = build(TESTS[test], Entry(rest, second_try, entry.keys))
    if _INTERDEPENDENT & (value.keys() - rest.keys()):
        entry.file.problems += [problem for problem in second_try.problems if problem.code == Code.PATTERN]
        return None
    entry.file.problems += [problem for problem in second_try.problems if problem.code != Code.MISSING_KEY]
    return monitor


def test_name(settings: dict[str, Any]) -> str:
    """YAML reads a bare null as no value."""
    return "null" if settings["test"] is None else str(settings["test"]).strip().lower()


def _try_to_build(model: type[M], entry: Entry) -> tuple[M | None, dict[str, Any]]:
    """Return the model, or None once its problems are reported, and the settings without the invalid keys."""
    try:
        return model(**entry.value), entry.value
    except ConfigError as error:
        for problem in error.problems:
            entry.report(problem)
        invalid = {problem.keys[0] for problem in error.problems if problem.keys}
        return None, {key: item for key, item in entry.value.items() if key not in invalid}
