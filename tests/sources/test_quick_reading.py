"""Polars reads a text file only where it gives just what Python's own parsers give."""

import json
import random
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.core.errors import ProblemError
from fieldhealth.sources import ReadRequest, Source
from fieldhealth.sources.formats.csv import CsvFile
from fieldhealth.sources.opening import read_files
from fieldhealth.sources.text import json_lines

CELLS = ["1", "22", "3.5", "007", "x", "Évora", "NA", " ", "2026-03-01", "9" * 25, "long " * 14]
QUOTED = ['""', '"a"', '"a,b"', '"a\nb"', '"a\r\n\r\nb"', '"a\rb"', '"say ""hi"""', '""""', '","', '"1"']
DAMAGE = [
    b",",
    b",",
    b'"',
    b'""',
    b"\n",
    b"\r",
    b"\r\n",
    b"\xe9",
    b" ",
    b"\n,,\n",
    b'\n"",,""\n',
    b"\nTotal,1,1\n",
    b"",
]


def outcome(name, columns, **options):
    """All that a scan can learn from the file."""
    try:
        table = read_files("t", Source(name, **options), Path(), ReadRequest(columns, json_fields=columns is None))
    except ProblemError as error:
        return error.problems
    rows = table.frame.lazy().collect()
    return table.names, table.notes, table.codes, table.nested, table.ambiguous, rows.schema, repr(rows.rows())


def damaged(rng, data, pieces):
    for _ in range(rng.choice([0, 0, 1, 1, 2, 3])):
        at = rng.randrange(len(data) + 1)
        data = data[:at] + rng.choice(pieces) + data[at + rng.randrange(2) :]
    return data


def random_csv(rng):
    names = ["a", "b", "c"][: rng.choice([1, 2, 3, 3, 3])]
    cells = rng.sample(CELLS, 3) + rng.choice([[], [], [""], QUOTED])
    rows = [names] + [rng.choices(cells, k=len(names)) for _ in range(rng.randrange(30))]
    end = rng.choice(["\n", "\r\n"])
    above = rng.choice(["", "", "", "\ufeff", f'A "title{end}{end}', f"\ufeffÉté{end}"])
    return damaged(rng, (above + end.join(map(",".join, rows)) + end * rng.randrange(3)).encode(), DAMAGE)


@pytest.mark.parametrize("seed", range(4))
def test_both_ways_to_read_a_csv_file_agree(seed, tune, monkeypatch):
    rng, scans, scan = random.Random(seed), [], CsvFile._scan
    monkeypatch.setattr("fieldhealth.sources.formats.csv._SAMPLE_BYTES", 1)  # Only the proof may refuse a file.
    monkeypatch.setattr(CsvFile, "_scan", lambda file, has_quotes: scans.append(has_quotes) or scan(file, has_quotes))
    for _ in range(100):
        Path("t.csv").write_bytes(data := random_csv(rng))
        tune(text_block_bytes=rng.choice([20, 64, 200, 10_000]), batch_rows=rng.choice([8, 1_000]))
        columns = rng.choice([None, ["a"], ["b"], []])
        quick = outcome("t.csv", columns)
        with monkeypatch.context() as careful:
            careful.setattr(CsvFile, "_header_start", lambda *_: None)
            tune(batch_rows=1_000)
            assert quick == outcome("t.csv", columns), data
    assert set(scans) == {True, False}


@pytest.mark.parametrize("rows", ["1,2,3,4\n5,6\n", "5,6\n1,2,3,4\n", "1,2,3,\n5,6\n", "1,2\r3,4\n"])
def test_ragged_rows_whose_delimiters_add_up_are_an_error(rows, tune):
    tune(text_block_bytes=50_000)
    Path("t.csv").write_bytes(("a,b,c\n" + "1,2,3\n" * 20_000 + rows + "1,2,3\n" * 20_000).encode())
    assert "line 20002 of t.csv has" in outcome("t.csv", ["a"])[0].message


@pytest.mark.parametrize("last", ["3", '"3"', ""])
def test_a_late_byte_in_an_unused_column_decides_the_encoding(last, tune):
    tune(text_block_bytes=50_000)
    Path("t.csv").write_bytes(("a,b,c\n" + f"1,x,{last}\n" * 20_000 + f"1,café,{last}\n").encode("cp1252"))
    assert "read as cp1252" in outcome("t.csv", ["a"])[1][0]


JSON_VALUES = [
    ["1", "0", "-12", "null", "999999999999999999"],
    ["1.5", "2", "-0.0", "250.10", "1e-07", "12E3", "0.30000000000000004", "null"],
    ['"x"', '""', '"Évora"', r'"\u00e9\n\"\\"', r'"\ud83d\ude00"', r'"\u0000"', r'", \"a\": 2.5"', "null"],
    ['"null"', '" x "', '"}"', '"a, b"', '":"', '""', "null"] * 3 + ['","', '"x, "', r'"x,\"b\":"'],
    ['"2026-03-01"', '"2026-03-02"'],
    ["true", "false", "null"],
    ['{"a": 2.5, "z": [1, {}]}', '{"a": {"y": "]}"}}', "[]", '[{"a": 1}]', "null"],
    ["null"],
]
ODD_VALUES = ["-0", "NaN", "1e999", "9007199254740993", "9" * 25, "0.10000000000000001", "0.1234567890123456789"]
ODD_VALUES += [
    r'"\ud83d"',
    '"007"',
    "1",
    "1.5",
    '"x"',
    "true",
    "{}",
    '1, "a": 2',
    '1, "new": 2',
    "[1 2]",
    "[1,]",
    "[01]",
]
ODD_VALUES += ['{"a"}', "[1}", "[[[[[[[[1]]]]]]]]", "[truefalse]", "{1: 2}", '{"a": 1,}']
JSON_DAMAGE = [b",", b'"', b"\n", b"\r", b"{", b"}", b"[", b"]", b"\\", b"\xe9", b" ", b"\t", b"0", b"-", b"\n1\n", b""]
JSON_COLUMNS = [None, ["a"], ["a"], ["a", "b"], ["A", "é"], ["a", "b.a", "b.a.y"]]


def random_json(rng):
    kinds, (comma, colon) = rng.choices(JSON_VALUES, k=3), rng.choice([(",", ":"), (", ", ": ")])
    keys, odd = [json.dumps(key, ensure_ascii=rng.random() < 0.5) for key in "abé"], rng.choice([0, 0.01, 0.05])
    values = ([rng.choice(ODD_VALUES if rng.random() < odd else kind) for kind in kinds] for _ in range(40))
    kept = rng.choice([0.9, 0.99, 1])
    members = ([key + colon + it for key, it in zip(keys, row, strict=True) if rng.random() < kept] for row in values)
    records, end = [f"{{{comma.join(own)}}}" for own in members], rng.choice(["\n", "\r\n"])
    items = f"[{rng.choice([',', f',{end}']).join(records)}]"
    text = rng.choice([end.join(records) + end] * 5 + [items, f'{{"n": [1], "rows": {items}, "next": 12.5}}'])
    data = text.encode(rng.choice(["utf-8"] * 10 + ["utf-8-sig", "utf-16"]))
    return damaged(rng, data, JSON_DAMAGE) if rng.random() < 0.3 else data


@pytest.mark.parametrize("seed", range(4))
def test_json_in_small_blocks_agrees_with_json_that_python_parses_whole(seed, tune, monkeypatch):
    rng, ways = random.Random(seed), set()
    for way in (json_lines._split, json_lines._parsed):
        noted = partial(lambda way, *given: ways.add((way, (rows := way(*given)) is None)) or rows, way)
        monkeypatch.setattr(json_lines, way.__name__, noted)
    for _ in range(40):
        Path("t.json").write_bytes(data := random_json(rng))
        columns, options = rng.choice(JSON_COLUMNS), rng.choice([{}, {}, {"text": ["a"]}])
        tune(json_block_bytes=1 << 20, json_memory_bytes=1 << 20, json_batch_bytes=200)
        whole = outcome("t.json", columns, **options)
        tune(json_block_bytes=rng.choice([64, 200, 500, 1_000]), json_memory_bytes=rng.choice([700, 1 << 20]))
        assert outcome("t.json", columns, **options) == whole, data
    assert len(ways) == 4  # Each of Polars' two ways took some blocks, and refused some.


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": "), (",", ": "), (" , ", " : ")])
@pytest.mark.parametrize("text", ["null", "", " x ", "}", "a, b", ",", "x, ", 'x,"z":', '"', "\\", "é\n", None])
def test_json_lines_that_are_split_keep_each_value(text, separators, tune):
    tune(json_block_bytes=2_000)
    records = [{"a": "x", "n": 1, "on": True, "f": 1.5, "z": "y"}, dict.fromkeys(["a", "n", "on", "f", "z"])] * 30
    records += [{"a": text, "n": -7, "on": False, "f": 2e-07, "z": text}]
    Path("t.jsonl").write_text("".join(f"{json.dumps(record, separators=separators)}\n" for record in records))
    rows = read_files("t", Source("t.jsonl"), Path(), ReadRequest(None)).frame.select("^c.*$").rows()
    assert rows == [tuple(record.values()) for record in records]


@pytest.mark.parametrize("late", ["2026-03-02T10:00:00", "2026-03-02", "2026-03-02T10:00:00.000000001", "soon", "7"])
@pytest.mark.parametrize("usual", ["2026-03-01T10:00:00", "2026-03-01T10:00:00Z", "2026-03-01", "word", "12"])
def test_json_in_temporary_files_is_typed_by_all_its_values(usual, late, tune):
    pl.DataFrame({"v": [usual] * 400 + [None] * 800 + [late] * 400}).write_ndjson("t.jsonl")
    in_memory = outcome("t.jsonl", ["v"])
    tune(json_memory_bytes=20_000, json_batch_bytes=5_000)
    assert isinstance(read_files("t", Source("t.jsonl"), Path(), ReadRequest(["v"])).frame, pl.LazyFrame)
    assert outcome("t.jsonl", ["v"]) == in_memory


@pytest.mark.parametrize("source", ["days/1.jsonl", "days"])
def test_json_in_temporary_files_serves_every_kind_of_monitor(source, tune, write):
    for day in (1, 2):
        rows = ({"id": n % 900, "at": f"2026-03-0{day}", "a": {"x": n / 4}, "s": f"s{n % 3}"} for n in range(1_000))
        write(f"days/{day}.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    monitors = [fh.Unique("id"), fh.Average("a.x", min=0, where="s = 's1'"), fh.Volume(min=0, group_by="s")]
    monitors += [fh.Max("id", min=0, timestamp="at", schedule="daily"), fh.Schema({"a.x": "float"}), fh.Unique("a")]
    monitors += [fh.CustomSql("SELECT id FROM data WHERE id < 5")]

    def results():
        good, bad = fh.split("days/1.jsonl", monitors[:1])
        return [(it.status, it.value) for it in fh.scan(source, monitors, at="2026-03-02")], good.rows(), bad.rows()

    in_memory = results()
    tune(json_memory_bytes=20_000, json_batch_bytes=5_000)
    assert results() == in_memory and "error" not in dict(in_memory[0])


LONG_COLUMNS = [
    ["12", "-3", "0", "+7", "007", "9" * 19, "NaN", "NULL ", "#DIV/0!"],
    ["1.5", "-0.25", "0.30000000000000004", "0.10000000000000001", "1e999", "1.00000000000000001e5", "9" * 17],
    ["2026-03-01", "2026-03-02", "2026-03-01 10:00", "2026-02-30", "N/A"],
    ["2026-03-01T10:00:00+01:00", "2026-03-01T10:00:00.5Z", "2026-03-01 10:00 UTC", "2026-03-01T10:00:00"],
    ["13/03/2026", "01/02/2026", "01/02/2026 10:00", "02/13/2026"],
]


@pytest.mark.parametrize("values", LONG_COLUMNS)
def test_a_column_that_is_typed_in_pieces_is_typed_as_a_whole(values, tune):
    for late in values:
        column = [values[0]] * 110 + [""] * 100 + [values[1], late] * 10
        Path("t.csv").write_text("id,v\n" + "".join(f"1,{value}\n" for value in column))
        tune(batch_rows=1_000)
        whole = outcome("t.csv", ["v"])
        tune(batch_rows=50)
        assert outcome("t.csv", ["v"]) == whole, late
