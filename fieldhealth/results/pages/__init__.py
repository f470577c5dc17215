"""HTML from templates, for the web page and for reports. Every value is escaped, and no chart needs a script."""

import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fieldhealth.core.errors import needs_extra
from fieldhealth.core.text import age_text, counted, printable
from fieldhealth.results import display
from fieldhealth.results.display import Row

if TYPE_CHECKING:
    from jinja2 import Environment
    from markupsafe import Markup

DAYS_IN_GRID = 14
STATIC = Path(__file__).with_name("static")
_ADDRESS = re.compile(r"""\b(https?://[^\s<>"']*[^\s<>"'.,;:!?)])""")  # Punctuation after it is not part of it.


def render(template: str, **values: Any) -> str:
    """Without `link`, which makes the server's URLs, the page is a single file that links to nothing."""
    return environment().get_template(template).render({"link": None, "notices": []} | values)


@cache
def environment() -> "Environment":
    with needs_extra("ui", "a web page or a report"):
        import jinja2

        from fieldhealth.results.pages import charts

    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters.update(count=counted, printable=printable, moment=moment, amount=amount, band=band)
    jinja.filters.update(group=display.group_text, value=display.value_text, percent=display.percent_text)
    jinja.filters.update(when=display.when_text, changes=display.changes_text, rows=display.rows_text)
    jinja.filters.update(monitor_status=display.monitor_status, headline=display.headline, since=display.since_text)
    jinja.filters.update(failing_windows=display.failing_windows_text, run_command=display.run_command, linked=linked)
    jinja.filters.update(event=display.event_text, resolution=display.resolution_text, how_much=how_much)
    jinja.filters.update(rough_percent=display.rough_percent)
    jinja.tests.update(called_normal=display.is_called_normal)
    jinja.globals.update(charts=charts, style=lambda: (STATIC / "style.css").read_text("utf-8"))
    return jinja


def moment(text: str, relative: bool = True) -> str:
    time = datetime.fromisoformat(text)
    if not relative:
        return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    seconds = (datetime.now(UTC) - time).total_seconds()
    if abs(seconds) < 60:
        return "now"
    span = age_text(abs(seconds)).split()[0]
    return f"{span} ago" if seconds > 0 else f"in {span}"


def linked(text: str) -> "Markup":
    """A user's text, escaped, with its http and https addresses as links."""
    from markupsafe import Markup

    link = Markup('<a href="{0}" rel="noopener noreferrer">{0}</a>')
    return Markup().join(link.format(part) if index % 2 else part for index, part in enumerate(_ADDRESS.split(text)))


def amount(value: Any, result: Row | None = None) -> str:
    """A number in the unit of the result's metric. The store gives an infinity as text."""
    if value is None or value != value:
        return "n/a"
    value = float(value) if isinstance(value, str) else value
    result = result or {}
    bounds = [bound for bound in (result.get("lower"), result.get("upper")) if bound != value]
    return display.number_text(value, result.get("metric") or "", bounds)


def band(result: Row) -> str:
    lower, upper = (amount(result[key], {"metric": result["metric"]}) for key in ("lower", "upper"))
    if result["lower"] is None:
        return "" if result["upper"] is None else f"at most {upper}"
    return f"at least {lower}" if result["upper"] is None else f"{lower} to {upper}"


def how_much(result: Row) -> str:
    """The size of a failure: its failing rows, or its value beside what was expected."""
    if result["failing"] is not None and result["rows"]:
        share = display.rough_percent(result["failing"], result["rows"])
        return f"{result['failing']:,} of {counted(result['rows'], 'row')} ({share})"
    if result["value"] is None:
        return ""
    expected = f" ({band(result)} expected)" if band(result) else ""
    return f"{result['metric'].removesuffix('_seconds').replace('_', ' ')} {amount(result['value'], result)}{expected}"
