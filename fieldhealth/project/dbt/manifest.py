"""Read the parts of dbt's manifest.json that describe tables and their tests."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from fieldhealth.core.errors import Code, ConfigError, first_line
from fieldhealth.core.text import quoted

VERSION = "manifest v12"
MAX_BYTES = 500_000_000
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_TABLE_KINDS = ("model", "seed", "snapshot", "source")
_DIALECTS = {name: name for name in ("duckdb", "postgres", "mysql", "sqlite", "spark", "clickhouse", "snowflake")}
_DIALECTS |= {"databricks": "spark", "mariadb": "mysql"}


class Config(BaseModel):
    materialized: str | None = None
    meta: dict[str, Any] = {}
    severity: str = "error"
    error_if: str = "!= 0"
    warn_if: str = "!= 0"
    fail_calc: str = "count(*)"
    limit: int | None = None
    where: str | None = None


class DependsOn(BaseModel):
    nodes: list[str] = []
    macros: list[str] = []


class GenericTest(BaseModel):
    name: str
    kwargs: dict[str, Any] = {}


class Age(BaseModel):
    count: int | None = None
    period: Literal["minute", "hour", "day"] | None = None


class Freshness(BaseModel):
    warn_after: Age | None = None
    error_after: Age | None = None
    filter: str | None = None


class Node(BaseModel):
    """A model, seed, snapshot, source or test."""

    unique_id: str
    resource_type: str
    name: str
    package_name: str = ""
    original_file_path: str = ""
    patch_path: str | None = None
    fqn: list[str] = []
    description: str | None = None
    tags: list[str] = []
    meta: dict[str, Any] = {}
    group: str | None = None
    config: Config = Config()
    depends_on: DependsOn = DependsOn()

    database: str | None = None
    schema_name: str = Field(default="", alias="schema")
    alias: str | None = None
    relation_name: str | None = None
    version: str | int | float | None = None
    latest_version: str | int | float | None = None

    source_name: str | None = None
    source_meta: dict[str, Any] = {}
    identifier: str | None = None
    freshness: Any = None  # On a model, it has another shape and says when to build.
    loaded_at_field: str | None = None
    loaded_at_query: str | None = None

    attached_node: str | None = None
    test_metadata: GenericTest | None = None
    raw_code: str = ""
    compiled_code: str | None = None

    @property
    def is_table(self) -> bool:
        """An ephemeral model is only a query inside others."""
        return self.resource_type in _TABLE_KINDS and self.config.materialized != "ephemeral"

    @property
    def path(self) -> tuple[str, str, str]:
        return self.database or "", self.schema_name, self.identifier or self.alias or self.name

    @property
    def place(self) -> str:
        return f"{self.original_file_path} ({self.name})"


@dataclass
class Manifest:
    """`macros` has the package and the name of each macro, and `group_owners` the owner of each group."""

    adapter: str
    nodes: dict[str, Node] = field(default_factory=dict)
    macros: list[tuple[str, str]] = field(default_factory=list)
    group_owners: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def dialect(self) -> str | None:
        return _DIALECTS.get(self.adapter)

    def parents(self, node: Node) -> list[Node]:
        return [self.nodes[parent] for parent in dict.fromkeys(node.depends_on.nodes) if parent in self.nodes]

    def nearest(self, node: Node, among: Collection[str]) -> Iterator[str]:
        """The ids of the node's closest ancestors that are among these, reached through those that are not."""
        waiting, seen = [node], {node.unique_id}
        for child in waiting:
            for parent in self.parents(child):
                if parent.unique_id in seen:
                    continue
                seen.add(parent.unique_id)
                if parent.unique_id in among:
                    yield parent.unique_id
                else:
                    waiting.append(parent)

    def named_by(self, call: str, test: Node) -> Node | None:
        """The parent of a test that a call such as ref('orders') or source('raw', 'orders') names."""
        if not (found := re.fullmatch(r"\s*(ref|source)\s*\((.*)\)\s*", call, re.DOTALL)):
            return None
        arguments, *version = re.split(r"\b(?:v|version)\s*=", found[2])
        names = re.findall(r"""['"]([^'"]+)['"]""", arguments)
        for parent in self.parents(test):
            if (parent.resource_type == "source") != (found[1] == "source"):
                continue
            wanted = version[0].strip(" '\"") if version else str(parent.latest_version)
            if names in ([parent.name], [parent.source_name or parent.package_name, parent.name]) and (
                str(parent.version) == wanted
            ):
                return parent
        return None


def read_manifest(path: Path, name: str) -> Manifest:
    """A node that is not as dbt writes them is left out with a note."""
    content = _load(path, name)
    try:
        version = " ".join(content["metadata"]["dbt_schema_version"].removesuffix(".json").split("/")[-2:])
        if version != VERSION:
            message = f"{name} is dbt's {version}, and only {VERSION} can be read"
            raise ConfigError.of(Code.VALUE, message, "dbt 1.8 to 1.11 write that version as target/manifest.json.")
        manifest = Manifest(str(content["metadata"].get("adapter_type")))
        nodes = content["nodes"] | content.get("sources", {}) | content.get("unit_tests", {})
        manifest.macros = [(str(it["package_name"]), str(it["name"])) for it in content.get("macros", {}).values()]
        manifest.group_owners = {it["name"]: it["owner"] for it in content.get("groups", {}).values()}
    except (KeyError, TypeError, AttributeError):
        raise ConfigError.of(Code.VALUE, f"{name} is no dbt manifest", "Name dbt's target/manifest.json.") from None
    for unique_id, value in nodes.items():
        try:
            node = Node.model_validate(value)
            manifest.nodes[node.unique_id] = node
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"])) or "entry"
            manifest.notes.append(f"{name}: left out {quoted(unique_id)}: its {key} cannot be read")
    return manifest


def _load(path: Path, name: str) -> Any:
    hint = "dbt compile writes it anew."
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError.of(Code.LIMIT, f"{name} is over {MAX_BYTES:,} bytes", "Split the dbt project.")
        content = json.loads(data := path.read_bytes())
        if _SURROGATE.search(data):  # Half of a pair could not be stored or printed, so it becomes a question mark.
            return json.loads(json.dumps(content, ensure_ascii=False).encode(errors="replace"))
        return content
    except OSError as error:
        raise ConfigError.of(Code.NO_FILE, f"cannot read {name}: {error.strerror or first_line(error)}", hint) from None
    except RecursionError:
        raise ConfigError.of(Code.LIMIT, f"{name} nests too deep to be read", hint) from None
    except ValueError as error:
        raise ConfigError.of(Code.VALUE, f"{name} is not valid JSON: {first_line(error)}", hint) from None
