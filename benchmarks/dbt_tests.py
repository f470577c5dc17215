"""Run a dbt project's 200 tests with `fieldhealth run` and with `dbt test`, on one DuckDB file, and compare verdicts.

Both are timed as whole commands. dbt has its parse cache, and 4 threads; ours stores its results and incidents.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import heading, race, show

DBT = Path(__file__).parent.parent / ".venv/dbt/bin/dbt"
MODELS = 20
ROWS = """
select i as id, 'user' || i || '@example.com' as email, i * 7 % {rows} as parent_id, i % 1000 / 10 as amount,
    ['new', 'paid', 'shipped'][i % 3 + 1] as status, date '2026-01-01' + (i % 365)::int as day,
    case when {is_faulty} and i % 1000 = 0 then null else ['eu', 'us'][i % 2 + 1] end as region
from range({rows}) as t (i)
"""


def columns(number: int) -> list[dict]:
    """Nine generic tests. A singular test is each model's tenth."""
    tests = {
        "id": ["unique", "not_null"],
        "email": ["unique"],
        "parent_id": [{"relationships": {"arguments": {"to": f"ref('m{(number + 1) % MODELS}')", "field": "id"}}}],
        "amount": [{"not_null": {"config": {"where": "status = 'paid'"}}}],
        "status": ["not_null", {"accepted_values": {"arguments": {"values": ["new", "paid", "shipped"]}}}],
        "day": ["not_null"],
        "region": ["not_null"],
    }
    return [{"name": name, "data_tests": its_tests} for name, its_tests in tests.items()]


def write_project(folder: Path, rows: int) -> None:
    settings = {"name": "bench", "profile": "bench", "flags": {"send_anonymous_usage_stats": False}}
    files = {
        "dbt_project.yml": settings | {"models": {"+materialized": "table"}},
        "profiles.yml": {
            "bench": {"target": "t", "outputs": {"t": {"type": "duckdb", "path": "bench.duckdb", "threads": 4}}}
        },
        "models/schema.yml": {"models": [{"name": f"m{it}", "columns": columns(it)} for it in range(MODELS)]},
        "fieldhealth.yaml": {"dbt": {"url": "bench.duckdb"}},
    }
    texts = {name: json.dumps(value) for name, value in files.items()}
    for number in range(MODELS):
        texts[f"models/m{number}.sql"] = ROWS.format(rows=rows, is_faulty=number % 5 == 0)
        texts[f"tests/amounts_{number}.sql"] = f"select * from {{{{ ref('m{number}') }}}} where amount < 0"
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def main(rows: int, folder: Path) -> None:
    given = os.environ | {"DO_NOT_TRACK": "1", "DBT_PROFILES_DIR": str(folder), "PYTHONDONTWRITEBYTECODE": ""}

    cpu_seconds: dict[object, list[float]] = {sys.executable: [], DBT: []}

    def call(*command: object) -> str:
        before = sum(os.times()[2:4])
        done = subprocess.run(list(map(str, command)), cwd=folder, env=given, capture_output=True, text=True)
        cpu_seconds[command[0]].append(sum(os.times()[2:4]) - before)
        assert done.returncode < 2, done.stdout + done.stderr
        return done.stdout

    def agree(ours: str, _: str) -> None:
        results = json.loads((folder / "target/run_results.json").read_text())["results"]
        theirs = {result["unique_id"].split(".")[2]: result["status"] + "ed" for result in results}
        assert {result["monitor"]: result["status"] for result in json.loads(ours)["results"]} == theirs
        assert len(theirs) == 200 and "failed" in theirs.values()

    write_project(folder, rows)
    call(DBT, "run")
    ours = (sys.executable, "-m", "fieldhealth", "run", "--format", "json")
    show(f"200 tests, 20 tables of {rows:,} rows", *race(lambda: call(*ours), lambda: call(DBT, "test"), 3, agree), 5)
    show("  their CPU time", *(statistics.median(times[-3:]) for times in cpu_seconds.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    heading(sides=("ours", "dbt"))
    for size in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as name:
            main(size, Path(name))
