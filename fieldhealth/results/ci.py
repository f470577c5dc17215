"""A run in the formats of CI servers."""

import re
from collections.abc import Sequence

from fieldhealth.checks import Level, rank
from fieldhealth.core.text import printable
from fieldhealth.results import display
from fieldhealth.results.readings import Reading

_MARKS = {"error": "💥", "failed": "❌", "no_data": "⚠️", "learning": "⏳", "passed": "✅"}


def junit(readings: Sequence[Reading], fail_on: Level) -> str:
    """What does not fail the run and did not pass either is skipped."""
    from xml.etree import ElementTree as xml

    root, suites = xml.Element("testsuites", name="fieldhealth"), {}
    for reading in readings:
        if (heading := display.heading(reading)) not in suites:
            suites[heading] = xml.SubElement(root, "testsuite", name=_legal(heading))
        for result, fails in zip(reading.results(), reading.fails, strict=True):
            measure = result.metric if result.test == "string_length" else ""
            name = " ".join(filter(None, (result.monitor, measure, display.group_text(result.group))))
            case = xml.SubElement(suites[heading], "testcase", classname=_legal(result.table), name=_legal(name))
            tag = "failure" if fails and rank(result.level) >= rank(fail_on) else "skipped"
            if result.status != "passed":
                text = _legal(result.message)
                xml.SubElement(case, "error" if reading.problem else tag, message=text, type=result.status).text = text
    for suite in (root, *root):
        totals = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
        suite.attrib |= {name: str(len(suite.findall(f".//{tag}"))) for name, tag in totals.items()}
    xml.indent(root)
    return str(xml.tostring(root, "us-ascii", xml_declaration=True).decode())


def _legal(text: str) -> str:
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(text))


def markdown(readings: Sequence[Reading]) -> str:
    parts = [f"**{display.summary(readings)}**"]
    for heading, lines in display.sections(readings).items():
        rows = (f"| {_MARKS[it.status]} {it.status} | {_code(it.monitor)} | {_code(it.message)} |" for it in lines)
        parts += [f"### {_code(heading)}", "\n".join(["| status | monitor | result |", "|---|---|---|", *rows])]
    return "\n\n".join(parts)


def _code(text: str) -> str:
    """Only in a code span is text safe from becoming a link, a mention or markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " * ("`" in text)
    return fence + pad + printable(text).replace("|", r"\|") + pad + fence
