"""The shape of a project file, as models and as a JSON Schema for editors."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from pydantic.json_schema import models_json_schema

from fieldhealth.checks import TESTS, Options
from fieldhealth.models import Model
from fieldhealth.sources import SourceSetting
from fieldhealth.windows import ZoneName

_Paths = Annotated[
    list[str],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]),
]


class TableSettings(Options):
    """A table. Its other settings are the defaults of its monitors."""

    source: SourceSetting = Field(description="A file, glob or folder.")
    monitors: list[Any] | None = Field(default=None, description="The tests to run on it.")


class IncludedFile(Model):
    tables: dict[str, Any] | None = Field(default=None, description="The tables, by name.")


class ProjectFile(IncludedFile):
    """A fieldhealth project. Relative paths start at the file that holds them."""

    timezone: ZoneName = Field(default="UTC", description="The zone of windows and of naive timestamps.")
    store: str | None = Field(default=None, min_length=1, description="By default .fieldhealth/store.db.")
    include: _Paths = Field(default=[], description="More files with tables; globs work.")


def json_schema() -> dict[str, Any]:
    classes: list[type[Model]] = [ProjectFile, TableSettings, *TESTS.values()]
    models = models_json_schema([(model, "validation") for model in classes])[1]["$defs"]
    for model in models.values():
        for key, setting in model["properties"].items():
            # Any value may be a substitution, and a default that a table can give may be taken back.
            also: list[dict[str, Any]] = [{"type": "string", "pattern": r"\$\{\w+\}"}]
            also += [{"const": "none"}] if key in Options.model_fields else []
            about = {word: setting.pop(word) for word in ("description", "default") if word in setting}
            model["properties"][key] = about | {"anyOf": [setting, *also]}
    branches, known = [], []
    for name, test in TESTS.items():
        spellings = [name, name.upper(), name.title(), *([None] if name == "null" else [])]
        models[test.__name__]["properties"]["test"] = this = {"enum": spellings}
        branches.append({"if": {"properties": {"test": this}}, "then": {"$ref": f"#/$defs/{test.__name__}"}})
        known += spellings
    monitor = {"type": "object", "required": ["test"], "properties": {"test": {"enum": known}}, "allOf": branches}
    table, project = models["TableSettings"], models.pop("ProjectFile")
    table["required"].append("monitors")
    table["properties"]["monitors"]["anyOf"] = [{"type": "array", "minItems": 1, "items": monitor}]
    tables = {"type": "object", "additionalProperties": {"$ref": "#/$defs/TableSettings"}}
    project["properties"]["tables"]["anyOf"] = [tables]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **project,
        "title": "fieldhealth",
        "$defs": models,
    }
