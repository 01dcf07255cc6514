//! Why an operation was not carried out. Each way in translates these, and adds no rules of its own.

use sutler_catalog::Violation;

pub type Result<T> = std::result::Result<T, Error>;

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
    /// The ids of the children that keep a parent from being deleted.
    #[error("this instance is the parent of others; delete them first: {}", .0.join(", "))]
    InUse(Vec<String>),
    /// The store could not be reached. A change may or may not have been stored; repeating it is safe.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Internal(String),
}

impl From<sutler_store::Error> for Error {
    fn from(error: sutler_store::Error) -> Self {
        match error {
            sutler_store::Error::TooLarge => Self::Invalid(error.to_string()),
            sutler_store::Error::Unreadable(_) => Self::Internal(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<Error> for sutler_compositions::provider::Error {
    fn from(error: Error) -> Self {
        Self::transient(error)
    }
}
