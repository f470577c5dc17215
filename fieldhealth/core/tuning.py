"""The sizes and waits that the code is tuned by. Tests change them, to send a few rows down the paths of millions."""

from dataclasses import dataclass


@dataclass(slots=True)
class Tuning:
    # Batches and shortcuts. No value here can change a result.
    batch_rows: int = 500_000  # Rows that are read and measured at a time.
    streaming_rows: int = 50_000  # From this size, Polars' streaming engine groups faster.
    merge_buffer_bytes: int = 200_000_000  # Partial results may grow by this much before they are merged.
    rows_before_spilling: int = 12_000_000  # More repeated text than this waits in a temporary file.
    bitmap_bytes: int = 1 << 25  # Whole numbers in a range of this size are counted in a bitmap.
    few_distinct_share: float = 0.5  # With a smaller share of distinct values, a batch's values are kept.
    known_rows_share: float = 0.05  # With a smaller share still, later batches are compared with those values.
    repeated_hash_share: float = 0.1  # If more of the hashes repeat, all the rows are compared.
    hashed_list_values: int = 10_000  # A longer list of allowed values is sorted once and searched.
    columns_per_statement: int = 1_500
    pattern_shortcut_rows: int = 20_000  # With fewer values, choosing a shortcut costs more than it saves.
    pattern_unicode_sets: int = 24  # More copies of a set such as \w make a compiled pattern too large.
    pattern_copy_bytes: int = 1 << 22  # Polars' allocator reuses this much memory, and gives larger blocks back.
    pattern_block_bytes: int = 1 << 18  # This keeps NumPy's temporary arrays in the processor's cache.
    text_block_bytes: int = 1 << 23  # A CSV file is checked in blocks of this size.
    counted_parquet_bytes: int = 1 << 29  # In larger files, rows are counted from the footers, which takes DuckDB.
    large_parquet_bytes: int = 64 << 20  # If the columns in use take about this much, a file is read by the row group.
    json_block_bytes: int = 1 << 23  # JSON is parsed in blocks of this size.
    statistics_bytes: int = 16 << 20  # Statistics stand in for rows from this size of a table, or of a file's columns.
    json_memory_bytes: int = 400_000_000  # If the values in use take more, they wait in temporary files.
    json_batch_bytes: int = 1 << 25  # They are then typed and scanned in batches of this size.
    dictionary_bytes_per_row: float = 1.5  # Text that takes less room than this has a small dictionary.
    detector_block_values: int = 30_000  # This keeps the detector's arrays in the processor's cache.
    first_key_ranges: int = 1_024  # A comparison across engines starts with the hashes of this many ranges.
    fetched_rows: int = 500_000  # It fetches about this many rows of a side at a time.
    listed_keys: int = 100_000  # In one database, it fetches up to this many keys without ranges.
    actions_per_batch: int = 20_000
    events_per_batch: int = 10_000

    tables_at_once: int = 4  # How many tables a run measures side by side, where a server does the work.

    # `explain` looks for a slice in this many failing rows, and as many others. Its counts are exact at any size.
    explain_sample_rows: int = 20_000

    # Limits. docs/errors.md states them.
    max_groups: int = 1_000_000
    max_group_windows: int = 20_000_000  # Groups times windows, when many windows are measured at once.
    max_catch_up_windows: int = 5_000
    processes_per_worker: int = 4  # With slow scans, this many times `workers` may run at once.

    # Waits.
    store_lock_seconds: float = 60.0
    store_restart_seconds: float = 20.0  # How long a store's server is waited for while it restarts.
    store_lease_seconds: float = 15.0  # On a server, a killed process keeps a channel's lock for this long.
    scheduler_tick_seconds: float = 2.0  # How often the project's files and the waiting alerts are checked.
    discovery_seconds: float = 300.0  # How often the scheduler looks for new tables and columns.
    revisit_seconds: float = 300.0  # How often the scheduler checks whether a failing window has been repaired.
    alert_wait_seconds: float = 300.0  # How long the scheduler's alerts wait for scans that have not ended.
    slow_scan_seconds: float = 10.0  # A scan that runs longer lets the next table start beside it.
    slow_source_seconds: float = 5.0  # Other sources do not wait for one that takes longer.
    bucket_seconds: int = 30  # A bucket's server may be silent for this long, on each try of a request.
    catalog_seconds: float = 120.0  # An Iceberg catalog has this long to load a table, and ten times it to list all.
    webhook_seconds: float = 10.0  # A webhook has this long to connect, and as long again to answer.
    failed_sending_seconds: float = 10.0  # One pass spends at most this on failing retries, and on new alerts.
    first_retry_seconds: float = 15.0  # The resident scheduler doubles it after each failure.


tuning = Tuning()
