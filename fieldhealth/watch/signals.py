"""Turn the stored counts into signals. Nearly every signal is a share of the rows, so that one rule judges them all."""

from collections.abc import Iterator, Set
from typing import Any, Literal, NamedTuple

import numpy as np

from fieldhealth.core import codes
from fieldhealth.thresholds import Flags, Values
from fieldhealth.watch.calendar import RECENT
from fieldhealth.watch.roles import Role
from fieldhealth.watch.summaries import RARE, Grid
from fieldhealth.watch.swings import Swing, usual_swing

EDGE_STEP = 0.04  # A histogram is cut after each such share of its rows, and wherever a tail could end.
NEW_AFTER = 28  # A value that was absent from so many windows is new again.
BANDS_OF_TIME = (12, 6, 3, 2)  # A window's timeline is looked at in overlapping bands of these fractions of it.

FAR_OUTSIDE = 4  # In bins beyond what earlier windows have reached.
RISE, FALL = 1, -1
FILLERS = {"", "-", "-1", "?", "n/a", "na", "nan", "none", "null", "(null)", "nil", "undefined", "unknown", "missing"}

Kind = Literal[
    "null", "null in slice", "value", "new values", "filler", "renamed", "outside", "below", "bin", "number kind",
    "size", "repeats", "shorter", "length", "character", "not ascii", "duplicates", "redelivered", "band", "gap",
]  # fmt: skip
BAD_ROWS: tuple[Kind, ...] = ("null", "filler", "renamed", "duplicates", "redelivered")


class Signals(NamedTuple):
    """Signals of one kind. Each array has a row for each window, and a column for each of the `items`.

    A signal is the share `hits / rows`. If it has a `spread`, it is the mean of values that vary by that much.
    """

    kind: Kind
    hits: Values
    rows: Values
    items: Values = np.zeros(1, int)
    direction: int = 0  # With 1 only a rise is a fault, and with -1 only a fall.
    slice: str | None = None  # The items are values of this column.
    detail: Any = None
    spread: float | None = None
    swing: Swing | None = None  # How far the column's numbers may move together.


def column_signals(grid: Grid, name: str, role: Role, follows_clock: bool, sound: Flags) -> Iterator[Signals]:
    """`sound` flags the windows that may be learned from. Of a column that follows the clock, only the form counts."""
    rows, present = _totals(grid, "measured", name), _totals(grid, "present", name)
    yield Signals("null", rows - present, rows, direction=RISE)
    for by in grid.slices:
        if by != name:
            items, of_slice = grid.series("by", by, "rows")
            of_slice = of_slice * (rows > 0)
            nulls = of_slice - grid.of_items(items, "by", by, "present", name)
            yield Signals("null in slice", nulls, of_slice, items, direction=RISE, slice=by)
    if role.kind == "category" and not follows_clock:
        yield from _of_categories(grid, name, sound)
    elif role.kind == "text":
        yield from _of_texts(grid, name)
    elif role.bins and role.kind != "category":
        yield _of_number_kinds(grid, name)
        numbers, counts = grid.series("bins", name, *role.bins)
        swing = usual_swing(role.bins, numbers, counts[sound], runs_on=follows_clock)
        if role.mostly_distinct or not follows_clock:
            yield _far_outside(numbers, counts, sound, swing)
        if not follows_clock:
            yield from _of_sizes(grid, name, swing)
    if role.mostly_distinct:
        distinct = _totals(grid, "distinct", name)
        yield Signals("repeats", (present - distinct) * (distinct > 0), present * (distinct > 0))


def key_signals(grid: Grid) -> Iterator[Signals]:
    if key := grid.description["key"]:
        rows, repeated = _totals(grid, "keyed", *key), _totals(grid, "repeated", *key)
        yield Signals("duplicates", _totals(grid, "duplicate", *key) - repeated, rows, direction=RISE)
        yield Signals("redelivered", repeated, rows, direction=RISE)


def timeline_signals(grid: Grid, sound: Flags, seasons: Values) -> Iterator[Signals]:
    """Windows of one season, such as Mondays, have the same number in `seasons`."""
    steps, found = grid.series("timeline", grid.description["step"])
    if len(steps) < 2:
        return
    counts = np.zeros((len(found), steps[-1] + 1))
    counts[:, steps] = found
    rows, before = counts.sum(1, keepdims=True), np.pad(np.tile(counts, 2).cumsum(1), ((0, 0), (1, 0)))
    for width in {max(counts.shape[1] // parts, 1) for parts in BANDS_OF_TIME}:
        starts = np.arange(0, counts.shape[1], max(width // 4, 1))  # A band may go on from the end to the start.
        yield Signals("band", before[:, starts + width] - before[:, starts], rows, starts, FALL, detail=width)

    shares = counts / np.maximum(rows, 1)
    others = (sound & (rows[:, 0] > 0)) & ~np.eye(len(counts), dtype=bool)
    gaps = []
    for alike in (others, others & (seasons == seasons[:, None])):
        usual = alike @ shares / np.maximum(alike.sum(1, keepdims=True), 1)
        so_far = (usual * (counts == 0)).cumsum(1)
        gaps.append(so_far - np.maximum.accumulate(so_far * (counts > 0), axis=1))
    missed = np.minimum(*gaps)  # The share of the rows that usually come in the silence up to each step.
    yield Signals("gap", missed.max(1, keepdims=True) * rows, rows, direction=RISE, detail=(missed, counts))


def _totals(grid: Grid, *name: Any) -> Values:
    return grid.total(*name)[:, None]


def _of_categories(grid: Grid, name: str, sound: Flags) -> Iterator[Signals]:
    items, counts = grid.series("values", name)
    present = counts.sum(1, keepdims=True)
    windows = np.cumsum(sound & (present[:, 0] > 0))[:, None]
    last_seen = np.maximum.accumulate(np.where((counts > 0) & sound[:, None], windows, -NEW_AFTER))
    is_new = np.vstack([np.zeros((1, len(items)), bool), (windows - last_seen >= NEW_AFTER)[:-1] & (windows[:-1] > 0)])
    new = counts * (is_new & (items != RARE))
    # The medians take some windows to catch up with a new value, so until then the others are judged among themselves.
    is_young = new[-RECENT - 1 :].any(0)
    yield Signals("value", counts[:, ~is_young], counts[:, ~is_young].sum(1, keepdims=True), items[~is_young])
    yield Signals("new values", new.sum(1, keepdims=True), present, direction=RISE, detail=(items, new))
    # Where new values are common, these two sorts of them still stand out.
    folded = [_folded(grid.values(name).get(item)) for item in items.tolist()]
    known = {text for text, was_seen in zip(folded, (counts - new)[sound].any(0), strict=True) if was_seen} - {None}
    suspects: dict[Kind, Set[str | None]] = {"filler": FILLERS, "renamed": known - FILLERS}
    for kind, texts in suspects.items():
        chosen = new * [text in texts and (kind == "filler" or folded.count(text) > 1) for text in folded]
        yield Signals(kind, chosen.sum(1, keepdims=True), present, direction=RISE, detail=(items, chosen))


def _folded(value: Any) -> str | None:
    return None if value is None else str(value).casefold().strip(" \t\r\n\"'")


def _of_texts(grid: Grid, name: str) -> Iterator[Signals]:
    lengths, counts = grid.series("lengths", name)
    present, not_ascii = counts.sum(1, keepdims=True), _totals(grid, "not ascii", name)
    yield _of_histogram("shorter", lengths, counts)
    yield Signals("length", counts, present, lengths, direction=RISE)
    yield Signals("not ascii", not_ascii, present)
    for place in codes.PLACES:
        kinds, counts = grid.series("characters", name, place)
        yield Signals("character", counts, present - not_ascii, kinds, direction=RISE, detail=place)


def _of_number_kinds(grid: Grid, name: str) -> Signals:
    counts = grid.of_items(np.arange(codes.NUMBER_KINDS), "kinds", name)
    hits = np.column_stack([counts[:, list(kinds)].sum(1) for kinds in codes.SETS_OF_KINDS.values()])
    return Signals("number kind", hits, counts.sum(1, keepdims=True), np.array(list(codes.SETS_OF_KINDS)), RISE)


def _of_sizes(grid: Grid, name: str, swing: Swing) -> Iterator[Signals]:
    numbers, counts = grid.series("bins", name, *swing.bins)
    if not len(numbers):
        return
    present = counts.sum(1, keepdims=True)
    means = counts @ numbers / np.maximum(present[:, 0], 1)
    variances = (counts * (numbers - means[:, None]) ** 2).sum(1) / np.maximum(present[:, 0] - 1, 1)
    spread = max(float(np.median(variances[present[:, 0] > 0])) ** 0.5, 1)
    yield _of_histogram("below", numbers, counts)._replace(swing=swing)
    yield Signals("bin", counts, present, numbers, direction=RISE, swing=swing)
    for by in grid.slices:
        items, rows = grid.series("by", by, "present", name)
        sums = grid.of_items(items, "by", by, "codes", name, *swing.bins) / codes.NUMBER_KINDS
        yield Signals("size", sums, rows * (present > 0), items, slice=by, spread=spread, swing=swing)


def _far_outside(numbers: Values, counts: Values, sound: Flags, swing: Swing) -> Signals:
    """The rows far below and far above all but the most extreme hundredth of each earlier window."""
    present, so_far = counts.sum(1, keepdims=True), counts.cumsum(1)
    is_inner = (counts > 0) & (so_far > 0.01 * present) & (so_far - counts < 0.99 * present) & sound[:, None]
    lowest = np.fmin.accumulate(np.fmin.reduce(np.where(is_inner, numbers, np.nan), axis=1, initial=np.nan))
    highest = np.fmax.accumulate(np.fmax.reduce(np.where(is_inner, numbers, np.nan), axis=1, initial=np.nan))
    low, high = (np.concatenate([[np.nan], reached[:-1]])[:, None] for reached in swing.widened(lowest, highest))
    hits = [(counts * is_far).sum(1) for is_far in (numbers < low - FAR_OUTSIDE, numbers > high + FAR_OUTSIDE)]
    return Signals("outside", np.column_stack(hits), present, np.array([FALL, RISE]), RISE)


def _of_histogram(kind: Kind, items: Values, counts: Values) -> Signals:
    """The share of the rows below each of some edges."""
    below, present = counts.cumsum(1)[:, :-1], counts.sum(1, keepdims=True)
    pooled = below.sum(0) / max(present.sum(), 1)
    is_edge = (np.diff(pooled // EDGE_STEP, prepend=-1) > 0) | (np.minimum(pooled, 1 - pooled) < EDGE_STEP)
    return Signals(kind, below[:, is_edge], present, items[1:][is_edge])
