//! Sealing keys.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, LessSafeKey, UnboundKey};
use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::{Error, Result};

/// Names a key and tells nothing of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct KeyId(pub [u8; 8]);

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

pub(crate) struct Key {
    pub id: KeyId,
    pub cipher: LessSafeKey,
}

impl Key {
    fn parse(text: &str) -> Option<Key> {
        let bytes = STANDARD.decode(text).ok()?;
        let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &bytes).ok()?);
        Some(Key { id: KeyId(*derive(&bytes, "key id").first_chunk()?), cipher })
    }
}

/// One or more sealing keys, newest first.
#[derive(Clone)]
pub struct KeyRing(Arc<[Key]>);

impl KeyRing {
    /// Reads base64 keys of 32 bytes, separated by commas, newest first.
    pub fn parse(text: &str) -> Result<KeyRing> {
        let keys = text.trim_start_matches('\u{feff}').split(',').zip(1..).map(|(key, position)| {
            Key::parse(key.trim()).ok_or_else(|| {
                Error::Unreadable(format!(
                    "sealing key number {position} is not 32 bytes in base64; `openssl rand -base64 32` makes one"
                ))
            })
        });
        keys.collect::<Result<_>>().map(KeyRing)
    }

    pub(crate) fn newest(&self) -> KeyId {
        self.0[0].id
    }

    pub(crate) fn find(&self, id: KeyId) -> Option<&Key> {
        self.0.iter().find(|key| key.id == id)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl fmt::Debug for KeyRing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|key| key.id.to_string())).finish()
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::unavailable("the system gave no random bytes"))?;
    Ok(bytes)
}

pub(crate) fn new_key_text() -> Result<String> {
    Ok(STANDARD.encode(random::<32>()?))
}

pub(crate) fn derive(secret: &[u8], purpose: &str) -> [u8; 32] {
    let mut derived = [0; 32];
    derived.copy_from_slice(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), purpose.as_bytes()).as_ref());
    derived
}
