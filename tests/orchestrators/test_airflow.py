"""The real Airflow runs the operator."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import fieldhealth as fh
from tests.orchestrators.environment import ROOT, call, orders
from tests.servers import PASSWORD

NULL = {"test": "null", "column": "email"}
DAG = """
from datetime import UTC, datetime
from airflow.sdk import DAG, CronDataIntervalTimetable
from fieldhealth.orchestrators.airflow import FieldhealthOperator as Operator

with DAG("health", schedule={schedule}, start_date=datetime(2026, 1, 1, tzinfo=UTC)):
    {tasks}
"""


def airflow(home, *arguments, folder=None, **variables):
    settings = {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    settings |= {"AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "600", "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "600"}
    return call("airflow", *arguments, folder=folder, **settings, **variables)


@pytest.fixture(scope="module")
def new_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")
    done = airflow(home, "db", "migrate")
    assert done.returncode == 0, done.stdout
    (home / "airflow.cfg").unlink(missing_ok=True)  # It has the folder's path.
    return home


@pytest.fixture
def run_dag(new_home, write):
    """Run a DAG of these tasks once. Return each task's state, tries and result, and the log."""
    home = shutil.copytree(new_home, Path("airflow").absolute())

    def run(*tasks, schedule='CronDataIntervalTimetable("@daily", timezone="UTC")', at="2026-03-03", **variables):
        write(home / "dags/health.py", DAG.format(schedule=schedule, tasks="\n    ".join(tasks)))
        log = airflow(home, "dags", "test", "health", at, **variables).stdout
        query = """SELECT task_id, state, try_number, value FROM task_instance t
                   LEFT JOIN xcom_v2 x ON x.task_instance_id = t.id ORDER BY try_number"""
        with closing(sqlite3.connect(home / "airflow.db")) as database:
            rows, stored = database.execute(query).fetchall(), "".join(database.iterdump())
        assert rows, log
        return {task: (state, tries, json.loads(value or "null")) for task, state, tries, value in rows}, log + stored

    return run


def define(write, table, *monitors, **settings):
    own = {"source": "orders.parquet", "timestamp": "created_at", "schedule": "daily", "monitors": monitors}
    top = table.top | {"store": "${HISTORY}"}
    write("airflow/dags/fieldhealth.yaml", json.dumps(top | {"tables": {"orders": own | settings}}))
    orders("02T05").write_parquet("airflow/dags/orders.parquet")
    return {"HISTORY": str(Path("history.db").absolute())}


def test_the_windows_of_the_interval_are_scanned_and_bad_data_is_not_retried(run_dag, write, table, hook):
    secret = f"{hook.url}/t0ps3cret"
    table.top["channels"] = {"team": {"webhook": "${HOOK}", "default": True}}
    given = define(write, table, NULL, NULL | {"name": "by hour", "schedule": "hourly"})
    task = 'Operator(task_id="scan", tables="orders", variables={"HOOK": "hook"}, retries=1, retry_delay=0)'
    tasks, written = run_dag(task, AIRFLOW_VAR_HOOK=secret, **given)
    summary = {"status": "failed", "results": {"passed": 23, "failed": 2}, "incidents": [1, 2]}
    assert tasks == {"scan": ("failed", 1, summary)}
    assert "email is null in 1 of 24 rows" in written and "t0ps3cret" not in written
    [daily] = fh.Store("history.db").history(monitor="null:email")
    assert daily["window"] == {"start": "2026-03-02T00:00:00+00:00", "end": "2026-03-03T00:00:00+00:00"}
    assert [sorted(message) for message in hook.events("/t0ps3cret")] == [
        [("opened", 1), ("opened", 2), ("stopped", 1)]
    ]


def test_an_empty_interval_levels_and_errors(run_dag, write, table):
    given = define(write, table, NULL, {"test": "null", "column": "nope"})
    retried = "retries=1, retry_delay=0"
    tasks, written = run_dag(
        'Operator(task_id="lenient", monitors="null:email", fail_on="critical")',
        'Operator(task_id="never", monitors=["null:{{ \'email\' }}"], fail_on="never")',
        f'Operator(task_id="broken", fail_on="never", {retried})',
        f'Operator(task_id="mistyped", tables="order", {retried})',
        schedule='"@daily"',
        **given,
    )
    failed = {"status": "failed", "results": {"failed": 1}, "incidents": [1]}
    assert tasks["lenient"][:2] == tasks["never"][:2] == ("success", 1)
    assert tasks["lenient"][2]["results"] == tasks["never"][2]["results"] == failed["results"]
    assert tasks["broken"][:2] == ("failed", 2) and 'no column "nope"' in written
    assert tasks["mistyped"] == ("failed", 1, None) and 'Did you mean "orders"?' in written


def test_two_tasks_in_empty_folders_share_one_history_and_send_one_alert(new_home, write, hook, s3, mariadb, postgres):
    """It runs the example. Each task is a worker of its own, whose folder and copy of Airflow are thrown away."""
    project = """
        name: shop
        store: ${STORE_URL}
        channels:
          team: {webhook: "${ALERT_HOOK}", default: true}
        defaults: {timestamp: created_at, schedule: daily}
        tables:
          orders:
            source: ${LAKE}/orders/*.parquet
            monitors: [{test: watch}, {test: null, column: email}]
          payments:
            source: ${SHOP_URL}
            monitors: [{test: watch}, {test: reference, column: id, to: orders.id}]
    """
    postgres.execute("DROP DATABASE IF EXISTS airflow_workers"), postgres.execute("CREATE DATABASE airflow_workers")
    store_url = postgres.url.removesuffix("postgres") + "airflow_workers"
    s3.put("orders/march.parquet", orders("03T05"))
    mariadb.put(orders().drop("email"), "payments")
    given = {"AIRFLOW_CONN_FIELDHEALTH_STORE": store_url, "AIRFLOW_CONN_SHOP": mariadb.url, "LAKE": s3.url}
    given["AIRFLOW_VAR_FIELDHEALTH_ALERT_SECRET"] = hook.url

    def work(task, day):
        with TemporaryDirectory() as worker:
            home, empty = shutil.copytree(new_home, Path(worker, "airflow")), Path(worker, "work")
            write(home / "dags/fieldhealth.yaml", project), empty.mkdir()
            shutil.copy(ROOT / "scheduler/airflow_dag.py", home / "dags")
            done = airflow(home, "tasks", "test", "fieldhealth", task, f"2026-03-{day:02}", folder=empty, **given)
            assert (
                PASSWORD not in done.stdout and not any(empty.iterdir()) and not (home / "dags/.fieldhealth").exists()
            )
            return done.stdout

    with ThreadPoolExecutor() as workers:
        list(workers.map(work, ["orders", "payments"], [3, 3]))
        assert hook.events() == []
        logs = list(workers.map(work, ["orders", "payments", "orders"], [4, 4, 4]))  # One of them is started twice.
    assert ["email is null in 1 of 24 rows" in log for log in logs] == [True, False, True]
    assert hook.events() == [[("opened", 1)]]
    store = fh.Store(store_url)
    assert [(incident["table"], incident["monitor"]) for incident in store.incidents()] == [("orders", "null:email")]
    history = [row for row in store.history() if row["monitor"] != "watch"]
    assert sorted((row["table"], row["window"]["start"][:10], row["status"]) for row in history) == [
        ("orders", "2026-03-02", "passed"),
        ("orders", "2026-03-03", "failed"),
        ("payments", "2026-03-02", "passed"),
        ("payments", "2026-03-03", "passed"),
    ]
