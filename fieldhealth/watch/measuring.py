"""Summarise the windows of one pass. Every number comes from an ordinary metric of the table's engine."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from fieldhealth import metrics as m
from fieldhealth.checks import Watch
from fieldhealth.core import codes
from fieldhealth.core.errors import ProblemError
from fieldhealth.core.groups import WHOLE, spelling
from fieldhealth.core.masking import Mask
from fieldhealth.core.windows import EPOCH, local_time
from fieldhealth.engines import Measured, Reader, RowFilter, code_name
from fieldhealth.engines.timestamps import seconds_per_tick
from fieldhealth.sources import Table
from fieldhealth.sources.layout import struct_fields
from fieldhealth.thresholds import Values
from fieldhealth.watch.roles import MOST_CATEGORIES, SAMPLE_ROWS, TIMESTAMP, WINDOW, Role, Roles, Type, type_of
from fieldhealth.watch.summaries import ITEM_BITS, RARE, SeriesName, Summary, first_key, item_of, keys_of

COLUMNS_AT_ONCE = 40  # A database's statement for more would be too large.
NAMED_SHARE, NAMED_ROWS = 0.005, 3  # A category's value is stored by name if it has this many of a window's rows.
LONGEST_NAME = 80
EXACT_LENGTHS = 40  # Longer texts are counted in bins of 10%.
# The seconds in a step of a window's timeline, by the most seconds in the window.
STEPS = {300: 5, 3_600: 60, 21_600: 300, 90_000: 900, 700_000: 7_200, np.inf: 86_400}

Wanted = dict[tuple[str, ...], list[m.Metric]]


def add_struct_fields(table: Table) -> None:
    if not table.remote:
        columns = [(name, table.schema.get(f"c{at}", pl.Null())) for at, name in enumerate(table.names)]
        paths = [path for name, dtype in columns if name not in table.fields for path, _ in struct_fields(name, dtype)]
        table.add_fields([path for path in paths if "[]" not in path])


def watched_types(reader: Reader, watch: Watch) -> dict[str, Type]:
    """The columns that are watched. Those that cannot be read are left out, with a note."""
    table, types = reader.table, dict[str, Type]()
    stamp = table.column(watch.timestamp).key if reader.window and isinstance(watch.timestamp, str) else None
    for at, name in enumerate(table.names):
        if watch.ignores(name) or f"c{at}" == stamp:
            continue
        try:
            found = type_of(table.column(name).dtype)
        except ProblemError as error:
            table.notes.append(f"a column is not watched: {error.problems[0].message}")
            continue
        types[name] = "other" if at in table.nested or (found == "time" and not _has_times(reader)) else found
    return types


def with_sample(roles: Roles, reader: Reader, watch: Watch) -> Roles:
    """Choose the roles that are lacking from a sample of the reader's rows."""
    types = watched_types(reader, watch)
    if not (names := roles.undecided(types)):
        return roles
    stamp = codes.TimeCode(1 if isinstance(reader.timestamp_type, pl.Datetime) else 86_400)
    keys = {name: reader.table.column(name).key for name in names}
    if _has_times(reader):
        reader = reader.with_codes([stamp])
        keys[TIMESTAMP] = reader.table.column(code_name(stamp)).key
    rows = reader.sample(RowFilter((), (), ()), list(keys.values()), SAMPLE_ROWS)
    columns = {name: rows[keys[name]] for name in names}
    for name, values in columns.items():
        if types[name] == "time":
            columns[name] = (
                values.to_physical() * seconds_per_tick(values.dtype) - rows[keys[TIMESTAMP]] * stamp.step_seconds
            )
    cuts = [cut.timestamp() + _naive_offset(reader, cut) for cut in reader.selection.cuts]
    seconds = rows[keys[TIMESTAMP]].to_numpy() * stamp.step_seconds if TIMESTAMP in keys else np.zeros(rows.height)
    times = {WINDOW: np.searchsorted(cuts, seconds, "right"), TIMESTAMP: seconds}
    return roles.decided(columns, pl.DataFrame(times), types)


def _naive_offset(reader: Reader, moment: datetime) -> float:
    """Timestamps without a zone are on the table's clock."""
    offset = None if getattr(reader.timestamp_type, "time_zone", None) else moment.astimezone(reader.zone).utcoffset()
    return offset.total_seconds() if offset else 0


def _has_times(reader: Reader) -> bool:
    return isinstance(reader.timestamp_type, pl.Date | pl.Datetime)


class Summariser:
    def __init__(self, reader: Reader, watch: Watch, roles: Roles, mask: Mask) -> None:
        self._reader, self._watch, self._roles, self._mask = reader, watch, roles, mask
        self._types = types = watched_types(reader, watch)
        self._columns = {name: roles.columns.get((name, of), Role("other")) for name, of in types.items()}
        given = watch.slices if watch.slices is not None else watch.group_by
        if given is None:
            self._slices = tuple(name for name in roles.slices if self._is_category(name))
        else:
            self._slices = tuple(reader.table.names[reader.table.position(name)] for name in given)
        usable = {name: name for name, of in types.items() if of != "other"}
        if reader.window and isinstance(watch.timestamp, str):
            usable[TIMESTAMP] = watch.timestamp
        chosen = [usable[name] for name in roles.key] if usable.keys() >= set(roles.key) else []
        self._key = tuple(watch.key or chosen)
        self._step = _timeline_step(reader)
        self._found: list[tuple[Values, Values, Values]] = []  # Each number's part and key, and the number.
        self._values: list[dict[str, dict[int, Any]]] = [{} for _ in range(reader.parts)]

    def measure(self, report_progress: Callable[[int], None]) -> Measured:
        """The result has the rows and the packed summary of each part."""
        names = list(self._columns)
        whole = self._measure(names[:COLUMNS_AT_ONCE], report_progress, is_first=True)
        for start in range(COLUMNS_AT_ONCE, len(names), COLUMNS_AT_ONCE):
            self._measure(names[start : start + COLUMNS_AT_ONCE], lambda rows: None, is_first=False)
        parts, keys, numbers = map(np.concatenate, zip(*self._found, strict=True))
        order = np.argsort(parts.astype(np.int32), kind="stable")
        spans = np.split(order, np.searchsorted(parts[order], range(1, self._reader.parts)))
        rows = np.bincount(_parts(whole), whole.values[m.Rows()], self._reader.parts).astype(int)
        filled = np.flatnonzero(rows) if whole.cells else np.zeros(1, int)
        packed = [self._summary(at, keys[spans[at]], numbers[spans[at]]).pack() for at in filled.tolist()]
        values: dict[m.Metric, Values] = {m.Rows(): rows[filled], m.Contents(): np.array(packed, object)}
        return Measured(WHOLE, whole.cells and (filled, filled * 0), values, whole.in_window, whole.undated)

    def _is_category(self, name: str) -> bool:
        return name in self._columns and self._columns[name].kind == "category"

    def _summary(self, part: int, keys: Values, numbers: Values) -> Summary:
        description: dict[str, Any] = {
            "roles": self._roles.to_list(),
            "types": self._types,
            "values": self._values[part],
        }
        description |= {"slices": self._slices, "key": self._key, "step": self._step}
        if self._reader.window:
            start = (self._reader.window.start, *self._reader.selection.cuts)[part]
            description["start"] = local_time(start, self._reader.zone).isoformat()
        return Summary.of(description, keys, numbers)

    def _measure(self, names: Sequence[str], report_progress: Callable[[int], None], is_first: bool) -> Measured:
        """Measure these columns in one pass, and with the first of them the table as a whole."""
        roles = {name: self._columns[name] for name in names}
        coded = {name: code for name, role in roles.items() if (code := _code(name, role))}
        timeline = [codes.TimeCode(self._step)] if self._step and is_first else []
        wanted: Wanted = {(): [m.Rows()]}
        wanted[()] += [m.Distinct(name) for name, role in roles.items() if role.mostly_distinct]
        wanted[()] += self._key_metrics().values() if is_first else []
        by_slice = {it: metric for name, role in roles.items() for it, metric in _slice_metrics(name, role)}
        wanted.setdefault(self._slices, [m.Rows()]).extend(by_slice.values())
        histograms = {name: code_name(coded[name]) if name in coded else name for name in names}
        histograms = {name: by for name, by in histograms.items() if roles[name].kind != "other"}
        for by in [*histograms.values(), *map(code_name, timeline)]:
            wanted.setdefault((by,), [m.Rows()])
        found = self._reader.with_codes([*coded.values(), *timeline]).measure(wanted, report_progress)

        whole = found[()]
        for name, role in roles.items():
            self._add(("measured", name), _parts(whole), 0, whole.values[m.Rows()])
            if role.mostly_distinct:
                self._add(("distinct", name), _parts(whole), 0, whole.values[m.Distinct(name)])
        for name, by in histograms.items():
            self._add_histogram(name, roles[name], found[by,])
        self._add_slices(found[self._slices], by_slice, is_first)
        if is_first:
            self._add(("rows",), _parts(whole), 0, whole.values[m.Rows()])
            for series, metric in self._key_metrics().items():
                self._add(series, _parts(whole), 0, whole.values[metric])
        for code in timeline:
            self._add_timeline(found[code_name(code),])
        return whole

    def _key_metrics(self) -> dict[SeriesName, m.Metric]:
        if not self._key:
            return {}
        found: dict[SeriesName, m.Metric] = {("keyed", *self._key): m.Rows()}
        found["duplicate", *self._key] = m.Failing(m.Duplicate(self._key))
        if self._reader.earlier:
            found["repeated", *self._key] = m.Repeated(self._key)
        return found

    def _add(self, name: SeriesName, parts: Values, items: Values | int, numbers: Values) -> None:
        """Numbers of the same part and item are added up."""
        cells, positions = np.unique((parts << ITEM_BITS) + keys_of(name, items) % 2**ITEM_BITS, return_inverse=True)
        sums = np.bincount(positions, numbers)
        cells, sums = cells[sums != 0], sums[sums != 0]
        self._found.append((cells >> ITEM_BITS, first_key(name) + cells % 2**ITEM_BITS, sums))

    def _add_slices(self, cells: Measured, metrics: dict[SeriesName, m.Metric], with_rows: bool) -> None:
        """The cells are the combinations of the slices' values. Each slice is the sum of its cells."""
        numbers: dict[SeriesName, Values] = {("rows",): cells.values[m.Rows()]} if with_rows else {}
        for series, metric in metrics.items():
            _, name, *_ = series
            numbers[series] = cells.values[metric]
            if isinstance(metric, m.Mean):
                total = numbers[series] * numbers["present", name]
                # Short floats compress better, and hide the last digits, in which two passes differ.
                numbers[series] = np.nan_to_num(total).clip(-1e30, 1e30).astype(np.float32).astype(float)
        parts = _parts(cells)
        for series, values in numbers.items():
            if series != ("rows",):
                self._add(series, parts, 0, values)
        for at, column in enumerate(self._slices):
            items = self._value_items(column, cells, at)
            for series, values in numbers.items():
                self._add(("by", column, *series), parts[items >= 0], items[items >= 0], values[items >= 0])

    def _add_histogram(self, name: str, role: Role, counts: Measured) -> None:
        parts, rows = _parts(counts), counts.values[m.Rows()]
        if role.kind == "category":
            items = self._value_items(name, counts, 0)
            self._add(("values", name), parts[items != -1], items[items != -1], rows[items != -1])
            return
        present, found = _codes(counts)
        parts, rows = parts[present], rows[present]
        if role.bins:
            self._add(("bins", name, *role.bins), parts, found // codes.NUMBER_KINDS, rows)
            self._add(("kinds", name), parts, found % codes.NUMBER_KINDS, rows)
            return
        lengths, shapes = np.divmod(found, codes.PER_CHARACTER)
        self._add(("lengths", name), parts, binned_lengths(lengths), rows)
        is_ascii = shapes != codes.NOT_ASCII
        self._add(("not ascii", name), parts, 0, rows * ~is_ascii)
        for digit, place in enumerate(reversed(codes.PLACES)):
            kinds = shapes // codes.CHARACTER_KINDS**digit % codes.CHARACTER_KINDS
            self._add(("characters", name, place), parts, kinds, rows * is_ascii)

    def _add_timeline(self, counts: Measured) -> None:
        """The steps are counted from the start of each window, on the table's clock."""
        reader, parts = self._reader, _parts(counts)
        assert reader.window and self._step
        present, steps = _codes(counts)
        seconds = steps * self._step
        if getattr(reader.timestamp_type, "time_zone", None):
            times = pl.Series(seconds * 1_000).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(reader.zone.key)
            seconds = times.dt.replace_time_zone(None).dt.epoch("s").to_numpy()
        starts = np.array([self._local_seconds(it) for it in (reader.window.start, *reader.selection.cuts)])
        items = np.maximum(seconds - starts[parts[present]], 0) // self._step
        self._add(("timeline", self._step), parts[present], items, counts.values[m.Rows()][present])

    def _local_seconds(self, moment: datetime) -> int:
        return int((local_time(moment, self._reader.zone) - EPOCH.replace(tzinfo=None)).total_seconds())

    def _value_items(self, column: str, counts: Measured, at: int) -> Values:
        """The item of each cell's value. In a part with too many values, the rare ones share the item RARE."""
        values = [key[at] for key in counts.groups.keys]
        positions = counts.cells[1] if counts.cells else np.arange(len(values))
        items = np.array([item_of(spelling(value)) for value in values], int)[positions]
        parts, rows = _parts(counts), counts.values[m.Rows()]
        _, first, cells = np.unique(parts * 2**32 + items, return_index=True, return_inverse=True)
        sizes, totals = np.bincount(cells, rows), np.bincount(parts, rows)[parts[first]]
        is_common = sizes >= np.maximum(NAMED_SHARE * totals, NAMED_ROWS)
        has_few = np.bincount(parts[first])[parts[first]] <= MOST_CATEGORIES
        for cell in first[is_common & has_few & (items[first] >= 0)].tolist() if self._watch.samples else ():
            value = values[positions[cell]]
            name = self._mask.hide_value(value, spelling(value))
            name = name if isinstance(name, int | bool) else str(spelling(name))[:LONGEST_NAME]
            self._values[parts[cell]].setdefault(column, {})[int(items[cell])] = name
        return np.where((is_common | has_few)[cells] | (items == -1), items, RARE)


def binned_lengths(lengths: Values) -> Values:
    binned = EXACT_LENGTHS * 1.1 ** np.floor(np.log(np.maximum(lengths, 1) / EXACT_LENGTHS) / np.log(1.1))
    return np.where(lengths > EXACT_LENGTHS, binned.astype(int), lengths)


def _code(name: str, role: Role) -> codes.RowCode | None:
    if role.kind == "text":
        return codes.TextCode(name)
    return codes.NumberCode(name, role.bins) if role.bins and role.kind != "category" else None


def _slice_metrics(name: str, role: Role) -> Iterator[tuple[SeriesName, m.Metric]]:
    yield ("present", name), m.Present(name)
    if role.bins and role.kind != "category":
        yield ("codes", name, *role.bins), m.Mean(code_name(codes.NumberCode(name, role.bins)))
    if role.kind == "number":
        yield ("sum", name), m.Mean(name)


def _timeline_step(reader: Reader) -> int | None:
    """A column of dates has a timeline only in windows of several days."""
    if not (reader.window and _has_times(reader)):
        return None
    seconds = (reader.window.end - reader.window.start).total_seconds() / reader.parts
    step = next(step for most, step in STEPS.items() if seconds <= most)
    if isinstance(reader.timestamp_type, pl.Date):
        return 86_400 if seconds > 2 * 86_400 else None
    return step


def _parts(measured: Measured) -> Values:
    return measured.cells[0].astype(int) if measured.cells else np.zeros(len(measured.values[m.Rows()]), int)


def _codes(counts: Measured) -> tuple[Values, Values]:
    """Which cells have a code, and the code of each of them."""
    found = np.array([code for (code,) in counts.groups.keys], float)
    found = found[counts.cells[1]] if counts.cells else found
    return ~np.isnan(found), found[~np.isnan(found)].astype(np.int64)
