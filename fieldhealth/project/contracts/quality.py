"""Monitors for a contract's quality rules: metrics of the standard's library, SQL, and fieldhealth's own tests."""

import math
import re
from decimal import Decimal

from fieldhealth.checks import CustomSql
from fieldhealth.core.text import quoted
from fieldhealth.project.contracts.reading import Part, as_number
from fieldhealth.project.contracts.subject import Settings, Subject
from fieldhealth.project.translating import Untranslatable, cast, first_paragraph, quote_name, with_project_tables

ENGINE = "fieldhealth"
LEVELS = {"info": "info", "warning": "warning", "warn": "warning", "error": "critical", "critical": "critical"}
_DIMENSIONS = {"conformity": "validity", "coverage": "completeness"}
_DIMENSIONS |= {name: name for name in ("accuracy", "completeness", "consistency", "timeliness", "uniqueness")}
_RULES_OF_3_0 = {"duplicateCount": "duplicateValues", "validValues": "invalidValues", "nullCheck": "nullValues"}
_SIGNS = {
    "mustBe": "=",
    "mustNotBe": "<>",
    "mustBeGreaterThan": ">",
    "mustBeGreaterOrEqualTo": ">=",
    "mustBeLessThan": "<",
    "mustBeLessOrEqualTo": "<=",
}
# Bounds are inclusive, so "less than 1%" becomes "at most this much less". No two shares of real rows are so close.
_SMALLEST_PERCENT = Decimal("1e-12")
_PLACEHOLDER = re.compile(r"""(["`]?)\$?\{(object|table|property|column)\}\1""")


def add_quality(subject: Subject, owner: Part, column: str | None) -> None:
    """`column` is None for the rules of the object as a whole."""
    for rule in owner.parts("quality"):
        kind = str(rule.value.get("metric") or rule.value.get("rule") or rule.value.get("type") or "text")
        given = rule.value.get("id") or rule.value.get("name")
        name = str(given or (f"{kind}:{column}" if column else kind))
        with rule.clause("type", f"the rule {name}"):
            if kind == "custom":
                subject.add(rule, "type", name, _own_test(rule), as_written=True)
            else:
                settings = _query(subject, rule, column) if kind == "sql" else _metric(subject, rule, column, kind)
                subject.add(rule, "type", name, settings | _options(rule))


def _options(rule: Part) -> Settings:
    options = {
        "level": LEVELS.get(rule.text("severity").lower()),
        "dimension": _DIMENSIONS.get(rule.text("dimension")),
        "description": first_paragraph(rule.text("description")),
        "tags": rule.value.get("tags"),
    }
    if rule.value.get("schedule"):
        rule.note("schedule", "a rule's own schedule", "the rule runs on its table's")
    return {key: value for key, value in options.items() if value}


def _own_test(rule: Part) -> Settings:
    if rule.text("engine").lower() != ENGINE:
        raise Untranslatable(f"it is for the engine {quoted(rule.text('engine'))}")
    return rule.part("implementation").value


def _comparisons(rule: Part) -> list[tuple[str, Decimal]]:
    """The conditions that the rule's number must meet, apart from mustNotBeBetween."""
    found = [(sign, rule.number(key)) for key, sign in _SIGNS.items() if key in rule.value]
    if "mustBeBetween" in rule.value:  # The standard defines it as greater than the first and less than the second.
        found += zip("><", _pair(rule, "mustBeBetween"), strict=True)
    return found


def _pair(rule: Part, key: str) -> list[Decimal]:
    if len(values := rule.values(key)) != 2:
        raise Untranslatable(f"{key} must be two numbers")
    return [as_number(value, key) for value in values]


def _metric(subject: Subject, rule: Part, column: str | None, written: str) -> Settings:
    metric, arguments = _RULES_OF_3_0.get(written, written), rule.part("arguments")
    if metric == "text":
        raise Untranslatable("it is text for people")
    if metric == "rowCount":
        if rule.text("unit") == "percent":
            raise Untranslatable("a row count has no percentage")
        return {"test": "volume", **_bounds(rule)}
    if metric == "duplicateValues" and not column:
        if "properties" not in arguments.value:
            raise Untranslatable("it names no properties")
        test = {"test": "unique", "columns": [subject.column(str(name)) for name in arguments.values("properties")]}
    elif metric not in ("nullValues", "missingValues", "invalidValues", "duplicateValues"):
        raise Untranslatable(f"{quoted(written)} is no metric of the standard")
    elif not column:
        raise Untranslatable("it must stand on a property")
    elif metric == "invalidValues":
        test = _invalid_values(rule if written == "validValues" else arguments, column)
    elif metric == "missingValues" and "missingValues" in arguments.value:
        test = {"test": "rule", "sql": _not_missing(subject, column, arguments.values("missingValues"))}
    else:
        test = {"test": "unique" if metric == "duplicateValues" else "null", "column": column}
    takes_no_operator = written in ("validValues", "nullCheck") and not _comparisons(rule)
    return test if takes_no_operator else test | _bounds(rule)


def _invalid_values(arguments: Part, column: str) -> Settings:
    if ("validValues" in arguments.value) == ("pattern" in arguments.value):
        raise Untranslatable("it needs either validValues or pattern")
    if "pattern" in arguments.value:
        return {"test": "regex", "column": column, "pattern": arguments.text("pattern"), "match": "anywhere"}
    return {"test": "values", "column": column, "allowed": arguments.values("validValues")}


def _not_missing(subject: Subject, column: str, missing: list[object]) -> str:
    name = subject.quoted(column)
    conditions = [f"{name} IS NOT NULL"] if None in missing else []
    as_text = cast(name, "TEXT", subject.dialect)
    for value in missing:
        if isinstance(value, str):
            conditions.append(f"{as_text} <> {_text_literal(value, subject.dialect)}")
        elif value is not None:
            conditions.append(f"{name} <> {value}")
    return " AND ".join(conditions)


def _text_literal(text: str, dialect: str | None) -> str:
    from sqlglot import exp

    return exp.Literal.string(text).sql(dialect)


def _bounds(rule: Part) -> Settings:
    unit, comparisons = rule.text("unit") or "rows", _comparisons(rule)
    if unit not in ("rows", "percent"):
        raise Untranslatable(f"its unit is {quoted(unit)}, and not rows or percent")
    comparisons = [(">", limit) if sign == "<>" and not limit else (sign, limit) for sign, limit in comparisons]
    if "mustNotBeBetween" in rule.value or any(sign == "<>" for sign, _ in comparisons):
        raise Untranslatable("a metric can only be held to one range")
    if not comparisons:
        raise Untranslatable("it has no operator, such as mustBe")
    step = _SMALLEST_PERCENT if unit == "percent" else Decimal(1)
    lower, upper = [], []  # In whole steps.
    for sign, limit in comparisons:
        if sign in ("=", ">", ">="):
            lower.append(math.floor(limit / step) + 1 if sign == ">" else math.ceil(limit / step))
        if sign in ("=", "<", "<="):
            upper.append(math.ceil(limit / step) - 1 if sign == "<" else math.floor(limit / step))
    bounds = {"min": max([0, *lower]) if lower else None, "max": min(upper, default=None)}
    ending = "%" if unit == "percent" else ""
    return {key: f"{steps * step:f}{ending}" for key, steps in bounds.items() if steps is not None}


def _query(subject: Subject, rule: Part, column: str | None) -> Settings:
    """The monitor's query returns the value if it is null or breaks a condition."""

    def filled(placeholder: re.Match[str]) -> str:
        if placeholder[2] in ("object", "table"):
            return quote_name(subject.key, subject.dialect)
        if not column:
            raise Untranslatable(f"it names {placeholder[0]}, but stands on no property")
        return subject.quoted(column)

    if isinstance(wanted := rule.value.get("mustBe"), bool):
        conditions = ["measured" if wanted else "NOT measured"]
    else:
        conditions = [f"measured {sign} {limit:f}" for sign, limit in _comparisons(rule)]
    if "mustNotBeBetween" in rule.value:
        conditions.append("(measured <= {:f} OR measured >= {:f})".format(*_pair(rule, "mustNotBeBetween")))
    if not conditions:
        raise Untranslatable("it has no operator, such as mustBe")
    query = _PLACEHOLDER.sub(filled, rule.text("query"))
    query = with_project_tables(query, subject.dialect, lambda path: subject.table_called(path[-1]))
    fails = f"measured IS NULL OR NOT ({' AND '.join(conditions)})"
    return CustomSql.of_value(f"SELECT ({query}\n) AS measured", fails)
