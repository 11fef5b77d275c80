-- 1 has the ban's file written to minions_rejected, and 0 has it removed.
ALTER TABLE work ADD COLUMN ban_file BIGINT;

-- Bans that are in force get their file: those of an id, and those of the key that a free id had last.
INSERT INTO work (store, minion, set_accepted, clear_pending, clear_denied, forget_cache, rotation, ban_file)
SELECT DISTINCT store, minion, 0, 0, 0, 0, 0, 1 FROM masters, rules
WHERE kind = 'ban' AND (key_id = '' OR key_id = (
    SELECT CASE WHEN ending IS NOT NULL THEN key_id END FROM incarnations
    WHERE incarnations.minion = rules.minion ORDER BY began DESC LIMIT 1
))
ON CONFLICT (store, minion) DO UPDATE SET ban_file = 1;

-- The token or the operator credential that vouched for a binding. bound is a place in the log.
ALTER TABLE tpms ADD COLUMN token TEXT;
ALTER TABLE tpms ADD COLUMN bound BIGINT NOT NULL DEFAULT 0;

-- A TPM was bound by the last key that did not get in by that TPM.
UPDATE tpms SET token = (
    SELECT token FROM incarnations
    WHERE incarnations.minion = tpms.minion AND coalesce(way, '') <> 'tpm' ORDER BY began DESC LIMIT 1
);
DELETE FROM tpms WHERE token IN (SELECT id FROM tokens WHERE revoked = 1);

CREATE INDEX tpms_by_token ON tpms (token);
