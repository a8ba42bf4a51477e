-- From format 3 to format 4. See migration.rs.

-- Every format 3 transaction reads this column, so a format 3 node that is still running can no longer begin one.
-- This statement comes first because it also waits for the transactions that such a node has open.
ALTER TABLE fermata.state RENAME COLUMN catalog_revision TO revision;

-- How many stored runs use each snapshot. A snapshot is inserted or deleted only under the lock on its row here.
CREATE TABLE fermata.snapshot_counts (
    hash bytea PRIMARY KEY,
    size bigint NOT NULL
) WITH (fillfactor = 50);
