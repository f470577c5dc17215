"""Copy this into Airflow's folder of DAGs, with fieldhealth.yaml beside it."""

from datetime import UTC, datetime

from airflow.sdk import DAG, CronDataIntervalTimetable

from fieldhealth.orchestrators.airflow import FieldhealthOperator

with DAG(
    "fieldhealth",
    schedule=CronDataIntervalTimetable("@daily", timezone="UTC"),  # A plain "@daily" has an empty data interval.
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    max_active_runs=1,
    default_args={"retries": 2},  # For a source or a store that is down. Bad data is not retried.
):
    for table in ("orders", "payments"):
        FieldhealthOperator(
            task_id=table,
            tables=table,
            connections={"STORE_URL": "fieldhealth_store", "SHOP_URL": "shop"},
            variables={"ALERT_HOOK": "fieldhealth_alert_secret"},
        )
