"""The loop that a person would write for many_tables.py: one connection, and one query a table.

Its arguments are the engine, the folder or URL, the day, and optionally a SQLite file in which to store the numbers.
"""

import sqlite3
import sys
from datetime import date, timedelta
from pathlib import Path

engine, where, day, *store = sys.argv[1:]
end = date.fromisoformat(day) + timedelta(1)
if engine == "PostgreSQL":
    import psycopg

    connection, is_sku = psycopg.connect(where, autocommit=True), "sku ~ '^SKU-[0-9]+$'"
else:
    import duckdb

    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(f"{where}/shop.duckdb", read_only=True, config=config)
    is_sku = "regexp_full_match(sku, 'SKU-[0-9]+')"
if engine == "Parquet":
    tables = {file.stem: f"'{file}'" for file in Path(where, "lake").iterdir()}
else:
    listed = connection.execute("SELECT table_name FROM information_schema.tables WHERE table_name LIKE 't0%'")
    tables = {name: name for (name,) in listed.fetchall()}

results = []
for name, table in tables.items():
    query = f"""SELECT count(*) - count(id), count(*) - count(customer_id), count(*) - count(shop_id),
                       count(id) - count(DISTINCT id), count(*) FILTER (WHERE NOT {is_sku}), count(*),
                       min(amount), min(quantity), avg(amount), avg(quantity)
                FROM {table} WHERE created_at >= '{day}' AND created_at < '{end}'"""
    [numbers] = connection.execute(query).fetchall()
    results += [(name, day, index, float(number)) for index, number in enumerate(numbers)]
if store:
    with sqlite3.connect(store[0]) as kept:
        kept.execute("CREATE TABLE IF NOT EXISTS results (name, day, monitor, value)")
        kept.executemany("INSERT INTO results VALUES (?, ?, ?, ?)", results)
