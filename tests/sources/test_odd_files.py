"""However odd a CSV or JSON file is, it gives an answer or an error that names the cause."""

import json
import os
from pathlib import Path
from random import Random

import pytest

import fieldhealth as fh
from fieldhealth.sources.text.json_lines import RegularLines
from tests.mutations import TEXTS, misspelled, mutated

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "30")) * 5
LAYOUTS = [
    'Report,,\n\n,Sales,\na,b,c\nx,1,"1,200.5"\ny,2,3\nTotal,3,"$1,203.50"\n',
    "sep=;\na;b;c\n;kg;EUR\n01.02.2026;1.200,5;NA\n13.02.2026;(3);1\nSumme;1.197,5;1\n",
    "1\t2026-03-01 10:00\tx@example.org\n2\t3/13/26 1:05 PM\t#N/A\n",
    "a|b\n2026-03-01T10:00:00+01:00|1e3|\n2026-03-01T10:00:00Z|1 200|\n",
    "a, b\n13 Mar 2026, 1234\n",
    "a\n1\n\n2\nTotal\n",
]
RECORDS = [{"a": 1.5, "b": {"x": [1, {"y": "2026-03-01"}], "z": "1,200"}}, {"a": 2, "b": None, "c": "01/02/2026"}]
PIECES = [*(text for text in TEXTS if len(text) < 400), *',;\t|"\n\r \ufeff\x85', "Total", "1,200", "1.200", "1e400"]
OPTIONS = [{}, {}, {"skip_rows": 1}, {"decimal": ","}, {"date_format": "%d.%m.%Y"}, {"text": "a"}, {"null_values": "-"}]
MONITORS = [
    [fh.Schema(["a"]), fh.Volume(min=0)],
    [fh.Unique("a"), fh.Average("b", min=0), fh.Null("c", group_by="a")],
    [fh.Max("a", min=0), fh.Freshness("a", max="1d"), fh.Null("b.z")],
]


@pytest.mark.parametrize("name", ["t.csv", "t.json"])
def test_a_changed_file_never_fails_inside_a_library(name):
    for seed in range(ROUNDS):
        chance = Random(seed)
        text = chance.choice(LAYOUTS) if name == "t.csv" else json.dumps(mutated(RECORDS, chance))
        for _ in range(chance.randint(0, 4 if name == "t.csv" else 1)):
            text = misspelled(text, chance, PIECES)
        Path(name).write_bytes(text.encode(chance.choice(["utf-8", "utf-8", "utf-16", "cp1252"]), "replace"))
        report = fh.scan(fh.Source(name, **chance.choice(OPTIONS)), chance.choice(MONITORS))
        assert not any("cannot read" in result.message for result in report if result.status == "error"), text


@pytest.mark.parametrize("exponent", ["99", "-99", "999", "999999999", "-999999999", "9" * 30])
def test_a_json_number_with_a_huge_exponent_is_not_spelled_out(exponent, write, capfd):
    literals = [f"1.0000000000000000001e{exponent}", f"2e{exponent}", f"0e{exponent}", "0.0"]
    write("t.jsonl", "".join(f'{{"a": {it}, "b": [{it}]}}\n' for it in literals))
    report = fh.scan("t.jsonl", [fh.Unique("a"), fh.Unique("b"), fh.StringLength("a", max=1_100)])
    assert [result.value for result in report][:2] == [1, 1] and report.results[-1].status == "passed"
    assert "panicked" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("t.jsonl", '{}\n{"a": ' + "[" * 100_000 + "]" * 100_000 + "}", "levels deep"),
        ("t.jsonl", '{"a": ' + "9" * 5_000 + "}", "more than 4,300 digits"),
        ("t.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(20_000)), "more than 10,000 columns"),
        ("t.csv", "a" + "," * 20_000 + "\n", "more than 10,000 columns"),
    ],
    ids=["deep", "long number", "many keys", "many fields"],
)
def test_a_file_past_a_limit_is_refused(name, content, says, write):
    write(name, content)
    assert says in fh.scan(name, fh.Schema(["a"])).results[0].message


def test_one_of_very_many_columns_can_be_tested(write):
    write("t.jsonl", "".join(f'{{"a": {n}, "k{n}": 1}}\n' for n in range(20_000)))
    assert fh.scan("t.jsonl", fh.Max("a", min=0)).results[0].value == 19_999


@pytest.mark.parametrize(("keys", "value", "is_matched"), [(30, 1, True), (190, 1, False), (20, [1], False)])
def test_json_lines_that_would_need_a_huge_pattern_are_left_to_python(keys, value, is_matched):
    record, lines = {f"k{n}": value for n in range(keys)}, RegularLines(lambda key: False)
    lines.learn([record])
    assert (lines.read(f"{json.dumps(record)}\n".encode()) is not None) == is_matched


def test_dates_that_are_listed_as_text_still_have_an_age(write):
    write("t.csv", "a,b\n2026-03-01,1\n")
    assert (
        fh.scan(fh.Source("t.csv", text="a"), fh.Freshness("a", max="2d"), at="2026-03-02").results[0].value == 86_400
    )
