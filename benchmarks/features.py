"""Time each feature through each door, small and large, beside its baseline through the same door."""

import argparse
import re
import shutil
import tempfile
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import duckdb
import plain_features as plain
import polars as pl
from plain import ALLOWED
from timing import heading, python, race, show
from workload import DAYS, FIRST_DAY, agree, orders, project, reference_monitors

import fieldhealth as fh
from fieldhealth.sql.sandbox import OFFLINE

GOAL, SLACK = 1 / 1.5, 0.02
FRAMES, FILES, COMMAND = ["Polars", "pandas"], ["Parquet", "Delta", "Iceberg", "CSV", "DuckDB"], "command line"
END = FIRST_DAY + timedelta(DAYS)
DAILY = {"timestamp": "created_at", "schedule": "daily"}

_ANY, _FINE = {"max": "100%"}, {"min": 0}
_LEARNED = [("null", "email", _ANY), ("average", "amount", _FINE), ("volume", None, _FINE)]


def _monitor(test: str, column: str | None = None, settings: dict | None = None) -> dict:
    return {"test": test, **({"column": column} if column else {}), **(settings or {})}


# The monitors of each feature, and its table's settings.
FEATURES: dict[str, tuple[list[dict], dict]] = {
    name: ([_monitor(*arguments)], {})
    for name, arguments in {
        "null": ("null", "email", _ANY),
        "unique, numbers": ("unique", "order_id", _ANY),
        "unique, text": ("unique", "order_uuid", _ANY),
        "email": ("email", "email", _ANY),
        "uuid": ("uuid", "order_uuid", _ANY),
        "regex": ("regex", "sku", {"pattern": r"SKU-\d{5}", **_ANY}),
        "values": ("values", "status", {"allowed": ALLOWED, **_ANY}),
        "reference": ("reference", "store_id", {"to": "stores.id", **_ANY}),
        "rule": ("rule", None, {"sql": "amount <= 100 * quantity", **_ANY}),
        "custom_sql": ("custom_sql", None, {"sql": "SELECT amount FROM orders WHERE amount > 100 * quantity", **_ANY}),
        "average": ("average", "amount", _FINE),
        "sum": ("sum", "quantity", _FINE),
        "min": ("min", "amount", _FINE),
        "max": ("max", "quantity", _FINE),
        "string_length": ("string_length", "city", _FINE),
        "cardinality": ("cardinality", "customer_id"),
        "volume": ("volume", None, _FINE),
        "freshness": ("freshness", "created_at", {"max": "1d"}),
        "schema": ("schema",),
    }.items()
} | {
    "where": ([_monitor(*it) for it in _LEARNED], {"where": "status != 'new' AND amount > 20"}),
    "groups": (reference_monitors(), {"group_by": "store_id", "samples": 0}),
    "window": (reference_monitors(), DAILY | {"smart_training": False}),
    "training": ([_monitor(test, column, {"auto": True}) for test, column, _ in _LEARNED], DAILY | {"samples": 0}),
    "catch-up": (reference_monitors(), DAILY | {"smart_training": False, "samples": 0}),
    "split": ([_monitor("null", "city"), _monitor("email", "email"), _monitor("unique", "order_id")], {}),
    "explain": ([_monitor("email", "email")], {}),
    "profile": ([], {"profile": {"columns": plain.NUMERIC + plain.TEXT}}),
    "drift": (
        [_monitor("drift", "amount", {"max": 1})],
        DAILY | {"profile": {"type": "time_series", "columns": ["amount"]}},
    ),
}
# The others go through every door. What runs later reads its table by itself, so it cannot be given a frame.
DOORS = {"catch-up": [*FILES, COMMAND], "explain": [*FILES, COMMAND], "split": FRAMES + FILES}


class Tables:
    """The same orders behind each door."""

    def __init__(self, rows: int, folder: Path) -> None:
        frame, self.stores = orders(rows, seed=23), pl.select(id=pl.int_range(plain.STORES))
        self.folder, self.schema = folder, frame.schema
        self.data = {"Polars": frame, "pandas": frame.to_pandas()}
        self.data |= {door: folder / f"orders.{door.lower()}" for door in FILES}
        self.data[COMMAND] = self.data["Parquet"]
        frame.write_parquet(self.data["Parquet"])
        frame.write_delta(self.data["Delta"])
        self.data["Iceberg"] = _write_iceberg(frame, folder)
        frame.write_csv(self.data["CSV"])
        self.stores.write_parquet(folder / "stores.parquet")
        with duckdb.connect(self.data["DuckDB"], config=OFFLINE) as connection:
            for name in ("orders", "stores"):
                connection.execute(f"CREATE TABLE {name} AS FROM read_parquet(?)", [f"{folder}/{name}.parquet"])

    def theirs(self, feature: str, door: str) -> Callable[[], object]:
        (function, query), data = plain.BASELINES[feature], self.data[door]
        if door == COMMAND:
            script = f"from plain_features import *; print(BASELINES[{feature!r}][0](pl.scan_parquet({str(data)!r})))"
            return python("-c", script)
        if door == "pandas":  # Only the columns that it needs are converted.
            used = [name for name in self.schema if re.search(rf"\b{name}\b", query)] or ["order_id"]
            used = list(self.schema) if feature in ("split", "schema") else used
            back = (lambda parts: [it.to_pandas() for it in parts]) if feature == "split" else (lambda answer: answer)
            return lambda: back(function(pl.from_pandas(data[used]).lazy()))
        scans = {"Polars": pl.DataFrame.lazy, "Parquet": pl.scan_parquet, "Delta": pl.scan_delta}
        scans["Iceberg"] = lambda path: pl.scan_iceberg(str(path))
        types = {"infer_schema_length": None} if feature == "schema" else {"schema": self.schema}
        scans["CSV"] = lambda path: pl.scan_csv(path, **types)
        return lambda: function(scans[door](data)) if door in scans else self._on_duckdb(lambda it: it.sql(query))

    def ours(self, feature: str, door: str) -> Callable[[], object]:
        (monitors, settings), data = FEATURES[feature], self.data[door]
        stores = self.data[door] if door == "DuckDB" else self.folder / "stores.parquet"
        others = {"stores": {"source": str(stores), "monitors": [_monitor("null", "id")]}}
        loaded = project(self.data["Parquet"] if door in FRAMES else data, monitors, others, **settings)
        store, monitors = loaded.store.path, loaded.tables["orders"]
        at = plain.NEXT_DAY if feature in ("window", "drift") else END
        command = ["run", "orders", "--at", at.isoformat()]

        def call() -> object:
            if door in FRAMES:
                return fh.scan(data, monitors, table="orders", store=store, at=at, tables={"stores": self.stores})
            return loaded.run("orders", at=at)

        if feature == "split":
            if door == "DuckDB":
                return lambda: self._on_duckdb(lambda it: [tuple(map(len, fh.split(it.table("orders"), monitors)))])
            return lambda: fh.split(data, monitors)
        if feature == "explain":
            call()
            command, call = ["incidents", "explain", 1], lambda: loaded.explain(1)
        if feature == "catch-up":
            fh.Scheduler(loaded).once(plain.MISSED_FROM)
            command, call = ["schedule", "--once", "--at", at.isoformat()], lambda: fh.Scheduler(loaded).once(at)
        if feature == "drift":
            loaded.run("orders", at=plain.DAY)
        work = python("-m", "fieldhealth", *command, "-c", loaded.path) if door == COMMAND else call
        return _from_the_same_store(store, work) if feature in ("training", "catch-up", "drift") else work

    def _on_duckdb(self, ask: Callable) -> pl.DataFrame:
        with duckdb.connect(self.data["DuckDB"], read_only=True, config=OFFLINE) as connection:
            return pl.DataFrame(ask(connection), orient="row")


def _write_iceberg(frame: pl.DataFrame, folder: Path) -> Path:
    """Return the table's metadata file."""
    from pyiceberg.catalog.sql import SqlCatalog

    with SqlCatalog("default", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri()) as catalog:
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.orders", frame.head(0).to_arrow().schema)
        table.append(frame.to_arrow())
    return Path(table.metadata_location.removeprefix("file://"))


def _from_the_same_store(store: Path, work: Callable[[], object]) -> Callable[[], object]:
    """Each call finds the store as it is now."""
    before = shutil.copy(store, f"{store}.before") if store.exists() else None

    def call() -> object:
        shutil.copy(before, store) if before else store.unlink(missing_ok=True)
        return work()

    return call


def _check(feature: str) -> Callable:
    """Wherever both sides give the same kind of answer, it must be the same."""

    def check(ours: object, theirs: object) -> None:
        assert not isinstance(ours, fh.Report) or ours.exit_code < 2, ours
        if feature == "split":
            sizes = [it.row(0) if isinstance(it, pl.DataFrame) else tuple(map(len, it)) for it in (ours, theirs)]
            assert sizes[0] == sizes[1], sizes
        elif isinstance(ours, fh.Report) and feature not in ("freshness", "schema", "training", "profile", "drift"):
            agree(ours, theirs)

    return check


def main(sizes: list[int], only: str, rounds: int) -> None:
    for rows in sizes:
        heading(f"{rows:,} rows")
        with tempfile.TemporaryDirectory() as folder:
            tables, goal = Tables(rows, Path(folder)), GOAL if rows == max(sizes) else None
            for feature in FEATURES:
                for door in DOORS.get(feature, [*FRAMES, *FILES, COMMAND]):
                    if re.search(only, case := f"{feature}: {door}"):
                        sides = tables.ours(feature, door), tables.theirs(feature, door)
                        show(case, *race(*sides, rounds, _check(feature)), goal, SLACK)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the cases, such as 'uuid|: CSV'")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 5_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    main(options.rows, options.only, options.rounds)
