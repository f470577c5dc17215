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
    paths, loaded = json.loads(line)
    tables = map(in_memory if loaded else str if peer == "soda" else pl.scan_parquet, paths)
    print(json.dumps(check(*tables)), file=answers, flush=True)
