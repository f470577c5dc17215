"""Alerts, to real servers on loopback."""

import email
import email.policy
import json
import socket
import sqlite3
import threading
from contextlib import closing

import pytest
from aiosmtpd.controller import Controller
from apprise.plugins.slack import NotifySlack

import fieldhealth as fh

NULLS = {"test": "null", "column": "x"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def mail(table):
    class Box(list):
        async def handle_RCPT(self, server, session, envelope, address, options):
            envelope.rcpt_tos.append(address)
            return "550 No such user" if address.startswith("gone") else "250 OK"

        async def handle_DATA(self, server, session, envelope):
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    server = Controller(box := Box(), hostname="127.0.0.1", port=free_port())
    server.start()
    url = f"mailto://127.0.0.1:{server.port}?from=health@example.com&to=team@example.com"
    table.top["channels"] = {"mail": {"url": url, "default": True}}
    yield box
    server.stop()


def test_a_channel_hears_once_of_the_opening_and_once_of_the_recovery(table, hook):
    table.top["channels"]["team"]["headers"] = {"Authorization": "Bearer abc"}
    table.define(NULLS, schedule="daily", group_by="g")
    for day in (2, 2, 3):
        table.day(day, g=["a", "b"], x=[None, None])
    table.day(4, g=["a", "b"], x=[1, None])
    (_, headers, opened), (_, _, resolved) = hook.taken
    assert (headers["Authorization"], headers["Content-Type"]) == ("Bearer abc", "application/json")
    assert list(opened) == ["id", "events"] and opened["id"] != resolved["id"]
    event = opened["events"][1]
    assert (event["incident"]["group"], event["incident"]["status"]) == ({"g": "b"}, "open")
    assert event["result"] == json.loads(table.day(2, g=["a", "b"], x=[None, None]).to_json())["results"][1]
    assert resolved["events"][0]["result"]["status"] == "passed"
    assert hook.events() == [[("opened", 1), ("opened", 2)], [("resolved", 1)]]


def test_a_backfill_a_dry_run_and_no_notify_send_nothing(table, hook, cli):
    table.define(NULLS, schedule="daily").day(5, x=[1])
    table.day(3, x=[None])
    cli("run", "--at", "2026-03-06", "--dry-run")
    assert cli("run", "--at", "2026-03-06", "--no-notify").exit_code == 1
    assert hook.taken == [] and len(table.store.incidents()) == 1
    table.run("2026-03-07")
    assert hook.events() == [[("opened", 1)]]


def test_a_run_says_that_it_sent_an_alert(table, hook, cli):
    table.define(NULLS).fill(x=[None])
    assert 'note: an alert was sent to the channel "team"\n' in cli("run").stderr
    assert table.run().notes == [] and len(hook.taken) == 1


def test_who_hears_goes_by_notify_default_and_min_level(table, hook):
    table.top["channels"] |= {name: {"webhook": f"{hook.url}/{name}"} for name in ("own", "pager")}
    table.top["channels"]["pager"] |= {"default": True, "min_level": "critical"}
    notify = ["default"], ["own"], [], ["default", "own"]
    monitors = [NULLS | {"name": str(at), "notify": names} for at, names in enumerate(notify)]
    table.define(*monitors, NULLS | {"level": "critical"}).fill(x=[None]).run()
    heard = {name: [number for _, number in hook.events(f"/{name}")[0]] for name in ("team", "own", "pager")}
    assert heard == {"team": [5, 1, 4], "own": [2, 4], "pager": [5]}
    table.define(*monitors, level="critical").run()
    assert hook.events("/pager") == [[("resolved", 5), ("opened", 1), ("opened", 4)]]


def test_an_empty_table_is_one_alert_on_all_its_monitors_channels(table, hook):
    table.top["channels"]["pager"] = {"webhook": f"{hook.url}/pager", "min_level": "critical"}
    table.define(NULLS | {"notify": "pager"}, NULLS | {"name": "n", "level": "critical"}).fill(x=[]).run()
    assert hook.events("/team") == hook.events("/pager") == [[("opened", 1)]]


def test_a_monitor_that_cannot_run_is_never_silent_and_shows_no_row_value(table, hook):
    table.define({"test": "max", "column": "x", "max": 5})
    for day, value in enumerate([9, "private", "private", 9, 1], 1):
        table.day(day, x=[value])
    assert "private" not in str(hook.taken) and "FH-CFG-013" in str(hook.taken)
    assert hook.events() == [[("opened", 1)], [("opened", 2)], [("resolved", 2)], [("resolved", 1)]]


def test_reminders_come_until_it_is_acknowledged(table, hook):
    table.define(NULLS, remind="4h").fill(x=[None])
    for hour in (0, 3, 4, 7, 8):
        table.run(f"2026-03-01T{hour:02}:00")
    assert hook.events() == [[("opened", 1)], [("reminder", 1)], [("reminder", 1)]]
    with closing(sqlite3.connect(table.store.path)) as connection, connection:
        connection.execute("UPDATE incidents SET notified_at = 0")
    fh.Scheduler().once()
    table.store.acknowledge(1)
    table.run("2026-03-02")
    assert hook.events() == [[("reminder", 1)]]


def test_a_muted_incident_sends_nothing_until_the_mute_ends(table, hook, cli):
    table.define(NULLS, group_by="g", remind="1h").day(1, g=[1, 2], x=[None, None])
    hook.events()
    assert cli("incidents", "mute", "1", "2", "--for", "1d").exit_code == 0
    table.day(2, g=[1, 2], x=[1, None])
    assert (hook.events(), [row["status"] for row in table.store.incidents()]) == ([], ["muted"])
    with closing(sqlite3.connect(table.store.path)) as connection, connection:
        connection.execute("UPDATE incidents SET muted_until = '2020-01-01T00:00:00+00:00'")
    assert [(row["status"], row["muted_until"]) for row in table.store.incidents()] == [("open", None)]
    table.run("2026-03-03")
    assert hook.events() == [[("reminder", 2)]]
    assert [event["event"] for event in table.store.incident(2)["events"]][-2:] == ["reopened", "repeated"]


def test_resolving_by_hand_is_told_and_the_same_window_does_not_open_it_again(table, hook, cli):
    table.define(NULLS, schedule="daily").day(2, x=[None])
    cli("incidents", "resolve", "1", "-m", "known")
    assert hook.events() == [[("opened", 1)], [("resolved", 1)]]
    assert (table.run("2026-03-02").results[0].incident, hook.events()) == (1, [])
    table.run("2026-03-03")
    assert hook.events() == [[("opened", 2)]]


def test_a_dead_channel_loses_nothing_keeps_its_order_and_blocks_no_other(table, hook, cli, tune):
    other = threading.Event()
    table.top["channels"] = {"dead": {"webhook": f"{hook.url}/dead", "default": True}} | table.top["channels"]
    hook.answer = lambda path, body: (other.wait(30) and 503) if path == "/dead" else other.set() or 200
    table.define(NULLS)
    report = table.day(1, x=[None])
    assert report.exit_code == 1 and "it answered HTTP 503. 1 alert kept" in report.notes[-1]
    assert table.day(2, x=[1]).ok and len(hook.events("/team")) == 2
    assert [row["waiting"] for row in json.loads(cli("channels", "list", "--format", "json").stdout)] == [2, 0]
    hook.answer = lambda path, body: 200
    project = fh.Project.load()
    project.dispatcher.deliver_to("dead", back_off=True)
    assert hook.taken == []
    tune(first_retry_seconds=0)
    project.dispatcher.deliver_to("dead", back_off=True, cancelled=lambda: bool(hook.taken))
    assert len(hook.taken) == 1
    cli("schedule", "--once")
    assert {body["id"] for _, _, body in hook.refused} == {hook.taken[0][2]["id"]}
    assert (hook.events(), project.channels()[0]["waiting"]) == ([[("opened", 1)], [("resolved", 1)]], 0)


def test_a_rejected_message_holds_up_only_its_own_incidents_and_a_redirect_is_no_success(table, hook, cli):
    hook.answer = lambda path, body: 400 if body["events"][0]["incident"]["id"] == 1 else 200
    table.define(NULLS)
    for day, value in enumerate([None, 1, None], 1):
        table.day(day, x=[value])
    assert hook.events() == [[("opened", 2)]]
    assert {body["events"][0]["type"] for _, _, body in hook.refused} == {"opened"}
    hook.answer = lambda path, body: 307
    assert "HTTP 307" in table.run().notes[-1] and hook.refused[-1][0] == "/team"
    assert cli("channels", "drop", "team").stdout == "Dropped 2 alerts.\n"


def test_a_webhook_that_never_answers_is_given_up(table, tune):
    tune(webhook_seconds=0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        table.top["channels"] = {"c": {"webhook": f"http://127.0.0.1:{silent.getsockname()[1]}", "default": True}}
        assert "no answer" in table.define(NULLS).day(1, x=[None]).notes[-1]


def test_a_thousand_groups_make_one_readable_mail_in_which_text_stays_text(table, mail):
    groups = ["<b>x</b>\nBcc: evil@example.com", *map(str, range(999))]
    table.define(NULLS, group_by="g", schedule="daily").day(2, g=[*groups, groups[0]], x=[None] * 1001)
    [message] = mail
    assert message["Subject"].startswith("[warning] t: null:x:by:g fails in 1,000 groups since 1 Mar")
    text = message.get_content()
    assert len(text.splitlines()) < 10 and message.get_content_type() == "text/plain" and message["Bcc"] is None
    for part in ("g=<b>x</b>", "997 more groups", "incidents show 1"):
        assert part in text


def test_one_bad_recipient_neither_holds_up_nor_repeats_the_others_mail(table, mail):
    table.top["channels"]["mail"]["url"] += ",gone@example.com"
    table.define(NULLS)
    reports = [table.day(day, x=[value]) for day, value in enumerate([None, None, 1], 1)]
    assert [message["Subject"].split()[0] for message in mail] == ["[warning]", "Resolved:"]
    assert "(recipient 2). 2 alerts kept" in reports[-1].notes[-1]


def test_reminders_follow_the_project_as_it_is_now(table, hook):
    table.define(NULLS, NULLS | {"name": "a"}, NULLS | {"name": "b"}, remind="1h").day(1, x=[None])
    table.define(NULLS | {"notify": []}, NULLS | {"name": "a", "enabled": False}, remind="1h")
    fh.Scheduler().once("2026-03-02")
    assert hook.events()[1:] == [[("resolved", 3)]]


def test_alerts_outlive_their_table_and_a_channel_that_has_left_is_said(table, hook, write, cli):
    hook.answer = lambda path, body: 503
    table.define(NULLS).day(1, x=[None])
    hook.answer, tables = lambda path, body: 200, {"u": {"source": "t.parquet", "monitors": [NULLS | {"max": 1}]}}
    write("fieldhealth.yaml", json.dumps({"channels": {"new": table.top["channels"]["team"]}, "tables": tables}))
    assert '"team", which has left the project' in cli("run").stderr
    write("fieldhealth.yaml", json.dumps(table.top | {"tables": tables}))
    cli("run")
    assert hook.events() == [[("opened", 1)], [("resolved", 1)]]


def test_a_group_named_channel_pings_nobody(table, hook, monkeypatch):
    monkeypatch.setattr(NotifySlack, "webhook_url", hook.url)
    slack, other = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ", hook.url.replace("http", "json")
    table.top["channels"] = {name: {"url": url, "default": True} for name, url in (("slack", slack), ("other", other))}
    table.define(NULLS, group_by="g").day(1, g=["<!channel>", "<@U1> @everyone", "a@example.com"], x=[None] * 3)
    other, slack = (json.dumps(body) for _, _, body in sorted(hook.taken, key=lambda post: post[0]))
    assert "&lt;!channel&gt;" in slack and "<" not in slack
    assert "@everyone" not in other and "<@U1>" not in other and "a@example.com" in other


@pytest.mark.parametrize(
    "channel",
    [
        {"webhook": "http://user:{secret}@127.0.0.1:{port}/{secret}", "headers": {"X": "{secret}"}},
        {"webhook": "{secret}"},
        {"webhook": "http://127.0.0.1:{port}", "headers": {"X": "{secret}\n"}},
        {"url": "mailto://user:{secret}@127.0.0.1:{port}?from=a@example.com"},
        {"url": "json://127.0.0.1:{port}/{secret}"},
        {"url": "nothing://{secret}"},
    ],
)
def test_an_address_is_never_shown_or_stored(table, cli, channel):
    text = json.dumps(channel).replace("{secret}", "hunter2hunter2").replace("{port}", str(free_port()))
    table.top["channels"] = {"c": json.loads(text) | {"default": True}}
    table.define(NULLS).fill(x=[None])
    shown = [cli(*command.split()).output for command in ("run", "channels test", "channels list", "validate")]
    assert all('the channel "c"' in " ".join(output.split()) for output in shown[:2])
    assert "hunter2" not in "".join(shown) and b"hunter2" not in table.store.path.read_bytes()


def test_a_name_with_no_value_is_an_error_only_once_its_channel_is_needed(table, hook, cli, monkeypatch):
    table.top["channels"]["team"]["webhook"] = "${HOOK}"
    assert table.define(NULLS).day(1, x=[1]).ok
    assert (cli("validate", "--offline").exit_code, cli("validate").exit_code) == (0, 2)
    table.fill(x=[None])
    done = cli("run")
    assert done.exit_code == 2 and "${HOOK} has no value" in done.stderr
    monkeypatch.setenv("HOOK", hook.url)
    assert (cli("run").exit_code, hook.events()) == (1, [[("opened", 1)]])


def test_a_test_message_is_sent_and_nothing_is_kept(table, mail, cli):
    table.define(NULLS)
    assert cli("channels", "test").exit_code == 0 and not table.store.path.exists()
    assert mail[0]["Subject"] == "fieldhealth: a test"
    assert "Did you mean" in cli("channels", "test", "mial").stderr


@pytest.mark.parametrize(
    ("channels", "monitor", "says"),
    [
        ({"team": {"url": "a://b"}}, {"notify": "taem"}, 'no channel "taem". Did you mean "team"'),
        ({"team": {}}, {}, "either url or webhook"),
        ({"team": "slack://a/b/c"}, {}, "is not one"),
        ({"default": {"url": "a://b"}}, {}, "other than default"),
        ({}, {"remind": 0}, "every 0 seconds"),
        ({}, {"recheck": "1d"}, "recheck has no effect"),
    ],
)
def test_wrong_settings_are_refused_on_loading(table, channels, monitor, says):
    table.top["channels"] = channels
    table.define(NULLS | monitor)
    with pytest.raises(fh.ConfigError, match=says):
        fh.Project.load()
