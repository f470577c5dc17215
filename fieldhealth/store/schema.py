"""The store's tables, as schema.sql declares them for both back ends."""

import re
from functools import cache
from pathlib import Path

FORMAT = 2


def script(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


@cache
def column_types() -> dict[str, dict[str, str]]:
    """The type of each column, by its table and its name. Both are in the order in which they are declared."""
    tables = re.findall(r"(?ms)^CREATE TABLE IF NOT EXISTS (\w+) \((.*?)^\)", script("schema.sql"))
    return {table: dict(re.findall(r'(?m)^    "?([a-z_]+)"? ([A-Z]+)', columns)) for table, columns in tables}


@cache
def tables_that_never_reuse_ids() -> list[str]:
    return re.findall(r"(\w+) \(\n    id INTEGER PRIMARY KEY AUTOINCREMENT", script("schema.sql"))
