//! Why a provider could not do its work.

use std::{fmt, sync::Arc};

pub type Result<T> = std::result::Result<T, Error>;

/// The cause, in words for the person who ordered. The engine adds the resource's name and masks known secrets.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    /// Trying again unchanged cannot help, so the operation fails now and not at its deadline.
    pub permanent: bool,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub fn new(message: impl fmt::Display, permanent: bool) -> Self {
        Self { message: message.to_string(), permanent, source: None }
    }

    pub fn permanent(message: impl fmt::Display) -> Self {
        Self::new(message, true)
    }

    pub fn transient(message: impl fmt::Display) -> Self {
        Self::new(message, false)
    }

    pub fn permanent_from(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::permanent(&source).with_source(source)
    }

    pub fn transient_from(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::transient(&source).with_source(source)
    }

    /// For a source that the message already tells of.
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    pub fn source_as<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.source.as_ref()?.downcast_ref()
    }

    /// Ends the message with the source's own.
    pub fn because(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.map_message(|message| format!("{message}: {source}")).with_source(source)
    }

    /// Begins the message with what was being done.
    pub fn within(self, context: impl fmt::Display) -> Self {
        self.map_message(|message| format!("{context}: {message}"))
    }

    pub fn map_message(self, reword: impl FnOnce(String) -> String) -> Self {
        Self { message: reword(self.message), ..self }
    }

    /// Drops the source, whose text still has the secrets.
    pub fn masked(self, mask: impl FnOnce(&str) -> String) -> Self {
        Self::new(mask(&self.message), self.permanent)
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (&self.message, self.permanent) == (&other.message, other.permanent)
    }
}

#[cfg(test)]
mod tests {
    use std::{error::Error as _, io};

    use super::*;

    fn failed() -> Error {
        Error::transient("cannot write").because(io::Error::other("hunter2 is full")).within("cache")
    }

    #[test]
    fn the_source_outlives_added_context() {
        assert_eq!(failed().to_string(), "cache: cannot write: hunter2 is full");
        assert_eq!(failed().source().unwrap().to_string(), "hunter2 is full");
    }

    #[test]
    fn masking_leaves_the_secret_nowhere() {
        let masked = failed().masked(|message| message.replace("hunter2", "***"));
        assert_eq!(masked, Error::transient("cache: cannot write: *** is full"));
        assert!(!format!("{masked:?}").contains("hunter2"));
    }
}
