"""Put each problem of a monitor beside its control, in the words of the form and not of the project file."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from fieldhealth.core.errors import Code, Problem
from fieldhealth.core.text import counted

# A setting that has no control of its own name, or that has two.
_CONTROLS = {"schedule": ("cron", "at", "on", "every"), "timestamp": ("timestamp_sql", "timestamp")}
_CONTROLS |= {"rule": ("sql",), "auto": ("threshold",)}
_BOUNDS = {"min": "At least", "max": "At most"}


def errors_by_control(problems: Iterable[Problem], controls: Collection[str]) -> dict[str, Any]:
    """Return the `errors` by control, and as `problems` the texts for the top of the form."""
    errors: dict[str, str] = {}
    others = []
    for problem in problems:
        if control := _control_of(problem, controls):
            errors.setdefault(control, _wording(problem, control))
        else:
            others.append(f"{_sentence(problem.message)} {problem.hint}")
    if errors:
        others.append(f"Nothing was saved. Please correct the {counted(len(errors), 'marked field')}.")
    return {"errors": errors, "problems": others}


def _control_of(problem: Problem, controls: Collection[str]) -> str | None:
    names = [str(key) for key in reversed(problem.keys)]
    names += [control for key in names for control in _CONTROLS.get(key, ())]
    if not names:
        names = {Code.DUPLICATE: ["name"], Code.BOUND: ["max"]}.get(problem.code, [])
    return next((name for name in names if name in controls), None)


def _wording(problem: Problem, control: str) -> str:
    if problem.code == Code.MISSING_KEY and problem.keys:
        return "Fill this in."
    if problem.code == Code.DUPLICATE:
        return f"{_sentence(problem.message)} Give this one another name."
    if problem.code == Code.BOUND and not problem.keys:
        return "Give a bound, or choose a learned threshold."
    message = re.sub(rf"^{re.escape(control)}(?= cannot be )", "It", problem.message)
    if problem.code == Code.BOUND:
        message = re.sub(r"\b(min|max)(?= [-\d])", lambda match: f'"{_BOUNDS[match[1]]}"', message)
    return f"{_sentence(message)} {problem.hint}".rstrip()


def _sentence(message: str) -> str:
    """A message may start with a name, whose case must stay."""
    starts_with_article = message.startswith(("a ", "an ", "the ", "no ", "two "))
    return f"{message[0].upper() + message[1:] if starts_with_article else message}."
