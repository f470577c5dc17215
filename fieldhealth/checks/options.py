"""The settings that may stand on a table, as its monitors' default, or on a monitor."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, model_validator

from fieldhealth.core.errors import Code, ConfigError, Problem
from fieldhealth.core.holidays import Holidays
from fieldhealth.core.models import Model, Texts, text_or
from fieldhealth.core.schedules import NAMED, Schedule
from fieldhealth.core.text import quoted
from fieldhealth.core.windows import Duration, ZoneName, seconds

Level = Literal["info", "warning", "critical"]
_RANKS = {level: index for index, level in enumerate(get_args(Level))}


def rank(level: str) -> int:
    if level not in _RANKS:
        raise ConfigError.of(Code.VALUE, f"{quoted(level)} is no level", "Give info, warning or critical.")
    return _RANKS[level]


class Sql(Model):
    sql: str = Field(kw_only=False, description="An expression that gives a date or a timestamp.")


def _schedule(value: Any) -> Any:
    if value == "external" or isinstance(value, Schedule):
        return value
    if isinstance(value, dict):
        return Schedule(**value)
    if isinstance(value, str) and value in NAMED:
        return Schedule(every=NAMED[value])
    hint = 'Write hourly, daily, weekly, monthly, external, or such as {every: 6h} or {cron: "0 6 * * *"}.'
    raise ConfigError.of(Code.VALUE, f"{quoted(value)} is no schedule", hint)


# What a caller may pass is wider than what the model keeps.
if TYPE_CHECKING:
    Timestamp = str | Sql | dict[str, str]
    When = str | Schedule | dict[str, Any]
    Span = str | timedelta
    Zone = str | ZoneInfo
else:
    Timestamp = text_or(Sql)
    When = Annotated[
        Literal["external"] | Schedule,
        BeforeValidator(_schedule, json_schema_input_type=Literal[*NAMED, "external"] | Schedule),
    ]
    Span, Zone = Duration, ZoneName


class Options(Model):
    timestamp: Timestamp | None = Field(default=None, description="The column, or {sql: ...}, that dates a row.")
    timezone: Zone | None = Field(default=None, description="The zone of windows and of naive timestamps.")
    holidays: Holidays = Field(default=(), description="Countries, subdivisions such as DE-BY, or dates.")
    schedule: When | None = Field(
        default=None, description="A calendar period, cron or external; on demand if left out."
    )
    delay: Span | None = Field(default=None, description="How long after a window's end its rows are all there.")
    recheck: Span | None = Field(default=None, description="The scheduler scans this span again, for late rows.")
    lookback: Span | None = Field(default=None, description="The span to scan, on demand or under external.")
    smart_training: bool = Field(default=True, description="Whether older rows fill the history that is lacking.")
    where: str | None = Field(default=None, description="A SQL filter on the rows.")
    timeout: Span = Field(default="10m", description="The longest that one SQL statement may take.")
    group_by: Texts | None = Field(
        default=None, min_length=1, description="Judge each value of these columns on its own."
    )
    level: Level = Field(default="warning", description="How serious a failure is.")
    notify: Texts = Field(
        default=("default",), description="The channels to alert; default stands for those so marked."
    )
    remind: Span | None = Field(default=None, description="Repeat an open incident's alert this often.")
    owner: str | None = Field(default=None, min_length=1, max_length=200, description="Who looks after it.")
    tags: Texts = Field(default=(), description="Labels to filter and route by.")
    description: str | None = Field(default=None, description="What it is for.")
    runbook: str | None = Field(default=None, min_length=1, description="What to do when it fails, or a link to that.")
    key: Texts = Field(default=(), description="The columns that identify a row, kept with failing rows.")
    samples: int = Field(default=5, ge=0, le=100, description="How many failing rows an incident keeps.")
    allow_empty: bool = Field(default=False, description="Whether no_data leaves the run healthy.")
    min_rows: int = Field(default=0, ge=0, description="With fewer rows, a window or group is not judged.")

    @model_validator(mode="before")
    @classmethod
    def _none_takes_a_default_back(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {
            key: field.default
            for key, field in Options.model_fields.items()
            if key in settings and (settings[key] is None or str(settings[key]) == "none")
        }

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(str(self.timezone or "UTC"))

    @property
    def timestamp_key(self) -> object:
        """The timestamp setting for digests. SQL is put in a tuple, so that it differs from a column's name."""
        return (self.timestamp.sql,) if isinstance(self.timestamp, Sql) else self.timestamp

    @property
    def period(self) -> str | None:
        return self.schedule.period if isinstance(self.schedule, Schedule) else None

    @property
    def is_scheduled(self) -> bool:
        """Whether the scheduler runs it."""
        return isinstance(self.schedule, Schedule)

    @property
    def hours(self) -> float | None:
        """The length of a usual window."""
        if isinstance(self.schedule, Schedule):
            return self.schedule.hours
        return seconds(self.span) / 3_600 if self.span else None

    @property
    def span(self) -> str | None:
        """The lookback, where it applies."""
        return str(self.lookback) if self.lookback and self.timestamp and not self.period else None

    @property
    def grouping(self) -> tuple[str, ...]:
        return tuple(self.group_by or ())

    @property
    def expressions(self) -> dict[str, str]:
        """The SQL in these settings, by its key."""
        given = {"timestamp": self.timestamp.sql} if isinstance(self.timestamp, Sql) else {}
        return given if self.where is None else given | {"where": self.where}

    def ineffective_settings(self, applied_to: Sequence["Options"]) -> Iterator[Problem]:
        """Find the settings written here that have no effect on any of the monitors that they apply to."""
        if self.lookback and str(self.lookback).startswith("0"):
            yield Problem(Code.VALUE, "a lookback of 0 holds no rows", "Give a span, or none.", ("lookback",))
        if self.lookback and not any(options.span for options in applied_to):
            hint = "It needs a timestamp, and a schedule that is external or left out."
            yield Problem(Code.CONFLICT, "lookback has no effect here", hint, ("lookback",))
        if self.remind and not seconds(str(self.remind)):
            yield Problem(Code.VALUE, "a reminder cannot come every 0 seconds", "Give a span, or none.", ("remind",))
        if not seconds(str(self.timeout)):
            yield Problem(Code.VALUE, "a timeout of 0 allows nothing", "Give a span.", ("timeout",))
        for key in ("delay", "recheck"):
            if getattr(self, key) not in (None, "0s") and not any(options.period for options in applied_to):
                hint = "It needs a calendar schedule, such as schedule: daily."
                yield Problem(Code.CONFLICT, f"{key} has no effect here", hint, (key,))
