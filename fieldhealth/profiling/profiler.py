"""From a table's rows to the records of each window."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from fieldhealth import metrics as m
from fieldhealth.checks import Profile
from fieldhealth.core.errors import ProblemError, at_setting, suggest
from fieldhealth.core.groups import Key, spelling
from fieldhealth.core.profile_columns import ALL_MODELS, TABLE
from fieldhealth.core.text import counted, fold_name
from fieldhealth.engines import Condition, Measured, OtherTables, Reader, Selection, reader_for
from fieldhealth.profiling import formulas, models
from fieldhealth.profiling.columns import ColumnProfile, Get
from fieldhealth.sources import Table
from fieldhealth.store.profiles import Record, RecordKey, Records

SLICE_VALUES = 100
VALUES_AT_ONCE = 200_000_000  # Columns take turns, so that no more values than these are in memory.
COLUMNS_A_STATEMENT = 12

Cut = tuple[str | None, bool]  # A slice, and whether it is by model too.
Cell = tuple[int, RecordKey]  # The number of a window, and the place of its row about the table.


class Profiler:
    """Building one checks the profile against the table. Unless `strict`, a column that the table lacks is left out."""

    def __init__(
        self, profile: Profile, table: Table, selection: Selection, others: OtherTables, strict: bool = True
    ) -> None:
        self.profile, self.notes = profile, list[str]()
        names = list(self._names(table, strict))
        sizes = {name: size for name in names if (size := table.size_sql(name))}
        computed = (*(text for text in profile.slices if text not in table), *sizes.values())
        with at_setting("slices"):
            self.reader = reader = reader_for(table, replace(selection, computed=computed), others)
            reader.group_keys(profile.slices)
        labelled = profile.label and (strict or (profile.label in table and str(profile.prediction) in table))
        self.problem = profile.problem if labelled else None
        self.model = profile.model_id if profile.model_id and (strict or profile.model_id in table) else None
        self.scored = profile.probability and (strict or all(name in table for name in profile.probabilities))
        classes = {
            fold_name(it or "") for it in (profile.prediction, profile.label) if profile.problem == "classification"
        }
        self.columns = [ColumnProfile(reader, name, sizes.get(name), fold_name(name) in classes) for name in names]
        quote = "`" if table.remote and table.remote.database.dialect == "spark" else '"'
        self.aggregates = {
            (column, metric.name): m.Aggregate(
                metric.sql(profile.placeholders | {"input_column": column}, quote), metric.what
            )
            for metric in profile.metrics
            for column in (TABLE, *names)
            if metric.aggregate and metric.is_on(column)
        }
        self.of_table: list[m.Metric] = [m.Present(str(profile.label))] if labelled else []
        self.of_table += models.residuals(profile).values() if self.problem == "regression" else ()
        for metric in (*self.of_table, *(models.scores(profile) if self.scored else ())):
            for name, need in m.inputs(metric):
                table.column(name, need)
        reader.group_keys([it for it in (self.model, strict and profile.prediction) if it])

    def records(self, advance: Callable[[int], None]) -> tuple[list[Records], list[int]]:
        """Those of each part of the selection, and how many of its rows have a label."""
        profile, reader = self.profile, self.reader
        commonest = [m.Frequent(text, SLICE_VALUES) for text in profile.slices]
        census = reader.measure({(): [m.Rows(), *commonest]}, advance)[()]
        readers = {None: reader} | {it.column: self._narrowed(it, census) for it in commonest}
        cuts = [(text, by_model) for text in readers for by_model in (False, True)[: 1 + bool(self.model)]]
        turns = [[cut] for cut in cuts if reader.table.remote or readers[cut[0]] is not reader]
        turns[:0] = filter(None, [[cut for cut in cuts if [cut] not in turns]])  # The whole table comes first.
        width = COLUMNS_A_STATEMENT if reader.table.remote else max(VALUES_AT_ONCE // max(census.rows, 1), 1)
        self.found: list[Records] = [{} for _ in range(reader.parts)]
        self.labelled = [0] * reader.parts
        for turn in turns if census.rows else ():
            for start in range(0, len(self.columns) or 1, width):
                self._measure(readers[turn[0][0]], turn, self.columns[start : start + width], first=not start)
        formulas.derive(profile.metrics, [pair for records in self.found for pair in records.items()])
        self.notes += [f"{counted(census.undated, 'row')} with a null timestamp fell in no window"] * bool(
            census.undated
        )
        return self.found, self.labelled

    def _names(self, table: Table, strict: bool) -> Iterator[str]:
        profile, own = self.profile, [name for name in table.names if name not in table.fields]
        named = [*(profile.columns or ()), *(name for it in profile.metrics for name in it.columns if name != TABLE)]
        # A column to exclude may be gone, but a mistyped name must not leave the real one in.
        mistyped = (it for it in profile.exclude if it not in table and suggest(it, table.names, "").startswith("Did"))
        for name in (*named, *mistyped) if strict else ():
            table.position(name)
        hidden = set(map(fold_name, profile.exclude))
        chosen = [table.names[table.position(name)] for name in named if name in table]
        for name in dict.fromkeys([*(own if profile.columns is None else ()), *chosen]):
            if (
                not {fold_name(name), fold_name(name.partition(".")[0]) if name in table.fields else ""} & hidden
                and name != TABLE
            ):
                try:
                    table.column(name)
                    yield name
                except ProblemError as error:
                    self.notes.append(f"the profile left out a column: {error.problems[0].message}")

    def _narrowed(self, slice: m.Frequent, census: Measured) -> Reader:
        """To its commonest values, and null."""
        found, counts = list(filter(None, census.values[slice])), Counter[Any]()
        for each in found:
            counts.update(dict(zip(each.values, each.counts, strict=True)))
        if max([len(counts), *(each.distinct for each in found)]) <= SLICE_VALUES:
            return self.reader
        self.notes.append(f"the slice {slice.column} has more than {SLICE_VALUES} values; the commonest are profiled")
        column = self.reader.table.column(slice.column)
        values = pl.Series([*(value for value, _ in counts.most_common(SLICE_VALUES)), None])
        values = values if values.dtype == pl.String else values.cast(column.dtype)
        return self.reader.narrowed(Condition(slice.column, column.key, "in", values))

    def _measure(self, reader: Reader, cuts: Sequence[Cut], columns: Sequence[ColumnProfile], first: bool) -> None:
        """The first turn of columns takes the table's own metrics along."""
        profile, wanted = self.profile, defaultdict[tuple[str, ...], list[m.Metric]](lambda: [m.Rows()])
        pair, label = (str(profile.prediction), str(profile.label)), (str(profile.label),)
        names = [*[TABLE] * first, *(column.name for column in columns)]
        own = {key: aggregate for key, aggregate in self.aggregates.items() if key[0] in names}
        classes = first and self.problem == "classification"
        for cut in cuts:
            wanted[self._by(cut)] += [
                *self.of_table * first,
                *own.values(),
                *(it for each in columns for it in each.metrics),
            ]
            wanted[self._by(cut) + pair * classes] += []
            wanted[self._by(cut) + label * classes] += models.scores(profile) if classes and self.scored else []
        measured = reader.measure(wanted, lambda rows: None)
        for cut in cuts:
            for (part, place), _, get in self._cells(cut, measured[self._by(cut)]):
                records, rows = self.found[part], get(m.Rows())
                table = records.setdefault(place, Record(None, {"count": rows, "non_null_columns": []})).numbers
                for column in columns:
                    records[place._replace(column_name=column.name)] = record = column.record(get, rows)
                    table["non_null_columns"] += [column.name] * bool(record.numbers["count"])
                for (name, metric), aggregate in own.items():
                    records[place._replace(column_name=name)].numbers[metric] = get(aggregate)
                if first and self.problem and cut == (None, False):
                    self.labelled[part] = get(m.Present(label[0]))
                table |= models.regression(get, profile) if first and self.problem == "regression" else {}
            if classes:
                self._classes(cut, measured[self._by(cut) + pair], measured[self._by(cut) + label])

    def _classes(self, cut: Cut, pairs: Measured, labels: Measured) -> None:
        confusions, by_label = defaultdict[Cell, models.Confusion](Counter), defaultdict[Cell, dict[str, Get]](dict)
        for cell, (prediction, label), get in self._cells(cut, pairs):
            if None not in (prediction, label):
                confusions[cell][str(models.class_name(prediction)), str(models.class_name(label))] += get(m.Rows())
        for cell, (label,), get in self._cells(cut, labels) if self.scored else ():
            by_label[cell] |= {} if label is None else {str(models.class_name(label)): get}
        classes = {name for confusion in confusions.values() for pair in confusion for name in pair}
        positive = models.positive_class(self.profile, classes.union(*by_label.values()))
        for (part, place), confusion in list(confusions.items()):
            numbers = self.found[part][place].numbers
            numbers |= models.classification(confusion, positive)
            numbers |= models.ranking(by_label[part, place], self.profile, positive) if self.scored else {}
            if place.slice_value == "true":
                numbers |= models.fairness(confusion, confusions[part, place._replace(slice_value="false")], positive)

    def _by(self, cut: Cut) -> tuple[str, ...]:
        return tuple(name for name in (cut[0], self.model if cut[1] else None) if name is not None)

    def _cells(self, cut: Cut, measured: Measured) -> Iterator[tuple[Cell, Key, Get]]:
        """Each that has rows, with the rest of its group's key."""
        values = {
            metric: each if each.dtype == "float32" else each.tolist() for metric, each in measured.values.items()
        }
        size, (text, by_model) = len(self._by(cut)), cut
        parts, groups = measured.cells or ([0] * len(measured.groups), range(len(measured.groups)))
        for at, (part, group) in enumerate(zip(parts, groups, strict=True)):
            key = measured.groups.keys[group]
            model = spelling(key[size - 1]) if by_model else ALL_MODELS if self.profile.type == "inference" else None
            place = RecordKey(text, None if text is None else spelling(key[0]), model, TABLE)
            if values[m.Rows()][at]:
                yield (int(part), place), key[size:], partial(_value, values, at)


def _value(values: dict[m.Metric, Any], at: int, metric: m.Metric) -> Any:
    return values[metric][at]
