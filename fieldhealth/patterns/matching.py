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
from fieldhealth.patterns.parser import Match

SAMPLE_ROWS = 512

# A matcher takes a batch, and gives an expression that is true where a value breaks the rule, else false or null.
Matcher = Callable[[pl.Series], pl.Expr]


def verify(pattern: str, match: Match) -> None:
    """Refuse a pattern that could not be run, before any data is read."""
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
    """Test each distinct value once. `values` must have the column's name, and each of its values at least once."""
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
    def __init__(self, pattern: str, match: Match) -> None:
        self.tree = parser.parse(pattern, match)
        self.regex = parser.render(self.tree)
        counted = list(parser.chars(self.tree))
        self.sets = list(dict.fromkeys([parser.WORD, *(char for char, _ in counted)]))
        self.unicode_sets = sum(copies for char, copies in counted if r"\p" in char.regex.lower())

    def search(self, values: pl.Series) -> pl.Expr:
        """Return an expression over the column that has the name of `values`."""
        column = pl.col(values.name)
        if self.unicode_sets <= tuning.pattern_unicode_sets:
            return column.str.contains(self.regex)
        # The compiled pattern would be too large. So characters that no set tells apart are replaced by the first
        # of them, and each set shrinks to a short list.
        not_ascii = values.filter(values.str.len_bytes() != values.str.len_chars())
        alphabet = not_ascii.str.extract_all(r"[^\x00-\x7f]").explode().drop_nulls().unique().sort()
        memberships = zip(*(alphabet.str.contains(char.regex) for char in self.sets), strict=True)
        first_with: dict[tuple[bool, ...], str] = {}
        replacements = {}
        for letter, membership in zip(alphabet, memberships, strict=True):
            replacements[letter] = first_with.setdefault(membership, letter)
        kept = pl.Series([*ASCII, *first_with.values()])
        lists = {char: "".join(map(parser.literal, kept.filter(kept.str.contains(char.regex)))) for char in self.sets}
        regex = parser.render(self.tree, lambda char: f"[{lists[char]}]" if lists[char] else r"[^\s\S]")
        return (column.str.replace_many(replacements) if replacements else column).str.contains(regex)


_compile = lru_cache(maxsize=256)(_Compiled)
