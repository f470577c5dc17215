import json
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

import fieldhealth as fh
from fieldhealth.store.activity import ActivityRepository
from tests.activity.logs import add, commit, loads, project, rows

LIVE = (
    "SELECT file_path, size_bytes FROM delta_files WHERE added_version <= {0} AND coalesce(removed_version > {0}, true)"
)


def write(*ids, mode="append"):
    frame = pl.DataFrame({"id": ids, "part": ["a b%" if it % 2 else "c" for it in ids], "mail": "secret@example.com"})
    frame.write_delta("t", mode=mode, delta_write_options={"partition_by": ["part"]})


def busy_table():
    write(1, 2, 3), write(4, 5)
    DeltaTable("t").update(new_values={"id": 6}, predicate="id = 4")
    DeltaTable("t").delete("id = 1")
    merge = DeltaTable("t").merge(pl.DataFrame({"id": [2, 8], "part": "c", "mail": "m"}), "s.id = t.id", "s", "t")
    merge.when_matched_update_all().when_not_matched_insert_all().execute()
    write(10)
    DeltaTable("t").optimize.compact()
    DeltaTable("t").create_checkpoint()
    write(11, 12, mode="overwrite")


def live(version):
    files = pl.DataFrame(DeltaTable("t", version=version).get_add_actions())
    return sorted(files["size_bytes"]), len(files)


def test_commits_and_the_files_of_each_version_agree_with_delta_rs():
    busy_table()
    (lake := project(delta="t")).collect()
    history = [(it["version"], it["operation"], it["timestamp"]) for it in DeltaTable("t").history()]
    assert rows(lake, "SELECT version, operation, epoch_ms(timestamp) FROM delta_commits ORDER BY 1 DESC") == history
    for version, files, size in rows(lake, "SELECT version, files, size_bytes FROM delta_size_over_time"):
        found = dict(rows(lake, LIVE.format(version)))
        assert (sorted(found.values()), files, size) == (*live(version), sum(live(version)[0]))
        assert all(Path("t", path).exists() for path in found)
    counts = rows(lake, "SELECT rows_added, rows_updated, rows_deleted, is_write FROM delta_commits ORDER BY version")
    assert counts[:5] == [(3, 0, 0, True), (2, 0, 0, True), (0, 1, 0, True), (0, 0, 1, False), (1, 1, 0, True)]
    assert counts[6] == (0, 0, 0, False)
    assert rows(lake, "SELECT version, rows, partition_columns FROM delta_tables") == [(7, 2, ["part"])]
    assert rows(lake, "SELECT version, action FROM delta_deletes") == [(3, "remove"), (3, "add")]
    assert rows(lake, "SELECT version FROM delta_last_optimize") == [(6,)]
    assert rows(lake, "SELECT files, small_files FROM delta_small_files") == [(2, 2)]
    assert rows(lake, "SELECT commits, writes FROM delta_most_changed") == [(8, 6)]
    assert rows(lake, "SELECT paths, days_since < 1 FROM delta_active_users, delta_last_write") == [(["t"], True)]
    assert b"secret@" not in lake.store.path.read_bytes()


@pytest.mark.parametrize(("seen", "kept"), [(False, 7), (False, 6), (False, 3), (True, 6)])
def test_after_a_clean_up_it_starts_from_the_checkpoint(seen, kept):
    busy_table()
    expected, lake = {version: live(version) for version in range(kept, 8)}, project(delta="t")
    shutil.copytree("t", "whole")
    if seen:
        for file in sorted(Path("t/_delta_log").iterdir())[2:]:
            file.unlink()
        lake.collect()
        shutil.copytree("whole", "t", dirs_exist_ok=True)
    for version in range(kept):
        Path(f"t/_delta_log/{version:020}.json").unlink()
    assert (lake.collect().taken["t"], lake.collect().taken["t"]) == (8 - kept, 0)
    for version, (sizes, _) in expected.items():
        assert sorted(dict(rows(lake, LIVE.format(version))).values()) == sizes
    assert rows(lake, "SELECT path, rows FROM delta_tables") == [("t", 2)]


def test_a_checkpoint_with_sidecars_is_read_and_one_that_lacks_a_part_is_not():
    log = commit("t", add("new"), version=5).parent
    (log / "_sidecars").mkdir()
    pl.DataFrame([add("old", 3)]).write_parquet(log / "_sidecars/a b.parquet")
    pl.DataFrame([add("wrong")]).write_parquet(log / f"{3:020}.checkpoint.{1:010}.{2:010}.parquet")
    (log / f"{4:020}.checkpoint.{'a' * 36}.json").write_text(json.dumps({"sidecar": {"path": "a%20b.parquet"}}))
    (lake := project(delta="t")).collect()
    assert rows(lake, "SELECT file_path, added_version FROM delta_files ORDER BY 2") == [("old", 4), ("new", 5)]


def test_sparks_spellings_and_deletion_vectors():
    vector = {"storageType": "u", "pathOrInlineDv": "ab", "offset": 1, "cardinality": 2}
    commit("t", add("f", 10), operationMetrics={"numOutputRows": "10"}, userName="etl")
    changes = {"remove": {"path": "f"}}, add("f", 10, deletionVector=vector)
    commit("t", *changes, operation="DELETE", operationMetrics={"numDeletedRows": "2"})
    (lake := project(delta="t")).collect()
    query = (
        "SELECT user_name, rows_added, rows_deleted, is_write, operation_metrics FROM delta_commits ORDER BY version"
    )
    assert rows(lake, query) == [
        ("etl", 10, 0, True, '{"num_output_rows":10}'),
        (None, 0, 2, False, '{"num_deleted_rows":2}'),
    ]
    assert rows(lake, "SELECT files, size_bytes, rows FROM delta_tables") == [(1, 100, 8)]


def test_wildcards_find_new_tables_once_and_skip_leaves_some_out():
    for name in ("lake/a", "lake/deep/b", "lake/tmp/c", "hr/d", "hr/deep/e"):
        commit(name, add("f"))
    Path("lake/loop").symlink_to(Path("lake").absolute())
    lake = project(delta=["lake/**", "hr/*", "./lake/a/"], skip="lake/tmp")
    assert lake.collect().taken == {"lake/a": 1, "lake/deep/b": 1, "hr/d": 1}
    commit("hr/f", add("f")), commit("lake/a", add("g"))
    assert +lake.collect().taken == {"lake/a": 1, "hr/f": 1}
    shutil.rmtree("hr/d")
    assert "hr/d is no longer collected" in lake.collect().notes
    assert rows(lake, "SELECT path FROM delta_tables WHERE status = 'gone'") == [("hr/d",)]
    shutil.rmtree("hr/f")
    assert [it.table for it in lake.collect() if it.status == "error"] == ["hr/f"]


@pytest.mark.parametrize("new_commits", [1, 3, 5])
def test_a_table_made_anew_is_noticed_and_the_old_commits_stay(new_commits):
    loads("t", range(3))
    (lake := project(delta="t")).collect()
    shutil.copytree("t", "copy", copy_function=shutil.copy), shutil.rmtree("t"), Path("copy").rename("t")
    assert not lake.collect().taken.total()
    shutil.rmtree("t"), loads("t", range(3, 3 + new_commits))
    assert "t is a new table; the one before is t#1" in lake.collect().notes
    assert rows(lake, "SELECT path, count(*) FROM delta_commits GROUP BY 1 ORDER BY 1") == [
        ("t", new_commits),
        ("t#1", 3),
    ]


@pytest.mark.parametrize("text", ["", '{"add": {"pa', "[1]", '{"add": {}}', '{"add": {"path": "f", "size": {}}}'])
def test_a_broken_commit_stops_no_other_table_and_loses_nothing(text, cli):
    loads("lake/a", range(3)), loads("lake/b", range(3)), project(delta="lake/*")
    whole = (file := Path(f"lake/a/_delta_log/{1:020}.json")).read_text()
    file.write_text(text)
    done = cli("collect")
    assert (done.exit_code, "lake/a" in done.output, "FH-SRC-003" in done.output) == (2, True, True)
    file.write_text(whole)
    assert cli("collect").exit_code == 0
    assert rows(lake := fh.Project.load(), "SELECT count(*) FROM delta_commits") == [(6,)]
    assert [(it["table"], it["status"]) for it in lake.store.incidents(all=True)] == [("lake/a", "resolved")]


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"size": float("nan")}, "a file whose size is no number of bytes"),
        ({"path": None}, "a file without a valid path"),
        ({"deletionVector": {"cardinality": 1}}, "a deletion vector without its storageType"),
    ],
)
def test_a_last_commit_that_breaks_the_protocol_is_named_and_not_waited_for(fields, says):
    commit("t", {"add": add("f")["add"] | fields})
    [result] = project(delta="t").collect()
    assert f"FH-SRC-003 commit 0 of t has {says}" in result.message


def test_statistics_that_make_no_sense_are_unknown():
    commit("t", add("%ff", stats=f'{{"numRecords": {"9" * 5_000}}}', dataChange=[1]))
    commit("t", add("g", stats=7), day=1, operationMetrics={"numOutputRows": 2**63})
    assert (lake := project(delta="t")).collect().exit_code == 0
    assert rows(lake, "SELECT rows_added FROM delta_commits") == [(None,), (None,)]
    assert rows(lake, "SELECT file_path FROM delta_actions WHERE action = 'add'") == [(None,), ("g",)]


def test_a_half_written_last_commit_waits_and_a_missing_one_or_folder_is_named():
    loads("t", range(3))
    Path(f"t/_delta_log/{2:020}.json").write_text('{"add"')
    found = project(delta="t").collect()
    assert (found.taken["t"], found.exit_code) == (2, 0)
    loads("u", range(3)), Path(f"u/_delta_log/{1:020}.json").unlink()
    messages = [it.message for it in project(delta=["u", "nowhere/*"]).collect()]
    assert "commit 1 of u is missing" in messages[0] and "no Delta table at nowhere" in messages[1]


def test_a_kill_neither_loses_nor_doubles(monkeypatch, tune):
    loads("t", range(9))
    lake, save, saved = project(delta="t"), ActivityRepository.save, []

    def die_in_the_third(*arguments):
        saved.append(save(*arguments))
        if len(saved) == 3:
            raise KeyboardInterrupt
        return saved[-1]

    (tune(actions_per_batch=3), monkeypatch.setattr(ActivityRepository, "save", die_in_the_third))
    with pytest.raises(KeyboardInterrupt):
        lake.collect()
    assert lake.collect().taken["t"] == 5
    assert rows(
        lake, "SELECT count(*), count(DISTINCT version), (SELECT files FROM delta_tables) FROM delta_commits"
    ) == [(9, 9, 9)]


def test_collectors_at_once_double_nothing():
    for number in range(30):
        loads(f"lake/{number}", range(4))
    lake = project(delta="lake/*", max_concurrent_streams=1)
    running = [
        subprocess.Popen([sys.executable, "-m", "fieldhealth", "collect"], stdout=subprocess.DEVNULL) for _ in "abc"
    ]
    assert [it.wait() for it in running] == [0, 0, 0]
    assert (
        rows(lake, "SELECT count(*) FROM delta_commits") == rows(lake, "SELECT count(*) FROM delta_files") == [(120,)]
    )


def test_forget_wipes_a_sources_rows():
    loads("t", range(3))
    (lake := project(delta="t")).collect()
    lake.store.forget("t")
    assert rows(lake, "SELECT count(*) FROM delta_files") == [(0,)] and lake.collect().taken["t"] == 3


def test_an_incident_lists_the_commits_since_its_last_good_scan(cli):
    table = {"source": "t", "monitors": [{"test": "max", "column": "id", "max": 5}]}
    lake = project(activity=None, top={"tables": {"t": table}})
    write(1), write(2), lake.run(), write(3), write(9, 10), lake.run(), write(4), lake.run()
    changes = lake.store.incident(1)["changes"]
    assert [(it["version"], it["rows_added"]) for it in changes["commits"]] == [(3, 2), (2, 1)]
    assert "2 commits since the last good scan, at version 1" in cli("incidents", "show", "1").output
