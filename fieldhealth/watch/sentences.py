"""Say in a sentence what a failing signal shows. No value is named, except the common ones of a category."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from fieldhealth.core import codes
from fieldhealth.core.text import counted, format_number, quoted
from fieldhealth.thresholds import Flags
from fieldhealth.watch.measuring import EXACT_LENGTHS
from fieldhealth.watch.row_tests import RowTest, of_miss
from fieldhealth.watch.scores import Miss
from fieldhealth.watch.signals import RISE, Kind
from fieldhealth.watch.sizes import USUAL_WINDOWS, size_change
from fieldhealth.watch.summaries import RARE, Grid

# Of a column's failing signals, the one of the first kind here says best what happened.
_TELLING: tuple[Kind, ...] = (
    "filler", "renamed", "new values", "number kind", "outside", "not ascii", "length", "shorter", "character", "value",
    "repeats", "below", "bin", "size",
)  # fmt: skip
_NAMES_A_VALUE = ("filler", "renamed", "new values")
LEAST_TOLD = 0.4  # A signal is named only if it has this part of the rows of the largest one.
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
    """`rows` is the number of rows that it concerns, and `row_test` finds them. `slice` has a column and its value."""

    text: str
    rows: int
    column: str | None = None
    slice: tuple[str, Any] | None = None
    row_test: RowTest | None = None


def of_key(grid: Grid, miss: Miss) -> Sentence:
    key = grid.description["key"]
    where = "another row of this window" if miss.signals.kind == "duplicates" else "a row of the last windows"
    names = f"{', '.join(key[:-1])} and {key[-1]}" if len(key) > 1 else key[0]
    text = _share(miss, f"the rows repeat the {names} of {where}")
    test = RowTest("duplicate" if miss.signals.kind == "duplicates" else "redelivered", key)
    return Sentence(text, _hits(miss), key[0] if len(key) == 1 else None, None, test)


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
    test = RowTest("null", [column], slice=(miss.signals.slice, miss.item) if miss.signals.slice else None)
    return Sentence(_share(miss, f"{column} is null{where}"), _hits(miss), column, slice_, test)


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
        in_slice = (change.slice, change.item) if change.slice else None
        all_rows = RowTest("risen" if change.rose else "fallen", [column], (), grid.columns[column].bins, in_slice)
        text = f"{column} is {how}{where} ({counted(change.rows, 'row')})"
        return Sentence(text, change.rows, column, slice_, all_rows)
    miss = _stuck_value(grid, misses, sound) or _most_telling(misses)
    what, test = f"{column} {_predicate(grid, column, miss)}", of_miss(grid, column, miss)
    if miss.signals.kind == "value" and not miss.value:
        where, _ = _where(grid, column, miss.item)
        return Sentence(f"there are no rows{where}; about {_percent(miss.expected)} of the rows expected", 0, column)
    if miss.signals.kind in ("below", "shorter") and miss.excess < 0:
        miss = miss._replace(value=1 - miss.value, expected=1 - miss.expected)
    return Sentence(_share(miss, what), _hits(miss), column, None, test)


def _stuck_value(grid: Grid, misses: Sequence[Miss], sound: Flags) -> Miss | None:
    """One value has all the rows, and has not got there through the loss of the others."""
    usual_rows = np.median(grid.rows[sound][-USUAL_WINDOWS:])
    only = (it for it in misses if it.signals.kind == "value" and it.value == 1 and it.rows > grid.rows[-1] / 2)
    return next((it for it in only if grid.rows[-1] > usual_rows * (1 + it.expected) / 2), None)


def _most_telling(misses: Sequence[Miss]) -> Miss:
    """A signal with few of the changed rows would understate the fault. Infinity would pass for a whole number."""
    shares = [it for it in misses if not it.signals.spread] or misses
    least = LEAST_TOLD * max(abs(it.excess) for it in shares)
    large = [it for it in shares if abs(it.excess) >= least or it.signals.kind in _NAMES_A_VALUE]
    if any(it.signals.kind == "outside" for it in large):
        large = [it for it in large if it.signals.kind != "number kind" or it.item not in (codes.WHOLE, codes.FRACTION)]
    return min(large, key=lambda it: (_TELLING.index(it.signals.kind), _weight(it)))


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
            about = "about " if item >= EXACT_LENGTHS else ""
            return f"is {about}{counted(item, 'character')} long" if item else "is empty"
        case "shorter" if miss.excess < 0:
            return f"is at least {counted(item, 'character')} long"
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
