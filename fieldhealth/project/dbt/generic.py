"""The generic tests of dbt, dbt-utils and dbt-expectations that are translated from their arguments alone.

Each function takes the arguments of its macro under the same names, so any other argument raises `TypeError`.
Columns, values and conditions are pieces of SQL, as they are in the macros.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fieldhealth.core.value_classes import value_class
from fieldhealth.project.translating import Untranslatable, quote_name

_COLUMN = re.compile(r'(?!(?i:true|false|null)$)([^\W\d]\w*)|"([^".]+)"|`([^`.]+)`')
# In a list of these words, no database would take one for a number, a date, a UUID or a Boolean.
_WORD = re.compile(r"(?!(?i:t|f|true|false|y|n|yes|no|on|off|[0-9a-f-]{32,})$)[^\W\d][\w -]*")
_UNITS = {"minute": "m", "hour": "h", "day": "d", "week": "w"}


@value_class
class Relation:
    """A table of the project, or those of its rows that pass a filter."""

    key: str
    dialect: str | None
    where: str | None = None

    def filtered(self, condition: str | None) -> "Relation":
        if not (condition and self.where):
            return replace(self, where=condition or self.where)
        return replace(self, where=f"{enclosed(self.where)} AND {enclosed(condition)}")

    def rows(self) -> str:
        where = f" WHERE {enclosed(self.where)}" if self.where else ""
        return f"(SELECT * FROM {quote_name(self.key, self.dialect)}{where}) AS dbt_subquery"


class Translation(NamedTuple):
    """`query` returns the rows that dbt counts. `monitor` is a plainer test that fails when the query returns any.

    With `counts_alike`, the monitor also counts as many, and so can take dbt's thresholds as its bounds.
    """

    query: str | None
    monitor: dict[str, Any] | None = None
    counts_alike: bool = False


def enclosed(sql: object) -> str:
    """A comment at the end of the SQL must not hide the parenthesis."""
    return f"({sql}\n)" if "--" in str(sql) else f"({sql})"


def column_of(sql: str) -> str | None:
    """The column's name, if the SQL is no more than that."""
    found = _COLUMN.fullmatch(sql.strip())
    return found and (found[1] or found[2] or found[3])


def _on_column(test: str, model: Relation, column: str, **settings: Any) -> dict[str, Any] | None:
    name = column_of(column)
    return {"test": test, "column": name, "where": model.where, **settings} if name else None


def _each_row(model: Relation, holds: str, plainer: dict[str, Any] | None = None) -> Translation:
    """A filter becomes part of the rule, which then shares the table's one pass, and passes if no row is left."""
    rule = f"CASE WHEN {enclosed(model.where)} THEN {enclosed(holds)} END" if model.where else holds
    monitor = plainer if plainer and not model.where else {"test": "rule", "sql": rule}
    return Translation(f"SELECT * FROM {model.rows()} WHERE NOT {enclosed(holds)}", monitor, counts_alike=True)


def _in_range(value: str, low: Any, high: Any, strictly: bool) -> str:
    sides = [(sign, bound) for sign, bound in ((">", low), ("<", high)) if bound is not None]
    if not sides:
        raise Untranslatable("it has neither min_value nor max_value")
    return " AND ".join(f"{value} {sign}{'' if strictly else '='} {bound}" for sign, bound in sides)


def _in_list(column: str, values: Sequence[Any], quote: bool) -> str:
    if not (values and isinstance(values, list)):
        raise Untranslatable("its values are no list")
    literals = (f"'{value}'" if quote else str(value) for value in values)
    return f"{column} IN ({', '.join(literals)})"


def _grouped(model: Relation, by: Sequence[str], value: str, fails: str) -> str:
    groups = f" GROUP BY {', '.join(by)}" if by else ""
    return f"SELECT {', '.join([*by, value])} AS dbt_value FROM {model.rows()}{groups} HAVING {fails}"


def _repeated(model: Relation, columns: Sequence[str], quote: bool = False) -> str:
    if not (columns and isinstance(columns, list)):
        raise Untranslatable("its columns are no list")
    by = [quote_name(column, model.dialect) if quote else column for column in columns]
    return _grouped(model, by, "COUNT(*)", "COUNT(*) > 1")


def not_null(model: Relation, column_name: str, row_condition: str | None = None) -> Translation:
    model = model.filtered(row_condition)
    return _each_row(model, f"{column_name} IS NOT NULL", _on_column("null", model, column_name))


def unique(model: Relation, column_name: str, row_condition: str | None = None) -> Translation:
    model = model.filtered(row_condition)
    query = _repeated(model.filtered(f"{column_name} IS NOT NULL"), [column_name])
    return Translation(query, _on_column("unique", model, column_name))


def _by_distinct_value(model: Relation, column: str, holds: str, plainer: dict[str, Any] | None = None) -> Translation:
    query = f"SELECT DISTINCT {column} FROM {model.rows()} WHERE NOT {enclosed(holds)}"
    return Translation(query, _each_row(model, holds, plainer).monitor)


def accepted_values(model: Relation, column_name: str, values: list[Any], quote: bool = True) -> Translation:
    holds = _in_list(column_name, values, quote)
    are_words = quote and all(isinstance(value, str) and _WORD.fullmatch(value) for value in values)
    plainer = _on_column("values", model, column_name, allowed=values) if are_words else None
    return _by_distinct_value(model, column_name, holds, plainer)


def relationships(
    model: Relation,
    column_name: str,
    to: Relation,
    field: str,
    from_condition: str | None = None,
    to_condition: str | None = None,
) -> Translation:
    model, to, target = model.filtered(from_condition), to.filtered(to_condition), column_of(field)
    query = (
        f"SELECT child.* FROM (SELECT *, {column_name} AS dbt_from FROM {model.rows()}) AS child "
        f"LEFT JOIN (SELECT {field} AS dbt_to FROM {to.rows()}) AS parent ON dbt_from = dbt_to "
        "WHERE dbt_from IS NOT NULL AND dbt_to IS NULL"
    )
    monitor = _on_column("reference", model, column_name, to=f"{to.key}.{target}") if target and not to.where else None
    return Translation(query, monitor, counts_alike=True)


def not_accepted_values(model: Relation, column_name: str, values: list[Any], quote: bool = True) -> Translation:
    return _by_distinct_value(model, column_name, f"NOT {_in_list(column_name, values, quote)}")


def expression_is_true(
    model: Relation, expression: str, column_name: str | None = None, condition: str | None = None
) -> Translation:
    return _each_row(model.filtered(condition), f"{column_name or ''} {expression}".strip())


def accepted_range(
    model: Relation, column_name: str, min_value: Any = None, max_value: Any = None, inclusive: bool = True
) -> Translation:
    return _each_row(model, _in_range(column_name, min_value, max_value, not inclusive))


def not_empty_string(model: Relation, column_name: str, trim_whitespace: bool = True) -> Translation:
    return _each_row(model, f"TRIM({column_name}) <> ''" if trim_whitespace else f"{column_name} <> ''")


def unique_combination(model: Relation, combination_of_columns: list[str], quote_columns: bool = False) -> Translation:
    """Keys with null parts can repeat each other here, whereas the unique test skips them."""
    return Translation(_repeated(model, combination_of_columns, quote_columns))


def at_least_one(model: Relation, column_name: str) -> Translation:
    return Translation(_grouped(model, [], "COUNT(*)", f"COUNT({column_name}) = 0"))


def not_constant(model: Relation, column_name: str, group_by_columns: Sequence[str] = ()) -> Translation:
    return Translation(_grouped(model, group_by_columns, "COUNT(*)", f"COUNT(DISTINCT {column_name}) = 1"))


def not_null_proportion(
    model: Relation, column_name: str, at_least: Any, at_most: Any = 1, group_by_columns: Sequence[str] = ()
) -> Translation:
    present = f"COUNT({column_name})"
    fails = f"{present} < {at_least} * COUNT(*) OR {present} > {at_most} * COUNT(*)"
    return Translation(_grouped(model, group_by_columns, present, fails))


def equal_rowcount(model: Relation, compare_model: Relation) -> Translation:
    """The test's fail_calc adds up the column diff_count."""
    ours, theirs = (f"(SELECT COUNT(*) FROM {relation.rows()})" for relation in (model, compare_model))
    return Translation(f"SELECT * FROM (SELECT ABS({ours} - {theirs}) AS diff_count) AS counts WHERE diff_count > 0")


def recency(model: Relation, field: str, datepart: str, interval: int) -> Translation:
    if datepart not in _UNITS:
        raise Untranslatable(f"it counts in units of {datepart}")
    return Translation(None, _on_column("freshness", model, field, max=f"{interval}{_UNITS[datepart]}"))


def to_be_null(model: Relation, column_name: str, row_condition: str | None = None) -> Translation:
    return _each_row(model.filtered(row_condition), f"{column_name} IS NULL")


def to_be_between(
    template: str,
    model: Relation,
    column_name: str,
    min_value: Any = None,
    max_value: Any = None,
    row_condition: str | None = None,
    strictly: bool = False,
) -> Translation:
    value = template.format(column_name)
    return _each_row(model.filtered(row_condition), _in_range(value, min_value, max_value, strictly))


def lengths_to_equal(model: Relation, column_name: str, value: Any, row_condition: str | None = None) -> Translation:
    return _each_row(model.filtered(row_condition), f"LENGTH({column_name}) = {value}")


def to_be_in_set(
    template: str,
    model: Relation,
    column_name: str,
    value_set: list[Any],
    quote_values: bool = True,
    row_condition: str | None = None,
) -> Translation:
    return _each_row(model.filtered(row_condition), template.format(_in_list(column_name, value_set, quote_values)))


def to_match_regex(
    template: str, model: Relation, column_name: str, regex: str, row_condition: str | None = None
) -> Translation:
    """On PostgreSQL the package takes a null for a value that does not match, and on DuckDB it skips it."""
    searches = {"duckdb": "REGEXP_MATCHES({}, '{}')", "postgres": "COALESCE({} ~ '{}', FALSE)"}
    if model.dialect not in searches:
        raise Untranslatable("its pattern depends on the database")
    matches = searches[model.dialect].format(column_name, regex)
    return _each_row(model.filtered(row_condition), template.format(matches))


def a_greater_than_b(
    model: Relation, column_A: str, column_B: str, or_equal: bool = False, row_condition: str | None = None
) -> Translation:
    return _each_row(model.filtered(row_condition), f"{column_A} {'>=' if or_equal else '>'} {column_B}")


def pair_to_be_equal(model: Relation, column_A: str, column_B: str, row_condition: str | None = None) -> Translation:
    return _each_row(model.filtered(row_condition), f"{column_A} = {column_B}")


def compound_unique(
    model: Relation,
    column_list: list[str],
    quote_columns: bool = False,
    ignore_row_if: str = "all_values_are_missing",
    row_condition: str | None = None,
) -> Translation:
    joiner = " AND " if ignore_row_if == "all_values_are_missing" else " OR "
    names = (quote_name(column, model.dialect) if quote_columns else column for column in column_list)
    kept = f"NOT ({joiner.join(f'{name} IS NULL' for name in names)})"
    return Translation(_repeated(model.filtered(row_condition).filtered(kept), column_list, quote_columns))


def statistic_between(
    test: str,
    function: str,
    model: Relation,
    column_name: str = "*",
    min_value: Any = None,
    max_value: Any = None,
    group_by: Sequence[str] | None = None,
    row_condition: str | None = None,
    strictly: bool = False,
) -> Translation:
    model, value = model.filtered(row_condition), f"{function}({column_name})"
    query = _grouped(model, group_by or (), value, f"NOT ({_in_range(value, min_value, max_value, strictly)})")
    bounds = {key: bound for key, bound in (("min", min_value), ("max", max_value)) if bound is not None}
    if group_by or strictly or not all(type(bound) in (int, float) for bound in bounds.values()):
        return Translation(query)
    if test == "volume":
        return Translation(query, {"test": test, "where": model.where, **bounds})
    return Translation(query, _on_column(test, model, column_name, **bounds))


def row_count_to_equal(model: Relation, value: int, row_condition: str | None = None) -> Translation:
    return statistic_between("volume", "COUNT", model, "*", value, value, row_condition=row_condition)


def column_to_exist(model: Relation, column_name: str) -> Translation:
    return Translation(None, {"test": "schema", "columns": [column_of(column_name) or column_name]})


def columns_to_be(allow_extra: bool, model: Relation, column_list: list[str], transform: str = "upper") -> Translation:
    return Translation(None, {"test": "schema", "columns": column_list, "allow_extra": allow_extra})


TRANSLATORS: dict[str, dict[str, Callable[..., Translation]]] = {
    "dbt": {"not_null": not_null, "unique": unique, "accepted_values": accepted_values, "relationships": relationships},
    "dbt_utils": {
        "accepted_range": accepted_range,
        "at_least_one": at_least_one,
        "equal_rowcount": equal_rowcount,
        "expression_is_true": expression_is_true,
        "not_accepted_values": not_accepted_values,
        "not_constant": not_constant,
        "not_empty_string": not_empty_string,
        "not_null_proportion": not_null_proportion,
        "recency": recency,
        "relationships_where": relationships,
        "unique_combination_of_columns": unique_combination,
    },
    "dbt_expectations": {
        "expect_column_values_to_not_be_null": not_null,
        "expect_column_values_to_be_null": to_be_null,
        "expect_column_values_to_be_unique": unique,
        "expect_column_values_to_be_between": partial(to_be_between, "{}"),
        "expect_column_value_lengths_to_be_between": partial(to_be_between, "LENGTH({})"),
        "expect_column_value_lengths_to_equal": lengths_to_equal,
        "expect_column_values_to_be_in_set": partial(to_be_in_set, "COALESCE({}, FALSE)"),  # A null is in no set.
        "expect_column_values_to_not_be_in_set": partial(to_be_in_set, "NOT {}"),
        "expect_column_values_to_match_regex": partial(to_match_regex, "{}"),
        "expect_column_values_to_not_match_regex": partial(to_match_regex, "NOT {}"),
        "expect_column_pair_values_A_to_be_greater_than_B": a_greater_than_b,
        "expect_column_pair_values_to_be_equal": pair_to_be_equal,
        "expect_compound_columns_to_be_unique": compound_unique,
        "expect_column_min_to_be_between": partial(statistic_between, "min", "MIN"),
        "expect_column_max_to_be_between": partial(statistic_between, "max", "MAX"),
        "expect_column_mean_to_be_between": partial(statistic_between, "average", "AVG"),
        "expect_column_sum_to_be_between": partial(statistic_between, "sum", "SUM"),
        "expect_table_row_count_to_be_between": partial(statistic_between, "volume", "COUNT"),
        "expect_table_row_count_to_equal": row_count_to_equal,
        "expect_column_to_exist": column_to_exist,
        "expect_table_columns_to_contain_set": partial(columns_to_be, True),
        "expect_table_columns_to_match_set": partial(columns_to_be, False),
    },
}
