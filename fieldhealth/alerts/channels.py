"""The channels that alerts are sent to, and which of them get a monitor's alerts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol, Self

from pydantic import Field, model_validator

from fieldhealth.checks import Level, rank
from fieldhealth.core.errors import Code, ConfigError, Problem, suggest
from fieldhealth.core.models import Model, Texts
from fieldhealth.core.text import quoted

DEFAULT = "default"


class Channel(Model):
    """Where alerts are sent. Its address is a secret, and is never shown."""

    url: str | None = Field(default=None, repr=False, description="An Apprise URL: email, Slack, Teams and more.")
    webhook: str | None = Field(default=None, repr=False, description="An HTTP address that is posted JSON.")
    headers: dict[str, str] = Field(default={}, repr=False, description="Sent with each post to the webhook.")
    default: bool = Field(default=False, description="Whether it gets the alerts of monitors without notify.")
    min_level: Level = Field(default="info", description="The lowest level of the alerts that it gets.")
    owners: Texts = Field(default=(), description="It gets the alerts of these owners, in place of the default ones.")
    tags: Texts = Field(default=(), description="It gets the alerts with any of these tags, as for owners.")

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if (self.url is None) == (self.webhook is None):
            hint = 'Write url: "${SLACK_URL}", or webhook: "${HOOK}" for JSON.'
            raise ConfigError.of(Code.MISSING_KEY, "a channel needs either url or webhook", hint)
        if self.headers and self.webhook is None:
            raise ConfigError.of(Code.CONFLICT, "headers have no effect here", "They are for a webhook.", ("headers",))
        return self

    def subscribes_to(self, monitor: "Alerting") -> bool:
        """Whether it gets the alerts of a monitor that does not name it. `notify: []` alerts nobody."""
        if not (self.owners or self.tags):
            return self.default and DEFAULT in monitor.notify
        return bool(monitor.notify) and (monitor.owner in self.owners or any(tag in self.tags for tag in monitor.tags))


class Alerting(Protocol):
    @property
    def notify(self) -> Texts: ...

    @property
    def owner(self) -> str | None: ...

    @property
    def tags(self) -> Texts: ...


@dataclass
class Channels:
    """A project's channels, by name. `unusable` has those with an unset ${NAME}, and `places` each one's line."""

    named: dict[str, Channel] = field(default_factory=dict)
    unusable: dict[str, Problem] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)

    def route(self, monitor: Alerting, level: Level) -> list[str]:
        return [
            name
            for name, channel in self.named.items()
            if name in monitor.notify or channel.subscribes_to(monitor)
            if rank(level) >= rank(channel.min_level)
        ]

    def unknown(self, names: tuple[str, ...]) -> Iterator[Problem]:
        for name in names:
            if name != DEFAULT and name not in self.places:
                hint = suggest(name, self.places, "channels")
                yield Problem(Code.NOT_FOUND, f"no channel {quoted(name)}", hint, ("notify",))
