//! How a value becomes a record's body, with the version of its format.

use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use sutler_store::{Draft, Record, Summary};

use crate::{Error, Result};

/// Raised, with a migration in `decode`, whenever a release changes what a record means.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    value: T,
}

pub(crate) fn encode(key: String, summary: Summary, value: &impl Serialize) -> Draft {
    let body = serde_json::to_vec(&Envelope { format: FORMAT, value }).expect("records have only text keys");
    Draft { key, summary, body }
}

pub(crate) fn decode<T: DeserializeOwned>(record: &Record) -> Result<T> {
    // Only the position is told, because serde's message may quote a secret.
    let damaged = |error: serde_json::Error| {
        Error::Internal(format!("record {} cannot be read (at byte {})", record.key, error.column()))
    };
    let envelope: Envelope<IgnoredAny> = serde_json::from_slice(&record.body).map_err(damaged)?;
    if envelope.format != FORMAT {
        return Err(Error::Internal(format!(
            "record {} has format {}, and this version of Sutler reads format {FORMAT}",
            record.key, envelope.format
        )));
    }
    serde_json::from_slice(&record.body).map(|envelope: Envelope<T>| envelope.value).map_err(damaged)
}
