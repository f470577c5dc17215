"""dbt's syntax for selecting nodes, as in `tag:nightly`, `+orders` or `marts,tag:finance`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath, PureWindowsPath

from fieldhealth.core.errors import Code, ConfigError, suggest
from fieldhealth.core.text import quoted
from fieldhealth.project.dbt.manifest import Manifest, Node

_SELECTOR = re.compile(r"(?P<up>\d{0,4}\+)?(?:(?P<method>[\w.]+):)?(?P<value>.*?)(?P<down>\+\d{0,4})?")


def _has_fqn(node: Node, value: str) -> bool:
    """A name, or the start of the package, folders and name joined by dots. The package may be left off."""
    paths = [node.name, ".".join(node.fqn), ".".join(node.fqn[1:])]
    if node.version is not None:
        paths += [f"{node.name}.v{node.version}", f"{node.name}_v{node.version}"]
    return not node.source_name and any(fnmatchcase(f"{path}.", f"{value}.*") for path in paths)


def _has_path(node: Node, value: str) -> bool:
    files = [node.original_file_path, (node.patch_path or "").partition("://")[2]]
    return any(fnmatchcase(file.replace("\\", "/") + "/", f"{PurePosixPath(value)}/*") for file in files)


def _is_source(node: Node, value: str) -> bool:
    name = f"{node.package_name}." * (value.count(".") > 1) + f"{node.source_name}.{node.name}."
    return bool(node.source_name) and fnmatchcase(name, f"{value}.*")


_METHODS: dict[str, Callable[[Node, str], bool]] = {
    "fqn": _has_fqn,
    "path": _has_path,
    "file": lambda node, value: fnmatchcase(PureWindowsPath(node.original_file_path).name, value),
    "source": _is_source,
    "tag": lambda node, value: any(fnmatchcase(tag, value) for tag in node.tags),
    "package": lambda node, value: fnmatchcase(node.package_name, value),
    "group": lambda node, value: bool(node.group) and fnmatchcase(str(node.group), value),
    "resource_type": lambda node, value: node.resource_type == value,
    "config.materialized": lambda node, value: node.config.materialized == value,
    "config.severity": lambda node, value: node.resource_type == "test" and node.config.severity.lower() == value,
    "test_name": lambda node, value: bool(node.test_metadata and fnmatchcase(node.test_metadata.name, value)),
}


class Selector:
    def __init__(self, manifest: Manifest) -> None:
        self._nodes = manifest.nodes
        self._parents = {key: [it.unique_id for it in manifest.parents(node)] for key, node in self._nodes.items()}
        self._children: dict[str, list[str]] = defaultdict(list)
        for child, parents in self._parents.items():
            for parent in parents:
                self._children[parent].append(child)

    def chosen(self, select: Sequence[str], exclude: Sequence[str]) -> set[str]:
        """The ids of the selected nodes. As in dbt, a test is selected with any of the nodes that it reads."""
        found = set() if select else set(self._nodes)
        for term in " ".join(select).split():
            if not (matches := self._all_of(term, "select")):
                hint = suggest(term, (node.name for node in self._nodes.values() if node.is_table), "tables")
                raise ConfigError.of(Code.NOT_FOUND, f"{quoted(term)} selects nothing of dbt's", hint, ("select",))
            found |= matches
        return found.difference(*(self._all_of(term, "exclude") for term in " ".join(exclude).split()))

    def _all_of(self, term: str, key: str) -> set[str]:
        return set.intersection(*(self._matches(selector, key) for selector in term.split(",")))

    def _matches(self, selector: str, key: str) -> set[str]:
        parts = _SELECTOR.fullmatch(selector)
        assert parts
        value = parts["value"]
        method = parts["method"] or _method_for(value)
        if method not in _METHODS or selector.startswith("@"):
            hint = f"Use a name, with + before or after it, or one of these methods: {', '.join(_METHODS)}."
            raise ConfigError.of(Code.VALUE, f"the selector {quoted(selector)} is not supported", hint, (key,))
        direct = {key for key, node in self._nodes.items() if _METHODS[method](node, value)}
        found = direct | _reached(direct, self._parents, parts["up"]) | _reached(direct, self._children, parts["down"])
        children = (child for parent in found for child in self._children[parent])
        return found | {child for child in children if self._nodes[child].resource_type in ("test", "unit_test")}


def _method_for(value: str) -> str:
    if "/" in value:
        return "path"
    return "file" if value.endswith((".sql", ".py", ".csv")) else "fqn"


def _reached(start: Iterable[str], edges: Mapping[str, Sequence[str]], operator: str | None) -> set[str]:
    """The operator is a plus sign, with the most steps to take if there is a limit."""
    found: set[str] = set()
    newest = set(start)
    steps = int(operator.strip("+") or len(edges)) if operator else 0
    while newest and steps:
        newest = {neighbour for node in newest for neighbour in edges[node]} - found
        found |= newest
        steps -= 1
    return found
