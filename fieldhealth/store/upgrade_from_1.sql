-- Format 1 knew a table by its name alone. Here each table gets an id, for each project that has monitors on it.
-- The tables that change are set aside, made anew by schema.sql, and filled again.

CREATE TEMP TABLE old_scans AS SELECT * FROM scans;
CREATE TEMP TABLE old_monitors AS SELECT * FROM monitors;
CREATE TEMP TABLE old_groups AS SELECT * FROM groups WHERE id > 0;
CREATE TEMP TABLE old_incidents AS SELECT * FROM incidents;
CREATE TEMP TABLE old_deliveries AS SELECT * FROM deliveries;
CREATE TEMP TABLE old_profiles AS SELECT * FROM profiles;
CREATE TEMP TABLE old_profile_windows AS SELECT * FROM profile_windows;
CREATE TEMP TABLE old_sources AS SELECT * FROM sources;
CREATE TEMP TABLE old_collections AS SELECT * FROM collections;
CREATE TEMP TABLE old_job_runs AS SELECT * FROM job_runs;
DROP TRIGGER scored;
DROP TRIGGER unscored;
DROP TABLE scans;
DROP TABLE monitors;
DROP TABLE groups;
DROP TABLE scores;
DROP TABLE incidents;
DROP TABLE deliveries;
DROP TABLE profiles;
DROP TABLE profile_windows;
DROP TABLE sources;
DROP TABLE collections;
DROP TABLE job_runs;
DROP INDEX history_by_series;
DROP INDEX readings_by_point;
ALTER TABLE history ADD COLUMN table_ordinal INTEGER NOT NULL DEFAULT 0;
ALTER TABLE history ADD COLUMN age INTEGER;
ALTER TABLE accepted ADD COLUMN point INTEGER;
ALTER TABLE commit_actions DROP COLUMN info;

-- schema.sql

-- A project file that is gone was renamed, if another one that exists has monitors on the same table.
CREATE TEMP TABLE existing_files AS
SELECT table_name, max(project) AS file FROM old_monitors WHERE file_exists(project) GROUP BY table_name;
UPDATE old_monitors SET project = file FROM existing_files AS e
WHERE e.table_name = old_monitors.table_name AND project NOT NULL AND NOT file_exists(project);

INSERT INTO tables (name, project, project_file, ordinal)
SELECT name, file_name(file), max(file), row_number() OVER (PARTITION BY name ORDER BY min(id)) - 1
FROM (SELECT id, table_name AS name, project AS file FROM old_monitors WHERE project NOT NULL
      UNION ALL SELECT id, name, project FROM old_sources WHERE status != 'replaced')
GROUP BY name, file_name(file);

INSERT OR IGNORE INTO tables (name, ordinal)
SELECT table_name, 0 FROM old_monitors UNION SELECT table_name, 0 FROM old_profiles
UNION SELECT table_name, 0 FROM old_scans UNION SELECT table_name, 0 FROM old_groups UNION SELECT name, 0 FROM old_sources;

-- A row whose project is not known goes to the first table of its name.
CREATE TEMP TABLE first_tables AS SELECT name AS table_name, id AS first_id FROM tables WHERE ordinal = 0;

INSERT INTO monitors
SELECT m.id, coalesce(t.id, first_id), m.name, m.project NOT NULL, series, NULL
FROM old_monitors AS m JOIN first_tables USING (table_name)
LEFT JOIN tables AS t ON t.name = m.table_name AND t.project = file_name(m.project);

INSERT INTO scans
SELECT id, coalesce(table_id, first_id), stored_at, seconds, status, backfill, scheduled, as_at, point, row_count, version
FROM old_scans JOIN first_tables USING (table_name)
LEFT JOIN (SELECT scan_id AS id, max(table_id) AS table_id FROM readings JOIN monitors AS m ON m.id = monitor_id
           GROUP BY scan_id) USING (id);

INSERT INTO scores
SELECT day, table_id, dimension, sum(row_count), sum(failing)
FROM readings JOIN monitors AS m ON m.id = monitor_id WHERE row_count GROUP BY day, table_id, dimension;

-- Each further table of a name gets a copy of its groups and history. The copied groups' ids are shifted.
CREATE TEMP TABLE shifts AS
SELECT id AS table_id, name AS table_name, ordinal, ordinal * (SELECT coalesce(max(id), 0) FROM old_groups) AS shift
FROM tables;
INSERT INTO groups SELECT id + shift, table_id, identity, label FROM old_groups JOIN shifts USING (table_name);
INSERT INTO history
SELECT series, noun, point, start, local, trained, iif(noun = 'changed', samples, shift_groups(samples, shift)), ordinal,
       age
FROM history JOIN (SELECT DISTINCT series, ordinal, shift FROM monitors JOIN shifts USING (table_id) WHERE ordinal > 0)
USING (series);
UPDATE results SET group_id = group_id + shift
FROM (SELECT r.id, shift FROM shifts JOIN monitors AS m USING (table_id) JOIN readings AS r ON r.monitor_id = m.id
      WHERE shift > 0) AS shifted
WHERE reading_id = shifted.id AND group_id > 0;

-- An incident about a table as a whole has no monitor. Its latest failure names one.
-- A level shift goes on up to the last scan that passed without being back at the earlier level.
INSERT INTO incidents (
    id, table_id, monitor_id, group_id, status, muted_until, level, cause, message, result, samples, commits, channels,
    notified_at, notified_as_at, occurrences, series, first_point, last_point, level_shift, metric, normal_lower,
    normal_upper, feedback, opened_at, last_seen_at, resolved_at, resolution, since)
SELECT i.id, coalesce(m.table_id, first_id), monitor_id, group_id, status, muted_until, level, cause, message, result,
       samples, commits, channels, told_at, told_as_at, occurrences, i.series, first_point,
       max(last_point, coalesce(shifted_point, last_point)), shifted_point NOT NULL, metric, normal_lower, normal_upper,
       feedback, opened_at, last_seen_at, resolved_at, resolution, strftime('%Y-%m-%dT%H:%M:%S+00:00', first_point / 1e6, 'unixepoch')
FROM old_incidents AS i JOIN first_tables USING (table_name)
LEFT JOIN monitors AS m ON m.id = coalesce(
    monitor_id, (SELECT id FROM old_monitors WHERE table_name = i.table_name AND name = i.result ->> 'monitor'));

UPDATE incidents SET group_id = group_id + shift FROM shifts WHERE shifts.table_id = incidents.table_id AND group_id > 0;

-- An incident's windows are those of its stored results. If none is left, its latest failure stands for them.
-- The windows of an incident that had recovered are not known to be repaired, and are not brought back.
CREATE TEMP TABLE old_windows AS
SELECT x.incident_id AS id, r.clock, r.point, coalesce(r.window_start, r.at) AS start, r.at, max(x.row_count) AS row_count
FROM results AS x JOIN readings AS r ON r.id = x.reading_id WHERE x.incident_id NOT NULL GROUP BY 1, 2, 3, 4;
CREATE INDEX old_windows_by_incident ON old_windows (id, point);
INSERT INTO old_windows
SELECT id, '', last_point, coalesce(result ->> '$.window.start', last_seen_at),
       coalesce(result ->> '$.window.end', last_seen_at), result ->> 'rows'
FROM incidents WHERE id NOT IN (SELECT id FROM old_windows);
UPDATE incidents SET since = start FROM old_windows AS w WHERE w.id = incidents.id AND w.point = first_point;
INSERT INTO incident_windows
SELECT id, clock, point, start, at, point = (SELECT max(point) FROM old_windows WHERE id = w.id), true, row_count IS 0
FROM old_windows AS w JOIN incidents USING (id) WHERE resolution IS NOT 'recovered' AND cause != 'error';

UPDATE incidents SET windowed = true WHERE id IN (SELECT incident_id FROM incident_windows WHERE start != at);
INSERT INTO revisits SELECT DISTINCT table_id, '', '', '', NULL, '', 0, 0, 0 FROM incidents WHERE status != 'resolved';
-- In format 1 a band had followed the fault by the time its incident was resolved. What it learned then stays normal.
UPDATE incidents SET normal_lower = NULL, normal_upper = NULL WHERE status = 'resolved';
UPDATE incidents SET grouped = true; -- Each was alerted on its own, and stays so.

UPDATE accepted SET group_id = (SELECT group_id FROM incidents WHERE id = incident_id);

INSERT INTO deliveries
SELECT d.id, coalesce(i.table_id, first_id), channel, payload, attempts, tried_at, error, holds_up, reached, true
FROM old_deliveries AS d JOIN first_tables USING (table_name)
LEFT JOIN incidents AS i ON i.id = payload ->> '$.events[0].incident.id';

INSERT INTO profiles
SELECT p.id, coalesce(m.table_id, first_id), version, p.series, recipe, about
FROM old_profiles AS p JOIN first_tables USING (table_name)
LEFT JOIN monitors AS m ON m.id = (SELECT id FROM old_monitors WHERE table_name = p.table_name AND name = 'profile');

INSERT INTO profile_windows
SELECT w.id, table_id, profile_id, w.series, granularity, start, "end", as_at, stored_at, origin, row_count, labelled,
       compared
FROM old_profile_windows AS w JOIN profiles AS p ON p.id = profile_id;

INSERT INTO sources
SELECT s.id, coalesce(t.id, first_id), kind, status, checkpoint, error, due
FROM old_sources AS s JOIN first_tables ON table_name = s.name
LEFT JOIN tables AS t ON t.name = s.name AND t.project = file_name(s.project);

INSERT INTO collections SELECT file_name(project), project, point FROM old_collections;
INSERT INTO job_runs SELECT * FROM old_job_runs;
-- Format 1 took less from an event and from a job run. Events are judged again, and exports of job runs read again.
UPDATE events SET outcome = event_outcome(body, details) WHERE outcome IS NULL;
UPDATE sources SET due = 0 WHERE kind = 'events';
UPDATE sources SET checkpoint = '{}' WHERE kind = 'jobs';
