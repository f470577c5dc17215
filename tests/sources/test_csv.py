import gzip
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest

import fieldhealth as fh


def scan(content, *monitors, name="t.csv", **options):
    data = content.encode() if isinstance(content, str) else content
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return fh.scan(name, monitors, **options)


def values(content, *monitors, **options):
    return [result.value for result in scan(content, *monitors, **options)]


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t[1].CSV"])
@pytest.mark.parametrize(
    "content",
    [
        "size,town\n2,Évora\n4.5,\n5.5,Porto\n",
        "\ufeffsize,town\r\n2,Évora\r\n4.5,\r\n5.5,Porto",
        '"Size"," town "\n"2","Évora"\n"4.5",""\n"5.5","Porto"\n',
        "\nsize,town\n2,Évora\n\n4.5,\n,\n 5.5 ,Porto\n\n",
        "size,town\r2,Évora\r4.5,\r5.5,Porto\r",
        "sep=;\nsize;town\n2;Évora\n4,5;\n5,5;Porto\n",
        "size, town\n2, Évora\n4.5, \n5.5, Porto\n",
        'size, town\n2, "Évora"\n4.5, ""\n5.5, Porto\n',
        "size|town\n2|Évora|\n4.5||\n5.5|Porto|\n",
        'Towns, by size\nExported:,"1 May"\n\nsize\ttown\n2\tÉvora\n4.5\t\n5.5\tPorto\n',
        "Towns,\nsize,town\n2,Évora\n4.5,\n5.5,Porto\n",
        *("size,town\n2,Évora\n4.5,\n5.5,Porto\n".encode(name) for name in ("cp1252", "utf-16", "utf-16-le", "utf-32")),
    ],
)
def test_ways_to_save_the_same_rows(content, name):
    report = scan(
        content, fh.Null("town", max=1), fh.Average("size", min=0), fh.Regex("town", "Évora|Porto"), name=name
    )
    assert [(result.value, result.rows) for result in report] == [(1, 3), (4, 3), (0, 3)]


def test_skipped_rows_are_counted():
    assert scan("a,b\n1,2\n\n,\n", fh.Null("a")).notes == ["data: skipped 2 empty rows in t.csv"]


def test_in_one_column_an_empty_line_between_values_is_a_null():
    [result] = scan("a\nx\n\ny\n\n", fh.Null("a"))
    assert (result.value, result.rows) == (1, 3)


def test_quoted_commas_and_newlines_and_a_leading_hash_are_data():
    assert values('a,b\n#1,"x,\n\ny"\n2,\n', fh.StringLength("b", min=0), fh.Null("b")) == [5, 5, 1]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 of t.csv has 3 fields, not 2"),
        ('a,b,c\n"1\n1",2,3\n4,5\n', "line 4 of t.csv has 2 fields, not 3"),
        pytest.param("a,b\n" + "1,2\n" * 200_000 + "1,2,3\n", "line 200002", id="late"),
        ('a,b\n1,"open\n2,3\n', "line 2 of t.csv has a stray quote"),
        ('a,b\n1,"say "hi" now"\n', "line 2 of t.csv has a stray quote"),
        ("a;b\n1;2\n3\n", "line 3 of t.csv has 1 field, not 2"),
        ("Report\n\na,b\n1,2\n3,4,5\n", "line 5 of t.csv has 3 fields"),
        ("a,b\n1,2\n3,4,\n5,6\n", "line 3 of t.csv has 3 fields"),
        ("a,b\n1,日本語のテキストです\n".encode("shift_jis") + b"2,\x81\x8d\n", "encoding"),
        ("a,a\n1,2\n", "could be any of several columns"),
        ("", "is empty"),
    ],
)
def test_a_file_that_would_be_misread_is_an_error(content, says):
    [result] = scan(content, fh.Null("a"))
    assert result.status == "error"
    assert says in result.message


def test_a_cut_off_archive_is_an_error():
    Path("t.csv.gz").write_bytes(gzip.compress("".join(f"{n},1\n" for n in range(50_000)).encode())[:-5_000])
    assert "cannot read t.csv.gz" in fh.scan("t.csv.gz", fh.Null("0")).results[0].message


def test_a_header_alone_is_no_data():
    assert {result.status for result in scan("a,b\n", fh.Null("a"), fh.Min("b", min=0, where="a > 1"))} == {"no_data"}


def test_text_tests_see_the_text_and_the_others_the_type():
    content = "zip,price\n00501,1.50\n501,1.5\n"
    monitors = fh.Regex("zip", r"\d{5}"), fh.Unique("zip"), fh.StringLength("price", min=0), fh.Unique("price")
    assert values(content, *monitors) == [1, 0, 3, 4, 1]
    assert scan(content, fh.Null("zip", group_by="price", where="price > 1")).results[0].group == {"price": 1.5}
    assert '"00501" has a leading zero' in scan(content, fh.Max("zip", min=0)).results[0].message


@pytest.mark.parametrize(
    ("last", "largest"),
    [
        ("7.25", 7.25),
        ("9007199254740993", 9007199254740993),
        ("18446744073709551615", 18446744073709551615),
        ("12345678901234567.89", Decimal("12345678901234567.89")),
        ("1.2000000000000002", 1.2000000000000002),
        ("1e3", 1000),
    ],
)
def test_the_whole_file_decides_a_columns_type(last, largest):
    assert values("x\n" + "1\n" * 20_000 + last, fh.Max("x", min=0)) == [largest]


@pytest.mark.parametrize("last", ["seven", "123456789012345678901234567890"])
def test_a_late_value_that_is_no_number_is_shown(last):
    assert last in scan("x\n" + "1\n" * 20_000 + last, fh.Max("x", min=0)).results[0].message


@pytest.mark.parametrize("word", ["NA", "N/A", "NULL", "NaN"])
@pytest.mark.parametrize("other", ["12", "2026-03-01"])
def test_a_word_among_numbers_or_dates_is_missing_in_every_column(word, other):
    report = scan(f"tag,untested\n{word},{other}\nx,{word}\n", fh.Null("tag"))
    assert (report.results[0].value, report.notes) == (1, [f"data: {word} in t.csv counts as missing"])


def test_elsewhere_the_word_is_text():
    assert values("country,size,note\nNA,1,NA\nDE,NULL,NA\n", fh.Null("country"), fh.Null("size"), fh.Null("note")) == [
        0,
        1,
        0,
    ]


def test_null_values_overrides_the_rule(write, table):
    write("t.csv", "country,size\nNA,1\n-,NA\n")
    table.define(
        {"test": "null", "column": "country"},
        {"test": "null", "column": "size"},
        source={"path": "t.csv", "null_values": ["-"]},
    )
    assert [result.value for result in table.run()] == [1, 0]


@pytest.mark.parametrize(
    "stamps",
    [
        ["2026-03-01", "2026-03-02"],
        ["2026-03-01 23:59:59.999", "2026-03-02"],
        ["2026-03-01T10:00", "2026-03-02T00:00:00"],
        ["2026-03-02T00:30:00+01:00", "2026-03-02 00:00Z"],
    ],
)
def test_iso_dates_and_times(stamps):
    monitor = fh.Max("x", min=0, timestamp="ts", schedule="daily")
    assert values(f"ts,x\n{stamps[0]},1\n{stamps[1]},2\n", monitor, at="2026-03-02") == [1]


@pytest.mark.parametrize("zone", ["", "Z", "+02:00"])
@pytest.mark.parametrize("usual", ["T10:00:00", " 10:00:00.250", "T10:00:00.000250", " 10:00"])
def test_a_late_timestamp_may_be_spelled_unlike_the_many_before_it(usual, zone):
    stamps = [f"2026-03-01{clock}{zone}" for clock in [usual] * 6_000 + ["T11:00:00.5", " 12:00:01", "T13:00"]]
    content = "ts\n" + "\n".join(stamps)
    moments = [datetime.fromisoformat(it if zone else f"{it}Z") for it in stamps[-4:]]
    micros = [round(moment.timestamp() * 1e6) for moment in moments]
    monitors = [fh.Volume(min=0, name=f"at {it}", where=f"epoch_us(ts) = {it}") for it in micros]
    assert values(content, *monitors) == [6_000, 1, 1, 1]
    [result] = scan(f"{content}\n2026-02-30{usual}{zone}", fh.Freshness("ts", max="1d"))
    assert "holds text" in result.message


@pytest.mark.parametrize("content", ['id,size"\n1,\n2,\n3,15"\n4,x\n', 'id,size"\n1,\n2,\n3,5" x\n4,"y"\n'])
def test_a_bare_quote_inside_a_value_is_data(content):
    [result] = scan(content, fh.Null('size"'))
    assert (result.value, result.rows) == (2, 4)


def test_a_far_timestamp_with_fine_digits_does_not_wrap():
    content = "ts\n2026-03-01 10:00:00.1234567\n9999-12-31 23:59:59.9999999\n"
    assert scan(content, fh.Null("ts", where="year(ts) = 9999")).results[0].rows == 1


@pytest.mark.parametrize("other", ["nan", "1e3", "0.5"])
def test_long_whole_numbers_stay_distinct_beside_floats(other):
    assert values(f"x\n9007199254740993\n9007199254740992\n{other}\n", fh.Unique("x")) == [0]


def test_a_float_written_with_17_digits_is_that_float_and_nan_alone_is_a_name():
    assert scan("x,who\n0.10000000000000001,Nan\n", fh.Max("x", max=0.1), fh.Null("who")).ok


@pytest.mark.parametrize(
    "texts", [["12E345", "13E999"], ["1e-400", "2e-400"], ["0.1234567890123456789", "0.1234567890123456788", "1e3"]]
)
def test_numbers_that_a_float_would_merge_stay_distinct(texts):
    assert values("\n".join(["x", *texts]), fh.Unique("x")) == [0]


def test_a_word_for_missing_may_follow_a_space():
    assert values("a, b\n1, 2\n2, NA\n", fh.Null("b"), fh.Max("b", min=0)) == [1, 2]


def test_an_empty_row_above_the_header_is_not_the_header():
    assert values(",\na,b\n1,\n", fh.Null("b")) == [1]


def read(content, monitor, **settings):
    Path("t.csv").write_bytes(content.encode(settings.get("encoding", "utf-8")))
    return fh.scan(fh.Source("t.csv", **settings), monitor, at="2026-04-04").results[0]


def test_what_was_assumed_is_said():
    notes = scan(("Report\na,b\n" + "1,2\n" * 20_000 + "1,é\n").encode("cp1252"), fh.Regex("b", "2|é")).notes
    assert "read as cp1252" in notes[0] and notes[1] == "data: skipped 1 line above the header of t.csv"


def test_a_title_is_found_without_a_column_to_go_by():
    assert values("Report,,\n,,\n\na,b,c\n1,2,3\n", fh.Volume(min=0)) == [1]


def test_options_take_the_place_of_guessing():
    content = "x~город\n1~2\nx~город\n1.200~Тверь\n"
    options = {"delimiter": "~", "encoding": "cp1251", "skip_rows": 2, "decimal": ","}
    assert read(content, fh.Max("x", min=0, where="город = 'Тверь'"), **options).value == 1200
    with pytest.raises(fh.ConfigError, match="unknown encoding"):
        fh.Source("t.csv", encoding="hex")


@pytest.mark.parametrize(
    ("content", "largest"),
    [
        ('x,y\n"1,200.5",a\n3,b', 1200.5),
        ('x,y\n"1,200,000",a\n" ",b', 1_200_000),
        ('x,y\n"12,34,567",a', 1_234_567),
        ('x,y\n"1,200",0.5', 1200),
        ("x,y\n1.200,a", 1.2),
        ("x;y\n1.200;0,5", 1200),
        ("x;y\n1,200;0,5", 1.2),
        ("x;y\n1.200;0.5", 1.2),
        ("x;y\n1.200,5;a", 1200.5),
        ("x;y\n1 200,5;a\n\N{MINUS SIGN}3;b", 1200.5),
        ("x;y\n1'200.5;a", 1200.5),
        ("x\n1,5\n2,25", 2.25),
    ],
)
def test_numbers_as_people_write_them(content, largest):
    assert values(content, fh.Max("x", min=0)) == [largest]


@pytest.mark.parametrize("content", ["x\ty\n1,200\ta\n3\tb", 'x,y,z\n"1,200","0,5",0.5', "x;y\n1.200;a", "x\n1,200"])
def test_a_number_that_nothing_settles_is_not_guessed(content):
    assert "decimal" in read(content, fh.Max("x", min=0)).message
    assert read(content, fh.Null("x")).status == "passed"
    assert {read(content, fh.Max("x", min=0), decimal=mark).value for mark in ".,"} & {1200} == {1200}


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        ("03/04/2026,\n13/03/2026,", {}),
        ("4/3/2026 1:05 PM,\n3/13/2026 12:00 AM,", {}),
        ("03.04.26,\n02.03.26,", {}),
        ('"April 3, 2026",\n"Mar 2, 2026",', {}),
        ("3-Apr-26,\n2-Mar-26,", {}),
        ("2026/04/03 10:00:00,\n2026/03/02,", {}),
        ("2026-04-03 10:00:00 UTC,\n2026-04-03 01:00:00 +0200,", {}),
        ("03/04/2026,31/01/2026\n02/03/2026,NA", {}),
        ("04/03/2026,\n03/02/2026,", {"date_format": "%m/%d/%Y"}),
        ("20260403,\n20260302,", {"date_format": "%Y%m%d"}),
    ],
)
def test_dates_as_people_write_them(rows, settings):
    assert read(f"day,other\n{rows}", fh.Volume(min=0, timestamp="day", lookback="1d"), **settings).value == 1


def test_a_date_that_nothing_settles_is_not_guessed_and_a_version_is_none():
    assert "date_format" in read("day\n03/04/2026", fh.Volume(min=0, timestamp="day", lookback="1d")).message
    assert values("v\n1.2.10\n01.2.10", fh.Unique("v")) == [0]


@pytest.mark.parametrize("rows", ['1.200\n1.300\n"1,200"', '"1,200"\n1.200\n1.300'])
def test_what_is_ambiguous_is_so_in_any_order(write, rows):
    write("t.csv", f"x\n{rows}\n")
    assert "two ways" in fh.scan("t.csv", fh.Max("x", max=5)).results[0].message
