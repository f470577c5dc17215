import os
from pathlib import Path

import pytest

import fieldhealth as fh

FILE = Path("fieldhealth.yaml")
NEW = {"test": "regex", "column": "s", "pattern": "\\d'", "where": "s != '${WORD}'"}
LINE = """{test: regex, column: s, pattern: '\\d''', where: "s != '${WORD}'"}"""
BLOCK = """\
# Über alles.
tables:
  t:
    monitors:
    - test: null   # the first
      # why five
      max: 5%  # agreed
      column: s
      min_rows: 2
      where: |
        s != '${WORD}'
    # after it
    source: t.parquet
"""


@pytest.fixture(autouse=True)
def data(table, monkeypatch):
    monkeypatch.setenv("WORD", "top-secret")
    table.fill(s=["a"])


def save(text, settings, replacing=None):
    FILE.write_bytes(text.encode())
    fh.Project.load().workshop("t").save(settings, replacing)
    return FILE.read_bytes().decode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (BLOCK, BLOCK.replace("    # after", f"    - {LINE}\n    # after")),
        (
            "\ufefftables:\r\n  t:\r\n    source: t.parquet\r\n    monitors:\r\n      - {test: schema} # x",
            f"\r\n      - {LINE}",
        ),
        ("tables:\n  t:\n    source: t.parquet\n    profile: {} # x", f"\n    monitors:\n      - {LINE}"),
        (
            "tables: {t: {source: t.parquet, monitors: [{test: schema}]}}",
            f"tables: {{t: {{source: t.parquet, monitors: [{{test: schema}}, {LINE}]}}}}",
        ),
    ],
)
def test_a_new_monitor_changes_no_other_byte(before, after):
    assert save(before, NEW) in (after, before + after)


def test_an_edit_keeps_the_comments_within_its_monitor():
    settings = {
        "test": "null",
        "column": "s",
        "where": "s != '${WORD}'\n",
        "auto": True,
        "schedule": {"every": "1d", "at": "06:00"},
    }
    expected = BLOCK.replace("max: 5%  ", "").replace("      min_rows: 2\n", "")
    added = '      auto: true\n      schedule: {every: 1d, at: "06:00"}\n    # after'
    assert save(BLOCK, settings, "null:s") == expected.replace("    # after", added)


def test_an_included_file_is_edited_through_its_link_and_keeps_its_mode(write):
    write("real.yaml", BLOCK), os.symlink("real.yaml", "more.yaml"), Path("real.yaml").chmod(0o640)  # noqa: PTH211
    assert save("include: more.yaml", NEW) == "include: more.yaml"
    assert LINE in Path("real.yaml").read_text() and Path("more.yaml").is_symlink()
    assert Path("real.yaml").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("text", "settings", "says"),
    [
        (BLOCK, {"test": "null", "column": "s"}, "two monitors have the name"),
        (BLOCK, {"test": "average", "column": "s", "min": 1}, "not numbers"),
        (BLOCK, NEW | {"where": "nope('${WORD}')"}, "nope"),
        ("tables:\n  t: &all {source: t.parquet, monitors: [{test: schema}]}\n  u: *all", NEW, "without changing more"),
    ],
)
def test_what_is_refused_leaves_the_file_as_it_was(text, settings, says):
    with pytest.raises(fh.ConfigError, match=says) as caught:
        save(text, settings)
    assert FILE.read_text() == text and "top-secret" not in str(caught.value)
    assert sorted(path.name for path in Path().iterdir()) == ["fieldhealth.yaml", "t.parquet"]
