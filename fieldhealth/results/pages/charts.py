"""Charts as inline SVG, drawn by Matplotlib. Their colours are the page's variables, so they follow its theme."""

import io
import re
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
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
from fieldhealth.results.display import when_text

WIDTH, HEIGHT = 760, 230
LINES = ["accent", "second", "third", "fourth", "fifth", "muted"]
DASHES = ["-", "--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)), (0, (1, 4))]
# Stand-ins, which are replaced in the SVG.
_COLOURS = {name: f"#0102{at:02x}" for at, name in enumerate([*LINES, "line", "bad", "band"])}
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
_DRAWING = threading.Lock()  # Its settings are global.

Row = Mapping[str, Any]


class _Chart:
    def __init__(self, label: str) -> None:
        self.label, self.tips, self.svg = label, list[tuple[float, str]](), Markup()
        self.figure = Figure((WIDTH / 72, HEIGHT / 72), dpi=72)
        self.axes: Axes = self.figure.add_axes((0.115, 0.16, 0.86, 0.8))
        self.axes.grid(axis="y")
        self.axes.yaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))

    def by_time(self, times: Sequence[datetime]) -> Any:
        """On the table's own clock."""
        found = dates.date2num([time.replace(tzinfo=None) for time in times])  # type: ignore[no-untyped-call]
        step = float(np.diff(np.unique(found)).min(initial=max(np.ptp(found), 1)))
        self.axes.set_xlim(found.min() - step / 2, found.max() + step / 2)
        shown = np.unique(found)[::-1][:: -(-len(set(found)) // 5)]
        clock = "%d %b %H:%M" if step < 0.9 else "%d %b" if np.ptp(found) < 300 else "%b %Y"
        names = {place: f"{time:{clock}}".lstrip("0") for place, time in zip(found, times, strict=True)}
        self.axes.set_xticks(shown, [names[it] for it in shown])
        return found

    def finish(self) -> None:
        self.figure.savefig(
            text := io.StringIO(),
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")),
        )
        body = text.getvalue().partition("</style>")[2].rpartition("</svg>")[0].partition("</defs>")[2]
        for name, colour in _COLOURS.items():
            body = re.sub(f'(?<=: ){colour}(?=[;"])', f"var(--{name})", body)
        width = min(0.86 * WIDTH / max(len(self.tips), 1), 60)
        for place, tip in self.tips:
            left = self.axes.transData.transform((place, 0))[0] - width / 2
            body += f'<rect class="tip" x="{left:.1f}" width="{width:.1f}" height="{0.84 * HEIGHT}">'
            body += f"<title>{escape(tip)}</title></rect>"
        opening = f'<svg class="chart" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(self.label)}">'
        self.svg = Markup(f"{opening}{body}</svg>")


@contextmanager
def _chart(label: str) -> Iterator[_Chart]:
    with _DRAWING, mpl.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        yield (chart := _Chart(label))
        chart.finish()


def course(rows: Sequence[Row]) -> Markup:
    """One series' results within their band. A failure is a cross, so that it shows without colour."""
    values, lower, upper = (_numbers([row[key] for row in rows]) for key in ("value", "lower", "upper"))
    failed = np.array([row["status"] == "failed" for row in rows])
    with _chart(f"{rows[0]['metric']} in {len(rows)} scans, of which {failed.sum()} failed") as chart:
        axes, times = (
            chart.axes,
            chart.by_time([datetime.fromisoformat((row["window"] or {}).get("start") or row["at"]) for row in rows]),
        )
        known = np.concatenate(
            [[] if np.isnan(it).all() else it[~np.isnan(it)] for it in (values, lower, upper)]
        ).tolist() or [0]
        room = (max(known) - min(known)) * 0.12 or abs(max(known)) * 0.1 or 1
        bottom, top = min(known) - room, max(known) + room
        bounded = ~(np.isnan(lower) & np.isnan(upper))
        middles = np.concatenate([axes.get_xlim()[:1], (times[1:] + times[:-1]) / 2, axes.get_xlim()[1:]]).repeat(2)[
            1:-1
        ]
        edges = np.nan_to_num(lower, nan=bottom).repeat(2), np.nan_to_num(upper, nan=top).repeat(2)
        axes.fill_between(middles, *edges, where=bounded.repeat(2).tolist(), color=_COLOURS["band"], linewidth=1.5)
        axes.plot(
            times, values, color=_COLOURS["accent"], linewidth=1.8, marker="o", markersize=4 if len(rows) < 70 else 0
        )
        axes.plot(times[failed], values[failed], "X", color=_COLOURS["bad"], markersize=11, markeredgewidth=0)
        axes.set_ylim(bottom, top)
        axes.set_yticks([it for it in axes.get_yticks() if bottom <= it <= top and (it >= 0 or min(known) < 0)])
        axes.yaxis.set_major_formatter(lambda value, _: _short(value, rows[0]["metric"]))
        chart.tips = [
            (time, f"{when_text(row)}: {pages.amount(row['value'], row)}, {row['status']}")
            for time, row in zip(times, rows, strict=True)
        ]
    return chart.svg


def lines(
    times: Sequence[datetime],
    series: Mapping[str, Sequence[Any]],
    label: str,
    metric: str = "",
    floor: float | None = None,
) -> Markup:
    """The first few, each with a dash of its own."""
    with _chart(label) as chart:
        places, shown = chart.by_time(times), list(series.items())[: len(LINES)]
        for (name, values), colour, dash in zip(shown, LINES, DASHES, strict=False):
            chart.axes.plot(
                places,
                _numbers(values),
                color=_COLOURS[colour],
                linestyle=dash,
                linewidth=1.8,
                marker="o",
                markersize=3.5 if len(times) < 50 else 0,
                label=name,
            )
        chart.axes.set_ylim(bottom=floor)
        chart.axes.yaxis.set_major_formatter(lambda value, _: _short(value, metric))
        for at, (time, place) in enumerate(zip(times, places, strict=True)):
            told = ", ".join(f"{name} {pages.amount(values[at], {'metric': metric})}" for name, values in shown)
            chart.tips.append((place, f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00") + f": {told}"))
    return chart.svg + _legend([name for name, _ in shown] if len(shown) > 1 else [])


def bars(names: Sequence[str], now: Any, before: Any | None, label: str) -> Markup:
    """Shares of a column's values, and hollow beside them those that they are compared with."""
    with _chart(label) as chart:
        places, shift = np.arange(len(names)), 0.2 * (before is not None)
        if before is not None:
            chart.axes.bar(places - shift, 100 * before, 0.36, fill=False, edgecolor=_COLOURS["muted"], linewidth=1.5)
        chart.axes.bar(places + shift, 100 * now, 0.76 - 2 * shift, color=_COLOURS["accent"])
        step = -(-len(names) // (8 if max(map(len, names)) < 7 or len(names) < 9 else 5))
        room = 60 * step // len(names)
        texts = [it if len(it := printable(name)) <= room else f"{it[: room - 1]}…" for name in names]
        chart.axes.set_xticks(places[::step], texts[::step])
        chart.axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}%")
        for at, name in enumerate(names):
            was = "" if before is None else f", before {pages.percent(before[at])}"
            chart.tips.append((at, f"{name}: {pages.percent(now[at])}{was}"))
    return chart.svg


def _legend(names: Sequence[str]) -> Markup:
    item = Markup('<li><i class="key" style="border-top: 3px {} var(--{})"></i>{}</li>')
    styles = zip(("solid", "dashed", "dotted", "double", "dashed", "dotted"), LINES, names, strict=False)
    return (
        Markup('<ul class="legend">{}</ul>').format(Markup().join(item.format(*it) for it in styles))
        if names
        else Markup()
    )


def _numbers(values: Sequence[Any]) -> Any:
    found = np.array([np.nan if it is None else float(it) for it in values])
    return np.where(np.abs(found) < 1e300, found, np.nan)


def _short(value: float, metric: str) -> str:
    if metric == "age_seconds" or abs(value) < 1e5:
        return pages.amount(float(f"{value:.6g}"), {"metric": metric})
    size, unit = next(
        (pair for pair in ((1e15, ""), (1e12, "T"), (1e9, "G"), (1e6, "M")) if abs(value) >= pair[0]), (1e3, "k")
    )
    return f"{value / size:.5g}{unit}" if unit else f"{value:.3g}"
