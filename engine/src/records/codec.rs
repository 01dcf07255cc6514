//! How a value becomes a record's body, with the version of its format.

use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;
use sutler_catalog::Revision;
use sutler_store::{Kind, Summary};

use super::term::Term;
use crate::support::{Error, Result};

/// Turns a value of one format into one of the next. `None` if it is not what that format holds.
pub(crate) type Migration = fn(&mut Value) -> Option<()>;

pub(crate) trait Versioned: Serialize + DeserializeOwned {
    /// The first leads from format 1 to 2. Add one whenever a release changes what the value means.
    const MIGRATIONS: &[Migration] = &[];
    const FORMAT: usize = Self::MIGRATIONS.len() + 1;
}

/// A kind of record.
pub(crate) trait Stored: Versioned + Clone + PartialEq + Send + Sync + 'static {
    const KIND: Kind;

    /// What `kubectl get` shows of it.
    fn summary(&self) -> Summary {
        Summary::new()
    }

    fn terms(&self) -> Vec<Term> {
        Vec::new()
    }
}

impl Versioned for Revision {}

impl Stored for Revision {
    const KIND: Kind = Kind::Revision;

    fn summary(&self) -> Summary {
        [("service", self.service.clone()), ("plan", self.plan.clone())].into()
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: usize,
    value: T,
}

pub(crate) fn encode<T: Versioned>(value: &T) -> Vec<u8> {
    let mut body = Vec::new();
    encode_into(&mut body, value).expect("records have only text keys");
    body
}

pub(crate) fn encode_into<T: Versioned>(writer: impl std::io::Write, value: &T) -> serde_json::Result<()> {
    serde_json::to_writer(writer, &Envelope { format: T::FORMAT, value })
}

pub(crate) fn decode<T: Versioned>(key: &str, body: &[u8]) -> Result<T> {
    // Serde's own message is left out, because it may quote a secret.
    let damaged =
        |error: serde_json::Error| Error::internal(format!("record {key} cannot be read (at byte {})", error.column()));
    let read = serde_json::from_slice::<Envelope<T>>(body);
    let format = match &read {
        Ok(envelope) => envelope.format,
        Err(_) => serde_json::from_slice::<Envelope<IgnoredAny>>(body).map_err(damaged)?.format,
    };
    if format == T::FORMAT {
        return Ok(read.map_err(damaged)?.value);
    }
    let migrations = format.checked_sub(1).and_then(|done| T::MIGRATIONS.get(done..)).ok_or_else(|| {
        let latest = T::FORMAT;
        Error::internal(format!("record {key} has format {format}, and this version of Sutler reads up to {latest}"))
    })?;
    let mut value = serde_json::from_slice::<Envelope<Value>>(body).map_err(damaged)?.value;
    let migrated = migrations.iter().try_for_each(|migrate| migrate(&mut value));
    migrated.ok_or_else(|| Error::internal(format!("record {key} cannot be read as format {format}")))?;
    serde_json::from_value(value).map_err(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Steps(Vec<u8>);

    impl Versioned for Steps {
        const MIGRATIONS: &[Migration] = &[
            |value| value.as_array_mut().map(|steps| steps.push(1.into())),
            |value| value.as_array_mut().map(|steps| steps.push(2.into())),
        ];
    }

    #[test]
    fn older_formats_are_migrated_in_order_and_others_refused() {
        let read = |format, value| decode::<Steps>("k", format!(r#"{{"format":{format},"value":{value}}}"#).as_bytes());
        assert_eq!(read(1, "[]").unwrap(), Steps(vec![1, 2]));
        assert_eq!(read(2, "[]").unwrap(), Steps(vec![2]));
        assert_eq!(decode::<Steps>("k", &encode(&Steps(vec![7]))).unwrap(), Steps(vec![7]));
        assert!(read(4, "[]").unwrap_err().to_string().contains("has format 4"));
        assert!(read(0, "[]").is_err());
        for format in [1, 3] {
            assert!(!read(format, r#""hunter2""#).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
