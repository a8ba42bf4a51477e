//! What a wait has recorded of itself.

use fermata_time::{Anchor, Moment};
use minicbor::{Decode, Encode};
use serde::Serialize;

/// The record of a WAIT, HUMAN or YIELD task.
#[derive(Debug, Clone, Copy, Default, Encode, Decode, Serialize)]
#[serde(rename_all = "camelCase")]
#[cbor(context_bound = "AsMut<Anchor>")]
pub struct Wait {
    #[n(0)]
    #[serde(skip)]
    pub(crate) yields: bool,
    #[n(1)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wake_at: Option<Moment>,
    #[n(2)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<EndedBy>,
    /// When it was last given another moment.
    #[n(3)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_at: Option<Moment>,
}

/// What an open wait is chiefly waiting for. The numbers are part of the stored form.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, Serialize)]
#[cbor(index_only)]
#[serde(rename_all = "lowercase")]
pub enum WaitKind {
    #[n(0)]
    Timer = 0,
    #[n(1)]
    Signal = 1,
    #[n(2)]
    Event = 2,
    #[n(3)]
    Human = 3,
}

impl WaitKind {
    pub const ALL: [Self; 4] = [Self::Timer, Self::Signal, Self::Event, Self::Human];

    pub fn name(self) -> &'static str {
        ["timer", "signal", "event", "human"][self as usize]
    }
}

/// A wait as users and expressions see it.
#[derive(Serialize)]
pub struct WaitView<'a> {
    #[serde(flatten)]
    pub(super) wait: Wait,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) event: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, Serialize)]
#[cbor(index_only)]
#[serde(rename_all = "lowercase")]
pub enum EndedBy {
    #[n(0)]
    Timer,
    /// Any update through the API.
    #[n(1)]
    Signal,
    #[n(2)]
    Event,
    #[n(3)]
    Link,
}
