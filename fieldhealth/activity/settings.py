"""The `activity` block of a project file."""

import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fieldhealth.checks import Level
from fieldhealth.checks.options import When
from fieldhealth.core.errors import Code, ConfigError, at_setting
from fieldhealth.core.models import Model, Texts, listed
from fieldhealth.core.schedules import Schedule
from fieldhealth.core.text import quoted
from fieldhealth.core.windows import Duration, seconds, window_of
from fieldhealth.sources import Source, SourceSetting
from fieldhealth.sources.buckets.options import SecretSettings
from fieldhealth.sources.buckets.urls import is_bucket_url, split_url
from fieldhealth.store.activity_views import DEFAULT_VIEWS, RESERVED

MAX_FAILED_PERCENT = 1
Percent = Annotated[float, Field(ge=0, le=100)]


def _percent_by_name(value: Any) -> Any:
    by_name = value if isinstance(value, dict) else {"*": value}
    if not all(type(percent) in (int, float) and 0 <= percent <= 100 for percent in by_name.values()):
        hint = "Give one number, such as 5, or one for each expectation, such as {valid_id: 0}."
        raise ConfigError.of(Code.VALUE, "max_failed_percent takes numbers from 0 to 100", hint)
    return by_name


PercentByName = Annotated[
    dict[str, float], BeforeValidator(_percent_by_name, json_schema_input_type=Percent | dict[str, Percent])
]


class View(Model):
    """A query that `fieldhealth sql` sees as a table. A default view is kept by its name alone."""

    name: Annotated[str, AfterValidator(str.lower)] = Field(min_length=1, description="Its name in SQL.")
    sql: str | None = Field(default=None, description="One SELECT, in DuckDB's dialect.")
    sql_path: str | None = Field(default=None, description="A file with that SELECT.")

    @model_validator(mode="after")
    def _one_query(self) -> Self:
        if self.sql is not None and self.sql_path is not None:
            raise ConfigError.of(Code.CONFLICT, f"the view {self.name} has both sql and sql_path", "Keep one.")
        if self.sql is None and self.sql_path is None and self.name not in DEFAULT_VIEWS:
            raise ConfigError.of(Code.MISSING_KEY, f"the view {self.name} needs sql or sql_path", "Add one.")
        return self

    def query(self, folder: Path, taken: list[str]) -> str:
        """`taken` are the names of the project's tables, and of the views before it."""
        if self.name in RESERVED or self.name in taken:
            raise ConfigError.of(Code.DUPLICATE, f"there is a table or view {quoted(self.name)} already", "Rename it.")
        try:
            if self.sql_path is not None:
                return (folder / os.path.expanduser(self.sql_path)).read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            hint = "It must be a UTF-8 file; its path starts at the project file's folder."
            raise ConfigError.of(Code.NO_FILE, f"cannot read {self.sql_path}", hint, ("sql_path",)) from error
        return DEFAULT_VIEWS[self.name] if self.sql is None else self.sql


class Activity(Model):
    """The logs that `fieldhealth collect` takes in."""

    delta: Texts = Field(default=(), description="Delta tables: a folder, folder/* or folder/**.")
    iceberg: Annotated[
        tuple[SourceSetting, ...], BeforeValidator(listed, json_schema_input_type=str | Source | list[str | Source])
    ] = Field(default=(), description="Iceberg tables: a catalog with a table such as shop.*, or a table's folder.")
    storage_options: SecretSettings = Field(default={}, description="A bucket's credentials, region and endpoint.")
    event_logs: dict[str, str] = Field(default={}, description="Each pipeline's event log, by a name for it.")
    job_runs: str | None = Field(default=None, description="An export of job runs, to pair with pipelines' updates.")
    skip: Texts = Field(default=(), description="Tables, or names of event logs, to leave out; * and ? work.")
    max_concurrent_streams: int = Field(default=10, ge=1, le=20, description="How many sources are read at once.")
    schedule: When | None = Field(default=None, description="When the scheduler collects.")
    level: Level = Field(default="warning", description="How serious a late or short table, or a failed run, is.")
    notify: Texts = Field(default=("default",), description="The channels to alert.")
    remind: Duration | None = Field(default=None, description="Repeat an open incident's alert this often.")
    owner: str | None = Field(default=None, min_length=1, max_length=200, description="Who looks after these tables.")
    tags: Texts = Field(default=(), description="Labels to filter and route by.")
    description: str | None = Field(default=None, description="What they are for.")
    runbook: str | None = Field(default=None, min_length=1, description="What to do when one fails, or a link to that.")
    timeout: Duration = Field(default="10m", description="How long a source may take to answer.")
    sensitivity: float = Field(default=0, ge=-5, le=5, description="5 halves the learned bands, -5 doubles them.")
    max_failed_percent: PercentByName = Field(
        default={"*": MAX_FAILED_PERCENT}, description="The share of records that may fail a pipeline's expectation."
    )
    retention: Duration | None = Field(default=None, description="How long what is collected is kept; else for good.")
    views: list[dict[str, object]] | None = Field(default=None, description="In place of the default views.")

    @model_validator(mode="after")
    def _paths_are_local_or_in_buckets(self) -> Self:
        settings: dict[str, Sequence[str | None]]
        settings = {"delta": self.delta, "event_logs": [*self.event_logs.values()], "job_runs": [self.job_runs]}
        settings["iceberg"] = [it if isinstance(it, str) else it.url or it.path or None for it in self.iceberg]
        for key, paths in settings.items():
            for path in (path for path in paths if path is not None):
                with at_setting(key):
                    if is_bucket_url(path):
                        split_url(path)
                    elif not path or "://" in path:
                        hint = "A URL starts with s3://, gs:// or az://."
                        raise ConfigError.of(Code.VALUE, f"{key} takes paths on this machine or in a bucket", hint)
        return self

    @model_validator(mode="after")
    def _catalogs_have_distinct_names(self) -> Self:
        catalogs: dict[str, Any] = {}
        for source in self.iceberg_sources():
            if (
                source.catalog is not None
                and catalogs.setdefault(source.catalog_name, source.catalog) != source.catalog
            ):
                hint = "A table is collected under its catalog's name, so give each catalog its own."
                raise ConfigError.of(Code.DUPLICATE, "two catalogs have the same name", hint, ("iceberg",))
        return self

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        return ((key, "..." if key == "storage_options" else value) for key, value in super().__repr_args__())

    def source_at(self, path: str) -> Source:
        return Source(path, storage_options=self.storage_options)

    def iceberg_sources(self) -> list[Source]:
        sources = (Source(it) if isinstance(it, str) else it for it in self.iceberg)
        return [it.model_copy(update={"storage_options": it.storage_options or self.storage_options}) for it in sources]

    def failed_percent_allowed(self, dataset: str, expectation: str) -> float:
        """The first pattern that matches decides."""
        for pattern, percent in self.max_failed_percent.items():
            if fnmatchcase(expectation, pattern) or fnmatchcase(f"{dataset}.{expectation}", pattern):
                return percent
        return MAX_FAILED_PERCENT

    @property
    def has_sources(self) -> bool:
        return bool(self.delta or self.iceberg or self.event_logs or self.job_runs)

    @model_validator(mode="after")
    def _spans_are_not_zero(self) -> Self:
        for key, span in (("remind", self.remind), ("timeout", self.timeout), ("retention", self.retention)):
            if span is not None and not seconds(span):
                raise ConfigError.of(Code.VALUE, f"{key} cannot be 0", "Give a span, such as 10m.", (key,))
        return self

    @property
    def is_scheduled(self) -> bool:
        return isinstance(self.schedule, Schedule)

    def last_and_next_due(self, now: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
        schedule = self.schedule
        assert isinstance(schedule, Schedule)
        last = schedule.latest(now, "0", zone)
        return schedule.due(last, "0", zone), schedule.due(window_of(last.end, schedule.period, zone), "0", zone)
