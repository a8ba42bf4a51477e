//! The store contract, and the databases behind it. A store keeps bytes and indexes, and knows nothing of
//! what a task means.
//!
//! Calls block: the engine makes them from threads of its own.

mod copy;
mod documents;
mod location;
mod migration;
mod opening;
mod postgres;
mod purge;
mod questions;
mod rows;
mod selection;
mod sqlite;
mod tables;
mod waits;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::RangeInclusive;
use std::time::SystemTime;

use fermata_core::search::Subject;
use fermata_core::{Changes, Part, PartId, PlanHash, Queue, QueueEntry, RunKey, Timer};
use fermata_time::{Date, Moment};

pub use self::copy::{Cell, Progress, copy};
pub use self::documents::DocumentKey;
pub use self::location::Location;
pub use self::migration::{Migration, MigrationStep};
pub use self::opening::{FORMAT, Purpose, Status};
pub use self::questions::{KeptEvent, Question, Rows};
pub use self::rows::index_rows;
pub use self::selection::{Hit, Range, Selection};
pub use self::sqlite::{FileReplacement, in_memory};
pub use self::tables::Table;
pub use self::waits::{WaitCount, WaitFilter};

/// An expired event that a run could still take is looked at again after this many milliseconds.
const REPRIEVE_MS: i64 = 3_600_000;

/// While this mark is not empty, the search index is being rebuilt, and has the runs up to the key in its value.
pub const REINDEX_MARK: &str = "reindex\u{1f}";

pub type Heads = Vec<(RunKey, Vec<u8>)>;

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

/// Which clock a store runs on. That is fixed when the store is created.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Real,
    /// Time stands still until it is moved. A new store starts at this moment; an old one goes on from its own.
    Virtual(Moment),
}

pub trait Store: Send + Sync {
    fn clock(&self) -> Clock;

    /// The format when it was opened. A store with an older one than [`FORMAT`] can only be exported.
    fn format(&self) -> usize {
        FORMAT
    }

    /// Whether it is a backup file, rather than a store that may be served where it is.
    fn is_backup(&self) -> bool {
        false
    }

    /// Durably replaces the status.
    fn set_status(&self, _status: &Status) -> Result<()> {
        Ok(())
    }

    /// A reader that sees one state of the store, with every commit that had returned before this call.
    fn reader(&self) -> Result<Box<dyn Reader + '_>>;

    fn writer(&self) -> Result<Box<dyn Writer>>;

    /// Passes on, from now until `heed` gives false, what other nodes may have done.
    fn listen(&self, _heed: Box<dyn Fn(Hint) -> bool + Send>) -> Result<()> {
        Ok(())
    }

    /// Lets other nodes know that a queue has been polled here.
    fn announce_poll(&self, _queue: &Queue, _worker_id: Option<&str>) {}

    /// Adds all of the rows, which come table by table, or on any error none.
    fn import(&self, rows: &mut dyn Iterator<Item = Result<(&'static Table, Vec<Cell>)>>) -> Result<()>;
}

/// A reason to look at the store. Hints can be lost, repeated or out of date.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hint {
    Changed(Vec<RunKey>),
    Grown(Vec<Queue>),
    /// A permit of each of these gates has been given back.
    Freed(Vec<String>),
    Polled(Vec<(Queue, Option<String>)>),
    /// Listening has begun, so any number of hints before this one may have been lost.
    Missed,
    /// This comes a few times a second whatever happens, and makes up for the hints that were lost.
    Pulse {
        earliest_timer: Option<Moment>,
    },
}

pub trait Reader {
    fn state(&mut self) -> Result<State>;

    /// Of those runs that exist, in the order of their keys.
    fn heads(&mut self, runs: &[RunKey]) -> Result<Heads>;

    /// In the order of their ids.
    fn parts(&mut self, run: RunKey, ids: RangeInclusive<PartId>) -> Result<Vec<Part>>;

    /// The first of those parts: at most `max_count`, and none after the one that brings their bodies to `max_bytes`.
    fn read_first_parts(
        &mut self,
        run: RunKey,
        ids: RangeInclusive<PartId>,
        max_count: usize,
        max_bytes: usize,
    ) -> Result<Vec<Part>>;

    fn snapshot(&mut self, hash: PlanHash) -> Result<Option<Vec<u8>>>;

    /// All documents of a kind, or those with one name, by name and then by version.
    fn documents(&mut self, kind: Kind, name: Option<&str>) -> Result<Vec<Document>>;

    /// The value of a mark, which may be past its expiry.
    fn mark(&mut self, name: &str) -> Result<Option<String>>;

    fn permits_taken(&mut self, gate: &str) -> Result<u64>;

    /// The first queue after this name that has an entry.
    fn queue_after(&mut self, name: &Queue) -> Result<Option<Queue>>;

    fn queue_size(&mut self, queue: &Queue) -> Result<u64>;

    /// Each cohort's id, traits and size.
    fn cohorts(&mut self, subject: Subject) -> Result<Vec<(i64, String, u64)>>;

    /// How many changes to listings have been put off. Selections are right only if there are none.
    fn backlog(&mut self) -> Result<usize> {
        Ok(0)
    }

    /// What the reads in `questions` are made of.
    fn ask(&mut self, questions: Vec<Question>) -> Result<Vec<Rows>>;

    /// By day and then by workflow.
    fn usage(&mut self, days: RangeInclusive<Date>) -> Result<Vec<Usage>>;

    /// Gives every row of every table.
    fn export(&mut self, take: &mut dyn FnMut(&'static Table, Vec<Cell>) -> Result<()>) -> Result<()>;

    /// What the database can tell is wrong with its own files.
    fn check_integrity(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// One transaction at a time: `begin`, any reads and claims, then `commit` or `rollback`.
///
/// A transaction **holds** each run whose head it was given: until it ends, no other can change that run.
/// After any error it must be rolled back.
pub trait Writer: Send {
    /// Reads within the transaction.
    fn reader(&mut self) -> &mut dyn Reader;

    fn begin(&mut self, wants: &Wants) -> Result<Opened>;

    /// Keys that no run has.
    fn new_keys(&mut self, count: usize) -> Result<Vec<RunKey>>;

    /// Holds those of the runs that it can without waiting. Gives their heads, and the runs that another holds.
    fn try_hold(&mut self, runs: &[RunKey]) -> Result<(Heads, Vec<RunKey>)>;

    /// Holds a mark, whether or not it exists, unless another transaction does.
    fn try_hold_mark(&mut self, name: &str) -> Result<bool>;

    /// The first entries of a queue, with the heads of their runs. They stay until a commit removes them.
    fn claim(&mut self, queue: &Queue, most: usize) -> Result<Claimed>;

    /// Writes everything or nothing, and returns only once that is on disk.
    /// It fails with the outcome unknown only if the store stays out of reach for seconds.
    fn commit(&mut self, commit: &Commit) -> Result<Left>;

    /// Makes the oldest of the changes that were put off, in a transaction of its own. Only one writer may do that.
    fn file_backlog(&mut self, _most: usize) -> Result<()> {
        Ok(())
    }

    fn rollback(&mut self);

    /// A number that is the same on all nodes, and changes whenever the store may have lost commits to a failover or a
    /// restore. It is 0 for a store in memory.
    fn epoch(&self) -> u64 {
        0
    }

    /// What the store's real clock shows, as near as can be told without asking it, and never later.
    fn clock_reading(&self) -> SystemTime;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct State {
    pub now: Moment,
    /// Goes up by [`Commit::revision_step`] with each commit that changes documents.
    pub catalog_revision: i64,
}

/// What a transaction needs at its start, asked for at once so that it can take one round trip.
#[derive(Debug, Default)]
pub struct Wants {
    pub runs: Vec<RunKey>,
    /// Marks to hold, once no other transaction does.
    pub marks: Vec<String>,
    pub new_keys: usize,
    pub due_timers: usize,
    /// To be the only transaction that changes documents.
    pub catalog: bool,
    /// To move a virtual clock forward first.
    pub clock: Option<Moment>,
}

#[derive(Debug)]
pub struct Opened {
    pub state: State,
    /// Of the wanted runs that exist, once no other transaction holds them, and of the runs of `due`.
    pub heads: Heads,
    /// Keys that no run has.
    pub new_keys: Vec<RunKey>,
    /// Timers at or before `now`, oldest first, but for those of runs that another transaction holds. They stay
    /// until a commit removes them.
    pub due: Vec<Timer>,
    /// The connection is new, so it may be to a new primary that lacks the last commits of the old one.
    pub is_reconnected: bool,
}

#[derive(Debug, Default)]
pub struct Claimed {
    pub entries: Vec<QueueEntry>,
    pub heads: Heads,
    /// Whether the queue may have other entries: beyond these, or of runs that another transaction holds.
    pub has_more: bool,
}

/// Removing what is not there, and adding a timer or an entry that is, are no errors.
#[derive(Debug, Default)]
pub struct Commit {
    /// The transaction's `now`.
    pub now: Moment,
    pub runs: Changes,
    /// Whether a store that has no backlog may begin one.
    pub may_put_off_listings: bool,
    pub documents: Vec<Edit>,
    /// Each must be held, unless it does not matter whose value stays. Writing them also clears away some that have expired.
    pub marks: Vec<Mark>,
    /// Adding them also clears away some that have expired and that no open run could take.
    pub events: Vec<KeptEvent>,
    /// How many more expired events to examine in that way.
    pub expired_event_limit: usize,
    /// Set while `now` may be wrong, so that no marks or events are deleted for having expired.
    pub keeps_expired: bool,
    /// Added to what is there.
    pub usage: Vec<Usage>,
}

impl Commit {
    /// How many expired events it deletes, or keeps for a run that could take them.
    fn count_expired_events_to_examine(&self) -> usize {
        if self.keeps_expired { 0 } else { self.events.len() * 2 + self.expired_event_limit }
    }

    fn count_expired_marks_to_delete(&self) -> usize {
        if self.keeps_expired { 0 } else { self.marks.len() * 2 }
    }

    /// A hash, so that a revision which a failover has lost does not come again with other documents. It still can if
    /// the same edits are made in another order while a virtual clock stands still.
    pub fn revision_step(&self) -> i64 {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.now, &self.documents));
        1 + (hash >> 34) as i64
    }
}

/// What is left to do after a commit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Left {
    pub earliest_timer: Option<Moment>,
    pub backlog: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Workflow,
    TaskDef,
    Variable,
    Settings,
    Handler,
    Schedule,
    /// Named for what they are on.
    Tags,
    /// Something that is switched off for as long as it has a document.
    Switch,
    Calendar,
    /// A secret of the installation's own.
    Key,
    ApiKey,
    /// The journal entry of a bulk change to waits that has not finished.
    BulkChange,
    /// The waits of such a change, kept apart so that listing the entries does not read them.
    BulkTargets,
}

/// A small value that transactions take turns on: what an idempotency key led to, or how busy a gate has been.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mark {
    pub name: String,
    pub value: String,
    pub expires: Option<Moment>,
}

/// Something that users save under a name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Document {
    pub name: String,
    pub version: u32,
    pub body: String,
}

#[derive(Debug, Clone, Hash)]
pub enum Edit {
    Put(Kind, Document),
    Delete(Kind, Document),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Usage {
    pub day: Date,
    pub workflow: String,
    pub credits: u64,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Workflow => "workflow",
            Self::TaskDef => "taskdef",
            Self::Variable => "variable",
            Self::Settings => "settings",
            Self::Handler => "handler",
            Self::Schedule => "schedule",
            Self::Tags => "tags",
            Self::Switch => "switch",
            Self::Calendar => "calendar",
            Self::Key => "key",
            Self::ApiKey => "apikey",
            Self::BulkChange => "bulk-change",
            Self::BulkTargets => "bulk-targets",
        }
    }
}

impl Clock {
    fn from_stored(virtual_now: Option<i64>) -> Self {
        virtual_now.map_or(Self::Real, |now| Self::Virtual(Moment::from_epoch_ms(now)))
    }

    fn to_stored(self) -> Option<i64> {
        if let Self::Virtual(now) = self { Some(now.epoch_ms()) } else { None }
    }
}
