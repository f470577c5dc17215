"""The quality score."""

from itertools import groupby
from statistics import fmean

from fieldhealth.store.views import Row


def scores(counts: list[Row], days: int | None) -> list[Row]:
    """`counts` has the failing and the scanned rows of each day, table and dimension."""
    newest = set(sorted({row["day"] for row in counts}, reverse=True)[:days])
    several = len({row["table"] for row in counts}) > 1
    pooled: dict[tuple[str, str | None, str], tuple[int, int]] = {}
    for row in (row for row in counts if row["day"] in newest):
        for table in (row["table"], None)[: 1 + several]:
            failing, rows = pooled.get(key := (row["day"], table, row["dimension"]), (0, 0))
            pooled[key] = failing + row["failing"], rows + row["rows"]
    keys = sorted(pooled, key=lambda key: (key[1] or "", key[2]))
    found: list[Row] = []
    for (day, table), members in groupby(sorted(keys, key=lambda key: key[0], reverse=True), lambda key: key[:2]):
        parts = [(key[2], 1 - pooled[key][0] / pooled[key][1], *pooled[key]) for key in members]
        for part in (("overall", fmean(part[1] for part in parts), None, None), *parts):
            found.append(
                {"day": day, "table": table} | dict(zip(("dimension", "score", "failing", "rows"), part, strict=True))
            )
    return found
