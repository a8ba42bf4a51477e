//! Decides, for both databases, whether a store may be opened for a purpose and how it must be set up first.

use crate::{Clock, MigrationStep, Result, StoreError};

/// The format that this version writes.
pub const FORMAT: usize = 4;

/// The format that `schema.sql` creates, and the oldest that a release wrote.
pub(crate) const FIRST_FORMAT: usize = 3;

/// Added to the stored format number of a store that must not be served, so that releases which do not read
/// [`Status`] refuse it too.
const BLOCKED_FORMAT_OFFSET: usize = 1000;

/// What a store is opened for.
#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    /// It is created if it is missing, and migrated if it has an older format.
    Serving(Clock),
    /// It must exist, and no server may be using it.
    CopyingFrom,
    /// It must be missing or unfinished, and is created with this clock and format.
    CopyingTo(Clock, usize),
    /// It must exist, and may be being served.
    Visiting,
    /// It is created if it is missing, and may be being served.
    Preparing,
    /// It must exist, may be being served, and is not modified. Its directory may be read-only.
    Reading,
    /// It must have been moved, and is made active again.
    Reactivating,
}

/// A store's part in a copy. It is kept in the table `store_status`, which is the same in every format, exists only
/// while the status is not `Active`, and is not copied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    Active,
    /// A file that `fermata store backup` wrote, until it is served.
    Backup,
    /// The target of a copy that has not finished.
    Unfinished,
    /// The source of a copy, with the location of the target.
    Moved(String),
}

/// What is read from an existing store before it is opened.
#[derive(Debug, Clone)]
pub(crate) struct Header {
    pub format: usize,
    pub clock: Clock,
    pub status: Status,
}

/// What must be done to a store before it is used.
pub(crate) enum SetUp<'a> {
    Nothing,
    /// Drop any tables, and create empty ones.
    Create,
    Migrate(MigrationStep<'a>),
}

impl Status {
    pub(crate) const SELECT: &'static str = "SELECT status, target FROM fermata.store_status";

    pub(crate) fn from_row((status, target): (String, String)) -> Self {
        match &*status {
            "backup" => Self::Backup,
            "moved" => Self::Moved(target),
            _ => Self::Unfinished,
        }
    }

    /// The statements that store it.
    pub(crate) fn to_sql(&self) -> String {
        let drop = "DROP TABLE IF EXISTS fermata.store_status";
        let (status, target) = match self {
            Self::Active => return drop.to_owned(),
            Self::Backup => ("backup", ""),
            Self::Unfinished => ("unfinished", ""),
            Self::Moved(target) => ("moved", &**target),
        };
        // The split keeps a file name such as `fermata.db` from being taken for a qualified table name.
        let target = target.replace('\\', "/").replace('\'', "''").replace("fermata.", "fermata' || '.");
        format!(
            "{drop}; CREATE TABLE fermata.store_status (status text PRIMARY KEY, target text NOT NULL);
             INSERT INTO fermata.store_status VALUES ('{status}', '{target}')"
        )
    }

    /// The format number to store for a store of this `format`.
    pub(crate) fn encode_format(&self, format: usize) -> usize {
        format + if matches!(self, Self::Unfinished | Self::Moved(_)) { BLOCKED_FORMAT_OFFSET } else { 0 }
    }
}

impl Header {
    /// Checks the format number before `read_clock` is called, since an unknown format may have other tables.
    pub fn new(
        stored_format: usize,
        status: Status,
        read_clock: impl FnOnce() -> Result<Clock>,
    ) -> Result<Self> {
        let format = stored_format.saturating_sub(status.encode_format(0));
        let advice = match format {
            ..FIRST_FORMAT => "no release wrote that format, so use a new store",
            FIRST_FORMAT..=FORMAT => return Ok(Self { format, clock: read_clock()?, status }),
            _ => "upgrade Fermata",
        };
        Err(format_error(format, advice))
    }
}

fn format_error(format: usize, advice: &str) -> StoreError {
    StoreError(format!("it has format {format}, and this Fermata writes format {FORMAT}; {advice}"))
}

impl Purpose {
    pub(crate) fn is_beside_a_server(self) -> bool {
        matches!(self, Self::Visiting | Self::Preparing | Self::Reading)
    }

    /// Returns the header that the store has once it is set up. `found` is `None` if there is no store yet.
    pub(crate) fn plan_set_up(
        self,
        found: Option<Header>,
        step: Option<MigrationStep<'_>>,
    ) -> Result<(Header, SetUp<'_>)> {
        let create = |format, clock, status| Ok((Header { format, clock, status }, SetUp::Create));
        let refuse = |message: &str| Err(StoreError(message.to_owned()));
        let header = match (self, found) {
            (Self::CopyingTo(clock, format), None | Some(Header { status: Status::Unfinished, .. })) => {
                return create(format, clock, Status::Unfinished);
            }
            (Self::CopyingTo(..), Some(_)) => {
                return refuse(
                    "it already holds a store; copy into a new file or schema, or replace it with `fermata store restore`",
                );
            }
            (Self::Serving(clock), None) => return create(FORMAT, clock, Status::Active),
            (Self::Preparing, None) => return create(FORMAT, Clock::Real, Status::Active),
            (_, None) => return refuse("there is no store there"),
            (_, Some(header)) => header,
        };
        match (self, &header.status, header.clock) {
            (_, Status::Unfinished, _) => refuse(
                "it is the target of an unfinished copy; run `fermata store copy` or `fermata store restore` again",
            ),
            (Self::Reading, ..) => Ok((header, SetUp::Nothing)),
            (Self::Reactivating, Status::Moved(_), _) => Ok((header, SetUp::Nothing)),
            (Self::Reactivating, ..) => refuse("it is not marked as moved"),
            (_, Status::Moved(target), _) => refuse(&format!(
                "it has been moved to {target}, so use that store; to give that up and use this one again, run `fermata store reactivate`"
            )),
            (Self::CopyingFrom, ..) => Ok((header, SetUp::Nothing)),
            // Moments of one clock mean nothing on the other: waits would end years early, or never.
            (Self::Serving(Clock::Real), _, Clock::Virtual(_)) => {
                refuse("it runs on a virtual clock; pass --virtual-clock, or use another store")
            }
            (Self::Serving(Clock::Virtual(_)), _, Clock::Real) => {
                refuse("it runs on the real clock; use another store for --virtual-clock")
            }
            _ if header.format == FORMAT => Ok((header, SetUp::Nothing)),
            _ => match step {
                Some(step) => Ok((Header { format: FORMAT, ..header }, SetUp::Migrate(step))),
                None => {
                    Err(format_error(header.format, "serve it with this Fermata first, which migrates it"))
                }
            },
        }
    }
}
