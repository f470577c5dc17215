"""A small project on generated orders, with faults planted in its last days."""

import shutil
from contextlib import chdir
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from fieldhealth.core.errors import Code, ConfigError, first_line
from fieldhealth.onboarding.watching import Watched, watch
from fieldhealth.onboarding.writing import Request
from fieldhealth.project import Project
from fieldhealth.project.loaded import DEFAULT_FILE
from fieldhealth.results.report import Report

DATA = "data/orders.parquet"
DAYS, DAYS_SCANNED = 56, 7
ROWS_ON_A_WEEKDAY, ROWS_AT_THE_WEEKEND = 1_800, 1_000

_HERE = Path(__file__).parents[1]
# The wheel holds the checkout's checks/ as ready_made/.
_MONITORS = (_HERE / "ready_made" if (_HERE / "ready_made").is_dir() else _HERE.parent / "checks") / "orders.yaml"


def is_demo(folder: Path) -> bool:
    return (folder / ".demo").exists()


def watch_demo(folder: Path) -> Watched:
    """Write the orders to a new folder, and watch them as a user would."""
    _write_orders(folder)
    with chdir(folder):
        return watch(Request(DATA, Path(DEFAULT_FILE)))


def run_demo(folder: Path) -> tuple[Project, Report]:
    """Scan the last days with hand-written tests. A demo that is already there is kept, and scanned again."""
    if is_demo(folder):
        project = Project.load(folder)
        return project, project.run(at="latest")
    today = _write_orders(folder)
    shutil.copyfile(_MONITORS, folder / DEFAULT_FILE)
    project = Project.load(folder)
    reports = [project.run(at=today - timedelta(days)) for days in reversed(range(DAYS_SCANNED))]
    return project, reports[-1]


def _write_orders(folder: Path) -> date:
    """Return the day after the last order."""
    today = datetime.now(UTC).date()
    try:
        if folder.exists() and any(folder.iterdir()):
            raise ConfigError.of(Code.CONFLICT, f"{folder} already holds other files", "Name a new folder.")
        (folder / DATA).parent.mkdir(parents=True)
        orders(today).write_parquet(folder / DATA)
        (folder / ".demo").touch()
    except OSError as error:
        raise ConfigError.of(Code.NO_FILE, f"cannot make the demo in {folder}", f"{first_line(error)}.") from error
    return today


def orders(today: date) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    days = np.arange(-DAYS, 0)
    busy = np.is_busday(np.datetime64(today) + days)
    busy[-1] ^= True  # Yesterday has a number of orders that is normal, but not on that day of the week.
    sizes = rng.poisson(np.where(busy, ROWS_ON_A_WEEKDAY, ROWS_AT_THE_WEEKEND))
    size = sizes.sum()

    def pick(*values: str) -> pl.Series:
        return pl.Series(values).gather(rng.integers(len(values), size=size))

    def sometimes(share: float) -> pl.Expr:
        return pl.lit(pl.Series(rng.random(size) < share))

    def spoil(column: str, where: pl.Expr, value: pl.Expr | None) -> pl.Expr:
        return pl.when(where).then(value).otherwise(column).alias(column)

    seconds = np.sort(days.repeat(sizes) * 86_400 + rng.integers(86_400, size=size))
    row, region, amount = pl.int_range(size), pl.col("region"), pl.col("amount")
    days_ago = pl.lit(pl.Series(-days.repeat(sizes)))
    healthy = pl.select(
        order_id=row + 100_000,
        created_at=pl.lit(datetime.combine(today, time())) + pl.duration(seconds=pl.lit(pl.Series(seconds))),
        payment_id=pl.Series(np.frombuffer(rng.bytes(16 * size).hex().encode(), "S32"))
        .cast(pl.String)
        .str.replace("(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-"),
        email=pl.when(sometimes(0.99)).then(
            pl.format("customer{}@example.com", pl.Series(rng.integers(9_000, size=size)))
        ),
        sku=pl.format("SKU-{}", pl.Series(rng.integers(10_000, 10_400, size))),
        region=pick("africa", "americas", "asia", "europe", "oceania"),
        city=pick("Accra", "Bogotá", "Hanoi", "Kraków", "Wellington", "京都"),
        status=pick("new", "paid", "shipped", "returned"),
        app_version=pick("3.0", "3.1", "3.1", "3.2"),
        amount=pl.Series(rng.lognormal(3.6, 0.6, size).round(2)),
        quantity=pl.Series(rng.integers(1, 9, size)),
    )
    return healthy.with_columns(
        # This fault lasts one day, so its incident has stopped.
        spoil("sku", (days_ago == 5) & sometimes(0.02), pl.col("sku").str.to_lowercase()),
        # For three days now, one version of the app has lost addresses in one region.
        spoil(
            "email", (days_ago <= 3) & (region == "europe") & (pl.col("app_version") == "3.2") & sometimes(0.8), None
        ),
        # Yesterday: a load ran twice, one region sent cents, and a status changed its spelling.
        spoil("order_id", row >= size - 25, pl.col("order_id") - 25),
        spoil("amount", (days_ago == 1) & (region == "asia"), amount * 100),
        spoil("status", (days_ago == 1) & sometimes(0.1), pl.lit("PAID")),
    )
