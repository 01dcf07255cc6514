//! Reads what OpenTofu prints under `-json`: one message a line.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};
use sutler_compositions::{host::Output, provider::Error};

const MOST_ERRORS: usize = 3;
const MOST_CHARACTERS: usize = 700;

/// OpenTofu does not say whether a failure may pass, so the words of Go's network errors and of clouds have to.
const PASSING_FAULTS: [&str; 16] = [
    "bad gateway",
    "connection refused",
    "connection reset",
    "deadline exceeded",
    "exceeded maximum number of attempts",
    "i/o timeout",
    "network is unreachable",
    "no route to host",
    "no such host",
    "plugin did not respond",
    "rate exceeded",
    "service unavailable",
    "throttl",
    "tls handshake timeout",
    "too many requests",
    "unexpected eof",
];

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Message {
    PlannedChange {
        change: Change,
    },
    ResourceDrift {
        change: Change,
    },
    Outputs {
        outputs: BTreeMap<String, OutputChange>,
    },
    Diagnostic {
        diagnostic: Diagnostic,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Change {
    pub resource: Resource,
    pub action: String,
    #[serde(default)]
    pub reason: String,
    pub importing: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
pub struct Resource {
    pub addr: String,
}

#[derive(Deserialize)]
pub struct OutputChange {
    #[serde(default)]
    pub action: String,
}

/// Without its source excerpt, which may quote values.
#[derive(Deserialize)]
pub struct Diagnostic {
    severity: String,
    pub summary: String,
    #[serde(default)]
    pub detail: String,
    address: Option<String>,
}

/// What every message has.
#[derive(Deserialize)]
struct Logged {
    #[serde(rename = "@level")]
    level: String,
    #[serde(rename = "@message")]
    message: String,
}

/// Lines that are not JSON are left out: `init` prints some.
pub fn parse<T: DeserializeOwned>(stdout: &[u8]) -> impl Iterator<Item = T> {
    stdout.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

/// Why a command failed. `scrub` comes before any reshaping, which would make a secret unrecognizable.
pub fn failure(command: &str, output: &Output, scrub: impl Fn(&str) -> String) -> Error {
    if output.code.is_none() {
        return Error::transient(format!("`tofu {command}` was killed, perhaps for lack of memory"));
    }
    let mut causes: Vec<String> = parse(&output.stdout)
        .filter_map(|message| match message {
            Message::Diagnostic { diagnostic } if diagnostic.severity == "error" => Some(diagnostic),
            _ => None,
        })
        .map(|Diagnostic { address, summary, detail, .. }| {
            let parts = [address.unwrap_or_default(), summary, detail];
            parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
        })
        .collect();
    if causes.is_empty() {
        // `init` reports some errors without a diagnostic.
        causes.extend(parse(&output.stdout).filter(|it: &Logged| it.level == "error").map(|it| it.message));
    }
    if causes.is_empty() {
        causes.push(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    let causes: Vec<String> = causes.iter().map(|cause| one_line(&scrub(cause))).collect();
    let passing = |cause: &String| PASSING_FAULTS.iter().any(|fault| cause.to_lowercase().contains(fault));
    let mut shown: Vec<String> =
        causes.iter().take(MOST_ERRORS).map(|cause| cause.chars().take(MOST_CHARACTERS).collect()).collect();
    if causes.len() > MOST_ERRORS {
        shown.push(format!("and {} more", causes.len() - MOST_ERRORS));
    }
    let failed = Failed { command: command.into(), causes: shown };
    Error::new(&failed, !causes.iter().all(passing)).with_source(failed)
}

/// OpenTofu has run, and has said why it failed.
#[derive(Debug, thiserror::Error)]
#[error("`tofu {command}` failed: {}", causes.join("; "))]
pub struct Failed {
    command: String,
    pub causes: Vec<String>,
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// For a message: the first few, and how many more.
pub fn listed<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    const MOST: usize = 20;
    let items: Vec<T> = items.into_iter().collect();
    let shown = items.iter().take(MOST).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if items.len() > MOST { format!("{shown} and {} more", items.len() - MOST) } else { shown }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn failed(summary: &str) -> Error {
        let diagnostic = json!({"severity": "error", "summary": summary, "detail": "try\n  later", "address": "a.b"});
        let stdout = format!("noise\n{}\n", json!({"type": "diagnostic", "diagnostic": diagnostic})).into_bytes();
        failure("plan", &Output { code: Some(1), stdout, stderr: Vec::new() }, str::to_owned)
    }

    #[test]
    fn only_network_faults_are_tried_again() {
        assert_eq!(failed("AccessDenied"), Error::permanent("`tofu plan` failed: a.b: AccessDenied: try later"));
        assert!(!failed("dial tcp: connect: connection refused").permanent);
    }

    #[test]
    fn an_error_without_a_diagnostic_is_shown() {
        let stdout = json!({"@level": "error", "@message": "Error refreshing state"}).to_string().into_bytes();
        let error = failure("init", &Output { code: Some(1), stdout, stderr: Vec::new() }, str::to_owned);
        assert_eq!(error.message, "`tofu init` failed: Error refreshing state");
    }
}
