//! The shared store. Nodes are alike and keep no state: the database has the locks and the clock.

mod address;
mod bulk;
mod changes;
mod connection;
mod link;
mod listen;
mod session;
mod set_up;
mod tls;
mod write;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use fermata_core::Queue;
use parking_lot::Mutex;

pub(crate) use self::address::Address;
use self::connection::keep_alive;
use self::link::Link;
use self::session::{Role, Session};
use self::write::PostgresWriter;
use crate::{Cell, Clock, Hint, Reader, Result, Status, Store, StoreError, Table, Writer};

/// A writer that is silent for this long in mid-transaction is cut off, so that its runs can move again.
const LONGEST_SILENCE: &str = "3s";

/// Timers and queues are read from the end at which their rows die, so each read wades through the dead ones.
/// Autovacuum comes once a minute at best, which after a burst is too late.
const ROWS_PER_VACUUM: usize = 50_000;

pub(crate) struct Postgres {
    shared: Arc<Shared>,
    clock: Clock,
    /// For a copy, the connection that holds the copy lock until the store is dropped.
    _copy_lock: Option<Mutex<Link>>,
}

struct Shared {
    address: Address,
    format: usize,
    /// The OID of the table `state` when the store was opened. Dropping and restoring the schema changes it, and
    /// a failover to a physical replica does not.
    state_oid: i64,
    /// Tells this node's notifications from others'.
    node: String,
    clock: DatabaseClock,
    idle_readers: Mutex<Vec<Link>>,
    /// The polls that other nodes have yet to hear of: for each queue, who polled last.
    polls: Mutex<HashMap<Queue, String>>,
    /// From timers and queues, since this node last vacuumed them.
    rows_removed: AtomicUsize,
}

/// The database's latest reading, in epoch microseconds, and when it arrived. The node's wall clock has no part.
struct DatabaseClock(Mutex<(i64, Instant)>);

impl Store for Postgres {
    fn clock(&self) -> Clock {
        self.clock
    }

    fn format(&self) -> usize {
        self.shared.format
    }

    fn set_status(&self, status: &Status) -> Result<()> {
        let sql = set_up::build_status_sql(status, self.shared.format);
        Link::connect(&self.shared.address)?
            .execute(&format!("BEGIN; SET LOCAL synchronous_commit = on; {sql}; COMMIT"))
    }

    fn reader(&self) -> Result<Box<dyn Reader + '_>> {
        Ok(Box::new(Session::new(Arc::clone(&self.shared), Role::Reader)))
    }

    fn writer(&self) -> Result<Box<dyn Writer>> {
        let shared = Arc::downgrade(&self.shared);
        std::thread::Builder::new().name("vacuum".to_owned()).spawn(move || vacuum(&shared))?;
        let session = Session::new(Arc::clone(&self.shared), Role::Writer);
        let connection = Arc::downgrade(&session.connection);
        std::thread::Builder::new().name("heartbeat".to_owned()).spawn(move || keep_alive(&connection))?;
        Ok(Box::new(PostgresWriter::new(session)))
    }

    fn listen(&self, heed: Box<dyn Fn(Hint) -> bool + Send>) -> Result<()> {
        listen::start(Arc::clone(&self.shared), heed)
    }

    fn announce_poll(&self, queue: &Queue, worker_id: Option<&str>) {
        self.shared.polls.lock().insert(queue.clone(), worker_id.unwrap_or_default().to_owned());
    }

    fn import(&self, rows: &mut dyn Iterator<Item = Result<(&'static Table, Vec<Cell>)>>) -> Result<()> {
        bulk::import(&Link::connect(&self.shared.address)?, rows)
    }
}

fn vacuum(shared: &Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        if shared.rows_removed.load(Ordering::Relaxed) >= ROWS_PER_VACUUM {
            shared.rows_removed.store(0, Ordering::Relaxed);
            let sql = "VACUUM (SKIP_LOCKED, INDEX_CLEANUP on) fermata.timers, fermata.queues, fermata.permits, fermata.cohorts, fermata.forecast";
            if let Err(error) = Link::connect(&shared.address).and_then(|link| link.execute(sql)) {
                tracing::warn!(%error, "cannot vacuum the timers and queues");
            }
        }
        drop(shared);
        std::thread::sleep(Duration::from_secs(1));
    }
}

impl Shared {
    fn new(address: &Address, format: usize, state_oid: i64) -> Arc<Self> {
        Arc::new(Self {
            address: address.clone(),
            format,
            state_oid,
            node: format!("{:016x}", fastrand::u64(..)),
            clock: DatabaseClock((0, Instant::now()).into()),
            idle_readers: Mutex::default(),
            polls: Mutex::default(),
            rows_removed: AtomicUsize::new(0),
        })
    }

    /// What `pg_stat_activity` shows for a connection in this role.
    fn name_of(&self, role: &str) -> String {
        format!("fermata {role} on {}", self.address.schema)
    }

    /// Fails unless the schema still holds the store that was opened, to which this node's caches belong.
    fn check_identity(&self, state_oid: i64, stored_format: Option<i64>) -> Result<()> {
        let cause = match stored_format.map(|format| format as usize) {
            _ if state_oid != self.state_oid => "its tables were dropped and created again",
            Some(format) if format == self.format => return Ok(()),
            _ => "it was moved or migrated",
        };
        Err(StoreError(format!("{cause} while this node was running; restart the node")))
    }
}

impl DatabaseClock {
    fn set(&self, now_us: i64) {
        *self.0.lock() = (now_us, Instant::now());
    }

    /// A reading is a little old when it arrives, so this is a little behind.
    fn reading(&self) -> SystemTime {
        let (then_us, arrived) = *self.0.lock();
        SystemTime::UNIX_EPOCH + Duration::from_micros(then_us as u64) + arrived.elapsed()
    }
}
