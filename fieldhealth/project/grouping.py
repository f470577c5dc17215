"""Give a project's incidents their parents, from what the project says about its tables."""

from collections.abc import Sequence
from pathlib import Path

from fieldhealth.incidents.parents import find_parents
from fieldhealth.scanning import Job
from fieldhealth.sources import Source
from fieldhealth.sources.origins import origins
from fieldhealth.store import Transaction


def assign_parents(jobs: Sequence[Job], folder: Path, tx: Transaction) -> None:
    """A collected Delta table is named by its path, which starts at the project's `folder`."""
    tables = {name: (Source(name), folder) for name in tx.parents.collected_delta_tables()}
    tables |= {job.table: (job.data, job.folder) for job in jobs}
    depends_on = {job.table: job.depends_on for job in jobs if job.depends_on}
    tx.parents.save(find_parents(tx.parents.faults(), depends_on, origins(tables)))
