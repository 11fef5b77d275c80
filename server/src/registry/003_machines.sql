-- What is known of each incarnation's machine. grains is JSON, and grains_written is in Unix nanoseconds.
ALTER TABLE incarnations ADD COLUMN accepted_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE incarnations ADD COLUMN was_found BIGINT NOT NULL DEFAULT 0;
ALTER TABLE incarnations ADD COLUMN traced_at BIGINT;
ALTER TABLE incarnations ADD COLUMN grains_written BIGINT;
ALTER TABLE incarnations ADD COLUMN grains TEXT;
UPDATE incarnations SET
    accepted_at = coalesce((SELECT time FROM log WHERE seq = began), 0),
    was_found = (SELECT count(*) FROM log WHERE seq = began AND event = 'noticed' AND ending IS NULL);

ALTER TABLE liveness ADD COLUMN address TEXT;
ALTER TABLE liveness ADD COLUMN minion_checked_at BIGINT;
ALTER TABLE liveness ADD COLUMN minion_answered BIGINT;

-- The age of keys that are not accepted. seen_at is on the watch.
ALTER TABLE seen ADD COLUMN written_at BIGINT;
ALTER TABLE seen ADD COLUMN seen_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE seen ADD COLUMN last_seen BIGINT;
UPDATE seen SET seen_at = coalesce((SELECT watch FROM marks WHERE name = 'watch'), 0) WHERE folder <> 'accepted';

ALTER TABLE holds ADD COLUMN asked_at BIGINT NOT NULL DEFAULT 0;
UPDATE holds SET asked_at = coalesce(
    (SELECT max(time) FROM log WHERE log.minion = holds.minion AND event IN ('waiting', 'held', 'repaired')),
    (SELECT time FROM log ORDER BY seq DESC LIMIT 1),
    0
);

-- The schema that each master's server knew when it last started.
ALTER TABLE masters ADD COLUMN server_schema BIGINT NOT NULL DEFAULT 2;

ALTER TABLE log ADD COLUMN reason TEXT;
DROP INDEX log_of_strangers;
CREATE INDEX log_of_strangers ON log (seq) WHERE event IN ('waiting', 'held', 'refused', 'denied');

-- The machines that have been asked for a new key. asked_at is on the watch.
CREATE TABLE key_rotations (
    minion      TEXT PRIMARY KEY,
    incarnation TEXT NOT NULL,
    command     TEXT,
    asked_at    BIGINT NOT NULL,
    obstacle    TEXT
);
