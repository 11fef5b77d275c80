-- Whose an operator credential is, and the operator credential that made a token.
ALTER TABLE tokens ADD COLUMN operator TEXT;
ALTER TABLE tokens ADD COLUMN role TEXT;
ALTER TABLE tokens ADD COLUMN made_by TEXT;
CREATE INDEX tokens_by_age ON tokens (made);

-- The last grant that let a key in, or a key that it was rotated from. It outlasts the grant's own row.
ALTER TABLE incarnations ADD COLUMN granted_by TEXT;
UPDATE incarnations SET granted_by = token WHERE token IN (SELECT id FROM tokens WHERE kind = 'grant');

-- For counting events by day, without reading the entries.
CREATE INDEX log_by_event ON log (event, time, minion);
