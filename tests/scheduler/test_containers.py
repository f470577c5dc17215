"""What can be tried of the Dockerfile and the compose file without a container engine."""

import os
import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import requests
import yaml

import fieldhealth as fh
from tests.servers import PASSWORD, free_port

ROOT = Path(__file__).parent.parent.parent
COMPOSE = ROOT / "scheduler/compose.yaml"


def test_the_compose_file_follows_its_schema():
    subprocess.run([sys.executable, "-m", "check_jsonschema", "--builtin-schema", "compose-spec", COMPOSE], check=True)


def test_the_image_gets_all_that_the_wheel_is_built_from():
    dockerfile, settings = (ROOT / "Dockerfile").read_text(), tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = settings["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", "LICENSE", settings["project"]["readme"], *wheel["packages"], *wheel["force-include"]}
    assert set(" ".join(re.findall(r"^COPY (.*) \S+$", dockerfile, re.MULTILINE)).split()) == needed
    assert set(re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)) == needed
    assert set(re.findall("EXTRAS=(.*)", dockerfile)[0].split(",")) <= set(settings["project"]["optional-dependencies"])


def test_the_services_commands_share_a_store(table, hook, postgres, until):
    """Only their addresses are changed, to loopback."""
    services = yaml.safe_load(COMPOSE.read_text())["services"]
    user = services["store"]["environment"]["POSTGRES_USER"]  # The image makes a database of the same name.
    postgres.execute(f"CREATE USER {user} PASSWORD '{PASSWORD}'")
    postgres.execute(f"CREATE DATABASE {user} OWNER {user}")
    url = services["page"]["environment"]["STORE_URL"].replace("${STORE_PASSWORD:?}", PASSWORD)
    url = url.replace("@store/", f"@127.0.0.1:{postgres.port}/")
    table.top |= {"name": "shop", "store": "${STORE_URL}"}
    table.fill(x=[None]).define({"test": "null", "column": "x"}, schedule="daily")

    with ExitStack() as running, requests.Session() as browser:

        def start(service, *more):
            command = [word.replace("0.0.0.0", "127.0.0.1") for word in services[service]["command"]]
            given = os.environ | {"STORE_URL": url, "PYTHONUNBUFFERED": "1"}
            command = [sys.executable, "-m", "fieldhealth", *command, *more]
            process = running.enter_context(subprocess.Popen(command, env=given, stdout=subprocess.PIPE, text=True))
            running.callback(process.terminate)
            return process

        start("scheduler")
        link = start("page", "--port", str(free_port())).stdout.readline().removeprefix("Open ").strip()
        assert until(hook.events) == [[("opened", 1)]]
        browser.get(link, timeout=60).raise_for_status()
        metrics = browser.get(link.partition("?")[0] + "metrics", timeout=60).text
    assert "fieldhealth_scheduler_up 1.0" in metrics
    assert 'fieldhealth_unresolved_incidents{level="warning",table="t"} 1.0' in metrics
    assert len(fh.Store(url).incidents()) == 1 and not Path(".fieldhealth").exists()
