"""A profile or a drift as people read it: a line for each column, with a small histogram."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from fieldhealth.core.profile_columns import TABLE
from fieldhealth.core.sketches import HUGE, Floats, Sketch
from fieldhealth.core.text import counted, format_number, printable
from fieldhealth.results.display import rendered, value_text, without_mathjax
from fieldhealth.store.profile_views import Row, as_frame, as_row, columns_of
from fieldhealth.store.profiles import Drifts, Record, Records

if TYPE_CHECKING:
    from rich.console import RenderableType

BINS = 12
_BARS = "▁▂▃▄▅▆▇█"
_LEFT = 'style="text-align:left;white-space:pre"'


@dataclass(repr=False)
class Summary:
    """Print it, look a column up in it by name, or take all its rows with `to_polars`.

    It shows a profile, or if it has `base` and `drifts`, the drift from another profile.
    """

    title: str
    records: Records
    about: Row
    notes: Sequence[str] = ()
    base: Records | None = None
    drifts: Drifts | None = None

    def to_polars(self) -> pl.DataFrame:
        """Return the columns of the profile table or the drift table, except those about windows."""
        columns = columns_of("profile" if self.drifts is None else "drift", self.about)
        shown = ("slice_key", "slice_value", "model_id", "column_name", "data_type")
        records = self.records
        if self.drifts is not None:
            records = {key: Record(self.records[key].data_type, drift) for key, drift in self.drifts.items()}
        rows = (as_row(key, record) for key, record in records.items())
        return as_frame(rows, {name: column for name, column in columns.items() if column.of != "key" or name in shown})

    def __getitem__(self, column: str) -> Row:
        """Return the row of a column, without slices. The column ":table" has the row about the table."""
        for row in self.to_polars().filter(pl.col("slice_key").is_null(), column_name=column).iter_rows(named=True):
            return row
        raise KeyError(column)

    def lines(self) -> list[list[str]]:
        """Return a header, and then the cells of each column's line. Slices and single models are not shown."""
        table = next(iter(self.records), None)
        keys = [key for key in self.records if key != table and key._replace(column_name=TABLE) == table]
        if self.drifts is None or self.base is None:
            header = ["column", "type", "null", "distinct", "values", ""]
            return [header, *([key.column_name, *_described(self.records[key])] for key in keys)]
        drifts, base = self.drifts, self.base
        keys = sorted((key for key in keys if key in drifts), key=lambda key: -drifts[key].get("drift_score", -1))
        rows = ([key.column_name, *_compared(drifts[key], self.records[key], base[key])] for key in keys)
        return [["column", "drift", "before", "now", "what changed"], *rows]

    def footer(self) -> Iterator[str]:
        """Yield the numbers about the whole table, and the columns that only one side has."""
        if table := next(iter(self.records), None):
            numbers = self.records[table].numbers if self.drifts is None else self.drifts.get(table, {})
            for name, value in numbers.items():
                if isinstance(value, float) and not name.endswith(("_macro", "_weighted", "_average_error")):
                    yield f"{name}: {format_number(value)}"
        if self.base is not None:
            now, before = ({key.column_name for key in records} for records in (self.records, self.base))
            for side, names in (("now", now - before), ("before", before - now)):
                if names:
                    yield f"only {side}: {', '.join(sorted(names))}"

    def heading(self) -> str:
        heading = f"{self.title}: {_row_count(self.records)}"
        return heading if self.base is None else f"{heading} against {_row_count(self.base)}"

    def __rich__(self) -> "RenderableType":
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        header, *lines = self.lines()
        table = Table(box=None, pad_edge=False)
        for name in header:
            wide = name in ("", "what changed")
            table.add_column(
                name,
                justify="right" if name in ("null", "distinct") else "left",
                overflow="fold",
                no_wrap=not wide and name != "column",
                max_width=None if wide else 24,
            )
        for line in lines:
            table.add_row(*(Text(printable(cell)) for cell in line))
        heading = Text(printable(self.heading()), "bold")
        footer = [Text(printable(line)) for line in self.footer()]
        return Group(heading, table, *footer) if lines else Group(heading, *footer)

    def __repr__(self) -> str:
        return rendered(self, self.notes)

    def _repr_html_(self) -> str:
        rows = ""
        for number, line in enumerate(self.lines()):
            tag = "td" if number else "th"
            rows += "<tr>" + "".join(f"<{tag} {_LEFT}>{escape(cell)}</{tag}>" for cell in line) + "</tr>"
        footer = "".join(f"<p>{escape(line)}</p>" for line in (*self.footer(), *self.notes))
        return without_mathjax(f"<p><b>{escape(self.heading())}</b></p><table>{rows}</table>{footer}")


def histograms(records: Sequence[Record], bins: int = BINS) -> tuple[list[str], list[Floats]]:
    """Choose bins that suit all these records of a column. Return their names, and each record's share in each."""
    if sketches := [record.sketch for record in records if record.sketch]:
        names, edges = _numeric_bins(sketches, bins)
        return names, [_shares(record.sketch, edges) for record in records]
    shares = []
    for record in records:
        counts = zip(record.items.values, record.items.counts, strict=True) if record.items else ()
        shares.append({name: count / record.numbers["count"] for name, count in counts})
    listed = {name for own in shares for name in own}
    names = sorted(listed, key=lambda name: (-max(own.get(name, 0) for own in shares), name))[:bins]
    return names, [np.array([own.get(name, 0) for name in names]) for own in shares]


def _numeric_bins(sketches: Sequence[Sketch], bins: int) -> tuple[list[str], Floats]:
    """Return the names of the bins, and the edges between them."""
    values = np.unique(np.concatenate([sketch.values for sketch in sketches]))
    if len(values) <= bins:
        return [format_number(float(value)) for value in values], values[:-1]
    # The outer bins take the lowest and highest 1%, since outliers would squeeze the rest into one bin.
    ends = np.clip([sketch.quantiles(100)[[0, -2]] for sketch in sketches], -HUGE, HUGE)
    low, high = (ends.min(), ends.max()) if ends.min() < ends.max() else values[[0, -1]]
    steps = np.linspace(low, high, bins + 1)
    if high - low < 20 * bins and (values == values.round()).all():  # Each bin gets equally many whole numbers.
        width = math.ceil((high - low + 1) / bins)
        steps = np.arange(low - 0.5, high + width, width)
    middles = (steps[:-1] + steps[1:]) / 2
    return [format_number(float(middle), digits=3, decimals=0) for middle in middles], steps[1:-1]


def _shares(sketch: Sketch | None, edges: Floats) -> Floats:
    if not sketch:
        return np.zeros(len(edges) + 1)
    return np.diff(np.interp(edges, *sketch.curve(), left=0, right=1), prepend=0, append=1)


def _bars(records: Sequence[Record]) -> list[str]:
    """Draw a histogram of each record, all to one scale."""
    _, shares = histograms(records)
    top = max(own.max(initial=0) for own in shares)
    return ["".join(_BARS[math.ceil(7 * bar / top - 0.5)] if bar > 1e-12 else " " for bar in own) for own in shares]


def _row_count(records: Records) -> str:
    return counted(next(iter(records.values())).numbers["count"] if records else 0, "row")


def _described(record: Record) -> list[str]:
    numbers, items = record.numbers, record.items
    bars, text = _bars([record])[0], ""
    if record.sketch:
        text = _figure(numbers["min"])
        if numbers["distinct_count"] != 1:
            text += f" to {_figure(numbers['max'])}, median {_figure(numbers['median'])}"
    elif "min" in numbers:
        spans_days = numbers["max"] - numbers["min"] > 2 * 86_400
        times = (np.datetime64(math.floor(numbers[end]), "s") for end in ("min", "max"))
        text = " to ".join(np.datetime_as_string(time, "D" if spans_days else "m", "UTC") for time in times)
    elif items and items.counts and items.counts[0] > max(numbers["count"] / 100, 1):
        commonest = zip(items.values[:3], items.counts, strict=False)
        text = ", ".join(f"{_short(value)} {_percent(100 * count / numbers['count'])}" for value, count in commonest)
    elif "min_length" in numbers or "min_size" in numbers:
        kind = "length" if "min_length" in numbers else "size"
        least, most = (format_number(numbers[f"{end}_{kind}"]) for end in ("min", "max"))
        text = f"{kind} {least}" if least == most else f"{kind} {least} to {most}"
        bars = ""  # No value is common enough to draw.
    distinct = f"{numbers['distinct_count']:,}" if "distinct_count" in numbers else ""
    return [(record.data_type or "").partition("(")[0].lower(), _percent(numbers["percent_null"]), distinct, bars, text]


def _compared(drift: Row, record: Record, base: Record) -> list[str]:
    now, before = record.numbers, base.numbers
    changes = []
    if record.data_type != base.data_type:
        changes.append(f"type {base.data_type} → {record.data_type}")
    old_mean, new_mean = _figure(before.get("mean")), _figure(now.get("mean"))
    if record.sketch and base.sketch and old_mean != new_mean:
        changes.append(f"mean {old_mean} → {new_mean}")
    elif "tv_distance" in drift and record.items and base.items:
        names, (ours, theirs) = histograms([record, base], 1_000)
        gaps = np.abs(ours - theirs)
        if gaps.max(initial=0) >= 0.005:
            at = int(gaps.argmax())
            changes.append(f"{_short(names[at])} {_percent(100 * theirs[at])} → {_percent(100 * ours[at])}")
    if abs(drift["percent_null_delta"]) >= 0.5:
        changes.append(f"null {_percent(before['percent_null'])} → {_percent(now['percent_null'])}")
    if "drift_score" not in drift:
        return ["", "", "", ", ".join(changes)]
    score = f"{drift['drift_score']:.3f} {drift['drift_statistic'][:2].upper()}"
    return [score, *_bars([base, record]), ", ".join(changes)]


def _short(value: str) -> str:
    return text if len(text := value_text(value)) <= 20 else f"{text[:19]}…"


def _figure(value: Any) -> str:
    return "undefined" if value is None else format_number(value)


def _percent(value: float) -> str:
    return f"{format_number(value, (0, 100), digits=2, decimals=0)}%"
