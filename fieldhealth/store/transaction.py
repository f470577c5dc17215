"""One transaction on the store, with the repositories that work inside it."""

from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from fieldhealth.core.windows import point_of
from fieldhealth.store.charts import ChartQueries
from fieldhealth.store.connection import Connection
from fieldhealth.store.dashboard import DashboardQueries
from fieldhealth.store.discovered import DiscoveredRepository
from fieldhealth.store.groups import GroupRepository
from fieldhealth.store.history import MetricHistory
from fieldhealth.store.incidents import IncidentRepository
from fieldhealth.store.listings import Listings
from fieldhealth.store.monitors import MonitorRepository
from fieldhealth.store.outbox import OutboxRepository
from fieldhealth.store.parents import ParentRepository
from fieldhealth.store.profiles import ProfileRepository
from fieldhealth.store.revisits import RevisitRepository
from fieldhealth.store.scans import ScanRepository
from fieldhealth.store.scores import ScoreQueries
from fieldhealth.store.tables import ProjectKey, StoredTable, TableRepository

if TYPE_CHECKING:  # A plain run does not need these.
    from fieldhealth.store.activity import ActivityRepository
    from fieldhealth.store.activity_page import ActivityPageQueries


class TableRepositories:
    """The repositories that work on one table."""

    def __init__(self, db: Connection, stored: StoredTable, writes: bool) -> None:
        self._db, self.stored = db, stored
        self.groups = GroupRepository(db, stored, writes)
        self.scans = ScanRepository(db, stored, self.groups)
        self.history = MetricHistory(db, stored, self.groups)
        self.revisits = RevisitRepository(db, stored.id)

    def profile(self, series: str) -> ProfileRepository:
        return ProfileRepository(self._db, self.stored, series)


class Transaction:
    """It sees the tables of one project, or with no project those of all. `now` is the time at which it began."""

    def __init__(
        self,
        db: Connection,
        project: ProjectKey | None,
        writes: bool,
        now: datetime,
        as_at: datetime | None,
        author: str,
    ) -> None:
        self._db, self._writes, self.now, self.created_store = db, writes, now, db.created
        self._opened: dict[str, TableRepositories] = {}
        self.tables = TableRepository(db, project)
        if writes:
            self.tables.take_over_unnamed()
        self.discovered = DiscoveredRepository(db, self.tables)
        self.monitors = MonitorRepository(db)
        self.outbox = OutboxRepository(db)
        self.incidents = IncidentRepository(db, self.outbox, now, as_at, author)
        self.parents = ParentRepository(db)
        self.listings = Listings(db)
        self.scores = ScoreQueries(db)
        self.charts = ChartQueries(db)
        self.dashboard = DashboardQueries(db, point_of(now))

    @cached_property
    def activity(self) -> "ActivityRepository":
        from fieldhealth.store.activity import ActivityRepository

        return ActivityRepository(self._db)

    @cached_property
    def activity_page(self) -> "ActivityPageQueries":
        from fieldhealth.store.activity_page import ActivityPageQueries

        return ActivityPageQueries(self._db, point_of(self.now))

    def table(self, name: str) -> TableRepositories:
        """A transaction that writes adds the table, if the store does not have it yet."""
        if name not in self._opened:
            stored = self.tables.register(name) if self._writes else self.tables.find(name)
            self._opened[name] = TableRepositories(self._db, stored, self._writes)
        return self._opened[name]
