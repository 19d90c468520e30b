CREATE TABLE IF NOT EXISTS stored (
    target text, id text, doc text, meta bytea NOT NULL, lane integer NOT NULL, reach bytea NOT NULL, incomplete_key text,
    PRIMARY KEY (target, id));
CREATE TABLE IF NOT EXISTS entries (
    target text, name text, revision bigint NOT NULL, value text NOT NULL, PRIMARY KEY (target, name));
CREATE TABLE IF NOT EXISTS dead_letters (id text PRIMARY KEY, reason text NOT NULL, record text NOT NULL);

-- What people query. A stored row with no document is a tombstone.
CREATE OR REPLACE VIEW documents AS SELECT target AS collection, id, doc::json FROM stored WHERE doc IS NOT NULL;
