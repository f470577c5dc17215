"""Time a profile and its drift beside DuckDB's SUMMARIZE, and ninety sliced windows beside one snapshot."""

import tempfile
from pathlib import Path

import duckdb
from timing import heading, race, show
from workload import orders, project

import fieldhealth as fh
from fieldhealth.sql.sandbox import OFFLINE

COLUMNS = ["customer_id", "store_id", "amount", "quantity", "region", "status", "city"]


def halves() -> None:
    frame = orders(1_000_000).select(COLUMNS)
    connection = duckdb.connect(config=OFFLINE)
    connection.register("orders", frame.to_arrow())
    ours, theirs = lambda: fh.drift(frame[:500_000], frame[500_000:]), connection.sql("SUMMARIZE orders").fetchall
    show("two halves, beside SUMMARIZE", *race(ours, theirs, 9), 1 / 1.25)


def windows(folder: Path) -> None:
    orders(10_000_000).write_parquet(folder / "orders.parquet", row_group_size=250_000)

    def refresh(**profile: object) -> fh.Report:
        report = project(
            folder / "orders.parquet", [], timestamp="created_at", profile={"columns": COLUMNS, **profile}
        ).run()
        assert report.ok, report
        return report

    show(
        "90 days by 20, beside a snapshot",
        *race(lambda: refresh(type="time_series", slices="region"), refresh, 3),
        1 / 5,
    )


if __name__ == "__main__":
    heading(sides=("ours", "other"))
    halves()
    with tempfile.TemporaryDirectory() as name:
        windows(Path(name))
