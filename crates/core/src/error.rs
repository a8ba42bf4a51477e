//! Why an input was not applied.

use std::fmt;

/// Every kind but `Unreadable` is a refusal, which leaves the run as it was.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
    Invalid(Vec<Violation>),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// The task that a signal is for is in this sub-workflow, or below it.
    #[error("The signal is for the sub-workflow {0}")]
    Below(crate::RunId),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

impl Error {
    /// The same faults, in a document that holds this one at `step`.
    pub fn within(mut self, step: impl Into<Step>) -> Self {
        if let (Self::Invalid(violations), step) = (&mut self, step.into()) {
            violations.iter_mut().for_each(|violation| violation.location.0.insert(0, step.clone()));
        }
        self
    }

    pub fn invalid(field: &str, message: impl Into<String>) -> Self {
        let location = Location::default().join(field);
        Self::Invalid(vec![Violation { location, message: message.into(), value: None }])
    }
}

/// Stored data could not be had. The run in memory may be half changed, and must be dropped.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

impl Unreadable {
    pub fn after_panic() -> Self {
        Self("its step hit a fault in Fermata; the server's log has more".to_owned())
    }
}

/// One fault in a document that a user sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub location: Location,
    pub message: String,
    /// The offending value, if it is a scalar.
    pub value: Option<String>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.location.0.is_empty() {
            write!(f, "{}: ", self.location)?;
        }
        f.write_str(&self.message)
    }
}

/// A place in a JSON document: `tasks[0].inputParameters.duration`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Location(pub Vec<Step>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl Location {
    pub fn join(&self, step: impl Into<Step>) -> Self {
        Self(self.0.iter().cloned().chain([step.into()]).collect())
    }
}

impl From<&str> for Step {
    fn from(key: &str) -> Self {
        Self::Key(fermata_time::excerpt(key).into_owned())
    }
}

impl From<usize> for Step {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Key(key) if position == 0 => f.write_str(key),
            Step::Key(key) => write!(f, ".{key}"),
            Step::Index(index) => write!(f, "[{index}]"),
        })
    }
}
