"""Make a table of each model, seed, snapshot and source, with its tests, lineage, owner and tags."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fieldhealth.core.errors import at_setting
from fieldhealth.core.text import digest
from fieldhealth.project.dbt.manifest import Manifest, Node, read_manifest
from fieldhealth.project.dbt.monitors import Settings, Translator
from fieldhealth.project.dbt.selection import Selector
from fieldhealth.project.generated import Generated, GeneratedMonitor, GeneratedTable
from fieldhealth.project.schema import DbtSettings
from fieldhealth.project.translating import LONGEST_NAME, Untranslatable, first_paragraph, noting


def dbt_tables(settings: DbtSettings, folder: Path) -> Generated:
    """A table that is not selected is there too, without monitors, if a selected test reads it."""
    path = folder / os.path.expanduser(settings.manifest)
    with at_setting("manifest"):
        manifest = read_manifest(path, settings.manifest)
    chosen = Selector(manifest).chosen(settings.select, settings.exclude)
    tables = _Tables(manifest, settings.url)
    for node in manifest.nodes.values():
        if node.unique_id in chosen:
            tables.add(node)
    return Generated(tables.with_lineage(), manifest.notes, [path])


class _Tables:
    def __init__(self, manifest: Manifest, url: str) -> None:
        self._manifest, self._url = manifest, url
        nodes = [node for node in manifest.nodes.values() if node.is_table and not _is_external(node)]
        self._keys = _keys(nodes)
        self._ids = {key: unique_id for unique_id, key in self._keys.items()}
        self._translator = Translator(manifest, self._keys)
        built = Counter(node.database for node in nodes if not node.source_name)
        self._database = max(built, key=built.__getitem__) if built else nodes and nodes[0].database
        self._tables: dict[str, GeneratedTable] = {}
        self._names: set[tuple[str, str]] = set()

    def add(self, node: Node) -> None:
        notes, place = self._manifest.notes, node.original_file_path
        if node.unique_id in self._keys:
            self._table(node.unique_id)
            with noting(notes, place, f"the freshness of {node.name}"):
                if node.source_name:
                    self._add_monitors(node, node.unique_id, "freshness", list(self._translator.freshness(node)))
        elif node.is_table:
            notes.append(f"{place}: left out the source {node.name}: it is a file, and no table of the database")
        elif node.resource_type == "unit_test":
            notes.append(f"{place}: left out the unit test {node.name}: it tests a model's code, and not its data")
        elif node.resource_type == "test":
            with noting(notes, place, f"the test {node.name}"):
                self._add_test(node)

    def with_lineage(self) -> list[GeneratedTable]:
        for unique_id, table in self._tables.items():
            parents = self._manifest.nearest(self._manifest.nodes[unique_id], self._tables)
            table.settings["depends_on"] = [self._keys[parent] for parent in parents]
        return sorted(self._tables.values(), key=lambda table: table.name)

    def _add_test(self, test: Node) -> None:
        """A test that is written on no table, as a singular one, goes to the first table that it reads."""
        monitors, named = self._translator.test(test)
        tested = self._translator.tested(test)
        own = [tested.unique_id] if tested and tested.unique_id in self._keys else []
        reads = [*own, *self._manifest.nearest(test, self._keys), *(self._ids[key] for key in sorted(named))]
        if not reads:
            raise Untranslatable("it reads no table")
        for unique_id in reads:
            self._table(unique_id)
        table_tags = self._manifest.nodes[reads[0]].tags
        ownership = _ownership(test, self._manifest) | {"tags": test.tags and sorted({*table_tags, *test.tags})}
        ownership = {key: value for key, value in ownership.items() if value}
        self._add_monitors(test, reads[0], test.name, [monitor | ownership for monitor in monitors])

    def _add_monitors(self, node: Node, table_id: str, name: str, monitors: Iterable[Settings]) -> None:
        if len(name) > LONGEST_NAME or (table_id, name) in self._names:
            name = f"{name[:LONGEST_NAME]}_{digest(node.unique_id)[:8]}"
        self._names.add((table_id, name))
        named = (monitor | {"name": name + monitor["name"]} for monitor in monitors)
        self._tables[table_id].monitors += [GeneratedMonitor(monitor, node.place) for monitor in named]

    def _table(self, unique_id: str) -> None:
        """The URL names the database that dbt builds in, so only a table of another one needs its database's name."""
        if unique_id in self._tables:
            return
        node = self._manifest.nodes[unique_id]
        path: tuple[str, ...] = node.path[1:] if node.database == self._database else node.path
        if self._manifest.adapter == "sqlite" and node.schema_name == "main":  # dbt calls the file itself a schema.
            path = path[-1:]
        source = {"path": self._url, "table": ".".join(filter(None, path))}
        ownership = {key: value for key, value in _ownership(node, self._manifest).items() if value}
        self._tables[unique_id] = GeneratedTable(self._keys[unique_id], node.place, {"source": source, **ownership})


def _is_external(node: Node) -> bool:
    """dbt-duckdb lets a source stand for a file."""
    return bool(node.source_name) and "external_location" in node.source_meta | node.meta | node.config.meta


def _keys(nodes: Iterable[Node]) -> dict[str, str]:
    """Where names clash, a source gets its source's name in front, and then any table its package's."""
    keys: dict[str, str] = {}
    taken: set[str] = set()
    ordered = sorted(nodes, key=lambda node: (bool(node.source_name), node.unique_id))
    uses = Counter(node.name.lower() for node in ordered if node.version is None)
    for node in ordered:
        name = node.name if node.version is None else f"{node.name}_v{node.version}"
        if node.source_name and uses[name.lower()] > 1:
            name = f"{node.source_name}_{name}"
        key = re.sub(r"\W", "_", name)
        if key.lower() in taken:
            key = f"{node.package_name}_{key}"
        while key.lower() in taken:
            key = f"{key}_{digest(node.unique_id)[:8]}"
        taken.add(key.lower())
        keys[node.unique_id] = key
    return keys


def _ownership(node: Node, manifest: Manifest) -> dict[str, Any]:
    owner = (node.source_meta | node.meta | node.config.meta).get("owner")
    if not owner and node.is_table:
        owner = manifest.group_owners.get(node.group or "")
    if isinstance(owner, dict):
        owner = owner.get("name") or owner.get("email")
    if isinstance(owner, list):
        owner = ", ".join(map(str, owner))
    return {"owner": owner, "tags": node.tags, "description": first_paragraph(node.description)}
