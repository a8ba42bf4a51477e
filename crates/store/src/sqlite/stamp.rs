//! A row that every commit rewrites, by which a write-ahead log is matched to its database file.
//!
//! SQLite applies any log that it finds beside a file, which corrupts the file unless the log was written for it.
//! The row is alone in its page, so it can be read from either file without opening the database. The layouts are
//! those of <https://www.sqlite.org/fileformat2.html>.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};

use super::read::Connected;
use crate::Result;

/// It is not valid UTF-8, so no text that a user stores can imitate it.
const MAGIC: [u8; 16] = *b"\xff\xfeFermata log\xfe\xff\xff";
const STAMP_BYTES: usize = 48;

pub(super) const LOG_HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;
/// Its lowest bit is set if checksums read big-endian words.
const LOG_MAGIC: u32 = 0x377f_0682;

/// Identifies one commit. The default precedes a store's first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct CommitId {
    /// Random, and new for each server process.
    pub epoch: u64,
    pub sequence: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Stamp {
    previous: CommitId,
    pub current: CommitId,
}

impl Stamp {
    /// Reads the last bytes of a page, or the row's value.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let words = bytes.last_chunk::<STAMP_BYTES>()?.strip_prefix(&MAGIC)?.as_chunks().0;
        let parse_id = |index: usize| CommitId {
            epoch: u64::from_le_bytes(words[index]),
            sequence: u64::from_le_bytes(words[index + 1]),
        };
        Some(Self { previous: parse_id(0), current: parse_id(2) })
    }

    fn to_bytes(self) -> Vec<u8> {
        let words = [self.previous, self.current].map(|id| [id.epoch, id.sequence].map(u64::to_le_bytes));
        [&MAGIC[..], words.as_flattened().as_flattened()].concat()
    }

    /// Reads the stamp of the page that ends at `page_end`, if there is one.
    pub fn read_from(mut file: &File, page_end: u64) -> Option<Self> {
        let mut bytes = [0; STAMP_BYTES];
        file.seek(SeekFrom::Start(page_end.checked_sub(STAMP_BYTES as u64)?)).ok()?;
        file.read_exact(&mut bytes).ok().and_then(|()| Self::parse(&bytes))
    }

    /// Rewrites the row in the open transaction. Without `new_epoch` the epoch stays.
    pub fn advance(connected: &impl Connected, new_epoch: Option<u64>) -> Result<Self> {
        let stored: Option<Vec<u8>> = connected.value("SELECT body FROM commit_stamp", [])?;
        let previous = stored.and_then(|bytes| Self::parse(&bytes)).unwrap_or_default().current;
        let current =
            CommitId { epoch: new_epoch.unwrap_or(previous.epoch), sequence: previous.sequence + 1 };
        let stamp = Self { previous, current };
        connected.execute("UPDATE commit_stamp SET body = ?", [stamp.to_bytes()]).map(|()| stamp)
    }
}

/// What a log's committed frames say of the database file that it was written for.
pub(super) enum LogContents {
    Empty,
    /// Format 3 wrote it, or another program did.
    Unstamped,
    Stamped {
        page_end: u64,
        /// The commit before the log's first, and then each in it. Checkpoints leave the file at one of these.
        commits: Vec<CommitId>,
    },
}

impl LogContents {
    /// Stops at the first invalid frame, as SQLite's recovery does.
    pub fn read(log: File) -> Self {
        let (mut log, mut header) = (BufReader::new(log), [0; LOG_HEADER_BYTES]);
        if log.read_exact(&mut header).is_err() || !is_log_header(&header) {
            return Self::Empty;
        }
        let (is_big_endian, page_size) = (read_word(&header, 0) & 1 == 1, read_word(&header, 8).min(1 << 16));
        let mut checksum = update_checksum([0; 2], &header[..24], is_big_endian);
        let mut frame = vec![0; FRAME_HEADER_BYTES + page_size as usize];
        let (mut contents, mut uncommitted) = (Self::Empty, None);
        while log.read_exact(&mut frame).is_ok() && frame[8..16] == header[16..24] {
            checksum = update_checksum(checksum, &frame[..8], is_big_endian);
            checksum = update_checksum(checksum, &frame[FRAME_HEADER_BYTES..], is_big_endian);
            if checksum != [read_word(&frame, 16), read_word(&frame, 20)] {
                break;
            }
            let page_end = u64::from(read_word(&frame, 0)) * u64::from(page_size);
            uncommitted = Stamp::parse(&frame).map(|stamp| (page_end, stamp)).or(uncommitted);
            let is_commit = read_word(&frame, 4) > 0;
            match (&mut contents, uncommitted.take_if(|_| is_commit)) {
                (Self::Stamped { commits, .. }, Some((_, stamp))) => commits.push(stamp.current),
                (_, Some((page_end, stamp))) => {
                    contents = Self::Stamped { page_end, commits: vec![stamp.previous, stamp.current] };
                }
                (Self::Empty, None) if is_commit => contents = Self::Unstamped,
                (_, None) => {}
            }
        }
        contents
    }
}

pub(super) fn is_log_header(header: &[u8; LOG_HEADER_BYTES]) -> bool {
    read_word(header, 0) & !1 == LOG_MAGIC
}

fn read_word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(*bytes[offset..].first_chunk().expect("the offset is within a header"))
}

fn update_checksum([mut first, mut second]: [u32; 2], bytes: &[u8], is_big_endian: bool) -> [u32; 2] {
    let to_word = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
    for [low, high] in bytes.as_chunks::<4>().0.as_chunks::<2>().0 {
        first = first.wrapping_add(to_word(*low)).wrapping_add(second);
        second = second.wrapping_add(to_word(*high)).wrapping_add(first);
    }
    [first, second]
}
