"""Each feature by hand: a function of a lazy frame of orders, and the same in DuckDB's SQL."""

from datetime import datetime

import polars as pl
from plain import PATTERNS, by_hand, statement

DAY, NEXT_DAY = datetime(2026, 2, 14), datetime(2026, 2, 15)
MISSED_FROM = datetime(2026, 3, 2)  # The last 30 days.
STORES = 990  # The stores that exist.
LEARNED = ["null:email", "average:amount", "volume:None"]
SLICES = ["region", "store_id", "status", "city", "quantity"]
NUMERIC, TEXT = ["customer_id", "store_id", "amount", "quantity"], ["region", "status", "city"]
_BAD_EMAIL = ~pl.col("email").str.contains(PATTERNS["email:email"])
_BAD_EMAIL_SQL = "NOT regexp_matches(email, '{}')".format(PATTERNS["email:email"].replace("'", "''"))
_BY_DAY = "(SELECT *, CAST(created_at AS DATE) AS day FROM orders {})"


def numbers(*names: str, by: str | None = None) -> tuple:
    given = [list(names)] if names else []
    return (lambda table: by_hand(table, by, *given)), statement("duckdb", by, *given)


def _too_dear(name: str) -> tuple:
    count = (pl.col("amount") > 100 * pl.col("quantity")).sum().alias(name)
    query = f'SELECT count(*) AS "{name}" FROM orders WHERE amount > 100 * quantity'
    return (lambda table: table.select(count).collect()), query


def _by_day(table: pl.LazyFrame) -> pl.LazyFrame:
    return table.with_columns(day=pl.col("created_at").dt.date())


def _bands(table: pl.LazyFrame) -> pl.DataFrame:
    """Three standard deviations around the last four weeks."""
    past = pl.exclude("day").shift()
    lower, upper = (past.rolling_mean(28) + side * past.rolling_std(28) for side in (-3, 3))
    return by_hand(_by_day(table), "day", LEARNED).sort("day").select(pl.exclude("day").is_between(lower, upper))


def _split(table: pl.LazyFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    rules = {"null:city": pl.col("city").is_null(), "email:email": _BAD_EMAIL.fill_null(False)}
    rules["unique:order_id"] = ~pl.col("order_id").is_first_distinct()
    marked, any_rule = table.collect().with_columns(**rules), pl.any_horizontal(*rules)
    names = pl.concat_list(pl.when(name).then(pl.lit(name)) for name in rules).list.drop_nulls()
    return marked.filter(~any_rule).drop(*rules), marked.filter(any_rule).with_columns(broke=names).drop(*rules)


def _explain(table: pl.LazyFrame) -> list[pl.DataFrame]:
    """The failure rate by each value of each column of few values."""
    marked = table.select(*SLICES, bad=_BAD_EMAIL).collect().lazy()
    return pl.collect_all(marked.group_by(name).agg(pl.mean("bad"), pl.len()).top_k(3, by="bad") for name in SLICES)


def _profile(table: pl.LazyFrame) -> list[pl.DataFrame]:
    rows, number, length = table.select(*NUMERIC, *TEXT).collect().lazy(), pl.col(NUMERIC), pl.col(TEXT).str.len_chars()
    wanted = [pl.all().null_count(), pl.all().n_unique(), number.mean(), number.std(), (number == 0).sum()]
    wanted += [length.min(), length.max(), length.mean(), number.sort().gather_every(1_000).implode()]
    common = (rows.group_by(name).len().top_k(100, by="len") for name in [*TEXT, *NUMERIC] if name != "amount")
    return pl.collect_all([rows.select(it.name.suffix(str(at)) for at, it in enumerate(wanted)), *common])


def _drift(table: pl.LazyFrame) -> pl.DataFrame:
    """The widest gap between the distributions of a day and of the day before."""
    days = _by_day(table).filter(pl.col("created_at").is_between(datetime(2026, 2, 13), NEXT_DAY, "left"))
    new = pl.col("day") == DAY.date()
    gaps = days.sort("amount").select(gap=new.cum_sum() / new.sum() - (~new).cum_sum() / (~new).sum())
    return gaps.select(pl.col("gap").abs().max()).collect()


_PERCENTILES = [step / 1_000 for step in range(1, 1_001)]
BASELINES = {
    "null": numbers("null:email"),
    "unique, numbers": numbers("unique:order_id"),
    "unique, text": numbers("unique:order_uuid"),
    "email": numbers("email:email"),
    "uuid": numbers("uuid:order_uuid"),
    "regex": numbers("regex:sku"),
    "values": numbers("values:status"),
    "reference": (
        lambda table: (
            table.join(pl.select(id=pl.int_range(STORES)).lazy(), left_on="store_id", right_on="id", how="anti")
            .select(pl.len().alias("reference:store_id"))
            .collect()
        ),
        'SELECT count(*) AS "reference:store_id" FROM orders ANTI JOIN stores ON store_id = id',
    ),
    "rule": _too_dear("rule:None"),
    "custom_sql": _too_dear("custom_sql:None"),
    "average": numbers("average:amount"),
    "sum": numbers("sum:quantity"),
    "min": numbers("min:amount"),
    "max": numbers("max:quantity"),
    "string_length": numbers("min_length:city", "max_length:city"),
    "cardinality": numbers("cardinality:customer_id"),
    "volume": numbers("volume:None"),
    "freshness": numbers("max:created_at"),
    "schema": (lambda table: (table.collect_schema(), by_hand(table, None, ["volume:None"])), "DESCRIBE orders"),
    "where": (
        lambda table: by_hand(table.filter(pl.col("status") != "new", pl.col("amount") > 20), None, LEARNED),
        statement("duckdb", None, LEARNED, "orders WHERE status != 'new' AND amount > 20"),
    ),
    "groups": numbers(by="store_id"),
    "window": (
        lambda table: by_hand(table.filter(pl.col("created_at").is_between(DAY, NEXT_DAY, "left"))),
        statement("duckdb", table=f"orders WHERE created_at >= '{DAY}' AND created_at < '{NEXT_DAY}'"),
    ),
    "training": (_bands, statement("duckdb", "day", LEARNED, _BY_DAY.format(""))),
    "catch-up": (
        lambda table: by_hand(_by_day(table.filter(pl.col("created_at") >= MISSED_FROM)), "day"),
        statement("duckdb", "day", table=_BY_DAY.format(f"WHERE created_at >= '{MISSED_FROM}'")),
    ),
    "split": (
        _split,
        f"""CREATE OR REPLACE TEMP TABLE marked AS SELECT *, list_filter([
                if(city IS NULL, 'null:city', NULL), if({_BAD_EMAIL_SQL}, 'email:email', NULL),
                if(row_number() OVER (PARTITION BY order_id ORDER BY rowid) > 1, 'unique:order_id', NULL)
            ], lambda name: name IS NOT NULL) AS broke FROM orders ORDER BY rowid;
            SELECT count(*) FILTER (broke = []), count(*) FILTER (broke != []) FROM marked""",
    ),
    "explain": (
        _explain,
        f"""SELECT {", ".join(SLICES)}, avg(({_BAD_EMAIL_SQL})::INT) AS rate FROM orders
            GROUP BY GROUPING SETS ({", ".join(SLICES)}) ORDER BY rate DESC LIMIT 15""",
    ),
    "profile": (
        _profile,
        f"""FROM (
                SELECT count(COLUMNS(*)), count(DISTINCT COLUMNS(*)), avg(COLUMNS({NUMERIC})),
                    stddev(COLUMNS({NUMERIC})), approx_quantile(COLUMNS({NUMERIC}), {_PERCENTILES}::FLOAT[]),
                    avg(length(COLUMNS({TEXT}))), histogram(COLUMNS({[*TEXT, "store_id", "quantity"]}))
                FROM (SELECT {", ".join(NUMERIC + TEXT)} FROM orders))""",
    ),
    "drift": (
        _drift,
        f"""SELECT max(abs(gap)) FROM (
                SELECT sum(new) OVER so_far / sum(new) OVER () - sum(1 - new) OVER so_far / sum(1 - new) OVER () AS gap
                FROM (SELECT amount, (created_at >= '{DAY}')::INT AS new FROM orders
                      WHERE created_at >= '2026-02-13' AND created_at < '{NEXT_DAY}')
                WINDOW so_far AS (ORDER BY amount))""",
    ),
}
