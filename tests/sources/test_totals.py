import csv
import gzip
import io
import random
from pathlib import Path

import openpyxl
import pytest

import fieldhealth as fh

ROWS = [["id", "city", "amount"], [1, "Oslo", 10.5], [2, "Bern", 20], [4, "Riga", 30]]
LABELS = [
    "Total",
    "GRAND TOTAL:",
    " Totals ",
    "Total (EUR)",
    "Summe",
    "Gesamtergebnis",
    "Total général",
    "Итого",
    "合計",
]


def save(name, rows):
    if name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(name)
    else:
        csv.writer(text := io.StringIO()).writerows(rows)
        data = text.getvalue().encode()
        Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


def row_count(source):
    return fh.scan(source, fh.Volume(min=0)).results[0].value


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.xlsx"])
@pytest.mark.parametrize(
    "ending",
    [
        *([[label, None, 60.5]] for label in LABELS),
        [[None, "Total", 60.5]],
        [["Total", 3, 60.5]],
        [[], [None, None, None], ["Total", None, 60.5], [], [None, None, None]],
    ],
)
def test_a_totals_row_is_left_out_whichever_columns_are_tested(name, ending):
    save(name, ROWS + ending)
    for monitor, value in [(fh.Max("amount", min=0), 30), (fh.Max("id", min=0), 4), (fh.Null("city"), 0)]:
        report = fh.scan(name, monitor)
        assert (report.results[0].value, report.results[0].rows) == (value, 3)
        assert f"data: left out the totals row of {name}" in report.notes


@pytest.mark.parametrize(
    ("parts", "total"),
    [
        (["1200.5", "1300"], "2,500.50"),
        (["1.200,50", "800,25"], "2.000,75"),
        (["700", "800"], "1,500"),
        (["$1,200.00", "($200.00)", "-$1.00"], "$999.00"),
        (["10,50 €", "1 000,00 €"], "1 010,50 €"),
        (["33.3%", "33.3%", "33.3%"], "100.0%"),
        (["0.1", "0.2"], "0.30000000000000004"),
        (["100.4", "200.3"], "301"),
        (["1234", "2345", "3456"], "7036"),
        (["10", "n/a", "", "-", "#DIV/0!", "20"], "30"),
        (["10"], "10"),
        ([], "0"),
    ],
)
def test_sums_may_be_formatted_and_rounded(parts, total):
    save("t.csv", [["item", "x"], *(["a", part] for part in parts), ["Total", total]])
    assert row_count("t.csv") == len(parts)


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize(
    "rows",
    [
        [["brand", "litres"], ["Shell", 10], ["Esso", 20], ["Total", 45]],
        [["brand", "litres"], ["Shell", 10], ["Esso", 20], ["Total", 31]],
        [["brand", "litres"], ["Shell", 10], ["Esso", 20], ["Aral", 30]],
        [["brand", "litres"], ["Shell", 10], ["Total", 10], ["Esso", 20]],
        [["brand", "litres", "pumps"], ["Shell", 10, 4], ["Esso", 20, 5], ["Total", 30, 6]],
        [["id", "brand"], [1, "Shell"], [2, "Esso"], [3, "Total"]],
        [["brand", "country"], ["Shell", "UK"], ["Esso", "US"], ["Total", "FR"]],
    ],
)
def test_any_other_last_row_is_a_row(name, rows):
    save(name, rows)
    assert row_count(name) == 3


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_each_file_of_a_folder_has_its_own_totals(ending):
    save(f"a.{ending}", [*ROWS, ["Total", None, 60.5]])
    save(f"b.{ending}", ROWS)
    save(f"c.{ending}", [*ROWS[:3], ["Total", None, 30.5]])
    assert row_count(f"*.{ending}") == 8


def test_a_sum_formula_with_no_saved_value_marks_a_totals_row():
    save("t.xlsx", [*ROWS, ["Total", None, "=SUM(C2:C4)"]])
    assert fh.scan("t.xlsx", fh.Average("amount", min=0)).results[0].value == pytest.approx(60.5 / 3)


def test_the_sum_of_unrounded_amounts_is_recognized():
    numbers = random.Random(1)
    for size in (2, 5, 50, 2_000):
        amounts = [numbers.uniform(-100, 1_000) for _ in range(size)]
        save("t.csv", [["item", "x"], *(["a", f"{it:.2f}"] for it in amounts), ["Total", f"{sum(amounts):,.2f}"]])
        assert row_count("t.csv") == size
