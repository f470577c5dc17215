"""Show the columns of a watched table's incident before and after, from the stored summaries alone."""

from fieldhealth.checks.watch import CONTENTS
from fieldhealth.results.display import failing_columns
from fieldhealth.scanning.watch_history import stored_verdict
from fieldhealth.store import Transaction
from fieldhealth.store.connection import Row
from fieldhealth.watch.before_after import Share, before_and_after
from fieldhealth.watch.summaries import Summary

WINDOWS_BEFORE = 7
WINDOWS_SEARCHED = 60
MOST_COLUMNS = 4


def compared_columns(tx: Transaction, incident: Row) -> dict[str, list[Share]]:
    """Each column of its findings, in its last failing window and in the last sound windows before it.

    A window that has been repaired no longer has the summary that failed, so it gives nothing.
    """
    named = failing_columns(incident["result"]) if "findings" in incident["result"] else []
    if not (named and (stored := tx.incidents.find(incident["id"]))):
        return {}
    entries = tx.table(incident["table"]).history.entries(stored.series, CONTENTS, stored.last_point, WINDOWS_SEARCHED)
    failed = {it.point: {failure.subject for failure in stored_verdict(it).failures} for it in entries if it.samples}
    found = {}
    for column in [name for name in named if name in failed.get(stored.last_point, ())][:MOST_COLUMNS]:
        sound = [it for it in entries if it.samples and column not in failed[it.point]][-WINDOWS_BEFORE:]
        summaries = [Summary.unpack(it.samples or b"") for it in (*sound, entries[-1])]
        if sound and (shares := before_and_after(summaries, column)):
            found[column] = shares
    return found
