"""Dataclasses that are quick to define, since a command defines about a hundred before it can start.

For each frozen dataclass, Python writes and compiles six methods. Here it does that only for `__init__`. The classes
that users get are frozen dataclasses all the same, because mypy does not see their code.
"""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value_class(cls: type[T]) -> type[T]:
    """Like `dataclass(frozen=True)`, except that it is mypy that refuses a change to a field."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise `dataclass` would write one from the signature.
    made: Any = dataclass(cls, repr=False, eq=False)
    key = attrgetter("__class__", *(it.name for it in fields(made) if it.compare))
    made.__eq__ = lambda self, other: key(self) == key(other) if type(self) is type(other) else NotImplemented
    made.__hash__ = lambda self: hash(key(self))
    made.__repr__ = _describe
    return cls


def _describe(value: Any) -> str:
    shown = (f"{it.name}={getattr(value, it.name)!r}" for it in fields(value) if it.repr)
    return f"{type(value).__qualname__}({', '.join(shown)})"
