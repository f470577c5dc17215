"""The test that compares a table with another, as after a migration or a copy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PlainValidator, model_validator

from fieldhealth.checks.base import Dimension, Measure
from fieldhealth.checks.bounds import amount
from fieldhealth.checks.counting import CountingTest
from fieldhealth.checks.options import Timestamp
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.models import Texts
from fieldhealth.core.text import fold_name
from fieldhealth.metrics import Difference, DifferenceKind, Failing
from fieldhealth.thresholds import Fixed


def _tolerance(value: Any) -> float | str:
    text = str(value).strip()
    if amount(text) < 0:
        raise ConfigError.of(Code.BOUND, f"the tolerance {text} is below zero", "Write such as 0.01, or 1%.")
    return f"{amount(text)}%" if text.endswith("%") else float(amount(text))


Tolerance = Annotated[float | str, PlainValidator(_tolerance, json_schema_input_type=float | str)]


class Compare(CountingTest):
    """Counts the rows that are missing, extra or changed beside another table. It has no groups.

    Rows are paired by `key`. Without one, it compares the numbers of rows and the sums of the columns.
    """

    test: Literal["compare"] = "compare"
    dimension: Dimension = "consistency"
    to: str = Field(kw_only=False, min_length=1, description="The table that this one should equal.")
    columns: Texts | None = Field(default=None, description="The columns to compare. By default, those in both.")
    ignore: Texts = Field(default=(), description="Columns to leave out, by name or by a pattern such as _etl_*.")
    renamed: Mapping[str, str] = Field(default={}, description="The other table's names, as in amount: total.")
    tolerance: Tolerance = Field(default=0.0, description="How far numbers may differ: such as 0.01, or 1%.")
    to_where: str | None = Field(default=None, description="A SQL filter on the other table's rows.")
    to_timestamp: Timestamp | None = Field(default=None, description="What dates the other table's rows.")
    phrase = "differs"

    @model_validator(mode="after")
    def _has_no_groups(self) -> Self:
        if self.group_by or self.groups:
            hint = "Take it out, or write a monitor with a where for each group."
            raise ConfigError.of(Code.CONFLICT, "compare has no groups", hint, ("group_by",))
        return self

    @property
    def grouping(self) -> tuple[str, ...]:
        return ()

    @property
    def title(self) -> str:
        return self.name or f"{self.test}:{self.to}"

    @property
    def has_own_query(self) -> bool:
        return True

    def name_there(self, column: str) -> str:
        """The name that a column of this table has in the other."""
        return next((theirs for ours, theirs in self.renamed.items() if fold_name(ours) == fold_name(column)), column)

    def definition(self) -> tuple[Any, ...]:
        columns = self.key, self.columns, self.ignore, tuple(sorted(self.renamed.items()))
        return self.test, self.to, *columns, self.tolerance, self.to_where, repr(self.to_timestamp)

    def failing(self) -> Difference:
        return Difference("changed")

    def measures(self) -> list[Measure]:
        """The bounds hold for each count. With no key, `changed` counts sums, and none of those may differ."""
        [counted] = super().measures()
        missing, extra, changed = (
            replace(counted, name=f"{kind}_percent" if counted.unit else kind, metric=Failing(Difference(kind)))
            for kind in get_args(DifferenceKind)
        )
        if not self.key:
            changed = replace(changed, name="changed", threshold=Fixed(None, 0, "absolute"))
        return [missing, extra, changed]
