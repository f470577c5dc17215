"""Charts as inline SVG, drawn by Matplotlib. Their colours are the page's variables, so they follow its theme."""

import io
import math
import re
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import matplotlib as mpl
import numpy as np
from markupsafe import Markup, escape
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fieldhealth.core.text import printable
from fieldhealth.results import pages
from fieldhealth.results.display import Row, number_text, percent_text, since_text, time_text, when_text

WIDTH, HEIGHT = 760, 230
LINES = ["accent", "second", "third", "fourth", "fifth", "muted"]
DASHES = {"solid": "-", "dashed": "--", "dotted": ":", "double": "-."}  # From a CSS border's style to Matplotlib's.
# Matplotlib draws with these placeholder colours, and each is then replaced in the SVG by a CSS variable.
_COLOURS = {name: f"#0102{index:02x}" for index, name in enumerate([*LINES, "line", "bad", "band"])}
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 14,
    "axes.facecolor": "none",
    "axes.edgecolor": _COLOURS["line"],
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "grid.color": _COLOURS["line"],
    "text.color": _COLOURS["muted"],
    "xtick.color": _COLOURS["muted"],
    "ytick.color": _COLOURS["muted"],
    "ytick.major.size": 0,
    "legend.frameon": False,
}
_DRAWING = threading.Lock()  # Matplotlib's settings are global, so only one thread may draw at a time.


class _Chart:
    def __init__(self, label: str) -> None:
        self.label = label
        self.tooltips: list[tuple[float, str]] = []  # Each has its position on the x axis.
        self.links: dict[float, str] = {}  # Where a click on the tooltip at a position leads.
        self.figure = Figure((WIDTH / 72, HEIGHT / 72), dpi=72)
        self.axes: Axes = self.figure.add_axes((0.115, 0.16, 0.86, 0.8))
        self.axes.grid(axis="y")
        self.axes.yaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))

    def time_axis(self, times: Sequence[datetime]) -> Any:
        """Label the x axis on the table's own clock, and return the position of each time."""
        positions = dates.date2num([time.replace(tzinfo=None) for time in times])  # type: ignore[no-untyped-call]
        distinct, days = np.unique(positions), np.ptp(positions)
        step = float(np.diff(distinct).min(initial=max(days, 1)))
        self.axes.set_xlim(positions.min() - step / 2, positions.max() + step / 2)
        date_format = "%d %b" if days < 300 else "%b %Y"
        if step < 0.9:
            date_format = "%d %b %H:%M"
        time_at = dict(zip(positions, times, strict=True))
        ticks = distinct[:: -math.ceil(len(distinct) / 5)]  # At most five, starting from the newest.
        self.axes.set_xticks(ticks, [f"{time_at[tick]:{date_format}}".lstrip("0") for tick in ticks])
        return positions

    def line(self, positions: Any, values: Any, colour: str, marker_size: float, dash: Any = "-") -> None:
        self.axes.plot(positions, values, color=_COLOURS[colour], ls=dash, lw=1.8, marker="o", ms=marker_size)

    def mark(self, position: float, text: str) -> None:
        """A vertical line, with its text on the side that has more room."""
        self.axes.axvline(position, color=_COLOURS["bad"], ls="--", lw=1.2, clip_on=False)
        on_the_left = position > sum(self.axes.get_xlim()) / 2
        self.axes.annotate(
            text,
            (position, 0.5),
            xytext=(-8 if on_the_left else 8, 0),
            xycoords=("data", "axes fraction"),
            textcoords="offset points",
            ha="right" if on_the_left else "left",
            color=_COLOURS["bad"],
            annotation_clip=False,
        )

    def svg(self) -> Markup:
        file = io.StringIO()
        self.figure.savefig(file, format="svg", transparent=True)
        body = file.getvalue().partition("</style>")[2].rpartition("</svg>")[0].partition("</defs>")[2]
        for name, colour in _COLOURS.items():
            body = re.sub(f'(?<=: ){colour}(?=[;"])', f"var(--{name})", body)
        width = min(0.86 * WIDTH / max(len(self.tooltips), 1), 60)
        for position, text in self.tooltips:
            left = self.axes.transData.transform((position, 0))[0] - width / 2
            tip = f'<rect class="tip" x="{left:.1f}" width="{width:.1f}" height="{0.84 * HEIGHT}">'
            tip += f"<title>{escape(text)}</title></rect>"
            body += f'<a href="{escape(link)}" tabindex="-1">{tip}</a>' if (link := self.links.get(position)) else tip
        opening = f'<svg class="chart" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(self.label)}">'
        return Markup(f"{opening}{body}</svg>")


@contextmanager
def _chart(label: str) -> Iterator[_Chart]:
    with _DRAWING, mpl.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        yield _Chart(label)


def history(results: Sequence[Row], incident: Row | None = None) -> Markup:
    """The results of one series inside their band. A failure is a cross, so that it shows without colour.

    A line marks where the `incident` began.
    """
    metric = results[0]["metric"]
    values, lower, upper = (_floats([result[key] for result in results]) for key in ("value", "lower", "upper"))
    failed = np.array([result["status"] == "failed" for result in results])
    times = [datetime.fromisoformat(row["window"]["start"] if row["window"] else row["at"]) for row in results]
    drawn = [number for number in (*values, *lower, *upper) if not math.isnan(number)] or [0]
    margin = (max(drawn) - min(drawn)) * 0.12 or abs(max(drawn)) * 0.1 or 1
    bottom, top = min(drawn) - margin, max(drawn) + margin
    with _chart(f"{metric} in {len(results)} scans, of which {failed.sum()} failed") as chart:
        axes, positions = chart.axes, chart.time_axis(times)
        # Each result's band is a box that reaches halfway to its neighbours, so every number is needed twice.
        left, right = axes.get_xlim()
        sides = np.array([left, *((positions[1:] + positions[:-1]) / 2).repeat(2), right])
        edges = np.nan_to_num(lower, nan=bottom).repeat(2), np.nan_to_num(upper, nan=top).repeat(2)
        has_band = ~(np.isnan(lower) & np.isnan(upper))
        axes.fill_between(sides, *edges, where=has_band.repeat(2).tolist(), color=_COLOURS["band"], linewidth=1.5)
        trained, marker_size = sum(result["status"] == "trained" for result in results), 4 if len(results) < 70 else 0
        chart.line(positions[: trained + 1], values[: trained + 1], "muted", marker_size)
        chart.line(positions[trained:], values[trained:], "accent", 4 if len(results) - trained < 70 else 0)
        axes.plot(positions[failed], values[failed], "X", color=_COLOURS["bad"], markersize=11, markeredgewidth=0)
        axes.set_ylim(bottom, top)
        if incident:
            earlier = sum(time < datetime.fromisoformat(incident["since"]) for time in times)
            chart.mark(sides[min(2 * earlier, len(sides) - 1)], since_text(incident))
        lowest_tick = bottom if min(drawn) < 0 else max(bottom, 0)
        axes.set_yticks([tick for tick in axes.get_yticks() if lowest_tick <= tick <= top])
        axes.yaxis.set_major_formatter(lambda value, _: _tick_text(value, metric))
        for position, row in zip(positions, results, strict=True):
            chart.tooltips.append((position, f"{when_text(row)}: {pages.amount(row['value'], row)}, {row['status']}"))
        return chart.svg()


def lines(
    times: Sequence[datetime],
    series: Mapping[str, Any],
    label: str,
    metric: str = "",
    floor: float | None = None,
    links: Sequence[str] = (),
    marked: datetime | None = None,
    noise: Sequence[float | None] | None = None,
) -> Markup:
    """A line for each series. Each time may have a link, one may be `marked`, and the area up to `noise` is shaded."""
    with _chart(label) as chart:
        positions = chart.time_axis(times)
        for number, values in enumerate(map(_floats, series.values())):
            colour, dash = _line_style(number)
            known = np.pad(~np.isnan(values), 1)
            has_lone_point = (known[1:-1] & ~known[:-2] & ~known[2:]).any()  # Without a marker, it would not show.
            chart.line(positions, values, colour, 3.5 if len(times) < 50 or has_lone_point else 0, DASHES[dash])
        if noise:
            chart.axes.fill_between(positions, 0, _floats(noise), color=_COLOURS["band"], step="mid")
        if marked in times:
            chart.axes.axvline(positions[times.index(marked)], color=_COLOURS["muted"], lw=1, ls=":")
        bottom, top = chart.axes.set_ylim(bottom=floor)
        if metric == "score_percent":  # The axis of a perfect score would go up to 105%.
            chart.axes.set_ylim(top=min(top, 100 + (100 - bottom) / 20))
        chart.axes.yaxis.set_major_formatter(lambda value, _: _tick_text(value, metric))
        for index, time in enumerate(times):
            at_time = {name: values[index] for name, values in series.items() if values[index] is not None}
            text = ", ".join(f"{name} {pages.amount(value, {'metric': metric})}" for name, value in at_time.items())
            chart.tooltips.append((positions[index], f"{time_text(time)}: {text or 'no value'}"))
        chart.links = dict(zip(positions, links, strict=False))
        return chart.svg() + _legend(series, bool(noise)) if len(series) > 1 or noise else chart.svg()


def bars(names: Sequence[str], now: Any | None, before: Any | None, label: str) -> Markup:
    """The share of each value or bin of a column. Hollow bars show the shares that it is compared with."""
    with _chart(label) as chart:
        positions = np.arange(len(names))
        now = np.zeros(len(names)) if now is None else now
        shift = 0 if before is None else 0.2
        if before is not None:
            chart.axes.bar(positions - shift, 100 * before, 0.36, fill=False, edgecolor=_COLOURS["muted"], lw=1.5)
        chart.axes.bar(positions + shift, 100 * now, 0.76 - 2 * shift, color=_COLOURS["accent"])
        most_ticks = 8 if max(map(len, names)) < 7 or len(names) < 9 else 5
        step = math.ceil(len(names) / most_ticks)
        longest = 60 * step // len(names)
        texts = [text if len(text) <= longest else f"{text[: longest - 1]}…" for text in map(printable, names)]
        chart.axes.set_xticks(positions[::step], texts[::step])
        chart.axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}%")
        for index, name in enumerate(names):
            was = "" if before is None else f", before {percent_text(before[index])}"
            chart.tooltips.append((index, f"{name}: {percent_text(now[index])}{was}"))
        return chart.svg()


def _line_style(number: int) -> tuple[str, str]:
    """The colour and the dash of a line. Each time the colours run out, they are paired with other dashes."""
    rounds, colour = divmod(number, len(LINES))
    return LINES[colour], list(DASHES)[(colour + rounds) % len(DASHES)]


def _legend(names: Iterable[str], with_noise: bool) -> Markup:
    item = Markup('<li><i class="key" style="border-top: 3px {1} var(--{0})"></i>{2}</li>')
    items = [item.format(*_line_style(number), name) for number, name in enumerate(names)]
    if with_noise:
        items.append(Markup('<li><i class="key box"></i>noise</li>'))
    return Markup('<ul class="legend">{}</ul>').format(Markup().join(items))


def _floats(values: Sequence[Any]) -> Any:
    """A value that is missing, or too large for Matplotlib to scale, becomes NaN and is not drawn."""
    floats = np.array([np.nan if value is None else float(value) for value in values])
    return np.where(np.abs(floats) < 1e300, floats, np.nan)


def _tick_text(value: float, metric: str) -> str:
    if metric == "age_seconds" or abs(value) < 1e5:
        return number_text(float(f"{value:.6g}"), metric)
    for size, prefix in ((1e3, "k"), (1e6, "M"), (1e9, "G"), (1e12, "T")):
        if abs(value) < 1_000 * size:
            return f"{value / size:.5g}{prefix}"
    return f"{value:.3g}"
