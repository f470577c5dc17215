"""The quality score."""

from collections import Counter, defaultdict
from statistics import fmean

from fieldhealth.store.connection import Row


def scores(counts: list[tuple[str, str, str, int, int]]) -> list[Row]:
    """Turn the failing and the scanned rows of each day, table and dimension into scores, the newest day first.

    If there are several tables, the table None pools them all.
    """
    several = len({table for _, table, *_ in counts}) > 1
    failing: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    scanned: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for day, own_table, dimension, rows, bad in counts:
        for table in (own_table, "") if several else (own_table,):
            failing[day, table][dimension] += bad
            scanned[day, table][dimension] += rows
    found: list[Row] = []
    for day, table in sorted(scanned):
        about: Row = {"day": day, "table": table or None}
        dimensions: list[Row] = []
        for dimension, rows in sorted(scanned[day, table].items()):
            bad = failing[day, table][dimension]
            dimensions.append(about | {"dimension": dimension, "score": 1 - bad / rows, "failing": bad, "rows": rows})
        overall = fmean(row["score"] for row in dimensions)
        found += [about | {"dimension": "overall", "score": overall, "failing": None, "rows": None}, *dimensions]
    return sorted(found, key=lambda row: row["day"], reverse=True)
