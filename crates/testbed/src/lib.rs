//! Throwaway databases for the tests and the benchmark.

mod postgres;

use std::net::TcpListener;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use tempfile::TempDir;

pub use self::postgres::{DOWNLOADS, PASSWORD, Postgres, programs, psql};

/// With a URL in this variable, the suites that serve both stores use that PostgreSQL instead of SQLite.
pub const POSTGRES_VARIABLE: &str = "FERMATA_TEST_POSTGRES";

/// A free port for a server that is stopped and started. It is below those that the system hands out, so
/// nothing else is given it meanwhile.
pub fn lasting_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..30_000).into());
    loop {
        let port = NEXT.fetch_add(1, Ordering::Relaxed);
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// A place for one test's store.
pub struct Scratch {
    /// As `--store` takes it.
    pub location: String,
    /// The database's URL and the schema, on PostgreSQL.
    pub database: Option<(String, String)>,
    _folder: Option<TempDir>,
}

impl Scratch {
    /// On whichever store is under test.
    pub fn new() -> Self {
        std::env::var(POSTGRES_VARIABLE).map_or_else(|_| Self::file(), |url| Self::schema_in(&url))
    }

    pub fn file() -> Self {
        Self::file_in(&std::env::temp_dir())
    }

    pub fn file_in(parent: &std::path::Path) -> Self {
        let folder = TempDir::new_in(parent).expect("a temporary folder");
        Self {
            location: folder.path().join("fermata.db").display().to_string(),
            database: None,
            _folder: Some(folder),
        }
    }

    pub fn schema_in(url: &str) -> Self {
        let schema = format!("test_{}", fastrand::u64(..));
        Self {
            location: format!("{url}?schema={schema}"),
            database: Some((url.to_owned(), schema)),
            _folder: None,
        }
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}
