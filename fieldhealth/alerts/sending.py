"""Hand one delivery to one channel. What a library says of a failure may hold the address, so it is not passed on."""

import hashlib
import re
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import unquote

from fieldhealth.alerts import wording
from fieldhealth.alerts.channels import Channel
from fieldhealth.text import from_json

if TYPE_CHECKING:
    from apprise import Apprise

SECONDS = 10  # For a webhook to connect, and again to answer.
APPRISE_SECONDS = 30
_ABOUT_THE_MESSAGE = (400, 413, 422)


class Failure(NamedTuple):
    """`holds_up` says which later alerts must wait: all, those about the same incidents, or none.

    `reached` has a digest of each recipient of a mail who has it, and is not to get it again.
    """

    reason: str
    holds_up: Literal["all", "incidents", "none"] = "all"
    reached: str = ""


def send(channel: Channel, payload: str, options: str, reached: str) -> Failure | None:
    if channel.webhook is not None:
        return _post(channel.webhook, channel.headers, payload)
    from apprise.plugins.email import NotifyEmail

    title, body = wording.message(content := from_json(payload), options)
    kind = "success" if all(event["type"] in ("resolved", "test") for event in content["events"]) else "failure"
    apprise, have, said = _service(channel), reached.split(), []
    mail: Any = apprise[0] if len(apprise) == 1 and isinstance(apprise[0], NotifyEmail) else None
    for number, target in enumerate(mail.targets if mail else [None], 1):
        if (digest := hashlib.sha256(f"{content['id']} {target}".encode()).hexdigest()[:12]) in have:
            continue
        if mail:
            mail.targets = [target]
        # As text, Apprise escapes what Slack would take for a mention or a mail reader for HTML.
        if result := apprise.notify(body, title, kind, body_format="text", timeout=APPRISE_SECONDS):
            have.append(digest)
            continue
        logged = (entry.message for service in result for attempt in service for entry in attempt)
        reason = _without(str(channel.url), next(logged, "the service did not take it"))
        said.append(f"{reason} (recipient {number})" if mail else reason)
    return Failure(said[0], "none" if have else "all", " ".join(have)) if said else None


def fault(channel: Channel) -> str | None:
    """What is wrong with its address, if that can be told without sending."""
    if channel.webhook is None:
        return None if _service(channel) else "its url is not one that Apprise knows; an HTTP address is a webhook"
    import requests

    try:
        requests.Request("POST", channel.webhook, channel.headers).prepare()
        "".join([*channel.headers, *channel.headers.values()]).encode("latin-1")
    except (requests.exceptions.InvalidHeader, UnicodeError):
        return "one of its headers holds a character that HTTP does not allow"
    except requests.RequestException:
        return "its webhook is no http:// or https:// address"
    return None if re.match("(?i)https?://", channel.webhook) else "its webhook is no http:// or https:// address"


def _service(channel: Channel) -> "Apprise":
    from apprise import Apprise, AppriseAsset

    # With no image, a message makes its reader's app fetch nothing.
    asset = AppriseAsset(app_id="fieldhealth", app_desc="fieldhealth", image_url_mask="", image_url_logo="")
    return Apprise(channel.url, asset=asset)


def _post(address: str, headers: dict[str, str], payload: str) -> Failure | None:
    import requests

    headers = {"Content-Type": "application/json", "User-Agent": "fieldhealth"} | headers
    try:
        # A redirect would turn the post into a GET, and could take the headers to another host.
        with requests.post(
            address, payload, headers=headers, timeout=SECONDS, allow_redirects=False, stream=True
        ) as reply:
            status = reply.status_code
    except requests.Timeout:
        return Failure(f"no answer in {SECONDS} seconds")
    except requests.exceptions.SSLError:
        return Failure("its TLS certificate could not be verified")
    except (requests.RequestException, ValueError):
        return Failure("the connection failed")
    return (
        None
        if 200 <= status < 300
        else Failure(f"it answered HTTP {status}", "incidents" if status in _ABOUT_THE_MESSAGE else "all")
    )


def _without(address: str, text: str) -> str:
    for piece in sorted({*re.findall(r"[^/:@?&=#,]{3,}", f"{address}/{unquote(address)}")}, key=len, reverse=True):
        text = re.sub(re.escape(piece), "...", text, flags=re.IGNORECASE)
    return text[:200].rstrip(". ")
