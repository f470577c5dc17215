-- What a store in PostgreSQL has besides schema.sql. The functions come first, since indexes call them.

CREATE FUNCTION iif(boolean, anycompatible, anycompatible) RETURNS anycompatible LANGUAGE sql IMMUTABLE
    AS 'SELECT CASE WHEN $1 THEN $2 ELSE $3 END';

CREATE FUNCTION instr(text, text) RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT strpos($1, $2)';

CREATE FUNCTION json_each(text) RETURNS TABLE (value text) LANGUAGE sql IMMUTABLE
    AS 'SELECT json_array_elements_text(CAST($1 AS json))';

CREATE FUNCTION unixepoch(text) RETURNS bigint LANGUAGE sql STABLE
    AS 'SELECT CAST(floor(extract(epoch FROM CAST($1 AS timestamptz))) AS bigint)';

-- The value of a NUMBER column, to compute with.
CREATE FUNCTION as_number(json) RETURNS numeric LANGUAGE sql IMMUTABLE
    AS $$SELECT CAST(btrim(CAST($1 AS text), '"') AS numeric)$$;

-- It stands for a text that may be too long for an index.
CREATE FUNCTION index_key(text) RETURNS bytea LANGUAGE sql IMMUTABLE
    AS $$SELECT sha256(decode(replace($1, E'\\', E'\\\\'), 'escape'))$$;

-- schema.sql

CREATE TABLE store_format (format integer NOT NULL);

-- The highest id that each table with AUTOINCREMENT has given out.
CREATE TABLE last_ids (name text PRIMARY KEY, seq bigint NOT NULL);

-- When each project's scheduler was last known to run, by the server's clock.
CREATE TABLE heartbeats (project text PRIMARY KEY, at timestamptz NOT NULL);

-- The locks that need no transaction. One whose holder has died is free again once its time is up.
CREATE TABLE leases (name text PRIMARY KEY, holder text NOT NULL, until timestamptz NOT NULL);

-- These rows are read in the order in which they were stored.
ALTER TABLE profile_records ADD rowid bigint GENERATED ALWAYS AS IDENTITY;
ALTER TABLE profile_drift ADD rowid bigint GENERATED ALWAYS AS IDENTITY;

-- A group's values may be too long for an ordinary index.
ALTER TABLE groups DROP CONSTRAINT groups_table_id_identity_key;
CREATE INDEX groups_by_identity ON groups USING hash (identity);
CREATE INDEX groups_by_table ON groups (table_id);

-- The planner does not know that a monitor has few series, and would read all its readings to find the newest.
CREATE INDEX readings_by_monitor_and_series ON readings (monitor_id, series, point);

CREATE FUNCTION score() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
    INSERT INTO scores
    SELECT new.day, table_id, new.dimension, new.row_count, new.failing FROM monitors WHERE id = new.monitor_id
    ON CONFLICT (day, table_id, dimension)
    DO UPDATE SET row_count = scores.row_count + new.row_count, failing = scores.failing + new.failing;
    RETURN NULL;
END$$;
CREATE TRIGGER scored AFTER INSERT ON readings FOR EACH ROW WHEN (new.row_count != 0) EXECUTE FUNCTION score();

CREATE FUNCTION unscore() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
    UPDATE scores SET row_count = row_count - old.row_count, failing = failing - old.failing
    WHERE (day, dimension) = (old.day, old.dimension)
        AND table_id = (SELECT table_id FROM monitors WHERE id = old.monitor_id);
    DELETE FROM scores WHERE day = old.day AND row_count = 0;
    RETURN NULL;
END$$;
CREATE TRIGGER unscored AFTER DELETE ON readings FOR EACH ROW WHEN (old.row_count != 0) EXECUTE FUNCTION unscore();
