import gzip
import json
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from tests.activity.logs import START, append, ended, event, project, rows

CREATED = {
    "cause": "JOB_TASK",
    "full_refresh": True,
    "runtime_version": {"dbr_version": "16.4"},
    "config": {"serverless": True},
}
FLOW = {
    "metrics": {"num_upserted_rows": 5, "num_deleted_rows": 2, "num_output_rows": 99},
    "data_quality": {"dropped_records": 1},
}
RUN = [
    event("u1", "create_update", 0, CREATED),
    event("u1", "flow_progress", 1, FLOW, flow="a"),
    event("u1", "flow_progress", 2, FLOW, flow="a"),
    event("u1", "flow_progress", 2, {"status": "QUEUED"}, flow="b"),
    ended("u1", 3, "RUNNING"),
    ended("u1", 3.5),
    ended("u2", 60, "CANCELED"),
]


def updates(lake):
    return [it for (it,) in rows(lake, "SELECT origin.update_id FROM pipeline_events ORDER BY timestamp")]


def as_table(records):
    return pl.DataFrame(
        records, schema_overrides={"origin": pl.Struct(dict.fromkeys(RUN[0]["origin"], pl.String))}
    ).with_columns(pl.col("timestamp").str.to_datetime(time_zone="UTC"))


@pytest.mark.parametrize(
    "save",
    [
        lambda: append("log", *RUN),
        lambda: Path("log").write_text("\r\n\r\n".join(map(json.dumps, RUN)), "utf-8-sig"),
        lambda: append(
            "log", *(it | {"details": json.loads(it["details"]), "origin": json.dumps(it["origin"])} for it in RUN)
        ),
        lambda: as_table(RUN).write_parquet("log/part-0.parquet", mkdir=True),
        lambda: as_table(RUN).write_delta("log"),
    ],
)
def test_a_run_is_summed_up_in_sixteen_columns(save):
    save()
    (lake := project(event_logs={"ingest": "log"})).collect()
    later, first = rows(lake, "FROM events_summary")
    about, end = ("name of p1", "p1"), START + timedelta(minutes=3.5)
    assert first == (
        *about,
        "u1",
        "COMPLETED",
        "JOB_TASK",
        True,
        "16.4",
        "Serverless",
        START,
        end,
        3.5,
        1,
        10,
        4,
        14,
        2,
    )
    assert later[2:8] + later[10:] == ("u2", "CANCELED", None, None, None, None, 0, 0, 0, 0, 0, 0)
    assert not lake.collect().taken.total()


def test_logs_are_united_and_new_fields_are_kept():
    (
        append("a.jsonl", ended("u1", 0, odd={}, Level="x", Details="y")),
        append("b.jsonl", ended("u2", 1, cost={"dbu": 1.5}, odd=[1, "a"])),
    )
    (lake := project(event_logs={"one": "a.jsonl", "two words": "b*"})).collect()
    query = "SELECT _source_pipeline, cost.dbu, level FROM pipeline_events ORDER BY 1"
    assert rows(lake, query) == [("one", None, None), ("two words", 1.5, None)]
    assert rows(lake, "SELECT count(run_status) FROM events_summary") == [(2,)]


def test_a_table_that_gains_a_column_doubles_no_event():
    as_table(RUN).write_delta("log")
    (lake := project(event_logs={"ingest": "log"})).collect()
    as_table([ended("u3", 99, cost=2)]).write_delta("log", mode="append", delta_write_options={"schema_mode": "merge"})
    assert lake.collect().taken.total() == 1


def test_a_half_written_line_waits(tune):
    tune(events_per_batch=2)
    append("log", *RUN, (line := json.dumps(ended("u3", 99)))[:20])
    lake, taken = project(event_logs={"ingest": "log"}), []
    for rest in ("", line[20:], "\n"):
        append("log", rest)
        taken.append(((found := lake.collect()).taken.total(), found.exit_code))
    assert taken == [(7, 0), (1, 0), (0, 0)]


@pytest.mark.parametrize("moved", ["log.1", "log-20260302.gz", "log_old"])
def test_a_rotated_log_is_noticed_and_its_last_lines_are_not_lost(moved):
    append("log", ended("u1", 0))
    (lake := project(event_logs={"ingest": "log"})).collect()
    append("log", ended("u2", 1))
    Path(moved).write_bytes((gzip.compress if moved.endswith("gz") else bytes)(Path("log").read_bytes()))
    Path("log").unlink(), append("log", ended("u3", 2), ended("u4", 3))
    assert "log was rotated or rewritten" in lake.collect().notes
    assert updates(lake) == ["u1", "u2", "u3", "u4"]


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("{oops\n", "not JSON"),
        ("[]\n", "not a JSON object"),
        ("{}\n", "no timestamp"),
        ('{"timestamp": 1798700000}\n', "milliseconds"),
    ],
)
def test_a_bad_line_is_named_until_it_is_mended_and_the_others_are_taken(line, why):
    append("log", ended("u1", 0))
    (lake := project(event_logs={"ingest": "log", "lost": "none/*.jsonl"}, skip="lost")).collect()
    append("log", line, ended("u2", 1))
    for _ in range(2):
        [result] = lake.collect()
        assert "line 2 of log" in result.message and why in result.message
    Path("log").write_text(Path("log").read_text().replace("\n" + line, "\n"))
    assert (lake.collect().exit_code, updates(lake), lake.store.incidents()) == (0, ["u1", "u2"], [])


def test_a_failed_run_opens_an_incident_and_that_pipelines_next_good_one_resolves_it(hook, table, cli):
    append("log", ended("old", 0, "FAILED"), ended("u1", 1))
    project(activity={"event_logs": {"ingest": "log"}}, top=table.top)
    codes = [cli("collect").exit_code]
    for news in (
        [ended("u2", 2, "FAILED")],
        [],
        [ended("u3", 3, "CANCELED"), ended("x", 4, pipeline="p2")],
        [ended("u4", 5)],
    ):
        append("log", *news)
        codes.append(cli("collect").exit_code)
    assert (codes, hook.events()) == ([0, 1, 1, 1, 0], [[("opened", 1)], [("resolved", 1)]])
    assert "the update u2 failed" in cli("incidents", "show", "1").output


def test_an_update_is_paired_with_the_job_run_that_started_nearest():
    def run(number, minute, **more):
        start = int((START + timedelta(minutes=minute)).timestamp() * 1_000)
        return {
            "run_id": number,
            "job_id": 7,
            "start_time": start,
            "tasks": [{"pipeline_task": {"pipeline_id": "p1"}}],
            **more,
        }

    append("log", *RUN), append("jobs.jsonl", run(1, -4), run(2, -1, end_time=0), run(3, 55))
    (lake := project(event_logs={"ingest": "log"}, job_runs="jobs.jsonl")).collect()
    query = "SELECT update_id, job_run_id, job_run_status, job_tags FROM jobs_stats"
    assert rows(lake, query) == [("u1", "2", "UNKNOWN", "{}")]
    append("jobs.jsonl", run(2, -1, state={"result_state": "SUCCESS"}, tags={"team": "data"}))
    lake.collect()
    assert rows(lake, query) == [("u1", "2", "SUCCESS", '{"team": "data"}')]


def test_scans_are_runs_too():
    pl.DataFrame({"x": [1, None, 3]}).write_parquet("t.parquet")
    (
        lake := project(
            activity=None, top={"tables": {"t": {"source": "t.parquet", "monitors": [{"test": "null", "column": "x"}]}}}
        )
    ).run()
    query = "SELECT pipeline_name, run_status, total_rows_affected, run_end_time > run_start_time FROM events_summary"
    assert rows(lake, query) == [("fieldhealth t", "FAILED", 3, True)]


def test_listed_views_take_the_place_of_the_defaults():
    (
        append("log", *RUN),
        Path("slow.sql").write_text(
            "SELECT update_id FROM events_summary WHERE duration_minutes > 1; -- slow", "utf-8-sig"
        ),
    )
    views = [
        {"name": "Slow", "sql_path": "slow.sql"},
        {"name": "n", "sql": "SELECT count(*) FROM slow"},
        {"name": "delta_deletes"},
    ]
    (lake := project(event_logs={"ingest": "log"}, views=views)).collect()
    assert (rows(lake, "FROM slow, n"), rows(lake, "FROM delta_deletes"), lake.validate()) == ([("u1", 1)], [], [])
    assert {"slow", "n", "pipeline_events"} <= {it for (it,) in rows(lake, "SHOW TABLES")}
    for other in (lake, project(event_logs={"ingest": "log"}, views=[])):
        with pytest.raises(fh.ConfigError, match="leave events_summary out"):
            other.sql("FROM events_summary")


@pytest.mark.parametrize(
    ("activity", "code"),
    [
        ([], "FH-CFG-006"),
        ({"max_concurrent_streams": 0}, "FH-CFG-006"),
        ({"max_concurrent_streams": 21}, "FH-CFG-006"),
        ({"delta": "s3://key:hidden@bucket/t"}, "FH-CFG-006"),
        ({"delta": "${NO_SUCH_NAME}/*"}, "FH-CFG-011"),
        ({"notify": "nobody"}, "FH-CFG-015"),
        ({"max_failed_percent": "5%"}, "FH-CFG-006"),
        ({"max_failed_percent": {"a": 101}}, "FH-CFG-006"),
        ({"retention": "0d"}, "FH-CFG-006"),
        ({"views": "all"}, "FH-CFG-006"),
        ({"views": ["a"]}, "FH-CFG-006"),
        ({"views": [{"sql": "SELECT 1"}]}, "FH-CFG-005"),
        ({"views": [{"name": "a"}]}, "FH-CFG-005"),
        ({"views": [{"name": "a", "sql": "SELECT 1", "sql_path": "a.sql"}]}, "FH-CFG-010"),
        ({"views": [{"name": "a", "sql_path": "a.sql"}]}, "FH-CFG-001"),
        ({"views": [{"name": "a", "sql": "SELECT 1"}, {"name": "A", "sql": "SELECT 2"}]}, "FH-CFG-003"),
        ({"views": [{"name": "results", "sql": "SELECT 1"}]}, "FH-CFG-003"),
        ({"views": [{"name": "a", "sql": "FROM a"}]}, "FH-CFG-010"),
        ({"views": [{"name": "a", "sql": "DROP TABLE results"}]}, "FH-SQL-001"),
    ],
)
def test_a_fault_in_the_settings_has_a_code_and_a_place(activity, code, cli):
    Path("fieldhealth.yaml").write_text(json.dumps({"activity": activity}))
    done = cli("validate")
    assert (done.exit_code, f"fieldhealth.yaml:1: {code}" in done.output, "hidden" in done.output) == (2, True, False)


def test_a_log_that_was_moved_away_and_not_made_anew_loses_no_line():
    append("a.jsonl", ended("u1", 0)), append("b.jsonl", ended("u2", 1))
    (lake := project(event_logs={"ingest": "*.jsonl"})).collect()
    append("a.jsonl", ended("u3", 2, "FAILED")), Path("a.jsonl").rename("a.jsonl.1")
    assert lake.collect().exit_code == 1
    append("b.jsonl", ended("u4", 3) | {"origin": {"pipeline_id": "p1", "pipeline_name": "renamed"}})
    assert (lake.collect().exit_code, lake.store.incidents()) == (0, [])


@pytest.mark.parametrize("text", [json.dumps(RUN), "\r".join(map(json.dumps, RUN)), "{}"])
def test_a_last_line_that_no_more_text_could_mend_does_not_wait(text):
    append("log", text)
    assert project(event_logs={"ingest": "log"}).collect().exit_code == 2
