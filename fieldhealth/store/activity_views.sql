-- In DuckDB's dialect. Each view starts at a line that names it. The names with _ in front are the store's tables.

-- always delta_commits
SELECT path, version, make_timestamptz(point) AS timestamp, operation,
       (actions -> '$[0][1].operationParameters') AS operation_parameters, metrics::JSON AS operation_metrics,
       user_name, engine, (actions ->> '$[0][1].clusterId') AS cluster_id, is_write::BOOLEAN AS is_write,
       rows_added, rows_updated, rows_deleted, files_added, files_removed, bytes_added, bytes_removed
FROM _commits

-- always delta_actions
SELECT path, version, make_timestamptz(point) AS timestamp, action, try(url_decode(body ->> 'path')) AS file_path,
       try_cast(body ->> 'size' AS BIGINT) AS size_bytes, try_cast(body ->> 'dataChange' AS BOOLEAN) AS data_change,
       body::JSON AS details
FROM (
    SELECT path, version, point, (pair ->> 0) AS action, (pair -> 1) AS body
    FROM (SELECT path, version, point, unnest(json_extract(actions, '$[*]')) AS pair FROM _commits)
) WHERE body::VARCHAR != '{}'

-- always delta_files
SELECT path, file_path, size_bytes, row_count AS "rows", partition_values::JSON AS partition_values,
       nullif(vector, '') AS deletion_vector, added AS added_version, removed AS removed_version
FROM _files

-- always delta_tables
SELECT path, status, (checkpoint ->> 'version')::BIGINT AS version, files, size_bytes, row_count AS "rows",
       make_timestamptz(last_commit) AS last_commit_at, make_timestamptz(last_write) AS last_write_at,
       (checkpoint ->> 'id') AS table_id, (checkpoint ->> 'name') AS name,
       from_json(checkpoint -> 'partitionColumns', '["VARCHAR"]') AS partition_columns, error
FROM _tables

-- always pipeline_events
SELECT make_timestamptz(point) AS timestamp, source AS _source_pipeline, details::JSON AS details,
       unnest(from_json(body, getvariable('event_fields')))
FROM (
    SELECT source, point, body, details FROM _events
    UNION ALL -- A scan appears as a pipeline run of three events, whose one flow is its table.
    SELECT 'fieldhealth', if(kind = 'create_update', ended - floor(seconds::DOUBLE * 1e6)::BIGINT, ended),
           json_object(
               'id', update_id || '-' || kind, 'event_type', kind, 'message', table_name || ': ' || status,
               'level', CASE status WHEN 'error' THEN 'ERROR' WHEN 'failed' THEN 'WARN' ELSE 'INFO' END,
               'origin', json_object('pipeline_id', 'fieldhealth', 'pipeline_name', pipeline,
                                     'update_id', update_id, 'flow_name', table_name))::VARCHAR,
           json_object(kind, CASE kind
               WHEN 'create_update' THEN json_object('cause', if(scheduled = 1, 'SCHEDULE', 'USER_ACTION'))
               WHEN 'flow_progress' THEN json_object('metrics', json_object('num_upserted_rows', row_count))
               ELSE json_object('state', outcome) END)::VARCHAR
    FROM _scan_runs, (VALUES ('create_update'), ('flow_progress'), ('update_progress')) AS kinds(kind)
)

-- always jobs_stats
SELECT u.pipeline_id, u.pipeline_name, u.update_id, j.job_id, j.job_run_id, j.job_name,
       make_timestamptz(j.start) AS job_run_start_time, make_timestamptz(j.finish) AS job_run_end_time,
       coalesce(j.status, 'UNKNOWN') AS job_run_status, j.pipeline_tags, j.job_tags
FROM (
    SELECT origin.pipeline_id, origin.update_id, max(origin.pipeline_name) AS pipeline_name,
           epoch_us(min(timestamp)) AS start
    FROM pipeline_events WHERE origin.update_id IS NOT NULL GROUP BY 1, 2
) AS u JOIN _job_runs AS j
    ON j.pipeline_id = u.pipeline_id AND j.start > u.start - 300e6::BIGINT AND j.start < u.start + 300e6::BIGINT
QUALIFY row_number() OVER (PARTITION BY u.pipeline_id, u.update_id ORDER BY abs(j.start - u.start), j.start) = 1
ORDER BY job_run_start_time DESC

-- default pipeline_expectations
SELECT coalesce(max(origin.pipeline_name), max(_source_pipeline)) AS pipeline_name, origin.pipeline_id, origin.update_id,
       (found ->> 'dataset') AS dataset, (found ->> 'name') AS expectation, max(timestamp) AS timestamp,
       coalesce(sum(try_cast(found ->> 'passed_records' AS UBIGINT)), 0)::BIGINT AS passed_records,
       coalesce(sum(try_cast(found ->> 'failed_records' AS UBIGINT)), 0)::BIGINT AS failed_records,
       100 * failed_records / nullif(passed_records + failed_records, 0) AS failed_percent
FROM (
    SELECT origin, timestamp, _source_pipeline,
           unnest(json_extract(details, '$.flow_progress.data_quality.expectations[*]')) AS found
    FROM pipeline_events
) WHERE (found ->> 'name') IS NOT NULL
GROUP BY origin.pipeline_id, origin.update_id, dataset, expectation ORDER BY 6 DESC, dataset, expectation

-- default events_summary
WITH endings AS ( -- An export without details has how an update ended only in its messages.
    SELECT (body ->> '$.origin.pipeline_id') AS ended_pipeline, (body ->> '$.origin.update_id') AS ended_update,
           arg_max(outcome, point) AS ending
    FROM _events WHERE outcome IN ('COMPLETED', 'FAILED', 'CANCELED') GROUP BY 1, 2
), events AS (
    SELECT origin, timestamp, _source_pipeline, ending,
           if(event_type = 'update_progress', details ->> '$.update_progress.state', NULL) AS state,
           if(event_type = 'create_update', details -> '$.create_update', NULL) AS created,
           if(event_type = 'flow_progress' AND json_exists(details, '$.flow_progress.metrics'),
              details -> '$.flow_progress', NULL) AS flow,
           coalesce(try_cast(flow ->> '$.metrics.num_upserted_rows' AS BIGINT), 0) AS upserted,
           coalesce(try_cast(flow ->> '$.metrics.num_deleted_rows' AS BIGINT), 0) AS deleted,
           coalesce(try_cast(flow ->> '$.metrics.num_output_rows' AS BIGINT), 0) AS output_rows
    FROM pipeline_events
    LEFT JOIN endings ON ended_update = origin.update_id AND ended_pipeline IS NOT DISTINCT FROM origin.pipeline_id
    WHERE origin.update_id IS NOT NULL
)
SELECT coalesce(max(origin.pipeline_name), max(_source_pipeline)) AS pipeline_name, origin.pipeline_id, origin.update_id,
       coalesce(max(ending), arg_max(state, timestamp)) AS run_status,
       max(created ->> 'cause') AS trigger_cause,
       bool_or(try_cast(created ->> 'full_refresh' AS BOOLEAN)) AS is_full_refresh,
       max(created ->> '$.runtime_version.dbr_version') AS dbr_version,
       max(CASE WHEN try_cast(created ->> '$.config.serverless' AS BOOLEAN) THEN 'Serverless'
                WHEN created IS NOT NULL THEN 'Classic' END) AS compute_type,
       min(timestamp) AS run_start_time, max(timestamp) AS run_end_time,
       round((epoch(run_end_time) - epoch(run_start_time)) / 60, 2) AS duration_minutes,
       count(DISTINCT origin.flow_name) FILTER (flow IS NOT NULL) AS tables_processed,
       sum(if(upserted + deleted = 0, output_rows, upserted))::BIGINT AS total_upserted_rows,
       sum(deleted)::BIGINT AS total_deleted_rows,
       total_upserted_rows + total_deleted_rows AS total_rows_affected,
       coalesce(sum(try_cast(flow ->> '$.data_quality.dropped_records' AS BIGINT)), 0)::BIGINT AS total_dropped_records
FROM events GROUP BY origin.pipeline_id, origin.update_id ORDER BY run_start_time DESC

-- default delta_most_changed
SELECT path, count(*) AS commits, count(*) FILTER (is_write) AS writes, sum(rows_added) AS rows_added,
       sum(bytes_added) AS bytes_added, max(timestamp) AS last_commit_at
FROM delta_commits GROUP BY path ORDER BY commits DESC, path

-- default delta_size_over_time
WITH changes AS (
    SELECT path, added_version AS version, 1 AS files, size_bytes FROM delta_files
    UNION ALL SELECT path, removed_version, -1, -size_bytes FROM delta_files WHERE removed_version IS NOT NULL
    UNION ALL SELECT path, version, 0, 0 FROM delta_commits
), totals AS (
    SELECT path, version, sum(sum(files)) OVER so_far AS files, sum(sum(size_bytes)) OVER so_far AS size_bytes
    FROM changes GROUP BY path, version WINDOW so_far AS (PARTITION BY path ORDER BY version)
)
SELECT path, version, timestamp, files::BIGINT AS files, size_bytes::BIGINT AS size_bytes
FROM totals JOIN delta_commits USING (path, version) ORDER BY path, version

-- default delta_active_users
SELECT user_name, count(*) AS commits, list(DISTINCT path ORDER BY path) AS paths, max(timestamp) AS last_commit_at
FROM delta_commits GROUP BY user_name ORDER BY commits DESC, user_name

-- default delta_last_optimize
SELECT t.path, max(c.timestamp) AS last_optimize_at, max(c.version) AS version,
       arg_max_null(c.operation_parameters ->> 'zOrderBy', c.version) AS z_order_by
FROM delta_tables AS t LEFT JOIN delta_commits AS c ON c.path = t.path AND c.operation = 'OPTIMIZE'
WHERE t.status = 'active' GROUP BY t.path ORDER BY last_optimize_at NULLS FIRST, t.path

-- default delta_small_files
SELECT path, count(*) AS files, count(*) FILTER (f.size_bytes < 32 << 20) AS small_files,
       round(avg(f.size_bytes))::BIGINT AS average_bytes
FROM delta_files AS f JOIN delta_tables AS t USING (path) WHERE removed_version IS NULL AND t.status = 'active'
GROUP BY path ORDER BY small_files DESC, average_bytes, path

-- default delta_last_write
SELECT path, last_write_at, round((epoch(now()) - epoch(last_write_at)) / 86400, 2) AS days_since
FROM delta_tables WHERE status = 'active' ORDER BY last_write_at NULLS FIRST, path

-- default delta_deletes
SELECT c.path, c.version, c.timestamp, c.user_name, (c.operation_parameters ->> 'predicate') AS predicate,
       c.rows_deleted, a.action, a.file_path
FROM delta_commits AS c LEFT JOIN (FROM delta_actions WHERE action IN ('add', 'remove')) AS a USING (path, version)
WHERE c.operation = 'DELETE' ORDER BY c.timestamp DESC, c.path, a.action DESC, a.file_path
