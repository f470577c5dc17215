"""The requests to one bucket. A `Bucket` remembers what it has listed, so that a scan sees one state of it."""

import os
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from fieldhealth.core.errors import Code, ConfigError, Problem, SourceError, needs_extra
from fieldhealth.core.objects import READ_ERRORS
from fieldhealth.core.tuning import tuning
from fieldhealth.sources.buckets.failures import STALL_TIMEOUT, changed, request_problem, status_of
from fieldhealth.sources.buckets.options import CLIENT_OPTIONS, RETRIES, provider_variables, resolved_options
from fieldhealth.sources.buckets.urls import common_folder, provider_of

REQUESTS_AT_ONCE = 32
PAGE_KEYS = 1_000

T = TypeVar("T")
R = TypeVar("R")


class ObjectInfo(NamedTuple):
    size: int
    written_ns: int
    etag: str


class Level(NamedTuple):
    """What lies directly in a folder, by its keys."""

    objects: dict[str, ObjectInfo]
    folders: list[str]


class RequestError(SourceError):
    """`status` is that of the server's answer, if it gave one."""

    status: int | None = None


class Bucket:
    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        self.url, self._given = url, options
        self._infos: dict[str, ObjectInfo | None] = {}
        self._trees: dict[str, list[str]] = {}  # For each folder that was listed in depth, its keys in order.
        self._levels: dict[str, Level] = {}
        self._has_objects: dict[str, bool] = {}

    @cached_property
    def options(self) -> dict[str, str]:
        """The options for Polars and delta-rs."""
        return {"max_retries": str(RETRIES)} | resolved_options(self.url, self._given)

    @property
    def scan_options(self) -> dict[str, Any]:
        """The arguments for a scan by Polars, which would otherwise look for credentials in its own way."""
        os.environ.setdefault(STALL_TIMEOUT, "0")
        options = self.options | {"max_retries": int(self.options["max_retries"])}
        return {"storage_options": options, "credential_provider": None}

    @cached_property
    def _store(self) -> Any:
        variables = provider_variables(provider_of(self.url))
        return _store(self.url, tuple(self.options.items()), tuple(variables.items()))

    def info(self, key: str) -> ObjectInfo | None:
        """Return None if there is no such object."""
        if key not in self._infos:
            parent = key.rpartition("/")[0]
            if not key or parent in self._levels or self._listed_below(parent) is not None:
                return None
            # A key without an ending is most likely a folder, whose listing is needed anyway.
            if "." not in key.rpartition("/")[2] and self._is_readable_folder(key):
                return None
            try:
                info = self._head(key)
            except RequestError as error:
                # Credentials that are limited to one folder are refused any key outside it, and so the folder's own.
                if error.status != 403 or not self._is_readable_folder(key):
                    raise
                info = None
            self._infos[key] = None if info and not info.size and self.is_folder(key) else info
        return self._infos[key]

    def is_folder(self, key: str) -> bool:
        if (keys := self._listed_below(key)) is not None:
            return bool(keys)
        if level := self._levels.get(key.rpartition("/")[0]):
            return key in level.folders or not key
        if key not in self._has_objects:
            self._has_objects[key] = any(self.stream_below(key))
        return self._has_objects[key]

    def below(self, folder: str) -> list[str]:
        """Return the keys in a folder and its subfolders, in order."""
        return sorted(self.stream_below(folder))

    def stream_below(self, folder: str) -> Iterator[str]:
        """Like `below`, but a caller who stops early saves the requests for the other pages."""
        if (keys := self._listed_below(folder)) is not None:
            yield from keys
            return
        found: dict[str, ObjectInfo] = {}
        for page in self._pages(folder):
            found |= page.objects
            self._infos |= {key: info for key, info in page.objects.items() if not self._infos.get(key)}
            if page.is_last:
                self._trees[folder] = sorted(found)
            self._has_objects |= {key.rpartition("/")[0]: True for key in page.objects}
            yield from page.objects

    def level(self, folder: str) -> Level:
        if folder in self._levels:
            return self._levels[folder]
        if (keys := self._listed_below(folder)) is None:
            self._levels[folder] = self._list_level(folder)
            self._infos |= {key: info for key, info in self._levels[folder].objects.items() if not self._infos.get(key)}
            return self._levels[folder]
        start = len(_inside(folder))
        folders = dict.fromkeys(key[: key.index("/", start)] for key in keys if "/" in key[start:])
        return Level({key: info for key in keys if "/" not in key[start:] and (info := self._infos[key])}, [*folders])

    def read(self, key: str, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """Yield a range of an object's bytes in pieces. It is an error if the object is not the one that was listed."""
        options: dict[str, Any] = {}
        if info := self._infos.get(key):
            end = info.size if end is None else min(end, info.size)
            if start >= end:
                return
            options = {"if_match": f'"{info.etag}"'} if info.etag else {}
            if (start, end) != (0, info.size):
                options["range"] = (start, end)
        with self._request(key):
            answer = self._store.get(key, options=options)
            found = _info(answer.meta)
            if info and not _is_same(info, found):  # Not every server heeds the condition.
                raise SourceError(changed(f"{self.url}/{key}"))
            self._infos[key] = info or found
            yield from map(bytes, answer.stream())

    def require_unchanged(self, keys: Collection[str]) -> None:
        """Ask the server again about objects that were listed: by one listing, unless that would take many pages."""
        folder = common_folder(keys)
        now: Mapping[str, ObjectInfo | None]
        known = self._levels[folder].objects if folder in self._levels else self._listed_below(folder)
        if len(keys) == 1 or known is None or len(known) > len(keys) * PAGE_KEYS / REQUESTS_AT_ONCE:
            now = dict(zip(keys, in_parallel(self._head, keys), strict=True))
        elif folder in self._levels and all(key in known for key in keys):
            now = self._list_level(folder).objects
        else:
            now = dict(chain.from_iterable(page.objects.items() for page in self._pages(folder)))
        for key in keys:
            before, after = self._infos[key], now.get(key)
            if not (before and after and _is_same(before, after)):
                raise SourceError(changed(f"{self.url}/{key}"))

    def _listed_below(self, folder: str) -> list[str] | None:
        """Answer from an earlier listing of this folder or one above it, or return None if there was none."""
        above = folder
        while above not in self._trees:
            if not above:
                return None
            above = above.rpartition("/")[0]
        keys = self._trees[above]
        # In the order of keys, 0 is the character after /.
        return keys if above == folder else keys[bisect_left(keys, f"{folder}/") : bisect_left(keys, f"{folder}0")]

    def _is_readable_folder(self, key: str) -> bool:
        try:
            return self.is_folder(key)
        except RequestError as error:
            if error.status != 403:
                raise
            return False

    def _head(self, key: str) -> ObjectInfo | None:
        try:
            with self._request(key):
                return _info(self._store.head(key))
        except RequestError as error:
            if error.status != 404:
                raise
            return None

    def _pages(self, folder: str) -> Iterator["_Page"]:
        with self._request(folder):
            # obstore fetches a further page only when a chunk needs it. So a short chunk is the last.
            for chunk in self._store.list(folder or None, chunk_size=PAGE_KEYS):
                yield _Page(_objects(chunk, folder), len(chunk) < PAGE_KEYS)
                if len(chunk) < PAGE_KEYS:
                    return
        yield _Page({}, True)

    def _list_level(self, folder: str) -> Level:
        with self._request(folder):
            found = self._store.list_with_delimiter(folder or None)
        return Level(_objects(found["objects"], folder), sorted(found["common_prefixes"]))

    @contextmanager
    def _request(self, key: str) -> Iterator[None]:
        self._store  # noqa: B018  An error in the options is not that of a request.
        try:
            yield
        except SourceError:
            raise
        except READ_ERRORS as error:
            url = f"{self.url}/{key}"
            hint = "Check storage_options, and that no key in the folder has // or a control character."
            other = Problem(Code.UNREADABLE, f"cannot read {url}: the client failed with {type(error).__name__}", hint)
            failure = RequestError(request_problem(error, url) or other)
            failure.status = 404 if isinstance(error, FileNotFoundError) else status_of(error)
            raise failure from None


class _Page(NamedTuple):
    objects: dict[str, ObjectInfo]
    is_last: bool


def in_parallel(function: Callable[[T], R], items: Collection[T]) -> list[R]:
    """Make requests side by side. After a failure, those that have not started are dropped."""
    if len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, items))


@lru_cache(maxsize=16)
def _store(url: str, settings: tuple[tuple[str, str], ...], *cache_key: object) -> Any:
    """A store keeps its connections open, so buckets with the same options share one."""
    with needs_extra(provider_of(url), "a bucket"):
        from obstore.exceptions import UnknownConfigurationKeyError
        from obstore.store import from_url
    config: Any = dict(settings)
    client: Any = {name: config.pop(name) for name in CLIENT_OPTIONS & config.keys()}
    try:
        retries: Any = {"max_retries": int(config.pop("max_retries"))}
        retries["retry_timeout"] = timedelta(seconds=tuning.bucket_seconds * (retries["max_retries"] + 1))
        return from_url(url, config=config, client_options=client, retry_config=retries)
    except UnknownConfigurationKeyError as error:
        name = next((name for name in config if f"'{name}'" in str(error)), "")
        hint = "The names are those of Rust's object_store, such as region, endpoint and access_key_id."
        raise ConfigError.of(Code.UNKNOWN_KEY, f'unknown key "{name}" in storage_options', hint, ("source",)) from None
    except READ_ERRORS:  # Its message may hold the value at fault.
        hint = "Check storage_options and the provider's variables. Azure needs an account; write a wait as 30s."
        raise SourceError.of(Code.CONNECTION, f"the settings for {url} are incomplete or not valid", hint) from None


def _inside(folder: str) -> str:
    return f"{folder}/" if folder else ""


def _info(found: Mapping[str, Any]) -> ObjectInfo:
    """A listing has milliseconds where other answers have none, and Azure's leaves the quotes off its ETags."""
    return ObjectInfo(found["size"], int(found["last_modified"].timestamp()) * 10**9, (found["e_tag"] or "").strip('"'))


def _is_same(before: ObjectInfo, after: ObjectInfo) -> bool:
    return (before.size, before.etag) == (after.size, after.etag) if before.etag and after.etag else before == after


def _objects(listed: Iterable[Mapping[str, Any]], folder: str) -> dict[str, ObjectInfo]:
    """Leave out the empty objects by which consoles and Hadoop mark folders. obstore takes their last / away."""
    found = {item["path"]: _info(item) for item in listed if item["path"].startswith(_inside(folder))}
    parents = {key.rpartition("/")[0] for key in found}

    def is_marker(key: str) -> bool:
        name = key.rpartition("/")[2]
        return "." not in name or "=" in name or name.endswith("$folder$") or key in parents

    return {key: info for key, info in found.items() if info.size or not is_marker(key)}
