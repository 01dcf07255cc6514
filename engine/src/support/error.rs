//! Why an operation was not carried out. Each way in translates these, and adds no rules of its own.

use std::sync::Arc;

use sutler_catalog::Violation;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// All but `Unavailable` and `Internal` leave everything as it was.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
    Parameters(Vec<Violation>),
    /// Also for what the caller may not see.
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Forbidden(String),
    /// The id is taken, with other attributes.
    #[error("{0}")]
    Conflict(String),
    /// Another operation is under way, or the instance is paused.
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    VersionConflict(String),
    /// Well-formed, but not possible for this instance or plan.
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    NotBindable(String),
    #[error("{0}")]
    QuotaExceeded(String),
    /// Other instances need it.
    #[error("{0}")]
    InUse(String),
    /// The store could not be reached. A change may or may not have been stored; repeating it is safe.
    #[error(transparent)]
    Unavailable(Cause),
    #[error(transparent)]
    Internal(Cause),
}

/// A message for the caller, and the error that lies behind it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Cause {
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Cause {
    pub fn of(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { message: source.to_string(), source: Some(Arc::new(source)) }
    }

    pub fn within(context: &str, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { message: format!("{context}: {source}"), source: Some(Arc::new(source)) }
    }
}

impl Error {
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::Unavailable(Cause { message: message.into(), source: None })
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::Internal(Cause { message: message.into(), source: None })
    }

    /// Something broke, as opposed to a rule saying no.
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Internal(_))
    }

    /// The same request may well succeed in a moment.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Busy(_))
    }
}

impl From<sutler_store::Error> for Error {
    fn from(error: sutler_store::Error) -> Self {
        match error {
            sutler_store::Error::TooLarge => Self::Invalid(error.to_string()),
            sutler_store::Error::Unreadable { .. } => Self::Internal(Cause::of(error)),
            _ => Self::Unavailable(Cause::of(error)),
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Internal(Cause::of(error))
    }
}

impl From<sutler_compositions::provider::Error> for Error {
    fn from(error: sutler_compositions::provider::Error) -> Self {
        if error.permanent { Self::Unsupported(error.message) } else { Self::Unavailable(Cause::of(error)) }
    }
}

impl From<Error> for sutler_compositions::provider::Error {
    fn from(error: Error) -> Self {
        Self::transient_from(error)
    }
}
