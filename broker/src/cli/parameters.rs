//! The flag `-c`.

use std::io;

use anyhow::{Context, Result};

use crate::api::wire::Parameters;

#[derive(clap::Args)]
pub struct GivenParameters {
    /// Parameters: a JSON object, or @FILE, or @- for standard input. Put secret ones in a file
    #[arg(short = 'c', long, value_name = "JSON")]
    pub parameters: Option<String>,
}

impl GivenParameters {
    pub fn read(&self) -> Result<Parameters> {
        let given = self.parameters.as_deref().unwrap_or("{}");
        let text = match given.strip_prefix('@') {
            Some("-") => io::read_to_string(io::stdin()).context("cannot read standard input")?,
            Some(path) => std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?,
            None => given.to_owned(),
        };
        let value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .context(r#"the parameters are not JSON; write -c '{"name": "value"}' or -c @FILE"#)?;
        let serde_json::Value::Object(parameters) = value else {
            anyhow::bail!("the parameters must be a JSON object")
        };
        Ok(parameters)
    }
}
