"""Find the values of a Polars column that break a pattern, by the cheapest route that gives the same answer."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import polars as pl

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import quoted
from fieldhealth.core.tuning import tuning
from fieldhealth.metrics import Mismatch
from fieldhealth.patterns import parser
from fieldhealth.patterns.fixed_width import ASCII, Shape, shape_of
from fieldhealth.patterns.parser import Match, Node

SAMPLE_ROWS = 512
MAX_COPIES = 100_000

# Gives an expression that is true for each value of a batch that breaks the rule, else false or null.
Matcher = Callable[[pl.Series], pl.Expr]


def verify(pattern: str, match: Match) -> None:
    """Refuse a pattern that could not be run, before any data is read."""
    tree = parser.parse(pattern, match)
    if sum(copies for _, copies in parser.chars(tree)) > MAX_COPIES:
        message = f"the pattern {quoted(pattern)} spells out to more than {MAX_COPIES:,} characters"
        raise ConfigError.of(Code.LIMIT, message, "Use + or * in place of nested counts.")
    try:
        mismatches(Mismatch("probe", pattern, match), pl.Series("probe", ["a"]))
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("error: ")[2].rpartition("error: ")[2].partition("\n")[0].rstrip(".")
        message = f"the pattern {quoted(pattern)} cannot be compiled: {reason}"
        raise ConfigError.of(Code.PATTERN, message, r"Check its \p{...} names, or make it smaller.") from None


def matcher(first: pl.Series, rule: Mismatch) -> Matcher:
    """Choose the route by a column's first batch."""
    if first.dtype != pl.String:
        return lambda values: by_distinct(values, partial(mismatches, rule))
    if len(first) < tuning.pattern_shortcut_rows:
        return lambda values: _by_regex(values, rule)
    sample = first.gather_every(max(len(first) // SAMPLE_ROWS, 1)).drop_nulls()
    if sample.n_unique() <= max(len(sample) // 4, 1):
        return lambda values: by_distinct(values, partial(mismatches, rule))
    shape = None if rule.veto else shape_of(parser.parse(rule.pattern, rule.match))
    if shape and 2 * len(shape.misfits(sample)) <= len(sample):
        return lambda values: _by_shape(values, rule, shape)
    return lambda values: pl.lit(mismatches(rule, values))


def by_distinct(values: pl.Series, breaks: Callable[[pl.Series], pl.Series]) -> pl.Expr:
    """`values` is named as the column, and has each of its values at least once."""
    distinct = values.unique()
    broken = distinct.filter(breaks(distinct.cast(pl.String)))
    return pl.col(values.name).is_in(broken.implode()) if len(broken) else pl.lit(False)


def _by_shape(values: pl.Series, rule: Mismatch, shape: Shape) -> pl.Expr:
    broken = np.zeros(len(values), bool)
    if len(misfits := shape.misfits(values)):
        broken[misfits] = mismatches(rule, values.gather(misfits)).to_numpy()
    return pl.lit(pl.Series(broken))


def mismatches(rule: Mismatch, values: pl.Series) -> pl.Series:
    return values.to_frame().select(_by_regex(values, rule).fill_null(False)).to_series()


def _by_regex(values: pl.Series, rule: Mismatch) -> pl.Expr:
    broken = ~_compile(rule.pattern, rule.match).search(values)
    if rule.veto and values.str.len_bytes().ge(rule.veto.shortest).any():
        broken |= _compile(rule.veto.pattern, "anywhere").search(values)
    return broken


class _Compiled:
    def __init__(self, tree: Node) -> None:
        self.tree = tree
        self.regex = parser.render(tree)
        counted = list(parser.chars(tree))
        self.sets = list(dict.fromkeys([parser.WORD, *(char for char, _ in counted)]))
        self.huge = sum(copies for char, copies in counted if r"\p" in char.regex.lower()) > tuning.pattern_unicode_sets

    def search(self, values: pl.Series) -> pl.Expr:
        """An expression over the column that is named as `values` is."""
        return self._search_small_alphabet(values) if self.huge else pl.col(values.name).str.contains(self.regex)

    def _search_small_alphabet(self, values: pl.Series) -> pl.Expr:
        """Of the characters that the pattern cannot tell apart, keep one; its sets shrink to short lists."""
        foreign = values.filter(values.str.len_bytes() != values.str.len_chars())
        alphabet = foreign.str.extract_all(r"[^\x00-\x7f]").explode().drop_nulls().unique().sort()
        stand_ins: dict[tuple[bool, ...], str] = {}
        kinds = zip(*(alphabet.str.contains(char.regex) for char in self.sets), strict=True)
        swaps = {letter: stand_ins.setdefault(kind, letter) for letter, kind in zip(alphabet, kinds, strict=True)}
        kept = pl.Series([*ASCII, *stand_ins.values()])
        lists = {char: "".join(map(parser.literal, kept.filter(kept.str.contains(char.regex)))) for char in self.sets}
        regex = parser.render(self.tree, lambda char: f"[{lists[char]}]" if lists[char] else r"[^\s\S]")
        column = pl.col(values.name)
        return (column.str.replace_many(swaps) if swaps else column).str.contains(regex)


@lru_cache(maxsize=256)
def _compile(pattern: str, match: Match) -> _Compiled:
    return _Compiled(parser.parse(pattern, match))
