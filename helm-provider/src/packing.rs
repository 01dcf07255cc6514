//! Gzip for Helm's records. Most of each is its chart, which is the same in many, so that part is compressed once.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::Arc,
};

use flate2::{Compression, Crc, write::DeflateEncoder};
use parking_lot::Mutex;
use sutler_compositions::digest;

/// Deflate, with no name and no time.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
const MOST_REMEMBERED: usize = 8;

/// By their digests, latest last.
static STARTS: Mutex<VecDeque<(String, Arc<[u8]>)>> = Mutex::new(VecDeque::new());

fn deflating(bytes: &[u8]) -> io::Result<DeflateEncoder<Vec<u8>>> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).map(|()| encoder)
}

/// Blocks that end on a whole byte, and that others can follow.
fn deflated_start(start: &[u8]) -> io::Result<Arc<[u8]>> {
    let digest = digest::of_bytes(start);
    if let Some((_, known)) = STARTS.lock().iter().find(|(known, _)| *known == digest) {
        return Ok(known.clone());
    }
    let mut encoder = deflating(start)?;
    encoder.flush()?;
    let (deflated, mut starts) = (Arc::<[u8]>::from(&encoder.get_ref()[..]), STARTS.lock());
    if starts.len() == MOST_REMEMBERED {
        starts.pop_front();
    }
    starts.push_back((digest, deflated.clone()));
    Ok(deflated)
}

/// Of both, end to end. It is one member, since not every reader of Helm's records goes on to a second.
pub fn gzip(start: &[u8], rest: &[u8]) -> io::Result<Vec<u8>> {
    let mut crc = Crc::new();
    crc.update(start);
    crc.update(rest);
    let (start, rest) = (deflated_start(start)?, deflating(rest)?.finish()?);
    Ok([&GZIP_HEADER[..], &start, &rest, &crc.sum().to_le_bytes(), &crc.amount().to_le_bytes()].concat())
}

#[test]
fn a_start_that_is_new_remembered_or_forgotten_unpacks_the_same() {
    use std::io::Read;

    let text: Vec<_> = (0..2000_u32).flat_map(|it| digest::of_bytes(&it.to_le_bytes()).into_bytes()).collect();
    for length in (0..MOST_REMEMBERED + 2).chain([0, 1]).map(|it| it.pow(5) * 2) {
        for rest in [&text[length..length + 900], &text[..length], b""] {
            let (packed, mut unpacked) = (gzip(&text[..length], rest).unwrap(), Vec::new());
            flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut unpacked).unwrap();
            assert!(unpacked == [&text[..length], rest].concat(), "{length}");
        }
    }
}
