"""What one scan has learned about its buckets and catalogs, so that it asks each question once."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Answers = dict[Hashable, Any]

_answers: ContextVar[Answers | None] = ContextVar("answers", default=None)


def current_answers() -> Answers | None:
    return _answers.get()


@contextmanager
def keeping_answers(answers: Answers | None = None) -> Iterator[None]:
    """Inside, `remembered` keeps its answers: in `answers`, or else in those of an outer call, or else in new ones."""
    token = _answers.set(next(it for it in (answers, _answers.get(), {}) if it is not None))
    try:
        yield
    finally:
        _answers.reset(token)


def remembered(key: Hashable, ask: Callable[[], T]) -> T:
    answers = _answers.get()
    if answers is None:
        return ask()
    if key not in answers:
        answers[key] = ask()
    answer: T = answers[key]
    return answer
