"""The shape of a project file, as models and as a JSON Schema for editors."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field
from pydantic.json_schema import models_json_schema

from fieldhealth.activity import Activity, View
from fieldhealth.alerts import Channel
from fieldhealth.checks import TESTS, Options, Profile
from fieldhealth.checks.ranges import RangeTest
from fieldhealth.core.models import Model, Texts
from fieldhealth.core.windows import Duration, ZoneName
from fieldhealth.sources import SourceSetting
from fieldhealth.store.store import refuse_url

DEFAULT_STORE = ".fieldhealth/store.db"
_RANGED = [test.__name__ for test in TESTS.values() if issubclass(test, RangeTest)]


class TableSettings(Options):
    """A table. Its other settings are the defaults of its monitors."""

    source: SourceSetting = Field(description="A file, glob, folder or database.")
    monitors: list[Any] | None = Field(default=None, description="The tests to run on it.")
    profile: dict[str, Any] | None = Field(default=None, description="Statistics of each column, and their drift.")


class IncludedFile(Model):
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
    store: Annotated[str, AfterValidator(refuse_url)] = Field(
        default=DEFAULT_STORE, min_length=1, description="The store's file."
    )
    retention: Duration = Field(default="400d", description="How long results are kept.")
    channels: dict[str, Any] = Field(default={}, description="Where alerts go, by name.")
    activity: dict[str, Any] | None = Field(default=None, description="Delta logs and event logs to collect.")
    include: Texts = Field(default=(), description="More files with tables; globs work.")


def json_schema() -> dict[str, Any]:
    classes: list[type[Model]] = [ProjectFile, Activity, View, Channel, TableSettings, Profile, *TESTS.values()]
    models = models_json_schema([(model, "validation") for model in classes])[1]["$defs"]
    for model in models.values():
        for key, setting in model["properties"].items():
            # Any value may be a substitution, and a default that a table can give may be taken back.
            also: list[dict[str, Any]] = [{"type": "string", "pattern": r"\$\{\w+\}"}]
            also += [{"const": "none"}] if key in Options.model_fields else []
            also += [{"type": "number"}] if key in ("column", "name", "group_by", "timestamp") else []
            about = {word: setting.pop(word) for word in ("description", "default") if word in setting}
            model["properties"][key] = about | {"anyOf": [setting, *also]}
    branches, known = [], []
    for name, test in TESTS.items():
        spellings = [name, name.upper(), name.title(), name.capitalize(), *([None] if name == "null" else [])]
        models[test.__name__]["properties"]["test"] = this = {"enum": list(dict.fromkeys(spellings))}
        branches.append({"if": {"properties": {"test": this}}, "then": {"$ref": f"#/$defs/{test.__name__}"}})
        known += this["enum"]
    monitor = {"type": "object", "required": ["test"], "properties": {"test": {"enum": known}}, "allOf": branches}
    table, project = models["TableSettings"], models.pop("ProjectFile")
    for name, keys in {
        "Unique": ("column", "columns"),
        "Freshness": ("max", "auto"),
        **dict.fromkeys(_RANGED, ("min", "max", "auto")),
    }.items():
        models[name]["anyOf"] = [{"required": [key]} for key in keys]
    table["anyOf"] = [{"required": ["monitors"]}, {"required": ["profile"]}]
    table["properties"]["profile"]["anyOf"] = [{"$ref": "#/$defs/Profile"}]
    table["properties"]["monitors"]["anyOf"] = [{"type": "array", "minItems": 1, "items": monitor}]
    tables = {"type": "object", "additionalProperties": {"$ref": "#/$defs/TableSettings"}}
    project["properties"]["tables"]["anyOf"] = [tables]
    project["properties"]["activity"]["anyOf"] = [{"$ref": "#/$defs/Activity"}]
    models["Activity"]["properties"]["views"]["anyOf"] = [
        {"type": ["array", "null"], "items": {"$ref": "#/$defs/View"}}
    ]
    project["properties"]["channels"]["anyOf"] = [
        {"type": "object", "additionalProperties": {"$ref": "#/$defs/Channel"}}
    ]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **project,
        "title": "fieldhealth",
        "$defs": models,
    }
