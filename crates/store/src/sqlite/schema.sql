-- Moments are epoch milliseconds.

CREATE TABLE state (
    catalog_revision INTEGER NOT NULL,
    virtual_now      INTEGER -- NULL on the real clock
) STRICT;

CREATE TABLE runs (
    key  INTEGER PRIMARY KEY,
    head BLOB NOT NULL
) STRICT;

-- This keeps its rowid, because without one each comparison of keys would read a whole large body.
CREATE TABLE parts (
    run  INTEGER NOT NULL,
    id   INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (run, id)
) STRICT;

-- The timer of an open wait also has the wait's kind and workflow.
CREATE TABLE timers (
    at       INTEGER NOT NULL,
    run      INTEGER NOT NULL,
    seq      INTEGER NOT NULL,
    kind     INTEGER,
    workflow TEXT,
    PRIMARY KEY (at, run, seq)
) STRICT, WITHOUT ROWID;

-- How many open waits wake in each five minutes.
CREATE TABLE forecast (
    slot     INTEGER NOT NULL,
    workflow TEXT NOT NULL,
    kind     INTEGER NOT NULL,
    size     INTEGER NOT NULL,
    PRIMARY KEY (slot, workflow, kind)
) STRICT, WITHOUT ROWID;

CREATE TABLE events (
    name     TEXT NOT NULL,
    position INTEGER NOT NULL,
    topic    TEXT NOT NULL,
    expires  INTEGER NOT NULL,
    payload  TEXT NOT NULL,
    PRIMARY KEY (name, position)
) STRICT;

CREATE INDEX events_by_topic ON events (topic, position);
CREATE INDEX events_by_expiry ON events (expires);

CREATE TABLE watchers (
    topic TEXT NOT NULL,
    run   INTEGER NOT NULL,
    seq   INTEGER NOT NULL,
    PRIMARY KEY (topic, run, seq)
) STRICT, WITHOUT ROWID;

CREATE TABLE keeps (
    name  TEXT NOT NULL,
    since INTEGER NOT NULL,
    run   INTEGER NOT NULL,
    PRIMARY KEY (name, since, run)
) STRICT, WITHOUT ROWID;

CREATE TABLE queues (
    queue    TEXT NOT NULL,
    priority INTEGER NOT NULL,
    since    INTEGER NOT NULL,
    run      INTEGER NOT NULL,
    seq      INTEGER NOT NULL,
    PRIMARY KEY (queue, priority DESC, since, run, seq)
) STRICT, WITHOUT ROWID;

CREATE TABLE snapshots (
    hash BLOB NOT NULL PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE documents (
    kind    TEXT NOT NULL,
    name    TEXT NOT NULL,
    version INTEGER NOT NULL,
    body    TEXT NOT NULL,
    PRIMARY KEY (kind, name, version)
) STRICT;

CREATE TABLE usage (
    day      TEXT NOT NULL,
    workflow TEXT NOT NULL,
    credits  INTEGER NOT NULL,
    PRIMARY KEY (day, workflow)
) STRICT, WITHOUT ROWID;

CREATE TABLE permits (
    gate TEXT NOT NULL,
    run  INTEGER NOT NULL,
    seq  INTEGER NOT NULL,
    PRIMARY KEY (gate, run, seq)
) STRICT, WITHOUT ROWID;

CREATE TABLE marks (
    name    TEXT NOT NULL PRIMARY KEY,
    value   TEXT NOT NULL,
    expires INTEGER
) STRICT, WITHOUT ROWID;

CREATE INDEX marks_by_expiry ON marks (expires) WHERE expires IS NOT NULL;

CREATE TABLE cohorts (
    id      INTEGER PRIMARY KEY,
    subject TEXT NOT NULL,
    traits  TEXT NOT NULL,
    size    INTEGER NOT NULL
) STRICT;

CREATE TABLE listings (
    cohort        INTEGER NOT NULL,
    started       INTEGER NOT NULL,
    run           INTEGER NOT NULL,
    seq           INTEGER NOT NULL,
    updated_after INTEGER NOT NULL, -- a distance from `started` takes less room than a moment
    due_after     INTEGER,
    correlation   TEXT,
    parent        TEXT,
    updated       INTEGER AS (started + updated_after),
    due           INTEGER AS (started + due_after),
    PRIMARY KEY (cohort, started, run, seq)
) STRICT, WITHOUT ROWID;

-- Each ends in the rest of the primary key. Tasks, which are many, do without the first two.
CREATE INDEX listings_by_updated ON listings (cohort, updated) WHERE seq = 0;
CREATE INDEX listings_by_due ON listings (cohort, due) WHERE seq = 0 AND due IS NOT NULL;
CREATE INDEX listings_by_correlation ON listings (cohort, correlation) WHERE correlation IS NOT NULL;
CREATE INDEX listings_by_parent ON listings (cohort, parent) WHERE parent IS NOT NULL;

-- Changes to listings that commits have put off. They are numbered, and a row has `size` of them from `first` on.
CREATE TABLE backlog (
    first INTEGER PRIMARY KEY,
    size  INTEGER NOT NULL,
    body  BLOB NOT NULL
) STRICT;
