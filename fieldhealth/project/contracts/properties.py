"""Monitors for an object's properties: types, required, unique, keys, lists, patterns and bounds."""

import re
from collections.abc import Iterator
from datetime import datetime, time
from typing import NamedTuple

from fieldhealth.core.text import quoted
from fieldhealth.project.contracts.reading import Part
from fieldhealth.project.contracts.subject import Settings, Subject
from fieldhealth.project.translating import Untranslatable, cast

TYPES = {
    "string": "text",
    "integer": "integer",
    "number": "number",
    "boolean": "boolean",
    "date": "date",
    "timestamp": "timestamp",
    "time": "time",
    "object": "object",
    "map": "object",
    "array": "list",
    "vector": "list",
}
_BOUNDS = {"minimum": ">=", "maximum": "<=", "exclusiveMinimum": ">", "exclusiveMaximum": "<"}
_CHECKED = {"required", "unique", "primaryKey", "enum", "logicalTypeOptions", "properties", "quality", "relationships"}
# These keys describe the data, and promise nothing about its values.
_DESCRIBING = re.compile(
    "id|name|description|tags|examples|context|synonyms|deprecated|classification|businessName|encryptedName"
    "|(physical|logical|semantic)Type|physicalName|primaryKeyPosition|partitioned|partitionKeyPosition"
    "|transform(SourceObjects|Logic|Description)|criticalDataElement|dataGranularityDescription"
    "|authoritativeDefinitions|customProperties"
)


class Property(NamedTuple):
    column: str  # A nested property has its path, as in address.zip.
    part: Part


def properties_of(owner: Part, prefix: str = "") -> Iterator[Property]:
    """The properties at every depth. A key that is neither checked nor a mere description gets a note."""
    for key in owner.value:
        if key not in _CHECKED and not _DESCRIBING.fullmatch(key):
            owner.note(key, f"{key} of {prefix.rstrip('.') or 'the object'}", "there is no test for it")
    for part in owner.parts("properties"):
        if not part.names:
            part.note("name", "a property", "it has no name")
        elif part.value.get("semanticType", "column") != "column":
            part.note("semanticType", part.names[0], "it is no column")
        else:
            yield Property(prefix + part.names[0], part)
            yield from properties_of(part, f"{prefix}{part.names[0]}.")


def add_schema(subject: Subject, properties: list[Property]) -> None:
    columns = {}
    for column, part in properties:
        columns[column] = "any"
        with part.clause("logicalType", f"the type of {column}"):
            columns[column] = _type_of(part, subject.contract)
    if columns:
        subject.add(subject.object, "properties", "schema", {"test": "schema", "columns": columns})


def add_primary_key(subject: Subject, properties: list[Property]) -> None:
    if key := [it.column for it in properties if it.part.value.get("primaryKey") is True]:
        subject.add(subject.object, "properties", "primaryKey", {"test": "unique", "columns": key})


def add_property(subject: Subject, column: str, part: Part) -> None:
    for key in ("required", "unique", "enum"):
        with part.clause(key, f"{key} of {column}"):
            if settings := _keyword(subject, column, part, key):
                subject.add(part, key, f"{key}:{column}", {"column": column} | settings)
    with part.clause("logicalTypeOptions", f"logicalTypeOptions of {column}"):
        options = part.part("logicalTypeOptions")
        for key in options.value:
            with options.clause(key, f"{key} of {column}"):
                subject.add(options, key, f"{key}:{column}", _option(subject, column, options, key))


def _type_of(part: Part, contract: Part) -> str:
    logical, physical = part.text("logicalType"), part.text("physicalType").lower()
    if logical and logical not in TYPES:
        raise Untranslatable(f"{quoted(logical)} is no logicalType")
    if logical == "date" and contract.text("apiVersion").startswith("v3.0."):
        kinds = {"timestamp": "timestamp", "datetime": "timestamp", "date": "date", "time": "time"}
        if not (kind := next((kind for start, kind in kinds.items() if physical.startswith(start)), None)):
            raise Untranslatable("in v3.0 a date may be a timestamp or a time, and no physicalType says which")
        return kind
    if logical in ("object", "map", "array", "string") and re.match("json|variant|bytea|blob|(var)?binary", physical):
        raise Untranslatable(f"sources differ in what they make of {physical}")
    return TYPES.get(logical, "any")


def _keyword(subject: Subject, column: str, part: Part, key: str) -> Settings | None:
    if key == "unique":
        return {"test": "unique"} if part.flag(key) else None
    if key == "enum":
        allowed = [entry.value.get("value") for entry in part.parts(key)]
        return {"test": "values", "allowed": allowed} if allowed else None
    if not any([part.flag(key), part.flag("primaryKey")]):
        return None
    # A nested property is required only where the object around it is there.
    parent = column.removesuffix(part.names[0]).rstrip(".")
    return {"test": "null", "where": f"{subject.quoted(parent)} IS NOT NULL" if parent else None}


def _option(subject: Subject, column: str, options: Part, key: str) -> Settings:
    name, value = subject.quoted(column), options.value[key]
    if key in ("minLength", "maxLength"):
        return {"test": "string_length", "column": column, key[:3]: options.number(key)}
    if key == "pattern":  # As in JSON Schema, a pattern is not anchored.
        return {"test": "regex", "column": column, "pattern": options.text(key), "match": "anywhere"}
    if key == "format" and value in ("email", "uuid"):
        return {"test": value, "column": column}
    if key == "format" and (size := re.fullmatch("([iu])(8|16|32|64)", str(value))):
        lowest = 0 if size[1] == "u" else -(2 ** (int(size[2]) - 1))
        return {"test": "rule", "sql": f"{name} BETWEEN {lowest} AND {lowest + 2 ** int(size[2]) - 1}"}
    if key == "multipleOf":
        step = options.number(key)
        if step <= 0:
            raise Untranslatable("it must be above 0")
        if step == step.to_integral_value():
            whole = cast(name, "BIGINT", subject.dialect)
            return {"test": "rule", "sql": f"{name} = ROUND({name}) AND {whole} % {int(step)} = 0"}
        # A float is seldom an exact multiple of a fraction such as 0.01.
        steps = f"{name} / {step:f}"
        return {"test": "rule", "sql": f"ABS({steps} - ROUND({steps})) <= 1e-13 * ABS({steps})"}
    if key in _BOUNDS and _is_time(value):
        return {"test": "rule", "sql": f"{name} {_BOUNDS[key]} '{value}'"}
    if key in ("minimum", "maximum"):
        return {"test": key[:3], "column": column, key[:3]: options.number(key)}
    if key in _BOUNDS:
        return {"test": "rule", "sql": f"{name} {_BOUNDS[key]} {options.number(key):f}"}
    raise Untranslatable(f"there is no test for {quoted(value) if key == 'format' else 'it'}")


def _is_time(value: object) -> bool:
    """Whether it is a date, a timestamp or a time of day in ISO 8601's extended form."""
    if not (isinstance(value, str) and re.fullmatch(r"(\d{4}-|\d\d:)[0-9:.TZ +-]+", value)):
        return False
    try:
        (time if value[2] == ":" else datetime).fromisoformat(value)
    except ValueError:
        raise Untranslatable(f"{quoted(value)} is no date or time") from None
    return True
