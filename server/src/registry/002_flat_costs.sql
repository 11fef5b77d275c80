-- Ids whose last machine's data may still be in the cache of a store's master. owed is a place in the log.
CREATE TABLE stale_caches (
    store   BIGINT NOT NULL,
    minion  TEXT NOT NULL,
    owed    BIGINT NOT NULL,
    failure TEXT, -- JSON
    PRIMARY KEY (store, minion)
);
CREATE INDEX stale_caches_untried ON stale_caches (store) WHERE failure IS NULL;

-- Whose allowance a hold counts against.
ALTER TABLE holds ADD COLUMN origin TEXT;
CREATE INDEX holds_by_origin ON holds (origin);

-- When a token was first found spent or revoked.
ALTER TABLE tokens ADD COLUMN ended_at BIGINT;
CREATE INDEX tokens_by_parent ON tokens (parent) WHERE parent IS NOT NULL;
CREATE INDEX unused_grants ON tokens (minion) WHERE uses = 0 AND revoked = 0;

-- These keep the cost of an enrolment from growing with the archive.
CREATE INDEX incarnations_by_age ON incarnations (minion, began);
CREATE INDEX incarnations_by_token ON incarnations (token);
CREATE INDEX incarnations_by_end ON incarnations (ended_at) WHERE ended_at IS NOT NULL;
DROP INDEX incarnations_by_folded_id;
CREATE INDEX holders_by_folded_id ON incarnations (lower(minion)) WHERE ending IS NULL;

-- A copy of the incarnation's own.
ALTER TABLE ssh_keys ADD COLUMN ended_at BIGINT;
UPDATE ssh_keys SET ended_at = (SELECT ended_at FROM incarnations WHERE id = incarnation);
DROP INDEX ssh_keys_by_source;
CREATE INDEX current_ssh_keys_by_source ON ssh_keys (source) WHERE ended_at IS NULL;
CREATE INDEX ssh_keys_by_end ON ssh_keys (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX trusted_ssh_shares ON ssh_shares (minion) WHERE member IS NOT NULL;
CREATE INDEX ssh_departures ON ssh_shares (stamp) WHERE member IS NULL;

-- The stamp of the last departure from each pool that has been forgotten.
CREATE TABLE ssh_horizons (
    pool  TEXT PRIMARY KEY,
    stamp BIGINT NOT NULL
);

-- A copy of the incarnation's own, so that an id's claims are found without going over its history.
ALTER TABLE consul_claims ADD COLUMN minion TEXT;
UPDATE consul_claims SET minion = (SELECT minion FROM incarnations WHERE id = incarnation);
CREATE INDEX consul_claims_by_minion ON consul_claims (minion);
