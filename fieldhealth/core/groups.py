"""The slices of a table that a grouped monitor reports on."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from json.encoder import encode_basestring as _quoted
from operator import itemgetter
from typing import Any

from fieldhealth.core.masking import NO_MASK, Mask
from fieldhealth.core.text import as_text, to_json

Key = tuple[Any, ...]


@dataclass
class Groups:
    """One key for each result. The key `()` stands for the whole table.

    The keys are the table's own values. The labels, which are shown and stored, go through the mask.
    """

    columns: tuple[str, ...]
    keys: list[Key]
    mask: Mask = NO_MASK

    def __len__(self) -> int:
        return len(self.keys)

    def label(self, index: int) -> dict[str, Any] | None:
        label = dict(zip(self.columns, self.keys[index], strict=False))
        if self.mask:
            label = {
                self.mask.hide(name): self.mask.hide_value(value, spelling(value)) for name, value in label.items()
            }
        return label or None

    @cached_property
    def labels(self) -> list[dict[str, Any] | None]:
        return list(map(self.label, range(len(self))))

    @cached_property
    def json(self) -> list[str | None]:
        return [None if label is None else to_json(label) for label in self.labels]

    @cached_property
    def identities(self) -> list[str]:
        return identities(self.columns, self.keys)

    @cached_property
    def masked(self) -> set[int]:
        """The positions of the groups whose labels the mask changes."""
        if not self.mask:
            return set()
        return {at for at, key in enumerate(self.keys) if self.labels[at] != dict(zip(self.columns, key, strict=False))}

    def pick(self, wanted: Mapping[str, Key]) -> tuple["Groups", list[int]]:
        """Return the groups with the wanted identities, and the position of each in `self`, or -1 if it is missing."""
        here = {name: index for index, name in enumerate(self.identities)}
        positions = [here.get(name, -1) for name in wanted]
        keys = [key if at < 0 else self.keys[at] for at, key in zip(positions, wanted.values(), strict=True)]
        picked = replace(self, keys=keys)
        picked.identities = list(wanted)
        return picked, positions


WHOLE = Groups((), [()])


def identity(columns: Sequence[str], key: Key) -> str:
    """Return what identifies a group from scan to scan: its values as text, where null differs from "null".

    Types are left out, because 7 arrives as 7.0 from pandas on a day with a null, and as "7" from a CSV file
    on a day with an "A7".
    """
    return identities(columns, [key])[0]


def identities(columns: Sequence[str], keys: Sequence[Key]) -> list[str]:
    """Each identity is compact JSON. They are built a column at a time, which is faster for many groups."""
    positions = dict(zip(columns, range(len(keys[0]) if keys else 0), strict=False))
    template = ",".join(f"{_quoted(name).replace('%', '%%')}:%s" for name in positions)
    fields = [_as_json_texts(list(map(itemgetter(at), keys))) for at in positions.values()]
    return list(map(f"{{{template}}}".__mod__, zip(*fields, strict=True))) if fields else ["{}"] * len(keys)


def _as_json_texts(values: list[Any]) -> Iterator[str]:
    if set(map(type, values)) <= {int, str}:
        return map(_quoted, map(str, values))
    return ("null" if text is None else _quoted(text) for text in map(spelling, values))


def spelling(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, (float, Decimal)) and abs(value) != math.inf:
        digits = as_text(Decimal(str(value)) if value else 0)
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return as_text(value)
