//! Hashes a password as the server would, so that it shows in neither its log nor `pg_stat_activity`.

use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::{Engine, prelude::BASE64_STANDARD};

const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

pub fn verifier(password: &str) -> String {
    // Like the server, take a password that cannot be normalized as it is.
    let password = stringprep::saslprep(password).unwrap_or(password.into());
    let salt = uuid::Uuid::new_v4().into_bytes();
    let mut salted = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, &salt, password.as_bytes(), &mut salted);
    let key = hmac::Key::new(hmac::HMAC_SHA256, &salted);
    let stored_key = digest::digest(&digest::SHA256, hmac::sign(&key, b"Client Key").as_ref());
    let server_key = hmac::sign(&key, b"Server Key");
    let [salt, stored_key, server_key] =
        [&salt, stored_key.as_ref(), server_key.as_ref()].map(|bytes| BASE64_STANDARD.encode(bytes));
    format!("SCRAM-SHA-256${ITERATIONS}:{salt}${stored_key}:{server_key}")
}
