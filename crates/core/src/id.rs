//! Ids. They look like UUIDs, but hold the keys that find a run and its task without any index.

use std::fmt;

use minicbor::{Decode, Encode};
use uuid::Uuid;

/// A run's key in the store. Keys count up, so new runs are stored side by side.
pub type RunKey = i64;

/// A task's position in its run, from 1.
pub type Seq = u32;

const KEY_BITS: u32 = 46;
const SEQ_BITS: u32 = 30;
const SALT_BITS: u32 = 46;

/// A task id with a tag has its position's top bit set, and a shorter key and seq to make room.
const TAG_BITS: u32 = 15;
const TAGGED_SEQ_BITS: u32 = 24;
const TAGGED_KEY_BITS: u32 = KEY_BITS + SEQ_BITS - 1 - TAGGED_SEQ_BITS - TAG_BITS;
const TAGGED_FLAG: u128 = 1 << (KEY_BITS + SEQ_BITS - 1);

/// The first bytes of a BLAKE3 hash, to stand for what is too long to be a key.
pub fn short_hash<const BYTES: usize>(of: impl AsRef<[u8]>) -> [u8; BYTES] {
    *blake3::hash(of.as_ref()).as_bytes().first_chunk().expect("a hash has 32 bytes")
}

/// A run's key, and a random salt that tells it from the runs with that key in other stores.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Encode, Decode)]
pub struct RunId {
    #[n(0)]
    pub key: RunKey,
    #[n(1)]
    salt: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Encode, Decode)]
pub struct TaskId {
    #[n(0)]
    pub run: RunId,
    #[n(1)]
    pub seq: Seq,
    /// See [`IdTags`].
    #[cbor(n(2), default)]
    tag: u16,
}

/// Tells a run's tasks from those with the same seqs that a failover or a restore has lost.
///
/// Each entry is a seq, and the tag in the ids of the tasks from it on. The tag comes from the store's epoch, which
/// changes whenever commits may have been lost. The tasks of a run's first commit, and those of format 3, have none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct IdTags(#[n(0)] Vec<(Seq, u16)>);

impl crate::Origin {
    /// The id of a task of the run that has this origin.
    pub fn task_id(&self, run: RunId, seq: Seq) -> TaskId {
        let can_have_tag = run.key < 1 << TAGGED_KEY_BITS && seq < 1 << TAGGED_SEQ_BITS;
        let entry = self.id_tags.0.iter().rfind(|(first_seq, _)| can_have_tag && *first_seq <= seq);
        TaskId { run, seq, tag: entry.map_or(0, |(_, tag)| *tag) }
    }
}

impl crate::Run {
    pub fn task_id(&self, seq: Seq) -> TaskId {
        self.origin.task_id(self.id, seq)
    }

    /// Fails if `id` is of a lost task, whose seq another task may have now.
    pub fn check_task_id(&self, id: TaskId) -> Result<(), crate::Error> {
        if self.task_id(id.seq) == id {
            return Ok(());
        }
        Err(crate::Error::NotFound(format!("Task not found for taskId: {id}")))
    }

    /// Tags the ids of the tasks that it creates from now on with the store's `epoch`, unless that is 0.
    pub fn set_epoch(&mut self, epoch: u64) {
        if epoch == 0 {
            return;
        }
        let (tags, next_seq) = (&mut self.origin.id_tags.0, self.record.last_seq + 1);
        let tag = 1 + (epoch % ((1 << TAG_BITS) - 1)) as u16;
        tags.pop_if(|(first_seq, _)| *first_seq == next_seq);
        if tags.last().is_none_or(|(_, last_tag)| *last_tag != tag) {
            tags.push((next_seq, tag));
        }
    }
}

impl RunId {
    pub fn new(key: RunKey, random: u64) -> Self {
        Self { key, salt: low(random.into(), SALT_BITS) as u64 }
    }

    pub fn parse(text: &str) -> Option<Self> {
        decode(text).filter(|id| id.seq == 0 && id.tag == 0).map(|id| id.run)
    }

    /// Without the tag that [`crate::Run::task_id`] adds.
    pub fn task(self, seq: Seq) -> TaskId {
        TaskId { run: self, seq, tag: 0 }
    }

    pub(crate) fn salt(self) -> u64 {
        self.salt
    }
}

impl TaskId {
    pub const MAX_SEQ: Seq = (1 << SEQ_BITS) - 1;

    pub fn parse(text: &str) -> Option<Self> {
        decode(text).filter(|id| id.seq > 0)
    }

    /// A number that is random for each task, but the same whenever it is asked for.
    pub(crate) fn dice(self) -> u64 {
        scramble(self.run.salt ^ scramble(self.seq.into()))
    }

    fn to_uuid(self) -> Uuid {
        let (key, seq) = (self.run.key as u128, u128::from(self.seq));
        let position = match self.tag {
            0 => key << SEQ_BITS | seq,
            tag => TAGGED_FLAG | (key << TAGGED_SEQ_BITS | seq) << TAG_BITS | u128::from(tag),
        };
        let bits = u128::from(self.run.salt) << (KEY_BITS + SEQ_BITS) | (position ^ mask(self.run.salt));
        // Around the version and the variant of a version 8 UUID.
        Uuid::from_u128((bits >> 74) << 80 | 8 << 76 | low(bits >> 62, 12) << 64 | 2 << 62 | low(bits, 62))
    }
}

fn decode(text: &str) -> Option<TaskId> {
    let uuid = Uuid::try_parse(text).ok()?;
    let all = uuid.as_u128();
    let bits = (all >> 80) << 74 | low(all >> 64, 12) << 62 | low(all, 62);
    let salt = (bits >> (KEY_BITS + SEQ_BITS)) as u64;
    let position = low(bits, KEY_BITS + SEQ_BITS) ^ mask(salt);
    let (position, seq_bits, tag) = match position & TAGGED_FLAG {
        0 => (position, SEQ_BITS, 0),
        _ => ((position ^ TAGGED_FLAG) >> TAG_BITS, TAGGED_SEQ_BITS, low(position, TAG_BITS) as u16),
    };
    let run = RunId { key: (position >> seq_bits) as RunKey, salt };
    let id = TaskId { run, seq: low(position, seq_bits) as Seq, tag };
    (id.to_uuid() == uuid).then_some(id)
}

/// Hides the runs of zeros that would make ids hard to tell apart.
fn mask(salt: u64) -> u128 {
    low(u128::from(scramble(salt)) << 64 | u128::from(scramble(!salt)), KEY_BITS + SEQ_BITS)
}

fn scramble(number: u64) -> u64 {
    let product = u128::from(number) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

fn low(bits: u128, count: u32) -> u128 {
    bits & ((1 << count) - 1)
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.task(0).fmt(f)
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_uuid().fmt(f)
    }
}

impl serde::Serialize for RunId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for RunId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("it is no run's id"))
    }
}

impl serde::Serialize for TaskId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_read_back_and_a_task_is_never_taken_for_a_run() {
        for (key, random, seq) in
            [(1, 0, 1), (77, 0x1234_5678_9abc_def0, 9), ((1 << 45) - 1, u64::MAX, TaskId::MAX_SEQ)]
        {
            let (run, task) = (RunId::new(key, random), RunId::new(key, random).task(seq));
            assert_eq!(RunId::parse(&run.to_string()), Some(run));
            assert_eq!(TaskId::parse(&task.to_string().to_uppercase()), Some(task));
            assert_eq!(RunId::parse(&task.to_string()), None);
            assert_eq!(TaskId::parse(&run.to_string()), None);
            assert_eq!(task.to_uuid().get_version_num(), 8);
        }
    }

    #[test]
    fn a_tagged_id_reads_back_and_differs_from_the_untagged_one() {
        for (key, seq, tag) in
            [(1, 1, 1), ((1 << TAGGED_KEY_BITS) - 1, (1 << TAGGED_SEQ_BITS) - 1, (1 << TAG_BITS) - 1)]
        {
            let id = TaskId { run: RunId::new(key, 7), seq, tag };
            assert_eq!(TaskId::parse(&id.to_string()), Some(id));
            assert_ne!(id.to_string(), id.run.task(seq).to_string());
        }
    }
}
