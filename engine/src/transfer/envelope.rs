//! The export file: a header, then the compressed state under AES-256-GCM, with a key from PBKDF2-HMAC-SHA256.
//! The state is in lines of JSON: the archive, and then the audit trail in pieces, so that an export never holds it whole.

use std::{
    io::{BufWriter, Read, Write},
    num::NonZeroU32,
};

use aws_lc_rs::{aead, pbkdf2};
use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};

use super::Archive;
use crate::records::{AuditSegment, Versioned, decode, encode_into};
use crate::support::{Cause, Error, Random, Result};

/// The number is the version of this layout, and fixes the number of rounds. Version 1 has only the first line.
const MAGIC: &[u8] = b"sutler-export 2\n";
const READABLE: [&[u8]; 2] = [b"sutler-export 1\n", MAGIC];
const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).expect("it is not zero");
const SALT: usize = 32;
const MIB: usize = 1 << 20;
/// The size of the file, in bytes.
pub const LARGEST_EXPORT: usize = 256 * MIB;
const LARGEST_CONTENT: usize = 1024 * MIB;

pub(super) struct Packer(BufWriter<DeflateEncoder<Vec<u8>>>);

impl Packer {
    pub fn new() -> Self {
        let header = [MAGIC, &Random::system().value::<[u8; SALT]>()].concat();
        Self(BufWriter::with_capacity(MIB / 16, DeflateEncoder::new(header, Compression::fast())))
    }

    pub fn with_line(mut self, value: &impl Versioned) -> Result<Self> {
        encode_into(&mut self.0, value).map_err(internal)?;
        self.0.write_all(b"\n").map_err(internal)?;
        check_size(self.0.get_ref().total_in() as usize + self.0.buffer().len(), LARGEST_CONTENT)?;
        Ok(self)
    }

    pub fn seal(self, passphrase: &str) -> Result<Vec<u8>> {
        let encoder = self.0.into_inner().map_err(|error| internal(error.into_error()))?;
        seal(encoder.finish().map_err(internal)?, passphrase)
    }
}

pub(super) fn unpack(file: Vec<u8>, passphrase: &str) -> Result<Archive> {
    let content = open(file, passphrase)?;
    let mut lines = content.trim_ascii_end().split(|byte| *byte == b'\n');
    let mut archive: Archive = decode("export", lines.next().unwrap_or_default())?;
    for line in lines {
        let piece: AuditSegment = decode("export", line)?;
        piece.batches.0.into_iter().for_each(|(key, batch)| archive.audit.add(key, batch));
    }
    Ok(archive)
}

/// In place, since the file may be large.
fn seal(mut file: Vec<u8>, passphrase: &str) -> Result<Vec<u8>> {
    let (salt, body) = file[MAGIC.len()..].split_at_mut(SALT);
    let tag = key(passphrase, salt)?.seal_in_place_separate_tag(nonce(), aead::Aad::from(MAGIC), body);
    file.extend_from_slice(tag.map_err(internal)?.as_ref());
    // A file that import would refuse is no backup.
    check_size(file.len(), LARGEST_EXPORT)?;
    Ok(file)
}

fn open(mut file: Vec<u8>, passphrase: &str) -> Result<Vec<u8>> {
    check_size(file.len(), LARGEST_EXPORT)?;
    let magic = READABLE.into_iter().find(|magic| file.starts_with(magic) && file.len() >= magic.len() + SALT);
    let magic =
        magic.ok_or_else(|| Error::Invalid("this is not an export that this version of Sutler can read".into()))?;
    let (salt, body) = file[magic.len()..].split_at_mut(SALT);
    let opened = key(passphrase, salt)?.open_in_place(nonce(), aead::Aad::from(magic), body);
    let packed = opened.map_err(|_| Error::Invalid("the passphrase is wrong, or the file is damaged".into()))?;
    let mut content = Vec::new();
    DeflateDecoder::new(&*packed).take(LARGEST_CONTENT as u64 + 1).read_to_end(&mut content).map_err(internal)?;
    check_size(content.len(), LARGEST_CONTENT)?;
    Ok(content)
}

fn key(passphrase: &str, salt: &[u8]) -> Result<aead::LessSafeKey> {
    let mut bytes = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, passphrase.as_bytes(), &mut bytes);
    Ok(aead::LessSafeKey::new(aead::UnboundKey::new(&aead::AES_256_GCM, &bytes).map_err(internal)?))
}

/// The random salt gives each file a key of its own, which seals once.
fn nonce() -> aead::Nonce {
    aead::Nonce::assume_unique_for_key([0; aead::NONCE_LEN])
}

fn check_size(size: usize, limit: usize) -> Result<()> {
    if size <= limit {
        return Ok(());
    }
    Err(Error::Invalid(format!("the export is larger than {} MiB; export one owner at a time", limit / MIB)))
}

fn internal(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Internal(Cause::within("the export cannot be packed or unpacked", error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_file_opens_and_only_with_its_passphrase() {
        let file = Packer::new().with_line(&AuditSegment::default()).unwrap().seal("correct horse").unwrap();
        assert!(open(file.clone(), "correct horse").unwrap().ends_with(b"\"isFull\":false}}\n"));
        let refusal = |file: &[u8], passphrase| open(file.to_vec(), passphrase).unwrap_err().to_string();
        assert!(refusal(&file, "another horse").contains("passphrase is wrong"));
        assert!(refusal(&file[..file.len() - 1], "correct horse").contains("damaged"));
        assert!(refusal(&file[..20], "correct horse").contains("not an export"));
        assert!(refusal(b"", "correct horse").contains("not an export"));
    }
}
