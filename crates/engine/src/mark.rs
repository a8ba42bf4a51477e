//! The names of marks: small values in the store, which transactions take turns on. They are part of its format.

use std::fmt::Display;

#[derive(Clone, Copy)]
pub(crate) enum MarkOf {
    /// A request with an `Idempotency-Key`: what it did.
    Call,
    /// A workflow's name and an `idempotencyKey`: the run that it started.
    Start,
    /// An event's name and id: its errand, and until when a repeat is ignored.
    Event,
    /// An event's name: the position of the last one.
    EventName,
    /// A subscription and a broker's stream: how far it has been read.
    StreamPosition,
    /// An event's errand: how many waits it ended.
    Woke,
    /// A node: when it last started a run that listens for events.
    Listener,
    /// A rate limit: what has passed it lately.
    Gate,
    /// A schedule's name: which of its moments have fired.
    Schedule,
    /// A run's key: why it is set aside.
    SetAside,
    /// A revision of the catalog: the next one, and the documents that change with it.
    Revision,
    /// Nothing. Only a write shows that a full disk has room again.
    Probe,
    /// Nothing: the time of a recent commit, from which the next start-up measures its outage.
    Checkpoint,
    /// Nothing: the periods in which the server could not answer.
    Outages,
    /// Nothing: the work that overdue timers are waiting for after an outage.
    CatchUp,
}

impl MarkOf {
    pub fn named(self, subject: impl Display) -> String {
        let kind = match self {
            Self::Call => "call",
            Self::Start => "start",
            Self::Event => "event-id",
            Self::EventName => "events",
            Self::StreamPosition => "stream",
            Self::Woke => "woke",
            Self::Listener => "listened",
            Self::Gate => "gate",
            Self::Schedule => "schedule",
            Self::SetAside => "aside",
            Self::Revision => "revision",
            Self::Probe => "probe",
            Self::Checkpoint => "checkpoint",
            Self::Outages => "outages",
            Self::CatchUp => "catch-up",
        };
        format!("{kind}\u{1f}{subject}")
    }
}
