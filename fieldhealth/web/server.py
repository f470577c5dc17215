"""Serve the web page to those who have its token."""

import hmac
import ipaddress
import logging
import os
import secrets
import socket
from typing import Any
from urllib.parse import quote, urlsplit

from flask import Flask, abort, g, redirect, request
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from fieldhealth.core.errors import Code, ConfigError, ProblemError
from fieldhealth.project import Project, ReloadingProject
from fieldhealth.results.pages import STATIC
from fieldhealth.web import activity, incidents, metrics, monitors, overview, profiles, setup, tables
from fieldhealth.web.context import here, page
from fieldhealth.web.drafts import Drafts

TOKEN_NAME = "FIELDHEALTH_UI_TOKEN"
MAX_REQUEST_BYTES = 2_000_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Server:
    """It listens as soon as it is made. `url` has the token."""

    def __init__(self, project: Project, host: str = "127.0.0.1", port: int = 0) -> None:
        self.token = os.environ.get(TOKEN_NAME) or secrets.token_urlsafe(24)
        if len(self.token) < 16:
            raise ConfigError.of(Code.VALUE, f"{TOKEN_NAME} is too short", "Give it 16 characters or more.")
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            hint = f"{str(error.strerror).partition(' (')[0]}. Try another --port."
            raise ConfigError.of(Code.CONFLICT, f"cannot listen on {host}, port {port}", hint) from None
        address, self.port = listener.getsockname()[:2]
        self.local = ipaddress.ip_address(address).is_loopback
        self._host_names = {host.lower(), address, "localhost"}
        url_host = f"[{host}]" if ":" in host else host
        self.url = f"http://{url_host}:{self.port}/?token={quote(self.token)}"
        self.app = self._app(project)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._server: Any = create_server(self.app, sockets=[listener], max_request_body_size=MAX_REQUEST_BYTES)

    def run(self) -> None:
        """Serve until Ctrl-C."""
        self._server.run()

    def _app(self, project: Project) -> Flask:
        app = Flask(__name__, static_folder=STATIC)
        current = ReloadingProject(project)
        app.config.update(SECRET_KEY=secrets.token_bytes(), SESSION_COOKIE_NAME=f"fieldhealth-{self.port}-notices")
        app.extensions["drafts"] = Drafts()
        app.before_request(self._authorize)
        app.before_request(lambda: setattr(g, "current", current))
        app.after_request(lambda response: response.headers.update(_HEADERS) or response)
        app.register_error_handler(HTTPException, _http_error_page)
        app.register_error_handler(ProblemError, _problem_page)
        for part in (overview, tables, monitors, incidents, profiles, activity, setup, metrics):
            app.register_blueprint(part.views)
        return app

    def _authorize(self) -> Any:
        """Check the token. The host is checked against DNS rebinding, and the origin against cross-site requests."""
        cookie = f"fieldhealth-{self.port}"
        bearer = request.authorization and request.authorization.token
        if self.local and urlsplit(f"//{request.host}").hostname not in self._host_names:
            abort(403, "This is not the name that it was started under.")
        if request.method == "GET" and self._is_token(request.args.get("token")):
            response = redirect(here(token=None))  # This takes the token out of the address bar.
            response.set_cookie(cookie, self.token, httponly=True, samesite="Lax")
            return response
        if not (self._is_token(bearer) or self._is_token(request.cookies.get(cookie))):
            abort(401, "Open the link that fieldhealth ui printed when it started. It has the token.")
        if request.method not in ("GET", "HEAD") and urlsplit(request.origin or "").netloc != request.host:
            abort(403, "A change must come from this page itself.")
        return None

    def _is_token(self, token: Any) -> bool:
        return isinstance(token, str) and hmac.compare_digest(token.encode(errors="replace"), self.token.encode())


def _http_error_page(error: HTTPException) -> tuple[str, int]:
    return page("message.html", title=error.name, lines=[error.description]), error.code or 500


def _problem_page(error: ProblemError) -> tuple[str, int]:
    lines = list(map(str, error.problems))
    if error.problems[0].code == Code.NOT_FOUND:
        return page("message.html", title="Not found", lines=lines), 404
    return page("message.html", title="That did not work", lines=lines), 400
