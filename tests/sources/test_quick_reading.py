"""Polars reads a text file only where it gives just what Python's own parsers give."""

import random
from pathlib import Path

import pytest

from fieldhealth.core.errors import ProblemError
from fieldhealth.sources import ReadRequest, Source
from fieldhealth.sources.formats.csv import CsvFile
from fieldhealth.sources.opening import read_files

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
        table = read_files("t", Source(name, **options), Path(), ReadRequest(columns))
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
        tune(text_block_bytes=rng.choice([20, 64, 200, 10_000]))
        columns = rng.choice([None, ["a"], ["b"], []])
        quick = outcome("t.csv", columns)
        with monkeypatch.context() as careful:
            careful.setattr(CsvFile, "_header_start", lambda *_: None)
            assert quick == outcome("t.csv", columns), data
    assert set(scans) == {True, False}


@pytest.mark.parametrize("rows", ["1,2,3,4\n5,6\n", "5,6\n1,2,3,4\n", "1,2,3,\n5,6\n", "1,2\r3,4\n"])
def test_ragged_rows_whose_delimiters_add_up_are_an_error(rows):
    Path("t.csv").write_bytes(("a,b,c\n" + "1,2,3\n" * 20_000 + rows + "1,2,3\n" * 20_000).encode())
    assert "line 20002 of t.csv has" in outcome("t.csv", ["a"])[0].message


@pytest.mark.parametrize("last", ["3", '"3"', ""])
def test_a_late_byte_in_an_unused_column_decides_the_encoding(last):
    Path("t.csv").write_bytes(("a,b,c\n" + f"1,x,{last}\n" * 20_000 + f"1,café,{last}\n").encode("cp1252"))
    assert "read as cp1252" in outcome("t.csv", ["a"])[1][0]
