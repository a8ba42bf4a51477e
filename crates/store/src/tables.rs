//! The tables and columns of each format, which are the same in both databases.

use std::sync::LazyLock;

use self::Column::{Bytes, Integer, Text};
use crate::opening::FIRST_FORMAT;

#[derive(Debug)]
pub struct Table {
    pub name: &'static str,
    pub(crate) columns: &'static [(&'static str, Column)],
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Column {
    Integer,
    Text,
    Bytes,
}

impl Table {
    pub(crate) fn column_list(&self) -> String {
        self.columns.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
    }
}

/// The tables that `format_4.sql` alters or creates. Each replaces the format 3 table of the same name.
static FORMAT_4_CHANGES: &[Table] = &[
    Table { name: "snapshot_counts", columns: &[("hash", Bytes), ("size", Integer)] },
    Table { name: "state", columns: &[("revision", Integer), ("virtual_now", Integer)] },
];

/// The tables of the current format.
pub(crate) static TABLES: LazyLock<Vec<&Table>> = LazyLock::new(|| {
    let is_unchanged = |table: &&Table| FORMAT_4_CHANGES.iter().all(|changed| changed.name != table.name);
    FORMAT_4_CHANGES.iter().chain(FORMAT_3_TABLES.iter().filter(is_unchanged)).collect()
});

/// The tables of a store with this `format`. A copy has the format of its source.
pub(crate) fn list_tables(format: usize) -> Vec<&'static Table> {
    if format == FIRST_FORMAT { FORMAT_3_TABLES.iter().collect() } else { TABLES.clone() }
}

/// Released, and therefore frozen. `state` has its one row from the start, which an import replaces.
static FORMAT_3_TABLES: &[Table] = &[
    Table { name: "state", columns: &[("catalog_revision", Integer), ("virtual_now", Integer)] },
    Table {
        name: "documents",
        columns: &[("kind", Text), ("name", Text), ("version", Integer), ("body", Text)],
    },
    Table { name: "snapshots", columns: &[("hash", Bytes), ("body", Text)] },
    Table { name: "runs", columns: &[("key", Integer), ("head", Bytes)] },
    Table { name: "parts", columns: &[("run", Integer), ("id", Integer), ("body", Bytes)] },
    Table {
        name: "timers",
        columns: &[
            ("at", Integer),
            ("run", Integer),
            ("seq", Integer),
            ("kind", Integer),
            ("workflow", Text),
        ],
    },
    Table {
        name: "events",
        columns: &[
            ("name", Text),
            ("position", Integer),
            ("topic", Text),
            ("expires", Integer),
            ("payload", Text),
        ],
    },
    Table {
        name: "forecast",
        columns: &[("slot", Integer), ("workflow", Text), ("kind", Integer), ("size", Integer)],
    },
    Table { name: "watchers", columns: &[("topic", Text), ("run", Integer), ("seq", Integer)] },
    Table { name: "keeps", columns: &[("name", Text), ("since", Integer), ("run", Integer)] },
    Table {
        name: "queues",
        columns: &[
            ("queue", Text),
            ("priority", Integer),
            ("since", Integer),
            ("run", Integer),
            ("seq", Integer),
        ],
    },
    Table { name: "permits", columns: &[("gate", Text), ("run", Integer), ("seq", Integer)] },
    Table { name: "marks", columns: &[("name", Text), ("value", Text), ("expires", Integer)] },
    Table {
        name: "cohorts",
        columns: &[("id", Integer), ("subject", Text), ("traits", Text), ("size", Integer)],
    },
    Table {
        name: "listings",
        columns: &[
            ("cohort", Integer),
            ("started", Integer),
            ("run", Integer),
            ("seq", Integer),
            ("updated", Integer),
            ("due", Integer),
            ("correlation", Text),
            ("parent", Text),
        ],
    },
    Table { name: "usage", columns: &[("day", Text), ("workflow", Text), ("credits", Integer)] },
];
