"""An S3 server on loopback: moto, in a process of its own, which lists its requests and can fail some of them."""

import io
import itertools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import polars as pl
import pytest
import requests

KEY_ID, SECRET_KEY = "AKIADUMMYKEYID000001", "dummy/secret+key/0123456789"
PROVIDERS_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "PYICEBERG_")
_numbers = itertools.count()


class Request(NamedTuple):
    method: str
    key: str  # Empty for a listing.
    query: str
    size: int  # The bytes of the answer's body.


class S3Server:
    """`variables` and `options` each lead a client to this server alone, with dummy credentials."""

    def __enter__(self):
        self._process = subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.endpoint = f"http://127.0.0.1:{int(self._process.stdout.readline())}"
        self.options = {
            "aws_endpoint_url": self.endpoint,
            "aws_access_key_id": KEY_ID,
            "aws_secret_access_key": SECRET_KEY,
            "aws_region": "us-east-1",
        }
        self.variables = {name.upper(): value for name, value in self.options.items()}
        self.variables |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_METADATA_ENDPOINT": self.endpoint}
        self.variables |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
        self.variables |= {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
        return self

    def __exit__(self, *error):
        self._process.communicate()

    def call(self, method, path, **body):
        with requests.Session() as session:
            session.trust_env = False
            answer = session.request(method, f"{self.endpoint}/{path}", timeout=60, **body)
        answer.raise_for_status()
        return answer

    def bucket(self):
        name = f"bucket-{next(_numbers)}"
        self.call("PUT", name)
        return S3Bucket(self, name)


class Bucket:
    """A bucket of any provider. `store` is its client."""

    def __init__(self, url, store, options):
        self.url, self.store, self.options = url, store, options

    def put(self, key, data):
        """Store bytes, text, or a frame as Parquet, and return the object's URL."""
        if isinstance(data, pl.DataFrame):
            data.write_parquet(buffer := io.BytesIO())
            data = buffer.getvalue()
        self._put(key, data.encode() if isinstance(data, str) else data)
        return f"{self.url}/{key}"

    def _put(self, key, data):
        self.store.put(key, data, use_multipart=False)

    def upload(self, folder, key):
        """Copy a local folder to this key, and return its URL."""
        for file in sorted(Path(folder).rglob("*")):
            if file.is_file():
                self.put(f"{key}/{file.relative_to(folder).as_posix()}", file.read_bytes())
        return f"{self.url}/{key}"


class S3Bucket(Bucket):
    def __init__(self, server, name):
        from obstore.store import S3Store

        store = S3Store(name, config=server.options, client_options={"allow_http": True})
        super().__init__(f"s3://{name}", store, server.options)
        self.server, self.name, self.variables = server, name, server.variables

    def requests(self):
        """Return the requests since the last call."""
        return [Request(*request) for request in self.server.call("GET", f"_requests/{self.name}").json()]

    def fail(self, pattern, how, after=0):
        """Once `after` requests have matched the pattern, treat the others in another way.

        The pattern is searched for in a line such as "GET orders/a.parquet?". `how` is a status, a delay as a
        float, "hang", "delete", or the key of an object that takes the place of the requested one.
        """
        self.server.call("POST", f"_faults/{self.name}", json=[pattern, how, after])

    def heal(self):
        self.server.call("DELETE", f"_faults/{self.name}")


def use_only(variables, monkeypatch):
    """Put these variables in place of all that could lead a client to a real service."""
    for name in list(os.environ):
        if name.startswith(PROVIDERS_VARIABLES):
            monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def s3_server():
    with S3Server() as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An empty bucket, with the environment set up to reach it."""
    use_only(s3_server.variables, monkeypatch)
    return s3_server.bucket()


def _serve():
    """Serve until standard input ends, so that the server never outlives its tests."""
    import logging
    import threading

    import waitress
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug import Request, Response
    from werkzeug.test import Client

    moto, log, faults = create_backend_app("s3"), {}, {}
    signed = {"Authorization": f"AWS4-HMAC-SHA256 Credential={KEY_ID}/20260101/us-east-1/s3/aws4_request"}

    def answer(request, bucket, key):
        for fault in faults.get(bucket, []):
            pattern, how, after = fault
            if not re.search(pattern, f"{request.method} {key}?{unquote(request.query_string)}"):
                continue
            fault[2] -= 1
            if after > 0:
                continue
            if isinstance(how, int):  # Like Amazon's, this answer repeats the request's credentials.
                echo = f"{request.headers.get('Authorization')} {request.headers.get('X-Amz-Security-Token')}"
                return Response(f"<Error><Code>Refused</Code><Message>{echo}</Message></Error>", how)
            if isinstance(how, float):
                time.sleep(how)
            elif how == "hang":
                while fault in faults.get(bucket, []):
                    time.sleep(0.05)
            elif how == "delete":
                Client(moto).delete(request.path, headers=signed)
            elif after == 0:
                other = Client(moto).get(f"/{bucket}/{how}", headers=signed).data
                Client(moto).put(request.path, data=other, headers=signed)
        return Response.from_app(moto, request.environ | {"RAW_URI": request.environ["REQUEST_URI"]}, buffered=True)

    @Request.application
    def app(request):
        bucket, _, key = request.path[1:].partition("/")
        if bucket == "_requests":
            return Response(json.dumps(log.pop(key, [])))
        if bucket == "_faults":
            faults[key] = [*faults.get(key, []), request.json] if request.method == "POST" else []
            return Response()
        response = answer(request, bucket, key)
        size = 0 if request.method == "HEAD" else len(response.get_data())
        log.setdefault(bucket, []).append([request.method, key, unquote(request.query_string), size])
        return response

    logging.disable(logging.WARNING)
    server = waitress.create_server(app, host="127.0.0.1", port=0, threads=32, connection_limit=1000)
    threading.Thread(target=server.run, daemon=True).start()
    print(server.effective_port, flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    _serve()
