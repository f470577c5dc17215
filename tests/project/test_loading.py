from decimal import Decimal
from pathlib import Path

import jsonschema
import pytest

import fieldhealth as fh
from fieldhealth.project import document, json_schema


@pytest.fixture
def load(write):
    def load(text, **options):
        write("fieldhealth.yaml", text)
        return fh.Project.load(**options)

    return load


@pytest.fixture
def faults(load):
    def faults(text, **options):
        with pytest.raises(fh.ConfigError) as caught:
            load(text, **options)
        return str(caught.value).splitlines()

    return faults


def one(monitor, table=""):
    return f"tables:\n  t:\n    source: t.csv\n    {table}\n    monitors:\n      - {monitor}\n"


def test_all_faults_come_at_once_each_with_line_code_and_hint(faults):
    found = faults("""
        timezone: Europe/Berln
        tables:
          t:
            source: t.csv
            shedule: daily
            monitors:
              - {test: nul, column: a}
              - test: null
                column: a
                max: 0.05
              - {test: unique, column: a, column: b}
              - {test: uuid, column: a}
              - {test: UUID, column: a}
          u: {source: u.csv, monitors: []}
        """)
    assert found == [
        'fieldhealth.yaml:1: FH-CFG-006 unknown time zone "Europe/Berln". Did you mean "Europe/Berlin"?',
        'fieldhealth.yaml:5: FH-CFG-004 unknown key "shedule". Did you mean "schedule"?',
        'fieldhealth.yaml:7: FH-CFG-007 unknown test "nul". Did you mean "null"?',
        "fieldhealth.yaml:10: FH-CFG-008 0.05 is neither a count of rows nor a percentage."
        " Write 5% for a percentage, or a whole number for a count.",
        'fieldhealth.yaml:11: FH-CFG-003 the key "column" comes twice. Keep one.',
        'fieldhealth.yaml:13: FH-CFG-003 two monitors have the name "uuid:a".'
        " Give one of them a name of its own with name:.",
        "fieldhealth.yaml:14: FH-CFG-014 the table u has no monitors."
        " Add one under monitors:, such as - {test: null, column: id}.",
    ]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "1: FH-CFG-014"),
        ("- a", "1: FH-CFG-006"),
        ("tables:\n\tt: 1", "2: FH-CFG-002"),
        ("tables: {t: 3}", "t must be a mapping"),
        ("tables: {t: {monitors: [{test: null, column: a}]}}", "source is missing"),
        ("tables: {}\n---\ntables: {}", "3: FH-CFG-002 a second document"),
        ("tables: !!python/object:os.system {}", "the tag"),
        ("tables: {t: {source: *.csv}}", "FH-CFG-002"),
        ("include: nope.yaml", "no file nope.yaml"),
        (one("null"), "6: FH-CFG-005 a monitor needs a test"),
        (one("{test: null, column: }"), "6: FH-CFG-006 column cannot be an empty value"),
        (one("{test: null, column: a, level: high}"), "'info', 'warning' or 'critical'"),
        (one("{test: null, column: a, groups: [x]}"), "groups needs group_by"),
        (one("{test: null, column: a, group_by: [b, c], groups: [x]}"), "groups does not fit"),
        (one("{test: null, column: a}", "lookback: 7d"), "4: FH-CFG-010 lookback has no effect"),
        (one("{test: null, column: a, delay: 1h}"), "6: FH-CFG-010 delay has no effect"),
        (one("{test: null, column: a}", "lookback: 7"), "is no duration"),
        (one("{test: null, column: a}", "schedule: nightly"), "is no schedule"),
        (one("{test: null, column: a}", "schedule: {every: 2h}"), "'1h', '3h'"),
        (one("{test: null, column: a}", "schedule: {every: 1d, at: 25:00}"), "no time of day"),
        (one("{test: null, column: a}", "schedule: {every: 1d, on: monday}"), "does not fit"),
        (one("{test: cardinality, column: a}", "schedule: {evry: 1d, every: 1d}"), 'Did you mean "every"'),
        pytest.param("a: " + "[" * 100 + "]" * 100, "32 deep", id="deep"),
        pytest.param("#" * 5_000_001, "5,000,000 bytes", id="large"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 10}]\n" for n in range(1, 12)),
            "1,000,000 values",
            id="aliases",
        ),
        pytest.param(f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 100}]", "1,000,000 values", id="aliases of long text"),
        pytest.param(one("{test: volume, min: 1}", f"? {'ab' * 10**6}\n    : 1"), "unknown key", id="long key"),
        (one("{test: volume, min: 1}", 'contract: "a\\0"'), "has a null character"),
        ('include: ["checks\\0/*"]', "has a null character"),
        ('store: "stores\\01.db"', "has a null character"),
        ("activity: {delta: t, views: [{name: v, sql_path: ~no-such-user/a}]}", "FH-CFG-001 cannot read"),
    ],
)
def test_one_fault_is_one_line(faults, text, says):
    [found] = faults(text)
    assert says in found


def test_the_file_is_yaml_1_2(load):
    monitor = "{test: null, column: no, name: 1.10, group_by: on, groups: [off, 007, 7, null, 'null', 2026-03-01]}"
    [found] = load(one(monitor, "schedule: {every: 1w, at: 06:00, on: Monday}")).tables["t"]
    assert (found.test, found.column, found.name, found.schedule.at) == ("null", "no", "1.10", "06:00")
    assert found.groups == ["off", "007", 7, None, "null", "2026-03-01"]


def test_a_bound_keeps_its_digits(load):
    [found] = load(one("{test: Max, column: a, min: 1e-3, max: 12345678901234567.89}")).tables["t"]
    assert (found.min, found.max) == (0.001, Decimal("12345678901234567.89"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding):
    Path("fieldhealth.yaml").write_bytes(one("{test: null, column: größe}").replace("\n", "\r\n").encode(encoding))
    assert fh.Project.load().tables["t"][0].column == "größe"


def test_defaults_anchors_and_none(load):
    first, second = load("""
        timezone: Asia/Tokyo
        tables:
          t:
            source: t.csv
            level: critical
            where: a > 1
            group_by: g
            monitors:
              - &base {test: null, column: a, max: 1%}
              - {<<: *base, column: b, where: none, group_by: none, level: none, timezone: UTC}
        """).tables["t"]
    assert (first.title, first.level, first.where, first.timezone) == ("null:a:by:g", "critical", "a > 1", "Asia/Tokyo")
    assert (second.title, second.level, second.where, second.timezone, second.max) == (
        "null:b",
        "warning",
        None,
        "UTC",
        "1%",
    )


def test_paths_start_at_the_file_that_holds_them(write):
    write("project/fieldhealth.yaml", "include: [checks/*.yaml]\nstore: state/health.db")
    write("project/checks/t.yaml", one("{test: null, column: b}"))
    write("project/checks/t.csv", "a\n1\n")
    [result] = fh.Project.load("project/fieldhealth.yaml").run()
    assert result.message.startswith('project/checks/t.yaml:6: FH-CFG-012 no column "b" in t.')
    assert Path("project/state/health.db").exists()


def test_a_table_stands_in_one_file(write, faults):
    write("more.yaml", one("{test: null, column: a}"))
    [found] = faults("include: more.yaml\n" + one("{test: null, column: b}"))
    assert found.startswith("more.yaml:2: FH-CFG-003 the table t is already at fieldhealth.yaml:3")


def test_substitutions_come_from_the_env_file_then_the_environment(load, write, monkeypatch):
    monkeypatch.setenv("LIMIT", "1%")
    monkeypatch.setenv("NAME", "a}, {test: unique")
    write("substitutions/prod.yaml", "LIMIT: 5%")
    text = one("{test: null, column: '${NAME}', max: '${LIMIT}', description: '$${KEPT}'}")
    [found] = load(text).tables["t"]
    assert (found.column, found.max, found.description) == ("a}, {test: unique", "1%", "${KEPT}")
    project = load(text, env="prod")
    assert (project.tables["t"][0].max, project.store.path.name) == ("5%", "prod.db")
    with pytest.raises(fh.ConfigError, match='Did you mean "prod"'):
        load(text, env="prdo")


def test_an_unresolved_source_is_an_error_only_for_its_own_table(load, write):
    write("t.csv", "a\n1\n")
    project = load(
        one("{test: null, column: a}") + "  u: {source: '${UNSET}/u.csv', monitors: [{test: null, column: a}]}"
    )
    assert project.run("t").ok
    assert project.validate(offline=True) == []
    assert "fieldhealth.yaml:7: FH-CFG-011 ${UNSET} has no value" in project.run().results[1].message


@pytest.mark.parametrize("setting", ["source: '${SECRET}/t.csv'", "source: t.csv, where: '${SECRET} > 1'"])
def test_a_substituted_value_reaches_no_message_and_no_store(load, write, monkeypatch, setting):
    monkeypatch.setenv("SECRET", "hunter2_hunter2")
    write("t.csv", "a\n1\n")
    project = load(f"tables: {{t: {{{setting}, monitors: [{{test: null, column: a}}]}}}}")
    said = project.run().to_json() + str(project.validate()[0])
    assert "${SECRET}" in said
    assert "hunter2" not in said + project.store.path.read_text("latin-1")


def test_validate_checks_columns_types_and_sql_and_stores_nothing(table):
    monitors = [
        {"test": "null", "column": "y"},
        {"test": "email", "column": "x"},
        {"test": "null", "column": "x", "where": "x >"},
    ]
    table.define(*monitors, {"test": "unique", "column": "x"}).fill(x=[1, 1])
    project = fh.Project.load()
    assert [problem.code for problem in project.validate()] == ["FH-CFG-012", "FH-CFG-013", "FH-SQL-001"]
    assert [problem.code for problem in project.validate(offline=True)] == ["FH-SQL-001"]
    assert not Path(".fieldhealth").exists()


@pytest.mark.parametrize(
    ("monitor", "valid"),
    [
        ("{test: null, column: a, max: 5%, timestamp: none, group_by: [a, b]}", True),
        ("{test: Average, column: a, min: '${LOW}', schedule: daily, timestamp: {sql: b}}", True),
        ("{test: null, colum: a}", False),
        ("{test: regex, column: a}", False),
        ("{test: nope, column: a}", False),
        ("{test: null, column: a, pattern: b}", False),
    ],
)
def test_the_json_schema(write, monitor, valid):
    write("f.yaml", one(monitor))
    jsonschema.Draft202012Validator.check_schema(json_schema())
    assert jsonschema.Draft202012Validator(json_schema()).is_valid(document.read(Path("f.yaml"), "f").value) == valid


def test_a_fault_in_one_key_hides_no_other_fault_of_the_monitor(faults):
    monitors = ["{test: regex, column: a, pattern: '(?=a)', max: 0.5}", "{test: average, column: a, levl: info}"]
    monitors += ["{test: cardinality, column: a, level: high}", "{test: min, column: a, min: '${UNSET}'}"]
    found = faults(one("\n      - ".join(monitors)))
    assert [line.split()[1][-3:] for line in found] == ["008", "009", "004", "008", "006", "010", "011"]


def test_validate_lists_faults_of_the_file_and_of_columns_together_at_their_lines(load, write):
    write("t.csv", "a\n1\n")
    text = """
        tables:
          t:
            source: t.csv
            timestamp: nope
            monitors:
              - {test: null, column: a}
              - {test: unique, column: a}
              - test: email
                column: b
              - {test: nul}
        """
    project = load(text, strict=False)
    assert [(each.place[-2:], each.code[-3:]) for each in project.validate()] == [
        (":4", "012"),
        (":9", "012"),
        ("10", "007"),
    ]
    with pytest.raises(fh.ConfigError, match="unknown test"):
        project.run()


def test_one_value_stands_for_a_list_of_one(load):
    [found] = load(one("{test: unique, columns: id, group_by: region, groups: us}")).tables["t"]
    assert (found.title, found.listed_groups) == ("unique:id:by:region", [("us",)])


def test_none_gives_a_monitor_the_projects_zone(load):
    project = load("timezone: Asia/Tokyo\n" + one("{test: null, column: a, timezone: none}", "timezone: UTC"))
    assert project.tables["t"][0].timezone == "Asia/Tokyo"


def test_environments_keep_apart_when_the_default_store_is_spelled_out(load):
    assert (
        load("store: .fieldhealth/store.db\n" + one("{test: null, column: a}"), env="dev").store.path.name == "dev.db"
    )


def test_a_word_of_a_substituted_filter_is_hidden_too(load, write, monkeypatch):
    monkeypatch.setenv("FILTER", "a = 'hunter2_hunter2'")
    write("t.csv", "a\n1\n")
    [result] = load(one("{test: null, column: a, where: '${FILTER}'}")).run()
    assert (result.status, "hunter2" in result.message) == ("error", False)
