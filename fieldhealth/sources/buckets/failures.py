"""Describe a failed request in our own words. A server's answer may repeat credentials, so it is never shown.

obstore, Polars and delta-rs share one client, Rust's object_store, so their messages are alike.
"""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote

from fieldhealth.core.errors import Code, Problem

# Unless this variable is 0, Polars gives a request up after about 0.7 s of silence, whatever `read_timeout` says.
STALL_TIMEOUT = "POLARS_HTTP_STALL_TIMEOUT_MS"

_SECRET_NAME = re.compile(r"(?i)key|secret|token|password|credential|signature$|authorization|sas")
_SHORTEST_SECRET = 6  # Hiding a shorter value would garble the rest of a message.
_secrets: set[str] = set()

_REQUEST = re.compile(r"Error performing [\w ]*(?:GET|HEAD|PUT|POST|request)|Generic (?:S3|GCS|MicrosoftAzure) error")
_STATUS = re.compile(r"status code\W+(?:\S*↳\S*\s+)?([0-9]{3})")
_ERROR_CODE = re.compile(r"<Code>([A-Za-z]{1,40})</Code>")
_NAMED_URL = re.compile(r"\(path: (\w+://.*?)\)$", re.MULTILINE)
_REQUESTED = re.compile(r"(?:GET|HEAD) https?://([^/\s]+)(/[^\s?]*)")
_IN_URLS = re.compile(r"(?<=://)[^/\s@]*:[^\s@]*@|(?<=\S)\?[\w-]+=\S+")  # A user with a password, or a query.


def remember_secrets(settings: Mapping[str, str]) -> None:
    """From now on, `without_secrets` hides the values of those settings whose names stand for secrets."""
    values = (value for name, value in settings.items() if _SECRET_NAME.search(name))
    _secrets.update(_spellings(value for value in values if len(value) >= _SHORTEST_SECRET))


def _spellings(values: Iterable[str]) -> list[str]:
    return [spelled for value in values for spelled in (value, quote(value, safe=""), unquote(value))]


def without_secrets(text: str) -> str:
    for secret in sorted(_secrets.copy(), key=len, reverse=True):
        text = text.replace(secret, "...")
    return _IN_URLS.sub("", text)


def status_of(error: BaseException) -> int | None:
    found = _STATUS.search(str(error))
    return int(found[1]) if found else None


def request_problem(error: BaseException, what: str) -> Problem | None:
    """Return None if the error is not that of a request. `what` was being read; the error may name an object in it."""
    text = str(error)
    if not _REQUEST.search(text):
        return None
    what, status, code = _object_in(text, what), status_of(error), _ERROR_CODE.search(text)
    answer = f"{status} {code[1]}" if code else str(status)
    if code and code[1] in ("NoSuchBucket", "ContainerNotFound"):
        what = "/".join(what.split("/")[:3])
    if status == 412:
        return changed(what)
    kind, reason, hint = Code.UNREADABLE, f"the server answered {answer}", "Try again, or check storage_options."
    if "token request" in text.lower():
        kind, reason = Code.CONNECTION, "no credentials were found, or they were not accepted"
        hint = "Set the provider's variables or storage_options. A public bucket needs skip_signature: true."
    elif status in (401, 403):
        reason, hint = f"access is denied ({answer})", "Check the credentials, and that they may list and read it."
    elif status == 404:
        reason, hint = f"it does not exist ({answer})", "Check the URL, and that nothing deletes it during the scan."
    elif "redirect" in text.lower() or status == 301:
        reason, hint = "the bucket is in another region", "Set AWS_REGION, or region in storage_options."
    elif status is None and (isinstance(error, TimeoutError) or re.search("timed out|Timeout|stall timer", text)):
        kind, reason = Code.CONNECTION, "the server did not answer in time"
        hint = "Try again, or raise read_timeout in storage_options."
        if "stall timer" in text:
            hint = f"Set {STALL_TIMEOUT}=0 before the program starts, so that Polars waits for read_timeout."
    elif status is None:
        kind, reason = Code.CONNECTION, "the server cannot be reached, or gave no whole answer"
        hint = "Check the endpoint and the network."
    return Problem(kind, f"cannot read {what}: {reason}", hint)


def changed(what: str) -> Problem:
    return Problem(Code.CHANGED, f"{what} changed during the scan", "Scan it when it is not being written.")


def _object_in(text: str, what: str) -> str:
    """Polars adds a URL to the message, which shows the bucket but may be that of another object of the scan."""
    named, requested = _NAMED_URL.search(text), _REQUESTED.search(text)
    scheme, _, rest = (named[1] if named else what).partition("://")
    if not (rest and requested):
        return what
    root, path = rest.partition("/")[0], unquote(requested[2])
    bucket = root.partition("@")[0]
    is_in_host = scheme == "s3" and requested[1].startswith(f"{bucket}.")
    key = path[1:] if is_in_host else path.partition(f"/{bucket}/")[2]
    return f"{scheme}://{root}/{key}" if key else what  # A listing's path has no key.
