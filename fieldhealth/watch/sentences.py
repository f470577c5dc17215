"""Say in a sentence what a failing signal shows. No value is named, except the common ones of a category."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from fieldhealth.core import codes
from fieldhealth.core.text import counted, format_number, quoted
from fieldhealth.thresholds import Flags
from fieldhealth.watch.scores import Miss
from fieldhealth.watch.signals import RISE, Kind
from fieldhealth.watch.sizes import size_change
from fieldhealth.watch.summaries import RARE, Grid

# Of a column's failing signals, the one of the first kind here says best what happened.
_TELLING: tuple[Kind, ...] = (
    "filler", "renamed", "new values", "number kind", "outside", "not ascii", "length", "shorter", "character", "value",
    "repeats", "below", "bin", "size",
)  # fmt: skip
_NUMBER_KINDS = {
    codes.ZERO: "0",
    codes.MINUS_ONE: "-1",
    codes.NEGATIVE_WHOLE: "negative",
    codes.WHOLE: "a whole number",
    codes.FRACTION: "not a whole number",
}
_CHARACTERS = {
    codes.MISSING: "nothing",
    codes.LOWER: "a lower-case letter",
    codes.UPPER: "a capital letter",
    codes.DIGIT: "a digit",
    codes.SPACE: "a space",
    codes.OTHER: "a symbol",
}


class Sentence(NamedTuple):
    """`rows` is the number of rows that it concerns. `slice` has a column and its value."""

    text: str
    rows: int
    column: str | None = None
    slice: tuple[str, Any] | None = None


def of_key(grid: Grid, miss: Miss) -> Sentence:
    key = grid.description["key"]
    where = "another row of this window" if miss.signals.kind == "duplicates" else "a row of the last windows"
    names = f"{', '.join(key[:-1])} and {key[-1]}" if len(key) > 1 else key[0]
    text = _share(miss, f"the rows repeat the {names} of {where}")
    return Sentence(text, _hits(miss), key[0] if len(key) == 1 else None)


def of_timeline(grid: Grid, misses: Sequence[Miss]) -> Sentence:
    miss = next((it for it in misses if it.signals.kind == "gap"), misses[0])
    if miss.signals.kind == "gap":
        missed, counts = (array[-1] for array in miss.signals.detail)
        peak, filled = missed.argmax(), np.flatnonzero(counts)
        steps = filled[filled < peak].max(initial=-1) + 1, filled[filled > peak].min(initial=len(counts))
        text = f"there are no rows {_between(grid, *steps)}, when {_percent(miss.value)} of them usually come"
        return Sentence(text, 0)
    span = _between(grid, miss.item, miss.item + miss.signals.detail)
    return Sentence(_share(miss, f"the rows came {span}"), 0)


def of_nulls(grid: Grid, column: str, miss: Miss) -> Sentence:
    where, slice_ = _where(grid, miss.signals.slice, miss.item)
    return Sentence(_share(miss, f"{column} is null{where}"), _hits(miss), column, slice_)


def of_values(grid: Grid, column: str, misses: Sequence[Miss], sound: Flags) -> Sentence:
    """The misses come in the order of their weight."""
    is_filler = any(it.signals.kind == "number kind" and it.item in (codes.ZERO, codes.MINUS_ONE) for it in misses)
    moved = [it for it in misses if it.signals.kind in ("size", "below", "outside")]
    if moved and not is_filler and (change := size_change(grid, column, moved, sound)):
        where, slice_ = _where(grid, change.slice, change.item)
        how = f"much {'higher' if change.rose else 'lower'} than usual"
        if grid.columns[column].kind == "time":
            how = f"much {'later' if change.rose else 'earlier'} than usual"
        elif change.factor:
            how = f"about {format_number(change.factor)}x its usual size"
        return Sentence(f"{column} is {how}{where} ({counted(change.rows, 'row')})", change.rows, column, slice_)
    miss = min(misses, key=lambda it: (_TELLING.index(it.signals.kind), _weight(it)))
    what = f"{column} {_predicate(grid, column, miss)}"
    if miss.signals.kind == "value" and not miss.value:
        where, _ = _where(grid, column, miss.item)
        return Sentence(f"there are no rows{where}; about {_percent(miss.expected)} of the rows expected", 0, column)
    if miss.signals.kind == "below" and miss.excess < 0:
        miss = miss._replace(value=1 - miss.value, expected=1 - miss.expected)
    return Sentence(_share(miss, what), _hits(miss), column)


def _weight(miss: Miss) -> float:
    """Of one kind, the narrowest set of numbers is named, and otherwise the most surprising signal."""
    return list(_NUMBER_KINDS).index(miss.item) if miss.signals.kind == "number kind" else -miss.score


def _predicate(grid: Grid, column: str, miss: Miss) -> str:
    item, is_time = miss.item, grid.columns[column].kind == "time"
    match miss.signals.kind:
        case "filler" | "renamed" | "new values":
            items, counts = miss.signals.detail
            value = _value(grid, column, int(items[counts[-1].argmax()]))
            if counts[-1].max() < 0.8 * counts[-1].sum() or not value:
                return f"has new values, such as {value}" if value else "has a new value"
            sort = {"filler": "the filler", "renamed": "the new spelling"}.get(miss.signals.kind, "the new value")
            return f"has {sort} {value}"
        case "value":
            return f"is {_value(grid, column, item) or ('a rare value' if item == RARE else 'one of its values')}"
        case "number kind" if is_time:
            return "is before the row's timestamp" if item == codes.NEGATIVE_WHOLE else "has an unusual precision"
        case "number kind":
            return f"is {_NUMBER_KINDS[item]}"
        case "outside":
            return f"is far {'above' if item == RISE else 'below'} its usual range"
        case "not ascii":
            return "has characters outside ASCII"
        case "length":
            return f"is {counted(item, 'character')} long" if item else "is empty"
        case "shorter":
            return f"is shorter than {counted(item, 'character')}"
        case "character":
            place = "its last character" if miss.signals.detail < 0 else f"character {miss.signals.detail}"
            return f"has {_CHARACTERS[item]} as {place}"
        case "repeats":
            return "repeats another row's value"
        case "below":
            return f"lies in the {'upper' if miss.excess < 0 else 'lower'} part of its range"
    return "lies in one narrow range"


def _value(grid: Grid, column: str, item: int) -> str | None:
    value = grid.values(column).get(item)
    return None if value is None else quoted(value) if isinstance(value, str) else str(value).lower()


def _where(grid: Grid, by: str | None, item: int) -> tuple[str, tuple[str, Any] | None]:
    if by is None:
        return "", None
    if (value := grid.values(by).get(item)) is None:
        return f" for one value of {by}", None
    return f" where {by} = {value if isinstance(value, str) else str(value).lower()}", (by, value)


def _share(miss: Miss, what: str) -> str:
    counts = f"{_hits(miss):,} of {counted(int(miss.rows), 'row')}"
    return f"{_percent(miss.value)} of {what} ({counts}); about {_percent(miss.expected)} expected"


def _hits(miss: Miss) -> int:
    return round(miss.value * miss.rows)


def _percent(share: float) -> str:
    return f"{100 * share:.0f}%" if 0.0995 <= share <= 0.99 else f"{round(100 * share, 1):g}%"


def _between(grid: Grid, first_step: int, last_step: int) -> str:
    step = timedelta(seconds=grid.description["step"])
    start = datetime.fromisoformat(grid.description["start"])
    form = "%Y-%m-%d" if step.days else "%a %H:%M" if step > timedelta(hours=1) else "%H:%M"
    return f"between {start + int(first_step) * step:{form}} and {start + int(last_step) * step:{form}}"
