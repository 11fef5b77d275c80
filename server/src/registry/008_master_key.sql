-- The last change of the master's key for which the agent has had its turn, and the last after which the minion has
-- answered a ping. Each is a place in the log.
ALTER TABLE liveness ADD COLUMN offered_change BIGINT NOT NULL DEFAULT 0;
ALTER TABLE liveness ADD COLUMN answered_change BIGINT NOT NULL DEFAULT 0;

-- What the agent last said of whether its minion would follow a change.
ALTER TABLE liveness ADD COLUMN readiness_at BIGINT;
ALTER TABLE liveness ADD COLUMN readiness TEXT;

-- The key that each master was last known to use.
CREATE TABLE master_keys (
    master   BIGINT PRIMARY KEY,
    key_id   TEXT NOT NULL,
    key_text TEXT NOT NULL,
    since    BIGINT NOT NULL
);

-- seq is the place in the log, and the key is the one that went out of use.
CREATE TABLE master_key_changes (
    seq        BIGINT PRIMARY KEY,
    noticed_at BIGINT NOT NULL,
    key_id     TEXT NOT NULL,
    key_text   TEXT NOT NULL
);
