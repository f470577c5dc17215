"""In a peer's environment: run its checks for each line of the input, and answer with its numbers."""

import importlib
import json
import sys
from functools import cache

import polars as pl

peer = sys.argv[1]
check, answers, sys.stdout = importlib.import_module(f"with_{peer}").check, sys.stdout, sys.stderr
in_memory = cache(pl.read_parquet)
for line in sys.stdin:
    path, loaded = json.loads(line)
    table = in_memory(path) if loaded else path if peer == "soda" else pl.scan_parquet(path)
    print(json.dumps(check(table)), file=answers, flush=True)
