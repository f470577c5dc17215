"""Faults to plant in one day's rows. Each takes the rows and a random generator, and gives the rows and its column."""

from collections.abc import Callable

import numpy as np
import polars as pl
import polars.selectors as cs

Planted = tuple[pl.DataFrame, str | None]
Fault = Callable[[pl.DataFrame, np.random.Generator], Planted]
FAULTS: dict[str, Fault] = {}

NUMBERS, TEXTS = cs.numeric(), cs.string()


def some(rows: pl.DataFrame, rng: np.random.Generator, least: float = 0.1, most: float = 0.6) -> pl.Series:
    return pl.Series(rng.random(rows.height) < rng.uniform(least, most))


def every(rows: pl.DataFrame, rng: np.random.Generator) -> pl.Series:
    return pl.repeat(True, rows.height, eager=True)


def one_slice(rows: pl.DataFrame, rng: np.random.Generator) -> pl.Series:
    """The rows of one value of a text column with few values, if they are a tenth to a half of all."""
    options = [
        column.eq_missing(value)
        for column in rows.select(TEXTS)
        if column.n_unique() <= 20
        for value in column.drop_nulls().unique().sort()
        if 0.1 <= column.eq_missing(value).mean() <= 0.5
    ]
    return options[rng.integers(len(options))] if options else ~every(rows, rng)


def in_column(name: str, columns: cs.Selector, where: Callable, new: Callable[[pl.Series], object]) -> None:
    """Add a fault that gives some rows a new value in one of these columns. Constant and empty ones are left alone."""

    def fault(rows: pl.DataFrame, rng: np.random.Generator) -> Planted:
        options = [it for it in rows.select(columns) if it.n_unique() > 2 and it.count() > 0.8 * rows.height]
        if not options:
            return rows, None
        old = options[rng.integers(len(options))]
        values = pl.when(where(rows, rng)).then(pl.lit(new(old))).otherwise(old)
        return rows.with_columns(values.cast(old.dtype, strict=False).alias(old.name)), old.name

    FAULTS[name] = fault


in_column("nulls", NUMBERS | TEXTS, some, lambda old: None)
in_column("nulls in a slice", NUMBERS, one_slice, lambda old: None)
in_column("pounds", NUMBERS, every, lambda old: old * 2.2)
in_column("cents in a slice", NUMBERS, one_slice, lambda old: old * 100)
in_column("outliers", NUMBERS, lambda rows, rng: some(rows, rng, 0.05, 0.15), lambda old: old * 1_000)
in_column("shifted", NUMBERS, every, lambda old: old + old.quantile(0.9) - old.quantile(0.1))
in_column("sign", NUMBERS, some, lambda old: -old)
in_column("rounded", cs.float(), every, lambda old: old.floor())
in_column("stuck", NUMBERS | TEXTS, lambda rows, rng: some(rows, rng, 0.4, 1), lambda old: old.drop_nulls()[0])
in_column("filler", TEXTS, some, lambda old: "unknown")
in_column("padded", TEXTS, some, lambda old: old + " ")
in_column("mojibake", TEXTS, some, lambda old: old.str.replace(r"^.", "Ã©"))

FAULTS["lost rows"] = lambda rows, rng: (rows.filter(~some(rows, rng, 0.5, 0.9)), None)
FAULTS["lost slice"] = lambda rows, rng: (rows.filter(~one_slice(rows, rng)), None)
FAULTS["cut short"] = lambda rows, rng: (rows.head(int(rows.height * rng.uniform(0.4, 0.7))), None)
FAULTS["fan-out"] = lambda rows, rng: (pl.concat([rows, rows.filter(one_slice(rows, rng))]), None)
