"""The shape of a project file, as models and as a JSON Schema for editors."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field
from pydantic.json_schema import models_json_schema

from fieldhealth.alerts import Channel
from fieldhealth.checks import TESTS, Freshness, Options, Profile, Unique
from fieldhealth.checks.ranges import RangeTest
from fieldhealth.core.models import Model, Texts
from fieldhealth.core.windows import Duration, ZoneName
from fieldhealth.sources import SourceSetting
from fieldhealth.store.backend import refuse_other_urls

DEFAULT_STORE = ".fieldhealth/store.db"
_DRAFT = "https://json-schema.org/draft/2020-12/schema"


class TableSettings(Options):
    """A table. Its other settings are the defaults of its monitors."""

    source: SourceSetting = Field(default="", description="A file, glob, folder or database.")
    monitors: list[Any] | None = Field(default=None, description="The tests to run on it.")
    depends_on: Texts = Field(default=(), description="The tables that it is made from.")
    profile: dict[str, Any] | None = Field(default=None, description="Statistics of each column, and their drift.")
    contract: str | None = Field(default=None, min_length=1, description="An Open Data Contract Standard file.")


class DiscoverSettings(TableSettings):
    """The tables that match a pattern. The other settings are those of each of them."""

    source: SourceSetting = Field(default="", description="Such as lake/*, or a database with table: shop.*.")
    exclude: Texts = Field(default=(), description="Patterns of the tables to leave out.")


class EachSettings(Model):
    each: Texts = Field(min_length=1, description="In place of column: a monitor for each one that matches.")
    exclude: Texts = Field(default=(), description="Patterns of the columns that each leaves out.")


class Use(Model):
    """It stands for the monitors of a set."""

    use: Texts = Field(min_length=1, description="The name of a set in monitor_sets, or a list of them.")


class DbtSettings(Model):
    """A dbt project, whose tables and tests become tables and monitors."""

    manifest: str = Field(default="target/manifest.json", min_length=1, description="The manifest that dbt writes.")
    url: str = Field(min_length=1, description="The database that dbt builds in: its URL, or a DuckDB file.")
    select: Texts = Field(default=(), description="As dbt's --select; by default, everything.")
    exclude: Texts = Field(default=(), description="As dbt's --exclude.")


class IncludedFile(Model):
    defaults: dict[str, Any] | None = Field(default=None, description="Settings for the tables that lack their own.")
    monitor_sets: dict[str, Any] = Field(default={}, description="Lists of monitors for tables to use, by name.")
    discover: list[Any] = Field(default=[], description="Patterns of tables.")
    tables: dict[str, Any] | None = Field(default=None, description="The tables, by name.")


class ProjectFile(IncludedFile):
    """A fieldhealth project. Relative paths start at the file that holds them."""

    name: str | None = Field(
        default=None,
        min_length=1,
        max_length=200,
        description="It keeps projects in one store apart; by default the file's name.",
    )
    timezone: ZoneName = Field(default="UTC", description="The zone of windows and of naive timestamps.")
    store: Annotated[str, AfterValidator(refuse_other_urls)] = Field(
        default=DEFAULT_STORE, min_length=1, description="The store's file, or its postgresql:// URL."
    )
    retention: Duration = Field(default="400d", description="How long results are kept.")
    channels: dict[str, Any] = Field(default={}, description="Where alerts go, by name.")
    activity: dict[str, Any] | None = Field(default=None, description="Delta logs and event logs to collect.")
    dbt: DbtSettings | None = Field(default=None, description="A dbt project to take tables and tests from.")
    include: Texts = Field(default=(), description="More files with tables; globs work.")


def json_schema() -> dict[str, Any]:
    from fieldhealth.activity import Activity, View

    models: list[type[Model]] = [ProjectFile, Activity, View, Channel, Options, TableSettings, Use, Profile]
    models += [DiscoverSettings, EachSettings, *TESTS.values()]
    references, generated = models_json_schema([(model, "validation") for model in models])
    definitions = generated["$defs"]
    # Definitions are found by their references, since a registered test may share its class name with another model.
    reference = {model: references[model, "validation"] for model in models}
    schema = {model: definitions[reference[model]["$ref"].removeprefix("#/$defs/")] for model in models}
    for definition in definitions.values():
        for key, setting in definition.get("properties", {}).items():
            definition["properties"][key] = _widened(key, setting)

    branches, all_spellings = [], []
    for name, test in TESTS.items():
        spellings: list[str | None] = list(dict.fromkeys([name, name.upper(), name.title(), name.capitalize()]))
        if name == "null":
            spellings.append(None)  # YAML reads a bare null as no value.
        all_spellings += spellings
        schema[test]["properties"]["test"] = {"enum": spellings}
        branches.append({"if": {"properties": {"test": {"enum": spellings}}}, "then": reference[test]})
        if issubclass(test, RangeTest):
            schema[test]["anyOf"] = _one_required("min", "max", "auto")
        if "column" in test.model_fields:
            schema[test]["properties"] |= schema[EachSettings]["properties"]
            if "column" in schema[test].get("required", ()):
                schema[test]["required"].remove("column")
                schema[test]["oneOf"] = _one_required("column", "each")
    schema[Unique]["anyOf"] = _one_required("column", "columns", "each")
    schema[DiscoverSettings]["required"] = ["source"]
    schema[Freshness]["anyOf"] = _one_required("max", "auto")
    monitor = {
        "type": "object",
        "required": ["test"],
        "properties": {"test": {"enum": all_spellings}},
        "allOf": branches,
    }
    monitors = {"type": "array", "minItems": 1, "items": {"anyOf": [monitor, reference[Use]]}}
    definitions["monitors"], monitors = monitors, {"$ref": "#/$defs/monitors"}

    # The models leave these settings untyped, so that the loader can check each entry on its own.
    nested: dict[tuple[type[Model], str], dict[str, Any]] = {
        (TableSettings, "profile"): reference[Profile],
        (TableSettings, "monitors"): monitors,
        (DiscoverSettings, "profile"): reference[Profile],
        (DiscoverSettings, "monitors"): monitors,
        (ProjectFile, "discover"): {"type": "array", "items": reference[DiscoverSettings]},
        (ProjectFile, "defaults"): reference[Options],
        (ProjectFile, "monitor_sets"): {"type": "object", "additionalProperties": monitors},
        (ProjectFile, "tables"): {"type": "object", "additionalProperties": reference[TableSettings]},
        (ProjectFile, "channels"): {"type": "object", "additionalProperties": reference[Channel]},
        (ProjectFile, "activity"): reference[Activity],
        (Activity, "views"): {"type": ["array", "null"], "items": reference[View]},
    }
    for (model, key), shape in nested.items():
        schema[model]["properties"][key]["anyOf"] = [shape]
    root = definitions.pop(reference[ProjectFile]["$ref"].removeprefix("#/$defs/"))
    return {"$schema": _DRAFT, **root, "title": "fieldhealth", "$defs": definitions}


def _widened(key: str, setting: dict[str, Any]) -> dict[str, Any]:
    """Also allow a substitution, `none` where it takes a table's default back, and a number where it is a name."""
    choices = [setting, {"type": "string", "pattern": r"\$\{\w+\}"}]
    if key in Options.model_fields:
        choices.append({"const": "none"})
    if key in ("column", "name", "group_by", "timestamp"):
        choices.append({"type": "number"})
    return {word: setting.pop(word) for word in ("description", "default") if word in setting} | {"anyOf": choices}


def _one_required(*keys: str) -> list[dict[str, Any]]:
    return [{"required": [key]} for key in keys]
