"""One SQLite file with results, history and incidents."""

from fieldhealth.store import past, triage
from fieldhealth.store.database import transaction
from fieldhealth.store.ledger import Filing, Ledger
from fieldhealth.store.listings import Store
from fieldhealth.store.memory import Entry, Memory
