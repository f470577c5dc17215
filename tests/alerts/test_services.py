"""What real services' plugins send. Every request goes to a server on loopback in place of the service's address."""

import json
from pathlib import Path

import pytest

import fieldhealth as fh

NULLS = {"test": "null", "column": "x"}
DISCORD = f"discord://{'1' * 18}/{'t' * 68}"
GENIE_KEY = "11111111-2222-3333-4444-555555555555"


def bodies(hook):
    return [body for _, _, body in hook.taken]


@pytest.mark.parametrize("filler", ["a", "_*", ":a", "\N{GRINNING FACE}"])
@pytest.mark.parametrize("name", ["t", "a" + ":b" * 100])
def test_a_long_message_is_fitted_to_discord(table, hook, service, write, filler, name):
    service(DISCORD)
    hook.answer = lambda path, body: 400 if len(body["content"]) > 2_000 else 200
    monitors = [NULLS | {"name": f"monitor {number}", "group_by": "g"} for number in range(12)]
    monitors[-1]["level"] = "critical"
    tables = {f"{name}{number}": {"source": "t.parquet", "monitors": [it]} for number, it in enumerate(monitors)}
    write("fieldhealth.yaml", json.dumps(table.top | {"tables": tables}))
    table.day(1, g=[f"{number}{filler * 40}" for number in range(4)], x=[None] * 4)
    [message] = bodies(hook)
    assert message["content"].startswith("[critical]") and "monitor 11 fails in 4 groups" in message["content"]
    if filler == "a" and name == "t":
        assert message["content"].endswith("\nNext: fieldhealth incidents show 45")


@pytest.mark.parametrize("kind", ["url", "webhook"])
@pytest.mark.parametrize("status", [400, 403, 500])
def test_a_refused_message_holds_up_no_other_incident(table, hook, service, kind, status):
    if kind == "url":
        service(DISCORD)

    def refuse_the_first_incident(path, body):
        is_first = body["events"][0]["incident"]["id"] == 1 if kind == "webhook" else "bad fails" in body["content"]
        return status if is_first else 200

    hook.answer = refuse_the_first_incident
    table.define(NULLS | {"name": "bad"}, {"test": "null", "column": "y", "level": "critical"})
    table.day(1, x=[None], y=[1])
    report = table.day(2, x=[1], y=[None])
    [message] = bodies(hook)
    assert "null:y" in str(message) and "resolved:" not in str(message).lower() and "2 alerts kept" in report.notes[-1]
    hook.answer = lambda path, body: 200
    table.day(3, x=[1], y=[None])
    if kind == "webhook":
        assert len({body["id"] for body in bodies(hook)}) == 3
        assert hook.events() == [[("opened", 2)], [("opened", 1)], [("resolved", 1)]]
    else:
        assert [body["content"].split()[0] for body in bodies(hook)] == ["[critical]", "[warning]", "Resolved:"]


def test_retries_that_use_up_their_time_leave_time_for_a_new_alert(table, hook, tune):
    tune(failed_sending_seconds=1e-9)
    hook.answer = lambda path, body: 400 if body["events"][0]["incident"]["id"] < 3 else 200
    table.define(NULLS, group_by="g")
    for day in (1, 2, 3):
        table.day(day, g=list(range(day)), x=[None] * day)
    assert hook.events() == [[("opened", 3)]]


def test_a_message_too_large_for_a_webhook_is_sent_in_parts(table, hook):
    hook.answer = lambda path, body: 413 if len(body["events"]) > 2 else 200
    table.define(NULLS, group_by="g").day(1, g=list(range(5)), x=[None] * 5)
    assert len({body["id"] for body in bodies(hook)}) == 3
    assert [[number for _, number in message] for message in hook.events()] == [[1, 2], [3], [4, 5]]
    assert fh.Project.load().channels()[0]["waiting"] == 0


# Each service's URL; its fields for the key, the action and the severity; and their values.
PAGERS = {
    "pagerduty://integration@apikey": (
        "dedup_key",
        {"event_action": ("trigger", "resolve")},
        {"severity": ["critical", "warning", "info"]},
    ),
    "pagerduty://integration@apikey?dedup=fixed&severity=error": (
        "dedup_key",
        {"event_action": ("trigger", "resolve")},
        {"severity": ["error"] * 3},
    ),
    "victorops://route@apikey": (
        "entity_id",
        {"message_type": ("CRITICAL", "RECOVERY")},
        {"message_type": ["CRITICAL", "WARNING", "INFO"]},
    ),
    "pagertree://int_abcdefgh": (
        "id",
        {"event_type": ("create", "resolve")},
        {"urgency": ["critical", "medium", "low"]},
    ),
    "pagertree://int_abcdefgh?urgency=high": ("id", {"event_type": ("create", "resolve")}, {"urgency": ["high"] * 3}),
    "signl4://secret": ("X-S4-ExternalID", {"X-S4-Status": (None, "resolved")}, {}),
    f"goalert://127.0.0.1/{GENIE_KEY}": ("dedup", {"action": (None, "close")}, {}),
    "firehydrant://token": ("idempotency_key", {"status": ("OPEN", "CLOSED")}, {"level": ["ERROR", "WARN", "INFO"]}),
    "ilert://key": ("alertKey", {"eventType": ("ALERT", "RESOLVE")}, {"priority": ["HIGH", "LOW", "LOW"]}),
    "squadcast://key": ("event_id", {"status": ("trigger", "resolve")}, {"priority": ["P1", "P3", "P5"]}),
    "opsimate://key@127.0.0.1": (
        "id",
        {"status": ("firing", "resolved")},
        {"severity": ["critical", "warning", "info"]},
    ),
    "incidentio://source/token": ("deduplication_key", {"status": ("firing", "resolved")}, {}),
    "teampager://1234567890/tpwh_secret": ("dedupKey", {"status": ("firing", "resolved")}, {}),
    "amonit://token@instance": ("alias", {"action": ("trigger", "resolve")}, {"priority": ["P1", "P3", "P5"]}),
}


def open_remind_and_resolve(table):
    """Three unrelated incidents open and are reminded of. Then the critical one, renamed meanwhile, resolves."""

    def define(**settings):
        tables = {name: {"source": "t.parquet", "monitors": [it], **settings} for name, it in monitors.items()}
        Path("fieldhealth.yaml").write_text(json.dumps(table.top | {"tables": tables}))

    levels = {"a": "info", "b": "warning", "t": "critical"}
    monitors = {name: {"test": "null", "column": level, "level": level} for name, level in levels.items()}
    define(remind="1h")
    for day in (1, 2):
        table.day(day, info=[None], warning=[None], critical=[None])
    monitors["t"]["name"] = "renamed"
    define()
    return table.day(3, info=[None], warning=[None], critical=[1])


@pytest.mark.parametrize("url", PAGERS)
def test_opening_reminding_and_resolving_reach_one_alert_for_each_incident(table, hook, service, url):
    service(url)
    open_remind_and_resolve(table)
    key, actions, severities = PAGERS[url]
    sent = [body | body.get("payload", {}) for body in bodies(hook)]
    keys = [body[key] for body in sent]
    assert len(set(keys)) == 3 and keys == [*keys[:3], *keys[:3], keys[0]]
    for field, (opening, resolving) in actions.items():
        assert [body.get(field) for body in sent[::3]] == [opening, opening, resolving]
    for field, values in severities.items():
        assert [body[field] for body in sent[:6]] == values * 2


@pytest.mark.parametrize("scheme", ["opsgenie", "jira"])
def test_opsgenie_and_jira_close_by_alias_in_a_later_run(table, hook, service, scheme):
    service(f"{scheme}://{GENIE_KEY}/@ann/@bob")
    open_remind_and_resolve(table)
    *opened, (path, headers, _) = hook.taken
    alerts = [body for _, _, body in opened]
    assert [(it["priority"], len(it["responders"])) for it in alerts] == [("P1", 2), ("P3", 2), ("P5", 2)] * 2
    assert len({it["alias"] for it in alerts}) == 3 and "[critical] t: null:critical fails" in alerts[0]["message"]
    assert path == f"{opened[0][0]}/{alerts[0]['alias']}/close?identifierType=alias"
    assert headers["Authorization"] == f"GenieKey {GENIE_KEY}"


@pytest.mark.parametrize("url", ["betterstack://token", f"spike://{'a' * 32}", f"xmatters://key@acme/{GENIE_KEY}"])
def test_a_service_that_cannot_resolve_is_not_paged_for_a_recovery(table, hook, service, url):
    service(url)
    table.define(NULLS).day(1, x=[None])
    table.day(2, x=[1])
    assert len(hook.taken) == 1 and fh.Project.load().channels()[0]["waiting"] == 0


def test_a_pager_that_refuses_one_event_gets_the_others_once(table, hook, service):
    service("pagerduty://integration@apikey")
    hook.answer = lambda path, body: 400 if "a: null:x" in str(body) else 200
    tables = {name: {"source": "t.parquet", "monitors": [NULLS]} for name in "ab"}
    Path("fieldhealth.yaml").write_text(json.dumps(table.top | {"tables": tables}))
    table.day(1, x=[None])
    hook.answer = lambda path, body: 200
    table.run("2026-03-02")
    assert [body["dedup_key"].split("-")[1] for body in bodies(hook)] == ["2", "1"]


def test_a_test_message_opens_an_alert_and_resolves_it(table, hook, service, cli):
    service("pagerduty://integration@apikey")
    table.define(NULLS)
    assert cli("channels", "test").exit_code == 0
    opened, resolved = bodies(hook)
    assert (opened["payload"]["severity"], resolved["event_action"]) == ("info", "resolve")
    assert opened["dedup_key"] == resolved["dedup_key"]


@pytest.mark.parametrize(("level", "shown"), [("info", "info"), ("warning", "warning"), ("critical", "failure")])
def test_a_chat_message_has_the_type_of_its_level(table, hook, service, level, shown):
    service("json://127.0.0.1")
    table.define(NULLS, level=level).day(1, x=[None])
    assert [body["type"] for body in bodies(hook)] == [shown]


def test_a_muted_incident_that_ends_closes_its_alert_in_an_on_call_service(table, hook, service):
    service("pagerduty://integration@apikey")
    table.define(NULLS).day(1, x=[None])
    table.store.mute(1, "1d")
    table.day(2, x=[1])
    assert [body["event_action"] for body in bodies(hook)] == ["trigger", "resolve"]


def test_a_webhook_gets_its_events_in_pages_of_a_thousand(table, hook):
    table.define(NULLS, group_by="g", samples=0).day(1, g=range(2_003), x=[None] * 2_003)
    assert list(map(len, hook.events())) == [1_000, 1_000, 3]
