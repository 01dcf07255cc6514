//! The platforms that may call the OSB API: one from the `OSB_*` variables, and those of `--platforms`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde::Deserialize;
use sutler_engine::{CLAIM_PLATFORM, Caller, DRILL_PLATFORM, NATIVE_PLATFORM, Role, SPARE_PLATFORM};

use super::{Fingerprint, jwt, limit::Bucket};
use crate::environment::{secret, variable};

/// Instances from the REST API and from claims are kept under these names.
pub const RESERVED: [&str; 4] = [NATIVE_PLATFORM, CLAIM_PLATFORM, DRILL_PLATFORM, SPARE_PLATFORM];
const BURST_SECONDS: f64 = 5.0;

pub struct Platform {
    pub name: String,
    pub logins: Vec<Login>,
    pub jwt: Option<jwt::Verifier>,
    pub services: Option<Vec<String>>,
    pub rate: Mutex<Bucket>,
}

pub struct Login {
    pub username: String,
    /// Of `USERNAME:PASSWORD`.
    pub fingerprint: Fingerprint,
}

impl Platform {
    pub fn caller(&self, name: &str) -> Caller {
        Caller { services: self.services.clone(), ..Caller::new(name, Role::Platform(self.name.clone())) }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    platforms: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    #[serde(default)]
    logins: Vec<LoginEntry>,
    services: Option<Vec<String>>,
    jwt: Option<jwt::Settings>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct LoginEntry {
    username: String,
    password_env: Option<String>,
    password_file: Option<PathBuf>,
}

pub fn load(file: Option<&Path>, rate: u32) -> Result<Vec<Platform>> {
    let mut entries = Vec::from_iter(from_variables()?);
    if let Some(path) = file {
        entries.extend(from_file(path).with_context(|| format!("--platforms {}", path.display()))?);
    }
    // Paths in the file start at its folder.
    let base = file.and_then(Path::parent).unwrap_or(Path::new(""));
    let mut platforms: Vec<Platform> = Vec::new();
    for entry in entries {
        let title = format!("platform '{}'", entry.name);
        let platform = entry.resolve(base, rate.into()).context(title.clone())?;
        platforms.iter().try_for_each(|earlier| check_apart(earlier, &platform)).context(title)?;
        platforms.push(platform);
    }
    Ok(platforms)
}

fn from_file(path: &Path) -> Result<Vec<Entry>> {
    let text = fs::read_to_string(path)?;
    // Without an excerpt, which could show a password that was put here by mistake.
    let file: File = serde_saphyr::from_str(&text).map_err(|error| anyhow::anyhow!("{}", error.without_snippet()))?;
    Ok(file.platforms)
}

fn from_variables() -> Result<Option<Entry>> {
    let logins = match (secret("OSB_USERNAME"), secret("OSB_PASSWORD")) {
        (Some(username), Some(_)) => ["OSB_PASSWORD", "OSB_PREVIOUS_PASSWORD"]
            .into_iter()
            .filter(|name| secret(name).is_some())
            .map(|name| LoginEntry { username: username.clone(), password_env: Some(name.into()), password_file: None })
            .collect(),
        (None, None) => Vec::new(),
        _ => bail!("set both OSB_USERNAME and OSB_PASSWORD"),
    };
    let (jwks_url, pem_url) = (variable("OSB_JWT_KEYS_JWK_URL"), variable("OSB_JWT_KEYS_PEM_URL"));
    let needed = |name| variable(name).with_context(|| format!("{name} must be set to accept tokens"));
    let jwt = match jwks_url.as_ref().or(pem_url.as_ref()) {
        Some(_) => Some(jwt::Settings {
            issuer: needed("OSB_JWT_ISSUER")?,
            audience: needed("OSB_JWT_AUDIENCE")?,
            username_claim: variable("OSB_USERNAME_CLAIM"),
            jwks_url,
            pem_url,
        }),
        None => None,
    };
    let list = |ids: String| ids.split(',').map(str::trim).filter(|id| !id.is_empty()).map(str::to_owned).collect();
    let entry = Entry { name: "default".into(), logins, services: variable("OSB_SERVICE_IDS").map(list), jwt };
    Ok(Some(entry).filter(|entry| !entry.logins.is_empty() || entry.jwt.is_some()))
}

impl Entry {
    fn resolve(self, base: &Path, rate: f64) -> Result<Platform> {
        let Self { name, logins, services, jwt } = self;
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        ensure!(is_plain && (1..=63).contains(&name.len()), "a name has 1 to 63 small letters, digits and dashes");
        ensure!(!RESERVED.contains(&name.as_str()), "the names {} are reserved", RESERVED.join(", "));
        ensure!(!logins.is_empty() || jwt.is_some(), "it needs `logins` or `jwt`");
        Ok(Platform {
            logins: logins.into_iter().map(|login| login.resolve(base)).collect::<Result<_>>()?,
            jwt: jwt.map(jwt::Verifier::new).transpose()?,
            rate: Mutex::new(Bucket::new(rate, rate * BURST_SECONDS)),
            name,
            services,
        })
    }
}

impl LoginEntry {
    fn resolve(self, base: &Path) -> Result<Login> {
        let username = self.username;
        ensure!(!username.is_empty() && !username.contains(':'), "a username must not be empty or hold a colon");
        let password = match (self.password_env, self.password_file) {
            (Some(name), None) => secret(&name).with_context(|| format!("{name} is not set"))?,
            (None, Some(path)) => {
                let text = fs::read_to_string(base.join(&path)).with_context(|| path.display().to_string())?;
                text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
            }
            _ => bail!("login '{username}' needs either `passwordEnv` or `passwordFile`"),
        };
        ensure!(!password.is_empty(), "the password of '{username}' is empty");
        Ok(Login { fingerprint: Fingerprint::of(format!("{username}:{password}")), username })
    }
}

/// A login must lead to one platform only.
fn check_apart(earlier: &Platform, later: &Platform) -> Result<()> {
    let other = &earlier.name;
    ensure!(*other != later.name, "it is defined twice (the OSB_* variables define `default`)");
    for Login { username, .. } in &later.logins {
        ensure!(
            earlier.logins.iter().all(|it| it.username != *username),
            "'{other}' has the username '{username}' too"
        );
    }
    let alike = earlier.jwt.as_ref().zip(later.jwt.as_ref()).is_some_and(|(a, b)| a.takes_the_tokens_of(b));
    ensure!(!alike, "'{other}' has the same issuer and audience");
    Ok(())
}
