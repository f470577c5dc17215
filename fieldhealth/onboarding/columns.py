"""What `init` knows about each column of a table."""

import re
from typing import NamedTuple

import polars as pl

from fieldhealth.checks import Profile
from fieldhealth.core.profile_columns import TABLE
from fieldhealth.scanning import Context, Job, RunOptions, column_types, snapshot
from fieldhealth.sources.table import is_text

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|key|uuid|guid|no|nr|num|number|code|sku|isbn|ean|slug|username))$|[a-z](Id|ID|Key)$"
)


class Column(NamedTuple):
    name: str
    dtype: pl.DataType
    present: int  # The number of values that are not null.
    distinct: int
    longest: int  # The length of its longest text.
    counts: dict[str, int]  # The rows of each of its commonest values.
    is_field: bool  # It is a part of a struct or a JSON object.

    @property
    def is_text(self) -> bool:
        return is_text(self.dtype)

    @property
    def is_time(self) -> bool:
        return isinstance(self.dtype, pl.Date | pl.Datetime)

    @property
    def is_named_like_an_id(self) -> bool:
        return bool(_IDENTIFIER.search(self.name))


def describe(job: Job, context: Context) -> tuple[int, list[Column], list[str]]:
    """Return the number of rows, the columns that hold single values, and notes on how the table was read."""
    types = column_types(job, context)
    single = [name for name, dtype in types.items() if not dtype.is_nested() and dtype != pl.Object]
    profile = Profile(columns=single or None, timezone=context.zone)
    summary = snapshot(job.with_monitors([profile]), context, RunOptions())
    records = {place.column_name: record for place, record in summary.records.items()}
    columns = [
        Column(
            name,
            types[name],
            record.numbers["count"],
            record.numbers.get("distinct_count", 0),
            record.numbers.get("max_length", 0),
            dict(zip(record.items.values, record.items.counts, strict=False)) if record.items else {},
            "." in name and name.partition(".")[0] in types,
        )
        for name in single
        if (record := records.get(name))
    ]
    return records[TABLE].numbers["count"], columns, list(summary.notes)
