"""The summary of one window, as it is stored, and many summaries side by side as arrays."""

import hashlib
import json
import struct
import zlib
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from fieldhealth.core.value_classes import value_class
from fieldhealth.thresholds import Values
from fieldhealth.watch.roles import Role, Roles

ITEM_BITS = 24
_ITEM_OFFSET = 1 << (ITEM_BITS - 1)  # Items may be negative.
RARE = -2  # The item of all the rare values of a category that has too many.
_SIZES = struct.Struct("<II")

# What a series counts, such as ("lengths", "email"). Each of its items, such as a length, has a number in each window.
SeriesName = tuple[Any, ...]


def keys_of(name: SeriesName, items: Values | int) -> Values:
    """A key is a digest of the series' name, followed by the item."""
    return np.asarray(first_key(name) + _ITEM_OFFSET + np.asarray(items, np.int64))


@lru_cache(maxsize=100_000)
def first_key(name: SeriesName) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(name).encode()).digest()[:5]) >> 1 << ITEM_BITS


def item_of(text: str | None) -> int:
    """The item that stands for a column's value, which is given as `spelling` writes it. Null is -1."""
    return -1 if text is None else zlib.crc32(text.encode(errors="surrogatepass")) % _ITEM_OFFSET


@value_class
class Summary:
    """It is packed in three parts, since a scan needs the description of only a few earlier windows.

    `verdict` is JSON about how the window was judged, and `description` is JSON about its columns.
    """

    verdict: list[Any]
    packed_description: bytes
    packed_numbers: bytes

    @classmethod
    def of(cls, description: dict[str, Any], keys: Values, numbers: Values) -> Self:
        order = np.argsort(keys)
        steps = np.diff(keys[order], prepend=0).astype("<i8")
        # The bytes of one significance stand together, which compresses far better.
        planes = np.hstack(
            [steps.view(np.uint8).reshape(-1, 8), numbers[order].astype("<f8").view(np.uint8).reshape(-1, 8)]
        )
        return cls([], zlib.compress(json.dumps(description).encode()), zlib.compress(planes.T.tobytes(), 3))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        first, second = (_SIZES.size + end for end in _SIZES.unpack_from(packed))
        return cls(json.loads(packed[_SIZES.size : first]), packed[first:second], packed[second:])

    def pack(self) -> bytes:
        verdict = json.dumps(self.verdict).encode()
        ends = _SIZES.pack(len(verdict), len(verdict) + len(self.packed_description))
        return ends + verdict + self.packed_description + self.packed_numbers

    @cached_property
    def description(self) -> dict[str, Any]:
        return dict(json.loads(zlib.decompress(self.packed_description)))

    @cached_property
    def roles(self) -> Roles:
        return Roles.from_list(self.description["roles"])

    def without_values(self) -> "Summary":
        description: dict[str, Any] = self.description | {"values": {}}
        return Summary(self.verdict, zlib.compress(json.dumps(description).encode()), self.packed_numbers)

    def arrays(self) -> tuple[Values, Values]:
        """Its sorted keys, and the number under each."""
        rows = np.frombuffer(zlib.decompress(self.packed_numbers), np.uint8).reshape(16, -1).T.copy()
        return rows.view("<i8")[:, 0].cumsum(), rows.view("<f8")[:, 1]


class Grid:
    """The numbers of several windows, with a row for each window. An item that a window lacks is 0 there."""

    def __init__(self, summaries: Sequence[Summary]) -> None:
        self.summaries, self.description = summaries, summaries[-1].description
        self.slices: list[str] = self.description["slices"]
        self._values: dict[str, dict[int, Any]] = {}
        keys, numbers = zip(*(summary.arrays() for summary in summaries), strict=True)
        self._keys, columns = np.unique(np.concatenate(keys), return_inverse=True)
        self._numbers = np.zeros((len(summaries), len(self._keys)))
        self._numbers[np.repeat(np.arange(len(keys)), list(map(len, keys))), columns] = np.concatenate(numbers)
        self.rows = self.total("rows")
        roles, types = summaries[-1].roles.columns, self.description["types"]
        self.columns = {name: roles.get((name, of), Role("other")) for name, of in types.items()}

    def series(self, *name: Any) -> tuple[Values, Values]:
        """Its items in order, and their numbers."""
        first = first_key(name)
        start, end = self._keys.searchsorted([first, first + (1 << ITEM_BITS)])
        return self._keys[start:end] - first - _ITEM_OFFSET, self._numbers[:, start:end]

    def of_items(self, items: Values, *name: Any) -> Values:
        keys = keys_of(name, items)
        positions = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        return np.asarray(self._numbers[:, positions] * (self._keys[positions] == keys))

    def total(self, *name: Any) -> Values:
        return np.asarray(self.series(*name)[1].sum(axis=1))

    def values(self, column: str) -> dict[int, Any]:
        """The value that each item stands for, as far as any window has stored it."""
        if column not in self._values:
            named = (summary.description["values"].get(column, {}) for summary in self.summaries)
            self._values[column] = {int(item): value for values in named for item, value in values.items()}
        return self._values[column]
