"""Mark the rows that break a rule. The rules are those that are counted, so the two agree."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, assert_never

import polars as pl

from fieldhealth import metrics as m
from fieldhealth.engines.members import operands, outsiders
from fieldhealth.engines.polars.aggregates import length, to_arrays
from fieldhealth.engines.polars.distinct import Key, Reread
from fieldhealth.engines.polars.hashes import finder, hash_rows, repeats, shortened
from fieldhealth.engines.polars.merge_buffer import picked
from fieldhealth.engines.polars.queries import returned_rows
from fieldhealth.engines.polars.selection import RowReader
from fieldhealth.engines.reader import RowFilter
from fieldhealth.patterns.matching import Matcher, matcher
from fieldhealth.sources import ROW
from fieldhealth.thresholds import Band

SAMPLED_TWINS = 100_000  # Samples are looked for among so many of the duplicates.

Marker = Callable[[pl.DataFrame], pl.Series]


def marker(reader: RowReader, rule: m.RowRule | m.Outside, focus: RowFilter, most: int | None, quick: bool) -> Marker:
    """Gives true for each row of a batch that is at fault. `most` and `quick` are those of `Reader.failing`."""
    columns = operands(reader, rule)
    key = columns[0].key if columns else ""
    match rule:
        case m.IsNull():
            return lambda rows: rows[key].is_null()
        case m.Mismatch() | m.NotIn() | m.Orphan():
            match = value_matcher(reader, pl.Series(key, [], columns[0].dtype), rule)
            return lambda rows: rows.with_columns(at=match(rows[key]).fill_null(False))["at"]
        case m.Query():
            positions = finder(returned_rows(reader, rule, ROW))
            return lambda rows: positions(rows[ROW])
        case m.Outside():
            band = Band(rule.edge, None) if rule.end == "min" else Band(None, rule.edge)
            return lambda rows: _outside(rows.select(length(columns[0]) if rule.length else key), band)
        case m.Duplicate():
            whole = Key(tuple(reader.group_keys(focus.grouping)), tuple(column.key for column in columns))
            if quick:
                return lambda rows: finder(_surplus(_suspects(lambda _, work: [work(rows)], whole, False), whole))(
                    rows[ROW]
                )

            def read(keys: list[str], work: Callable[[pl.DataFrame], Any]) -> Iterator[Any]:
                return reader.each(keys, lambda rows: work(reader.among(rows, focus.grouping, focus.groups)))

            surplus = finder(_surplus(_suspects(read, whole, bool(most)), whole))
            return lambda rows: surplus(rows[ROW])
    assert_never(rule)


def value_matcher(reader: RowReader, first: pl.Series, rule: m.Mismatch | m.NotIn | m.Orphan) -> Matcher:
    return matcher(first, rule) if isinstance(rule, m.Mismatch) else outsiders(first.dtype, rule, reader.catalog)


def _outside(values: pl.DataFrame, band: Band) -> pl.Series:
    [numbers] = to_arrays(values).values()
    return pl.Series(~band.holds(numbers)) & values.to_series().is_not_null()


def _suspects(read: Reread, key: Key, some: bool) -> pl.DataFrame:
    """The rows whose key's hash is not alone, or `some` of them. Two passes take far less memory than every key."""
    hashes = pl.concat(read(key.names, lambda rows: shortened(hash_rows(key.rows(rows)))))
    by_chance = len(hashes) ** 2 >> 32  # Twice as many as are expected.
    twins = finder(repeats(hashes)[: SAMPLED_TWINS + by_chance if some else None])
    found: Iterable[pl.DataFrame] = read(
        [ROW, *key.names], lambda it: picked(it, twins(shortened(hash_rows(it[key.names]))))
    )
    return pl.concat(found)


def _surplus(rows: pl.DataFrame, key: Key) -> pl.Series:
    """The positions of all but the first row of each key."""
    whole = rows.select(ROW, *key.names).drop_nulls(key.columns).sort(ROW)
    return whole.filter(~pl.struct(key.names).is_first_distinct())[ROW]
