"""All that is kept between runs: results, history, incidents, queued alerts, profiles and activity.

No other package writes SQL about the store. They use the repositories of a `Transaction`.
"""

from fieldhealth.store.history import Entry, MetricHistory
from fieldhealth.store.incidents import Incident
from fieldhealth.store.scans import Outcome, SeriesKey
from fieldhealth.store.store import NO_STORE, Store
from fieldhealth.store.tables import ProjectKey
from fieldhealth.store.transaction import TableRepositories, Transaction
