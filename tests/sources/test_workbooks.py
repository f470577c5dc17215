import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlwt

import fieldhealth as fh

DATA = [[1, 10, 20, 3, 4], [2, 30, None, 5, 6]]


def save(rows, merges=(), formats=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for merge in merges:
        book.active.merge_cells(merge)
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    book.save("t.xlsx")


def edit(old, new, member="xl/worksheets/sheet1.xml"):
    """Change the saved XML, to get what other programs write."""
    with zipfile.ZipFile("t.xlsx") as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    members[member] = members[member].replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
    assert old in members[member]
    members[member] = members[member].replace(old, new)
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def result(monitor, name="t.xlsx"):
    return fh.scan(name, monitor).results[0]


@pytest.mark.parametrize(
    ("header", "merges"),
    [
        ([["id", "Sales", None, "Costs"], [None, "Q1", "Q2", "Q1", "rest"]], ["A1:A2", "B1:C1", "D1:E1"]),
        ([["id", "Sales", None, "Costs"], [None, "Q1", "Q2", "Q1", "rest"]], []),
        ([[None, "Sales", None, "Costs"], ["id", "Q1", "Q2", "Q1", "rest"]], ["B1:C1", "D1:E1"]),
        ([["Report"], [None, "Sales", None, "Costs"], ["id", "Q1", "Q2", "Q1", "rest"]], ["A1:E1", "B2:C2", "D2:E2"]),
    ],
)
def test_a_header_of_two_rows(header, merges):
    save(header + DATA, merges)
    for monitor, value in [
        (fh.Volume(min=0), 2),
        (fh.Null("id"), 0),
        (fh.Null("Q2"), 1),
        (fh.Null("Sales Q2"), 1),
        (fh.Max("Sales Q1", min=0), 30),
        (fh.Max("Costs Q1", min=0), 5),
    ]:
        assert (result(monitor).value, result(monitor).rows) == (value, 2)
    assert "data: read 2 rows of t.xlsx as its header" in fh.scan("t.xlsx", fh.Null("id")).notes
    assert "Sales Q1, Q2, Costs Q1" in result(fh.Null("Q1")).message


def test_a_header_of_three_rows_with_years():
    header = [["id", "Europe"], [None, "Sales", None, "Costs"], [None, 2025, 2026, 2025, 2026]]
    save(header + DATA, ["A1:A3", "B1:E1", "B2:C2", "D2:E2"])
    found = result(fh.Max("Europe Costs 2026", min=0))
    assert (found.value, found.rows) == (6, 2)


def test_merges_show_a_header_of_two_rows_above_text():
    save(
        [["Name", None, "Address"], ["first", "last", "city", "street"], ["Al", "Lee", "Oslo", "Main"]],
        ["A1:B1", "C1:D1"],
    )
    assert result(fh.Volume(min=0)).value == 1


def test_a_label_over_two_columns_of_data_is_a_header_of_one_row():
    save([["code", "name", None, "age"], ["a", "Al", "Lee", "n/a"], ["b", "Bo", "Roe", 3]], ["B1:C1"])
    assert result(fh.Null("name")).rows == 2


def test_a_header_of_two_rows_in_a_csv_file(write):
    write("t.csv", "id,Sales,\n,Q1,Q2\n1,10,20\n2,30,\n")
    assert [(it.value, it.rows) for it in fh.scan("t.csv", [fh.Null("id"), fh.Null("Q2")])] == [(0, 2), (1, 2)]


@pytest.mark.parametrize("units", [[None, "EUR"], [None, "thousands", "tonnes"]])
def test_a_row_of_units_is_part_of_the_header(units):
    save([["id", "amount", "weight"], units, [1, 10, 5], [2, 20, 6]])
    assert (result(fh.Max("amount", min=0)).value, result(fh.Volume(min=0)).value) == (20, 2)


@pytest.mark.parametrize(
    ("first", "merges"), [([None, "twelve"], []), (["a", "pending", "ask Al"], []), (["a", 1], ["C1:C3"])]
)
def test_an_odd_first_row_is_no_part_of_the_header(first, merges):
    save([["code", "amount"], first, ["b", 10], ["c", 20]], merges)
    assert result(fh.Volume(min=0)).value == 3


def test_a_cell_merged_over_rows_is_the_value_of_each():
    save([["region", "x"], ["North", 1], [None, 2], ["South", 3], [None, 4]], ["A2:A3"])
    assert result(fh.Null("region")).value == 1


@pytest.mark.parametrize("saved", ["<v></v>", "<v/>", "", "<v>0</v>"])
def test_a_formula_with_no_saved_value_is_an_error_of_its_column_alone(saved):
    save([["a", "b"], [1, 5], [2, "=A3*2"], [None, "=A4*2"]])
    edit("<v></v>", saved)
    broken, sound = fh.scan("t.xlsx", [fh.Null("b", max=5), fh.Max("a", min=0)])
    assert broken.status == "error" and "formula in row 3, column 2 of t.xlsx has no saved value" in broken.message
    assert (sound.value, sound.rows) == (2, 3)


def test_the_rows_are_counted_when_the_first_column_is_formulas():
    save([["a", "b"], ["=B2", 1], ["=B3", 2]])
    assert result(fh.Volume(min=0)).value == 2


def test_a_saved_value_is_read_even_if_it_is_zero_or_empty():
    save([["a", "b", "c"], [1, "=A2-1", '=""']])
    edit("<f>A2-1</f><v></v>", "<f>A2-1</f><v>0</v>")
    edit('<c r="C2"', '<c r="C2" t="str"')
    edit('fullCalcOnLoad="1"', "", "xl/workbook.xml")
    assert [it.value for it in fh.scan("t.xlsx", [fh.Max("b", min=0), fh.Null("c")])] == [0, 1]


@pytest.mark.parametrize(
    ("number", "number_format", "shown"),
    [
        (2134, "00000", "02134"),
        (123456, "00000", "123456"),
        (21341234, "00000\\-0000", "02134-1234"),
        (2134, "[<=99999]00000;00000-0000", "02134"),
        (21341234, "[<=99999]00000;00000-0000", "02134-1234"),
        (171234, '"0"#', "0171234"),
        (12, '"ID-"0000', "ID-0012"),
        (8.4, "000.00", "008.40"),
        (8.45, "000", "8.45"),
        (2134, "#,##0.00", "2134"),
        (2134, "0", "2134"),
    ],
)
def test_a_format_that_pads_zeros_gives_the_text_that_is_shown(number, number_format, shown):
    save([["Title"], [], ["id", "zip"], [1, number]], formats={"B4": number_format})
    assert result(fh.Regex("zip", shown)).status == "passed"


def test_padded_numbers_are_codes_but_still_have_a_maximum():
    save([["zip"], [2134], [2134], [10001]], formats={"A2": "00000", "A4": "00000"})
    monitors = [fh.Unique("zip"), fh.Values("zip", ["02134", "10001"]), fh.Max("zip", min=0)]
    assert [it.value for it in fh.scan("t.xlsx", monitors)] == [0, 1, 10001]


def test_formats_and_merges_in_an_xls_workbook():
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    sheet.write_merge(0, 1, 0, 0, "zip")
    sheet.write_merge(0, 1, 1, 1, "note")
    sheet.write(0, 2, "Sales")
    sheet.write(1, 2, "Q1")
    sheet.write(2, 0, 2134, xlwt.easyxf(num_format_str="00000"))
    book.save("t.xls")
    assert [(it.value, it.rows) for it in fh.scan("t.xls", [fh.Regex("zip", "02134"), fh.Null("Q1")])] == [
        (0, 1),
        (1, 1),
    ]


def test_formats_formulas_and_merges_in_an_ods_workbook():
    def cell(attributes, text=""):
        return f"<table:table-cell {attributes}>{text and f'<text:p>{text}</text:p>'}</table:table-cell>"

    text, covered = 'office:value-type="string"', "<table:covered-table-cell/>"
    rows = [
        cell(f'{text} table:number-rows-spanned="2"', "zip") + cell(text, "Sales"),
        covered + cell(text, "Q1"),
        cell('office:value-type="float" office:value="2134"', "02134") + cell('table:formula="of:=[.A3]"'),
    ]
    spaces = " ".join(
        f'xmlns:{it}="urn:oasis:names:tc:opendocument:xmlns:{it}:1.0"' for it in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(Path("t.ods"), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    padded, formula = fh.scan("t.ods", [fh.Regex("zip", "02134"), fh.Null("Q1")])
    assert (padded.value, padded.rows) == (0, 1)
    assert "has no saved value" in formula.message
