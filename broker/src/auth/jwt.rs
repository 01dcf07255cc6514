//! Bearer JWTs, checked against keys that rotate.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jsonwebtoken::{
    DecodingKey, TokenData, Validation,
    errors::ErrorKind,
    jwk::{Jwk, PublicKeyUse},
};
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;
use url::{Host, Url};

use super::Denied;

/// A key that was withdrawn stops working within this time.
const KEYS_LAST: Duration = Duration::from_secs(300);
/// Tokens that no key fits cause at most one fetch in this time.
const FETCH_PAUSE: Duration = Duration::from_secs(2);
const FETCH_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    pub issuer: String,
    pub audience: String,
    /// Of a JWK or a JWK set.
    pub jwks_url: Option<String>,
    /// Of one or more public keys.
    pub pem_url: Option<String>,
    pub username_claim: Option<String>,
}

type Parser = fn(&str) -> Result<Vec<DecodingKey>>;

pub struct Verifier {
    settings: Settings,
    audiences: Vec<String>,
    sources: Vec<(Url, Parser)>,
    client: Option<reqwest::Client>,
    keys: RwLock<Arc<Keys>>,
    fetching: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Keys {
    all: Vec<DecodingKey>,
    /// When they were last asked for, with or without success.
    asked: Option<Instant>,
}

impl Keys {
    fn is_older_than(&self, age: Duration) -> bool {
        self.asked.is_none_or(|asked| asked.elapsed() > age)
    }
}

impl Verifier {
    pub fn new(settings: Settings) -> Result<Self> {
        ensure!(!settings.issuer.is_empty() && !settings.audience.is_empty(), "tokens need an issuer and an audience");
        let mut sources = Vec::new();
        for (url, parser) in [(&settings.jwks_url, parse_jwks as Parser), (&settings.pem_url, parse_pem)] {
            sources.extend(url.as_deref().map(trusted_url).transpose()?.map(|url| (url, parser)));
        }
        ensure!(!sources.is_empty(), "tokens need `jwksUrl` or `pemUrl`");
        let client = sources.iter().any(|(url, _)| url.scheme() != "file").then(provider_client);
        Ok(Self {
            audiences: vec![settings.audience.clone()],
            settings,
            sources,
            client: client.transpose()?,
            keys: RwLock::default(),
            fetching: Default::default(),
        })
    }

    pub fn also_for(mut self, audience: Option<String>) -> Self {
        self.audiences.extend(audience);
        self
    }

    pub fn takes_the_tokens_of(&self, other: &Self) -> bool {
        self.settings.issuer == other.settings.issuer && self.settings.audience == other.settings.audience
    }

    pub fn username<'a>(&self, claims: &'a Value) -> Option<&'a str> {
        claims[self.settings.username_claim.as_deref().unwrap_or("sub")].as_str().filter(|name| !name.is_empty())
    }

    /// The claims of a valid token.
    pub async fn verify(&self, token: &str) -> Result<Option<Value>, Denied> {
        let unverified = unverified(token, &self.settings.issuer);
        let Some(unverified) = unverified.filter(|token| self.is_addressed_in(&token.claims)) else { return Ok(None) };
        let mut validation = Validation::new(unverified.header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&self.audiences);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;
        for age in [KEYS_LAST, FETCH_PAUSE] {
            let keys = self.keys_within(age).await;
            // The family must be the key's own, or a public key could be passed off as an HMAC secret.
            for key in keys.all.iter().filter(|key| key.family().algorithms().contains(&unverified.header.alg)) {
                match jsonwebtoken::decode(token, key, &validation) {
                    Ok(verified) => return Ok(Some(verified.claims)),
                    Err(error) if matches!(error.kind(), ErrorKind::InvalidSignature) => {}
                    Err(error) if matches!(error.kind(), ErrorKind::ExpiredSignature) => return Ok(None),
                    Err(error) => tracing::debug!(%error, "a token was refused"),
                }
            }
        }
        if self.keys.read().all.is_empty() { Err(Denied::NoKeys) } else { Ok(None) }
    }

    fn is_addressed_in(&self, claims: &Value) -> bool {
        let audiences = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
        audiences.iter().any(|audience| self.audiences.iter().any(|ours| audience == ours))
    }

    /// While the keys cannot be fetched, the last ones stay in use.
    async fn keys_within(&self, age: Duration) -> Arc<Keys> {
        let known = self.keys.read().clone();
        if !known.is_older_than(age) {
            return known;
        }
        let _turn = self.fetching.lock().await;
        let known = self.keys.read().clone();
        if !known.is_older_than(age) {
            return known;
        }
        let all = self.fetch().await.unwrap_or_else(|error| {
            tracing::warn!(issuer = self.settings.issuer, "the keys for tokens cannot be fetched: {error:#}");
            known.all.clone()
        });
        let keys = Arc::new(Keys { all, asked: Some(Instant::now()) });
        *self.keys.write() = keys.clone();
        keys
    }

    async fn fetch(&self) -> Result<Vec<DecodingKey>> {
        let mut keys = Vec::new();
        for (url, parse) in &self.sources {
            let text = match &self.client {
                Some(client) if url.scheme() != "file" => {
                    client.get(url.clone()).send().await?.error_for_status()?.text().await?
                }
                _ => {
                    let path = url.to_file_path().map_err(|()| anyhow!("{url} names no file"))?;
                    tokio::fs::read_to_string(path).await.with_context(|| url.to_string())?
                }
            };
            keys.extend(parse(text.trim_start_matches('\u{feff}')).with_context(|| url.to_string())?);
        }
        Ok(keys)
    }
}

/// Only to choose a verifier: a token for someone else must not cause a fetch.
pub fn unverified(token: &str, issuer: &str) -> Option<TokenData<Value>> {
    jsonwebtoken::dangerous::insecure_decode::<Value>(token).ok().filter(|token| token.claims["iss"] == issuer)
}

/// For requests to an identity provider.
pub fn provider_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().timeout(FETCH_PATIENCE).redirect(reqwest::redirect::Policy::none()).build()
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Whoever can change the keys on their way can log in.
pub fn trusted_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).with_context(|| format!("'{text}' is not a URL"))?;
    match url.scheme() {
        "https" | "file" => Ok(url),
        "http" if is_loopback(&url) => Ok(url),
        _ => bail!("keys must come from an https:// or file:// URL, not {url}"),
    }
}

/// Keys of unknown types, and those for encryption, are left out.
fn parse_jwks(text: &str) -> Result<Vec<DecodingKey>> {
    let document: Value = serde_json::from_str(text)?;
    let listed = document["keys"].as_array().map_or(std::slice::from_ref(&document), Vec::as_slice);
    let keys = listed.iter().filter_map(|key| Jwk::deserialize(key).ok());
    let signing = keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption));
    let usable: Vec<_> = signing.filter_map(|key| DecodingKey::from_jwk(&key).ok()).collect();
    ensure!(!usable.is_empty() || document["keys"].is_array(), "it is neither a JWK nor a JWK set");
    Ok(usable)
}

fn parse_pem(text: &str) -> Result<Vec<DecodingKey>> {
    const BEGIN: &str = "-----BEGIN";
    ensure!(text.contains(BEGIN), "it holds no PEM key");
    let parse = |rest: &str| {
        let block = format!("{BEGIN}{rest}");
        DecodingKey::from_rsa_pem(block.as_bytes())
            .or_else(|_| DecodingKey::from_ec_pem(block.as_bytes()))
            .or_else(|_| DecodingKey::from_ed_pem(block.as_bytes()))
            .context("a block is not an RSA, EC or Ed25519 public key")
    };
    text.split(BEGIN).skip(1).map(parse).collect()
}
