"""Send one message to one channel. A library's error may contain the secret address, so it is never shown as it is."""

import hashlib
import re
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import unquote

from fieldhealth.alerts import pagers, wording
from fieldhealth.alerts.channels import Channel
from fieldhealth.checks import rank
from fieldhealth.core.text import to_json
from fieldhealth.core.tuning import tuning

if TYPE_CHECKING:
    from apprise import Apprise

APPRISE_SECONDS = 30
# These answers, like a redirect, are about the address. Any other may be about the one message.
_CHANNEL_DOWN = (401, 404, 408, 429, 502, 503, 504)
_NOTIFY_TYPES = {"info": "info", "warning": "warning", "critical": "failure"}


class Failure(NamedTuple):
    """`holds_up` says which later alerts must wait: all, those about the same incidents, or none.

    `reached` has a digest of each recipient who has already got the mail, and must not get it again.
    """

    reason: str
    holds_up: Literal["all", "incidents", "none"] = "all"
    reached: str = ""
    too_large: bool = False


def is_pager(channel: Channel) -> bool:
    """Return whether the channel is an on-call service, which is sent one event at a time."""
    return channel.url is not None and pagers.pager_of(_apprise(channel)[0]) is not None


def send(channel: Channel, payload: dict[str, Any], options: str, reached: str) -> Failure | None:
    if channel.webhook is not None:
        return _post(channel.webhook, channel.headers, to_json(payload))
    from apprise.plugins.email import NotifyEmail

    apprise = _apprise(channel)
    if pager := pagers.pager_of(apprise[0]):
        return _page(channel, pager, payload["events"][0], options)
    if len(apprise) == 1 and isinstance(apprise[0], NotifyEmail):
        return _mail(channel, payload, options, reached)
    return _notify(channel, apprise, payload, options)


def _page(channel: Channel, pager: pagers.Pager, event: wording.Event, options: str) -> Failure | None:
    """Open, update or resolve the alert that an on-call service has for the event's incident."""
    if event["type"] == "test":
        failure = _page(channel, pager, event | {"type": "opened"}, options)
        return failure or _page(channel, pager, event | {"type": "resolved"}, options)
    apprise, incident = _apprise(channel), event["incident"]
    service: Any = apprise[0]
    if event["type"] == "resolved" and pager.key_attribute is None:
        return None  # The service would take it for a new alert, and call somebody.
    if event["type"] == "resolved" and pager.opsgenie_api:
        address = pagers.opsgenie_close_url(service, pagers.alert_key(service, pager, incident))
        return _post(address, {"Authorization": f"GenieKey {service.apikey}"}, to_json({"source": "fieldhealth"}))
    pagers.configure(service, pager, str(channel.url), incident, rank(incident["level"]))
    return _notify(channel, apprise, {"events": [event]}, options)


def _mail(channel: Channel, payload: dict[str, Any], options: str, reached: str) -> Failure | None:
    """Send to each recipient separately, so that one who refuses it does not make the others get it again."""
    apprise = _apprise(channel)
    digests, reasons = reached.split(), []
    service: Any = apprise[0]
    for number, target in enumerate(service.targets, 1):
        digest = hashlib.sha256(f"{payload['id']} {target}".encode()).hexdigest()[:12]
        if digest in digests:
            continue
        service.targets = [target]
        if failure := _notify(channel, apprise, payload, options):
            reasons.append(f"{failure.reason} (recipient {number})")
        else:
            digests.append(digest)
    if not reasons:
        return None
    return Failure(reasons[0], "none" if digests else "incidents", " ".join(digests))


def _notify(channel: Channel, apprise: "Apprise", payload: dict[str, Any], options: str) -> Failure | None:
    from apprise import OverflowMode

    title, longest = wording.title(payload), None
    for service in apprise:
        if service.overflow_mode == OverflowMode.UPSTREAM:  # It would send a long message whole, to be refused.
            service.overflow_mode = OverflowMode.TRUNCATE
        if service.overflow_mode == OverflowMode.TRUNCATE and service.body_maxlen > 0:
            # Many services count the title too, and escaping makes a text a little longer.
            longest = int(0.9 * service.body_maxlen) - len(title)
    levels = [event["incident"]["level"] for event in payload["events"] if event["type"] not in ("resolved", "test")]
    notify_type = _NOTIFY_TYPES[max(levels, key=rank)] if levels else "success"
    body = wording.body(payload, options, longest)
    # As text, Apprise escapes what Slack would take for a mention or a mail reader for HTML.
    if result := apprise.notify(body, title, notify_type, body_format="text", timeout=APPRISE_SECONDS):
        return None
    logged = (entry.message for service in result for attempt in service for entry in attempt)
    return Failure(_hide_address(str(channel.url), next(logged, "the service did not take it")), "incidents")


def address_fault(channel: Channel) -> str | None:
    """Return what is wrong with the channel's address, as far as that is known without sending."""
    if channel.webhook is None:
        return None if _apprise(channel) else "its url is not one that Apprise knows; an HTTP address is a webhook"
    import requests

    not_http = "its webhook is no http:// or https:// address"
    try:
        requests.Request("POST", channel.webhook, channel.headers).prepare()
        "".join([*channel.headers, *channel.headers.values()]).encode("latin-1")
    except (requests.exceptions.InvalidHeader, UnicodeError):
        return "one of its headers holds a character that HTTP does not allow"
    except (requests.RequestException, ValueError):
        return not_http
    return None if re.match("(?i)https?://", channel.webhook) else not_http


def _apprise(channel: Channel) -> "Apprise":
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
            address, payload, headers=headers, timeout=tuning.webhook_seconds, allow_redirects=False, stream=True
        ) as reply:
            status = reply.status_code
    except requests.Timeout:
        return Failure(f"no answer in {tuning.webhook_seconds} seconds")
    except requests.exceptions.SSLError:
        return Failure("its TLS certificate could not be verified")
    except (requests.RequestException, ValueError):
        return Failure("the connection failed")
    if 200 <= status < 300:
        return None
    is_down = status < 400 or status in _CHANNEL_DOWN
    return Failure(f"it answered HTTP {status}", "all" if is_down else "incidents", too_large=status == 413)


def _hide_address(address: str, text: str) -> str:
    for piece in sorted({*re.findall(r"[^/:@?&=#,]{3,}", f"{address}/{unquote(address)}")}, key=len, reverse=True):
        text = re.sub(re.escape(piece), "...", text, flags=re.IGNORECASE)
    return text[:200].rstrip(". ")
