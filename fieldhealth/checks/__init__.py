"""The tests. Each class is its YAML schema and its Python interface; it names metrics and never sees data."""

from fieldhealth.checks.base import Measure, Monitor
from fieldhealth.checks.cardinality import Cardinality
from fieldhealth.checks.counting import Email, Null, Regex, Unique, Uuid
from fieldhealth.checks.options import Level, Options, Sql, rank
from fieldhealth.checks.ranges import Average, Max, Min, StringLength, Volume

TESTS: dict[str, type[Monitor]] = {
    test.model_fields["test"].default: test
    for test in (Null, Unique, Email, Uuid, Regex, Average, Min, Max, StringLength, Cardinality, Volume)
}
