"""A profile's custom metrics. A mistake that would leave one null for ever is reported on loading."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Literal, Self

from pydantic import Field, model_validator

from fieldhealth.core.errors import Code, ConfigError, Problem, ProblemError, suggest
from fieldhealth.core.models import Model, Texts
from fieldhealth.core.profile_columns import DRIFT, PROFILE, TABLE, numbers
from fieldhealth.core.text import fold_name, quoted
from fieldhealth.sql import sandbox

Kind = Literal["aggregate", "derived", "drift"]
SIDES = ("current_df", "base_df")
_PLACEHOLDER = re.compile(r"""([`"]?)\{\{\s*(?P<name>\w+)\s*\}\}\1""")


class CustomMetric(Model):
    name: str = Field(kw_only=False, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", description="Its column in the SQL tables.")
    aggregate: str | None = Field(default=None, description="SQL over the rows, such as sum(amount).")
    derived: str | None = Field(default=None, description="SQL over the other metrics of its row.")
    drift: str | None = Field(default=None, description="SQL over {{current_df}}.name and {{base_df}}.name.")
    columns: Texts = Field(default=(TABLE,), min_length=1, description="One for each, as {{input_column}}.")
    description: str | None = Field(default=None, description="The comment on its column.")

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if sum(text is not None for text in (self.aggregate, self.derived, self.drift)) != 1:
            hint = "Write such as {name: revenue, aggregate: sum(amount)}."
            raise ConfigError.of(Code.MISSING_KEY, "a metric needs one of aggregate, derived and drift", hint)
        return self

    @property
    def kind(self) -> Kind:
        if self.aggregate is not None:
            return "aggregate"
        return "derived" if self.derived is not None else "drift"

    @property
    def what(self) -> str:
        return f"the metric {self.name}"

    def is_on(self, column: str) -> bool:
        return fold_name(column) in (fold_name(name) for name in self.columns)

    def sql(self, names: Mapping[str, str | None], quote: str = '"') -> str:
        """The metric's SQL, with each {{placeholder}} replaced by its quoted name."""
        known = {side: side for side in SIDES} if self.drift else {key: name for key, name in names.items() if name}

        def filled(match: re.Match[str]) -> str:
            placeholder = match["name"]
            if self.derived:
                hint = "Write a derived metric with the bare names of others, as in revenue / count."
            elif placeholder not in known:
                hint = "{{input_column}} needs columns. " + suggest(placeholder, known, "placeholders")
            else:
                return quote + known[placeholder].replace(quote, 2 * quote) + quote
            raise ConfigError.of(Code.VALUE, f"{self.what} cannot use {{{{{placeholder}}}}}", hint)

        return _PLACEHOLDER.sub(filled, getattr(self, self.kind))

    def needs(self) -> set[str]:
        """The metrics that a derived or drift one names, in lower case."""
        named = () if self.aggregate else sandbox.expression(self.sql({}), self.what, "row").columns or ()
        return {name.lower() for name in named}.difference(SIDES)


def in_order(metrics: Sequence[CustomMetric]) -> list[CustomMetric]:
    """The derived metrics, each after the metrics that it names."""
    derived = {metric.name.lower(): metric for metric in metrics if metric.derived}
    order = TopologicalSorter({name: metric.needs() for name, metric in derived.items()}).static_order()
    return [derived[name] for name in order if name in derived]


def faults(metrics: Sequence[CustomMetric], problem: str | None, names: Mapping[str, str | None]) -> Iterator[Problem]:
    """Check a profile's metrics. `problem` is the model's kind, and `names` has the values of the placeholders."""
    taken = {*PROFILE, *DRIFT}
    for index, metric in enumerate(metrics):
        try:
            if metric.name.lower() in taken:
                message = f"there is a metric {metric.name} already"
                raise ConfigError.of(Code.DUPLICATE, message, "Give it another name.")
            taken.add(metric.name.lower())
            if metric.aggregate:
                _check_aggregate(metric, names)
            else:
                _check_formula(metric, metrics, problem)
        except ProblemError as error:
            [fault] = error.problems
            yield Problem(fault.code, fault.message, fault.hint, ("metrics", index))
    try:
        with suppress(ProblemError):  # These were reported above.
            in_order(metrics)
    except CycleError as error:
        message = f"the metrics {' and '.join(dict.fromkeys(error.args[1]))} are defined in a circle"
        yield Problem(Code.CONFLICT, message, "Make one of them an aggregate.", ("metrics",))


def metric_names(column: str, metrics: Sequence[CustomMetric], problem: str | None, drift: bool = False) -> list[str]:
    """The numbers that a column's row has in the profile table, or in the drift table."""
    kinds = ("table", problem or "") if column == TABLE else ("column",)
    custom = [metric.name for metric in metrics if metric.is_on(column) and bool(metric.drift) == drift]
    return [*custom, *numbers(DRIFT if drift else PROFILE, *kinds)]


def _check_formula(metric: CustomMetric, metrics: Sequence[CustomMetric], problem: str | None) -> None:
    needs = metric.needs()
    for column in metric.columns:
        known = metric_names(column, metrics, problem)
        if missing := needs.difference(map(str.lower, known)):
            name = min(missing)
            hint = suggest(name, known, "metrics")
            if name in PROFILE or any(other.name.lower() == name and not other.drift for other in metrics):
                hint = "Metrics that name each other need the same columns."
            message = f"{metric.what} names {quoted(name)}, which the row {column} has not"
            raise ConfigError.of(Code.NOT_FOUND, message, hint)
    if metric.drift and not all(side in metric.sql({}) for side in SIDES):
        hint = "Write such as {{current_df}}.revenue - {{base_df}}.revenue."
        raise ConfigError.of(Code.VALUE, f"{metric.what} does not compare two windows", hint)
    # Try the formula on a row of nulls. It is put in a WHERE clause, where DuckDB refuses aggregates.
    sides = SIDES if metric.drift else SIDES[:1]
    nulls = ", ".join(["1", *(f"NULL::DOUBLE AS {sandbox.identifier(name)}" for name in needs)])
    sources = ", ".join(f"(SELECT {nulls}) AS {side}" for side in sides)
    with sandbox.converting_errors(metric.what), sandbox.connect() as connection:
        connection.sql(f"SELECT 1 FROM {sources} WHERE {sandbox.enclosed(metric.sql({}))}::DOUBLE IS NULL")


def _check_aggregate(metric: CustomMetric, names: Mapping[str, str | None]) -> None:
    """Only the shape of the SQL is checked, since the source and its dialect may not be known yet."""
    from fieldhealth.sql import guard

    text = metric.sql({**names, "input_column": None if metric.is_on(TABLE) else "x"})
    if fault := guard.aggregate_fault(text):
        hint = "Write one such as sum(amount); a derived metric can then work on several."
        raise ConfigError.of(Code.SQL, f"{metric.what} {fault}", hint)
