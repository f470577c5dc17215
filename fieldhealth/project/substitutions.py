"""Fill in ${NAME} in values, and take what was filled in back out of messages."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fieldhealth.core.errors import Code, ConfigError, Keys, Problem, suggest
from fieldhealth.core.masking import Mask
from fieldhealth.core.text import printable, quoted
from fieldhealth.project import document

SHORTEST_SECRET = 6  # Hiding a shorter value, such as "eu" or "5", would garble the rest of a message.

_NAME = re.compile(r"\$(?P<escaped>\$?)\{(?P<name>[A-Za-z_][A-Za-z0-9_]*)\}")


class Substitutions:
    def __init__(self, folder: Path, env: str | None) -> None:
        self.env = env
        self.values = dict(os.environ) | (_from_file(folder / "substitutions", env) if env is not None else {})
        self.used: dict[str, str] = {}  # For each value that was filled in, the ${NAME} that it replaced.

    def fill(self, value: Any, missing: Callable[[Problem], None], keys: Keys = ()) -> Any:
        """Return a copy with the names filled in. This happens after parsing, so no value can change the structure."""
        if isinstance(value, dict):
            return {key: self.fill(item, missing, (*keys, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item, missing, (*keys, index)) for index, item in enumerate(value)]

        def look_up(match: re.Match[str]) -> str:
            placeholder, name = match[0], match["name"]
            if match["escaped"]:
                return placeholder[1:]
            if name not in self.values:
                where = f"substitutions/{self.env}.yaml" if self.env else "substitutions/<env>.yaml with --env"
                hint = f"Set it in the environment, or in {where}."
                missing(Problem(Code.SUBSTITUTION, f"{placeholder} has no value", hint, keys))
                return placeholder
            self.used[self.values[name]] = placeholder
            return self.values[name]

        return _NAME.sub(look_up, value) if isinstance(value, str) and "$" in value else value

    def mask(self, settings: Any) -> Mask:
        """The mask that hides the values which are filled into these settings."""
        filled = (self.fill(text, lambda problem: None) for text in _texts(settings) if "${" in text)
        return Mask({text: shown for text in filled if (shown := self.redact(text)) != text})

    def redact(self, text: str, words: bool = False) -> str:
        """Put ${NAME} back for each value, since any may be a secret, even if shortened or quoted word by word."""
        for value in sorted(self.used, key=len, reverse=True):
            starts = (f"{value[:length]}..." for length in range(SHORTEST_SECRET, min(len(value), 300)))
            pieces = re.split(r"""[\s'"(),=]+""", value) if words else ()
            for piece in (value, printable(value), *starts, *pieces):
                if len(piece) >= SHORTEST_SECRET:
                    text = text.replace(piece, self.used[value])
        return text


def escaped(value: Any) -> Any:
    """Return the value as a project file must have it, so that nothing in it is taken for a ${NAME}."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(escaped, value))
    return re.sub(r"\$(?=\{[A-Za-z_][A-Za-z0-9_]*\})", "$$", value) if isinstance(value, str) else value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _from_file(folder: Path, env: str) -> dict[str, str]:
    if not re.fullmatch(r"\w[\w.-]*", env):
        raise ConfigError.of(Code.VALUE, f"{quoted(env)} cannot name an environment", "Use a word, such as prod.")
    if not os.path.isdir(folder):
        return {}
    name = f"substitutions/{env}.yaml"
    if not os.path.exists(folder / f"{env}.yaml"):
        hint = suggest(env, sorted(path.stem for path in folder.glob("*.yaml")), "environments")
        raise ConfigError.of(Code.NO_FILE, f"there is no {name}", hint)
    file = document.read(folder / f"{env}.yaml", name, typed=False)
    values = file.value or {}
    if not isinstance(values, dict) or not all(isinstance(value, str) for value in values.values()):
        file.report(Problem(Code.VALUE, "substitutions must be plain values", "Write NAME: value on each line."))
    if file.problems:
        raise ConfigError(*file.problems)
    return values
