"""Contracts as monitors, and monitors as contracts. Both are held to the JSON Schema that the standard publishes."""

import json
from datetime import date, datetime
from importlib.resources import files
from pathlib import Path

import jsonschema
import polars as pl
import pytest
import yaml

import fieldhealth as fh

STANDARD = json.loads(files("open_data_contract_standard").joinpath("schema.json").read_text("utf-8"))
CONTRACT = """
apiVersion: v3.2.0
kind: DataContract
id: shop
version: 1.0.0
tags: [shop]
team:
  members: [{username: gone, role: Owner, dateOut: "2025-01-01"}, {username: orders-team, role: Owner}]
schema:
  - name: Purchases
    physicalName: orders
    description: One row for each order.
    tags: [finance]
    properties:
      - {name: id, logicalType: integer, primaryKey: true, logicalTypeOptions: {format: u8}}
      - {name: Stock unit, physicalName: sku, logicalType: string, unique: true, required: true,
         logicalTypeOptions: {pattern: '^S\\d+$', minLength: 2, maxLength: 3}}
      - {name: email, logicalType: string, logicalTypeOptions: {format: email},
         quality: [{metric: nullValues, mustBeLessThan: 50, unit: percent, severity: error}]}
      - name: order
        logicalType: string
        enum: [{value: new}, {value: paid}]
        quality: [{id: blanks, metric: missingValues, arguments: {missingValues: [null, "", "it's lost"]}, mustBe: 0}]
      - name: amount
        logicalType: number
        logicalTypeOptions: {exclusiveMinimum: 0, maximum: 100, multipleOf: 0.01}
        quality: [{id: total, type: sql, query: "SELECT SUM({property}) FROM {object};", mustBeBetween: [10, 200]}]
      - {name: boxes, logicalType: integer, logicalTypeOptions: {minimum: 0, multipleOf: 6}}
      - {name: day, logicalType: date, logicalTypeOptions: {minimum: "2026-01-01"}}
      - {name: buyer, logicalType: integer, relationships: [{to: schema/people/properties/key}]}
      - {name: land, logicalType: string,
         quality: [{id: lands, metric: invalidValues, arguments: {validValues: [DE, FR]}, mustBeLessThan: 1}]}
    relationships: [{from: [Purchases.buyer, Purchases.land], to: [customers.id, customers.land]}]
    quality:
      - {metric: rowCount, mustBeBetween: [2, 4]}
      - {metric: duplicateValues, arguments: {properties: [buyer, day]}, mustBe: 0}
  - name: customers
    id: people
    properties: [{name: id, id: key, logicalType: integer, primaryKey: true}, {name: land, logicalType: string}]
slaProperties: [{property: latency, value: 1.5, unit: d, element: Purchases.day}]
"""
GOOD = {
    "id": [1, 2, 255],
    "sku": ["S1", "S2", "S33"],
    "email": ["a@example.com", "b@example.com", None],
    "order": ["new", "paid", "paid"],
    "amount": [0.07, 19.99, 100.0],
    "boxes": [0, 6, None],
    "day": [date(2026, 1, 1), date(2026, 3, 1), date(2026, 3, 2)],
    "buyer": [1, 1, None],
    "land": ["DE", "DE", "FR"],
}
BAD = {
    "id": [1, 1, None, 256],
    "sku": ["S", "S", "S1234", None],
    "email": ["a", "b@example.com", None, None],
    "order": ["new", "it's lost", "paid", "paid"],
    "amount": [0.0, 0.001, 100.5, 150.0],
    "boxes": [-6.0, 7.5, 0.0, 0.0],
    "day": [date(2025, 12, 31), date(2026, 3, 1), date(2026, 3, 1), date(2026, 3, 1)],
    "buyer": [1, 9, 9, 1],
    "land": ["DE", "US", "DE", "FR"],
}


def load(**tables):
    Path("fieldhealth.yaml").write_text(json.dumps({"tables": tables}))
    return fh.Project.load()


def failed(project, *tables):
    readings = project.run(*tables, at="2026-03-03", dry_run=True).readings
    assert [f"{it.monitor.title}: {it.problem}" for it in readings if it.problem] == []
    return {it.monitor.title.removeprefix("contract:") for it in readings if it.fails.any()}


def to_file(data, name):
    pl.DataFrame(data).write_parquet(f"{name}.parquet")
    return f"{name}.parquet"


def check_every_clause(put):
    jsonschema.validate(yaml.safe_load(CONTRACT), STANDARD)
    Path("shop.yaml").write_text(CONTRACT)
    customers = {"source": put({"id": [1, 2], "land": ["DE", "FR"]}, "customers"), "contract": "shop.yaml"}
    project = load(sold={"source": put(GOOD, "good"), "contract": "shop.yaml#orders"}, customers=customers)
    assert project.notes == [] and failed(project) == set()
    project = load(sold={"source": put(BAD, "bad"), "contract": "shop.yaml#orders"}, customers=customers)
    every_monitor = {monitor.title.removeprefix("contract:") for monitor in project.tables["sold"]}
    assert len(every_monitor) == 26 and failed(project) == every_monitor
    return project


@pytest.mark.not_on("spark")
def test_every_clause_passes_good_rows_and_fails_bad_ones_in_a_database(put):
    check_every_clause(put)


def test_every_clause_passes_good_rows_and_fails_bad_ones_in_files():
    monitors = {monitor.title: monitor for monitor in check_every_clause(to_file).tables["sold"]}
    nulls = monitors["contract:nullValues:email"]
    assert (nulls.level, nulls.owner, nulls.tags) == ("critical", "orders-team", ("shop", "finance"))


def small(*properties, version="v3.1.0", **rest):
    top = {key: rest.pop(key) for key in list(rest) if key.startswith("sla")}
    described = {"name": "t", "properties": properties, **rest}
    contract = {"apiVersion": version, "kind": "DataContract", "schema": [described], **top}
    Path("t.yaml").write_text(json.dumps(contract, indent=1))
    return {"source": "t.parquet", "contract": "t.yaml"}


@pytest.mark.parametrize(
    ("operator", "passing"),
    [
        ({"mustBe": 2}, [2]),
        ({"mustNotBe": 0}, [1, 2, 3, 4]),
        ({"mustBeGreaterThan": 2}, [3, 4]),
        ({"mustBeGreaterOrEqualTo": 1.5, "mustBeLessOrEqualTo": 3}, [2, 3]),
        ({"mustBeLessThan": 2}, [0, 1]),
        ({"mustBeBetween": [1, 4]}, [2, 3]),
        ({"mustBeLessThan": 50, "unit": "percent"}, [0, 1]),
        ({"mustBeGreaterThan": 25, "mustBeLessOrEqualTo": 75, "unit": "percent"}, [2, 3]),
        (
            {"mustNotBeBetween": [1, 4], "type": "sql", "query": "SELECT COUNT(*) - COUNT(${property}) FROM db.t"},
            [0, 1, 4],
        ),
        ({"mustBe": True, "type": "sql", "query": "SELECT MAX(x) = 1 FROM {object}"}, [0, 1, 2, 3]),
    ],
)
def test_each_operator_has_the_standards_meaning(operator, passing):
    rule = operator if "query" in operator else {"metric": "nullValues", **operator}
    project = load(t=small({"name": "x", "quality": [rule]}))

    def passes(nulls):
        return to_file({"x": [None] * nulls + [1] * (4 - nulls)}, "t") and not failed(project)

    assert project.notes == [] and list(filter(passes, range(5))) == passing


def test_the_forms_of_3_0_are_read():
    to_file({"at": [datetime(2026, 3, 1)] * 2, "unit": ["kg", "lb"]}, "t")
    when = {
        "name": "at",
        "logicalType": "date",
        "physicalType": "timestamp",
        "quality": [{"rule": "duplicateCount", "mustBe": 0}],
    }
    unit = {"name": "unit", "quality": [{"rule": "validValues", "validValues": ["kg"]}]}
    latency = [{"property": "latency", "value": 4, "unit": "hours"}]
    project = load(t=small(when, unit, version="v3.0.2", slaDefaultElement="t.at", slaProperties=latency))
    assert project.notes == [] and failed(project) == {"duplicateCount:at", "validValues:unit", "latency:at"}


def test_a_nested_property_is_required_only_where_its_object_is():
    table = small(
        {
            "name": "home",
            "logicalType": "object",
            "properties": [{"name": "zip", "logicalType": "string", "required": True}],
        }
    )
    to_file({"home": [{"zip": "0150"}, None]}, "t")
    assert failed(load(t=table)) == set()
    to_file({"home": [{"zip": 150}, {"zip": None}]}, "t")
    assert failed(load(t=table)) == {"schema", "required:home.zip"}


def test_clauses_that_cannot_be_carried_over_are_named_at_their_lines_and_stop_nothing(cli):
    to_file({"a": [1, None], "b": ["x", "y"]}, "t")
    quality = [
        {"id": "prose", "type": "text", "description": "It was verified."},
        {"id": "of_soda", "type": "custom", "engine": "soda", "implementation": "..."},
        {"id": "no_operator", "metric": "rowCount"},
        {"id": "two_ranges", "metric": "rowCount", "mustNotBeBetween": [1, 5]},
        {"id": "other_table", "type": "sql", "query": "SELECT COUNT(*) FROM audit", "mustBe": 0},
        {"id": "not_a_number", "metric": "rowCount", "mustBe": "${ROWS}"},
        "a sentence",
    ]
    a = {"name": "a", "required": True, "uniqe": True, "logicalType": "whole", "relationships": [{"to": "absent.id"}]}
    b = {"name": "b", "unique": "yes", "logicalTypeOptions": {"format": "ipv6", "pattern": "(?=x)", "maxLength": 1}}
    project = load(t=small(a, b, quality=quality, slaProperties=[{"property": "retention", "value": 3}]))
    assert [it.title for it in project.tables["t"]] == [
        "contract:schema",
        "contract:required:a",
        "contract:maxLength:b",
    ]
    named = (
        "prose of_soda no_operator two_ranges other_table not_a_number entry uniqe whole absent unique ipv6 retention"
    )
    for command, exit_code in (("validate", 0), ("run", 1)):
        done = cli(command)
        notes = [line for line in done.stderr.splitlines() if line.startswith("note: t.yaml:")]
        assert done.exit_code == exit_code and len(notes) == 14
        assert [word for word in [*named.split(), "pattern"] if word not in "".join(notes)] == []
    line = next(int(note.split(":")[1]) for note in project.notes if "ipv6" in note)
    assert "ipv6" in Path("t.yaml").read_text().splitlines()[line - 1]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("kind: DataContract\napiVersion: v2.2.2", 't.yaml:2: .*apiVersion "v2.2.2"'),
        ("kind: DataContract\napiVersion: v4.0.0", 'apiVersion "v4.0.0"'),
        ("dataContractSpecification: 1.1.0", 'Data Contract Specification "1.1.0"'),
        ("- a list", "is no data contract"),
        ("kind: DataContract\napiVersion: v3.1.0\nschema: [{name: a}, {name: b}]", 'no object "t".*are: a, b'),
        ("a: " + "[" * 40, "nests more than 32 deep"),
        (None, "fieldhealth.yaml:1: .*cannot read t.yaml"),
    ],
)
def test_a_contract_that_cannot_be_read_is_refused_by_name(text, said):
    if text:
        Path("t.yaml").write_text(text)
    with pytest.raises(fh.ConfigError, match=said) as raised:
        load(t={"source": "t.parquet", "contract": "t.yaml"})
    assert len(raised.value.problems) == 1


MONITORS = [
    {"test": "null", "column": "id"},
    {"test": "unique", "column": "sku"},
    {"test": "unique", "columns": ["buyer", "day"]},
    {"test": "null", "column": "email", "max": "40%", "level": "critical"},
    {"test": "email", "column": "email"},
    {"test": "regex", "column": "sku", "pattern": "S\\d|S\\d\\d"},
    {"test": "string_length", "column": "sku", "min": 2, "max": 3},
    {"test": "values", "column": "order", "allowed": ["new", "paid"]},
    {"test": "min", "column": "amount", "min": 0.07},
    {"test": "max", "column": "amount", "max": 100},
    {"test": "sum", "column": "amount", "max": 200},
    {"test": "volume", "min": 1, "max": 3},
    {"test": "freshness", "column": "day", "max": "36h"},
    {"test": "reference", "column": "buyer", "to": "customers.id"},
    {"test": "rule", "sql": "boxes % 6 = 0"},
    {"test": "custom_sql", "sql": "SELECT * FROM t WHERE land = 'US'"},
    {"test": "schema", "columns": {"boxes": "integer"}},
    {"test": "regex", "name": "like", "column": "land", "pattern": "%E", "match": "like", "max": 1},
    {"test": "null", "name": "grouped", "column": "sku", "group_by": "land", "where": "id > 0", "notify": []},
]


def test_an_export_meets_the_standard_and_gives_the_same_verdicts_when_it_is_read_back(cli):
    customers = {"source": to_file({"id": [1]}, "customers")}
    original = load(t={"source": to_file(GOOD, "t"), "owner": "sales", "monitors": MONITORS}, customers=customers)
    done = cli("export", "t", "--format", "odcs", "-o", "t.yaml")
    contract = yaml.safe_load(Path("t.yaml").read_text())
    jsonschema.validate(contract, STANDARD)
    assert [rule["name"] for rule in contract["schema"][0]["quality"] if "engine" in rule] == ["like", "grouped"]
    assert done.stderr.count("custom rule") == 2
    assert contract["schema"][0]["properties"][0] == {"name": "id", "logicalType": "integer", "required": True}
    again = load(t={"source": "t.parquet", "contract": "t.yaml"}, customers=customers)
    assert again.notes == [] and failed(again) == failed(original) == set() and again.tables["t"][0].owner == "sales"
    for column in GOOD:  # Each column's faults fail as many monitors on both sides, where string_length has become two.
        to_file(GOOD | {column: BAD[column][-3:]}, "t")
        assert len(failed(again) - {"minLength:sku"}) == len(failed(original)) > 0, column
    assert "is there already" in cli("export", "t", "-o", "t.yaml").stderr and "one table" in cli("export").stderr


def test_an_export_keeps_windows_and_learning_and_hides_secrets(monkeypatch):
    monkeypatch.setenv("WORD", "open-sesame")
    monitors = [
        {"test": "watch", "ignore": ["email"]},
        {"test": "volume", "min": 1},
        {"test": "average", "column": "amount", "auto": True, "schedule": {"every": "1w"}},
        {"test": "values", "column": "order", "allowed": ["${WORD}"]},
        {"test": "null", "column": "id", "enabled": False},
    ]
    table = {"source": to_file(GOOD, "t"), "timestamp": "day", "schedule": "daily", "monitors": monitors, "profile": {}}
    original = load(t=table)
    text, notes = original.to_odcs()
    jsonschema.validate(yaml.safe_load(text), STANDARD)
    assert "open-sesame" not in text and len(notes) == 5 and "not enabled" in notes[3] and "profile" in notes[4]
    Path("t.yaml").write_text(text)
    again = load(t={"source": "t.parquet", "contract": "t.yaml"})
    kept = [it.model_copy(update={"name": None}) for it in again.tables["t"][-3:]]
    assert [it.model_dump() for it in kept] == [it.model_dump() for it in original.tables["t"][:3]]


def test_an_exported_comparison_keeps_its_key():
    other = {"source": to_file({"id": [1, 2], "x": [2, 1]}, "other")}
    table = {"source": to_file({"id": [1, 2], "x": [1, 2]}, "t")}
    text, _ = load(t=table | {"key": "id", "monitors": [{"test": "compare", "to": "other"}]}, other=other).to_odcs("t")
    Path("t.yaml").write_text(text)
    results = load(t=table | {"contract": "t.yaml"}, other=other).run()
    assert [(result.metric, result.value) for result in results if result.status == "failed"] == [("changed", 2)]


def test_a_sql_rule_speaks_of_its_value_and_not_of_one_failing_row(cli):
    table = {"source": to_file({"x": [1, 2, 3]}, "t")}
    text, _ = load(t=table | {"monitors": [{"test": "rule", "sql": "x > 5"}]}).to_odcs()
    Path("t.yaml").write_text(text)
    [result] = [it for it in load(t=table | {"contract": "t.yaml"}).run() if it.status == "failed"]
    assert result.message == "the query's value is outside its bounds"
    assert "incidents rows 1 -o FILE" in cli("incidents", "explain", "1").stderr
    cli("incidents", "rows", "1", "-o", "value.csv")
    assert Path("value.csv").read_text().split() == ["measured", "3"]


def test_rules_of_one_name_are_numbered():
    project = load(t=small(quality=[{"metric": "rowCount", "mustBe": 1}] * 3))
    assert [it.title for it in project.tables["t"]] == [f"contract:rowCount{end}" for end in ("", ":2", ":3")]
