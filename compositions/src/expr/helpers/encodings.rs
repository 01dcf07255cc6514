//! Helpers for encodings and hashes.

use base64::{Engine, engine::general_purpose::STANDARD};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};

use super::{
    Args,
    Body::{Compute, Hash},
    Data, Gap, Helper, Outcome, helper, refuse,
};
use crate::expr::{data::Absent, urlencode};

pub static HELPERS: &[Helper] = &[
    helper("urlencode", "TEXT", 1, 1, Compute(|args| Ok(urlencode(&args[0].text()?).into()))),
    helper("b64enc", "TEXT", 1, 1, Compute(|args| Ok(STANDARD.encode(&*args[0].text()?).into()))),
    helper("b64dec", "TEXT", 1, 1, Compute(b64dec)),
    helper("hex", "TEXT", 1, 1, Compute(|args| Ok(hex::encode(&*args[0].text()?).into()))),
    helper("json", "VALUE", 1, 1, Compute(|args| Ok(args[0].to_json()?.to_string().into()))),
    helper("fromJson", "TEXT", 1, 1, Compute(from_json)),
    helper("text", "VALUE", 1, 1, Compute(|args| Ok(text_or_json(&args[0])?.into()))),
    helper("scalar", "TEXT", 1, 1, Compute(scalar)),
    helper("safeJson", "VALUE", 1, 1, Compute(safe_json)),
    helper("fromYaml", "TEXT", 1, 1, Compute(from_yaml)),
    helper(
        "adler32",
        "TEXT",
        1,
        1,
        Hash(|args| Ok(adler2::adler32_slice(args[0].text()?.as_bytes()).to_string().into())),
    ),
    helper("sha1", "VALUE", 1, 1, Hash(hash::<Sha1>)),
    helper("sha256", "VALUE", 1, 1, Hash(hash::<Sha256>)),
    helper("sha512", "VALUE", 1, 1, Hash(hash::<Sha512>)),
];

fn b64dec(args: &Args) -> Outcome {
    let Ok(bytes) = STANDARD.decode(args[0].text()?.trim()) else { return refuse("the text is not base64") };
    String::from_utf8(bytes).map(Data::from).or_else(|_| refuse("the decoded bytes are not UTF-8 text"))
}

fn from_json(args: &Args) -> Outcome {
    args.spend_deeply(8)?;
    let value = serde_json::from_str(&args[0].text()?).map_err(|error| format!("the text is not JSON: {error}"))?;
    Ok(Data::from_json(&value, Absent::Missing))
}

/// As Go writes it, so that hashes of it agree.
fn safe_json(args: &Args) -> Outcome {
    let escape = |text: String, sign: char| text.replace(sign, &format!("\\u{:04x}", sign as u32));
    Ok(['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(args[0].to_json()?.to_string(), escape).into())
}

fn from_yaml(args: &Args) -> Outcome {
    args.spend_deeply(32)?;
    let budget = serde_saphyr::budget! { max_events: 100_000, max_nodes: 50_000 };
    let options = serde_saphyr::options! { budget: budget, with_snippet: false };
    // The parser's own message could quote part of a secret.
    let value = serde_saphyr::from_str_with_options(&args[0].text()?, options).map_err(|error| {
        let place = error.location().map(|at| format!(" (line {}, column {})", at.line(), at.column()));
        format!("the text is not YAML, or has too many values{}", place.unwrap_or_default())
    })?;
    Ok(Data::from_json(&value, Absent::Missing))
}

fn text_or_json(value: &Data) -> Result<String, Gap> {
    Ok(match value {
        Data::List(_) | Data::Map(_) => value.to_json()?.to_string(),
        scalar => scalar.text()?.into_owned(),
    })
}

/// As Helm's `--set` reads a value.
fn scalar(args: &Args) -> Outcome {
    let text = args[0].text()?;
    Ok(match (text.to_lowercase().parse(), text.parse::<i64>()) {
        (Ok(flag), _) => Data::Bool(flag),
        (_, Ok(number)) if text == "0" || !text.starts_with('0') => Data::Number(number.into()),
        _ => args[0].clone(),
    })
}

fn hash<D: Digest>(args: &Args) -> Outcome {
    args.spend_deeply(1)?;
    Ok(hex::encode(D::digest(text_or_json(&args[0])?.as_bytes())).into())
}
