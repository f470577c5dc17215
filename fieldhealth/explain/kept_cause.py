"""Keep the cause that was found for an incident, since its rows no longer show it once they are repaired."""

from contextlib import suppress

from fieldhealth.core.errors import StoreError
from fieldhealth.core.text import from_json, to_json
from fieldhealth.explain.incident_rows import IncidentRows, Row


def keep_cause(case: IncidentRows, found: Row) -> None:
    """A cause names values of rows, so it is kept like a sample. The answer stands if the store cannot be written."""
    store, id = case.source.context.store, case.incident["id"]
    if not (store and case.monitor.samples and _names_a_cause(found) and store.backend.is_writable_as_it_is()):
        return
    cause = from_json(to_json(case.source.job.mask.hide_within({key: found[key] for key in ("text", "conditions")})))
    if cause != _kept_cause(case):
        with suppress(StoreError), store.write() as tx:
            tx.incidents.save_explanation(id, cause)


def with_kept_cause(case: IncidentRows, found: Row) -> Row:
    """If the rows show no cause now, add the one that was kept, as `earlier` and to the text."""
    if _names_a_cause(found) or not (earlier := _kept_cause(case)):
        return found
    return found | {"text": f"{found['text']}\nThis was found earlier: {earlier['text']}", "earlier": earlier}


def _names_a_cause(found: Row) -> bool:
    return any(found.get(key) for key in ("conditions", "missing", "extra", "changed"))


def _kept_cause(case: IncidentRows) -> Row | None:
    if not (case.source.context.store and case.monitor.samples):
        return None
    with case.source.context.store.read() as tx:
        return tx.incidents.explanation(case.incident["id"])
