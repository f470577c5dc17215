"""Buckets on loopback.

S3 is moto, in a process of its own, which lists its requests and can fail some of them. Google's XML interface is that
of S3, so moto serves it too. Azure is Microsoft's emulator, Azurite.
"""

import base64
import hmac
import io
import itertools
import json
import os
import re
import subprocess
import sys
import time
from email.utils import formatdate
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import polars as pl
import pytest
import requests

KEY_ID, SECRET_KEY = "AKIADUMMYKEYID000001", "dummy/secret+key/0123456789"
FOREIGN_TOKEN = "dummy-token-of-other-keys"  # The server refuses it.
PROVIDERS_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "PYICEBERG_")
LOOPBACK = {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
AZURITE = Path(__file__).parent.parent.joinpath(".venv/azurite/node_modules/azurite/dist/src/blob/main.js")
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
        self.variables |= LOOPBACK
        return self

    def __exit__(self, *error):
        self._process.communicate()

    def call(self, method, path, **body):
        return _call(method, f"{self.endpoint}/{path}", **body)

    def bucket(self):
        name = f"bucket-{next(_numbers)}"
        self.call("PUT", name)
        return S3Bucket(self, name)


class Bucket:
    """A bucket of any provider. `store` is its client."""

    def __init__(self, url, store, options, variables):
        self.url, self.store, self.options, self.variables = url, store, options, variables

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
        super().__init__(f"s3://{name}", store, server.options, server.variables)
        self.server, self.name = server, name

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


def google_bucket(s3):
    """The same bucket under gs://. Its service account has the server's address, and asks for no token."""
    account = {
        "private_key": "dummy-private-key",
        "private_key_id": "1",
        "client_email": "tester",
        "disable_oauth": True,
    }
    options = {"service_account_key": json.dumps(account | {"gcs_base_url": s3.server.endpoint}), "allow_http": "true"}
    variables = {f"GOOGLE_{name.upper()}": value for name, value in options.items()}
    variables |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), s3.server.endpoint.removeprefix("http://"))
    return Bucket(f"gs://{s3.name}", s3.store, options, variables | LOOPBACK)


class Azurite:
    ACCOUNT, KEY = "tester", base64.b64encode(b"a dummy key for the emulator").decode()

    def __enter__(self):
        options = ["--blobHost", "127.0.0.1", "--blobPort", "0", "--inMemoryPersistence", "--skipApiVersionCheck"]
        command = ["node", AZURITE, *options, "--disableTelemetry", "--silent"]
        accounts = {"AZURITE_ACCOUNTS": f"{self.ACCOUNT}:{self.KEY}"}
        self._process = subprocess.Popen(command, env=os.environ | accounts, stdout=subprocess.PIPE, text=True)
        ready = next(line for line in self._process.stdout if "listens on" in line)
        self.endpoint = f"{ready.split()[-1]}/{self.ACCOUNT}"
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.communicate()

    def container(self):
        from obstore.store import AzureStore

        name, headers = (
            f"container-{next(_numbers)}",
            {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"},
        )
        resource = f"/{self.ACCOUNT}/{self.ACCOUNT}/{name}\nrestype:container"
        signed = "PUT" + "\n" * 12 + "".join(f"{key}:{value}\n" for key, value in headers.items()) + resource
        signature = base64.b64encode(hmac.digest(base64.b64decode(self.KEY), signed.encode(), "sha256")).decode()
        headers["Authorization"] = f"SharedKey {self.ACCOUNT}:{signature}"
        _call("PUT", f"{self.endpoint}/{name}?restype=container", headers=headers)
        options = {"account_name": self.ACCOUNT, "account_key": self.KEY, "endpoint": self.endpoint}
        variables = {f"AZURE_STORAGE_{key.upper()}": value for key, value in options.items()}
        store = AzureStore(name, config=options, client_options={"allow_http": True})
        return Bucket(f"az://{name}", store, options, variables | LOOPBACK | {"AZURE_MSI_ENDPOINT": self.endpoint})


def _call(method, url, **body):
    with requests.Session() as session:
        session.trust_env = False
        answer = session.request(method, url, timeout=60, **body)
    answer.raise_for_status()
    return answer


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
        if request.headers.get("X-Amz-Security-Token") == FOREIGN_TOKEN:
            return Response("<Error><Code>InvalidToken</Code></Error>", 400)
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
        # moto wants Amazon's kind of signature, and the path as Amazon's clients spell it.
        extra = {"HTTP_AUTHORIZATION": signed["Authorization"], "RAW_URI": quote(request.path)}
        return Response.from_app(moto, request.environ | extra, buffered=True)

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
