"""The store in PostgreSQL: its URL, its server's faults, its round trips, and that it shows what SQLite shows."""

import json
import logging
import pickle
import re
import threading
from contextlib import chdir
from datetime import datetime, timedelta
from pathlib import Path

import deltalake
import polars as pl
import pytest

import fieldhealth as fh
from tests.activity.logs import append, ended
from tests.conftest import write
from tests.servers import PASSWORD, Postgres, free_port
from tests.store import formats
from tests.store.conftest import DEFAULT_FILE, dump, execute, new_schema, only_on
from tests.store.servers import Relay
from tests.watch.orders import after, changed, on_days, orders
from tests.web.client import serving_client

NULLS = {"test": "null", "column": "x"}


@pytest.fixture
def location(request, postgres):
    return new_schema(
        request.getfixturevalue("pooler") if getattr(request, "param", "") == "pgbouncer" else postgres.url
    )


def test_a_project_needs_a_name(table, cli):
    del table.top["name"]
    done = table.define(NULLS).fill(x=[1]) and cli("run")
    assert (done.exit_code, "needs a name" in done.output, table.store.exists()) == (2, True, False)


def test_workers_in_empty_folders_share_one_history_and_send_one_alert(table, hook):
    statuses = []
    for day, values in enumerate([[1], [1], [1, 2, 3], [1, 2, 3]], start=1):
        folder = Path(f"worker {day}", *["deeper"] * day)
        folder.mkdir(parents=True)
        with chdir(folder):
            table.define({"test": "cardinality", "column": "x", "window": 2}, schedule="external")
            statuses.append(table.day(day, x=values).status)
            assert sorted(path.name for path in Path().iterdir()) == ["fieldhealth.yaml", "t.parquet"]
    assert statuses == ["learning", "learning", "failed", "failed"]
    assert (hook.events(), table.store.incident(1)["occurrences"]) == ([[("opened", 1)]], 2)


def test_the_default_schema_is_its_own_and_a_user_needs_only_a_schema(table, postgres):
    postgres.execute("CREATE USER store_owner PASSWORD 'a@b/c#d'")
    table.top["store"] = f"postgresql://store_owner:a@b/c#d@127.0.0.1:{postgres.port}/postgres"
    table.define(NULLS).fill(x=[1])
    with pytest.raises(fh.StoreError, match=r"Permission denied.*allowed to create the schema"):
        table.run()
    postgres.execute("CREATE SCHEMA fieldhealth AUTHORIZATION store_owner")
    assert table.run().ok and postgres.execute("SELECT count(*) FROM fieldhealth.results") == [(1,)]


def test_a_user_who_may_only_read_can_list_and_one_who_may_not_sees_no_empty_store(table, location, postgres):
    table.define(NULLS).day(1, x=[None])
    postgres.execute("CREATE USER viewer PASSWORD 'viewer'")
    store = fh.Store(location.replace(f"tester:{PASSWORD}", "viewer:viewer"))
    with pytest.raises(fh.StoreError, match="Permission denied"):
        store.incidents()
    postgres.execute("GRANT pg_read_all_data TO viewer")
    assert len(store.incidents()) == 1
    with pytest.raises(fh.StoreError, match="Permission denied"):
        store.resolve(1)


def test_another_programs_schema_is_left_as_it_is(table, location, postgres):
    schema = location.rpartition("=")[2]
    postgres.execute(f"CREATE SCHEMA {schema} CREATE TABLE theirs (x int)")
    with pytest.raises(fh.StoreError, match="another program's tables"):
        table.define(NULLS).day(1, x=[1])
    assert postgres.execute(f"SELECT tablename FROM pg_tables WHERE schemaname = '{schema}'") == [("theirs",)]


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("postgresql://tester:{secret}@{server}/postgres", "Password authentication failed"),
        ("postgresql://{server}/postgres?user=tester&password={secret}", "Password authentication failed"),
        ("postgresql://tester:{secret}@127.0.0.1:{closed}/postgres", "Connection refused"),
        ("postgresql://tester:{secret}@{server}/postgres?colour=red", 'no setting "colour"'),
        ("postgresql://tester:{secret}@{server}/postgres?schema=a;b", "Name its schema"),
        ("postgresql://tester:{secret}", "URL is not valid"),
        ("postgresql://tester:x?y={secret}@{server}/postgres", "URL is not valid"),
    ],
)
def test_no_error_or_alarm_shows_the_password(table, postgres, hook, cli, tune, caplog, url, says):
    tune(store_restart_seconds=0)
    caplog.set_level(logging.DEBUG)
    url = url.format(secret="hunter2", server=f"127.0.0.1:{postgres.port}", closed=free_port())
    table.top["store"] = url
    table.define(NULLS, schedule="daily").fill(x=[1])
    commands = ["run", "run --format json", "schedule --once", "incidents list", f"history --store {url}"]
    outputs = [cli(*command.split()) for command in [*commands, f"store copy {url} new.db"]]
    assert [(done.exit_code, says in done.output) for done in outputs] == [(2, True)] * 6
    assert "hunter2" not in "".join(done.output for done in outputs) + caplog.text + str(hook.taken)


def test_the_password_reaches_no_output_alert_or_row(table, location, hook, cli):
    table.top["store"] = "elsewhere.db"
    table.define(NULLS).fill(x=[None])
    outputs = [cli(*command.split(), "--store", location).output for command in ("run", "incidents show 1", "validate")]
    project = fh.Project.load(store=location)
    shown = [*outputs, project.to_html(), project.dispatcher.options, vars(project.store), hook.taken, dump(location)]
    assert "made a new store at postgresql://127.0.0.1" in outputs[0] and PASSWORD not in str(shown)
    assert len(pickle.loads(pickle.dumps(fh.Store(location))).incidents()) == 1


@only_on("postgresql", "pgbouncer")
def test_a_run_that_loses_its_connection_records_its_scan_once_and_raises_no_alarm(table, location, hook):
    table.define(NULLS).day(1, x=[1])
    cut = """CREATE SEQUENCE tries;
             CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
                 IF nextval('tries') = 1 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF; RETURN new;
             END$$;
             CREATE TRIGGER cut BEFORE INSERT ON deliveries FOR EACH ROW EXECUTE FUNCTION cut()"""
    execute(location, cut)
    assert table.day(2, x=[None]).status == "failed"
    assert (len(table.store.history()), hook.events()) == (2, [[("opened", 1)]])


def test_a_restart_is_waited_for_and_an_outage_is_alerted_once_and_then_resolved(table, postgres, hook, tune):
    with Postgres(postgres.programs) as server:
        table.top["store"] = server.url
        table.define(NULLS).day(1, x=[1])
        options = f"-p {server.port} -h 127.0.0.1 -k '' -c fsync=off"
        server._call("pg_ctl", "stop", "-m", "fast")
        starting = threading.Timer(0.5, server._call, ["pg_ctl", "start", "-o", options, "-l", "log"])
        starting.start()
        assert table.day(2, x=[1]).ok and not hook.taken
        starting.join()
        server._call("pg_ctl", "stop", "-m", "fast")
        tune(store_restart_seconds=0)
        for _ in range(2):
            with pytest.raises(fh.StoreError, match="Connection refused"):
                table.day(3, x=[1])
        server._call("pg_ctl", "start", "-o", options, "-l", "log")
        assert table.day(3, x=[1]).ok
        assert hook.events() == [[("opened", 0)], [("resolved", 0)]]


def test_round_trips_do_not_grow_with_the_groups(table, postgres, hook):
    """The groups are trained, open incidents that began earlier, repeat them, stop, and are repaired."""

    def fill(groups, bad_days):
        rows = pl.select(g=pl.int_range(groups)).join(pl.select(day=pl.int_range(1, 25)), how="cross")
        rows = rows.select("g", ts=pl.datetime(2026, 3, "day"), x=pl.when(~pl.col("day").is_in(bad_days)).then(1))
        deltalake.write_deltalake("lake", rows.to_arrow(), mode="overwrite")

    def round_trips(relay, groups):
        table.top["store"] = new_schema(relay.url)
        monitors = NULLS | {"group_by": "g", "samples": 0}, {"test": "volume", "auto": True, "group_by": "g"}
        table.define(*monitors, source="lake", timestamp="ts", schedule="daily")
        counts, seen = [], []
        for day, bad_days in [(21, [19, 20]), (22, [19, 20, 21]), (23, [19, 20, 21]), (24, [])]:
            fill(groups, bad_days)
            counts.append(relay.round_trips(lambda day=day: table.run(f"2026-03-{day}")))
            seen.append([row["status"] for row in table.store.incidents(all=True)])
        assert seen == [[status] * groups for status in ("open", "open", "stopped", "resolved")]
        return counts

    with Relay(postgres) as relay:
        few, many = round_trips(relay, 3), round_trips(relay, 300)
    assert few == many and min(few) > 10


def test_a_batch_of_a_log_that_cannot_be_stored_is_undone_alone(location):
    add = {"path": "a.parquet", "size": 1, "partitionValues": {}, "modificationTime": 0, "dataChange": True}
    long = {"storageType": "i", "pathOrInlineDv": "".join(map(str, range(3_000))), "cardinality": 1}
    for name, more in (("good", {"deletionVector": long}), ("bad", {"size": 2**70})):
        write(f"{name}/_delta_log/{0:020}.json", json.dumps({"add": add | more}))
    append("events.jsonl", ended("u1", 0))
    activity = {"delta": ["bad", "good"], "event_logs": {"ingest": "events.jsonl"}}
    write("fieldhealth.yaml", json.dumps({"name": "shop", "store": location, "activity": activity}))
    project = fh.Project.load()
    assert +project.collect().taken == {"good": 1, "pipeline ingest": 1}
    assert project.sql("SELECT path FROM delta_files") == [{"path": "good"}]
    assert [row["table"] for row in project.store.incidents() if row["cause"] == "error"] == ["bad"]


def story(location, hook):
    """Use every feature that reads the store, and return what they show, without the times of the clock."""
    formats.write_project()
    changed(orders(40), on_days(36), amount=pl.col("amount") * 100).write_parquet("watched.parquet")
    watched = "  watched: {source: watched.parquet, timestamp: ts, schedule: daily, monitors: [{test: watch}]}\n"
    top = f"name: shop\nstore: {location}\nretention: 5d"
    Path("fieldhealth.yaml").write_text(f"{top}{formats.PROJECT}{watched}".replace("${HOOK}", hook.url), "utf-8")
    project = fh.Project.load()
    reports = [project.run("orders", at=formats.after(day)) for day in range(formats.DAYS)]
    reports += [project.collect(at=formats.after(3)), *(project.run("watched", at=after(day)) for day in (35, 36, 37))]
    project.store.acknowledge(1, note="looking", author="operator")
    project.store.feedback(2, "false_alarm", author="operator")
    incidents = project.store.incidents(all=True)
    shown = formats.contents(project) | {"reports": [[it.to_dict() for it in report] for report in reports]}
    shown |= {"alerts": hook.events(), "health": project.health(), "report": project.to_html(samples=True)}
    shown |= {name: project.sql(f"FROM {name} ORDER BY ALL") for name in ("delta_actions", "delta_tables")}
    shown["scans"] = project.sql("SELECT * EXCLUDE (seconds) FROM scans")
    shown["events"] = project.sql("SELECT * EXCLUDE (timestamp) FROM pipeline_events ORDER BY ALL")
    paths = ["/", "/monitors", "/monitors?status=passed", "/incidents", "/profiles", "/activity"]
    paths += [
        "/?search=ord",
        "/table?table=watched",
        "/table?table=orders&day=2026-03-12",
        "/incidents?status=resolved",
    ]
    with serving_client() as client:
        links = re.findall(r'href="(/monitor\b[^"]+)"', client.get("/monitors"))
        assert len(links) >= 6
        for path in [*paths, *links, *(f"/incidents/{row['id']}" for row in incidents)]:
            answer = client.session.get(client.origin + path.replace("&amp;", "&"))
            assert answer.ok, path
            shown[path] = answer.text
    today = datetime.now()
    days = "|".join(f"{today + timedelta(day):%Y-%m-%d}" for day in (-1, 0, 1))
    clock = rf"({days})([T ][\d:.+]+)?|just now|\d[\dhms ]+ ago"
    clock += r"|\b[mp][0-9a-f]{10}\b"  # Charts have random ids.
    texts = {name: json.dumps(it, default=str, indent=0).replace("\\n", "\n") for name, it in shown.items()}
    return {name: re.sub(clock, "", text) for name, text in texts.items()}


@only_on("pgbouncer")
def test_every_feature_shows_through_pgbouncer_what_it_shows_on_sqlite(location, hook):
    shown = []
    for store in (DEFAULT_FILE, location):
        folder = Path("project")
        folder.mkdir()
        with chdir(folder):
            shown.append(story(store, hook))
        folder.rename(f"done {len(shown)}")
    assert shown[0].keys() == shown[1].keys()
    for name in shown[0]:
        assert shown[1][name].splitlines() == shown[0][name].splitlines(), name
