"""One quality score for many tables, which moves only when a table's own score does."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import polars as pl

Row = dict[str, Any]
_COLUMNS = {"day": pl.String, "table": pl.String, "dimension": pl.String, "rows": pl.Int64, "failing": pl.Int64}
_SCORE = (1 - pl.col("failing") / pl.col("rows")).alias("score")


def pooled_score(counts: Sequence[tuple[Any, ...]], tables: Collection[str]) -> tuple[Row, dict[str, float]]:
    """Return the score of these tables by day and by dimension, and the newest score of each.

    Tables are scanned on different days. So on each day every table counts with its latest scan, and before its first
    scan with that one.
    """
    own = pl.DataFrame(counts, _COLUMNS, orient="row").filter(pl.col("table").is_in(list(tables)))
    scans = own.select("table", scanned="day").unique().sort("scanned")
    firsts = scans.group_by("table").agg(first=pl.col("scanned").min())
    # Until a table is scanned for the second time, all days would have the same score, so only the last is kept.
    days = own["day"].unique().sort()
    second_scans = scans.join(firsts, on="table").filter(pl.col("scanned") > pl.col("first"))["scanned"]
    unchanged = (days < second_scans.min()).sum() if len(second_scans) else len(days)
    days = days[max(int(unchanged) - 1, 0) :]
    latest = (
        days.to_frame()
        .join(firsts, how="cross")
        .sort("day")
        .join_asof(scans, left_on="day", right_on="scanned", by="table", check_sortedness=False)
        .select("day", "table", scanned=pl.coalesce("scanned", "first"))
        .join(own.rename({"day": "scanned"}), on=["table", "scanned"])
    )
    by_dimension = latest.group_by("day", "dimension").agg(pl.sum("failing", "rows")).with_columns(_SCORE)
    by_day = by_dimension.group_by("day").agg(pl.mean("score")).sort("day")
    is_last_day = pl.col("day") == pl.col("day").max()
    summary = {
        "score": by_day["score"].last(),
        "days": [datetime.fromisoformat(day) for day in by_day["day"]],
        "scores": (100 * by_day["score"]).to_list(),
        "dimensions": by_dimension.filter(is_last_day).sort("dimension").to_dicts(),
    }
    return summary, dict(latest.filter(is_last_day).group_by("table").agg(_SCORE.mean()).iter_rows())
