"""Put a folder's files in the order of their arrival, and find those of the newest load."""

import re
from collections.abc import Mapping, Sequence

from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.buckets.urls import common_folder
from fieldhealth.sources.location import Signature
from fieldhealth.sources.request import TimeRange

ONE_LOAD_NS = 60 * 10**9  # The files of one load, or of one copy of a folder, are written within this time.

_UUID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_DIGITS = re.compile(r"[0-9]+")
_DATES = [
    re.compile(r"year=([0-9]{4})/month=([0-9]+)(?:/day=([0-9]+))?(?:/hour=([0-9]+))?"),
    re.compile(
        r"(?<![0-9])((?:19|20)[0-9]{2})[-_/.]?(0[1-9]|1[0-2])[-_/.]?(0[1-9]|[12][0-9]|3[01])"
        r"(?:(?:[t_ -]?|/hour=)([01][0-9]|2[0-3])(?:[-:]?([0-5][0-9]))?(?:[-:]?([0-5][0-9]))?)?(?![0-9])"
    ),
    re.compile(r"(?<![0-9])((?:19|20)[0-9]{2})[-_/](0[1-9]|1[0-2])(?![0-9])"),
]


class Arrivals:
    """Files arrived in the order of the dates in their paths, if all have one, and otherwise of their last writing."""

    def __init__(self, signatures: Mapping[AnyPath, Signature]) -> None:
        # A date in the name of the table's own folder says nothing, but one such as year=2026 or 2026/03 does.
        top = common_folder([f"{file.as_posix()}/" for file in signatures]).split("/")
        while top and ("=" in top[-1] or top[-1].isdigit()):
            top.pop()
        self._written = {file: signature.written_ns for file, signature in signatures.items()}
        self._names = {file: file.as_posix().removeprefix("/".join(top)).lower() for file in signatures}
        dates = {file: _date_in(name) for file, name in self._names.items()}
        self._dates = dates if all(dates.values()) else dict.fromkeys(dates, ())
        # A copy of a folder writes its files in any order. So where names differ only in their numbers, and the
        # files were written together, the numbers decide.
        latest: dict[str, int] = {}
        arrived = {}
        for file in sorted(signatures, key=self._written.__getitem__, reverse=True):
            series, written = _DIGITS.sub("0", self._names[file]), self._written[file]
            if series not in latest or latest[series] - written > ONE_LOAD_NS:
                latest[series] = written
            numbers = [int(digits) for digits in _DIGITS.findall(self._names[file])]
            arrived[file] = (self._dates[file], latest[series], numbers, self._names[file])
        self.oldest_first = sorted(signatures, key=arrived.__getitem__)

    def newest_load(self, files: Sequence[AnyPath], times: Mapping[AnyPath, TimeRange]) -> list[AnyPath]:
        """Return the newest of these files, with those that were written along with it.

        `times` has the timestamps of the files' rows, where they are known. They count for more than arrival does.
        """
        chosen = set(files)
        ordered = [file for file in self.oldest_first if file in chosen]
        newest = ordered[-1]
        if newest in times:
            newest = max((file for file in reversed(ordered) if file in times), key=lambda file: times[file].last)
        job = _UUID.search(self._names[newest])

        def same_load(file: AnyPath) -> bool:
            if file == newest or (job and job[0] in self._names[file] and self._dates[file] == self._dates[newest]):
                return True
            if abs(self._written[file] - self._written[newest]) > ONE_LOAD_NS:
                return False
            if file in times and newest in times:
                return times[file].last >= times[newest].first
            return bool(self._dates[file]) and self._dates[file] == self._dates[newest]

        return [file for file in files if same_load(file)]


def _date_in(name: str) -> tuple[int, ...]:
    name = _UUID.sub("", name)
    for pattern in _DATES:
        if found := pattern.search(name):
            return tuple(int(part or 0) for part in found.groups())
    return ()
