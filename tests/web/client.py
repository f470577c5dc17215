"""Run `fieldhealth ui` on loopback, and use its form as a browser without scripts would."""

import subprocess
import sys
import threading
from contextlib import contextmanager
from html.parser import HTMLParser

import requests
from werkzeug.serving import make_server
from werkzeug.test import run_wsgi_app

import fieldhealth as fh
from fieldhealth.web import Server


@contextmanager
def serving(program=("-m", "fieldhealth")):
    command = [sys.executable, *program, "ui", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


@contextmanager
def serving_in_a_thread():
    """The same pages without a new process, which would take longer to start than most tests do."""
    server = Server(fh.Project.load())
    server._server.close()  # Waitress cannot be stopped from another thread.
    server._server.task_dispatcher.shutdown()

    def buffered(environ, start_response):
        """Werkzeug's server leaves a response's file open if the browser hangs up, so it is read and closed first."""
        body, status, headers = run_wsgi_app(server.app, environ, buffered=True)
        start_response(status, headers.to_wsgi_list())
        return body

    stoppable = make_server("127.0.0.1", 0, buffered, threaded=True)
    stoppable.daemon_threads = False  # So closing it waits for the requests that are under way.
    thread = threading.Thread(target=stoppable.serve_forever, args=[0.01])
    thread.start()
    try:
        yield f"http://127.0.0.1:{stoppable.server_port}/?token={server.token}"
    finally:
        stoppable.shutdown()
        thread.join()


@contextmanager
def serving_client(*arguments):
    with serving(*arguments) as url, requests.Session() as session:
        session.trust_env = False  # No proxy.
        session.get(url)
        yield Client(session, url.partition("/?")[0])


class Client:
    def __init__(self, session, origin):
        self.session, self.origin = session, origin

    def get(self, path):
        return self.session.get(self.origin + path).text

    def submit(self, page, **typed):
        """Send the set-up form of this page with these values typed in, and return the next page."""
        fields = _Fields()
        fields.feed(page)
        return self.session.post(f"{self.origin}/setup", fields.values | typed, headers={"Origin": self.origin}).text


class _Fields(HTMLParser):
    """As in a browser, a one-line control loses its line ends, and a text area sends them as CRLF."""

    def __init__(self):
        super().__init__()
        self.values, self.select, self.textarea = {}, None, None

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "input" and (attributes["type"] != "checkbox" or "checked" in attributes):
            value = attributes["value"].replace("\n", "") if attributes["type"] == "text" else attributes["value"]
            self.values.setdefault(attributes["name"], []).append(value)
        elif tag == "select":
            self.select = attributes["name"]
        elif tag == "option" and "selected" in attributes:
            self.values[self.select] = attributes["value"]
        elif tag == "textarea":
            self.textarea = attributes["name"]

    def handle_data(self, text):
        if self.textarea:
            self.values[self.textarea] = text.removeprefix("\n").replace("\n", "\r\n")
            self.textarea = None
