"""Run in Dagster's environment: materialize what definitions.py holds, and write what happened to outcome.json."""

import json
import runpy
import sys
from pathlib import Path

import dagster as dg

request = json.loads(sys.argv[1])
defs = runpy.run_path("definitions.py")["defs"]
dg.Definitions.validate_loadable(defs)
if edited := request.get("edited"):
    Path(edited).replace("fieldhealth.yaml")
checks = [dg.AssetCheckKey(dg.AssetKey("orders"), name) for name in request.get("checks", ())]
tags = {f"dagster/asset_partition_range_{edge}": key for edge, key in request.get("range", {}).items()}
run = dg.materialize(
    [*defs.assets, *defs.asset_checks],
    selection=dg.AssetSelection.checks(*checks) if checks else None,
    partition_key=request.get("partition"),
    tags=tags,
    instance=dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}),
    raise_on_error=False,
)
outcome = {
    "success": run.success,
    "materialized": sorted({event.asset_key.to_user_string() for event in run.get_asset_materialization_events()}),
    "errors": [str(event.event_specific_data.error) for event in run.get_step_failure_events()],
    "checks": {
        check.check_name: {
            "asset": check.asset_key.to_user_string(),
            "verdict": "passed" if check.passed else check.severity.value,
            "description": check.description,
            "partition": check.partition,
            **{name: item.value for name, item in check.metadata.items()},
        }
        for check in run.get_asset_check_evaluations()
    },
}
Path("outcome.json").write_text(json.dumps(outcome))
