"""Take a server's URL apart. No error quotes the URL, since any part of a malformed one may be the password."""

import re
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import unquote

from fieldhealth.core.postgres_urls import LOGIN, login_hint
from fieldhealth.sql.dialects.base import bad_url

_PLACE = re.compile(r"(?P<host>\[[\w:.]+\]|[\w.-]*)(?::(?P<port>[0-9]{1,5}))?(?:/(?P<path>[^?]*))?(?:\?(?P<query>.*))?")


class ServerUrl(NamedTuple):
    user: str
    password: str
    host: str
    port: int | None
    path: str
    settings: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, url: str, example: str, known_settings: Collection[str]) -> "ServerUrl":
        if not (login := LOGIN.fullmatch(url)) or not (place := _PLACE.fullmatch(login["rest"])):
            raise bad_url(login_hint(example))
        pairs = (setting.partition("=") for setting in (place["query"] or "").split("&") if setting)
        settings = {name.replace("-", "_").lower(): unquote(value) for name, _, value in pairs}
        if settings.keys() - known_settings:
            raise bad_url(f"It has an unknown setting. The settings are {', '.join(sorted(known_settings))}.")
        user, password, path = (unquote(part or "") for part in (login["user"], login["password"], place["path"]))
        password = settings.pop("password", password)
        port = int(place["port"]) if place["port"] else None
        return cls(user, password, place["host"].strip("[]"), port, path, tuple(sorted(settings.items())))

    def flag(self, name: str, default: bool) -> bool:
        text = dict(self.settings).get(name, str(default)).lower()
        if text not in ("true", "1", "false", "0"):
            raise bad_url(f"Its setting {name} must be true or false.")
        return text in ("true", "1")

    def without_secrets(self, text: str) -> str:
        """A driver or a server may quote what it was given."""
        secrets = [value for name, value in self.settings if re.search("password|pwd|token$", name)]
        for secret in filter(None, [self.password, *secrets]):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "...", text)
        return text

    def __repr__(self) -> str:
        return "ServerUrl(...)"
