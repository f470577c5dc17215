"""Match a glob against the keys of a bucket, as `glob.glob` does against files."""

import glob
from collections.abc import Sequence
from fnmatch import fnmatchcase

from fieldhealth.sources.buckets.paths import ObjectPath


def has_wildcard(pattern: str) -> bool:
    return glob.escape(pattern) != pattern


def matching_keys(pattern: str, folder: ObjectPath) -> list[str]:
    """Return the objects and folders that match, relative to `folder`. A key such as x[1].csv matches itself.

    The listing starts at the last folder before the first wildcard.
    """
    parts = pattern.split("/")
    first = next((index for index, part in enumerate(parts) if has_wildcard(part)), None)
    if first is None:
        return [pattern] if (folder / pattern).exists() else []
    start, rest = folder / "/".join(parts[:first]), parts[first:]
    found: set[tuple[str, ...]]
    if len(rest) == 1 and rest != ["**"]:
        found = {(entry.name,) for entry in start.iterdir()}
    else:
        keys = (key.removeprefix(start.key).lstrip("/").split("/") for key in folder.bucket.below(start.key))
        found = {tuple(key[:end]) for key in keys for end in range(1, len(key) + 1)}
    if tuple(rest) in found:
        return [pattern]
    return sorted("/".join([*parts[:first], *names]) for names in found if _fits(names, rest))


def _fits(names: Sequence[str], patterns: Sequence[str]) -> bool:
    if not patterns:
        return not names
    first, rest = patterns[0], patterns[1:]
    if first == "**":
        return any(_fits(names[skipped:], rest) for skipped in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], first) and _fits(names[1:], rest)
