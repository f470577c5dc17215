"""The baselines: what a careful person would write by hand, in Polars and in SQL. They judge and store nothing.

A column of an answer is named test:column. Only Polars is imported here, since a script's start is timed too.
"""

import polars as pl

_HOST = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
PATTERNS = {
    "email:email": rf"^[A-Za-z0-9.!#$%&'*+/=?^_`{{|}}~-]+@{_HOST}(?:\.{_HOST})+$",
    "uuid:order_uuid": r"^[0-9A-Fa-f]{8}-(?:[0-9A-Fa-f]{4}-){3}[0-9A-Fa-f]{12}$",
    "regex:sku": r"^SKU-[0-9]{5}$",
    "regex:status": r"^(?:new|paid|shipped|returned|cancelled)$",
}
ALLOWED = ["new", "paid", "shipped", "returned"]
MATCHES = {"duckdb": "regexp_matches({}, '{}')", "postgres": "{} ~ '{}'", "spark": "{} RLIKE '{}'"}
MATCHES |= {"mariadb": "{} REGEXP '{}'", "clickhouse": "match({}, '{}')", "snowflake": "regexp_like({}, '{}')"}

# The numbers of the reference workload's 22 monitors.
REFERENCE = [
    *(f"null:{name}" for name in ("order_id", "order_uuid", "customer_id", "email", "city", "amount")),
    *("unique:order_id", "unique:order_uuid", "cardinality:status", "cardinality:customer_id"),
    *(f"{test}:{name}" for name in ("amount", "quantity") for test in ("average", "min", "max")),
    *(f"{end}_length:{name}" for name in ("city", "sku") for end in ("min", "max")),
    *PATTERNS,
]


def expression(number: str) -> pl.Expr:
    test, name = number.split(":")
    column = pl.col(name)
    distinct = column.n_unique() - column.has_nulls()
    if number in PATTERNS:
        return (~column.str.contains(PATTERNS[number])).sum()
    return {
        "null": column.null_count(),
        "unique": column.count() - distinct,
        "cardinality": distinct,
        "values": (~column.is_in(ALLOWED)).sum(),
        "average": column.mean(),
        "sum": column.sum(),
        "min": column.min(),
        "max": column.max(),
        "min_length": column.str.len_chars().min(),
        "max_length": column.str.len_chars().max(),
        "volume": pl.len(),
    }[test]


def in_sql(number: str, dialect: str) -> str:
    test, name = number.split(":")
    if pattern := PATTERNS.get(number):
        is_standard = dialect in ("duckdb", "postgres")
        text = pattern.replace("'", "''") if is_standard else pattern.replace("\\", "\\\\").replace("'", "\\'")
        return f"count(CASE WHEN NOT {MATCHES[dialect].format(name, text)} THEN 1 END)"
    length = "char_length" if dialect in ("mariadb", "clickhouse") else "length"
    return {
        "null": f"count(*) - count({name})",
        "unique": f"count({name}) - count(DISTINCT {name})",
        "cardinality": f"count(DISTINCT {name})",
        "values": f"count(CASE WHEN {name} NOT IN {tuple(ALLOWED)} THEN 1 END)",
        "average": f"avg({name} + 0e0)" if dialect == "mariadb" else f"avg({name})",  # It would round to four places.
        "min_length": f"min({length}({name}))",
        "max_length": f"max({length}({name}))",
        "volume": "count(*)",
    }.get(test, f"{test}({name})")


def by_hand(table: pl.LazyFrame, by: str | None = None, numbers: list[str] = REFERENCE) -> pl.DataFrame:
    wanted = {number: expression(number) for number in numbers}
    return (table.group_by(by).agg(**wanted) if by else table.select(**wanted)).collect()


def statement(dialect: str, by: str | None = None, numbers: list[str] = REFERENCE, table: str = "orders") -> str:
    """Its columns are `by` and the numbers."""
    quote = "`" if dialect == "spark" else '"'
    values = [*filter(None, [by]), *(f"{in_sql(number, dialect)} AS {quote}{number}{quote}" for number in numbers)]
    return f"SELECT {', '.join(values)} FROM {table} {f'GROUP BY {by}' if by else ''}"
