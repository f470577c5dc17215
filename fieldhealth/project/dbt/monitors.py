"""Turn one dbt test, or one source's freshness, into monitors that reach dbt's verdict."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from pydantic import ValidationError

from fieldhealth.checks import CustomSql
from fieldhealth.core.text import counted
from fieldhealth.project.dbt.generic import TRANSLATORS, Relation, Translation, column_of, enclosed
from fieldhealth.project.dbt.manifest import Config, Freshness, Manifest, Node
from fieldhealth.project.translating import WHOLE_TABLE, Untranslatable, with_project_tables

Settings = dict[str, Any]

_JINJA = re.compile(r"\{[{%]|^\s*(?:env_var|var|ref|source|doc)\s*\(")
# What these give is fixed when dbt compiles, so the compiled SQL would be out of date at the next run.
_FIXED_WHEN_COMPILED = re.compile(r"run_started_at|modules\.datetime|run_query|get_column_values|get_single_value")
# One that is never closed takes the rest of the text, which is then not searched again from each later opening.
_CONFIG_OR_COMMENT = re.compile(r"\{\{-?\s*config\s*\(.*?(?:(\)\s*-?\}\})|\Z)|\{#.*?(?:(#\})|\Z)", re.DOTALL)
_CALL = re.compile(r"\{\{-?\s*((?:ref|source)\s*\([^(){}]*\))\s*-?\}\}")
_THRESHOLD = re.compile(r"\s*(?:(?:!=|<>)\s*0|>\s*(?P<above>\d{1,18})|>=\s*(?P<least>[1-9]\d{0,17}))\s*")
_SECONDS = {"minute": 60, "hour": 3_600, "day": 86_400}


class Translator:
    def __init__(self, manifest: Manifest, keys: Mapping[str, str]) -> None:
        """`keys` has each table's key in the project, by the id of its node."""
        self._manifest, self._keys = manifest, keys
        self._by_path: dict[tuple[str, ...], str] = {}
        for unique_id, key in keys.items():
            path = tuple(part.lower() for part in manifest.nodes[unique_id].path if part)
            self._by_path |= {path: key, path[1:]: self._by_path.get(path[1:], key)}
        # A project overrides the test unique, say, with a macro named default__test_unique or duckdb__test_unique.
        own = (name for package, name in manifest.macros if package not in (*TRANSLATORS, f"dbt_{manifest.adapter}"))
        self._overridden = {name.rpartition("__")[2] for name in own if "__" in name or name == "get_where_subquery"}

    def tested(self, test: Node) -> Node | None:
        """The node that a generic test is written on. The manifest names it only if it is no source."""
        if test.attached_node or not test.test_metadata:
            return self._manifest.nodes.get(test.attached_node or "")
        call = re.search(r"(?:ref|source)\([^()]*\)", str(test.test_metadata.kwargs.get("model")))
        return self._manifest.named_by(call[0], test) if call else None

    def test(self, test: Node) -> tuple[list[Settings], set[str]]:
        """Return the test's monitors, whose `name` is an ending for the test's, and the tables that its SQL reads."""
        reads: set[str] = set()
        try:
            return list(_judged(self._from_arguments(test), test.config)), reads
        except Untranslatable as reason:
            sql = self._compiled(test, str(reason))
        query = with_project_tables(sql, self._manifest.dialect, partial(self._key, reads))
        return list(_judged(Translation(query), test.config)), reads

    def freshness(self, source: Node) -> Iterator[Settings]:
        """dbt takes a timestamp without a zone for UTC, and an empty source for a stale one."""
        try:
            limits = Freshness.model_validate(source.freshness or {})
        except ValidationError:
            raise Untranslatable("its limits cannot be read") from None
        ages = {"critical": limits.error_after, "warning": limits.warn_after}
        given = [(level, age.count, age.period) for level, age in ages.items() if age and age.count and age.period]
        for position, (level, count, period) in enumerate(given):
            settings = {"name": ":warn" * position, "level": level, "timezone": "UTC", "allow_empty": False}
            if not source.loaded_at_query and (column := column_of(source.loaded_at_field or "")):
                measure = {"test": "freshness", "column": column, "where": limits.filter, "max": f"{count}{period[0]}"}
            else:
                cutoff = f"CURRENT_TIMESTAMP - INTERVAL '{count * _SECONDS[period]} second'"
                newest = f"SELECT {enclosed(self._newest(source, limits.filter))} AS dbt_newest"
                measure = CustomSql.of_value(newest, f"dbt_newest IS NULL OR dbt_newest < {cutoff}")
                measure["dimension"] = "timeliness"
                measure["description"] = f"The source's newest row may be {counted(count, period)} old."
            yield WHOLE_TABLE | measure | settings

    def _newest(self, source: Node, condition: str | None) -> str:
        if source.loaded_at_query:
            sql = re.sub(r"\{\{\s*this\s*\}\}", lambda this: source.relation_name or "", source.loaded_at_query)
            if _JINJA.search(sql):
                raise Untranslatable("its loaded_at_query holds Jinja")
            return with_project_tables(sql, self._manifest.dialect, partial(self._key, set()))
        if not source.loaded_at_field:
            raise Untranslatable("it has no loaded_at_field")
        rows = Relation(self._keys[source.unique_id], self._manifest.dialect, condition).rows()
        return f"SELECT MAX({source.loaded_at_field}) FROM {rows}"

    def _key(self, reads: set[str], path: tuple[str, ...]) -> str | None:
        if key := self._by_path.get(path):
            reads.add(key)
        return key

    def _relation(self, node: Node | None, where: str | None = None) -> Relation:
        if not (node and node.unique_id in self._keys):
            raise Untranslatable(f"it reads {node.name if node else 'something'}, which is no table of the database")
        return Relation(self._keys[node.unique_id], self._manifest.dialect, where)

    def _from_arguments(self, test: Node) -> Translation:
        if not (generic := test.test_metadata):
            raise Untranslatable("its SQL holds Jinja")
        macro = f"test_{generic.name}"
        package = next((it.split(".")[1] for it in test.depends_on.macros if it.endswith(f".{macro}")), "")
        if not (translate := TRANSLATORS.get(package, {}).get(generic.name)):
            raise Untranslatable(f"{generic.name} is known only by its SQL")
        if macro in self._overridden or (test.config.where and "get_where_subquery" in self._overridden):
            raise Untranslatable("the dbt project overrides one of its macros")
        arguments = {key: value for key, value in generic.kwargs.items() if key != "model" and value is not None}
        for key in arguments.keys() & {"to", "compare_model"}:
            arguments[key] = self._relation(self._manifest.named_by(str(arguments[key]).strip("{} "), test))
        if any(_JINJA.search(str(value)) for value in (*arguments.values(), test.config.where)):
            raise Untranslatable("its arguments hold Jinja")
        if not (_counts_rows(test.config) or generic.name == "equal_rowcount"):
            raise Untranslatable("its fail_calc may name any column of the test's own SQL")
        try:
            return translate(self._relation(self.tested(test), test.config.where), **arguments)
        except (TypeError, AttributeError):
            raise Untranslatable(f"{generic.name} with these arguments is known only by its SQL") from None

    def _compiled(self, test: Node, reason: str) -> str:
        """Most dbt commands leave the tests uncompiled, so a singular test that only calls ref is filled in here."""

        def relation(call: re.Match[str]) -> str:
            node = self._manifest.named_by(call[1], test)
            return node.relation_name if node and node.is_table and node.relation_name else call[0]

        written = str(test.test_metadata.kwargs) if test.test_metadata else test.raw_code
        if found := _FIXED_WHEN_COMPILED.search(written + str(test.config.where)):
            raise Untranslatable(f"it uses {found[0]}, whose value is fixed when dbt compiles")
        filled = _CALL.sub(relation, _CONFIG_OR_COMMENT.sub(lambda it: "" if it.lastindex else it[0], test.raw_code))
        if filled.strip() and not (test.test_metadata or _JINJA.search(filled)):
            return filled
        if not test.compiled_code:
            raise Untranslatable(f"{reason}, and the manifest has no compiled SQL for it; dbt compile adds that")
        return test.compiled_code


def _judged(translation: Translation, config: Config) -> Iterator[Settings]:
    """A test that can fail gets a critical monitor, and one that can warn short of failing gets a warning one."""
    conditions = {"critical": config.error_if} if config.severity.lower() == "error" else {}
    error_limit, warn_limit = _most_allowed(config.error_if), _most_allowed(config.warn_if)
    warns_no_sooner = error_limit is not None and warn_limit is not None and warn_limit >= error_limit
    if not (conditions and (warns_no_sooner or config.warn_if == config.error_if)):
        conditions["warning"] = config.warn_if
    for position, (level, condition) in enumerate(conditions.items()):
        yield WHOLE_TABLE | _failing_if(condition, translation, config) | {"name": ":warn" * position, "level": level}


def _most_allowed(condition: str) -> int | None:
    """The most failures that leave a condition such as ">10" false, if it is one of that kind."""
    if not (found := _THRESHOLD.fullmatch(condition)):
        return None
    return int(found["least"]) - 1 if found["least"] else int(found["above"] or 0)


def _counts_rows(config: Config) -> bool:
    return "".join(config.fail_calc.lower().split()) == "count(*)"


def _failing_if(condition: str, translation: Translation, config: Config) -> Settings:
    query, monitor, counts_alike = translation
    most = _most_allowed(condition)
    if _counts_rows(config) and most is not None and (config.limit is None or config.limit > most):
        if monitor and (most == 0 or counts_alike):
            return monitor | ({"max": most} if most else {})
        if query:
            return {"test": "custom_sql", "sql": query, "max": most}
    if not query:
        raise Untranslatable("its settings need the test's own SQL")
    rows = query if config.limit is None else f"{query}\nLIMIT {config.limit}"
    failures = f"SELECT {config.fail_calc} AS dbt_failures FROM {enclosed(rows)} AS dbt_test"
    return CustomSql.of_value(failures, f"dbt_failures {condition}")
