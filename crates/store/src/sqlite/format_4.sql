-- From format 3 to format 4. See migration.rs.

-- Every format 3 transaction reads this column, so a format 3 process that is still running can no longer begin one.
ALTER TABLE state RENAME COLUMN catalog_revision TO revision;

-- See stamp.rs. It describes this file, and so is not copied.
CREATE TABLE commit_stamp (body BLOB NOT NULL) STRICT;
INSERT INTO commit_stamp VALUES (x'');

-- How many stored runs use each snapshot. The commit that brings this to zero deletes the snapshot.
CREATE TABLE snapshot_counts (
    hash BLOB NOT NULL PRIMARY KEY,
    size INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
