//! JSON that is kept as text.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// For what every record holds and the engine never looks into. A tree of small objects takes ten times the room of
/// its text, and is slow to copy and compare. Keys are sorted, so equal values have equal text.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Packed(Arc<str>);

impl Packed {
    pub fn of(value: &Value) -> Self {
        Self(value.to_string().into())
    }

    pub fn unpack(&self) -> serde_json::Result<Value> {
        serde_json::from_str(&self.0)
    }
}

impl Default for Packed {
    fn default() -> Self {
        Self::of(&Value::Null)
    }
}
