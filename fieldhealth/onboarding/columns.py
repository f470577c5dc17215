"""What `init` knows about each column of a table."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from fieldhealth import metrics as m
from fieldhealth.core.text import quoted
from fieldhealth.engines import OtherTables, Reader, Selection, reader_for
from fieldhealth.scanning import Context, Job
from fieldhealth.sources import ReadRequest
from fieldhealth.sources.table import is_text

COLUMNS_AT_ONCE = 20  # A database's statement for more would be too large.
MAX_LISTED_VALUES = 12
_FIXED_LIST = re.compile(r"(?i:(^|[\W_])(status|state|stage|phase))$|[a-z](Status|State)$")
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|key|uuid|guid|no|nr|num|number|code|sku|isbn|ean|slug|username))$|[a-z](Id|ID|Key)$"
)


class Column(NamedTuple):
    name: str
    dtype: pl.DataType
    present: int  # The number of values that are not null.
    distinct: int  # It is 0 unless the column holds text, whole numbers or times.
    longest: int  # The length of its longest text.
    counts: dict[str, int]  # If it is named like a status, the rows of each of its commonest values.

    @property
    def is_time(self) -> bool:
        return isinstance(self.dtype, pl.Date | pl.Datetime)

    @property
    def is_named_like_an_id(self) -> bool:
        return bool(_IDENTIFIER.search(self.name))


def describe(job: Job, context: Context, types: Mapping[str, pl.DataType]) -> tuple[int, list[Column], list[str]]:
    """Return the number of rows, the columns that hold single values, and notes on how the table was read."""
    names = [name for name, dtype in types.items() if not dtype.is_nested() and dtype != pl.Object]
    table = job.read(ReadRequest(None, named=[name for name in names if "." in name]), context.now)
    reader = reader_for(table, Selection(None, None, context.zone), OtherTables({}, lambda mentions: {}))
    columns: list[Column] = []
    for start in range(0, len(names) or 1, COLUMNS_AT_ONCE):
        rows, measured = _measure(reader, names[start : start + COLUMNS_AT_ONCE], partial(context.progress, job.table))
        columns += measured
    reasons = {name: table.why_text(table.column(name).key) for name in names}
    notes = [f"{quoted(name)} is read as text, since {why}" for name, why in reasons.items() if why]
    return rows, columns, [*table.notes, *notes]


def _measure(reader: Reader, names: Sequence[str], progress: Callable[[int], None]) -> tuple[int, list[Column]]:
    types = {name: reader.table.column(name).dtype for name in names}
    wanted = [metric for name, dtype in types.items() for metric in _metrics(name, dtype)]
    numbers = reader.measure({(): [m.Rows(), *wanted]}, progress)[()]
    found: dict[m.Metric, Any] = {metric: values.tolist()[0] for metric, values in numbers.values.items()}
    columns = []
    for name, dtype in types.items():
        present, common = found[m.Present(name)], found.get(m.Frequent(name, MAX_LISTED_VALUES))
        longest = found.get(m.Length(name, "max"), 0) if present else 0
        counts = dict(zip(common.values, common.counts, strict=True)) if common else {}
        columns.append(Column(name, dtype, present, found.get(m.Distinct(name), 0), longest, counts))
    return numbers.rows, columns


def _metrics(name: str, dtype: pl.DataType) -> Iterator[m.Metric]:
    yield m.Present(name)
    if is_text(dtype) or dtype.is_integer() or isinstance(dtype, pl.Date | pl.Datetime):
        yield m.Distinct(name)
    if is_text(dtype):
        yield m.Length(name, "max")
    if is_text(dtype) and _FIXED_LIST.search(name):
        yield m.Frequent(name, MAX_LISTED_VALUES)
