"""The tests. Each class is its YAML schema and its Python interface; it names metrics and never sees data."""

from fieldhealth.checks.base import Measure, Monitor
from fieldhealth.checks.cardinality import Cardinality
from fieldhealth.checks.compare import Compare
from fieldhealth.checks.counting import CustomSql, Email, Null, Reference, Regex, Rule, Unique, Uuid, Values
from fieldhealth.checks.custom import CustomMetric
from fieldhealth.checks.options import Level, Options, Sql, rank
from fieldhealth.checks.profile_tests import Drift, Metric, ProfileTest, link_profile_tests
from fieldhealth.checks.profiles import Profile
from fieldhealth.checks.ranges import Average, Max, Min, StringLength, Sum, Volume
from fieldhealth.checks.registry import TESTS, register_check
from fieldhealth.checks.tables import Freshness, Schema
from fieldhealth.checks.watch import Watch

for _test in (
    Watch,
    *(Null, Unique, Email, Uuid, Regex, Values, Reference, Rule, CustomSql, Compare),
    *(Average, Sum, Min, Max, StringLength, Cardinality, Volume, Freshness, Schema, Drift, Metric),
):
    register_check(_test)
