//! Where a store is.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::postgres::{Address, Postgres};
use crate::sqlite::Sqlite;
use crate::{MigrationStep, Purpose, Result, Store, StoreError};

/// A file or a database. It displays without any password, and no error repeats the text that it came from.
pub struct Location(Place);

enum Place {
    File(PathBuf),
    Database(Box<Address>),
}

impl Location {
    /// Reads a path or a `postgres://` URL, which the standard `PG*` variables complete.
    pub fn parse(text: &str) -> Result<Self> {
        match text.trim().split_once("://") {
            Some((scheme, rest))
                if ["postgres", "postgresql"].iter().any(|known| known.eq_ignore_ascii_case(scheme)) =>
            {
                Ok(Self(Place::Database(Address::parse(rest, &|name| std::env::var(name).ok())?.into())))
            }
            None if !["host=", "password=", "postgres:", "postgresql:"]
                .iter()
                .any(|mark| text.contains(mark)) =>
            {
                Ok(Self(Place::File(text.into())))
            }
            _ => Err(StoreError(
                "a store is the path of a SQLite file, or a URL such as postgres://user@host/database"
                    .to_owned(),
            )),
        }
    }

    pub fn file(path: PathBuf) -> Self {
        Self(Place::File(path))
    }

    /// The path of a SQLite store.
    pub fn path(&self) -> Option<&Path> {
        if let Place::File(path) = &self.0 { Some(path) } else { None }
    }

    /// Makes a PostgreSQL schema an unfinished target for a copy of `source`. A store that it holds is kept in a schema
    /// whose name ends in `suffix`, and that name is returned.
    pub fn vacate_schema(&self, source: &dyn Store, suffix: &str) -> Result<Option<String>> {
        let Place::Database(address) = &self.0 else { return Ok(None) };
        Postgres::vacate_schema(address, source, suffix)
            .map_err(|cause| StoreError(format!("cannot replace the store {self}: {cause}")))
    }

    /// Opens the store, creating it as needed. What it refuses, it leaves untouched.
    pub fn open(&self, purpose: Purpose) -> Result<Arc<dyn Store>> {
        self.open_migrating(purpose, None)
    }

    /// Like [`Self::open`], and migrates a store that has an older format if `step` is given.
    pub fn open_migrating(
        &self,
        purpose: Purpose,
        step: Option<MigrationStep<'_>>,
    ) -> Result<Arc<dyn Store>> {
        let opened = match &self.0 {
            Place::File(path) => {
                Sqlite::open(path, purpose, step).map(|store| Arc::new(store) as Arc<dyn Store>)
            }
            Place::Database(address) => {
                Postgres::open(address, purpose, step).map(|store| Arc::new(store) as Arc<dyn Store>)
            }
        };
        opened.map_err(|cause| StoreError(format!("cannot open the store {self}: {cause}")))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::File(path) => path.display().fmt(f),
            Place::Database(address) => address.fmt(f),
        }
    }
}
