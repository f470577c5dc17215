"""The gauges, as Prometheus' own library reads them."""

from datetime import UTC, datetime

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.store.conftest import DEFAULT_FILE, execute
from tests.web.client import serving_in_a_thread

NAME = 'a "b" \\n\\ c},ü'


def gauges():
    with serving_in_a_thread() as url, requests.Session() as session:
        session.trust_env = False  # No proxy.
        text = session.get(url.replace("/?", "/metrics?")).text
    families = list(text_string_to_metric_families(text))
    assert {(it.type, bool(it.documentation)) for it in families} == {("gauge", True)}
    return {it.name.removeprefix("fieldhealth_"): [(s.labels, s.value) for s in it.samples] for it in families}


def test_each_gauge_has_its_labels_and_its_value_whatever_a_name_holds(table):
    off = {"test": "volume", "min": 1}
    table.define({"test": "null", "column": "x", "name": NAME}, off).fill(x=[None, 1, 1, 1]).run()
    table.define({"test": "null", "column": "x", "name": NAME}, off | {"enabled": False})
    t, monitor = {"table": "t"}, {"table": "t", "monitor": NAME}
    assert gauges() == {
        "monitor_status": [(monitor | {"status": "failed"}, 1)],
        "monitor_last_run_timestamp_seconds": [(monitor, pytest.approx(datetime.now(UTC).timestamp(), abs=600))],
        "table_health": [(t | {"health": "warning"}, 1)],
        "unresolved_incidents": [(t | {"level": it}, it == "warning") for it in ("critical", "warning", "info")],
        "stopped_incidents": [(t, 0)],
        "quality_score": [(t, 0.75)],
        "scheduler_up": [({}, 0)],
    }
    execute(DEFAULT_FILE, "DELETE FROM scans")  # Retention does this to a monitor that has not run for long.
    assert gauges()["monitor_status"] and not gauges()["monitor_last_run_timestamp_seconds"]
