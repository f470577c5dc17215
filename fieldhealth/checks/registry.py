"""The tests that a project file can name. The loader, the JSON Schema and the web form all read `TESTS`."""

import re
from collections.abc import Iterable
from typing import TypeVar

from fieldhealth.checks.base import Monitor
from fieldhealth.core.errors import Code, ConfigError

TESTS: dict[str, type[Monitor]] = {}

M = TypeVar("M", bound=Monitor)


def register_check(cls: type[M]) -> type[M]:
    """Add a test under the default of its field `test`. This can be used as a class decorator."""
    name = cls.model_fields["test"].default if isinstance(cls, type) and issubclass(cls, Monitor) else None
    if not (isinstance(name, str) and re.fullmatch("[a-z][a-z0-9_]*", name)):
        hint = 'Derive it from a monitor class, and name it in lower case: test: Literal["country"] = "country".'
        raise ConfigError.of(Code.VALUE, f"{cls!r} is not a test with a name", hint)
    # A class may replace one of the same module and name, as happens when a notebook's cell is run again.
    if name == "profile" or repr(TESTS.get(name, cls)) != repr(cls):
        raise ConfigError.of(Code.DUPLICATE, f"there is a test {name} already", "Give it another name.")
    TESTS[name] = cls
    return cls


def require_importable(monitors: Iterable[Monitor]) -> None:
    """The scheduler's workers are other processes, which import each test's class by its module's name."""
    for monitor in monitors:
        if type(monitor).__module__ == "__main__":
            message = f"the scheduler cannot import the test {monitor.test} from the main script"
            raise ConfigError.of(Code.CONFLICT, message, "Move its class to a module of its own.")
