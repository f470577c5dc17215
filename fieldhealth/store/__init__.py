"""One SQLite file with results, history and incidents."""

from fieldhealth.store.ledger import Filing, Ledger
from fieldhealth.store.listings import Store

__all__ = ["Filing", "Ledger", "Store"]
