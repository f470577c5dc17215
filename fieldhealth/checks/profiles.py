"""The settings of a table's profile."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fieldhealth.checks import custom
from fieldhealth.checks.base import Measure, Monitor
from fieldhealth.checks.custom import CustomMetric
from fieldhealth.core.errors import Code, ConfigError, Problem
from fieldhealth.core.models import Texts, listed
from fieldhealth.core.profile_columns import TABLE
from fieldhealth.core.text import quoted
from fieldhealth.metrics import Rows
from fieldhealth.thresholds import Fixed

Granularity = Literal["5m", "30m", "1h", "1d", "1w", "2w", "3w", "4w", "1mo", "1y"]
_INFERENCE = ("problem", "prediction", "label", "model_id", "probability", "positive")


class Profile(Monitor):
    """Statistics of each column by window and slice, and their drift. It runs as a monitor, and judges nothing."""

    test: Literal["profile"] = "profile"
    type: Literal["snapshot", "time_series", "inference"] = Field(default="snapshot", description="What a window is.")
    granularities: Annotated[
        Sequence[Granularity], BeforeValidator(listed, json_schema_input_type=Granularity | list[Granularity])
    ] = Field(default=("1d",), min_length=1, description="The lengths of its windows.")
    slices: Texts = Field(default=(), max_length=50, description="Columns or SQL expressions, each applied on its own.")
    columns: Texts | None = Field(default=None, description="The only columns to profile.")
    exclude: Texts = Field(default=(), description="Columns of which nothing may be kept.")
    baseline: Any = Field(default=None, description="The source, or the project's table, to compare each window with.")
    metrics: Sequence[CustomMetric] = Field(default=(), max_length=500, description="More numbers, in SQL.")
    problem: Literal["classification", "regression"] | None = Field(default=None, description="What the model does.")
    prediction: str | None = Field(default=None, description="The column with the model's answer.")
    label: str | None = Field(default=None, description="The column with the right answer, which may come late.")
    model_id: str | None = Field(default=None, description="The column with the model's version.")
    probability: str | dict[Any, str] | None = Field(
        default=None, description="The column with the positive class's probability, or one for each class."
    )
    positive: str | bool | None = Field(
        default=None, description="The positive one of two classes, unless it is 1 or true."
    )
    by_window = False

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if problems := [*self._problems(), *custom.faults(self.metrics, self.problem, self.placeholders)]:
            raise ConfigError(*problems)
        return self

    def _problems(self) -> Iterator[Problem]:
        if self.type == "inference" and not (self.problem and self.prediction):
            yield Problem(Code.MISSING_KEY, "an inference profile needs problem and prediction", "Add them.")
        for keys, applies, needed in (
            (_INFERENCE, self.type == "inference", "type: inference"),
            (("probability", "positive"), self.problem != "regression", "problem: classification"),
            (("granularities",), self.has_windows, "type: time_series"),
        ):
            for key in keys:
                if not applies and key in self.model_fields_set and getattr(self, key):
                    yield Problem(Code.CONFLICT, f"{key} has no effect here", f"It needs {needed}.", (key,))
        for name in (*self.slices, self.prediction, self.label, self.model_id):
            if name and self.hides(name):
                hint = "The values of slices, classes and model ids are stored, so their columns cannot be excluded."
                yield Problem(Code.CONFLICT, f"{quoted(name)} needs a column that is excluded", hint, ("exclude",))

    @property
    def has_windows(self) -> bool:
        """Whether its rows fall in windows."""
        return self.type != "snapshot"

    def hides(self, text: str) -> bool:
        """Whether a column's name or a slice's SQL names a column that it excludes."""
        edge = r"[\w ]" if re.fullmatch(r"[\w .]*", text) else r"\w"  # In a plain name, "id" is not in "user id".
        excluded = (re.escape(column.strip()) for column in self.exclude)
        return any(re.search(rf"(?i)(?<!{edge}){column}(?!{edge})", text.strip()) for column in excluded)

    @property
    def placeholders(self) -> dict[str, str | None]:
        return {"prediction_col": self.prediction, "label_col": self.label}

    @property
    def probabilities(self) -> list[str]:
        if isinstance(self.probability, dict):
            return list(self.probability.values())
        return [self.probability] if self.probability else []

    @property
    def inputs(self) -> list[str]:
        """The columns that its settings name, but not in SQL."""
        named = (name for metric in self.metrics for name in metric.columns if name != TABLE)
        inferred = filter(None, (self.prediction, self.label, self.model_id))
        return [*(self.columns or ()), *self.slices, *named, *inferred, *self.probabilities]

    @property
    def recipe(self) -> tuple[Any, ...]:
        """The settings that decide what is stored for a window, given its rows."""
        metrics = [metric.model_dump(exclude={"description"}) for metric in self.metrics]
        inference = (str(getattr(self, key)) for key in _INFERENCE)
        return self.type, self.slices, self.columns, self.exclude, metrics, *inference

    @property
    def about(self) -> dict[str, Any]:
        """The settings that the store needs to build the profile's SQL tables."""
        metrics = {metric.name: (metric.kind, metric.description) for metric in self.metrics}
        return {"problem": self.problem, "model_id": self.model_id, "metrics": metrics}

    @property
    def grouping(self) -> tuple[str, ...]:
        return ()

    @property
    def span(self) -> None:
        return None

    def missing_timestamp(self) -> Problem:
        hint = "Give its table one, or write type: snapshot."
        return Problem(Code.MISSING_KEY, f"a profile of the type {self.type} needs a timestamp", hint)

    def measures(self) -> list[Measure]:
        return [Measure("row_count", Rows(), Fixed(0, None, "range"), "")]
