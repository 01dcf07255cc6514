//! What can go wrong, as far as a caller can act on it.

use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Its text is complete: it includes what its source says.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The record exists (create), or has another version or is gone (replace, delete).
    #[error("the record was changed by someone else")]
    Conflict,
    /// Worth trying again. A write that ends so may still have happened.
    #[error("the state store is unavailable: {reason}")]
    Unavailable {
        reason: String,
        #[source]
        source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    },
    /// A wrong key, damage, a newer format or a malformed name. Trying again does not help.
    #[error("{0}")]
    Unreadable(String),
    #[error("the record is larger than 1 MiB when compressed")]
    TooLarge,
}

impl Error {
    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self::Unavailable { reason: reason.into(), source: None }
    }

    pub(crate) fn caused_by(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Unavailable { reason: source.to_string(), source: Some(Arc::new(source)) }
    }

    /// Says where it happened, such as in which file.
    pub(crate) fn at(mut self, place: impl std::fmt::Display) -> Self {
        if let Self::Unavailable { reason, .. } | Self::Unreadable(reason) = &mut self {
            *reason = format!("{place}: {reason}");
        }
        self
    }
}

/// Sources cannot be compared, so the text stands for them.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) && self.to_string() == other.to_string()
    }
}

impl Eq for Error {}
