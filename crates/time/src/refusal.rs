//! Why a text was not accepted.

use std::borrow::Cow;

/// A refused value: what it was meant to be, the text itself, and the cause with a form that would work.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{text} ({cause})", subject.opening())]
pub struct Refusal {
    pub subject: Subject,
    text: String,
    cause: String,
}

/// What a refused text was meant to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Duration,
    Until,
    Date,
    TimeOfDay,
    Zone,
    Cron,
}

impl Subject {
    pub fn refuse(self, text: &str, cause: impl Into<String>) -> Refusal {
        Refusal { subject: self, text: excerpt(text).into_owned(), cause: cause.into() }
    }

    // The first two are Conductor's words, which its users match on.
    fn opening(self) -> &'static str {
        match self {
            Self::Duration => "Not valid duration: ",
            Self::Until => "Invalid/Unsupported Wait Until format. Provided: ",
            Self::Date => "Not valid date: ",
            Self::TimeOfDay => "Not valid time of day: ",
            Self::Cron => "Not valid cron expression: ",
            Self::Zone => "Not valid time zone: ",
        }
    }
}

/// As much of a user's text as a message should repeat, so that the cause after it is never cut off.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}
