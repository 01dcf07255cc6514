//! The sealed form of a body: format (1 byte), compression (1), key id (8), nonce (12), ciphertext and tag.

use std::io::Read;

use aws_lc_rs::aead::{Aad, NONCE_LEN, Nonce};
use flate2::read::DeflateDecoder;

use crate::backend::Table;
use crate::keys::{Key, KeyId, KeyRing, random};
use crate::{Error, Result};

const FORMAT: u8 = 2;
const UNCOMPRESSED: u8 = 0;
/// What format 1 compressed with.
const DEFLATE: u8 = 1;
/// Its window is wide enough to find what a large record repeats, such as the secrets of a spec.
const ZSTANDARD: u8 = 2;
const HEADER_LEN: usize = 2 + 8 + NONCE_LEN;
/// Below this, starting the compressor costs more than it saves.
const COMPRESS_FROM: usize = 2048;
/// In base64 this still fits etcd's 1.5 MiB.
const MAX_PAYLOAD: usize = 1 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("it has format {0}, which a newer Sutler wrote; this one reads up to format {FORMAT}")]
    Newer(u8),
    #[error("it is sealed under key {0}, which is not among the sealing keys")]
    UnknownKey(KeyId),
    #[error("it is damaged, or was copied from another record")]
    Damaged,
}

impl Fault {
    pub fn at(self, table: Table, name: &str) -> Error {
        Error::Unreadable(format!("{} {name} cannot be read: {self}", table.name()))
    }
}

struct Header {
    compression: u8,
    key: KeyId,
    nonce: [u8; NONCE_LEN],
}

impl Header {
    fn parse(sealed: &[u8]) -> Result<Header, Fault> {
        match sealed {
            [1..=FORMAT, compression, rest @ ..] => {
                let (key, rest) = rest.split_first_chunk().ok_or(Fault::Damaged)?;
                let nonce = *rest.first_chunk().ok_or(Fault::Damaged)?;
                Ok(Header { compression: *compression, key: KeyId(*key), nonce })
            }
            [format, ..] if *format > FORMAT => Err(Fault::Newer(*format)),
            _ => Err(Fault::Damaged),
        }
    }
}

/// Ties the ciphertext to its header and its place, so that it cannot be passed off as another record.
fn associated(header: &[u8], table: Table, name: &str) -> Aad<Vec<u8>> {
    Aad::from([header, table.name().as_bytes(), b"/", name.as_bytes()].concat())
}

fn compress(body: &[u8]) -> Option<Vec<u8>> {
    if body.len() < COMPRESS_FROM {
        return None;
    }
    zstd::bulk::compress(body, 1).ok().filter(|compressed| compressed.len() < body.len())
}

/// How much of the 1 MiB that a record may have this body takes.
pub fn stored_size(body: &[u8]) -> usize {
    compress(body).map_or(body.len(), |compressed| compressed.len())
}

pub(crate) fn key_id(sealed: &[u8]) -> Result<KeyId, Fault> {
    Header::parse(sealed).map(|header| header.key)
}

pub(crate) fn seal(key: &Key, table: Table, name: &str, body: &[u8]) -> Result<Vec<u8>> {
    let (compression, mut payload) = compress(body).map_or_else(|| (UNCOMPRESSED, body.to_vec()), |it| (ZSTANDARD, it));
    let nonce = random::<NONCE_LEN>()?;
    let header = [&[FORMAT, compression][..], &key.id.0, &nonce].concat();
    if payload.len() > MAX_PAYLOAD {
        return Err(Error::TooLarge);
    }
    key.cipher
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), associated(&header, table, name), &mut payload)
        .map_err(|_| Error::unavailable("sealing failed"))?;
    Ok([header, payload].concat())
}

pub(crate) fn open(ring: &KeyRing, table: Table, name: &str, sealed: &[u8]) -> Result<Vec<u8>, Fault> {
    let Header { compression, key, nonce } = Header::parse(sealed)?;
    let key = ring.find(key).ok_or(Fault::UnknownKey(key))?;
    let (header, ciphertext) = sealed.split_at(HEADER_LEN);
    let mut buffer = ciphertext.to_vec();
    let payload = key
        .cipher
        .open_in_place(Nonce::assume_unique_for_key(nonce), associated(header, table, name), &mut buffer)
        .map_err(|_| Fault::Damaged)?;
    let mut body = Vec::new();
    let read = match compression {
        UNCOMPRESSED => return Ok(payload.to_vec()),
        DEFLATE => DeflateDecoder::new(&*payload).read_to_end(&mut body).map(|_| body),
        ZSTANDARD => decompress(payload),
        _ => return Err(Fault::Damaged),
    };
    read.map_err(|_| Fault::Damaged)
}

/// The frame has been authenticated, so the size that it states can be trusted.
fn decompress(frame: &[u8]) -> std::io::Result<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten().unwrap_or_default();
    zstd::bulk::decompress(frame, size as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::new_key_text;

    fn sealed(body: &[u8]) -> (KeyRing, Vec<u8>) {
        let ring = KeyRing::parse(&new_key_text().unwrap()).unwrap();
        let sealed = seal(ring.find(ring.newest()).unwrap(), Table::Blob, "a", body).unwrap();
        (ring, sealed)
    }

    #[test]
    fn any_flipped_or_missing_byte_is_noticed() {
        let (ring, sealed) = sealed(b"body");
        assert_eq!(open(&ring, Table::Blob, "a", &sealed).unwrap(), b"body");
        for position in 0..sealed.len() {
            let mut flipped = sealed.clone();
            flipped[position] ^= 1;
            assert!(open(&ring, Table::Blob, "a", &flipped).is_err());
            assert!(open(&ring, Table::Blob, "a", &sealed[..position]).is_err());
        }
    }

    #[test]
    fn opens_only_in_its_own_place() {
        let (ring, sealed) = sealed(b"body");
        assert_eq!(open(&ring, Table::Blob, "b", &sealed), Err(Fault::Damaged));
        assert_eq!(open(&ring, Table::Chunk, "a", &sealed), Err(Fault::Damaged));
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        let (ring, mut sealed) = sealed(b"body");
        sealed[0] = 3;
        assert_eq!(open(&ring, Table::Blob, "a", &sealed), Err(Fault::Newer(3)));
    }

    #[test]
    fn a_deflated_body_of_format_1_opens() {
        let (body, (ring, _)) = (b"text ".repeat(10_000), sealed(b""));
        let (key, mut payload) = (ring.find(ring.newest()).unwrap(), Vec::new());
        flate2::read::DeflateEncoder::new(&body[..], flate2::Compression::fast()).read_to_end(&mut payload).unwrap();
        let header = [&[1, 1][..], &key.id.0, &[7; NONCE_LEN]].concat();
        let (nonce, place) = (Nonce::assume_unique_for_key([7; NONCE_LEN]), associated(&header, Table::Blob, "a"));
        key.cipher.seal_in_place_append_tag(nonce, place, &mut payload).unwrap();
        assert_eq!(open(&ring, Table::Blob, "a", &[header, payload].concat()).unwrap(), body);
    }

    #[test]
    fn large_bodies_are_compressed() {
        let body = b"text ".repeat(10_000);
        let (ring, sealed) = sealed(&body);
        assert!(sealed.len() < body.len() / 10);
        assert_eq!(open(&ring, Table::Blob, "a", &sealed).unwrap(), body);
    }
}
