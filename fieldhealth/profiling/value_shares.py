"""The single values of a column that are worth showing: those whose share changed most, null, and the commonest."""

from typing import NamedTuple

from fieldhealth.core.text import format_number
from fieldhealth.profiling.ranking import NORMAL_BOUND
from fieldhealth.results.display import value_text
from fieldhealth.store.profiles import Record

MOST_CHANGED, MOST_LISTED = 5, 10
SURELY_LISTED = 0.005  # A record that cannot list every value may lack one with a smaller share.


class ValueShare(NamedTuple):
    """The shares are of all rows. A side that has no record has none."""

    name: str
    now: float | None
    before: float | None


def value_shares(now: Record | None, before: Record | None) -> list[ValueShare]:
    """The values that changed beyond chance come first. Numbers have a histogram, so only categories get more."""
    sides = [(_counts(it), it.numbers["count"] + it.numbers["num_nulls"]) if it else ({}, 0) for it in (now, before)]
    (ours, rows), (theirs, base_rows) = sides

    def share(name: str, count: float, base_count: float) -> ValueShare:
        return ValueShare(name, count / rows if rows else None, base_count / base_rows if base_rows else None)

    def chi_squared(name: str) -> float:
        count, base_count = ours.get(name, 0), theirs.get(name, 0)
        if not (rows and base_rows and count + base_count):
            return 0
        return float((count * base_rows - base_count * rows) ** 2 / (rows * base_rows * (count + base_count)))

    has_categories = any(it and it.items and not it.sketch for it in (now, before))
    names = sorted(ours | theirs, key=lambda name: (-ours.get(name, 0), -theirs.get(name, 0), name))
    changed = [name for name in names if chi_squared(name) > NORMAL_BOUND**2]
    if any(sum(counts.values()) < total for counts, total in sides):
        changed = [name for name in changed if any(it.get(name, 0) > SURELY_LISTED * total for it, total in sides)]
    shown = sorted(changed, key=chi_squared, reverse=True)[:MOST_CHANGED]
    if "null" in names:
        shown.append("null")
    if has_categories:
        shown += [name for name in names if ours.get(name, 0) + theirs.get(name, 0) > 1 or len(names) <= MOST_LISTED]
    shown = list(dict.fromkeys(shown))[:MOST_LISTED]
    found = [share(name, ours.get(name, 0), theirs.get(name, 0)) for name in shown]
    others = [total - sum(counts.get(name, 0) for name in shown) for counts, total in sides]
    return [*found, share("all other values", *others)] if has_categories and found and any(others) else found


def _counts(record: Record) -> dict[str, int]:
    counts = {}
    if record.sketch:  # A run of several different values has a negative weight.
        runs = zip(record.sketch.values.tolist(), record.sketch.weights.tolist(), strict=True)
        counts = {format_number(value, digits=15): count for value, count in runs if count > 0}
    elif record.items:
        counts = dict(zip(map(value_text, record.items.values), record.items.counts, strict=True))
    return counts | ({"null": nulls} if (nulls := record.numbers["num_nulls"]) else {})
