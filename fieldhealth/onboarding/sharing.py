"""Shorten the suggestions: say once what holds for nearly all tables, and join columns that get the same test."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from fieldhealth.core.text import fold_name, to_json
from fieldhealth.onboarding.monitors import Draft, Suggestion
from fieldhealth.sources.table_listing import has_wildcard

MIN_TABLES = 3
MIN_AGREEMENT = 0.9  # The share of the tables with a column that must get the same test of it.


def split_shared(drafts: Mapping[str, Draft]) -> tuple[list[Suggestion], dict[str, list[Suggestion]]]:
    """Return the monitors for all tables, and each table's own. Those switch off a shared one that it cannot pass."""
    own = {name: draft.suggestions for name, draft in drafts.items()}
    tables_with: dict[str | None, list[str]] = defaultdict(list)
    alike: dict[str, list[Suggestion]] = defaultdict(list)
    for name, draft in drafts.items():
        columns = draft.column_names if draft.rows else ()  # An empty table passes any test of a column.
        for column in {None, *map(fold_name, columns)}:
            tables_with[column].append(name)
        for suggestion in filter(_can_be_shared, own[name]):
            alike[_signature(suggestion)].append(suggestion)
    shared = []
    for signature, members in alike.items():
        test, column = _subject(members[0])
        if len(members) < max(MIN_TABLES, MIN_AGREEMENT * len(tables_with[column])):
            continue
        # A table without a timestamp needs no `timestamp: none`, but the shared monitor does if any table needs it.
        shared.append(common := max(members, key=lambda it: "timestamp" in it.settings))
        for name in tables_with[column]:
            if not any(_subject(it) == (test, column) for it in own[name]):
                own[name].append(Suggestion(common.settings | {"enabled": False}))
            own[name] = [it for it in own[name] if it.remark or _signature(it) != signature]
    return list(_joined(shared, fewest=1)), {name: list(_joined(members, fewest=2)) for name, members in own.items()}


def _joined(suggestions: Sequence[Suggestion], fewest: int) -> Iterator[Suggestion]:
    """Write `each` where at least so many monitors differ only in their column."""
    groups: dict[object, list[Suggestion]] = defaultdict(list)
    for at, suggestion in enumerate(suggestions):
        can_join = _can_be_shared(suggestion) and "column" in suggestion.settings
        groups[to_json(suggestion.settings | {"column": None}) if can_join else at].append(suggestion)
    for key, (first, *others) in groups.items():
        if isinstance(key, int) or len(others) + 1 < fewest:
            yield first
            continue
        columns = [it.settings["column"] for it in (first, *others)]
        rest = {key: value for key, value in first.settings.items() if key != "column"}
        yield Suggestion({"test": rest["test"], "each": columns if others else columns[0]} | rest)


def _can_be_shared(suggestion: Suggestion) -> bool:
    settings = suggestion.settings
    return not (suggestion.remark or "columns" in settings or has_wildcard(settings.get("column", "")))


def _subject(suggestion: Suggestion) -> tuple[str, str | None]:
    column = suggestion.settings.get("column") or ",".join(suggestion.settings.get("columns", ()))
    return suggestion.settings["test"], fold_name(column) or None


def _signature(suggestion: Suggestion) -> str:
    return to_json(sorted((key, value) for key, value in suggestion.settings.items() if key != "timestamp"))
