//! What can go wrong, as far as a caller can act on it.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The record exists (create), or has another version or is gone (replace, delete).
    #[error("the record was changed by someone else")]
    Conflict,
    /// Worth trying again. A write that ends so may still have happened.
    #[error("the state store is unavailable: {0}")]
    Unavailable(String),
    /// A wrong key, damage, a newer format or a malformed name. Trying again does not help.
    #[error("{0}")]
    Unreadable(String),
    #[error("the record is larger than 1 MiB when compressed")]
    TooLarge,
}

impl Error {
    pub(crate) fn unavailable(cause: impl std::fmt::Display) -> Self {
        Self::Unavailable(cause.to_string())
    }
}
