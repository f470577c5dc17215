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
from fieldhealth.results.display import as_it_is, rendered, value_text
from fieldhealth.store.profile_views import Row, as_frame, as_row, columns_of
from fieldhealth.store.profiles import Drifts, Record, Records

if TYPE_CHECKING:
    from rich.console import RenderableType

BINS = 12
_BARS = "▁▂▃▄▅▆▇█"


@dataclass(repr=False)
class Summary:
    """Print it, look a column up in it by name, or take all its rows with `to_polars`.

    It is a profile, or with `base` and `drifts` its drift from another.
    """

    title: str
    records: Records
    about: Row
    notes: Sequence[str] = ()
    base: Records | None = None
    drifts: Drifts | None = None

    def to_polars(self) -> pl.DataFrame:
        """With the columns of the SQL table of its kind, but for those about windows."""
        columns = columns_of("profile" if self.drifts is None else "drift", self.about)
        shown = ("slice_key", "slice_value", "model_id", "column_name", "data_type")
        found = (
            self.records
            if self.drifts is None
            else {place: Record(self.records[place].data_type, it) for place, it in self.drifts.items()}
        )
        rows = (as_row(place, record) for place, record in found.items())
        return as_frame(rows, {name: it for name, it in columns.items() if it.of != "key" or name in shown})

    def __getitem__(self, column: str) -> Row:
        """The row about all of a column's values, or with ":table" that about the table."""
        for row in self.to_polars().filter(pl.col("slice_key").is_null(), column_name=column).iter_rows(named=True):
            return row
        raise KeyError(column)

    def lines(self) -> list[list[str]]:
        """The first is the header."""
        places = [
            place for place in self.records if place[:3] == next(iter(self.records))[:3] and place.column_name != TABLE
        ]
        if self.drifts is None or self.base is None:
            header = ["column", "type", "null", "distinct", "values", ""]
            return [header, *([place.column_name, *_described(self.records[place])] for place in places)]
        drifts, base = self.drifts, self.base
        places = sorted((it for it in places if it in drifts), key=lambda it: -drifts[it].get("drift_score", -1))
        rows = ([place.column_name, *_compared(drifts[place], self.records[place], base[place])] for place in places)
        return [["column", "drift", "before", "now", "what changed"], *rows]

    def footer(self) -> Iterator[str]:
        for place, record in list(self.records.items())[:1]:
            numbers = record.numbers if self.drifts is None else self.drifts.get(place, {})
            for name, value in numbers.items():
                if isinstance(value, float) and not name.endswith(("_macro", "_weighted", "_average_error")):
                    yield f"{name}: {format_number(value)}"
        if self.base is not None:
            ours, theirs = ({place.column_name: None for place in it} for it in (self.records, self.base))
            for side, names in (("now", ours.keys() - theirs), ("before", theirs.keys() - ours)):
                yield from [f"only {side}: {', '.join(sorted(names))}"] * bool(names)

    def heading(self) -> str:
        sizes = (
            next((it.numbers["count"] for it in each.values()), 0)
            for each in (self.records, self.base)
            if each is not None
        )
        return f"{self.title}: {' against '.join(counted(size, 'row') for size in sizes)}"

    def __rich__(self) -> "RenderableType":
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        (header, *lines), table = self.lines(), Table(box=None, pad_edge=False)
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
        return Group(
            Text(printable(self.heading()), "bold"),
            *[table] * bool(lines),
            *(Text(printable(it)) for it in self.footer()),
        )

    def __repr__(self) -> str:
        return rendered(self, self.notes)

    def _repr_html_(self) -> str:
        cells = (("td" if at else "th", line) for at, line in enumerate(self.lines()))
        lines = ("".join(f"<{tag} {_LEFT}>{escape(cell)}</{tag}>" for cell in line) for tag, line in cells)
        rows = "".join(f"<tr>{line}</tr>" for line in lines)
        footer = "".join(f"<p>{escape(line)}</p>" for line in (*self.footer(), *self.notes))
        return as_it_is(f"<p><b>{escape(self.heading())}</b></p><table>{rows}</table>{footer}")


_LEFT = 'style="text-align:left;white-space:pre"'


def histograms(records: Sequence[Record], bins: int = BINS) -> tuple[list[str], list[Floats]]:
    """The names of bins that suit all these records of a column, and each record's share of its values in each."""
    if sketches := [it.sketch for it in records if it.sketch]:
        values = np.unique(np.concatenate([it.values for it in sketches]))
        if len(values) <= bins:
            edges, names = values[:-1], [format_number(float(it)) for it in values]
        else:  # The end bins take the farthest hundredth, which would squeeze the rest into one.
            ends = np.clip([it.quantiles(100)[[0, -2]] for it in sketches], -HUGE, HUGE)
            low, high = (ends.min(), ends.max()) if ends.min() < ends.max() else values[[0, -1]]
            steps = np.linspace(low, high, bins + 1)
            if high - low < 20 * bins and (values == values.round()).all():  # Each bin takes as many whole numbers.
                steps = np.arange(low - 0.5, high + (width := math.ceil((high - low + 1) / bins)), width)
            edges, names = (
                steps[1:-1],
                [format_number(float(it), digits=3, decimals=0) for it in (steps[:-1] + steps[1:]) / 2],
            )
        return names, [_shares(it.sketch, edges) for it in records]
    counts = [dict(zip(it.items.values, it.items.counts, strict=True)) if it.items else {} for it in records]
    shares = [
        {name: size / it.numbers["count"] for name, size in own.items()}
        for it, own in zip(records, counts, strict=True)
    ]
    names = sorted(
        {name for own in shares for name in own}, key=lambda name: (-max(own.get(name, 0) for own in shares), name)
    )[:bins]
    return names, [np.array([own.get(name, 0) for name in names]) for own in shares]


def _shares(sketch: Sketch | None, edges: Floats) -> Floats:
    return (
        np.diff(np.interp(edges, *sketch.curve(), left=0, right=1), prepend=0, append=1)
        if sketch
        else np.zeros(len(edges) + 1)
    )


def _bars(records: Sequence[Record]) -> list[str]:
    shares = histograms(records)[1]
    top = max(each.max(initial=0) for each in shares)
    return ["".join(_BARS[math.ceil(7 * it / top - 0.5)] if it > 1e-12 else " " for it in each) for each in shares]


def _described(record: Record) -> list[str]:
    numbers, text = record.numbers, ""
    if record.sketch:
        text = f"{_figure(numbers['min'])} to {_figure(numbers['max'])}, median {_figure(numbers['median'])}"
        text = _figure(numbers["min"]) if numbers["distinct_count"] == 1 else text
    elif "min" in numbers:
        days = numbers["max"] - numbers["min"] > 172_800
        times = (np.datetime64(math.floor(numbers[end]), "s") for end in ("min", "max"))
        text = " to ".join(np.datetime_as_string(it, "D" if days else "m", "UTC") for it in times)
    elif record.items and record.items.counts and record.items.counts[0] > max(numbers["count"] / 100, 1):
        pairs = zip(record.items.values[:3], record.items.counts, strict=False)
        text = ", ".join(f"{_short(value)} {_percent(100 * size / numbers['count'])}" for value, size in pairs)
    elif kind := next((it for it in ("length", "size") if f"min_{it}" in numbers), None):
        text = f"{kind} {' to '.join(dict.fromkeys(format_number(numbers[f'{end}_{kind}']) for end in ('min', 'max')))}"
    distinct = f"{numbers['distinct_count']:,}" if "distinct_count" in numbers else ""
    bars = _bars([record])[0] if record.sketch or not text.startswith("length") else ""
    return [(record.data_type or "").partition("(")[0].lower(), _percent(numbers["percent_null"]), distinct, bars, text]


def _compared(drift: Row, record: Record, base: Record) -> list[str]:
    now, before, changes = record.numbers, base.numbers, []
    if record.data_type != base.data_type:
        changes.append(f"type {base.data_type} → {record.data_type}")
    if (
        record.sketch
        and base.sketch
        and (means := (_figure(before.get("mean")), _figure(now.get("mean"))))[0] != means[1]
    ):
        changes.append("mean {} → {}".format(*means))
    elif "tv_distance" in drift and record.items and base.items:
        names, (ours, theirs) = histograms([record, base], 1_000)
        gaps = np.abs(ours - theirs)
        if gaps.max(initial=0) >= 0.005:
            at = int(gaps.argmax())
            changes.append(f"{_short(names[at])} {_percent(100 * theirs[at])} → {_percent(100 * ours[at])}")
    if abs(drift["percent_null_delta"]) >= 0.5:
        changes.append(f"null {_percent(before['percent_null'])} → {_percent(now['percent_null'])}")
    score = f"{drift['drift_score']:.3f} {drift['drift_statistic'][:2].upper()}" if "drift_score" in drift else ""
    return [score, *(_bars([base, record]) if score else ["", ""]), ", ".join(changes)]


def _short(value: str) -> str:
    return text if len(text := value_text(value)) <= 20 else f"{text[:19]}…"


def _figure(value: Any) -> str:
    return "undefined" if value is None else format_number(value)


def _percent(value: float) -> str:
    return f"{format_number(value, (0, 100), digits=2, decimals=0)}%"
