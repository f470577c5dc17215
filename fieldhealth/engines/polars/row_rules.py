"""Row rules as Polars conditions. The same condition counts the failing rows and finds them, so the two agree."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, assert_never

import polars as pl

from fieldhealth import metrics as m
from fieldhealth.core.errors import at_setting
from fieldhealth.engines.members import as_condition, operands, outsiders
from fieldhealth.engines.polars.aggregates import length, to_arrays
from fieldhealth.engines.polars.earlier_rows import RepeatedKeys
from fieldhealth.engines.polars.expressions import Expression
from fieldhealth.engines.polars.hashes import finder, hash_rows, repeats, shortened
from fieldhealth.engines.polars.key import Key, Reread
from fieldhealth.engines.polars.merge_buffer import filtered_copy
from fieldhealth.engines.polars.queries import returned_rows
from fieldhealth.engines.polars.selection import RowReader
from fieldhealth.engines.reader import RowFilter, Rule
from fieldhealth.patterns.matching import by_distinct, matcher, mismatches
from fieldhealth.sources import ROW
from fieldhealth.sql import sandbox
from fieldhealth.thresholds import Band

SAMPLED_DUPLICATES = 100_000  # Samples are chosen from this many of the duplicates.
REMEMBERED_ROWS = 1_000  # The quick search for duplicates remembers this many rows of each batch.

# It is given a batch, and the distinct values of any columns for which they are known already. Its expression is true
# for each row that breaks the rule, and otherwise false or null.
RuleCondition = Callable[[pl.DataFrame, Mapping[str, pl.Series]], pl.Expr]


def condition(
    reader: RowReader, rule: m.ValueRule | m.IsNull | m.Outside | m.Among, first: pl.DataFrame
) -> RuleCondition:
    """Compile a rule that a row breaks by its own values. The `first` batch only helps to choose the fastest way."""
    if isinstance(rule, m.Violation):
        return _violation(reader, rule)
    columns = operands(reader, rule)
    key = columns[0].key
    match rule:
        case m.IsNull():
            return lambda rows, distinct: pl.col(key).is_null()
        case m.Mismatch():
            by_value = matcher(first[key], rule)
            breaks = partial(mismatches, rule)
            return lambda rows, distinct: by_distinct(distinct[key], breaks) if key in distinct else by_value(rows[key])
        case m.NotIn() | m.Orphan():
            not_allowed = outsiders(columns[0], rule, reader.catalog)
            return lambda rows, distinct: not_allowed(rows)
        case m.Among():
            return lambda rows, distinct: as_condition(rule, columns[0]).holds
        case m.Outside():
            band = Band(rule.edge, None) if rule.end == "min" else Band(None, rule.edge)
            value = length(columns[0]) if rule.length else pl.col(key)
            return lambda rows, distinct: _outside(rows.select(value), band)
    assert_never(rule)


def locator(reader: RowReader, rule: Rule, focus: RowFilter, most: int | None, quick: bool) -> RuleCondition:
    """Compile any rule, to find its rows. `most` and `quick` are those of `Reader.failing`.

    A query or a duplicate depends on other rows, so the positions of its failing rows are found first.
    """
    if isinstance(rule, m.Query):
        positions = returned_rows(reader, rule)
    elif isinstance(rule, m.Duplicate):
        key = Key(tuple(reader.group_keys(focus.grouping)), tuple(column.key for column in operands(reader, rule)))
        if quick:
            return _some_duplicates(key)

        def read(keys: list[str], work: Callable[[pl.DataFrame], Any]) -> Iterator[Any]:
            return reader.map_batches(keys, lambda rows: work(reader.among(rows, focus.grouping, focus.groups)))

        positions = _duplicates(read, key, only_some=bool(most))
        if reader.earlier:
            is_surplus, is_repeated = finder(positions), RepeatedKeys(reader, key).locator()
            return lambda rows, distinct: pl.lit(is_surplus(rows[ROW]) | is_repeated(rows))
    else:
        return condition(reader, rule, reader.table.schema.to_frame())
    is_failing = finder(positions)
    return lambda rows, distinct: pl.lit(is_failing(rows[ROW]))


def _violation(reader: RowReader, rule: m.Violation) -> RuleCondition:
    with at_setting("sql"):
        what = sandbox.SETTING_LABELS["rule"]
        holds = Expression(reader.table, rule.sql, what, reader.zone.key, reader.catalog, reader.timeout)
    if not any(reader.table.schema[key] == pl.Null for key in holds.keys):  # A column with no value has no type.
        reader.check_rule_type(holds.dtype)

    def is_false(rows: pl.DataFrame, distinct: Mapping[str, pl.Series]) -> pl.Expr:
        with at_setting("sql"):
            return pl.lit(~holds.of(rows).cast(pl.Boolean))

    return is_false


def _outside(values: pl.DataFrame, band: Band) -> pl.Expr:
    [numbers] = to_arrays(values).values()
    return pl.lit(pl.Series(~band.holds(numbers)) & values.to_series().is_not_null())


def _some_duplicates(key: Key) -> RuleCondition:
    """Find the duplicates within each batch, and the copies of a few rows of the batches before it."""
    remembered: list[pl.DataFrame] = []

    def is_duplicate(batch: pl.DataFrame, distinct: Mapping[str, pl.Series]) -> pl.Expr:
        rows = batch.select(ROW, *key.names)
        searched = pl.concat([*remembered, rows])
        remembered.append(filtered_copy(rows.gather_every(rows.height // REMEMBERED_ROWS + 1), pl.lit(True)))
        positions = _duplicates(lambda keys, work: [work(searched)], key, only_some=False)
        return pl.lit(finder(positions)(batch[ROW]))

    return is_duplicate


def _duplicates(read: Reread, key: Key, only_some: bool) -> pl.Series:
    """Return the positions of all but the first row of each key.

    One pass finds the hashes that repeat, and another reads their rows. That takes far less memory than all the keys.
    """
    hashes = pl.concat(read(key.names, lambda rows: shortened(hash_rows(key.rows(rows)))))
    repeated = repeats(hashes)
    if only_some:
        collisions = len(hashes) ** 2 >> 32  # Twice as many as are expected among 32-bit hashes.
        repeated = repeated[: SAMPLED_DUPLICATES + collisions]
    is_repeated = finder(repeated)

    def candidates(rows: pl.DataFrame) -> pl.DataFrame:
        return filtered_copy(rows, is_repeated(shortened(hash_rows(rows[key.names]))))

    rows: pl.DataFrame = pl.concat(read([ROW, *key.names], candidates))
    rows = rows.select(ROW, *key.names).drop_nulls(key.columns).sort(ROW)
    return rows.filter(~pl.struct(key.names).is_first_distinct()).get_column(ROW)
