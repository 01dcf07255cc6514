//! Addresses, and the names of outside things that follow from them.

use super::frame::{Frame, Member};
use crate::{
    digest,
    expr::data::{Data, Gap},
    model::Resource,
};

const MAX_NAME: usize = 40;
const MAX_KEY: usize = 200;
const DIGEST: usize = 10;

/// A unique DNS label of at most 40 characters. Running things bear these names, so the rule must never change.
pub fn default_name(slug: &str, address: &str) -> String {
    let room = MAX_NAME.saturating_sub(slug.len() + 1);
    let words: Vec<_> = address.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut stem = words.join("-").to_ascii_lowercase();
    if stem == address && (1..=room).contains(&stem.len()) {
        return format!("{slug}-{stem}");
    }
    // No plain name has two dashes in a row, so the two forms cannot meet.
    stem.truncate(room.saturating_sub(DIGEST + 2));
    format!("{slug}-{}--{}", stem.trim_end_matches('-'), &digest::of_bytes(address.as_bytes())[..DIGEST])
}

/// A key may come from a tenant, who must not be able to spell another resource's address with it.
pub fn item_key(key: &Data) -> Result<String, Gap> {
    let key = key.text()?;
    if !(1..=MAX_KEY).contains(&key.len()) || key.contains(|c: char| c.is_control() || c == '[' || c == ']') {
        return Err(
            format!("a key must have 1 to {MAX_KEY} bytes, and no square brackets or control characters").into()
        );
    }
    Ok(key.into_owned())
}

pub fn moved_from(frame: &Frame, member: &Member, resource: &Resource) -> Option<String> {
    let old = match &resource.moved_from {
        Some(old) => old.strip_prefix('/').map_or_else(|| format!("{}{old}", frame.heritage.prefix), String::from),
        None => format!("{}{}", frame.heritage.moved_prefix.as_ref()?, frame.outline.graph.nodes[member.node].name),
    };
    Some(member.key.as_ref().map(|key| format!("{old}[{key}]")).unwrap_or(old))
}
