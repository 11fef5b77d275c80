-- Only BIGINT and TEXT, which every engine has. Booleans are 0 or 1. Wall times are Unix seconds.
-- Times on the watch are milliseconds for which a server has been listening.

CREATE TABLE marks (
    name  TEXT PRIMARY KEY,
    watch BIGINT NOT NULL
);

CREATE TABLE masters (
    number           BIGINT PRIMARY KEY,
    name             TEXT NOT NULL UNIQUE,
    store            BIGINT NOT NULL,
    cluster          TEXT,
    listening_since  BIGINT NOT NULL,
    gained_key_at    BIGINT NOT NULL,
    gained_key       BIGINT NOT NULL,
    presence         TEXT NOT NULL, -- JSON
    rotations_owed   BIGINT NOT NULL,
    rotations_urgent BIGINT NOT NULL,
    rotations_done   BIGINT NOT NULL,
    rotated_at       BIGINT
);

-- Pings that one server asks of another's master. request and outcome are JSON.
CREATE TABLE pings (
    id       TEXT NOT NULL,
    master   BIGINT NOT NULL,
    asked_at BIGINT NOT NULL,
    request  TEXT NOT NULL,
    outcome  TEXT,
    PRIMARY KEY (id, master)
);

-- The last revision that touched each id, for the other servers of a shared registry.
CREATE TABLE changes (
    minion   TEXT PRIMARY KEY,
    revision BIGINT NOT NULL
);
CREATE INDEX changes_by_revision ON changes (revision);

-- Rows are never deleted: an ended incarnation is the archive of its key.
CREATE TABLE incarnations (
    id          TEXT PRIMARY KEY,
    minion      TEXT NOT NULL,
    key_id      TEXT NOT NULL,
    key_text    TEXT NOT NULL,
    pool        TEXT NOT NULL,
    token       TEXT,
    managed     BIGINT NOT NULL,
    unexplained BIGINT NOT NULL,
    began       BIGINT NOT NULL,
    since       BIGINT NOT NULL,
    ending      TEXT,
    ended       BIGINT,
    ended_at    BIGINT,
    UNIQUE (minion, key_id)
);
CREATE UNIQUE INDEX one_holder_for_each_id ON incarnations (minion) WHERE ending IS NULL;
CREATE INDEX incarnations_by_key ON incarnations (key_id);
CREATE INDEX incarnations_by_folded_id ON incarnations (lower(minion));

-- Apart from incarnations, because these few bytes are rewritten all the time.
CREATE TABLE liveness (
    incarnation  TEXT PRIMARY KEY,
    beat_at      BIGINT,
    beat_every   BIGINT NOT NULL,
    seen_at      BIGINT NOT NULL,
    last_seen    BIGINT,
    cloned_at    BIGINT,
    run_at       BIGINT,
    run          BIGINT,
    other_run_at BIGINT,
    sound_at     BIGINT,
    revision     BIGINT NOT NULL
);
CREATE INDEX liveness_by_revision ON liveness (revision) WHERE revision > 0;

-- Keys that saltward removed from a master and that were never an incarnation.
CREATE TABLE archive (
    minion   TEXT NOT NULL,
    key_id   TEXT NOT NULL,
    key_text TEXT NOT NULL,
    PRIMARY KEY (minion, key_id)
);

CREATE TABLE tokens (
    id            TEXT PRIMARY KEY,
    secret_hash   TEXT NOT NULL UNIQUE,
    kind          TEXT NOT NULL,
    minion        TEXT,
    pattern       TEXT,
    pool          TEXT NOT NULL,
    parent        TEXT,
    made          BIGINT NOT NULL,
    expires_at    BIGINT,
    expires_watch BIGINT,
    uses          BIGINT NOT NULL,
    max_uses      BIGINT,
    revoked       BIGINT NOT NULL
);
CREATE INDEX tokens_by_minion ON tokens (minion);

CREATE TABLE holds (
    minion      TEXT NOT NULL,
    key_id      TEXT NOT NULL,
    key_text    TEXT NOT NULL,
    waiting     BIGINT NOT NULL,
    reason      TEXT NOT NULL,
    source      TEXT,
    token       TEXT,
    first_asked BIGINT NOT NULL,
    last_asked  BIGINT NOT NULL,
    PRIMARY KEY (minion, key_id)
);
CREATE INDEX holds_by_age ON holds (first_asked);

-- Bans, declines and protection. key_id is empty in a rule about the whole id.
CREATE TABLE rules (
    minion TEXT NOT NULL,
    kind   TEXT NOT NULL,
    key_id TEXT NOT NULL,
    PRIMARY KEY (minion, kind, key_id)
);
CREATE INDEX rules_by_key ON rules (key_id);

-- What each key store held when it was last judged. The key is null for a blank file.
CREATE TABLE seen (
    store    BIGINT NOT NULL,
    minion   TEXT NOT NULL,
    folder   TEXT NOT NULL,
    key_id   TEXT,
    key_text TEXT,
    PRIMARY KEY (store, minion, folder)
);
CREATE INDEX seen_but_not_accepted ON seen (minion) WHERE folder <> 'accepted';

-- The ids whose files a store has yet to bring into line with the registry.
CREATE TABLE work (
    store         BIGINT NOT NULL,
    minion        TEXT NOT NULL,
    set_accepted  BIGINT NOT NULL,
    clear_pending BIGINT NOT NULL,
    clear_denied  BIGINT NOT NULL,
    forget_cache  BIGINT NOT NULL,
    rotation      BIGINT NOT NULL,
    rejected      BIGINT,
    attempted     TEXT,
    PRIMARY KEY (store, minion)
);

-- The ids for which a store accepts another key than the registry does, and that wait for an operator.
CREATE TABLE disagreements (
    minion TEXT NOT NULL,
    store  BIGINT NOT NULL,
    PRIMARY KEY (minion, store)
);

CREATE TABLE log (
    seq         BIGINT PRIMARY KEY,
    time        BIGINT NOT NULL,
    minion      TEXT,
    event       TEXT NOT NULL,
    fingerprint TEXT,
    actor       TEXT NOT NULL,
    message     TEXT NOT NULL
);
CREATE INDEX log_by_minion ON log (minion, seq);
CREATE INDEX log_of_strangers ON log (seq) WHERE event IN ('waiting', 'held', 'refused');

CREATE TABLE ssh_keys (
    incarnation   TEXT PRIMARY KEY,
    keys          TEXT NOT NULL, -- JSON
    source        TEXT,
    source_is_own BIGINT NOT NULL
);
CREATE INDEX ssh_keys_by_source ON ssh_keys (source);

-- What each pool has been told of each incarnation. member is JSON, or null once it is no longer trusted.
CREATE TABLE ssh_shares (
    minion TEXT NOT NULL,
    key_id TEXT NOT NULL,
    pool   TEXT NOT NULL,
    stamp  BIGINT NOT NULL UNIQUE,
    member TEXT,
    PRIMARY KEY (minion, key_id, pool)
);

-- Which incarnations have proved which Consul tokens. owed_since is on the watch, and null while the claim stands.
CREATE TABLE consul_claims (
    accessor    TEXT NOT NULL,
    incarnation TEXT NOT NULL,
    auth_method TEXT NOT NULL,
    bound       BIGINT NOT NULL,
    owed_since  BIGINT,
    PRIMARY KEY (accessor, incarnation)
);
CREATE INDEX consul_claims_by_incarnation ON consul_claims (incarnation);
CREATE INDEX consul_claims_owed ON consul_claims (owed_since) WHERE owed_since IS NOT NULL;
