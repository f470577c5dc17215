"""The compare test, within each engine and between any two."""

import math
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import fieldhealth as fh
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects.base import Database
from tests import servers

# Where this table is, and where the other.
PLACES = [
    *("frame-parquet", "duckdb-duckdb", "sqlite-sqlite", "postgres-postgres", "spark-spark"),
    *("parquet-postgres", "duckdb-frame", "sqlite-parquet", "postgres-duckdb", "frame-spark"),
    *("mariadb-mariadb", "parquet-mariadb", "clickhouse-clickhouse", "clickhouse-parquet"),
    *("snowflake-snowflake", "parquet-snowflake"),
]


@pytest.fixture(params=PLACES)
def compare(request):
    """Put two tables in their places, and return the results of comparing them."""

    def place(where, data, name):
        frame = pl.DataFrame(data)
        if where == "frame":
            return frame
        if where == "parquet":
            frame.write_parquet(f"{name}.parquet", row_group_size=max(frame.height // 3, 2))
            return f"{name}.parquet"
        if where == "spark":
            return request.getfixturevalue("spark").frame(frame)
        own = {"duckdb": servers.to_duckdb_file, "sqlite": servers.to_sqlite}.get(where)
        return fh.Source(**(own or request.getfixturevalue(where).put)(frame, name))

    def call(ours, theirs, at=None, **options):
        here, there = request.param.split("-")
        monitor = fh.Compare("old", **{"key": "id"} | options)
        tables = {"old": place(there, theirs, "old")}
        return fh.scan(place(here, ours, "new"), monitor, table="new", tables=tables, at=at).results

    call.places = request.param
    return call


@pytest.fixture
def fetched(monkeypatch):
    """The number of rows that each statement of a comparison has returned."""
    sizes, frame = [], Database.frame
    monkeypatch.setattr(Database, "frame", lambda *given: (rows := frame(*given), sizes.append(rows.height))[0])
    return sizes


def counts(results):
    assert all(result.status != "error" for result in results), results[0].message
    return tuple(result.value for result in results)


def test_it_counts_missing_extra_and_changed_rows(compare):
    ours = {"id": [1, 2, 4, 5], "amount": [10.0, 21.0, 40.0, math.nan], "only_here": [1] * 4}
    results = compare(ours, {"ID": [1, 2, 3, 5, 6], "amount": [10, 20, 30, None, 60]})
    assert [(result.metric, result.status, result.message) for result in results] == [
        ("missing", "failed", "2 keys of old are not here; none allowed"),
        ("extra", "failed", "1 of 4 rows has no row of its own in old; none allowed"),
        ("changed", "failed", "1 of 4 rows differs from old in amount (1); none allowed"),
    ]


def oracle(ours, theirs):
    missing = extra = changed = 0
    for key in {row[:2] for row in ours + theirs}:
        here, there = (Counter(row for row in rows if row[:2] == key) for rows in (ours, theirs))
        missing += max(there.total() - here.total(), 0) if None in key else not here
        extra += max(here.total() - there.total(), 0)
        changed += min(here.total(), there.total()) - (here & there).total()
    return missing, extra, changed


ROW = st.tuples(
    st.sampled_from([None, -1, 2, 3, 2**62]),
    st.sampled_from([None, "", "é", "É ", "~"]),
    st.sampled_from([None, 0.0, -0.0, 0.1, 1e-9, math.inf]),
    st.sampled_from([None, "", "a|", "1:a"]),
)
SCHEMA = {"id": pl.Int64, "part": pl.String, "x": pl.Float64, "note": pl.String}


def test_repeated_null_and_composite_keys_against_plain_python(compare, tune):
    @settings(max_examples=4 if "spark" in compare.places else 15, phases=[Phase.generate])
    @given(st.lists(ROW, min_size=3, max_size=12), st.lists(ROW, max_size=4), st.lists(ROW, max_size=4), st.booleans())
    def each(shared, ours, theirs, is_tiny):
        tune(first_key_ranges=2 if is_tiny else 64, fetched_rows=5 if is_tiny else 99, listed_keys=1 if is_tiny else 99)
        tune(batch_rows=4 if is_tiny else 99)
        ours, theirs = shared + ours + shared[:1], theirs + shared[::-1]
        frames = (pl.DataFrame(rows, SCHEMA, orient="row") for rows in (ours, theirs))
        if "mariadb" in compare.places:  # It has no infinity.
            frames = (frame.with_columns(pl.col("x").replace(math.inf, 1e308)) for frame in frames)
        assert counts(compare(*frames, key=["id", "part"])) == oracle(ours, theirs)

    each()


BERLIN = ZoneInfo("Europe/Berlin")
ID = UUID("0b6e4a52-7c1d-4f0e-9a3b-5d2c8e1f6a70")
# In each pair of columns, the first values mean the same and the second do not.
TYPES = {
    "decimal and float": ([Decimal("1.10"), Decimal("2.50")], [1.1, 2.51]),
    "two scales": ([Decimal("100.00"), Decimal("0.10")], [Decimal("100.0000"), Decimal("0.1001")]),
    "decimal and integer": ([Decimal("70.0"), Decimal("7.5")], [70, 7]),
    "rounded id": ([10**15, 2**53 + 1], [1e15, float(2**53)]),
    "text and integer": (["70.0", "007"], [70, 7]),
    "text and float": (["1.10", "n/a"], [1.1, 2.0]),
    "text and Boolean": (["True", "no"], [True, False]),
    "Boolean and integer": ([True, False], [1, 2]),
    "case": (["a", "b"], ["a", "B"]),
    "empty text": (["a", ""], ["a", None]),
    "date and time": ([date(2026, 3, 1), date(2026, 3, 2)], [datetime(2026, 3, 1), datetime(2026, 3, 2, 0, 0, 1)]),
    "zone and none": (
        [datetime(2026, 7, 1, 12), datetime(2026, 1, 1, 12)],
        [datetime(2026, 7, 1, 10, tzinfo=UTC), datetime(2026, 1, 1, 12, tzinfo=UTC)],
    ),
    "two zones": (
        [datetime(2026, 7, 1, 12, tzinfo=BERLIN), datetime(2026, 1, 1, 12, tzinfo=BERLIN)],
        [datetime(2026, 7, 1, 10, tzinfo=UTC), datetime(2026, 1, 1, 12, tzinfo=UTC)],
    ),
    "text and time": (
        ["2026-07-01T12:00:00+02:00", "soon"],
        [datetime(2026, 7, day, 10, tzinfo=UTC) for day in (1, 2)],
    ),
    "bytes and uuid": ([ID.bytes, b"a"], [str(ID), "a"]),
    "short float": (pl.Series([0.1, 123456789.0], dtype=pl.Float32), [0.1, 123456789.0]),
    "no value": (pl.Series([None, None]), [None, 1]),
}


def can_hold(compare, name):
    lacking = {"short float": ["sqlite", "snowflake"], "date and time": ["clickhouse"], "zone and none": ["clickhouse"]}
    lacking["bytes and uuid"] = ["clickhouse"]
    return not any(place in compare.places for place in lacking.get(name, ()))


def test_values_compare_by_meaning(compare):
    types = {name: both for name, both in TYPES.items() if can_hold(compare, name)}
    ours, theirs = ({"id": [1, 2]} | {name: both[side] for name, both in types.items()} for side in (0, 1))
    for one, other in ((ours, theirs), (theirs, ours)):
        *_, changed = results = compare(one, other, timezone="Europe/Berlin")
        assert counts(results) == (0, 0, 1), changed.message
        assert f"and {len(types) - 5} more" in changed.message


@pytest.mark.parametrize("name", [name for name in TYPES if name != "no value"])
def test_keys_compare_by_meaning(compare, tune, name):
    if "spark" in compare.places or not can_hold(compare, name):
        pytest.skip("Spark would take minutes, and the others lack the type.")
    tune(fetched_rows=1)  # Each range is fetched by itself, so equal keys must fall in the same one.
    ours, theirs = ({"id": keys, "x": [1, 2]} for keys in TYPES[name])
    assert counts(compare(ours, theirs, timezone="Europe/Berlin")) == (1, 1, 0)


@pytest.mark.parametrize(("tolerance", "changed"), [(0, 5), (0.01, 3), ("1%", 2)])
def test_a_tolerance_is_absolute_or_a_share_of_the_other_value(compare, tolerance, changed):
    ours = {"id": [1, 2, 3, 4, 5], "x": [10.01, 99.0, 101.01, 5.0001, None]}
    theirs = {"id": [1, 2, 3, 4, 5], "x": [10.0, 100.0, 100.0, 5.0, 0.0]}
    assert counts(compare(ours, theirs, tolerance=tolerance)) == (0, 0, changed)


def test_a_tolerance_does_not_round_long_integers(compare):
    assert counts(compare({"id": [1], "x": [2**60]}, {"id": [1], "x": [2**60 + 2]}, tolerance=1)) == (0, 0, 1)


def test_columns_may_be_chosen_ignored_and_renamed(compare):
    ours = {"id": [1], "total": [5], "_etl_at": [1], "note": ["a"]}
    theirs = {"no": [1], "amount": [6], "_etl_at": [2], "note": ["b"]}
    renamed = {"id": "no", "total": "amount"}
    assert "in total (1), note (1);" in compare(ours, theirs, renamed=renamed, ignore="_etl_*")[2].message
    assert "in total (1);" in compare(ours, theirs, renamed=renamed, columns=["total"])[2].message


def test_each_side_has_its_window_and_filter(compare):
    days = [date(2026, 3, 1), date(2026, 3, 2), date(2026, 3, 2)]
    ours, theirs = {"id": [1, 3, 4], "ts": days}, {"id": [2, 3, 5], "made": days}
    window = {"timestamp": "ts", "to_timestamp": "made", "schedule": "daily", "at": "2026-03-03"}
    assert counts(compare(ours, theirs, **window)) == (1, 1, 0)
    assert counts(compare(ours, theirs, **window, where="id < 4")) == (0, 0, 0)
    assert counts(compare(ours, theirs, **window, to_where="id < 4")) == (0, 1, 0)


def test_an_empty_copy_fails_and_two_empty_tables_have_no_data(compare):
    full = pl.DataFrame({"id": [1, 2], "x": ["a", "b"]})
    assert counts(compare(full.clear(), full, max="50%")) == (100, 0, 0)
    assert counts(compare(full, full.clear())) == (0, 2, 0)
    assert {result.status for result in compare(full.clear(), full.clear())} == {"no_data"}


def test_without_a_key_it_compares_counts_and_sums(compare):
    ours = {"n": [1, 2], "x": [0.1, 0.2], "note": ["a", "b"]}
    theirs = {"n": [1, 2, 4], "x": [Decimal("0.3"), None, None], "note": ["c"] * 3}
    assert [result.message for result in compare(ours, theirs, key=None)] == [
        "1 row fewer than old (2 here, 3 there); none allowed",
        "0 rows more than old (2 here, 3 there); none allowed",
        "1 of 2 sums differs from old: n is 3 here and 7 there; none allowed",
    ]


def test_few_rows_leave_a_database(compare, fetched):
    start = datetime(2026, 1, 1, tzinfo=UTC)
    theirs = pl.DataFrame({"n": range(20_000)}).select(
        id=pl.format("é-{}", "n"),
        price=(pl.col("n") / 100).cast(pl.Decimal(10, 2)),
        share=pl.col("n") / 8,
        paid=pl.col("n") % 2 == 0,
        at=start + pl.duration(minutes="n"),
        day=(start + pl.duration(minutes="n")).dt.date(),
    )
    ours = theirs.with_columns(share=pl.when(pl.col("id") == "é-7").then(-1).otherwise("share"))[1:]
    assert counts(compare(ours, theirs)) == (1, 0, 1)
    here, there = compare.places.split("-")
    assert fetched == [1] if here == there else sum(fetched) < 2 * 1_100


def test_noise_within_the_tolerance_and_local_times_fetch_no_rows(compare, fetched):
    times = [datetime(2026, 3, 28, tzinfo=UTC) + timedelta(hours=n) for n in range(50)]
    theirs = {"id": range(50), "x": [Decimal(n) / 4 for n in range(50)], "at": times}
    local = [at.astimezone(BERLIN).replace(tzinfo=None) if can_hold(compare, "zone and none") else at for at in times]
    ours = {"id": range(50), "x": [n / 4 - 1e-9 for n in range(50)], "at": local}
    assert counts(compare(ours, theirs, tolerance=0.01, timezone="Europe/Berlin")) == (0, 0, 0)
    assert fetched in ([], [1], [50], [50, 50])
    assert len(fetched) <= sum(place not in ("frame", "parquet") for place in compare.places.split("-"))


def test_files_have_times_of_day_nanoseconds_and_nested_values():
    ours = pl.DataFrame({"id": [1, 2], "t": [time(9), time(9, 0, 0, 500_000)], "tags": [[1], [2]]})
    theirs = pl.DataFrame({"id": [1, 2], "t": ["09:00:00.000", "09:00:00.5"], "tags": [[1], [3]]})
    ours = ours.with_columns(at=pl.Series([1_000, 1_001]).cast(pl.Datetime("ns")), kind=pl.lit("a", pl.Categorical))
    theirs = theirs.with_columns(
        pl.col("tags").cast(pl.List(pl.Int8)), at=pl.lit(1).cast(pl.Datetime), kind=pl.lit("a")
    )
    *_, changed = fh.scan(ours, fh.Compare("old", key="id"), tables={"old": theirs})
    assert changed.message == "1 of 2 rows differs from old in tags (1), at (1); none allowed"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"to": "olde"}, 'no table "olde"'),
        ({"to": "old", "key": "n"}, 'no column "n" in old'),
        ({"to": "old", "key": "id"}, '"x" cannot be compared: it is integer in data and date in old'),
        ({"to": "old", "columns": "x"}, "not numbers"),
        ({"to": "old", "timestamp": "ts", "schedule": "daily"}, "give this monitor to_timestamp"),
    ],
)
def test_what_cannot_be_compared_is_named_and_stops_nothing_else(options, words):
    ours = pl.DataFrame({"id": [1], "n": [1], "x": [1], "ts": [date(2026, 1, 1)]})
    theirs = pl.DataFrame({"id": [1], "x": [date(2026, 1, 1)]})
    error, other = fh.scan(ours, [fh.Compare(**options), fh.Null("x")], tables={"old": theirs})
    assert (error.status, other.status) == ("error", "passed") and words in error.message


@pytest.fixture
def migration(table, put, write):
    """The daily table t in a database, and the table raw in a text file."""

    def define(ours, theirs):
        write("raw.csv", theirs)
        table.others["raw"] = {"source": "raw.csv", "timestamp": "made"}
        return table.define(
            {"test": "compare", "to": "raw"}, source=put(ours), key="id", timestamp="ts", schedule="daily"
        )

    return define


@pytest.mark.not_on("spark")
def test_an_incident_has_the_rows_of_both_sides_until_it_is_repaired(migration, cli):
    day = date(2026, 3, 1)
    raw = "id,made,amount,note\n1,2026-03-01,10.50,a\n2,2026-03-01,20,b\n3,2026-03-01,30,c\n9,2026-03-02,90,d\n"
    ours = {"id": [1, 2, 4], "ts": [day] * 3, "amount": [10.5, 21.0, 40.0], "note": ["a", "b", "x"]}
    table = migration(ours, raw)
    assert not fh.Project.load().validate()
    assert {result.incident for result in table.run("2026-03-02")} == {1}
    assert table.store.incident(1)["samples"] == [
        {"difference": "changed", "changed_columns": "amount", "id": 2, "t.amount": 21, "raw.amount": 20},
        {"difference": "extra", "changed_columns": None, "id": 4, "t.amount": 40, "raw.amount": None},
        {"difference": "missing", "changed_columns": None, "id": 3, "t.amount": None, "raw.amount": 30},
    ]
    cli("incidents", "rows", "1", "--out", "out.csv")
    assert Path("out.csv").read_text().splitlines() == [
        "difference,changed_columns,id,t.amount,raw.amount,t.note,raw.note",
        "changed,amount,2,21.0,20.0,b,b",
        "missing,,3,,30.0,,c",
        "extra,,4,40.0,,x,",
    ]
    assert "amount differs in 1 row: the largest difference is 1." in fh.Project.load().explain(1)["text"]
    ours = {"id": [1, 2, 3, 9], "ts": [day] * 3 + [date(2026, 3, 2)], "amount": [10.5, 20, 30, 90], "note": [*"abcd"]}
    assert migration(ours, raw).run("2026-03-03").exit_code == 0
    assert table.store.incident(1)["resolution"] == "recovered"


def test_explain_says_what_the_changes_have_in_common(table):
    times = [datetime(2026, 3, 1, hour) for hour in (9, 10, 11)]
    old = {"id": [1, 2, 3], "cents": [1.5, 2.0, 3.0], "at": times, "name": ["abc", "de", "f"], "note": [""] * 3}
    pl.DataFrame(old).write_parquet("old.parquet")
    table.others["old"] = {"source": "old.parquet"}
    table.define({"test": "compare", "to": "old", "key": "id"})
    table.fill(
        id=[1, 2, 3],
        cents=[150, 200, 300],
        at=[at + timedelta(hours=2) for at in times],
        name=["ab", "de", "f"],
        note=[None] * 3,
    )
    table.run()
    assert fh.Project.load().explain(1)["text"] == (
        "3 rows changed. cents differs in 3 rows: it is always 100 times as large here. "
        "at differs in 3 rows: it is always 2h later here. name differs in 1 row: it is cut short here. "
        "note differs in 3 rows: it is null here and empty text on the other side."
    )


@pytest.mark.parametrize("places", ["files", "one database", "raw in a database"])
@pytest.mark.not_on("spark")
def test_custom_sql_takes_one_window_of_both_sides_of_an_except(table, put, cli, places):
    def source(data, name, in_database):
        return (
            put(data, name)
            if in_database
            else (pl.DataFrame(data).write_parquet(f"{name}.parquet") or f"{name}.parquet")
        )

    days = [date(2026, 3, 1)] * 3 + [date(2026, 3, 2)] * 3
    raw = source({"id": range(6), "ts": days}, "raw", places != "files")
    own = source({"id": [0, 1, 2, 3], "ts": days[:4]}, "t", places == "one database")
    table.others["raw"] = {"source": raw, "timestamp": "ts"}
    queries = {
        "lost": "WITH mine AS (SELECT * FROM t) SELECT * FROM raw EXCEPT SELECT * FROM mine",
        "unknown": "SELECT id - 3 AS id FROM t EXCEPT SELECT id FROM raw",  # A table to look values up in stays whole.
    }
    monitors = [{"test": "custom_sql", "name": name, "sql": sql} for name, sql in queries.items()]
    report = table.define(*monitors, source=own, timestamp="ts", schedule="daily", key="id").run("2026-03-03")
    assert [result.value for result in report] == [2, 0]
    assert report.results[0].message == "the query returns 2 rows beside the table's 1; none allowed"
    assert sorted(row["id"] for row in table.store.incident(1)["samples"]) == [4, 5]
    cli("incidents", "rows", "1", "--out", "lost.parquet")
    assert pl.read_parquet("lost.parquet").sort("id").rows() == [(4, days[4]), (5, days[5])]


@pytest.mark.not_on("spark", "sqlite")
def test_a_csv_file_has_no_empty_text_and_its_own_spelling(put, write):
    write("new.csv", 'id,zip,note,price\n1,01234,"",1.50\n2,1234,x,2.00\n')
    theirs = {"id": [1, 2], "zip": ["01234", "01234"], "note": ["", "x"], "price": [Decimal("1.5"), Decimal(2)]}
    *_, changed = fh.scan("new.csv", fh.Compare("old", key="id"), tables={"old": fh.Source(**put(theirs, "old"))})
    assert changed.message == "1 of 2 rows differs from old in zip (1); none allowed"


def test_files_by_date_are_compared_day_by_day_and_learn_a_bound(table, write):
    for day in range(1, 21):
        for name, rows in (("old", 100), ("new", 100 - (30 if day == 20 else 1))):
            write(f"{name}/2026-03-{day:02}.csv", "id\n" + "".join(f"{n}\n" for n in range(rows)))
    table.others["old"] = {"source": "old/{date}.csv"}
    table.define({"test": "compare", "to": "old", "auto": True}, source="new/{date}.csv", schedule="daily", key="id")
    assert next((result.status, result.value) for result in table.run("2026-03-20")) == ("passed", 1)
    assert next((result.status, result.value) for result in table.run("2026-03-21")) == ("failed", 30)


def test_two_relations_of_one_connection_take_one_query(fetched):
    with duckdb.connect(config=sandbox.OFFLINE) as connection:
        new, old = (connection.sql(f"SELECT range AS id, range % {n} AS x FROM range(9)") for n in (8, 9))
        assert counts(fh.scan(new, fh.Compare("old", key="id"), tables={"old": old})) == (0, 0, 1)
    assert fetched == [1]


@pytest.mark.not_on("spark", "snowflake")
@pytest.mark.parametrize("width", [290, 310])
def test_hundreds_of_columns(put, width):
    ours = {"id": [1, 2]} | {f"c{n}": ["a", "b"] for n in range(width)}
    tables = {"old": fh.Source(**put(ours | {"c7": ["a", "c"]}, "old"))}
    assert counts(fh.scan(fh.Source(**put(ours)), fh.Compare("old", key="id", tolerance=1), tables=tables)) == (0, 0, 1)


@pytest.mark.not_on("clickhouse")
@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
@pytest.mark.parametrize("is_local", [False, True])
def test_each_table_keeps_its_times_in_its_own_zone(table, put, zone, is_local, fetched):
    moments = [datetime(2026, 10, 25, tzinfo=UTC) + timedelta(hours=n) for n in range(4)]  # Berlin repeats an hour.
    old = {"id": range(4), "at": [at.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for at in moments]}
    pl.DataFrame(old).write_parquet("old.parquet")
    table.others["old"] = {"source": "old.parquet" if is_local else put(old, "old"), "timezone": zone}
    new = put({"id": range(4), "at": [datetime(2026, 10, 25, hour) for hour in (2, 2, 3, 3)]})
    table.define({"test": "compare", "to": "old"}, source=new, key="id", timezone="Europe/Berlin", samples=0)
    assert counts(table.run().results) == (0, 0, 1)
    assert sum(fetched) <= (5 if is_local else 4)  # One row of each side is fetched.
