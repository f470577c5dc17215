"""Say what the changes of a column have in common. In a migration, that usually names the cause."""

from typing import Any

import polars as pl

from fieldhealth.comparing.columns import Comparison
from fieldhealth.comparing.pairing import DIFFERENCE, shown_names
from fieldhealth.comparing.values import NUMBERS, TIMES, Pair, comparable, differ, wall_clock
from fieldhealth.core.text import age_text, counted, format_number

FEWEST_ROWS = 3  # Fewer numbers than this have a constant gap or ratio by chance.


def describe_changes(comparison: Comparison, rows: pl.DataFrame) -> list[str]:
    """Return a sentence for each column that has changed in these differing rows."""
    sentences = []
    changed = rows.filter(pl.col(DIFFERENCE) == "changed")
    for pair in comparison.values if changed.height else ():
        ours, theirs = (changed[name] for name in shown_names(comparison, pair))
        values = comparable(ours, theirs.dtype, pair), comparable(theirs, ours.dtype, pair)
        if (flags := differ(*values, comparison.tolerance_of(pair))).any():
            pattern = _pattern(pair, ours.filter(flags), theirs.filter(flags))
            sentences.append(f"{pair.name} differs in {counted(int(flags.sum()), 'row')}{pattern and ': '}{pattern}.")
    return sentences


def _pattern(pair: Pair, ours: pl.Series, theirs: pl.Series) -> str:
    if ours.is_null().all() or theirs.is_null().all():
        here, other = ("here", theirs) if ours.is_null().all() else ("there", ours)
        is_empty = other.dtype == pl.String and (other == "").all()
        return f"it is null {here}" + (" and empty text on the other side" if is_empty else "")
    if ours.has_nulls() or theirs.has_nulls():
        return ""
    if set(pair.kinds) <= NUMBERS:
        return _of_numbers(ours.cast(pl.Float64), theirs.cast(pl.Float64))
    if set(pair.kinds) <= TIMES:
        one, other = (wall_clock(times, pair.zone).dt.epoch("us") for times in (ours, theirs))
        return _of_times((one - other) / 1e6)
    return _of_text(ours, theirs) if ours.dtype == theirs.dtype == pl.String else ""


def _of_numbers(ours: pl.Series, theirs: pl.Series) -> str:
    gaps, ratios = ours - theirs, ours / theirs
    if len(gaps) >= FEWEST_ROWS and _is_constant(gaps) and gaps[0]:
        return f"it is always {format_number(abs(gaps[0]))} {'higher' if gaps[0] > 0 else 'lower'} here"
    if len(gaps) >= FEWEST_ROWS and _is_constant(ratios) and gaps[0]:
        return f"it is always {format_number(ratios[0], [1])} times as large here"
    largest: Any = gaps.abs().max()
    return f"the largest difference is {format_number(largest)}" if largest else "only its last digits differ"


def _of_times(seconds: pl.Series) -> str:
    if (seconds.abs() < 1).all():
        return "only the fractions of a second differ"
    if _is_constant(seconds):
        return f"it is always {age_text(abs(seconds[0]))} {'later' if seconds[0] > 0 else 'earlier'} here"
    is_zone = ((seconds % 900 == 0) & (seconds.abs() <= 14 * 3_600)).all()
    return "the gaps are those between time zones, so check each table's timezone" if is_zone else ""


def _of_text(ours: pl.Series, theirs: pl.Series) -> str:
    if (ours.str.strip_chars() == theirs.str.strip_chars()).all():
        return "only the spaces around it differ"
    if (ours.str.to_lowercase() == theirs.str.to_lowercase()).all():
        return "only its case differs"
    return "it is cut short here" if pl.select(pl.lit(theirs).str.starts_with(pl.lit(ours)).all()).item() else ""


def _is_constant(values: pl.Series) -> bool:
    return bool(values.is_finite().all() and ((values - values[0]).abs() <= abs(values[0]) * 1e-6).all())
