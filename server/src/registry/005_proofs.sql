-- How each incarnation's machine got in, what its proof said, and what inventories say of it. sightings is JSON.
ALTER TABLE incarnations ADD COLUMN way TEXT;
ALTER TABLE incarnations ADD COLUMN join_rule TEXT;
ALTER TABLE incarnations ADD COLUMN machine_id TEXT;
ALTER TABLE incarnations ADD COLUMN sightings TEXT;
CREATE INDEX incarnations_by_machine ON incarnations (machine_id, began) WHERE machine_id IS NOT NULL;

-- The log knows that of each key, but for one that was rotated or came back. There the token still tells.
UPDATE incarnations SET way = (
    SELECT CASE
        WHEN event IN ('noticed', 'overwritten') THEN 'salt'
        WHEN message LIKE 'an operator approved%' THEN 'approval'
        WHEN message LIKE 'admitted with%' THEN 'admit'
        WHEN message LIKE 'with grant%' THEN 'grant'
        WHEN message LIKE 'with pool token%' THEN 'pool-token'
    END FROM log WHERE seq = began
);
UPDATE incarnations SET way = 'grant' WHERE way IS NULL AND granted_by IS NOT NULL;
UPDATE incarnations SET way = 'pool-token' WHERE way IS NULL AND token IN (SELECT id FROM tokens WHERE kind = 'pool');

-- When the agent said that its machine was shutting down, and in which run.
ALTER TABLE liveness ADD COLUMN shutdown_at BIGINT;
ALTER TABLE liveness ADD COLUMN shutdown_run BIGINT;

-- What a held key has proved, which counts if it is approved.
ALTER TABLE holds ADD COLUMN join_rule TEXT;
ALTER TABLE holds ADD COLUMN machine_id TEXT;
ALTER TABLE holds ADD COLUMN join_pool TEXT;
ALTER TABLE holds ADD COLUMN tpm TEXT;

-- pool is for the next key from that TPM. Null keeps the id's own.
CREATE TABLE tpms (
    minion   TEXT PRIMARY KEY,
    tpm      TEXT NOT NULL,
    pool     TEXT,
    bound_at BIGINT NOT NULL
);
CREATE INDEX tpms_by_hash ON tpms (tpm);

-- serial is a place in the log. heard_at and believed_at are on the watch.
CREATE TABLE inventories (
    name          TEXT PRIMARY KEY,
    serial        BIGINT NOT NULL UNIQUE,
    pattern       TEXT,
    pool          TEXT,
    scope         TEXT,
    heard_at      BIGINT NOT NULL,
    believed_at   BIGINT,
    reported      BIGINT,
    own_time      BIGINT,
    listed        BIGINT NOT NULL,
    fault         TEXT
);
