"""Measure a table's rows, and turn the numbers into a record for each window, slice, model and column."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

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
VALUES_PER_PASS = 200_000_000  # A wide table is measured in several passes, so that at most this many are in memory.
COLUMNS_PER_STATEMENT = 12

Cell = tuple[int, RecordKey]  # The number of a window, and the key of a record about the whole table.


class Breakdown(NamedTuple):
    """One way to group the rows: by a slice or not, and by the model's column or not."""

    slice: str | None
    model: str | None

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in self if name is not None)


class Profiler:
    """The constructor checks the profile against the table. Unless `strict`, missing columns are left out."""

    def __init__(
        self, profile: Profile, table: Table, selection: Selection, others: OtherTables, strict: bool = True
    ) -> None:
        self.profile = profile
        self.notes: list[str] = []
        names = self._column_names(table, strict)
        sizes = {name: size for name in names if (size := table.size_sql(name))}
        computed = (*(text for text in profile.slices if text not in table), *sizes.values())
        with at_setting("slices"):
            self.reader = reader = reader_for(table, replace(selection, computed=computed), others)
            reader.group_keys(profile.slices)

        def usable(*columns: str | None) -> bool:
            return all(name and (strict or name in table) for name in columns)

        has_labels = usable(profile.label, str(profile.prediction))
        self.problem = profile.problem if has_labels else None
        self.model = profile.model_id if usable(profile.model_id) else None
        self.has_scores = bool(profile.probability) and usable(*profile.probabilities)
        classes = set()
        if profile.problem == "classification":
            classes = {fold_name(name or "") for name in (profile.prediction, profile.label)}
        self.columns = [ColumnProfile(reader, name, sizes.get(name), fold_name(name) in classes) for name in names]
        quote = table.remote.database.quote if table.remote else '"'
        self.aggregates = {
            (column, metric.name): m.Aggregate(
                metric.sql(profile.placeholders | {"input_column": column}, quote), metric.what
            )
            for metric in profile.metrics
            for column in (TABLE, *names)
            if metric.aggregate and metric.is_on(column)
        }
        self.table_metrics: list[m.Metric] = [m.Present(str(profile.label))] if has_labels else []
        if self.problem == "regression":
            self.table_metrics += models.residuals(profile).values()
        self.label_metrics = models.scores(profile) if self.has_scores else []
        for metric in (*self.table_metrics, *self.label_metrics):
            for name, use in m.inputs(metric):
                table.column(name, use)
        reader.group_keys([name for name in (self.model, profile.prediction if strict else None) if name])
        self._records: list[Records] = [{} for _ in range(reader.parts)]
        self._labelled = [0] * reader.parts

    def records(self, report_progress: Callable[[int], None]) -> tuple[list[Records], list[int]]:
        """Return the records of each window of the selection, and how many of each window's rows have a label."""
        slices = [m.Frequent(text, SLICE_VALUES) for text in self.profile.slices]
        if self._needs_one_pass():
            counts = self._measure(self.reader, [Breakdown(None, None)], self.columns, True, report_progress)[()]
        elif (counts := self.reader.measure({(): [m.Rows(), *slices]}, report_progress)[()]).rows:
            width = COLUMNS_PER_STATEMENT if self.reader.table.remote else max(VALUES_PER_PASS // counts.rows, 1)
            for reader, breakdowns in self._passes(slices, counts):
                for start in range(0, len(self.columns) or 1, width):
                    self._measure(reader, breakdowns, self.columns[start : start + width], with_table=start == 0)
        formulas.derive(self.profile.metrics, [pair for records in self._records for pair in records.items()])
        if counts.undated:
            self.notes.append(f"{counted(counts.undated, 'row')} with a null timestamp fell in no window")
        return self._records, self._labelled

    def _needs_one_pass(self) -> bool:
        """Otherwise the rows and the slices' values are counted first, to plan the passes and to skip empty ones."""
        table, width = self.reader.table, len(self.columns)
        if table.remote or self.profile.slices or self.aggregates or self.problem or self.model:
            return False
        return width == 1 or (isinstance(table.frame, pl.DataFrame) and table.frame.height * width <= VALUES_PER_PASS)

    def _column_names(self, table: Table, strict: bool) -> list[str]:
        profile = self.profile
        named = list(profile.columns or ())
        named += [name for metric in profile.metrics for name in metric.columns if name != TABLE]
        if strict:
            for name in named:
                table.position(name)
            for name in profile.exclude:  # It may be gone, but a mistyped name must not leave the real column in.
                if name not in table and suggest(name, table.names, "").startswith("Did"):
                    table.position(name)
        chosen = [name for name in table.names if name not in table.fields] if profile.columns is None else []
        chosen += [table.names[table.position(name)] for name in named if name in table]
        excluded = set(map(fold_name, profile.exclude))
        names = []
        for name in dict.fromkeys(chosen):
            parent = name.partition(".")[0] if name in table.fields else ""
            if name == TABLE or fold_name(name) in excluded or fold_name(parent) in excluded:
                continue
            try:
                table.column(name)
                names.append(name)
            except ProblemError as error:
                self.notes.append(f"the profile left out a column: {error.problems[0].message}")
        return names

    def _passes(self, slices: Sequence[m.Frequent], counts: Measured) -> list[tuple[Reader, list[Breakdown]]]:
        """Share a pass between the breakdowns that read the same rows. In a database, each gets its own statement."""
        readers = {None: self.reader} | {slice.column: self._reader_of(slice, counts) for slice in slices}
        shared, separate = [], []
        for text, reader in readers.items():
            for model in dict.fromkeys([None, self.model]):
                if reader is self.reader and not reader.table.remote:
                    shared.append(Breakdown(text, model))
                else:
                    separate.append((reader, [Breakdown(text, model)]))
        # The whole table comes first, since readers of the records expect that.
        return [(self.reader, shared), *separate] if shared else separate

    def _reader_of(self, slice: m.Frequent, counts: Measured) -> Reader:
        """A slice with too many values reads only the rows with its commonest values or with null."""
        by_window = [items for items in counts.values[slice] if items]
        totals = Counter[Any]()
        for items in by_window:
            totals.update(dict(zip(items.values, items.counts, strict=True)))
        if len(totals) <= SLICE_VALUES and all(items.distinct <= SLICE_VALUES for items in by_window):
            return self.reader
        self.notes.append(f"the slice {slice.column} has more than {SLICE_VALUES} values; the commonest are profiled")
        column = self.reader.table.column(slice.column)
        values = pl.Series([*(value for value, _ in totals.most_common(SLICE_VALUES)), None])
        if values.dtype != pl.String:
            values = values.cast(column.dtype)
        return self.reader.narrowed(Condition(slice.column, column.key, "in", values))

    def _measure(
        self,
        reader: Reader,
        breakdowns: Sequence[Breakdown],
        columns: Sequence[ColumnProfile],
        with_table: bool,
        report_progress: Callable[[int], None] = lambda rows: None,
    ) -> dict[tuple[str, ...], Measured]:
        """Run one pass for these columns. If `with_table`, it also measures the numbers about the whole table."""
        prediction, label = str(self.profile.prediction), str(self.profile.label)
        problem = self.problem if with_table else None
        names = {column.name for column in columns}
        metrics = []
        if with_table:
            names.add(TABLE)
            metrics += self.table_metrics
        aggregates = {(column, name): sql for (column, name), sql in self.aggregates.items() if column in names}
        metrics += [*aggregates.values(), *(metric for column in columns for metric in column.metrics)]
        wanted = defaultdict[tuple[str, ...], list[m.Metric]](lambda: [m.Rows()])
        for breakdown in breakdowns:
            wanted[breakdown.columns] += metrics
            if problem == "classification":
                wanted.setdefault((*breakdown.columns, prediction, label), [m.Rows()])
                if self.has_scores:
                    wanted[(*breakdown.columns, label)] += self.label_metrics
        measured = reader.measure(wanted, report_progress)
        for breakdown in breakdowns:
            for (window, key), _, get in self._cells(breakdown, measured[breakdown.columns]):
                records, rows = self._records[window], get(m.Rows())
                table = records.setdefault(key, Record(None, {"count": rows, "non_null_columns": []})).numbers
                for column in columns:
                    records[key._replace(column_name=column.name)] = record = column.record(get, rows)
                    if record.numbers["count"]:
                        table["non_null_columns"].append(column.name)
                for (column_name, name), aggregate in aggregates.items():
                    records[key._replace(column_name=column_name)].numbers[name] = get(aggregate)
                if problem and not breakdown.columns:
                    self._labelled[window] = get(m.Present(label))
                if problem == "regression":
                    table |= models.regression(get, self.profile)
            if problem == "classification":
                by_pair = measured[(*breakdown.columns, prediction, label)]
                self._add_classification(breakdown, by_pair, measured.get((*breakdown.columns, label)))
        return measured

    def _add_classification(self, breakdown: Breakdown, by_pair: Measured, by_label: Measured | None) -> None:
        confusions = defaultdict[Cell, models.Confusion](Counter)
        for cell, (prediction, label), get in self._cells(breakdown, by_pair):
            if None not in (prediction, label):
                confusions[cell][str(models.class_name(prediction)), str(models.class_name(label))] += get(m.Rows())
        scores = defaultdict[Cell, dict[str, Get]](dict)
        if self.has_scores and by_label:
            for cell, (label,), get in self._cells(breakdown, by_label):
                if label is not None:
                    scores[cell][str(models.class_name(label))] = get
        classes = {name for confusion in confusions.values() for pair in confusion for name in pair}
        positive = models.positive_class(self.profile, classes.union(*scores.values()))
        for (window, key), confusion in list(confusions.items()):
            numbers = self._records[window][key].numbers
            numbers |= models.classification(confusion, positive)
            if self.has_scores:
                numbers |= models.ranking(scores[window, key], self.profile, positive)
            if key.slice_value == "true":
                numbers |= models.fairness(confusion, confusions[window, key._replace(slice_value="false")], positive)

    def _cells(self, breakdown: Breakdown, measured: Measured) -> Iterator[tuple[Cell, Key, Get]]:
        """Yield each cell that has rows, its values in any further columns of the grouping, and its metrics."""
        # A float32 stays in NumPy, which writes it with its own precision.
        values = {
            metric: array if array.dtype == "float32" else array.tolist() for metric, array in measured.values.items()
        }
        size = len(breakdown.columns)
        all_models = ALL_MODELS if self.profile.type == "inference" else None
        windows, groups = measured.cells or ([0] * len(measured.groups), range(len(measured.groups)))
        for at, (window, group) in enumerate(zip(windows, groups, strict=True)):
            if values[m.Rows()][at]:
                key = measured.groups.keys[group]
                slice_value = None if breakdown.slice is None else spelling(key[0])
                model = spelling(key[size - 1]) if breakdown.model else all_models
                cell = int(window), RecordKey(breakdown.slice, slice_value, model, TABLE)
                yield cell, key[size:], partial(_value, values, at)


def _value(values: dict[m.Metric, Any], at: int, metric: m.Metric) -> Any:
    return values[metric][at]
