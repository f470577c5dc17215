"""`--notify URL`: the channel of a first project. Its address is a secret, so the file only names a variable."""

from fieldhealth.alerts import Channel
from fieldhealth.alerts.sending import address_fault
from fieldhealth.core.errors import Code, ConfigError

ALERT_URL = "ALERT_URL"


def channel_lines(address: str | None) -> list[str]:
    """Return the project file's lines for this address. Without one, they are a comment that shows how to add it."""
    key = "url" if address is None else _kind_of(address)
    line = f'channels: {{team: {{{key}: "${{{ALERT_URL}}}", default: true}}}}'
    return [line] if address else [f"# For alerts by email, Slack or Teams, add: {line}"]


def _kind_of(address: str) -> str:
    """Some HTTP addresses, such as Slack's, are services that Apprise knows. Any other is a webhook."""
    for key in ("url", "webhook"):
        if address and not address_fault(Channel.model_validate({key: address})):
            return key
    hint = "Give an HTTP address, or one such as mailtos://USER:PASSWORD@HOST?to=ADDRESS."
    raise ConfigError.of(Code.VALUE, "--notify is no address that alerts can be sent to", hint)
