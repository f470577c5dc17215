"""What the result of a custom_sql test must hold, on every engine."""

from collections.abc import Sequence

from fieldhealth.core.errors import Code, Problem, SourceError
from fieldhealth.core.text import fold_name
from fieldhealth.sql import sandbox

WHAT = sandbox.SETTING_LABELS["sql"]
STRAY_GROUPS = Problem(
    Code.SQL, f"{WHAT} returns groups that the table does not have", "Select its own columns.", ("sql",)
)
STRAY_ROWS = Problem(
    Code.SQL,
    f"{WHAT} returns values that no row of the table has, so its rows cannot be found",
    "Give each computed column a name of its own.",
)


class ForeignRows(SourceError):
    """The query's rows are not the table's own, as when it finds those of another table that this one lacks."""


def group_columns(grouping: Sequence[str], returned: Sequence[str]) -> list[str]:
    """Return the names under which the query returns the columns of the grouping."""
    found = _returned_names(grouping, returned)
    if any(name not in found for name in grouping):
        raise SourceError.of(Code.SQL, f"{WHAT} must return all the columns of group_by", "Select *, or add them.")
    return [found[name] for name in grouping]


def own_columns(names: Sequence[str], returned: Sequence[str]) -> dict[str, str]:
    """Map each of the table's columns that the query returns to its name in the result."""
    if not (found := _returned_names(names, returned)):
        raise ForeignRows.of(Code.SQL, f"{WHAT} must return a column of the table", "Select *, or add one.")
    return found


def _returned_names(names: Sequence[str], returned: Sequence[str]) -> dict[str, str]:
    folded = {fold_name(column): column for column in returned}
    return {name: folded[fold_name(name)] for name in names if fold_name(name) in folded}
