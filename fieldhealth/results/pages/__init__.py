"""HTML from templates, for the web page and for reports. Every value is escaped, and no chart needs a script."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fieldhealth.core.errors import needs_extra
from fieldhealth.core.text import age_text, counted, format_number, printable
from fieldhealth.core.windows import Window
from fieldhealth.results.display import changes_text, group_text, rows_text, value_text, when_text

if TYPE_CHECKING:
    from jinja2 import Environment

STATIC = Path(__file__).with_name("static")
Row = Mapping[str, Any]


def render(template: str, **values: Any) -> str:
    return environment().get_template(template).render(values)


@cache
def environment() -> "Environment":
    with needs_extra("ui", "a web page or a report"):
        import jinja2

        from fieldhealth.results.pages import charts

    found = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters |= {"count": counted, "group": group_text, "value": value_text, "printable": printable}
    found.filters |= {"when": when_text, "moment": moment, "amount": amount, "band": band, "percent": percent}
    found.filters |= {"changes": changes_text, "rows": rows_text}
    found.globals |= {"charts": charts, "style": lambda: (STATIC / "style.css").read_text("utf-8")}
    return found


def moment(text: str, relative: bool = True) -> str:
    time = datetime.fromisoformat(text)
    seconds = (datetime.now(UTC) - time).total_seconds()
    if not relative:
        return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    span = age_text(abs(seconds)).split()[0]
    return "now" if abs(seconds) < 60 else f"{span} ago" if seconds > 0 else f"in {span}"


def amount(value: Any, row: Row | None = None) -> str:
    """A number in the unit of a result's metric, and never rounded onto one of its bounds."""
    if value is None or value != value:
        return "n/a"
    value, row = float(value) if isinstance(value, str) else value, row or {}
    if row.get("metric") == "age_seconds" and math.isfinite(value):
        return age_text(value)
    edges = [it for key in ("lower", "upper") if (it := row.get(key)) not in (None, value)]
    return format_number(value, edges) + "%" * str(row.get("metric")).endswith("_percent")


def band(row: Row) -> str:
    lower, upper = (
        None if row[key] is None else amount(row[key], {"metric": row["metric"]}) for key in ("lower", "upper")
    )
    return (
        f"{lower} to {upper}"
        if lower and upper
        else f"at least {lower}"
        if lower
        else f"at most {upper}"
        if upper
        else ""
    )


def percent(share: float) -> str:
    return f"{format_number(100 * share, (0, 100), decimals=1)}%"
