//! Reading a body, within limits of size and time.

use actix_web::{
    http::StatusCode,
    web::{Bytes, Payload},
};
use serde::de::DeserializeOwned;

use crate::app::App;

/// A refusal is a status and its cause.
pub async fn read_bytes(app: &App, body: Payload, limit: usize) -> Result<Bytes, (StatusCode, String)> {
    tokio::time::timeout(app.read_timeout, body.to_bytes_limited(limit))
        .await
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into()))?
        .map_err(|_| (StatusCode::PAYLOAD_TOO_LARGE, format!("the body may take {} KiB", limit / 1024)))?
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("the body could not be read: {error}")))
}

/// Whatever the `Content-Type`.
pub async fn read_json<T: DeserializeOwned>(app: &App, body: Payload, limit: usize) -> Result<T, (StatusCode, String)> {
    let bad = |cause: String| (StatusCode::BAD_REQUEST, cause);
    let bytes = read_bytes(app, body, limit).await?;
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start();
    // Serde would fill a struct from an array, too.
    if !json.starts_with(b"{") {
        return Err(bad("the body must be a JSON object".into()));
    }
    serde_json::from_slice(json).map_err(|error| bad(format!("the body is not valid: {}", without_value(&error))))
}

/// Serde quotes a value of the wrong type, which may be secret.
fn without_value(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.rsplit_once(", expected ") {
        Some((_, expected)) => format!("expected {expected}"),
        None => message,
    }
}
