"""The test that watches a whole table."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import Field

from fieldhealth.checks.base import Measure, Monitor
from fieldhealth.core.errors import Code, Problem
from fieldhealth.core.models import Texts
from fieldhealth.core.text import fold_name
from fieldhealth.metrics import Columns, Contents, Rows
from fieldhealth.thresholds import COUNT, AutoVolume, Fixed

# How many scans it learns from, by the most hours in a window.
DEPTHS = {1: 504, 6: 224, 24: 120, math.inf: 38}
EXTERNAL_DEPTH = 120
MAX_SLICES = 4

EARLIER_WINDOWS = 3  # Keys that stand in so many windows before count as delivered again.

# Besides its number of rows, a window has these two in the history.
CONTENTS = Measure("unusual_rows", Contents(), Fixed(None, 0, "watch"), "")
COLUMNS = Measure("columns", Columns(), Fixed(None, 0, "watch"), "")
# While a column is on trial, the history has each young window twice more. A repair replaces neither.
WHEN_SUSPECTED = replace(CONTENTS, name=f"{CONTENTS.name} when suspected")
MEASURED_AGAIN = replace(CONTENTS, name=f"{CONTENTS.name} measured again")


class Watch(Monitor):
    """Learns what the table's windows look like, and fails on one that is unlike them."""

    test: Literal["watch"] = "watch"
    ignore: Texts = Field(default=(), description="Columns to leave out, by name or by a pattern such as debug_*.")
    slices: Texts | None = Field(
        default=None, max_length=MAX_SLICES, description="The columns to slice by. By default it picks its own."
    )
    sensitivity: float = Field(
        default=0, allow_inf_nan=False, ge=-5, le=5, description="5 halves the change that it takes, -5 doubles it."
    )

    @property
    def grouping(self) -> tuple[str, ...]:
        return ()

    @property
    def depth(self) -> int:
        hours = self.hours if self.period else None
        return next(depth for most, depth in DEPTHS.items() if hours <= most) if hours else EXTERNAL_DEPTH

    def ignores(self, column: str) -> bool:
        """Ignoring a column of structs also ignores its fields."""
        names = {fold_name(column), fold_name(column.partition(".")[0])}
        return any(name == it or fnmatchcase(name, it) for it in map(fold_name, self.ignore) for name in names)

    def conflicts(self) -> Iterator[Problem]:
        yield from Monitor.conflicts(self.model_copy(update={"groups": None}))
        if self.groups:
            hint = "Choose its rows with where, or the columns to slice by with slices."
            yield Problem(Code.CONFLICT, "watch takes no groups", hint, ("groups",))

    def definition(self) -> tuple[Any, ...]:
        return (self.test,)

    def measures(self) -> list[Measure]:
        """The number of rows is judged as a learned `volume` judges it. The rest depends on the table's columns."""
        volume = AutoVolume(COUNT, self.sensitivity, self.depth, by_hour=(self.hours or 24) < 24)
        return [Measure("row_count", Rows(), volume, "")]
