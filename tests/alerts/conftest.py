from urllib.parse import urlsplit

import pytest
import requests


@pytest.fixture
def service(table, hook, monkeypatch):
    """Return a function that makes a URL the project's channel."""
    send = requests.Session.send

    def send_to_loopback(session, request, **options):
        address = urlsplit(request.url)
        request.url = f"{hook.url}{address.path}?{address.query}".rstrip("?")
        reply = send(session, request, **options | {"proxies": {}, "allow_redirects": False})
        reply._content = b'{"requestId": "1"}'  # Opsgenie's plugin looks for this in the answer.
        return reply

    monkeypatch.setattr(requests.Session, "send", send_to_loopback)

    def use(url):
        table.top["channels"] = {"team": {"url": url, "default": True}}

    return use
