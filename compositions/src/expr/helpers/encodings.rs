//! Helpers for encodings and hashes.

use base64::{Engine, engine::general_purpose::STANDARD};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};

use super::{
    Body::{Compute, Hash},
    Data, Helper, Outcome, helper, refuse,
};
use crate::expr::{data::Absent, urlencode};

pub static HELPERS: &[Helper] = &[
    helper("urlencode", "TEXT", 1, 1, Compute(|args| Ok(urlencode(&args[0].text()?).into()))),
    helper("b64enc", "TEXT", 1, 1, Compute(|args| Ok(STANDARD.encode(&*args[0].text()?).into()))),
    helper("b64dec", "TEXT", 1, 1, Compute(b64dec)),
    helper("hex", "TEXT", 1, 1, Compute(|args| Ok(hex::encode(&*args[0].text()?).into()))),
    helper("json", "VALUE", 1, 1, Compute(|args| Ok(args[0].to_json()?.to_string().into()))),
    helper("fromJson", "TEXT", 1, 1, Compute(from_json)),
    helper("sha1", "VALUE", 1, 1, Hash(hash::<Sha1>)),
    helper("sha256", "VALUE", 1, 1, Hash(hash::<Sha256>)),
    helper("sha512", "VALUE", 1, 1, Hash(hash::<Sha512>)),
];

fn b64dec(args: &[Data]) -> Outcome {
    let Ok(bytes) = STANDARD.decode(args[0].text()?.trim()) else { return refuse("the text is not base64") };
    String::from_utf8(bytes).map(Data::from).or_else(|_| refuse("the decoded bytes are not UTF-8 text"))
}

fn from_json(args: &[Data]) -> Outcome {
    let value = serde_json::from_str(&args[0].text()?).map_err(|error| format!("the text is not JSON: {error}"))?;
    Ok(Data::from_json(&value, Absent::Missing))
}

/// A list or map is hashed as its JSON.
fn hash<D: Digest>(args: &[Data]) -> Outcome {
    let text = match &args[0] {
        Data::List(_) | Data::Map(_) => args[0].to_json()?.to_string().into(),
        scalar => scalar.text()?,
    };
    Ok(hex::encode(D::digest(text.as_bytes())).into())
}
