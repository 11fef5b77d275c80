-- Heartbeats that told nothing new, many to a row. beats is JSON, and latest is the wall time of the last.
CREATE TABLE beats (
    name     TEXT PRIMARY KEY,
    revision BIGINT NOT NULL,
    latest   BIGINT NOT NULL,
    beats    TEXT NOT NULL
);
-- PostgreSQL: ALTER TABLE beats ALTER beats SET STORAGE EXTERNAL;
