"""Any text in a setting gives a scan or a clear error."""

import json
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fieldhealth as fh

NUMBERS = ["0", "1", "7", "31", "60", "007", "1.5", "-1", "1e9", "1e999", "9" * 30, "٣", "²", "nan", "inf", "1_0"]
UNITS = ["s", "m", "h", "d", "w", "mo", "y", "%", " ", "", "\0", ",", "+", "."]
TERMS = [
    "*",
    "?",
    "*/0",
    "*/7",
    "L",
    "5L",
    "1#2",
    "1#9",
    "mon-fri",
    "feb",
    "30",
    "2",
    "1-",
    "5-1",
    "1,,2",
    "1/",
    *NUMBERS,
]
NAMES = ["$", "{", "}", "${", "$${", "${A}", "${}", "${ A}", "A", "é", "\n", "{date}", "{date:", "%"]


def joined(words, least=0, most=4, between=""):
    return st.lists(st.sampled_from(words), min_size=least, max_size=most).map(between.join)


AMOUNT = st.tuples(st.sampled_from(NUMBERS), joined(UNITS, most=2)).map("".join) | joined(NUMBERS + UNITS) | st.text()
SETTINGS = {
    "duration": st.builds(
        lambda key, text: {"schedule": "external" if key == "lookback" else "daily", key: text},
        st.sampled_from(["delay", "recheck", "lookback", "remind", "timeout"]),
        AMOUNT,
    ),
    "bound": st.fixed_dictionaries(
        {"test": st.sampled_from(["null", "max", "volume"]), "max": AMOUNT}, optional={"min": AMOUNT}
    ),
    "cron": joined(TERMS, 4, 7, " ").map(lambda text: {"schedule": {"cron": text}}),
    "schedule": st.fixed_dictionaries(
        {"every": st.sampled_from(["1h", "1d", "1w", "1mo"])},
        optional={"at": joined([*NUMBERS, ":"]), "on": joined(TERMS, 1, 1)},
    ).map(lambda schedule: {"schedule": schedule}),
    "substitution": st.dictionaries(
        st.sampled_from(["name", "description", "column"]), joined(NAMES, most=6), min_size=1
    ),
}


@pytest.mark.parametrize("kind", SETTINGS)
@settings(max_examples=100)
@given(data=st.data())
def test_any_text_gives_a_result_or_a_coded_error(kind, data, monkeypatch):
    monkeypatch.setenv("A", "x")
    monitor = {"test": "null", "column": "x", "timestamp": "ts"} | data.draw(SETTINGS[kind])
    monitor = {key: it for key, it in monitor.items() if (key, monitor["test"]) != ("column", "volume")}
    Path("fieldhealth.yaml").write_text(json.dumps({"tables": {"t": {"source": "t.parquet", "monitors": [monitor]}}}))
    frame = pl.DataFrame({"x": [1], "ts": [datetime(2026, 3, 1)]})
    with suppress(fh.ConfigError):
        project = fh.Project.load()
        [result], [listed] = project.run(data=frame, dry_run=True), project.monitors()
        assert result.monitor == listed["monitor"] and (result.status != "error" or "FH-" in result.message)
