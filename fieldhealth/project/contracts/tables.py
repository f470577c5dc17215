"""Hold each table that has a `contract` to its object in that file."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fieldhealth.core.errors import Code, ConfigError, ProblemError, suggest
from fieldhealth.core.text import quoted
from fieldhealth.project.contracts import properties
from fieldhealth.project.contracts.quality import add_quality
from fieldhealth.project.contracts.reading import Part, read_contract
from fieldhealth.project.contracts.relationships import add_relationships
from fieldhealth.project.contracts.service_levels import add_service_levels
from fieldhealth.project.contracts.subject import Subject
from fieldhealth.project.entries import Entry
from fieldhealth.project.generated import Generated, GeneratedTable
from fieldhealth.project.tables import TableDefinition
from fieldhealth.project.translating import first_paragraph
from fieldhealth.scanning import as_data
from fieldhealth.sources import SourceSetting, dialect_of


class Contracted(NamedTuple):
    """A table, its `contract` setting, and the entry in which that stands."""

    name: str
    source: SourceSetting
    contract: str
    entry: Entry


def contract_tables(definitions: Collection[TableDefinition]) -> Generated:
    """A contract that cannot be read is a problem of the project, since its table would else pass unchecked."""
    generated = Generated()
    contracts: dict[Path, Part] = {}
    found: list[tuple[Contracted, Part, Part]] = []
    for table in _contracted(definitions):
        file, _, wanted = table.contract.partition("#")
        path = table.entry.file.path.parent / os.path.expanduser(file)
        generated.files.append(path)
        try:
            contract = contracts[path] = contracts.get(path) or read_contract(path, generated.notes)
            found.append((table, contract, _object_for(table.name, wanted, contract)))
        except ConfigError as error:
            for problem in error.problems:
                if problem.place:
                    table.entry.file.problems.append(problem)
                else:
                    table.entry.report(problem, "contract")
    for contract in contracts.values():
        held = [(table, part) for table, its_contract, part in found if its_contract is contract]
        keys = {definition.name.lower(): definition.name for definition in definitions}
        keys |= {name.lower(): table.name for table, part in held for name in part.names}
        generated.tables += [_table(Subject(it.name, _dialect(it), contract, part, keys)) for it, part in held]
        for part in contract.parts("schema"):
            if all(part.keys != used.keys for _, used in held):
                part.note("name", f"the object {part.value.get('name')}", "no table of the project is held to it")
    return generated


def _contracted(definitions: Collection[TableDefinition]) -> Iterator[Contracted]:
    for definition in definitions:
        if (layer := definition.layer_with("contract")) and (settings := definition.settings()).contract:
            yield Contracted(definition.name, settings.source, settings.contract, layer.entry)


def _object_for(table: str, wanted: str, contract: Part) -> Part:
    objects = list(contract.parts("schema"))
    if len(objects) == 1 and not wanted:
        return objects[0]
    if found := contract.called("schema", wanted or table):
        return found
    hint = suggest(wanted or table, (part.names[-1] for part in objects if part.names), "objects")
    message = f"{contract.file.name} has no object {quoted(wanted or table)} under schema"
    raise ConfigError.of(Code.NOT_FOUND, message, f"{hint} Name one after the path, as in shop.yaml#orders.")


def _dialect(table: Contracted) -> str:
    """SQL on files is DuckDB's."""
    with suppress(ProblemError):  # A scan reports what is wrong with the source.
        if table.source and (dialect := dialect_of(as_data(table.source), table.entry.file.path.parent)):
            return dialect.database_class().sqlglot_dialect
    return "duckdb"


def _table(subject: Subject) -> GeneratedTable:
    found = list(properties.properties_of(subject.object))
    properties.add_schema(subject, found)
    properties.add_primary_key(subject, found)
    for column, part in found:
        properties.add_property(subject, column, part)
    for name, part in [*found, (None, subject.object)]:
        add_quality(subject, part, name)
        add_relationships(subject, part, name)
    add_service_levels(subject)
    settings = {}
    with subject.object.clause("name", "the owner, tags and description"):
        settings = _ownership(subject.contract, subject.object)
    return GeneratedTable(subject.key, subject.object.place(), settings, list(subject.monitors.values()))


def _ownership(contract: Part, described: Part) -> dict[str, Any]:
    """Before v3.1, `team` is the list of members itself."""
    has_name = isinstance(contract.value.get("team"), dict)
    members = contract.part("team").parts("members") if has_name else contract.parts("team")
    owners = (it.text("username") for it in members if it.text("role").lower() == "owner" and not it.text("dateOut"))
    tags = [tag for part in (contract, described) if part.value.get("tags") for tag in part.values("tags")]
    settings = {
        "owner": next(owners, None) or (has_name and contract.part("team").text("name")),
        "tags": list(dict.fromkeys(tags)),
        "description": first_paragraph(described.text("description")),
    }
    return {key: value for key, value in settings.items() if value}
