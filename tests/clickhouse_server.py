"""ClickHouse's engine, from chdb, behind as much of its HTTP interface as the official client uses.

Run as `python tests/clickhouse_server.py PORT FOLDER PASSWORD` in chdb's own environment.
"""

import base64
import re
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb

PORT, FOLDER, PASSWORD = sys.argv[1:]
PROFILES = {"tester": {}, "viewer": {"readonly": "1"}, "reader": {"readonly": "2", "limit": "1"}}
NOT_SETTINGS = {"database", "query", "query_id", "session_id", "wait_end_of_query", "client_protocol_version"}


def quoted(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def answer(statement, user, parameters):
    """Each request has a session of its own, with the settings of its user and then those of its URL."""
    with closing(chdb.connect(FOLDER)) as session:
        session.query(f"USE {parameters.get('database', 'default')}")
        for settings in (PROFILES[user], parameters):
            if listed := [f"{name} = {quoted(value)}" for name, value in settings.items() if name not in NOT_SETTINGS]:
                session.query(f"SET {', '.join(listed)}")
        statement, *format = re.split(r"\s+FORMAT (\w+)\s*$", statement)
        return session.query(statement, format[0] if format else "TabSeparated").bytes()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        statement = self.rfile.read(int(self.headers["Content-Length"])).decode()
        user, _, password = base64.b64decode(self.headers["Authorization"].split()[1]).decode().partition(":")
        try:
            if user not in PROFILES or password != PASSWORD:
                raise RuntimeError(f"Code: 516. DB::Exception: {user}: Authentication failed. (AUTHENTICATION_FAILED)")
            status, body = 200, answer(statement, user, dict(parse_qsl(urlsplit(self.path).query)))
        except Exception as error:
            status, body = 500, str(error).encode()
        self.send_response(status)
        if status != 200:
            self.send_header("X-ClickHouse-Exception-Code", re.search(r"\d+|$", body.decode())[0])
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


with closing(chdb.connect(FOLDER)) as engine:  # It stays up for as long as one session is open.
    engine.query("CREATE DATABASE shop")
    ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()
