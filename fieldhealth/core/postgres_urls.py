"""Read a PostgreSQL URL. No error quotes it, since any part of a malformed one may be the password."""

import re
from typing import Any
from urllib.parse import unquote

from fieldhealth.core.errors import needs_extra

# People paste passwords that hold @, / or #, so a password runs to the last @ before any setting.
LOGIN = re.compile(r"[^:]+://(?:(?P<user>[^:/?]*)(?::(?P<password>(?:(?![?&]\w+=).)*))?@)?(?P<rest>[^@]*)", re.DOTALL)


def login_hint(example: str) -> str:
    return f"Write {example}, with a password's @, ?, & and % as %40, %3F, %26, %25."


def connection_settings(url: str) -> dict[str, Any]:
    """Return the arguments for `psycopg.connect`, or raise ValueError with a hint."""
    with needs_extra("postgres", "PostgreSQL"):
        import psycopg

    hint = login_hint("postgresql://user:password@host:5432/name")
    if not (parts := LOGIN.fullmatch(url)):
        raise ValueError(hint)
    login = {key: unquote(parts[key]) for key in ("user", "password") if parts[key]}
    try:
        settings = psycopg.conninfo.conninfo_to_dict(f"postgresql://{parts['rest']}", **login)
    except psycopg.Error as error:
        unknown = re.search(r'invalid URI query parameter: ("\w+")', str(error))
        raise ValueError(f"PostgreSQL has no setting {unknown[1]}." if unknown else hint) from None
    if not re.fullmatch("[0-9,]*", str(settings.get("port", ""))):  # Such a "port" is a password with no host after it.
        raise ValueError(hint)
    settings.pop("client_encoding", None)
    return settings
