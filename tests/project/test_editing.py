import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fieldhealth as fh
from fieldhealth.project import document, editing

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


WORDS = st.sampled_from(["a", "b", "c d", "# e", "f, g", "7", ""])
TEXTS = st.lists(st.sampled_from(["a", " b", "# c", "", "d: e", "\tf"]), min_size=1, max_size=4).map("\n".join)
COMMENTED = """\
tables:
  t:
    source: t.parquet
    monitors:
    - allowed:  # 1
      # 2
      - a  # 3
      -
        # 4
        b
      - "# e"  # 5
      test: values
      description: |  # 6
        # Not a comment.

      column: s
      tags: [a,  # 7
             b]
      schedule:  # 8
        every: 1d  # 9
        at: "06:00"  # 10
      runbook: x  # 11
"""


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "allowed": st.lists(WORDS, min_size=1, max_size=4),
            "description": TEXTS,
            "runbook": TEXTS,
            "tags": st.lists(WORDS, max_size=2),
            "schedule": st.sampled_from(["daily", {"every": "6h"}, {"cron": "0 6 * * *"}, {"at": "07:00"}]),
        },
    )
)
def test_any_edit_of_blocks_gives_the_new_values_and_keeps_every_comment(changed):
    settings = {"test": "values", "column": "s"} | changed
    after = editing.edited(COMMENTED.encode(), FILE, "t", 0, settings)
    assert document.read(FILE, "", data=after).value["tables"]["t"]["monitors"] == [settings]
    assert sorted(map(int, re.findall(rb"# (\d+)", after))) == list(range(1, 12))
    assert b"Not a comment" not in after


def test_a_deleted_monitor_takes_only_its_own_lines():
    FILE.write_text(BLOCK.replace("    # after", "    - {test: schema}  # stays\n    # after"))
    fh.Project.load().workshop("t").delete("null:s")
    assert FILE.read_text().partition("monitors:\n")[2].startswith("    - {test: schema}  # stays\n    # after it\n")
