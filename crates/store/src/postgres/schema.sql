-- The same tables as in SQLite. Moments are epoch milliseconds.

CREATE TABLE fermata.state (
    catalog_revision bigint NOT NULL,
    virtual_now      bigint -- NULL on the real clock
);

CREATE SEQUENCE fermata.run_keys CACHE 64;

-- The room left in each page lets a head be rewritten in place, with no new index entry.
CREATE TABLE fermata.runs (
    key  bigint PRIMARY KEY,
    head bytea NOT NULL
) WITH (fillfactor = 80, toast_tuple_target = 8160);

CREATE TABLE fermata.parts (
    run  bigint,
    id   bigint,
    body bytea NOT NULL,
    PRIMARY KEY (run, id)
);

-- Compressing would take longer than writing, and would hold the run meanwhile.
ALTER TABLE fermata.parts ALTER body SET STORAGE EXTERNAL;

CREATE TABLE fermata.timers (
    at       bigint,
    run      bigint,
    seq      bigint,
    kind     bigint,
    workflow text COLLATE "C",
    PRIMARY KEY (at, run, seq) INCLUDE (kind, workflow)
) WITH (vacuum_truncate = false, autovacuum_vacuum_insert_scale_factor = 0.05);

CREATE TABLE fermata.forecast (
    slot     bigint,
    workflow text COLLATE "C",
    kind     bigint,
    size     bigint NOT NULL,
    PRIMARY KEY (slot, workflow, kind)
) WITH (fillfactor = 50, vacuum_truncate = false);

CREATE TABLE fermata.events (
    name     text COLLATE "C",
    position bigint,
    topic    text COLLATE "C" NOT NULL,
    expires  bigint NOT NULL,
    payload  text NOT NULL,
    PRIMARY KEY (name, position)
);

CREATE INDEX ON fermata.events (topic, position);
CREATE INDEX ON fermata.events (expires);

CREATE TABLE fermata.watchers (
    topic text COLLATE "C",
    run   bigint,
    seq   bigint,
    PRIMARY KEY (topic, run, seq)
) WITH (vacuum_truncate = false);

CREATE TABLE fermata.keeps (
    name  text COLLATE "C",
    since bigint,
    run   bigint,
    PRIMARY KEY (name, since, run)
) WITH (vacuum_truncate = false);

CREATE TABLE fermata.queues (
    queue    text COLLATE "C" NOT NULL,
    priority bigint NOT NULL,
    since    bigint NOT NULL,
    run      bigint NOT NULL,
    seq      bigint NOT NULL
) WITH (vacuum_truncate = false);

CREATE UNIQUE INDEX queues_in_order ON fermata.queues (queue, priority DESC, since, run, seq);
ALTER TABLE fermata.queues REPLICA IDENTITY USING INDEX queues_in_order;

CREATE TABLE fermata.snapshots (
    hash bytea PRIMARY KEY,
    body text NOT NULL
);

CREATE TABLE fermata.documents (
    kind    text COLLATE "C",
    name    text COLLATE "C",
    version bigint,
    body    text NOT NULL,
    PRIMARY KEY (kind, name, version)
);

CREATE TABLE fermata.usage (
    day      text COLLATE "C",
    workflow text COLLATE "C",
    credits  bigint NOT NULL,
    PRIMARY KEY (day, workflow)
) WITH (fillfactor = 50);

CREATE TABLE fermata.permits (
    gate text COLLATE "C",
    run  bigint,
    seq  bigint,
    PRIMARY KEY (gate, run, seq)
) WITH (vacuum_truncate = false);

CREATE TABLE fermata.marks (
    name    text COLLATE "C" PRIMARY KEY,
    value   text NOT NULL,
    expires bigint
);

CREATE INDEX ON fermata.marks (expires) WHERE expires IS NOT NULL;

CREATE TABLE fermata.cohorts (
    id      bigint PRIMARY KEY,
    subject text NOT NULL,
    traits  text NOT NULL,
    size    bigint NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE fermata.listings (
    cohort      bigint,
    started     bigint,
    run         bigint,
    seq         bigint,
    updated     bigint NOT NULL,
    due         bigint,
    correlation text COLLATE "C",
    parent      text COLLATE "C",
    PRIMARY KEY (cohort, started, run, seq)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_insert_scale_factor = 0.05);

CREATE INDEX ON fermata.listings (cohort, updated, started, run) WHERE seq = 0;
CREATE INDEX ON fermata.listings (cohort, due, started, run) WHERE seq = 0 AND due IS NOT NULL;
CREATE INDEX ON fermata.listings (cohort, correlation, started, run, seq) WHERE correlation IS NOT NULL;
CREATE INDEX ON fermata.listings (cohort, parent, started, run, seq) WHERE parent IS NOT NULL;

-- Each writer's latest commit, from which it learns the outcome of one whose answer was lost.
CREATE TABLE fermata.commits (
    writer  bigint PRIMARY KEY,
    number  bigint NOT NULL,
    is_void boolean NOT NULL,
    at      timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 20);

CREATE TABLE fermata.format (version bigint NOT NULL);
INSERT INTO fermata.format VALUES (0);
