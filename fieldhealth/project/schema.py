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
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]
    ),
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
    _, schema = models_json_schema(
        [(model, "validation") for model in (ProjectFile, TableSettings, *TESTS.values())]
    )
    models = schema["$defs"]
    for model in models.values():
        for key, setting in model["properties"].items():
            # Any value may be a substitution, and a default that a table can give may be taken back.
            also: list[dict[str, Any]] = [{"type": "string", "pattern": r"\$\{\w+\}"}]
            also += [{"const": "none"}] if key in Options.model_fields else []
            about = {word: setting.pop(word) for word in ("description", "default") if word in setting}
            model["properties"][key] = about | {"anyOf": [setting, *also]}
    branches = []
    for name, test in TESTS.items():
        names = {
            "enum": list(
                dict.fromkeys([name, name.upper(), name.title(), *([None] if name == "null" else [])])
            )
        }
        models[test.__name__]["properties"]["test"] = names
        branches.append({"if": {"properties": {"test": names}}, "then": {"$ref": f"#/$defs/{test.__name__}"}})
    known = [name for branch in branches for name in branch["if"]["properties"]["test"]["enum"]]
    monitor = {
        "type": "object",
        "required": ["test"],
        "properties": {"test": {"enum": known}},
        "allOf": branches,
    }
    table, project = models["TableSettings"], models.pop("ProjectFile")
    table["properties"]["monitors"] |= {"anyOf": [{"type": "array", "minItems": 1, "items": monitor}]}
    table["required"].append("monitors")
    project["properties"]["tables"] |= {
        "anyOf": [{"type": "object", "additionalProperties": {"$ref": "#/$defs/TableSettings"}}]
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **project,
        "title": "fieldhealth",
        "$defs": models,
    }
