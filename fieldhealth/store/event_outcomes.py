"""What a pipeline's event means for judging. It is stored as the event's `outcome`, which has an index."""

import json
import re
from typing import Any

FINAL_STATES = ("COMPLETED", "FAILED", "CANCELED")
VALIDATE_ONLY = "VALIDATE_ONLY"  # The event creates an update that only checks the pipeline's code.
EXPECTATIONS = "EXPECTATIONS"  # The event counts the records that passed and failed expectations.

# Conditions on a row of `events`. SQLite uses the index only if a query says that the outcome is not null.
ENDS_UPDATE = f"outcome IS NOT NULL AND outcome IN {FINAL_STATES}"
IS_VALIDATION = f"""(source_id, coalesce(update_id, '')) IN (
    SELECT source_id, update_id FROM events
    WHERE outcome IS NOT NULL AND outcome = '{VALIDATE_ONLY}' AND update_id IS NOT NULL)"""
IS_JUDGED_RUN = f"{ENDS_UPDATE} AND outcome != 'CANCELED' AND NOT {IS_VALIDATION}"

_ENDED = re.compile(r"(?:the )?update (?:\S+ )?(?:is |has |was )?(completed|failed|cancell?ed)\b", re.IGNORECASE)


def outcome_of(event: Any, details: Any) -> str | None:
    """The Pipelines API leaves `details` out. Then the message says how an update ended: "Update 4f2a1c is FAILED."."""
    if state := _at(details, "update_progress", "state"):
        return state if state in FINAL_STATES else None
    if str(_at(details, "create_update", "validate_only")).lower() == "true":
        return VALIDATE_ONLY
    if expectations_in(details):
        return EXPECTATIONS
    kind, is_error = event.get("event_type"), event.get("level") == "ERROR"
    if (kind in (None, "update_progress") or is_error) and (ended := _ENDED.match(str(event.get("message")))):
        return ended[1].upper().replace("CANCELLED", "CANCELED")
    return "FAILED" if kind == "update_progress" and is_error else None


def outcome_of_stored(body: str, details: str | None) -> str | None:
    return outcome_of(json.loads(body), json.loads(details or "null"))


def expectations_in(details: Any) -> list[dict[str, Any]]:
    found = _at(details, "flow_progress", "data_quality", "expectations")
    return [it for it in found if isinstance(it, dict) and it.get("name")] if isinstance(found, list) else []


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
