"""Mark the rows that break a rule. The rules are those that are counted, so the two agree."""

from collections.abc import Callable, Sequence
from typing import assert_never

import polars as pl

from fieldhealth import metrics as m
from fieldhealth.engines.frames.aggregates import length, to_arrays
from fieldhealth.engines.frames.distinct import Key, hash_rows, repeats, shortened
from fieldhealth.engines.frames.queries import returned_rows
from fieldhealth.engines.frames.selection import RowReader
from fieldhealth.engines.members import operands, outsiders
from fieldhealth.matching import Matcher, matcher
from fieldhealth.sources import ROW
from fieldhealth.thresholds import Band

Marker = Callable[[pl.DataFrame], pl.Series]


def marker(reader: RowReader, rule: m.RowRule | m.Outside, grouping: Sequence[str], quick: bool = False) -> Marker:
    """Gives true for each row of a batch that is at fault. If `quick`, only duplicates within a batch are."""
    columns = operands(reader, rule)
    key = columns[0].key if columns else ""
    match rule:
        case m.IsNull():
            return lambda rows: rows[key].is_null()
        case m.Mismatch() | m.NotIn() | m.Orphan():
            match = value_matcher(reader, pl.Series(key, [], columns[0].dtype), rule)
            return lambda rows: rows.with_columns(at=match(rows[key]).fill_null(False))["at"]
        case m.Query():
            positions = returned_rows(reader, rule, ROW).implode()
            return lambda rows: rows[ROW].is_in(positions)
        case m.Outside():
            band = Band(rule.edge, None) if rule.end == "min" else Band(None, rule.edge)
            return lambda rows: _outside(rows.select(length(columns[0]) if rule.length else key), band)
        case m.Duplicate():
            groups = tuple(reader.group_keys(grouping))
            whole = Key(groups, tuple(column.key for column in columns))
            surplus = None if quick else _surplus(_suspects(reader, whole), whole)
            return lambda rows: rows[ROW].is_in(_surplus(rows, whole) if surplus is None else surplus)
    assert_never(rule)


def value_matcher(reader: RowReader, first: pl.Series, rule: m.Mismatch | m.NotIn | m.Orphan) -> Matcher:
    return matcher(first, rule) if isinstance(rule, m.Mismatch) else outsiders(first.dtype, rule, reader.catalog)


def _outside(values: pl.DataFrame, band: Band) -> pl.Series:
    [numbers] = to_arrays(values).values()
    return pl.Series(~band.holds(numbers)) & values.to_series().is_not_null()


def _suspects(reader: RowReader, key: Key) -> pl.DataFrame:
    """The rows whose key's hash is not alone. Two passes take far less memory than holding every key."""
    twins = repeats(pl.concat(reader.each(key.names, lambda rows: shortened(hash_rows(key.rows(rows)))))).implode()
    found = reader.each([ROW, *key.names], lambda rows: rows.filter(shortened(hash_rows(rows[key.names])).is_in(twins)))
    return pl.concat(found)


def _surplus(rows: pl.DataFrame, key: Key) -> pl.Series:
    """The positions of all but the first row of each key, as one list."""
    whole = rows.select(ROW, *key.names).drop_nulls(key.columns).sort(ROW)
    first = whole.unique(key.names, keep="first")[ROW].implode()
    return whole.filter(~pl.col(ROW).is_in(first))[ROW].implode()
