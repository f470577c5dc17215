"""Codes, words for missing, thousands, absent headers and absent columns in CSV files and workbooks."""

import openpyxl
import pytest

import fieldhealth as fh


def values(source, *monitors, **options):
    return [result.value for result in fh.scan(source, monitors, **options)]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("250.1", "250.10"),
        ("1000", "1e3"),
        ("1500", "1.5e3"),
        ("49", "+49"),
        ("8.45", "008.45"),
        ("0.1", "0.10000000000000001"),
        ("0.1234567890123456789", "0.1234567890123456788"),
        ("9007199254740993", "9007199254740992"),
    ],
)
@pytest.mark.parametrize("third", ["7", "0.5"])
def test_different_codes_are_different_values(write, one, other, third):
    write("t.csv", f"code,n\n{one},1\n{other},2\n{third},3\n")
    write("known.csv", f"code\n{one}\n{third}\n")
    monitors = [fh.Unique("code"), fh.Cardinality("code", schedule="external"), fh.Values("code", [one, third])]
    monitors += [fh.Reference("code", to="known.code"), fh.Volume(min=0, group_by="code")]
    assert values("t.csv", *monitors, tables={"known": "known.csv"}) == [0, 3, 1, 1, 1, 1, 1]


def test_a_code_is_not_found_under_another_spelling(write):
    write("t.csv", "code\n250.10\n401.9\n")
    write("known.csv", "code\n250.1\n401.9\n")
    monitors = fh.Values("code", ["250.1", "401.9"]), fh.Reference("code", to="known.code")
    assert values("t.csv", *monitors, tables={"known": "known.csv"}) == [1, 1]


def test_numbers_with_uneven_decimals_stay_numbers(write):
    write("t.csv", "rate\n0.10\n0.5\n")
    assert values("t.csv", fh.Values("rate", [0.1, 0.5])) == [0]
    assert [it.group["rate"] for it in fh.scan("t.csv", fh.Volume(min=0, group_by="rate"))] == [0.1, 0.5]


def test_codes_are_numbers_to_sql_and_to_the_tests_of_numbers(write):
    write("t.csv", "x\n10.5\n10.50\n3\n")
    assert values("t.csv", fh.Unique("x"), fh.Average("x", min=0), fh.Volume(min=0, where="x > 10")) == [0, 8, 2]


@pytest.mark.parametrize(
    "content",
    [
        "price\n10.5\n10.50\n3\n",
        "Net Amount (EUR)\n10.5\n10.50\n3\n",
        "x\n10.5\n10.50\n-3\n",
        "x\n+5\n5\n-3\n",
        "x\n10,5\n10,50\n3\n",
        'x\n"1,200.5"\n1200.5\n3\n',
        "x\n7\n7.0\n3\n",
        "x\n7.5\n 7.5\n3\n",
    ],
)
def test_equal_amounts_are_one_value(write, content):
    write("t.csv", content)
    assert values("t.csv", fh.Cardinality(content.partition("\n")[0], schedule="external")) == [2]


def test_a_file_that_pandas_saved_has_the_same_numbers(write):
    write("a.csv", "x\n7\n7.5\n")
    write("b.csv", "x\n7.0\n7.5\n")
    assert values("*.csv", fh.Cardinality("x", schedule="external")) == [2]


def test_quoted_thousands_in_a_comma_separated_file(write):
    write("t.csv", 'area,part,sold\nnorth,7100,"18,240"\nisle,150,388\nsea,1,n/a\n')
    report = fh.scan("t.csv", fh.Max("sold", min=0))
    assert report.results[0].value == 18_240 and "as thousands" in report.notes[-1]


def test_another_column_can_show_that_a_quoted_comma_is_the_decimal_mark(write):
    write("t.csv", 'x,y\n"18,240","0,5"\n3,#DIV/0!\n')
    assert values("t.csv", fh.Max("x", min=0)) == [18.24]


@pytest.mark.parametrize(
    "word", ["n/a", "N/a", "na", "n.a.", "null", "Null", "None", "\\N", "<NA>", "#N/A", "#DIV/0!", "#value!", "#WERT!"]
)
def test_words_for_missing_among_numbers(write, word):
    write("t.csv", f"id,x\n1,10\n2,{word}\n3, {word} \n4,20\n5,#REF!\n")
    assert values("t.csv", fh.Null("x"), fh.Average("x", min=0)) == [3, 15]


def test_an_error_value_is_missing_among_text_too_but_a_word_is_not(write):
    write("t.csv", "name,allergy,ratio\n#N/A,none,#DIV/0!\nAl,nuts,#DIV/0!\n")
    assert values("t.csv", fh.Null("name"), fh.Null("allergy"), fh.Null("ratio")) == [1, 0, 2]


def save(write, name, lines):
    if name.endswith(".csv"):
        write(name, "\n".join(lines))
    else:
        book = openpyxl.Workbook()
        for line in lines:
            book.active.append(line.split(","))
        book.save(name)


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize(
    "lines",
    [
        ["7,Jane Roe,jane@example.com", "8,Bo,bo@example.com"],
        ["7,Jane Roe,jane@example.com"],
        ["Jane Roe,Lima", "Bo,Oslo"],
        ["Jane Roe,unknown", "Bo,3"],
        ["Jane Roe,2026", "Bo,2025"],
        ["Jane Roe,email", "Bo,phone"],
        ["1,Bo,phone", "2,Jane Roe,email", "3,Al,phone"],
        ["name Jane,x", "name Bo,y"],
    ],
)
def test_no_value_of_a_file_without_a_header_gets_out(table, write, cli, name, lines):
    save(write, name, lines)
    table.define({"test": "null", "column": "name"}, {"test": "null", "column": "email"}, source=name)
    for command in (["run"], ["run", "--format", "json"], ["validate"]):
        done = cli(*command)
        output = done.stdout + done.stderr
        assert "FH-CFG-012" in output and "header" in output and "jane" not in output.lower()
    assert b"Jane" not in table.store.path.read_bytes()


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_without_a_header_the_first_row_is_data(write, name):
    save(write, name, ["7,Jane Roe", "5,Bo"])
    report = fh.scan(name, [fh.Volume(min=0), fh.Max("column_1", min=0)])
    assert [it.value for it in report] == [2, 7] and "has no header" in report.notes[0]
    assert values(fh.Source(name, skip_rows=0), fh.Volume(min=0)) == [1]


@pytest.mark.parametrize("header", ["country,2025,2026", "0,1,2", "id,1.5,2.5", "city,1/22/20,1/23/20"])
def test_a_header_may_have_numbers(write, header):
    write("t.csv", f"{header}\n{'5' if header.startswith(('0', 'id')) else 'Oslo'},7,9\n")
    assert values("t.csv", fh.Volume(min=0)) == [1]


def test_a_mistyped_column_still_gets_a_hint(write):
    write("t.csv", "name,city\nAl,Oslo\n")
    assert 'Did you mean "city"?' in fh.scan("t.csv", fh.Null("ctiy")).results[0].message
    write("t.csv", "id,name,born\n1,Al,2001-02-03\n")
    assert "The columns are: id, name, born" in fh.scan("t.csv", fh.Null("x")).results[0].message


@pytest.mark.parametrize("rows", ["7,Jane Roe\n8,Bo\n", "A,Jane Roe\nB,Bo\n"])
def test_a_file_without_a_header_among_others_is_named(write, rows):
    write("a.csv", "id,name\n1,Al\n")
    write("b.csv", rows)
    [result] = fh.scan("*.csv", fh.Regex("name", "Al"))
    assert "b.csv seems to have no header" in result.message and "Jane" not in result.message


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_column_that_a_file_lacks_is_null_there(write, ending):
    save(write, f"a.{ending}", ["id,old", "1,5", "2,6"])
    save(write, f"b.{ending}", ["Coupon,ID", "x,3"])
    for monitor, value in [(fh.Null("coupon"), 2), (fh.Null("old"), 1), (fh.Max("id", min=0), 3)]:
        [result] = fh.scan(f"*.{ending}", monitor)
        assert (result.value, result.rows) == (value, 3)
