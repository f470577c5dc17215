"""A run's results for a terminal, for a notebook, and as Markdown or JUnit XML for a CI server."""

import re
from collections import Counter
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from fieldhealth.checks import Level, rank
from fieldhealth.core.text import counted, printable
from fieldhealth.results.display import COLOURS, group_text, heading, summary, without_mathjax
from fieldhealth.results.layout import sections
from fieldhealth.results.readings import STATUSES, Reading

if TYPE_CHECKING:
    from rich.console import RenderableType

TABLES_SHOWN = 25  # Of more tables, a terminal shows only those in which something is wrong.

_ICONS = {"error": "💥", "failed": "❌", "no_data": "⚠️", "learning": "⏳", "passed": "✅"}
_NOTEBOOK_COLOURS = {"error": "#b83dba", "failed": "#d93025", "no_data": "#b07500", "passed": "#1e8e3e"}
_JUNIT_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def terminal(readings: Sequence[Reading], last_line: str = "") -> "RenderableType":
    from rich.console import Group
    from rich.table import Column, Table
    from rich.text import Text

    parts: list[RenderableType] = []
    tables = {reading.table for reading in readings}
    shown = {reading.table for reading in readings if reading.status.min() < STATUSES.index("learning")}
    if len(tables) <= TABLES_SHOWN:
        shown = tables
    for title, lines in sections(reading for reading in readings if reading.table in shown).items():
        columns = Column(no_wrap=True), Column(max_width=40, overflow="fold"), Column(overflow="fold")
        table = Table(*columns, box=None, show_header=False, padding=(0, 0, 0, 2))
        for status, monitor, message in lines:
            table.add_row(Text(status, COLOURS[status]), Text(printable(monitor)), Text(printable(message)))
        parts += [Text(printable(title), "bold"), table, Text()]
    if others := len(tables - shown):
        parts.append(Text(f"Nothing is wrong in {counted(others, 'other table' if shown else 'table')}."))
    return Group(*parts, Text(last_line or summary(readings), "bold"))


def notebook(readings: Sequence[Reading], notes: Sequence[str]) -> str:
    left = 'style="text-align:left"'
    rows = []
    for title, lines in sections(readings).items():
        rows.append(f'<tr><th colspan="3" {left}>{escape(title)}</th></tr>')
        for line in lines:
            status = f'<b style="color:{_NOTEBOOK_COLOURS.get(line.status, "inherit")}">{line.status}</b>'
            cells = (status, f"<code>{escape(line.monitor)}</code>", escape(line.message))
            rows.append(f"<tr>{''.join(f'<td {left}>{cell}</td>' for cell in cells)}</tr>")
    footer = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return without_mathjax(f"<p><b>{summary(readings)}</b></p><table>{''.join(rows)}</table>{footer}")


def markdown(readings: Sequence[Reading]) -> str:
    text = [f"**{summary(readings)}**"]
    for title, lines in sections(readings).items():
        text += ["", f"### {_code_span(title)}", "", "| status | monitor | result |", "|---|---|---|"]
        for status, monitor, message in lines:
            text.append(f"| {_ICONS[status]} {status} | {_code_span(monitor)} | {_code_span(message)} |")
    return "\n".join(text)


def _code_span(text: str) -> str:
    """Only in a code span is text safe from becoming a link, a mention or markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return fence + padding + printable(text).replace("|", r"\|") + padding + fence


def junit(readings: Sequence[Reading], fail_on: Level) -> str:
    """Each result is a test case. One that neither passed nor fails the run is marked as skipped."""
    from xml.etree import ElementTree as xml

    root = xml.Element("testsuites", name="fieldhealth")
    suites, seen = {}, Counter[tuple[str, str]]()
    for reading in readings:
        if (title := heading(reading)) not in suites:
            suites[title] = xml.SubElement(root, "testsuite", name=_xml_text(title))
        for result, fails in zip(reading.results(), reading.fails, strict=True):
            measure = result.metric if result.test == "string_length" else ""
            if result.test == "watch":
                measure = result.column or ""
            name = " ".join(filter(None, (result.monitor, measure, group_text(result.group))))
            seen[title, name] += 1
            if result.test == "watch" and seen[title, name] > 1:  # A column may have two findings.
                name += f" ({seen[title, name]})"
            case = xml.SubElement(suites[title], "testcase", classname=_xml_text(result.table), name=_xml_text(name))
            if result.status != "passed":
                tag = "failure" if fails and rank(result.level) >= rank(fail_on) else "skipped"
                text = _xml_text(result.message)
                xml.SubElement(case, "error" if reading.problem else tag, message=text, type=result.status).text = text
    for suite in (root, *root):
        suite.attrib |= {name: str(len(suite.findall(f".//{tag}"))) for name, tag in _JUNIT_TOTALS.items()}
    del root.attrib["skipped"]  # Jenkins' schema allows it only on a single suite.
    xml.indent(root)
    return str(xml.tostring(root, "us-ascii", xml_declaration=True).decode())


def _xml_text(text: str) -> str:
    """Replace the characters that XML forbids."""
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(text))
