from xml.etree import ElementTree

import polars as pl

import fieldhealth as fh

ODD = "]]><a href=x>|`@team\0\n\ufffe*é*"


def test_junit_has_a_case_for_each_result_and_fails_as_the_run_does(table, cli):
    monitors = [{"test": "null", "column": "x", "group_by": "g"}, {"test": "null", "column": "y"}]
    table.define(*monitors, {"test": "null", "column": "x", "level": "info"}).fill(g=[ODD, "b"], x=[None, 1])
    done = cli("run", "--format", "junit", "--fail-on", "warning")
    root = ElementTree.fromstring(done.stdout)
    assert done.exit_code == 2
    assert root.attrib.keys() == {"name", "tests", "failures", "errors"}  # Jenkins' schema has no skipped there.
    assert root[0].attrib == {"name": "t", "tests": "4", "failures": "1", "errors": "1", "skipped": "1"}
    assert root[0][0].get("name").startswith("null:x:by:g g=]]><a href=x>") and "1 of 1 row" in root[0][0][0].text


def test_neither_shows_a_row_value_in_an_error(table, cli):
    table.define({"test": "max", "column": "x", "max": 1}).fill(x=["private"])
    for format in ("junit", "markdown"):
        done = cli("run", "--format", format)
        assert "FH-CFG-013" in done.stdout and "private" not in done.stdout and "private" in done.stderr


def test_markdown_keeps_text_in_its_cell(table, cli):
    text = fh.scan(pl.DataFrame({"g": [ODD], "x": [None]}), fh.Null("x", group_by="g")).to_markdown()
    assert text.splitlines()[-1].startswith("| ❌ failed | `null:x:by:g` | `` g=]]><a href=x>\\|`@team\\x00\\n")
    table.define({"test": "null", "column": "x"}).fill(x=[1])
    assert cli("run", "--format", "markdown").stdout.startswith("**1 passed**\n\n### `t`\n\n| status |")
