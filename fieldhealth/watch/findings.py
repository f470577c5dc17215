"""Merge what the failing signals of a window show into the fewest findings that explain them."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fieldhealth.watch import sentences
from fieldhealth.watch.judging import Evidence
from fieldhealth.watch.scores import Miss
from fieldhealth.watch.summaries import Grid
from fieldhealth.watch.verdicts import KEY, NEW_VALUE, TIMELINE

PLAIN = 3  # Rows are plainly at fault if there are this many times as many of their sort as usual.
LOST = 0.25  # A value is lost if it has less than this part of its usual share.
MOST_IN_SLICE = 0.75  # A fault lies in a slice if this share of it does.
CERTAIN = 1.5
MIX_FINDINGS = 3
MOST_FINDINGS = 20


class Finding(NamedTuple):
    subject: str
    kind: str
    sentence: sentences.Sentence
    score: float
    is_plain: bool  # Missing or doubled rows cannot have caused it.
    is_reported: bool = True  # Otherwise another finding explains it.

    @property
    def is_certain(self) -> bool:
        """Whether it is too clear to be an oddity of the real data."""
        return self.is_plain or self.kind == "lost" or self.score >= CERTAIN or not self.is_reported


def findings_of(
    grid: Grid, failing: Mapping[str, Evidence], rows_fail: bool, failed_before: Collection[str]
) -> list[Finding]:
    """The causes come first. `rows_fail` says that the number of rows is a finding already."""
    found = [it for subject, evidence in failing.items() for it in _of_subject(grid, subject, evidence)]
    found.sort(key=lambda it: (it.subject not in (KEY, TIMELINE), not it.is_plain, -it.score))
    explained = _explained_duplicates(grid, found)
    open_ = [it for it in found if it not in explained]
    lost = sorted((it for it in open_ if it.kind == "lost"), key=lambda it: it.subject not in grid.slices)[:1]
    if any(it.is_plain and it.subject in grid.slices for it in open_):  # Its rows have left their slices.
        lost = []
    causes = lost + [it for it in open_ if it.subject in (KEY, TIMELINE)]
    in_key = [it for it in open_ if it.subject in grid.description["key"]]
    if len(in_key) == 1 and any(it.subject == KEY for it in open_):  # A stuck value makes keys repeat, too.
        causes += in_key
    mix = [it for it in open_ if not it.is_plain and it not in causes]
    if rows_fail or causes:
        explained += mix
    for is_old in (False, True):  # A lasting finding must not hide a new one.
        alike = [it for it in open_ if (it.subject in failed_before) == is_old]
        strongest = max((it.score for it in alike), default=0)
        weak = [it for it in alike if it in mix]
        explained += [it for at, it in enumerate(weak) if at >= MIX_FINDINGS or it.score < strongest / 2]
    return [it._replace(is_reported=it not in explained) for it in found]


def _explained_duplicates(grid: Grid, found: list[Finding]) -> list[Finding]:
    """Doubled rows repeat the values of many columns. A fault in a column of the key makes keys repeat."""
    if not (of_key := [it for it in found if it.subject == KEY]):
        return []
    key, repeats = grid.description["key"], [it for it in found if it.kind == "repeats"]
    if any(it.subject in key and it.is_plain and it not in repeats for it in found):
        return of_key
    return repeats if len(repeats) > 1 or len(key) == 1 else []


def _of_subject(grid: Grid, subject: str, evidence: Evidence) -> Iterator[Finding]:
    misses, score = evidence.misses, evidence.misses[0].score
    if subject == KEY:
        yield Finding(subject, "keys", sentences.of_key(grid, misses[0]), score, True)
        return
    if subject == TIMELINE:
        yield Finding(subject, "hours", sentences.of_timeline(grid, misses), score, False)
        return
    shrinkage = max(np.median(grid.rows[evidence.sound][-14:]) / grid.rows[-1], 1)
    nulls, others = (
        [it for it in misses if it.signals.kind.startswith("null") == is_null] for is_null in (True, False)
    )
    if nulls:
        sentence = sentences.of_nulls(grid, subject, _narrowest(nulls, grid.rows[-1]))
        yield Finding(subject, "nulls", sentence, nulls[0].score, any(_is_plain(it, shrinkage) for it in nulls))
    plain = [it for it in others if _is_plain(it, shrinkage)]
    if plain or (others and not nulls):
        sentence = sentences.of_values(grid, subject, plain + others, evidence.sound)
        yield Finding(subject, _kind(others, plain), sentence, others[0].score, bool(plain))


def _kind(misses: list[Miss], plain: list[Miss]) -> str:
    kinds = {miss.signals.kind for miss in misses}
    if kinds == {"new values"} and misses[0].value < 0.5:
        return NEW_VALUE
    if kinds == {"repeats"}:
        return "repeats"
    is_lost = any(it.signals.kind == "value" and it.value < LOST * it.expected for it in misses)
    return "lost" if is_lost and all(it.signals.kind == "value" for it in plain) else "values"


def _is_plain(miss: Miss, shrinkage: float) -> bool:
    """Where rows are missing, the share of the others rises by the `shrinkage`."""
    if miss.signals.spread:
        return miss.grade > 0
    value, expected = (miss.value, miss.expected) if miss.excess > 0 else (1 - miss.value, 1 - miss.expected)
    return value >= PLAIN * shrinkage * expected


def _narrowest(nulls: list[Miss], rows: float) -> Miss:
    """The smallest slice that holds most of the excess, and more than it could by chance. Else the whole table."""
    widest = max(nulls, key=lambda miss: (miss.signals.slice is None, miss.excess))
    slices = [
        miss
        for miss in nulls
        if miss.excess >= MOST_IN_SLICE * widest.excess
        and miss.excess / miss.rows * (rows - miss.rows) > 3 * (widest.excess - miss.excess) + 8
    ]
    return min(slices, key=lambda miss: miss.rows, default=widest)
