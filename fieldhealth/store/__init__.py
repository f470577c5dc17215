"""One SQLite file with results, history, incidents and the alerts that wait."""

from fieldhealth.store import past
from fieldhealth.store.database import transaction
from fieldhealth.store.desk import Desk
from fieldhealth.store.ledger import Filing, Ledger
from fieldhealth.store.memory import Entry, Memory
from fieldhealth.store.retention import prune
from fieldhealth.store.triage import Store
