"""Make each table's job from the layers that describe it: defaults, generated settings, and what the user wrote."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from fieldhealth.alerts.channels import Channels
from fieldhealth.checks import Monitor, Options, Profile, ProfileTest, link_profile_tests
from fieldhealth.core.errors import Code, Problem
from fieldhealth.core.masking import NO_MASK, Mask
from fieldhealth.core.text import some_of
from fieldhealth.project.discovery import Discovery
from fieldhealth.project.each import Each
from fieldhealth.project.entries import Entry, Places, build, salvage
from fieldhealth.project.monitor_sets import Listed, MonitorSets
from fieldhealth.project.schema import TableSettings
from fieldhealth.project.substitutions import Substitutions
from fieldhealth.scanning import Job, as_data, monitor_conflicts

AUTO = "auto"  # As a timestamp, it asks for the column to be chosen.

_NAMING_KEYS = ("name", "column", "each", "columns", "group_by", "groups", "key", "to", "slices")


@dataclass(frozen=True, eq=False)
class Layer:
    """The settings that one place gives a table. They are checked once, however many tables share the layer."""

    entry: Entry
    settings: Options
    monitors: Sequence[Listed] = ()
    profile: Listed | None = None
    is_valid: bool = True  # Its own settings have no problem.
    monitors_are_valid: bool = True

    @classmethod
    def of(cls, entry: Entry, sets: MonitorSets, model: type[TableSettings] = TableSettings) -> "Layer":
        problems, before = entry.file.problems, len(entry.file.problems)
        settings = salvage(model, entry)
        is_valid = len(problems) == before
        monitors, profile = sets.monitors(entry, settings.monitors), None
        if settings.profile is not None:
            profile_entry = entry.inner(settings.profile, "profile")
            if built := build(Profile, profile_entry):
                profile = Listed(built, profile_entry)
            else:  # The tests of a broken profile would only report that there is no profile.
                monitors = [listed for listed in monitors if not isinstance(listed.monitor, ProfileTest)]
        return cls(entry, settings, monitors, profile, is_valid, len(problems) == before)

    @classmethod
    def of_defaults(cls, entry: Entry) -> "Layer":
        before = len(entry.file.problems)
        settings = salvage(Options, entry)
        return cls(entry, settings, is_valid=len(entry.file.problems) == before)

    def has(self, key: str) -> bool:
        return key in self.settings.model_fields_set


@dataclass
class TableDefinition:
    """A table's layers. Where two give the same setting, or a monitor of the same name, the later one wins."""

    name: str
    layers: list[Layer] = field(default_factory=list)
    written: Layer | None = None  # The layer under `tables`, if there is one.

    def layer_with(self, key: str) -> Layer | None:
        return next((layer for layer in reversed(self.layers) if layer.has(key)), None)

    def settings(self) -> TableSettings:
        given = {key: getattr(it.settings, key) for it in self.layers for key in it.settings.model_fields_set}
        return _NO_SETTINGS.model_copy(update=given)


class BuiltTable(NamedTuple):
    definition: TableDefinition
    settings: TableSettings  # Those of all its layers.
    origins: Mapping[str, Listed]  # Where each monitor is written, by its name.

    def is_written_out(self, monitor: str) -> bool:
        """Whether the monitor has an entry of its own in the table's list under `tables`."""
        origin, written = self.origins[monitor], self.definition.written
        is_plain = not (origin.set_name or origin.each)
        return bool(written and is_plain and origin.entry.keys[:2] == written.entry.keys)

    def came_from(self, monitor: str) -> str | None:
        """The set, if any, and the place of a monitor that is not written out."""
        origin = self.origins[monitor]
        if self.is_written_out(monitor):
            return None
        place = origin.entry.places[None]
        return f"{origin.set_name} ({place})" if origin.set_name else place


_NO_SETTINGS = TableSettings.model_construct()


class JobBuilder:
    def __init__(
        self, substitutions: Substitutions, timezone: str, discovery: Discovery, unknown_sources: Mapping[Any, Problem]
    ) -> None:
        """`unknown_sources` has the problem of each source with an unknown ${NAME}, by its entry's file and keys."""
        self._substitutions, self._timezone, self._discovery = substitutions, timezone, discovery
        self._unknown_sources = unknown_sources
        self._applied: dict[Entry, tuple[Options, list[Options]]] = {}
        self._filled_in: dict[tuple[object, ...], Monitor] = {}
        self._expanded: dict[Each, None] = {}

    def build(self, definition: TableDefinition) -> tuple[BuiltTable, Job | None]:
        """There is no job if no layer gives a source."""
        table, layers = definition.settings(), definition.layers
        table = table.model_copy(update={"timezone": table.timezone or self._timezone})
        job = self._job_without_monitors(definition, table)
        listed = _chosen([*self._with_columns(layers, table, job)], table)
        self._note_vanished_columns(definition.name, listed)
        listed += [layer.profile for layer in layers if layer.profile][-1:]
        mask = (
            self._substitutions.mask(list(_naming_settings([*layers, *listed])))
            if self._substitutions.used
            else NO_MASK
        )
        monitors = link_profile_tests([self._with_defaults(it.monitor, table, layers) for it in listed])
        monitors = [_with_hidden_name(monitor, mask) for monitor in monitors] if mask else monitors
        kept = self._without_conflicts(definition, table, list(zip(listed, monitors, strict=True)))
        origins, monitors = {monitor.title: origin for origin, monitor in kept}, [monitor for _, monitor in kept]
        if not job:
            return BuiltTable(definition, table, origins), None
        if any(settings.timestamp == AUTO for settings in (table, *monitors)):
            chosen = {"timestamp": self._discovery.timestamp(job, table)}
            monitors = link_profile_tests(
                [it.model_copy(update=chosen) if it.timestamp == AUTO else it for it in monitors]
            )
            table = table.model_copy(update=chosen) if table.timestamp == AUTO else table
        place = partial(
            _place, [layer.entry.places for layer in layers], {name: it.entry.places for name, it in origins.items()}
        )
        own = Options.model_construct(timestamp=table.timestamp, where=table.where, timezone=table.timezone)
        job = replace(job, monitors=monitors, place=place, mask=mask, defaults=own)
        return BuiltTable(definition, table, origins), job

    def check_shared_settings(self, channels: Channels) -> None:
        """A setting or a pattern that several tables share must have an effect on one of them at least."""
        for entry, (options, applied_to) in self._applied.items():
            for problem in (*options.ineffective_settings(applied_to), *channels.unknown(tuple(options.notify))):
                if problem.code == Code.CONFLICT and not self._discovery.is_complete:
                    continue  # It may have an effect on a table that is not known yet.
                entry.report(problem)
        for each in self._expanded:
            for problem in each.unmatched():
                self._discovery.report(each.entry, problem, "each")

    def _job_without_monitors(self, definition: TableDefinition, table: TableSettings) -> Job | None:
        if not (table.source and (layer := definition.layer_with("source"))):
            return None
        file, keys = layer.entry.file, layer.entry.keys
        data = self._unknown_sources.get((file.path, keys)) or as_data(table.source)
        return Job(definition.name, (), data, file.path.parent)

    def _with_columns(
        self, layers: Sequence[Layer], table: TableSettings, job: Job | None
    ) -> Iterator[tuple[int, Listed]]:
        """Yield each monitor with its layer's position. One with `each` gives a monitor for each of its columns."""
        templates = [listed for layer in layers for listed in layer.monitors if listed.each]
        columns = {}
        if templates and job:
            patterns = [pattern for listed in templates if listed.each for pattern in listed.each.patterns]
            first = self._with_defaults(templates[0].monitor, table, layers)
            columns = self._discovery.columns(job.with_monitors([first]), patterns, templates[0].entry)
        for position, layer in enumerate(layers):
            for listed in layer.monitors:
                if not listed.each:
                    yield position, listed
                    continue
                self._expanded[listed.each] = None
                for column, monitor in listed.each.monitors(columns):
                    yield position, listed._replace(monitor=monitor, column=column)

    def _note_vanished_columns(self, table: str, listed: Sequence[Listed]) -> None:
        vanished = self._discovery.vanished_columns.get(table, ())
        if columns := {str(it.column): None for it in listed if it.column in vanished and it.monitor.enabled}:
            advice = "name it under exclude beside each, or write its monitor on this table with enabled: false"
            self._discovery.notes.append(
                f"vanished from {table}: {some_of(list(columns))}; to let a column go, {advice}"
            )

    def _with_defaults(self, monitor: Monitor, table: TableSettings, layers: Sequence[Layer]) -> Monitor:
        """Tables that get their settings from the same places share the result."""
        key = id(monitor), *(layer.entry for layer in layers)
        if key not in self._filled_in:
            monitor = monitor.with_defaults(table)
            self._filled_in[key] = (
                monitor if monitor.timezone else monitor.model_copy(update={"timezone": self._timezone})
            )
        return self._filled_in[key]

    def _without_conflicts(
        self, definition: TableDefinition, table: TableSettings, pairs: list[tuple[Listed, Monitor]]
    ) -> list[tuple[Listed, Monitor]]:
        """Report what is wrong with the monitors on this table, and leave out the generated ones that it concerns."""
        layers, monitors = definition.layers, [monitor for _, monitor in pairs]
        is_valid = all(layer.is_valid or layer.entry.is_generated for layer in layers)
        at_fault = set()
        for problem in monitor_conflicts(monitors):
            if problem.code == Code.CONFLICT and not is_valid:
                continue  # It may only follow from the table's own problem.
            entry = pairs[int(problem.keys[0])][0].entry if problem.keys else layers[-1].entry
            entry.report(replace(problem, keys=problem.keys[1:]))
            at_fault.add(entry)
        if is_valid and not at_fault and all(layer.monitors_are_valid for layer in layers):
            for layer in layers:
                self._applied.setdefault(layer.entry, (layer.settings, []))[1].extend([table, *monitors])
            for listed, monitor in pairs:
                self._applied.setdefault(listed.entry, (listed.monitor, []))[1].append(monitor)
        if pairs and isinstance(profile := monitors[-1], Profile) and profile.has_windows:
            is_dated = bool(table.source and as_data(table.source).dated)
            if not (profile.timestamp or is_dated):
                pairs[-1][0].entry.report(profile.missing_timestamp())
        return [(it, monitor) for it, monitor in pairs if not (it.entry.is_generated and it.entry in at_fault)]


def _chosen(monitors: Sequence[tuple[int, Listed]], table: TableSettings) -> list[Listed]:
    """Of the monitors with one name, keep that of the last layer. There, one in no set wins, and then one with no each.

    Two of one name that are written out in the same list are both kept, so that they are reported.
    """
    by_name: dict[str, list[tuple[tuple[int, bool, bool], Listed]]] = defaultdict(list)
    for position, listed in monitors:
        title = (listed.monitor.with_defaults(table) if table.group_by else listed.monitor).title
        by_name[title].append(((position, not listed.set_name, not listed.each), listed))
    chosen = []
    for rivals in by_name.values():
        best, winner = max(reversed(rivals), key=lambda rival: rival[0])
        twins = [listed for rank, listed in rivals if rank == best and listed.set_name == winner.set_name]
        chosen += [winner] if winner.each else twins
    return chosen


def _naming_settings(owners: Sequence[Layer | Listed]) -> Iterator[Any]:
    """The settings of a table and its monitors that appear in results, as they are written in the file."""
    for owner in owners:
        written = owner.entry.written
        yield from (written[key] for key in _NAMING_KEYS if key in written)


def _with_hidden_name(monitor: Monitor, mask: Mask) -> Monitor:
    shown = mask.hide(monitor.title)
    return monitor if shown == monitor.title else monitor.model_copy(update={"name": shown})


def _place(layers: Sequence[Places], monitors: Mapping[str, Places], monitor: str, key: str) -> str:
    """The file and line of a monitor's setting, which is on one of the table's layers if the monitor inherits it."""
    own = monitors[monitor]
    return next((places[key] for places in (own, *reversed(layers)) if key in places), own[None])
