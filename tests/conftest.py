import json
import textwrap
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

import fieldhealth as fh
from fieldhealth.cli.commands import app
from fieldhealth.core.progress import listeners
from fieldhealth.core.tuning import tuning
from tests.buckets import s3, s3_server  # noqa: F401
from tests.servers import clickhouse, door, mariadb, postgres, put, snowflake, spark  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture
def tune(monkeypatch):
    """Change sizes and waits until the test ends."""

    def change(**settings):
        for name, value in settings.items():
            monkeypatch.setattr(tuning, name, value)

    return change


@pytest.fixture
def tiny_batches(tune):
    """Send a handful of rows down the paths that millions take."""
    tune(batch_rows=4, rows_before_spilling=6, merge_buffer_bytes=150, streaming_rows=3, bitmap_bytes=16)
    tune(pattern_shortcut_rows=1, pattern_block_bytes=80, known_rows_share=2)


def _as_file(frame, name):
    frame.write_parquet(f"{name}.parquet", row_group_size=5)
    return f"{name}.parquet"


FRAMES = {
    "polars": lambda frame, name: frame,
    "lazy": lambda frame, name: frame.lazy(),
    "arrow": lambda frame, name: frame.to_arrow(),
    "pandas": lambda frame, name: frame.to_pandas(use_pyarrow_extension_array=True),
    "parquet": _as_file,
}
DATABASES = ["duckdb", "sqlite", "postgres", "mariadb", "clickhouse", "snowflake", "spark"]
SERVERS = ["postgres", "mariadb", "clickhouse", "snowflake"]


@pytest.fixture(params=[*FRAMES, *DATABASES])
def scan(request):
    """Scan literal data through each door in turn."""
    into = FRAMES.get(request.param) or door(request)

    def call(data, *monitors, tables=None, **options):
        others = {name: into(pl.DataFrame(other), name) for name, other in (tables or {}).items()}
        return fh.scan(into(pl.DataFrame(data), "scanned"), monitors, tables=others, **options)

    call.door, call.into = request.param, into
    return call


def pytest_collection_modifyitems(items):
    def fits(item):
        named = {name for mark in item.iter_markers("not_on") for name in mark.args}
        given = getattr(item, "callspec", None) and (
            item.callspec.params.get("scan") or item.callspec.params.get("put")
        )
        kinds = {"databases": DATABASES, "servers": SERVERS}
        return not any(given == name or given in kinds.get(name, ()) for name in named)

    items[:] = filter(fits, items)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(textwrap.dedent(text).lstrip("\n").encode())


@pytest.fixture(name="write")
def _write():
    return write


class OneTable:
    """A project with the table t, whose monitors and data a test changes between runs."""

    def __init__(self):
        self.top = {}  # The project's other keys.
        self.others = {}  # Its other tables.

    def define(self, *monitors, **table):
        settings = {"source": "t.parquet", **table, "monitors": list(monitors)}
        write("fieldhealth.yaml", json.dumps(self.top | {"tables": {"t": settings, **self.others}}))
        return self

    def fill(self, **columns):
        pl.DataFrame(columns).write_parquet("t.parquet")
        return self

    def run(self, at=None, **options):
        return fh.Project.load().run(at=at, **options)

    def day(self, day, **columns):
        return self.fill(**columns).run(f"2026-03-{day:02}")

    @property
    def store(self):
        return fh.Store(self.top.get("store", ".fieldhealth/store.db"))


@pytest.fixture
def table():
    return OneTable()


@pytest.fixture
def cli():
    def invoke(*arguments):
        done = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
        assert "Traceback" not in done.output
        return done

    return invoke


@pytest.fixture
def steps():
    """The steps that have been reported as progress."""
    reported = []
    listeners.append(lambda step, rows: reported.append(step))
    yield reported
    listeners.pop()


class Hook(ThreadingHTTPServer):
    """A real HTTP server on loopback. `taken` has the path, headers and body of each post that it accepted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.taken, self.refused, self.answer = [], [], lambda path, body: 200

    def events(self, path=None):
        """The types and incident ids of each message since the last call."""
        found = [body for where, _, body in self.taken if path in (None, where)]
        self.taken = [post for post in self.taken if path not in (None, post[0])]
        return [[(event["type"], event["incident"]["id"]) for event in body["events"]] for body in found]

    def handle_error(self, request, address):
        pass  # Some tests kill their clients.


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.answer(self.path, body)
        (self.server.taken if status == 200 else self.server.refused).append((self.path, self.headers, body))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hook(table, monkeypatch):
    """It is the default channel of `table`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Hook() as server:
        table.top["channels"] = {"team": {"webhook": f"{server.url}/team", "default": True}}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def until():
    """Wait for another process or thread."""

    def wait(condition):
        deadline = time.monotonic() + 60
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return found

    return wait
