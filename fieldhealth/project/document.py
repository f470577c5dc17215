"""Read YAML 1.2 into plain values, and remember the line of each.

PyYAML's parser is quick, but its loaders follow YAML 1.1, where `no` is false and `06:00` is 360. They also
let a second key overwrite the first, and have no limits. So the values are built here, from its events.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from fieldhealth.core.errors import Code, ConfigError, Keys, Problem, first_line
from fieldhealth.core.text import as_text, printable, quoted

MAX_BYTES = 5_000_000
MAX_DEPTH = 32
MAX_VALUES = 1_000_000  # With each alias counted as what it stands for.
CHARACTERS_PER_VALUE = 100  # A longer text counts as several values.

_PATH_KEYS = {"store", "include", "source", "path", "url", "contract", "manifest", "sql_path"}
_PATH_KEYS |= {"delta", "iceberg", "skip", "event_logs", "job_runs"}
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# A number with a leading zero stays text: in a list of groups, 007 is not 7.
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,59})")
_DECIMAL = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,59})\.[0-9]{1,60}")


@dataclass
class Document:
    """A parsed file. `name` is how messages call it, and `unresolved` has the values with an unknown ${NAME}."""

    path: Path
    name: str
    value: Any = None
    data: bytes = b""
    lines: dict[Keys, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    unresolved: set[Keys] = field(default_factory=set)

    def place(self, keys: Keys) -> str:
        """The file and line of a value, or of the nearest thing around it that has one."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return f"{self.name}:{self.lines.get(keys, 1)}"

    def report(self, problem: Problem, *keys: str | int) -> None:
        """Record a problem at its line. For a value with an unknown ${NAME}, only that problem is recorded."""
        keys = (*keys, *problem.keys)
        if problem.code == Code.SUBSTITUTION:
            self.unresolved.add(keys)
        elif keys in self.unresolved:
            return
        self.problems.append(replace(problem, place=self.place(keys)))


def read(path: Path, name: str, typed: bool = True, data: bytes | None = None) -> Document:
    """Raise if the file cannot be parsed, and leave lesser faults in `problems`.

    If `typed` is false, all values stay text. `data` is parsed in place of the file's own bytes.
    """
    document = Document(path, name)
    try:
        if data is None:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        document.data = data
        if len(data) > MAX_BYTES:
            message = f"it is over {MAX_BYTES:,} bytes"
            raise ConfigError(Problem(Code.LIMIT, message, "Split it with include.", place=name))
        _Builder(document, data, typed).build()
    except OSError as error:
        hint = "Run in the project's folder, or name the file with -c. fieldhealth demo makes an example."
        raise ConfigError.of(Code.NO_FILE, f"cannot read {name}: {error.strerror or first_line(error)}", hint) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "Indent with spaces, and put 'single quotes' around a value that has any of { } [ ] , : # % * \\."
        message = f"not valid YAML: {' '.join(filter(None, [error.problem, error.context]))}"
        raise ConfigError(Problem(Code.YAML, message, hint, place=f"{name}:{line}")) from None
    except yaml.reader.ReaderError as error:
        place = f"{name}:{len((document.data[: error.position] + b'.').splitlines())}"
        message = f"not valid text: {error.reason}"
        raise ConfigError(Problem(Code.YAML, message, "Save it with the encoding UTF-8.", place=place)) from None
    return document


class _Builder:
    """Builds the values from the parser's events, counting their number and depth as it goes."""

    def __init__(self, document: Document, data: bytes, typed: bool) -> None:
        self.document, self.typed = document, typed
        self.events = yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.anchors: dict[str | None, tuple[Any, int, int]] = {}  # Each has its value, its size and its depth.
        self.values = self.deepest = 0

    def build(self) -> None:
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self.node(event, ())) is not None:
                if self.document.value is not None:
                    raise self.error(event, Code.YAML, "a second document starts here", "Remove the --- before it.")
                self.document.value = value

    def error(self, event: Any, code: Code, message: str, hint: str) -> ConfigError:
        return ConfigError(Problem(code, message, hint, place=f"{self.document.name}:{event.start_mark.line + 1}"))

    def node(self, event: Any, keys: Keys) -> Any:
        self.document.lines.setdefault(keys, event.start_mark.line + 1)
        values_before, deepest_before = self.values, self.deepest
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                hint = "Put quotes around a value that starts with *."
                raise self.error(event, Code.YAML, f"the alias *{event.anchor} has no anchor before it", hint)
            value, size, depth = self.anchors[event.anchor]
            self.count(event, size, len(keys) + depth)
        else:
            self.count(event, 1 + _further_values(event), len(keys))
            value = self.content(event, keys)
            if event.anchor:
                self.anchors[event.anchor] = value, self.values - values_before, self.deepest - len(keys)
        self.deepest = max(self.deepest, deepest_before)
        return value

    def count(self, event: Any, size: int, depth: int) -> None:
        self.values += size
        self.deepest = depth
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            message = f"the file has over {MAX_VALUES:,} values, or nests more than {MAX_DEPTH} deep"
            raise self.error(event, Code.LIMIT, message, "An alias counts as what it stands for.")

    def content(self, event: Any, keys: Keys) -> Any:
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            hint = "Put quotes around a value that starts with !."
            raise self.error(event, Code.YAML, f"the tag {quoted(event.tag)} has no meaning here", hint)
        if isinstance(event, yaml.ScalarEvent):
            if "\0" in event.value and _PATH_KEYS.intersection(keys[-2:]):
                hint = "Put 'single quotes' around a path with backslashes."
                raise self.error(event, Code.VALUE, f"the path {quoted(event.value)} has a null character", hint)
            return event.value if event.style or event.tag or not self.typed else scalar(event.value)
        if isinstance(event, yaml.MappingStartEvent):
            return self.mapping(keys)
        items: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.append(self.node(event, (*keys, len(items))))
        return items

    def mapping(self, keys: Keys) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: list[dict[str, Any]] = []
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, Code.YAML, "a key must be text", "Put quotes around a value with { }.")
            key = event.value
            self.values += _further_values(event)
            self.document.lines[(*keys, key)] = event.start_mark.line + 1  # type: ignore[union-attr]
            value = self.node(next(self.events), (*keys, key))
            sources = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(source, dict) for source in sources):
                merged += sources
            elif key in own:
                problem = Problem(Code.DUPLICATE, f"the key {quoted(key)} comes twice", "Keep one.")
                self.document.report(problem, *keys, key)
            else:
                own[key] = value
        return {key: value for source in reversed(merged) for key, value in source.items()} | own


def _further_values(event: Any) -> int:
    return len(getattr(event, "value", "")) // CHARACTERS_PER_VALUE


def scalar(text: str) -> Any:
    """The value of a word without quotes."""
    if text.lower() in _WORDS and text in (text.lower(), text.upper(), text.title()):
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return Decimal(text) if _DECIMAL.fullmatch(text) else text


def spelled(value: Any) -> str:
    """Write a value as YAML on one line, with quotes only where they are needed."""
    if isinstance(value, Mapping):
        if value.get("test") == "null":  # People write this test without quotes.
            value = {**value, "test": None}
        pairs = (f"{spelled(key)}: {spelled(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spelled, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else as_text(value)
    if re.fullmatch(r"(?:[^\W\d]|/|\.+/)[\w./*-]*|[0-9.]+(?:%|[a-z]+)", value) and scalar(value) == value:
        return value
    if "\\" in value and value.isprintable():  # In single quotes, a pattern's backslashes need no escaping.
        return "'{}'".format(value.replace("'", "''"))
    return printable(json.dumps(value, ensure_ascii=False))
