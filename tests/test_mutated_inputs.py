"""A valid input with a few random changes gives an answer or a coded error. Projects are only loaded, never run."""

import io
import json
import os
import re
import shutil
import warnings
from contextlib import suppress
from pathlib import Path
from random import Random

import polars as pl
import pytest
import yaml

import fieldhealth as fh
from fieldhealth.patterns.portable import Flavour, translate
from fieldhealth.project import document
from fieldhealth.sources.delta.log import DeltaVersion, Log
from tests import test_patterns
from tests.activity import logs
from tests.contracts.test_contracts import CONTRACT
from tests.dbt import manifests, test_translation
from tests.mutations import damaged, misspelled, mutated
from tests.test_docs import PAGES, blocks

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "30"))
PATTERN_PIECES = [*"()[]{}|*+?^$.-,\\aZé😀09\n\0\ud800", "(?i)", "(?:", "[^", "{1000}", "{0}", "{2,}", "()", "[:word:]"]
PATTERN_PIECES += [r"\w", r"\W", r"\b", r"\p{L}", r"\P{", r"\x{10ffff}", r"\x{d7ff}-\x{e000}", "(){999}", r"\b{999}"]
YAML_PIECES = [*"[]{},:#&*!|>?-'\"%@\t\n ", "&a ", "*a", "<<: ", "\n---\n", "!!str ", '"\\ud800"', '"\\0"', "\n  - "]
PROJECTS = [text for page in sorted(PAGES) for text in blocks(page, "yaml") if "://" not in text]
PROJECTS.append("""
name: shop
store: stores/shop.db
include: [checks/*.yaml]
retention: 400d
dbt: {url: shop.duckdb, manifest: target/manifest.json}
activity: {delta: [lake/*], views: [{name: mine, sql: SELECT 1}, {name: other, sql_path: view.sql}]}
tables: {t: {source: {path: t.csv}, timezone: Asia/Tokyo, monitors: [&a {test: volume, min: 1}, {<<: *a, name: b}]}}
""")


def try_pattern(chance):
    """Where Python reads the pattern alike, its verdict on plain text is the oracle."""
    pattern, yes, no = chance.choice(test_patterns.CASES)
    for _ in range(chance.randint(1, 3)):
        pattern = misspelled(pattern, chance, PATTERN_PIECES)
    Path("pattern.json").write_text(json.dumps(pattern))
    with suppress(fh.ConfigError):
        values = [yes, no, "a", "aZ9", "-"]
        [result] = fh.scan(pl.DataFrame({"s": values}), fh.Regex("s", pattern))
        assert result.status != "error", result
        translated = translate(pattern, "whole", Flavour(r"\U{:08x}", end=r"\Z", first_group=r"\g<1>"))
        if len(translated.regex) < 2_000 and not re.search(r"\)[*+{]|\d\d\d", pattern):  # Python could take too long.
            for old, new in translated.replacements:
                values = [re.sub(old, new, value) for value in values]
            assert result.failing == sum(not re.search(translated.regex, value) for value in values)


def load_and_list():
    with suppress(fh.ConfigError, fh.StoreError), warnings.catch_warnings(action="ignore"):
        project = fh.Project.load()
        "".join(project.notes).encode()
        json.dumps(project.monitors(), default=str, ensure_ascii=False).encode()


def write_yaml(path, text, chance):
    if chance.random() < 0.8:
        value = document.read(Path(path), path, data=text.encode()).value
        Path(path).write_text(yaml.dump(mutated(value, chance), Dumper=yaml.SafeDumper, width=10**6))
    else:
        Path(path).write_bytes(misspelled(text, chance, YAML_PIECES).encode(errors="surrogatepass"))


def try_project(chance):
    manifests.write_manifest(manifests.model("orders"))
    Path("view.sql").write_text("SELECT 1")
    write_yaml("fieldhealth.yaml", chance.choice(PROJECTS), chance)
    load_and_list()


def try_contract(chance):
    write_yaml("shop.yaml", CONTRACT, chance)
    tables = {name: {"source": f"{name}.parquet", "contract": "shop.yaml"} for name in ("orders", "customers")}
    Path("fieldhealth.yaml").write_text(json.dumps({"tables": tables}))
    load_and_list()


def try_manifest(chance):
    macro, shared, _, failing = chance.choice(test_translation.CASES)
    ages = {"error_after": {"count": 2, "period": "day"}, "warn_after": {"count": 1, "period": "hour"}, "filter": "a"}
    source = {"unique_id": "source.shop.raw.s", "resource_type": "source", "source_name": "raw", "freshness": ages}
    config = {"severity": "error", "error_if": ">1", "warn_if": "!= 0", "limit": 5, "where": "id > 0"}
    manifests.write_manifest(
        manifests.model("t", "p", description="Orders.", tags=["a"], meta={"owner": {"name": "b"}}, group="g"),
        manifests.model("p", version=1, latest_version=1),
        manifests.model("s", loaded_at_field="at", **source),
        manifests.generic("plain", macro, reads=["p"], **{"config": config} | shared | failing),
        manifests.singular("own", "with t as (select * from {{ ref('t') }}) select shop.p.id from t, shop.p", "t", "p"),
        macros={"m": {"package_name": "shop", "name": "default__test_x"}},
        groups={"g": {"name": "g", "owner": {"email": "b@example.com"}}},
    )
    file = Path("target/manifest.json")
    changed = json.dumps(mutated(json.loads(file.read_bytes()), chance)).encode()
    file.write_bytes(changed if chance.random() < 0.95 else damaged(changed, chance))
    selection = chance.choice([{}, {}, {"select": misspelled("+t tag:a,path:models source:raw.s 1+p+", chance)}])
    Path("fieldhealth.yaml").write_text(json.dumps({"dbt": {"url": "shop.duckdb", **selection}}))
    load_and_list()


def try_delta_log(chance):
    """The table beside the damaged one must still be collected."""
    for folder in ("lake", ".fieldhealth"):
        shutil.rmtree(folder, ignore_errors=True)
    logs.loads("lake/sound", range(2))
    vector = {"storageType": "u", "pathOrInlineDv": "ab", "offset": 1, "cardinality": 2}
    metadata = {"metaData": {"id": "a", "name": "t", "partitionColumns": ["p"]}}
    first = logs.add("p=1/a", 5, partitionValues={"p": "1"}, modificationTime=1_772_000_000_000)
    files = [
        logs.commit("lake/t", metadata, first, userName="u", engineInfo="e", operationMetrics={"numOutputRows": "5"}),
        logs.commit("lake/t", logs.add("b", 3), day=1, operationMetrics={"num_added_rows": 3}),
        logs.commit("lake/t", {"remove": first["add"]}, logs.add("p=1/a", 5, deletionVector=vector), day=2),
    ]
    if chance.random() < 0.4:  # The first commit has been cleaned up.
        files[0] = files[0].rename(files[0].with_suffix(".checkpoint.00000000-0000-0000-0000-000000000000.json"))
    file = chance.choice(files)
    actions = mutated(list(map(json.loads, file.read_text().splitlines())), chance)
    changed = "\n".join(map(json.dumps, actions)).encode() + b"\n"
    if "checkpoint" in file.name and chance.random() < 0.5:
        with suppress(Exception):  # Not all such actions fit into columns.
            pl.read_ndjson(changed).write_parquet(parquet := io.BytesIO())
            file, changed = file.rename(file.with_suffix(".parquet")), parquet.getvalue()
    file.write_bytes(changed if chance.random() < 0.9 else damaged(changed, chance))
    log = DeltaVersion(Log("t", "lake/t"), 2)
    with suppress(fh.SourceError):  # A scan asks these two of the log.
        list(log.commits()), log.last_write(chance.choice([0, 2**62]))
    project = logs.project(delta=["lake/*"])
    report = project.collect(at="2026-03-05")
    assert report.taken["lake/sound"] == 2
    assert not re.search(r"[a-z]Error\b", str(report)), report
    assert project.sql(f"SELECT * FROM delta_{chance.choice(['commits', 'actions', 'files', 'tables'])}")


@pytest.mark.parametrize("attempt", [try_pattern, try_project, try_contract, try_manifest, try_delta_log])
def test_a_changed_input_gives_an_answer_or_a_coded_error(attempt):
    for seed in range(ROUNDS):
        attempt(Random(seed))
