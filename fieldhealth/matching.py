"""Find the values of a Polars column that break a pattern, by the cheapest route that gives the same answer."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldhealth import patterns
from fieldhealth.errors import Code, ConfigError
from fieldhealth.metrics import Mismatch
from fieldhealth.patterns import END, START, Anchor, Chain, Char, Match, Node, Repeat
from fieldhealth.text import quoted

SHORTCUT_ROWS = 20_000  # With fewer values, choosing a route costs more than it saves.
SAMPLE_ROWS = 512
UNICODE_SETS = 24  # More copies of a set such as \w than this make the compiled pattern slow, then too large.
MAX_COPIES = 100_000
MAX_SHAPE_WIDTH = 256
MAX_SHAPE_RANGES = 4
BLOCK_BYTES = 1 << 17  # Keeps NumPy's temporary arrays in the processor's cache.

_ASCII = [chr(code) for code in range(128)]


def verify(pattern: str, match: Match) -> None:
    """Refuse a pattern that could not be run, before any data is read."""
    tree = patterns.parse(pattern, match)
    if sum(copies for _, copies in patterns.chars(tree)) > MAX_COPIES:
        message = f"the pattern {quoted(pattern)} spells out to more than {MAX_COPIES:,} characters"
        raise ConfigError.of(Code.LIMIT, message, "Use + or * in place of nested counts.")
    try:
        _compile(pattern, match).search(pl.Series(["a"]))
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("error: ")[2].rpartition("error: ")[2].partition("\n")[0].rstrip(".")
        message = f"the pattern {quoted(pattern)} cannot be compiled: {reason}"
        raise ConfigError.of(Code.PATTERN, message, r"Check its \p{...} names, or make it smaller.") from None


def mismatches(values: pl.Series, rule: Mismatch) -> pl.Series:
    """True for each value that breaks the rule, and false or null for the others."""
    if values.dtype != pl.String:
        return _by_distinct(values, rule)
    if len(values) < SHORTCUT_ROWS:
        return _by_regex(values, rule)
    sample = values.gather_every(max(len(values) // SAMPLE_ROWS, 1))
    if sample.n_unique() <= max(len(sample) // 4, 1):
        return _by_distinct(values, rule)
    shape = None if rule.veto else _compile(rule.pattern, rule.match).shape
    if shape and 2 * len(shape.misfits(sample)) <= len(sample):
        misfits = shape.misfits(values)
        broken = np.zeros(len(values), bool)
        broken[misfits] = _by_regex(values.gather(misfits), rule).fill_null(False).to_numpy()
        return pl.Series(broken)
    return _by_regex(values, rule)


def _by_distinct(values: pl.Series, rule: Mismatch) -> pl.Series:
    distinct = values.unique()
    broken = distinct.filter(_by_regex(distinct.cast(pl.String), rule))
    return values.is_in(broken.implode()) if len(broken) else pl.repeat(False, len(values), eager=True)


def _by_regex(values: pl.Series, rule: Mismatch) -> pl.Series:
    broken = ~_compile(rule.pattern, rule.match).search(values)
    if rule.veto and len(long := (values.str.len_bytes() >= rule.veto.shortest).arg_true()):
        vetoed = _compile(rule.veto.pattern, "anywhere").search(values.gather(long))
        broken.scatter(long.filter(vetoed), True)
    return broken


@dataclass(frozen=True)
class _Shape:
    """A pattern of fixed width, as the byte ranges allowed at each position, tiled over a block of values.

    A regular expression takes one byte at a time; NumPy compares many at once. The shape only knows ASCII, so
    it can accept a value but never reject one.
    """

    width: int
    ranges: list[tuple[NDArray[np.uint8], NDArray[np.uint8]]]

    def misfits(self, values: pl.Series) -> NDArray[np.intp]:
        unsure = (values.str.len_bytes() != self.width).fill_null(True)
        sized = values.filter(~unsure) if unsure.any() else values
        misfit = unsure.to_numpy(writable=True)
        if len(sized):
            data = sized.cast(pl.Binary).cast(pl.List(pl.UInt8)).explode().to_numpy()
            misfit[np.flatnonzero(~misfit)[self._strays(data)]] = True
        return np.flatnonzero(misfit)

    def _strays(self, data: NDArray[np.uint8]) -> NDArray[np.intp]:
        step, found = len(self.ranges[0][0]), [np.empty(0, np.intp)]
        for start in range(0, len(data), step):
            block = data[start : start + step]
            first, *others = (block - low[: len(block)] > span[: len(block)] for low, span in self.ranges)
            for outside in others:
                first &= outside
            if first.any():
                found.append((start + np.flatnonzero(first)) // self.width)
        return np.concatenate(found)


class _Compiled:
    def __init__(self, tree: Node) -> None:
        self.tree = tree
        self.regex = patterns.render(tree)
        counted = list(patterns.chars(tree))
        self.sets = list(dict.fromkeys([patterns.WORD, *(char for char, _ in counted)]))
        self.huge = sum(copies for char, copies in counted if r"\p" in char.regex.lower()) > UNICODE_SETS

    def search(self, values: pl.Series) -> pl.Series:
        return self._search_small_alphabet(values) if self.huge else values.str.contains(self.regex)

    def _search_small_alphabet(self, values: pl.Series) -> pl.Series:
        """Of the characters that the pattern cannot tell apart, keep one; its sets shrink to short lists."""
        foreign = values.filter(values.str.len_bytes() != values.str.len_chars())
        alphabet = foreign.str.extract_all(r"[^\x00-\x7f]").explode().drop_nulls().unique().sort()
        stand_ins: dict[tuple[bool, ...], str] = {}
        kinds = zip(*(alphabet.str.contains(char.regex) for char in self.sets), strict=True)
        swaps = {
            letter: stand_ins.setdefault(kind, letter) for letter, kind in zip(alphabet, kinds, strict=True)
        }
        kept = pl.Series([*_ASCII, *stand_ins.values()])
        lists = {
            char: "".join(map(patterns.literal, kept.filter(kept.str.contains(char.regex))))
            for char in self.sets
        }
        regex = patterns.render(self.tree, lambda char: f"[{lists[char]}]" if lists[char] else r"[^\s\S]")
        return (values.str.replace_many(swaps) if swaps else values).str.contains(regex)

    @cached_property
    def shape(self) -> _Shape | None:
        row = _in_a_row(self.tree) or []
        while row and row[0] == START:
            del row[0]
        while row and row[-1] == END:
            del row[-1]
        allowed = [_ascii_ranges(char) if isinstance(char, Char) else [] for char in row]
        if not allowed or not all(allowed) or max(map(len, allowed)) > MAX_SHAPE_RANGES:
            return None
        ranges = []
        for layer in range(max(map(len, allowed))):
            low, high = np.array([runs[layer % len(runs)] for runs in allowed], np.uint8).T
            copies = BLOCK_BYTES // len(row)
            ranges.append((np.tile(low, copies), np.tile(high - low, copies)))
        return _Shape(len(row), ranges)


@lru_cache(maxsize=256)
def _compile(pattern: str, match: Match) -> _Compiled:
    return _Compiled(patterns.parse(pattern, match))


def _in_a_row(node: Node) -> list[Node] | None:
    """The characters and anchors of a pattern that has no choice and no repeat of open length."""
    match node:
        case Char() | Anchor():
            return [node]
        case Repeat(inner, least, most) if least == most:
            parts = [_in_a_row(inner)] * least
        case Chain(nodes):
            parts = [_in_a_row(inner) for inner in nodes]
        case _:
            return None
    row = [item for part in parts for item in part or ()]
    return None if None in parts or len(row) > MAX_SHAPE_WIDTH else row


@lru_cache(maxsize=1024)
def _ascii_ranges(char: Char) -> list[tuple[int, int]]:
    inside = pl.Series(_ASCII).str.contains(char.regex).to_numpy()
    edges = np.flatnonzero(np.diff(inside, prepend=False, append=False))
    return [(int(first), int(after) - 1) for first, after in edges.reshape(-1, 2)]
