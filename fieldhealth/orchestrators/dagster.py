"""Dagster asset checks that are made from the monitors of a project."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from fieldhealth.checks import Level, Monitor, Profile, rank
from fieldhealth.core.errors import Code, ConfigError, DataFailed, ScanError, suggest
from fieldhealth.core.text import digest, quoted
from fieldhealth.project import Project
from fieldhealth.results import display, layout
from fieldhealth.results.readings import Reading
from fieldhealth.results.report import Report


def asset_checks(
    project: Project | str | os.PathLike[str],
    assets: Iterable[Any] | Mapping[str, Any],
    *,
    blocking: bool = False,
    fail_on: Level = "info",
    notify: bool = True,
    **op_settings: Any,
) -> list[dg.AssetChecksDefinition]:
    """Make a check of each monitor. The checks of one table are one op, which reads the table once.

    `assets` are definitions or specs, and each whose key ends in a table's name gets its checks. A mapping gives
    the asset of each table instead. A failure of the level `fail_on` or above has the severity ERROR, which keeps
    the assets downstream from running if the checks are `blocking`. `op_settings` go to `multi_asset_check`.
    """
    rank(fail_on)  # This raises on an unknown level.
    loaded = project if isinstance(project, Project) else Project.load(project)
    given = list(assets.values() if isinstance(assets, Mapping) else assets)
    own_checks = [key for asset in given if isinstance(asset, dg.AssetsDefinition) for key in asset.check_keys]
    tables, definitions = loaded.tables, []
    for table, asset in _assets_by_table(assets if isinstance(assets, Mapping) else given, list(tables)).items():
        monitors = _by_check_name(tables[table], [key.name for key in own_checks if key.asset_key == asset.key])
        specs = [_spec(name, monitor, asset, blocking) for name, monitor in monitors.items()]
        if specs:
            titles = {name: monitor.title for name, monitor in monitors.items()}
            op_name = f"fieldhealth_{_identifier(asset.key.to_user_string())}"
            define = dg.multi_asset_check(name=op_name, specs=specs, can_subset=True, **op_settings)
            definitions.append(define(_op_function(loaded.loading(), table, titles, fail_on, notify)))
    return definitions


def _assets_by_table(assets: Iterable[Any] | Mapping[str, Any], tables: Sequence[str]) -> dict[str, dg.AssetSpec]:
    if isinstance(assets, Mapping):
        pairs = [(table, spec) for table, asset in assets.items() for spec in _asset_specs(asset)]
    else:
        specs = [spec for asset in assets for spec in _asset_specs(asset)]
        pairs = [(table, spec) for table in tables for spec in specs if _ends_in(spec.key, table)]
    hint = 'Give the asset of each table, as in {"orders": clean_orders}.'
    if not pairs:
        raise ConfigError.of(Code.NOT_FOUND, "no asset has the name of a table of the project", hint)
    for table, count in Counter(table for table, _ in pairs).items():
        if table not in tables:
            message = f"no table {quoted(table)} in the project"
            raise ConfigError.of(Code.NOT_FOUND, message, suggest(table, tables, "tables"))
        if count > 1:
            raise ConfigError.of(Code.CONFLICT, f"{count} assets could be the table {quoted(table)}", hint)
    return dict(pairs)


def _asset_specs(asset: Any) -> list[dg.AssetSpec]:
    if isinstance(asset, dg.AssetsDefinition):
        return list(asset.specs)
    if not isinstance(asset, dg.AssetSpec):  # A key alone would not say how the asset is partitioned.
        message = f"an object of type {type(asset).__name__} is no asset"
        raise ConfigError.of(Code.VALUE, message, "Give the asset's definition, or an AssetSpec.")
    return [asset]


def _ends_in(key: dg.AssetKey, table: str) -> bool:
    return f".{'.'.join(key.path)}".endswith(f".{table}")


def _by_check_name(monitors: Iterable[Monitor], taken: Iterable[str]) -> dict[str, Monitor]:
    """A profile judges nothing, so it is no check. A name that another check has too, such as dbt's, gets a digest."""
    judging = [monitor for monitor in monitors if monitor.enabled and not isinstance(monitor, Profile)]
    uses = Counter(_identifier(monitor.title) for monitor in judging) + Counter(taken)
    return {
        name if uses[name := _identifier(it.title)] == 1 else f"{name}_{digest(it.title)[:6]}": it for it in judging
    }


def _identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", name)


def _spec(name: str, monitor: Monitor, asset: dg.AssetSpec, blocking: bool) -> dg.AssetCheckSpec:
    metadata = {"monitor": monitor.title, "level": monitor.level, "owner": monitor.owner, "runbook": monitor.runbook}
    return dg.AssetCheckSpec(
        name,
        asset=asset.key,
        description=monitor.description,
        blocking=blocking,
        metadata={key: value for key, value in metadata.items() if value},
        partitions_def=asset.partitions_def if _is_by_time(asset.partitions_def) else None,
    )


def _is_by_time(partitions: dg.PartitionsDefinition | None) -> bool:
    if isinstance(partitions, dg.MultiPartitionsDefinition):
        return bool(partitions.has_time_window_dimension)
    return isinstance(partitions, dg.TimeWindowPartitionsDefinition)


def _op_function(
    load: Callable[[], Project], table: str, titles: Mapping[str, str], fail_on: Level, notify: bool
) -> Callable[..., Iterator[dg.AssetCheckResult]]:
    def scan(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        selected = {key: titles[key.name] for key in sorted(context.selected_asset_check_keys)}
        has_partition = context.has_partition_key or context.has_partition_key_range
        by_time = has_partition and context.check_specs[0].partitions_def is not None
        since, at = context.partition_time_window if by_time else (None, None)
        only = () if len(selected) == len(titles) else selected.values()
        report = load().run(table, monitor=only, since=since, at=at, fail_on=fail_on, notify=notify)
        context.log.info(str(report))
        by_title: dict[str, list[Reading]] = {}
        for reading in report.readings:
            by_title.setdefault(reading.monitor.title, []).append(reading)
        for key, title in selected.items():
            yield _result(key, by_title.pop(title, []), fail_on)
        # What has no check must not pass unseen: a monitor that is newer than the definitions, or a wrong channel.
        others = [reading for readings in by_title.values() for reading in readings]
        try:
            Report(others, (), fail_on, report.problems).raise_for_failures()
        except (DataFailed, ScanError) as error:
            raise dg.Failure(str(error), allow_retries=isinstance(error, ScanError)) from None

    return scan


def _result(key: dg.AssetCheckKey, readings: Sequence[Reading], fail_on: Level) -> dg.AssetCheckResult:
    report = Report(readings)
    severity = dg.AssetCheckSeverity.WARN if Report(readings, fail_on=fail_on).ok else dg.AssetCheckSeverity.ERROR
    named = {"asset_key": key.asset_key, "check_name": key.name, "severity": severity}
    if not readings:
        return dg.AssetCheckResult(passed=False, description="The project no longer has this monitor.", **named)
    [worst, *_], *_ = layout.sections(report.without_hints).values()
    metadata: dict[str, Any] = {"status": report.status, "results": dg.MetadataValue.md(report.to_markdown())}
    if incidents := sorted({id for reading in readings for id in reading.incidents.values()}):
        metadata["incidents"] = incidents
    description = worst.message
    if len(readings) > 1 or len(readings[0].groups) > 1:
        description = f"{display.summary(readings)}: {description}"
    else:  # Dagster plots numbers over time.
        numbers = {name: getattr(report.results[0], name) for name in ("value", "lower", "upper", "rows")}
        metadata |= {name: float(number) for name, number in numbers.items() if number is not None}
    return dg.AssetCheckResult(passed=report.ok, description=description, metadata=metadata, **named)
