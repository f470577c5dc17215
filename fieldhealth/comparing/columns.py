"""Which columns of two tables are compared, and how the rows of each side are read."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, TypeVar

import polars as pl

from fieldhealth.checks import Compare
from fieldhealth.checks.bounds import amount
from fieldhealth.comparing.values import Pair, Tolerance, plain, with_zone
from fieldhealth.core.errors import Code, ConfigError, at_setting
from fieldhealth.core.text import fold_name, quoted
from fieldhealth.core.value_classes import value_class
from fieldhealth.engines import FrameReader, Reader
from fieldhealth.sources import Column, Table
from fieldhealth.sources.table import is_text

if TYPE_CHECKING:
    from fieldhealth.engines.sql.selection import RowQuery

T = TypeVar("T")
OURS, THEIRS = 0, 1


@value_class
class Comparison:
    """`readers` has this table's rows and then the other's. The first `key_size` of `pairs` are the key."""

    readers: tuple[Reader, Reader]
    pairs: list[Pair]
    key_size: int
    tolerance: Tolerance

    @property
    def keys(self) -> list[Pair]:
        return self.pairs[: self.key_size]

    @property
    def values(self) -> list[Pair]:
        return self.pairs[self.key_size :]

    def tolerance_of(self, pair: Pair) -> Tolerance:
        return self.tolerance if pair.has_numbers else Tolerance(0, 0)

    def table(self, side: int) -> Table:
        return self.readers[side].table

    def in_database(self, side: int) -> "RowQuery":
        from fieldhealth.engines.sql.selection import RowQuery

        reader = self.readers[side]
        assert isinstance(reader, RowQuery)
        return reader

    def map_batches(self, side: int, work: Callable[[pl.DataFrame], T]) -> Iterator[T]:
        """Read a file or a frame, and yield the result of `work` for each batch."""
        reader = self.readers[side]
        assert isinstance(reader, FrameReader)
        keys = [pair.columns[side].key for pair in self.pairs]

        def read(rows: pl.DataFrame, pair: Pair) -> pl.Series:
            values = rows[pair.columns[side].key]
            return with_zone(values, pair.zones[side]) if pair.zone_added == side else plain(values)

        with reader.table.reading():
            yield from reader.map_batches(
                keys, lambda rows: work(pl.DataFrame({it.label: read(rows, it) for it in self.pairs}))
            )


def comparison_of(monitor: Compare, ours: Reader, theirs: Reader) -> Comparison:
    """This checks the columns against both tables, and reads no rows."""
    with at_setting("renamed"):
        for name, name_there in monitor.renamed.items():
            ours.table.column(name)
            theirs.table.column(name_there)
    pairs: list[Pair] = []
    zones, has_text_file = (ours.zone.key, theirs.zone.key), ours.table.empty_is_null or theirs.table.empty_is_null
    for setting, names in (("key", monitor.key), ("columns", _value_names(monitor, ours.table, theirs.table))):
        with at_setting(setting):
            for name in names:
                columns = _columns(name, monitor, ours.table, theirs.table)
                if columns:
                    pairs.append(_in_one_zone(Pair(name, f"v{len(pairs)}", columns, zones, has_text_file)))
                    _check_types(pairs[-1], ours.table, theirs.table)
    given = monitor.tolerance
    tolerance = Tolerance(0, float(amount(given)) / 100) if isinstance(given, str) else Tolerance(given, 0)
    return Comparison((ours, theirs), pairs, len(monitor.key), tolerance)


def _value_names(monitor: Compare, ours: Table, theirs: Table) -> list[str]:
    names = monitor.columns
    if names is None:
        names = [name for name in ours.names if name not in ours.fields and monitor.name_there(name) in theirs]
    keys, ignored = set(map(fold_name, monitor.key)), list(map(fold_name, monitor.ignore))

    def is_compared(name: str) -> bool:
        return name not in keys and not any(name == it or fnmatchcase(name, it) for it in ignored)

    return [name for name in dict.fromkeys(names) if is_compared(fold_name(name))]


def _columns(name: str, monitor: Compare, ours: Table, theirs: Table) -> tuple[Column, Column] | None:
    """Without a key only numbers are compared. Beside a column of type text, a text file's is read as written."""
    names = (ours, name), (theirs, monitor.name_there(name))
    if not monitor.key:
        try:
            one, other = (table.column(own, "number") for table, own in names)
        except ConfigError:
            if monitor.columns is None:
                return None
            raise
        return one, other
    one, other = (table.column(own, "key") for table, own in names)
    if ours.textual != theirs.textual and is_text((other if ours.textual else one).dtype):
        one, other = (table.column(own, "written" if table.textual else "key") for table, own in names)
    return one, other


def _in_one_zone(pair: Pair) -> Pair:
    """If two tables keep local times of different zones, one gets its zone. UTC is best, as it repeats no hour."""
    if pair.kinds != ("naive", "naive") or pair.zones[OURS] == pair.zones[THEIRS]:
        return pair
    side, (ours, theirs) = OURS if pair.zones[OURS] == "UTC" else THEIRS, pair.columns
    dtype = pair.columns[side].dtype
    assert isinstance(dtype, pl.Datetime)
    zoned = replace(pair.columns[side], dtype=pl.Datetime(dtype.time_unit, pair.zones[side]))
    return replace(pair, columns=(zoned, theirs) if side == OURS else (ours, zoned), zone_added=side)


def _check_types(pair: Pair, ours: Table, theirs: Table) -> None:
    kinds = set(pair.kinds) - {"null"}
    if kinds & {"nested", "duration"}:  # Each database spells these in its own way.
        dialects = {type(table.remote and table.remote.database) for table in (ours, theirs)}
        fits = len(kinds) == 1 and (len(dialects) == 1 or "null" in pair.kinds)
    else:
        numbers, times = {"boolean", "integer", "decimal", "float"}, {"date", "naive", "zoned"}
        fits = len(kinds) < 2 or "text" in kinds or kinds <= numbers or kinds <= times
    if not fits:
        one, other = ("timestamp" if kind in ("naive", "zoned") else kind for kind in pair.kinds)
        message = f"{quoted(pair.name)} cannot be compared: it is {one} in {ours.name} and {other} in {theirs.name}"
        if one == other:
            message = f"{quoted(pair.name)} holds lists, structs or intervals, which two engines cannot compare"
        raise ConfigError.of(Code.COLUMN_TYPE, message, "Leave it out with ignore, or convert it in a view.")
