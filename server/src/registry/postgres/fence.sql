-- A server checks the schema only when it starts. This refuses every write of one that has run since before a
-- migration. It takes that for a database that is down, and sends its agents to the next server.
CREATE OR REPLACE FUNCTION refuse_older_servers() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('application_name') LIKE 'saltward %'
        AND coalesce(current_setting('saltward.schema', true), '0')::bigint < TG_ARGV[0]::bigint
    THEN
        RAISE 'a newer saltward has migrated it to schema %, so upgrade this server', TG_ARGV[0];
    END IF;
    RETURN NULL;
END $$;
