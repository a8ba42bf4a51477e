//! The latest task of each node. A node has at most one open task, so its slot can answer for that task without
//! loading it.

use std::collections::BTreeMap;
use std::ops::Range;

use fermata_time::{Anchor, Moment};
use minicbor::encode::Write;
use minicbor::{Decode, Decoder, Encode, Encoder};
use rangemap::RangeMap;

use super::{Lane, Phase, Task};
use crate::definition::NodeId;
use crate::tasks::Nature;
use crate::{Node, Seq};

const BRANCH_BITS: u32 = 16;

#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub(crate) struct Slots {
    /// Of the plan's nodes, up to the last that has been reached.
    #[n(0)]
    planned: Vec<Slot>,
    /// Of the branches of each dynamic fork.
    #[n(1)]
    branches: Option<BTreeMap<NodeId, Branches>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub(crate) struct Slot {
    /// 0 if the node has no task.
    #[n(0)]
    pub seq: Seq,
    #[n(1)]
    pub stand: Stand,
    #[n(2)]
    pub wake_at: Option<Moment>,
}

/// The slots of a fork's branches, each with its index taken from its seq. That makes neighbours alike, and so a wide
/// fork as cheap to store and to go through as a narrow one.
#[derive(Debug, Clone, Default)]
struct Branches(RangeMap<u32, Slot>);

/// What an open task means for its run. A run's own is the union of its tasks'.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct Stand(u16);

bitflags::bitflags! {
    impl Stand: u16 {
        const OPEN = 1;
        /// A signal that names no task may end it.
        const TAKES_SIGNAL = 1 << 1;
        /// It ends a synchronous call.
        const BLOCKS = 1 << 2;
        /// Something other than a wait is under way.
        const BUSY = 1 << 3;
        /// The engine itself has something to do, which takes no time worth speaking of.
        const UNSETTLED = 1 << 4;
        /// A loop or a join, open until other tasks end.
        const HOLDS = 1 << 5;
        const TAKES_SIGNAL_BELOW = 1 << 6;
        /// Of a run: a task that a synchronous call is waiting for has ended.
        const REACHED = 1 << 7;
    }
}

/// As much of a run as its parent needs to know.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub(crate) struct Standing {
    #[n(0)]
    pub stand: Stand,
    #[n(1)]
    pub wake_at: Option<Moment>,
}

/// The id of a dynamic fork's branch, which is above those of the plan's nodes.
pub(crate) fn branch_id(fork: NodeId, index: u32) -> NodeId {
    (fork + 1) << BRANCH_BITS | index
}

/// The node of the plan that `id` is or, for a dynamic branch, belongs to.
pub(crate) fn owner(id: NodeId) -> NodeId {
    split(id).0.unwrap_or(id)
}

/// The fork, if it is a branch, and its index there or in the plan.
fn split(id: NodeId) -> (Option<NodeId>, u32) {
    ((id >> BRANCH_BITS).checked_sub(1), id & ((1 << BRANCH_BITS) - 1))
}

impl Slots {
    pub fn get(&self, id: NodeId) -> Slot {
        let slot = match split(id) {
            (None, index) => self.planned.get(index as usize).copied(),
            (Some(fork), index) => {
                self.of_fork(fork).and_then(|it| it.get(&index)).map(|slot| slot.at(index))
            }
        };
        slot.unwrap_or_default()
    }

    pub fn set(&mut self, id: NodeId, slot: Slot) {
        match split(id) {
            (None, index) => {
                self.planned.resize(self.planned.len().max(index as usize + 1), Slot::default());
                self.planned[index as usize] = slot;
            }
            (Some(fork), index) => {
                let Branches(branches) = self.branches.get_or_insert_default().entry(fork).or_default();
                match slot.seq {
                    0 => branches.remove(index..index + 1),
                    seq => branches.insert(index..index + 1, Slot { seq: seq - index, ..slot }),
                }
            }
        }
    }

    /// Brings a task's slot up to date, unless a later task has it.
    pub fn note(&mut self, task: &Task, node: &Node) {
        let wake_at =
            task.wait.and_then(|wait| wait.wake_at).or(task.child.and_then(|child| child.standing.wake_at));
        let slot = Slot {
            seq: task.seq,
            stand: Stand::of(task, node),
            wake_at: wake_at.filter(|_| !task.status.is_terminal()),
        };
        let old = self.get(task.node);
        if old.seq <= task.seq && old != slot {
            self.set(task.node, slot);
        }
    }

    /// Those that have all of `stand`.
    pub fn with(&self, stand: Stand) -> impl Iterator<Item = (NodeId, Slot)> {
        let stretches = self.stretches().filter(move |(_, first)| first.stand.contains(stand));
        stretches.flat_map(|(ids, first)| ids.zip(0..).map(move |(id, offset)| (id, first.at(offset))))
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, Slot)> {
        self.with(Stand::empty())
    }

    /// Nodes whose slots are alike but for consecutive seqs, with the first of those slots.
    pub fn stretches(&self) -> impl Iterator<Item = (Range<NodeId>, Slot)> {
        let planned = (0..).zip(&self.planned).map(|(id, slot)| (id..id + 1, *slot));
        planned.chain(self.branches.iter().flatten().flat_map(|(&fork, Branches(branches))| {
            branches.iter().map(move |(at, slot)| {
                (branch_id(fork, at.start)..branch_id(fork, at.end), slot.at(at.start))
            })
        }))
    }

    pub fn forks(&self) -> Vec<NodeId> {
        self.branches.iter().flat_map(BTreeMap::keys).copied().collect()
    }

    pub fn branch_count(&self, fork: NodeId) -> u32 {
        self.of_fork(fork).and_then(RangeMap::last_range_value).map_or(0, |(last, _)| last.end)
    }

    pub fn has_open_branch(&self, fork: NodeId) -> bool {
        self.of_fork(fork).is_some_and(|branches| branches.iter().any(|(_, slot)| slot.is_open()))
    }

    pub fn forget_branches(&mut self, fork: NodeId) {
        self.branches.iter_mut().for_each(|branches| _ = branches.remove(&fork));
    }

    fn of_fork(&self, fork: NodeId) -> Option<&RangeMap<u32, Slot>> {
        self.branches.as_ref()?.get(&fork).map(|Branches(branches)| branches)
    }
}

impl<C: AsMut<Anchor>> Encode<C> for Branches {
    fn encode<W: Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), minicbor::encode::Error<W::Error>> {
        encoder.encode_with(Vec::from_iter(self.0.iter()), context)?.ok()
    }
}

impl<C: AsMut<Anchor>> Decode<'_, C> for Branches {
    fn decode(decoder: &mut Decoder<'_>, context: &mut C) -> Result<Self, minicbor::decode::Error> {
        decoder.array_iter_with::<_, (Range<u32>, Slot)>(context)?.collect::<Result<_, _>>().map(Self)
    }
}

impl Slot {
    fn at(self, offset: u32) -> Self {
        Self { seq: self.seq + offset, ..self }
    }

    pub fn is_open(self) -> bool {
        self.stand.contains(Stand::OPEN)
    }
}

impl Stand {
    pub fn of(task: &Task, node: &Node) -> Self {
        let when = |condition, stand| if condition { stand } else { Self::empty() };
        Self::OPEN
            | match (node.nature, task.phase, task.child) {
                _ if task.status.is_terminal() => return Self::empty(),
                (_, Phase::Queued(Lane::Scripts, _) | Phase::Claimed(Lane::Scripts), _) => {
                    Self::BUSY | Self::UNSETTLED
                }
                (_, Phase::Queued(..), _) => Self::BUSY,
                (_, _, Some(child)) => {
                    let below = child.standing.stand;
                    let takes_signal = below.intersects(Self::TAKES_SIGNAL | Self::TAKES_SIGNAL_BELOW);
                    below & (Self::BUSY | Self::UNSETTLED | Self::BLOCKS)
                        | when(takes_signal, Self::TAKES_SIGNAL_BELOW)
                }
                (Nature::Waiting, ..) => {
                    when(node.kind.takes_signals(), Self::TAKES_SIGNAL)
                        | when(node.kind.blocks(task), Self::BLOCKS)
                }
                (Nature::Control, ..) => Self::HOLDS,
                _ => Self::BUSY,
            }
    }
}
