"""An Airflow operator that runs a project over the data interval of its DAG run."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from airflow.sdk import BaseOperator, Connection, Context, Variable
from airflow.sdk.exceptions import AirflowFailException

from fieldhealth.core.errors import ConfigError, DataFailed

if TYPE_CHECKING:  # Airflow parses a DAG file again and again, and must not wait for Polars each time.
    from fieldhealth.checks import Level
    from fieldhealth.results.report import Report


class FieldhealthOperator(BaseOperator):
    """Scan the windows that end in the data interval, store the results, and send the alerts.

    A relative `project` starts at the folder of the DAG file. Bad data of the level `fail_on` or above fails the task
    without a retry. `connections` and `variables` say which of Airflow's holds the value of each ${NAME}.
    """

    template_fields: Sequence[str] = ("project", "tables", "monitors", "env")

    def __init__(
        self,
        *,
        project: str | os.PathLike[str] = "fieldhealth.yaml",
        tables: str | Sequence[str] = (),
        monitors: str | Sequence[str] = (),
        env: str | None = None,
        fail_on: 'Level | Literal["never"]' = "info",
        notify: bool = True,
        connections: Mapping[str, str] | None = None,
        variables: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.project = os.fspath(project) if isinstance(project, os.PathLike) else project
        self.tables, self.monitors, self.env, self.fail_on, self.notify = tables, monitors, env, fail_on, notify
        self.connections, self.variables = connections or {}, variables or {}

    def execute(self, context: Context) -> dict[str, Any]:
        try:
            report = self._run(context)
            self.log.info("The results:\n%s", report)
            summary = _summary(report)
            if self.do_xcom_push and not report.ok:  # Airflow pushes only what a successful task returns.
                context["ti"].xcom_push("return_value", summary)
            report.raise_for_failures()
        except DataFailed as error:
            if self.fail_on != "never":
                raise AirflowFailException(str(error)) from None
        except ConfigError as error:
            raise AirflowFailException(str(error)) from None
        return summary

    def _run(self, context: Context) -> "Report":
        from fieldhealth.project import Project

        # These are no template fields, because Airflow stores and shows the rendered values of those.
        secrets = {name: Connection.get(id).get_uri() for name, id in self.connections.items()}
        secrets |= {name: Variable.get(key) for name, key in self.variables.items()}
        with _environment(secrets):
            return Project.load(Path(self.dag.folder, self.project), env=self.env).run(
                *([self.tables] if isinstance(self.tables, str) else self.tables),
                monitor=self.monitors,
                since=context.get("data_interval_start"),
                at=context.get("data_interval_end"),
                fail_on="info" if self.fail_on == "never" else self.fail_on,
                notify=self.notify,
            )


def _summary(report: "Report") -> dict[str, Any]:
    """It holds no value from a row, since it goes into Airflow's database."""
    return {
        "status": report.status,
        "results": dict(Counter(result.status for result in report)),
        "incidents": sorted({result.incident for result in report if result.incident}),
    }


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    """The clients of buckets and databases read the environment too. A task has a process of its own."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
