-- The store's current format, for both back ends. It also runs within an upgrade, where some of it exists already.
-- Times are ISO 8601 text, except for points. A point is a time in microseconds since 1970.
-- A NUMBER holds an integer, a float, or the text of a number that is too long for either.

-- A monitored table or a collected log. Each project has its own rows here, which keeps projects apart.
CREATE TABLE IF NOT EXISTS tables (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    project TEXT, -- Null while only scripts have scanned it.
    project_file TEXT, -- The project file that last wrote to it, relative to the store. It is empty on a server.
    ordinal INTEGER NOT NULL, -- 0 for the first table of this name in the store, 1 for the second, and so on.
    UNIQUE (name, ordinal)
);

-- What discover, each and timestamp: auto have found out about a table. A changed row gets a new id.
CREATE TABLE IF NOT EXISTS discovered (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    table_id INTEGER NOT NULL UNIQUE REFERENCES tables,
    origin TEXT, -- A digest of the database or folder in which it was discovered, if it was.
    path TEXT NOT NULL, -- JSON: where it is in there.
    timestamp TEXT,
    schedule TEXT, -- How often rows came when the timestamp was chosen.
    chosen_at INTEGER, -- The point at which a timestamp was last looked for.
    columns TEXT NOT NULL -- JSON: the columns that each pattern has ever matched, by a digest of the pattern.
);

CREATE TABLE IF NOT EXISTS scans (
    id INTEGER PRIMARY KEY,
    table_id INTEGER NOT NULL REFERENCES tables,
    stored_at TEXT NOT NULL,
    seconds REAL NOT NULL,
    status TEXT NOT NULL,
    backfill BOOLEAN NOT NULL,
    scheduled BOOLEAN NOT NULL, -- Made by the scheduler.
    as_at INTEGER NOT NULL, -- The time that the run was as at, as a point.
    point INTEGER NOT NULL, -- Of its newest reading.
    row_count INTEGER,
    version INTEGER -- Of a Delta table.
);

CREATE INDEX IF NOT EXISTS scans_by_table ON scans (table_id);
CREATE INDEX IF NOT EXISTS scans_by_point ON scans (point);
CREATE INDEX IF NOT EXISTS scans_by_time ON scans (stored_at);
CREATE INDEX IF NOT EXISTS scheduled_scans ON scans (id) WHERE scheduled;
CREATE INDEX IF NOT EXISTS scheduled_scans_by_table ON scans (table_id) WHERE scheduled;

CREATE TABLE IF NOT EXISTS monitors (
    id INTEGER PRIMARY KEY,
    table_id INTEGER NOT NULL REFERENCES tables,
    name TEXT NOT NULL,
    in_project BOOLEAN NOT NULL, -- False for a script's monitor and for a retired one.
    series TEXT NOT NULL,
    newest_point INTEGER, -- Of that series' readings, so that lists of all monitors need not search. Null if not known.
    UNIQUE (table_id, name)
);

CREATE TABLE IF NOT EXISTS groups (
    id INTEGER PRIMARY KEY,
    table_id INTEGER REFERENCES tables,
    identity TEXT NOT NULL, -- Its values as JSON, or a digest of that if one of them may be a secret.
    label TEXT, -- JSON
    UNIQUE (table_id, identity)
);
INSERT INTO groups VALUES (0, NULL, '{}', NULL) ON CONFLICT DO NOTHING; -- The whole table.

-- One measure of one monitor in one scan. series and clock are digests, so that no filter is stored.
CREATE TABLE IF NOT EXISTS readings (
    id INTEGER PRIMARY KEY,
    scan_id INTEGER NOT NULL REFERENCES scans,
    monitor_id INTEGER NOT NULL REFERENCES monitors,
    broken BOOLEAN NOT NULL,
    series TEXT NOT NULL,
    clock TEXT NOT NULL,
    point INTEGER NOT NULL,
    at TEXT NOT NULL,
    window_start TEXT,
    window_end TEXT,
    test TEXT NOT NULL,
    column_name TEXT,
    metric TEXT NOT NULL,
    mode TEXT NOT NULL,
    level TEXT NOT NULL,
    dimension TEXT NOT NULL,
    -- A summary of its results, so that listings need not read them.
    status TEXT NOT NULL,
    urgency INTEGER NOT NULL, -- Among a monitor's readings in one scan, the lowest urgency gives its status.
    day TEXT NOT NULL, -- The day whose score it counts towards.
    row_count INTEGER, -- Null unless it counts failing rows.
    failing INTEGER
);
CREATE INDEX IF NOT EXISTS readings_by_monitor ON readings (monitor_id, point);
CREATE INDEX IF NOT EXISTS readings_by_series ON readings (series, point);
CREATE INDEX IF NOT EXISTS readings_by_clock ON readings (clock, point);
CREATE INDEX IF NOT EXISTS readings_by_point ON readings (point, monitor_id);
CREATE INDEX IF NOT EXISTS broken_readings ON readings (monitor_id, point) WHERE broken;

CREATE TABLE IF NOT EXISTS scores (
    day TEXT NOT NULL,
    table_id INTEGER NOT NULL REFERENCES tables,
    dimension TEXT NOT NULL,
    row_count INTEGER NOT NULL,
    failing INTEGER NOT NULL,
    PRIMARY KEY (day, table_id, dimension)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS scores_by_table ON scores (table_id, day);
CREATE TRIGGER IF NOT EXISTS scored AFTER INSERT ON readings WHEN new.row_count BEGIN
    INSERT INTO scores
    SELECT new.day, table_id, new.dimension, new.row_count, new.failing FROM monitors WHERE id = new.monitor_id
    ON CONFLICT (day, table_id, dimension)
    DO UPDATE SET row_count = row_count + new.row_count, failing = failing + new.failing;
END;
CREATE TRIGGER IF NOT EXISTS unscored AFTER DELETE ON readings WHEN old.row_count BEGIN
    UPDATE scores SET row_count = row_count - old.row_count, failing = failing - old.failing
    WHERE (day, dimension) = (old.day, old.dimension)
        AND table_id = (SELECT table_id FROM monitors WHERE id = old.monitor_id);
    DELETE FROM scores WHERE day = old.day AND row_count = 0;
END;

CREATE TABLE IF NOT EXISTS results (
    reading_id INTEGER NOT NULL REFERENCES readings,
    group_id INTEGER NOT NULL REFERENCES groups,
    status TEXT NOT NULL,
    value NUMBER,
    lower NUMBER,
    upper NUMBER,
    row_count INTEGER,
    failing INTEGER,
    incident_id INTEGER REFERENCES incidents,
    message TEXT, -- Null for a result that passed or is learning.
    PRIMARY KEY (reading_id, group_id)
) WITHOUT ROWID;

-- What bands are learned from: one measure in one scan, for all the groups that had rows, whichever monitor asked.
CREATE TABLE IF NOT EXISTS history (
    series TEXT NOT NULL,
    noun TEXT NOT NULL,
    point INTEGER NOT NULL,
    start INTEGER NOT NULL, -- Of the window, as a point.
    local INTEGER NOT NULL, -- The time that seasons go by: seconds since 1970 on the table's clock.
    trained BOOLEAN NOT NULL,
    -- For each group, little-endian: its id (int64), value (float64) and rows (int64). Null before the first row.
    samples BLOB,
    -- A series' digest covers its table's name. The table's ordinal tells tables of the same name apart.
    table_ordinal INTEGER NOT NULL DEFAULT 0,
    age INTEGER -- Microseconds from the point to the measurement. Null if that is not known.
);
CREATE UNIQUE INDEX IF NOT EXISTS history_by_series ON history (series, table_ordinal, point, noun);

-- The series that change as their windows age, or were suspected of it.
CREATE TABLE IF NOT EXISTS maturity (
    table_id INTEGER NOT NULL REFERENCES tables,
    series TEXT NOT NULL,
    noun TEXT NOT NULL,
    state TEXT NOT NULL, -- suspected, confirmed or cleared
    point INTEGER NOT NULL, -- Of the window at which it got this state.
    settled INTEGER, -- The age from which its windows stop changing. Null if that is not known.
    PRIMARY KEY (table_id, series, noun)
) WITHOUT ROWID;

-- Further measurements of the windows in history, taken at other ages. The columns mean the same as there.
CREATE TABLE IF NOT EXISTS other_ages (
    table_id INTEGER NOT NULL REFERENCES tables,
    series TEXT NOT NULL,
    noun TEXT NOT NULL,
    point INTEGER NOT NULL,
    start INTEGER NOT NULL,
    local INTEGER NOT NULL,
    trained BOOLEAN NOT NULL,
    samples BLOB NOT NULL,
    age INTEGER NOT NULL,
    PRIMARY KEY (table_id, series, noun, point, age)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS incidents (
    id INTEGER PRIMARY KEY,
    table_id INTEGER NOT NULL REFERENCES tables,
    monitor_id INTEGER REFERENCES monitors, -- Null when the table as a whole has no rows or cannot be read.
    group_id INTEGER NOT NULL REFERENCES groups,
    status TEXT NOT NULL, -- open, acknowledged, muted or resolved. Listings show stopped in place of the first three.
    muted_until TEXT,
    level TEXT NOT NULL,
    cause TEXT NOT NULL, -- failed, no_data or error
    message TEXT NOT NULL,
    result TEXT NOT NULL, -- JSON: its latest failure, which outlives the retention of results.
    samples TEXT, -- JSON: some failing rows.
    commits TEXT, -- JSON: those of a Delta table since the last good scan.
    channels TEXT NOT NULL, -- JSON: the channels that were notified of it.
    notified_at INTEGER NOT NULL, -- When they were last notified, as a point.
    notified_as_at INTEGER NOT NULL, -- The time that the notifying run was as at, as a point.
    occurrences INTEGER NOT NULL,
    series TEXT NOT NULL, -- The clock, for a table's incident.
    first_point INTEGER NOT NULL,
    last_point INTEGER NOT NULL, -- Of a failure.
    level_shift BOOLEAN NOT NULL DEFAULT 0, -- A learned band has failed so often that the change seems to last.
    metric TEXT NOT NULL, -- Of its latest failure.
    normal_lower REAL, -- The band of that failure, if it was learned.
    normal_upper REAL,
    expected REAL, -- The middle of that band.
    feedback TEXT, -- false_alarm or confirmed
    opened_at TEXT NOT NULL,
    last_seen_at TEXT NOT NULL,
    resolved_at TEXT,
    resolution TEXT,
    since TEXT NOT NULL, -- The start of its first failing window, on the table's clock.
    windowed BOOLEAN NOT NULL DEFAULT 0, -- Each of its scans had rows of its own, and did not read all records.
    stopped_at INTEGER, -- When newer windows began to pass, as a point. Null while the newest window fails.
    stop_notified BOOLEAN NOT NULL DEFAULT 0, -- Its channels know that it has stopped.
    resumed BOOLEAN NOT NULL DEFAULT 0, -- It has stopped and failed again.
    status_before_retiring TEXT, -- Set if its monitor left the project, so that it can come back.
    parent_id INTEGER REFERENCES incidents, -- The incident to look at first, if they share a cause.
    grouped BOOLEAN NOT NULL DEFAULT 0, -- Its parent has been looked for.
    owner TEXT,
    tags TEXT NOT NULL DEFAULT '[]', -- JSON
    description TEXT,
    runbook TEXT,
    explanation TEXT -- JSON: the last cause that was found. It names values of rows, and is deleted with the samples.
);
CREATE UNIQUE INDEX IF NOT EXISTS active ON incidents (table_id, coalesce(monitor_id, 0), group_id, (cause = 'error'))
    WHERE status != 'resolved' AND stopped_at IS NULL;
CREATE INDEX IF NOT EXISTS stopped ON incidents (table_id, windowed, last_point)
    WHERE status != 'resolved' AND stopped_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS waiting ON incidents (table_id, iif(stop_notified, stopped_at, 0))
    WHERE status != 'resolved' AND stopped_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS muted ON incidents (muted_until) WHERE status = 'muted';
CREATE INDEX IF NOT EXISTS with_samples ON incidents (monitor_id) WHERE samples IS NOT NULL OR explanation IS NOT NULL;
CREATE INDEX IF NOT EXISTS children ON incidents (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS ungrouped ON incidents (table_id) WHERE NOT grouped;
CREATE INDEX IF NOT EXISTS retired ON incidents (table_id) WHERE status_before_retiring IS NOT NULL;

CREATE INDEX IF NOT EXISTS unresolved_by_level ON incidents (table_id, level) WHERE status != 'resolved';
CREATE INDEX IF NOT EXISTS incidents_in_order ON incidents
    ((status = 'resolved'), (level != 'critical'), (level = 'info'), id);
CREATE INDEX IF NOT EXISTS resolved_incidents ON incidents (resolved_at, id) WHERE status = 'resolved';
CREATE INDEX IF NOT EXISTS incidents_by_series ON incidents (series, last_point);

-- The windows in which an incident fails. A repaired window is deleted. An incident over all records has one row.
CREATE TABLE IF NOT EXISTS incident_windows (
    incident_id INTEGER NOT NULL REFERENCES incidents,
    clock TEXT NOT NULL,
    point INTEGER NOT NULL,
    start TEXT NOT NULL, -- Like at, on the table's clock. They are equal for a scan that has no window.
    at TEXT NOT NULL,
    newest BOOLEAN NOT NULL, -- No later window has been judged.
    rereadable BOOLEAN NOT NULL, -- False for the rows of a frame.
    empty BOOLEAN NOT NULL, -- It had no rows.
    PRIMARY KEY (incident_id, clock, point, start)
) WITHOUT ROWID;

-- When a failing window was last read, and from what. It decides when the window is read again.
-- A row with no monitor says that the table may have failing windows that are not listed here.
CREATE TABLE IF NOT EXISTS revisits (
    table_id INTEGER NOT NULL REFERENCES tables,
    monitor TEXT NOT NULL, -- A digest of the monitor's settings.
    start TEXT NOT NULL,
    at TEXT NOT NULL,
    source_version TEXT, -- A digest. Null if the source cannot show whether it has changed.
    numbers TEXT NOT NULL, -- A digest of what was measured.
    read_at INTEGER NOT NULL, -- As a point.
    runs_between INTEGER NOT NULL, -- Without a version, it is read again after this many runs.
    runs_since INTEGER NOT NULL,
    PRIMARY KEY (table_id, monitor, start, at)
) WITHOUT ROWID;

-- The values that a person has called normal.
CREATE TABLE IF NOT EXISTS accepted (
    incident_id INTEGER NOT NULL REFERENCES incidents,
    series TEXT NOT NULL,
    metric TEXT NOT NULL,
    group_id INTEGER NOT NULL REFERENCES groups,
    value REAL NOT NULL,
    point INTEGER -- Set if the value is normal in that scan only, since the whole series has moved to its level.
);
CREATE INDEX IF NOT EXISTS accepted_by_series ON accepted (series);

CREATE TABLE IF NOT EXISTS incident_events (
    id INTEGER PRIMARY KEY,
    incident_id INTEGER NOT NULL REFERENCES incidents,
    time TEXT NOT NULL,
    author TEXT NOT NULL,
    event TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS events_by_incident ON incident_events (incident_id);

-- Alerts that a channel has yet to take. A channel is known by its name alone.
CREATE TABLE IF NOT EXISTS deliveries (
    id INTEGER PRIMARY KEY AUTOINCREMENT, -- They are sent in this order.
    table_id INTEGER NOT NULL REFERENCES tables,
    channel TEXT NOT NULL,
    payload TEXT NOT NULL, -- JSON, as a webhook gets it.
    attempts INTEGER NOT NULL DEFAULT 0,
    tried_at INTEGER NOT NULL DEFAULT 0, -- As a point.
    error TEXT,
    holds_up TEXT NOT NULL DEFAULT 'none', -- Which later ones its failure makes wait: all, incidents or none.
    reached TEXT NOT NULL DEFAULT '', -- Digests of a mail's recipients who have it.
    merged BOOLEAN NOT NULL DEFAULT 0 -- It is a whole message, which may be sent. Until then it holds one scan's events.
);

-- The incidents that have no alert in an on-call service, because that of a related incident stands for them.
CREATE TABLE IF NOT EXISTS covered (
    channel TEXT NOT NULL,
    incident_id INTEGER NOT NULL REFERENCES incidents,
    PRIMARY KEY (channel, incident_id)
) WITHOUT ROWID;

-- What a table's profile measured, from one change to the next. series and recipe are digests.
CREATE TABLE IF NOT EXISTS profiles (
    id INTEGER PRIMARY KEY,
    table_id INTEGER NOT NULL REFERENCES tables,
    version INTEGER NOT NULL,
    series TEXT NOT NULL, -- Of its timestamp, zone and filter: windows of one series replace each other.
    recipe TEXT NOT NULL,
    about TEXT NOT NULL -- JSON: its model_id column, and the kind and description of each custom metric.
);

CREATE TABLE IF NOT EXISTS profile_windows (
    id INTEGER PRIMARY KEY,
    table_id INTEGER NOT NULL REFERENCES tables,
    profile_id INTEGER NOT NULL REFERENCES profiles,
    series TEXT NOT NULL,
    granularity TEXT NOT NULL, -- Or snapshot, or baseline.
    start INTEGER NOT NULL, -- As points. A snapshot starts and ends at its time, and a baseline at 0.
    "end" INTEGER NOT NULL,
    as_at INTEGER NOT NULL,
    stored_at INTEGER NOT NULL,
    origin TEXT, -- The version of a Delta table; for a baseline, a digest of its files.
    row_count INTEGER NOT NULL,
    labelled INTEGER NOT NULL,
    compared BOOLEAN NOT NULL DEFAULT 0, -- Whether its drift is up to date.
    UNIQUE (table_id, series, granularity, start)
);
CREATE INDEX IF NOT EXISTS windows_to_compare ON profile_windows (table_id, series) WHERE NOT compared;

CREATE TABLE IF NOT EXISTS profile_records (
    window_id INTEGER NOT NULL REFERENCES profile_windows,
    slice_key TEXT,
    slice_value TEXT,
    model_id TEXT,
    column_name TEXT NOT NULL,
    data_type TEXT,
    numbers TEXT NOT NULL, -- JSON, which may hold Infinity and NaN.
    items TEXT, -- JSON: the commonest values, their counts, and how many values there are.
    sketch BLOB -- Little-endian: each run's value (float64), then each run's weight (int64).
);
CREATE INDEX IF NOT EXISTS records_by_window ON profile_records (window_id, column_name);

CREATE TABLE IF NOT EXISTS profile_drift (
    window_id INTEGER NOT NULL REFERENCES profile_windows,
    other_start INTEGER, -- Of the window that it is compared with; null for the baseline.
    other_end INTEGER,
    slice_key TEXT,
    slice_value TEXT,
    model_id TEXT,
    column_name TEXT NOT NULL,
    data_type TEXT,
    numbers TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS drift_by_window ON profile_drift (window_id, column_name);

-- A Delta table's log, a pipeline's event log, or the export of job runs.
CREATE TABLE IF NOT EXISTS sources (
    id INTEGER PRIMARY KEY,
    table_id INTEGER NOT NULL REFERENCES tables,
    kind TEXT NOT NULL, -- delta, events or jobs
    status TEXT NOT NULL DEFAULT 'active', -- Or gone from the project, or replaced by a new table at its path.
    checkpoint TEXT NOT NULL DEFAULT '{}', -- JSON: how far it was read.
    error TEXT,
    due INTEGER -- The point at which it must be judged again, though nothing is new.
);
CREATE UNIQUE INDEX IF NOT EXISTS current_sources ON sources (table_id) WHERE status != 'replaced';

-- When each project's scheduler last collected.
CREATE TABLE IF NOT EXISTS collections (
    project TEXT NOT NULL,
    project_file TEXT NOT NULL,
    point INTEGER NOT NULL,
    PRIMARY KEY (project, project_file)
);

CREATE TABLE IF NOT EXISTS commits (
    source_id INTEGER NOT NULL REFERENCES sources,
    version INTEGER NOT NULL,
    point INTEGER NOT NULL,
    operation TEXT,
    user_name TEXT,
    engine TEXT,
    is_write BOOLEAN NOT NULL,
    rows_added INTEGER,
    rows_updated INTEGER,
    rows_deleted INTEGER,
    files_added INTEGER NOT NULL,
    files_removed INTEGER NOT NULL,
    bytes_added INTEGER NOT NULL,
    metrics TEXT NOT NULL, -- JSON
    UNIQUE (source_id, version)
);
CREATE INDEX IF NOT EXISTS commits_by_point ON commits (point);

CREATE TABLE IF NOT EXISTS commit_actions (
    source_id INTEGER NOT NULL REFERENCES sources,
    version INTEGER NOT NULL,
    -- JSON: the kind and body of each action, with commitInfo first. Statistics hold row values and are left out.
    actions TEXT NOT NULL,
    UNIQUE (source_id, version)
);

CREATE TABLE IF NOT EXISTS files (
    source_id INTEGER NOT NULL REFERENCES sources,
    path TEXT NOT NULL,
    vector TEXT NOT NULL, -- The id of its deletion vector, if any.
    size INTEGER,
    row_count INTEGER,
    partition_values TEXT, -- JSON
    added INTEGER NOT NULL, -- The first version known to have it.
    removed INTEGER -- The first version known not to have it.
);
CREATE UNIQUE INDEX IF NOT EXISTS live_files ON files (source_id, index_key(path), index_key(vector))
    WHERE removed IS NULL;
CREATE INDEX IF NOT EXISTS removed_files ON files (source_id, removed) WHERE removed IS NOT NULL;

CREATE TABLE IF NOT EXISTS events (
    source_id INTEGER NOT NULL REFERENCES sources,
    digest BLOB NOT NULL,
    point INTEGER NOT NULL,
    pipeline TEXT,
    update_id TEXT,
    outcome TEXT, -- COMPLETED, FAILED or CANCELED if it ends an update, or else as in event_outcomes.py.
    body TEXT NOT NULL, -- JSON, without the timestamp and the details.
    details TEXT, -- JSON
    UNIQUE (source_id, digest)
);
CREATE INDEX IF NOT EXISTS outcomes ON events (source_id, point) WHERE outcome IS NOT NULL;
CREATE INDEX IF NOT EXISTS outcomes_by_point ON events (point) WHERE outcome IS NOT NULL;

CREATE TABLE IF NOT EXISTS job_runs (
    source_id INTEGER NOT NULL REFERENCES sources,
    job_run_id TEXT NOT NULL,
    pipeline_id TEXT NOT NULL,
    job_id TEXT,
    job_name TEXT,
    start INTEGER NOT NULL,
    "end" INTEGER,
    status TEXT,
    pipeline_tags TEXT NOT NULL,
    job_tags TEXT NOT NULL,
    UNIQUE (source_id, job_run_id, pipeline_id)
);
