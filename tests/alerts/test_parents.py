"""One cause, one message. A test that takes `shop` goes through `run` and through the scheduler."""

import json
import sys
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from tests.activity.logs import START, loads, project

NULLS, VOLUME = {"test": "null", "column": "x"}, {"test": "volume", "min": 2}
FRESH = {"test": "freshness", "column": "ts", "max": "36h"}
TO_ORDERS = {"test": "reference", "column": "x", "to": "orders.x"}
HIGH = {"test": "max", "column": "y", "max": 0}
PAGER = "pagerduty://integration@apikey"


class Shop:
    """Daily tables in Parquet files, with a webhook and a chat."""

    def __init__(self, table, hook, how):
        self.hook, self.how, self.store, self.top = hook, how, table.store, table.top
        self.top["channels"]["chat"] = {"url": f"{hook.url.replace('http', 'json')}/chat", "default": True}

    def define(self, **tables):
        """A table is given as its monitors, or as its settings."""
        for name, given in tables.items():
            usual = {"source": f"data/{name}.parquet", "timestamp": "ts", "schedule": "daily", "samples": 0}
            tables[name] = usual | ({"monitors": given} if isinstance(given, list) else given)
        Path("fieldhealth.yaml").write_text(json.dumps(self.top | {"tables": tables}))

    def load(self, names, days, folder="data", bad=()):
        """Two rows for each day of March. On the `bad` days x is null."""
        rows = [(datetime(2026, 3, day, 20), None if day in bad else day, 1) for day in days] * 2
        Path(folder).mkdir(exist_ok=True, parents=True)
        for name in names:
            frame = pl.DataFrame(rows, {"ts": pl.Datetime, "x": pl.Int64, "y": pl.Int64}, orient="row")
            frame.write_parquet(f"{folder}/{name}.parquet")

    def scan(self, day):
        """Scan on the morning after this day."""
        at = f"2026-03-{day + 1:02}T06:00"
        return fh.Project.load().run(at=at) if self.how == "run" else fh.Scheduler(workers=1).once(at)

    def parents(self):
        return [(row["table"], row["children"]) for row in self.store.incidents() if row["parent"] is None]

    def taken(self, path):
        found = [body for where, _, body in self.hook.taken if where == path]
        self.hook.taken = [post for post in self.hook.taken if post[0] != path]
        return found

    def chat(self):
        return [f"{body['title']}\n{body['message']}".replace("Mar 2026", "Mar") for body in self.taken("/chat")]

    def pages(self):
        """The action, incident and severity of each event."""
        found = []
        for event in self.taken("/v2/enqueue"):
            action, incident = event["event_action"], int(event["dedup_key"].split("-")[1])
            found.append(
                (action, incident, event["payload"]["severity"]) if action == "trigger" else (action, incident)
            )
        return found


@pytest.fixture(params=["run", "scheduler"])
def shop(request, table, hook, service):
    shop = Shop(table, hook, request.param)
    shop.top["channels"]["pager"] = {"url": PAGER, "default": True}
    return shop


def test_a_two_day_outage_is_one_parent_and_one_message_and_one_more_when_it_is_backfilled(shop):
    names = [f"t{number:02}" for number in range(11)]
    shop.define(
        **{name: {"monitors": [VOLUME, NULLS, FRESH], "owner": "ann", "runbook": "Rerun it."} for name in names}
    )
    shop.load(names, [1])
    shop.scan(1)
    shop.scan(2)
    [parent] = [row["id"] for row in shop.store.incidents() if row["parent"] is None]
    [events] = shop.hook.events("/team")
    assert events[0] == ("opened", parent)
    shop.scan(3)
    assert {row["parent"] for row in shop.store.incidents() if row["id"] != parent} == {parent}
    assert shop.hook.events("/team") == []  # That the tables are now late is no news.
    [message] = shop.chat()
    assert " and 10 more tables: no rows since 2 Mar\n" in message and len(message.splitlines()) < 10
    assert "Likely cause: a missed load, as 11 tables lack new rows at once\nOwner: ann\nRunbook: Rerun it." in message
    shop.load(names, [1, 2, 3, 4])
    shop.scan(4)
    [message] = shop.chat()
    assert message.startswith("Resolved: ") and len(shop.hook.events("/team")) == 1 and not shop.store.incidents()
    assert shop.pages() == [("trigger", parent, "warning"), ("resolve", parent)]


@pytest.mark.parametrize("lacks_rows", [NULLS, VOLUME])
def test_a_table_that_turns_late_in_an_outage_gets_an_incident_only_if_that_is_news(shop, lacks_rows):
    shop.top["channels"]["chat"]["default"] = False
    shop.define(
        same=[FRESH, lacks_rows],
        higher=[FRESH | {"level": "critical"}, lacks_rows],
        other_people=[FRESH | {"notify": ["chat"]}, lacks_rows],
    )
    shop.load(["same", "higher", "other_people"], [1])
    reports = [shop.scan(day) for day in (1, 2, 3)]
    assert {row["table"] for row in shop.store.incidents(monitor="freshness:ts")} == {"higher", "other_people"}
    [outage] = shop.store.incidents("same")
    assert [result.incident for result in reports[-1] if result.table == "same"] == [outage["id"]] * 2


def test_a_table_that_is_still_late_when_its_outage_ends_gets_an_incident_then(shop):
    shop.define(a=[FRESH | {"column": "loaded"}, VOLUME])
    for day, days_loaded in ((1, [1]), (2, [1]), (3, [1]), (4, [1, 2, 3, 4])):
        shop.load("a", days_loaded)
        stuck = pl.read_parquet("data/a.parquet").with_columns(loaded=datetime(2026, 3, 1, 20))
        stuck.write_parquet("data/a.parquet")
        shop.scan(day)
    assert [row["monitor"] for row in shop.store.incidents()] == ["freshness:loaded"]


def test_a_list_has_a_parent_before_its_more_serious_children(shop, cli):
    shop.define(orders=[NULLS], other=[HIGH], payments=[TO_ORDERS | {"level": "critical"}])
    shop.load(["payments", "other"], [2])
    shop.load(["orders"], [1])
    shop.scan(2)
    _, parent, child, other = cli("incidents", "list").stdout.splitlines()
    assert "orders" in parent and "other" in other and f"reference:x, see {parent.split()[0]}" in child


def test_a_scan_from_python_finds_parents_within_its_table():
    def scan(day, **columns):
        monitors = fh.Max("y", max=0), fh.Min("y", min=0), fh.Null("x", level="critical")
        fh.scan(pl.DataFrame(columns), monitors, table="t", store="s.db", at=f"2026-03-0{day}")
        return {row["monitor"]: row["parent"] for row in fh.Store("s.db").incidents()}

    assert scan(1, x=[None, 1], y=[-1, 1]) == {"null:x": None, "max:y": 3, "min:y": 3}
    assert scan(2, x=[1, 1], y=[-1, 1]) == {"max:y": None, "min:y": 1}


def test_an_outage_that_ends_without_a_backfill_is_one_message_that_names_the_bad_windows(shop):
    shop.define(a=[NULLS, FRESH], b=[NULLS, FRESH])
    shop.load("ab", [1])
    for day in (1, 2, 3):
        shop.scan(day)
    shop.load("ab", [1, 4])
    shop.scan(4)
    _, message = shop.chat()
    assert message.startswith("[warning] Stopped, not repaired: ") and "Resolved" not in message
    assert "Still bad: 2026-03-02 and 2026-03-03" in message and len(shop.pages()) == 1
    shop.load("ab", [1, *range(4, 21)])
    shop.hook.events("/team")
    shop.scan(20)  # After 14 days it is given up, which people are not told.
    assert (shop.chat(), len(shop.hook.events("/team")), [page[0] for page in shop.pages()]) == ([], 1, ["resolve"])


def test_late_orders_are_the_parent_of_the_tables_that_refer_to_them(shop):
    shop.define(items=[TO_ORDERS], payments=[TO_ORDERS | {"level": "critical"}], orders=[NULLS], other=[NULLS])
    shop.load(["items", "payments"], [1, 2])
    shop.load(["orders"], [1])
    shop.load(["other"], [1, 2], bad=[2])
    shop.scan(2)
    assert sorted(shop.parents()) == [("orders", 2), ("other", 0)]
    [message] = shop.chat()
    assert message.startswith("[critical] orders and 2 more tables: no rows since 2 Mar (+ 1 opened)")
    assert "- [critical] payments, reference:x: " in message and "orders is upstream" in message
    assert ("trigger", shop.store.incidents("orders")[0]["id"], "critical") in (pages := shop.pages())
    assert len(pages) == 2


def test_200_tables_send_one_message_for_a_missing_source_one_for_its_return_and_one_for_a_missed_load(shop):
    names = [f"t{number:03}" for number in range(200)]
    shop.define(**{name: {"source": "data/all.parquet", "monitors": [NULLS]} for name in names})
    for day, says, parents in (
        (1, "199 more tables: cannot be read", 1),
        (1, "Resolved: ", 0),
        (2, "199 more tables: no rows since 2 Mar", 1),
    ):
        shop.scan(day)
        [message] = shop.chat()
        assert says in message and len(message) < 500
        assert (len(shop.parents()), len(shop.hook.events("/team")), len(shop.pages())) == (parents, 1, 1)
        shop.load(["all"], [1])


def test_a_source_is_one_database_or_one_folder(shop):
    sources = {"a": "one.duckdb", "b": "one.duckdb", "c": "two.duckdb", "d": "lake/d/*.parquet", "e": "lake/e.csv"}
    shop.define(**{name: {"source": source, "monitors": [NULLS]} for name, source in sources.items()})
    shop.scan(1)
    assert sorted(children for _, children in shop.parents()) == [0, 1, 1]


def test_the_table_furthest_upstream_is_the_parent_and_a_cycle_is_harmless(shop):
    links = {"mart": "stage", "stage": "RAW", "raw": [], "a": "b", "b": "a"}
    shop.define(**{name: {"monitors": [NULLS], "depends_on": upstream} for name, upstream in links.items()})
    shop.load(links, [1], bad=[1])
    shop.scan(1)
    assert ("raw", 2) in shop.parents() and sorted(children for _, children in shop.parents()) == [1, 2]


def test_another_kind_of_fault_upstream_or_an_older_one_in_the_table_hides_nothing(shop):
    shop.define(raw=[VOLUME | {"min": 0, "max": 1}], mart={"monitors": [NULLS, HIGH], "depends_on": "raw"})
    shop.load(["raw", "mart"], [1, 2], bad=[2])
    shop.scan(1)
    shop.scan(2)
    assert sorted(shop.parents()) == [("mart", 0), ("mart", 0), ("raw", 0)] and len(shop.pages()) == 3


def test_a_table_that_has_long_been_empty_explains_only_the_rows_that_refer_to_it(table, hook):
    shop = Shop(table, hook, "run")
    mart = {"monitors": [NULLS], "depends_on": "orders"}
    shop.define(orders=[NULLS], mart=mart, other=[NULLS], items=[TO_ORDERS])
    shop.load(["orders"], [1])
    shop.load(["mart", "other"], range(1, 12))
    shop.load(["items"], range(1, 13), bad=range(1, 12))
    for day in (1, 2, 11, 12):
        shop.scan(day)
    assert sorted(shop.parents()) == [("mart", 1), ("orders", 1)]


def test_an_empty_table_does_not_explain_one_that_cannot_be_read(shop):
    shop.define(raw=[NULLS], mart={"monitors": [NULLS], "depends_on": "raw"}, other=[NULLS])
    shop.load(["raw"], [1])
    shop.scan(2)
    assert sorted(children for _, children in shop.parents()) == [0, 1] and ("raw", 0) in shop.parents()


def test_a_fault_that_outlives_an_outage_hides_no_later_fault(shop):
    shop.define(a=[NULLS], b=[NULLS, HIGH | {"max": 1}])
    shop.load("ab", [1])
    shop.scan(1)
    shop.scan(2)
    for day in (3, 4):
        shop.load("a", range(1, day + 1))
        shop.load("b", range(1, day + 1), bad=[2, 3, 4])
        y = pl.when(pl.col("ts").dt.day() == 4).then(9).otherwise(1)
        pl.read_parquet("data/b.parquet").with_columns(y=y).write_parquet("data/b.parquet")
        shop.scan(day)
    assert shop.parents() == [("b", 0), ("b", 0)]


def test_a_child_hides_no_fault_that_begins_as_its_parent_ends(shop):
    shop.define(a=[NULLS | {"level": "critical"}, HIGH, {"test": "volume", "max": 2}])
    shop.load("a", [1], bad=[1])
    shop.scan(1)
    assert shop.parents() == [("a", 1)]
    shop.load("a", [1, 2, 2])
    shop.scan(2)
    assert shop.parents() == [("a", 0), ("a", 0)]


def test_an_upstream_table_that_is_scanned_later_becomes_the_parent(table, hook):
    shop = Shop(table, hook, "run")
    shop.define(items=[TO_ORDERS, TO_ORDERS | {"name": "again"}], orders=[NULLS])
    shop.load(["items"], [1, 2])
    shop.load(["orders"], [1])
    for name in ("items", "orders"):
        fh.Project.load().run(name, at="2026-03-03")
    assert [row["parent"] for row in shop.store.incidents()] == [3, 3, None]


def test_a_short_load_is_the_parent_in_its_window_and_else_the_highest_level(shop):
    critical = NULLS | {"level": "critical", "name": "critical"}
    shop.define(a=[critical, VOLUME | {"min": 5}], b=[NULLS, critical])
    shop.load("ab", [1], bad=[1])
    shop.scan(1)
    parents = {row["table"]: row["monitor"] for row in shop.store.incidents() if row["children"]}
    assert parents == {"a": "volume", "b": "critical"}


def test_a_catch_up_is_one_message_with_the_net_outcome(table, hook):
    shop = Shop(table, hook, "scheduler")
    shop.define(a=[NULLS], b=[NULLS])
    shop.load("ab", [1, 2, 3], bad=[2, 3])
    shop.scan(1)
    shop.scan(3)
    assert (len(shop.chat()), [len(events) for events in hook.events()]) == (1, [2])


def test_a_critical_child_reaches_a_pager_that_its_parent_does_not(shop):
    shop.top["channels"]["pager"]["min_level"] = "critical"
    shop.define(orders=[NULLS], **{name: [TO_ORDERS | {"level": "critical"}] for name in ("items", "payments")})
    shop.load(["items", "payments"], [1, 2])
    shop.load(["orders"], [1])
    shop.scan(2)
    [(_, paged, severity)] = shop.pages()
    assert severity == "critical" and shop.store.incident(paged)["parent"] == shop.store.incidents("orders")[0]["id"]


def test_a_child_outlives_its_parent_and_then_gets_an_alert_of_its_own(shop):
    whole = {"monitors": [NULLS], "timestamp": "none"}
    shop.define(raw=whole, mart=whole | {"depends_on": "raw"})
    shop.load(["raw", "mart"], [1], bad=[1])
    shop.scan(1)
    raw, mart = (shop.store.incidents(name)[0]["id"] for name in ("raw", "mart"))
    shop.load(["raw"], [1])
    shop.scan(2)
    assert shop.parents() == [("mart", 0)] and f"Not over yet: incident {mart}" in shop.chat()[1]
    assert shop.pages() == [("trigger", raw, "warning"), ("resolve", raw), ("trigger", mart, "warning")]


@pytest.fixture
def family(table, hook):
    """Incident 1 is the parent of 2, which is critical, and of 3."""
    monitors = VOLUME, NULLS | {"level": "critical"}, NULLS | {"name": "other", "owner": "ann", "tags": ["a", "b"]}
    table.define(*monitors).day(1, x=[None])
    return lambda: [table.store.incident(id)["status"] for id in (1, 2, 3)]


def test_triage_covers_the_children_of_no_higher_level(table, family):
    table.store.acknowledge(1)
    assert family() == ["acknowledged", "open", "acknowledged"]
    table.store.reopen(1)
    assert family() == ["open"] * 3
    table.store.mute(1, "1d")
    assert family() == ["muted", "open", "muted"]
    table.store.resolve(1)
    assert family() == ["resolved", "open", "resolved"] and table.store.incident(2)["parent"] is None


def test_feedback_and_accepting_cover_no_child(table, family):
    table.store.feedback(1, "false_alarm")
    assert family() == ["resolved", "open", "open"]


def test_incidents_are_filtered_by_owner_and_tag(table, family):
    for filters, ids in (({"owner": "ann"}, [3]), ({"tag": "b"}, [3]), ({"tag": "c"}, [])):
        assert [row["id"] for row in table.store.incidents(**filters)] == ids


@pytest.mark.parametrize("notify", [True, False])
def test_parents_need_no_channel(table, notify):
    table.define(VOLUME, NULLS).fill(x=[None]).run(notify=notify)
    assert [(row["parent"], row["children"]) for row in table.store.incidents()] == [(None, 1), (1, 0)]


def test_a_run_with_no_news_writes_only_its_scan(table, hook, monkeypatch):
    table.define(VOLUME, NULLS).day(1, x=[None])
    writers, write = [], fh.Store.write

    def noting_the_caller(store, **options):
        writers.append(sys._getframe(1).f_globals["__name__"])
        return write(store, **options)

    monkeypatch.setattr(fh.Store, "write", noting_the_caller)
    table.run("2026-03-02")
    assert "fieldhealth.scanning.run" in writers and "fieldhealth.alerts.dispatcher" not in writers


def test_forgetting_a_table_keeps_the_other_tables_waiting_alerts(table, hook):
    shop = Shop(table, hook, "run")
    shop.define(a=[NULLS], b=[NULLS])
    hook.answer = lambda path, body: 503
    shop.scan(1)
    shop.store.forget("a")
    hook.answer = lambda path, body: 200
    fh.Project.load().dispatcher.deliver()
    assert hook.events("/team") == [[("opened", 2)]] and shop.parents() == [("b", 0)]


def test_a_channel_hears_of_just_its_owners_or_tags(table, hook, monkeypatch):
    monkeypatch.setenv("WHO", "a-secret-team")
    routes = {"ann": {"owners": "${WHO}"}, "money": {"tags": ["money"], "default": True}}
    table.top["channels"] |= {name: {"webhook": f"{hook.url}/{name}"} | it for name, it in routes.items()}
    ann = {"owner": "${WHO}", "runbook": "Ask ${WHO}."}
    settings = {}, ann, ann | {"notify": "money"}, ann | {"notify": []}, {"tags": ["x", "money"]}
    table.define(*(NULLS | {"name": str(at)} | it for at, it in enumerate(settings))).day(1, x=[None])
    assert "a-secret-team" not in str(hook.taken) and b"a-secret-team" not in table.store.path.read_bytes()
    heard = {name: [id for _, id in hook.events(f"/{name}")[0]] for name in ("team", "ann", "money")}
    assert heard == {"team": [1, 2, 5], "ann": [2, 3], "money": [3, 5]}


def test_an_unknown_dependency_is_an_error_with_its_line(write):
    text = """
        tables:
          orders:
            source: orders.csv
            depends_on: ordres
            monitors: [{test: null, column: x}]
        """
    write("fieldhealth.yaml", text)
    with pytest.raises(fh.ConfigError, match=r'fieldhealth.yaml:4: FH-CFG-015 no table "ordres"'):
        fh.Project.load()


def test_late_delta_tables_of_one_folder_are_one_message_with_their_owner(table, hook):
    for name in "abc":
        loads(f"lake/{name}", range(30))
    lake = project(activity={"delta": "lake/*", "owner": "ann"}, top=table.top)
    lake.collect(at=START + timedelta(31))
    assert [(row["parent"], row["owner"]) for row in lake.store.incidents()] == [(None, "ann"), (1, "ann"), (1, "ann")]
    assert [len(events) for events in hook.events()] == [3]


def test_the_resident_scheduler_waits_for_the_scans_that_were_due_together(table, hook, until, tune):
    tune(scheduler_tick_seconds=0.01)
    shop = Shop(table, hook, "scheduler")
    shop.define(**{f"t{number}": [NULLS] for number in range(8)})
    with fh.Scheduler(workers=1):
        assert [len(events) for events in until(lambda: hook.events("/team"))] == [8]


def test_the_resident_scheduler_leaves_a_run_beside_it_to_send_its_own_message(table, hook, until, tune):
    tune(scheduler_tick_seconds=0.01)
    shop = Shop(table, hook, "run")
    shop.define(**{f"t{number}": {"monitors": [NULLS], "schedule": "none"} for number in range(30)})
    table.store.path.parent.mkdir()
    with fh.Scheduler() as scheduler:
        until(scheduler.project.store.scheduler_is_alive)
        shop.scan(1)
    assert [len(events) for events in hook.events("/team")] == [30]
