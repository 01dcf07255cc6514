//! Content digests, as lower-case hex SHA-256.

use serde_json::Value;
use sha2::{Digest, Sha256};

pub fn of_bytes(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Equal values have equal digests, because `serde_json` keeps keys sorted.
pub fn of_json(value: &Value) -> String {
    of_bytes(value.to_string().as_bytes())
}
