//! Why the engine did not do what it was asked.

use fermata_core::Error;
use fermata_store::StoreError;

pub type Result<T> = std::result::Result<T, EngineError>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Core(#[from] Error),
    /// It may pass. A write that failed this way may or may not have been committed.
    #[error("The store is unavailable: {0}")]
    Store(StoreError),
    #[error("Too many requests are waiting to be written; try again in a moment")]
    Busy,
    /// A start could not tell whether the gate with this name has room. The engine sends it again, to wait for the lock.
    #[error("Another transaction has locked the limit of that workflow; try again in a moment")]
    GateLocked(String),
    #[error("The server is shutting down; try again in a moment")]
    Stopping,
    #[error("That Idempotency-Key came with another body or query before; use a new key for a new request")]
    KeyReused,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Internal(String),
}

impl EngineError {
    pub fn not_found(message: String) -> Self {
        Error::NotFound(message).into()
    }

    pub fn no_such_run(id: impl std::fmt::Display) -> Self {
        Self::not_found(format!("No such workflow found by id: {id}"))
    }

    pub fn no_such_task(id: impl std::fmt::Display) -> Self {
        Self::not_found(format!("Task not found for taskId: {id}"))
    }

    pub(crate) fn internal(cause: impl ToString) -> Self {
        Self::Internal(cause.to_string())
    }
}

impl From<StoreError> for EngineError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<fermata_core::Unreadable> for EngineError {
    fn from(unreadable: fermata_core::Unreadable) -> Self {
        Self::Core(unreadable.into())
    }
}
