"""On-call services, which open and resolve alerts of their own, and how an incident maps to such an alert."""

from typing import Any
from urllib.parse import parse_qs

from fieldhealth.core.text import digest
from fieldhealth.core.value_classes import value_class


@value_class
class Pager:
    """The attributes of an Apprise plugin that choose the alert and its priority.

    `priorities` are those for info, warning and critical. A plugin with no `priority_attribute` takes the
    severity from the type of the notification, or has none. One with no `key_attribute` cannot resolve an alert.
    """

    key_attribute: str | None
    priority_attribute: str | None = None
    priorities: tuple[str | int, ...] = ()
    opsgenie_api: bool = False


_OPSGENIE = Pager("alias", "priority", (5, 3, 1), opsgenie_api=True)
_PAGERS = {
    "NotifyAmonit": Pager("alias", "priority", ("P5", "P3", "P1")),
    "NotifyBetterStack": Pager(None),
    "NotifyFireHydrant": Pager("dedup"),
    "NotifyGoAlert": Pager("dedup"),
    "NotifyILert": Pager("dedup", "priority", ("low", "low", "high")),
    "NotifyIncidentIO": Pager("dedup"),
    "NotifyJira": _OPSGENIE,
    "NotifyOpsgenie": _OPSGENIE,
    "NotifyOpsiMate": Pager("dedup"),
    "NotifyPagerDuty": Pager("dedup"),
    "NotifyPagerTree": Pager("thirdparty", "urgency", ("low", "medium", "critical")),
    "NotifySIGNL4": Pager("external_id"),
    "NotifySpike": Pager(None),
    "NotifySplunk": Pager("entity_id"),
    "NotifySquadcast": Pager("dedup", "priority", ("P5", "P3", "P1")),
    "NotifyTeamPager": Pager("dedup"),
    "NotifyXMatters": Pager(None),
}


def pager_of(service: Any) -> Pager | None:
    """Return None for a service that only shows messages."""
    name = type(service).__name__
    if name == "NotifyBetterStack" and service.mode == "logs":
        return None
    return _PAGERS.get(name)


def alert_key(service: Any, pager: Pager, incident: dict[str, Any]) -> str:
    """Return a key that stays the same for an incident's whole life, even if its monitor is renamed.

    A key in the channel's URL is mixed in. Used alone, it would make one alert of all incidents.
    """
    key_in_url = getattr(service, str(pager.key_attribute))
    return f"fieldhealth-{incident['id']}-{digest(key_in_url, incident['table'], incident['opened_at'])}"


def configure(service: Any, pager: Pager, url: str, incident: dict[str, Any], level_rank: int) -> None:
    """Make the plugin open, update or resolve this incident's alert. A priority in the URL is kept."""
    if pager.key_attribute is None:
        return
    setattr(service, pager.key_attribute, alert_key(service, pager, incident))
    service.action = "map"  # A success resolves the alert, and any other type opens or updates it.
    if pager.priority_attribute and pager.priority_attribute not in parse_qs(url.partition("?")[2].lower()):
        setattr(service, pager.priority_attribute, pager.priorities[level_rank])
    if pager.opsgenie_api:
        service.action = "new"  # Under "map", the type info would add a note and open nothing.
        # With a request for each responder, all but the first would be dropped as duplicates of the alias.
        service.batch_size = service.default_batch_size


def opsgenie_close_url(service: Any, alias: str) -> str:
    """Apprise closes an alert only by an id that it remembered on opening it, which a later run does not have."""
    from apprise.plugins.jira import JIRA_API_LOOKUP, NotifyJira
    from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

    addresses = JIRA_API_LOOKUP if isinstance(service, NotifyJira) else OPSGENIE_API_LOOKUP
    return f"{addresses[service.region_name]}/{alias}/close?identifierType=alias"
