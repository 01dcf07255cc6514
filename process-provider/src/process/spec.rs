//! The settings of a `process`.

use std::{collections::BTreeMap, fmt, num::NonZeroU16};

use schemars::JsonSchema;
use serde::Deserialize;
use sutler_compositions::provider::{Error, Request, Result};

/// A local program, which runs in a folder of its own.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// The program and its arguments. No shell reads them, but other users of the machine can: keep secrets out.
    #[schemars(length(min = 1))]
    pub command: Vec<Text>,
    /// Its environment, besides `PATH` and `HOME`.
    #[serde(default)]
    pub env: BTreeMap<String, Text>,
    /// Private files in its folder, by relative path.
    #[serde(default)]
    pub files: BTreeMap<String, Text>,
    /// It is ready once this port of 127.0.0.1 accepts connections.
    pub port: Option<NonZeroU16>,
}

/// An expression keeps its type, so a port arrives as a number where text is meant.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text, a number or a boolean")]
pub enum Text {
    String(String),
    Number(serde_json::Number),
    Bool(bool),
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::String(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Bool(flag) => flag.fmt(f),
        }
    }
}

impl Spec {
    pub fn of(request: &Request) -> Result<Self> {
        let spec: Self = request.spec()?;
        if spec.command.is_empty() {
            return Err(Error::permanent("its command is empty"));
        }
        if let Some(name) = spec.env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return Err(Error::permanent(format!("{name:?} cannot be the name of an environment variable")));
        }
        let escapes = |path: &&String| path.contains('\0') || path.split('/').any(|it| matches!(it, "" | "." | ".."));
        if let Some(path) = spec.files.keys().find(escapes) {
            return Err(Error::permanent(format!(
                "the file {path:?} must be a plain path inside the program's folder, such as conf/app.ini"
            )));
        }
        Ok(spec)
    }
}
