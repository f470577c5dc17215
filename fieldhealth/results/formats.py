"""A run's results for a terminal, for a notebook, and as Markdown or JUnit XML for a CI server."""

import re
import shutil
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len

from fieldhealth.checks import Level, rank
from fieldhealth.core.text import counted, printable
from fieldhealth.results.display import COLOURS, group_text, heading, summary, without_mathjax
from fieldhealth.results.layout import Line, sections
from fieldhealth.results.readings import STATUSES, Reading

TABLES_SHOWN = 25  # Of more tables, a terminal shows only those in which something is wrong.
WIDEST_NAME = 40

_ICONS = {"error": "💥", "failed": "❌", "no_data": "⚠️", "learning": "⏳", "passed": "✅"}
_NOTEBOOK_COLOURS = {"error": "#b83dba", "failed": "#d93025", "no_data": "#b07500", "passed": "#1e8e3e"}
_JUNIT_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def _unstyled(text: str, **style: Any) -> str:
    return text


def terminal(readings: Sequence[Reading], last_line: str = "", style: Callable[..., str] = _unstyled) -> str:
    """`style` is called like `typer.style`. Rich's tables would take longer to import and to draw than a small run."""
    tables = {reading.table for reading in readings}
    shown = {reading.table for reading in readings if reading.status.min() < STATUSES.index("learning")}
    if len(tables) <= TABLES_SHOWN:
        shown = tables
    text, width = [], shutil.get_terminal_size().columns
    for title, lines in sections(reading for reading in readings if reading.table in shown).items():
        text += [style(printable(title), bold=True), *_aligned(lines, width, style), ""]
    if others := len(tables - shown):
        text.append(f"Nothing is wrong in {counted(others, 'other table' if shown else 'table')}.")
    return "\n".join([*text, style(last_line or summary(readings), bold=True)])


def _aligned(lines: Sequence[Line], width: int, style: Callable[..., str]) -> Iterator[str]:
    """Names and messages are wrapped to fit the width. If both are too long, each gets half of the room."""
    names, messages = [printable(line.monitor) for line in lines], [printable(line.message) for line in lines]
    status_width = max(len(line.status) for line in lines)
    room = max(width - status_width - 6, 20)
    for_names = max(room // 2, room - max(map(cell_len, messages)))
    name_width = min(max(map(cell_len, names)), WIDEST_NAME, for_names)
    for line, name, message in zip(lines, names, messages, strict=True):
        status = style(line.status.ljust(status_width), fg=COLOURS[line.status])
        for left, right in zip_longest(_wrapped(name, name_width), _wrapped(message, room - name_width), fillvalue=""):
            yield f"  {status}  {left}{' ' * (name_width - cell_len(left))}  {right}".rstrip()
            status = " " * status_width


def _wrapped(text: str, width: int) -> list[str]:
    """Some characters, such as Chinese ones, take two cells of a terminal."""
    characters, lines = width, [text]
    while characters and max(map(cell_len, lines), default=0) > width:
        lines, characters = textwrap.wrap(text, characters, break_on_hyphens=False), characters - 1
    return lines


def notebook(readings: Sequence[Reading], notes: Sequence[str]) -> str:
    from html import escape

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
