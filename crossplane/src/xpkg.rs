//! Crossplane's package files: an image as `docker save` writes it.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    path::Path,
};

use flate2::read::GzDecoder;
use serde_json::Value;

use sutler_catalog::limits::{FILE_BYTES, MIB};

const MAX_BYTES: usize = 256 * MIB;

pub(super) fn package_yaml(path: &Path) -> io::Result<Vec<u8>> {
    let not_one = |why: &str| io::Error::other(format!("this is not a Crossplane package: {why}"));
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(fs::File::open(path)?.take(MAX_BYTES as u64)).entries()? {
        let mut entry = entry.map_err(|_| not_one("it is not a tar file of at most 256 MiB"))?;
        let bytes: &mut Vec<u8> = files.entry(name(&entry)).or_default();
        entry.read_to_end(bytes)?;
    }
    let manifest = files.get("manifest.json").ok_or_else(|| not_one("it has no manifest.json"))?;
    let manifest: Value = serde_json::from_slice(manifest)?;
    // A later layer hides an earlier one's file.
    for layer in manifest[0]["Layers"].as_array().into_iter().flatten().rev() {
        let bytes = layer.as_str().and_then(|name| files.get(name)).ok_or_else(|| not_one("a layer is missing"))?;
        let layer: Box<dyn Read> =
            if bytes.starts_with(&[0x1f, 0x8b]) { Box::new(GzDecoder::new(&bytes[..])) } else { Box::new(&bytes[..]) };
        for entry in tar::Archive::new(layer.take(MAX_BYTES as u64)).entries()? {
            let entry = entry?;
            if name(&entry) == "package.yaml" {
                let mut text = Vec::new();
                return entry.take(FILE_BYTES as u64 + 1).read_to_end(&mut text).map(|_| text);
            }
        }
    }
    Err(not_one("no layer has a package.yaml"))
}

fn name(entry: &tar::Entry<impl Read>) -> String {
    String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches(['.', '/']).to_owned()
}
