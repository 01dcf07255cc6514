//! Turns a request into a `Caller`. No other module looks at a login.

mod groups;
mod jwt;
mod limit;
mod oidc;
mod owners;
mod platforms;

use std::{fmt, path::PathBuf};

use actix_web::{
    HttpRequest,
    http::{StatusCode, header::AUTHORIZATION},
};
use anyhow::{Result, ensure};
use aws_lc_rs::{constant_time, digest};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use prometheus::{IntCounter, Registry};
use sutler_catalog::Catalog;
use sutler_engine::{Caller, Role};

pub use self::{
    jwt::{is_loopback, provider_client, trusted_url},
    oidc::{Attempt, DeviceLogin, Person, refusal},
};
use self::{limit::LoginLimiter, oidc::Oidc, platforms::Platform};
use crate::{app::register, environment::secret};

#[derive(clap::Args)]
#[group(id = "auth")]
#[command(next_help_heading = "Logins")]
pub struct Options {
    /// A YAML file of platforms, with their logins and services
    #[arg(long, env = "SUTLER_PLATFORMS", value_name = "FILE")]
    platforms: Option<PathBuf>,
    /// Requests a second for each platform, apart from catalog reads and polls. A burst may be five times that
    #[arg(long, env = "SUTLER_RATE_LIMIT", value_name = "NUMBER", default_value = "2000")]
    rate_limit: std::num::NonZeroU32,
    #[command(flatten)]
    oidc: oidc::Options,
}

#[derive(Debug)]
pub enum Denied {
    NoLogin,
    WrongLogin,
    TooManyGuesses,
    TooManyRequests,
    /// The keys that would tell cannot be fetched.
    NoKeys,
    NoGroups(String),
}

impl Denied {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NoLogin | Self::WrongLogin => StatusCode::UNAUTHORIZED,
            Self::TooManyGuesses | Self::TooManyRequests => StatusCode::TOO_MANY_REQUESTS,
            Self::NoKeys | Self::NoGroups(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::NoLogin => "this needs a login",
            Self::WrongLogin => "the login is not valid",
            Self::TooManyGuesses => "too many failed logins came from this address; try again later",
            Self::TooManyRequests => "this platform has sent too many requests; try again later",
            Self::NoKeys => "the keys that sign tokens cannot be fetched",
            Self::NoGroups(cause) => cause,
        })
    }
}

/// A secret that is kept only to be compared, in a time that tells nothing of it.
pub struct Fingerprint(digest::Digest);

impl Fingerprint {
    pub fn of(secret: impl AsRef<[u8]>) -> Self {
        Self(digest::digest(&digest::SHA256, secret.as_ref()))
    }
}

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        constant_time::verify_slices_are_equal(self.0.as_ref(), other.0.as_ref()).is_ok()
    }
}

fn random_token() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())
}

pub struct Auth {
    pub oidc: Option<Oidc>,
    platforms: Vec<Platform>,
    /// Bearer tokens that are compared as they are.
    tokens: Vec<(Fingerprint, Caller)>,
    limiter: LoginLimiter,
    failures: IntCounter,
}

impl Auth {
    pub fn new(options: &Options, registry: &Registry) -> Result<Self> {
        let platforms = platforms::load(options.platforms.as_deref(), options.rate_limit.get())?;
        let operator = secret("SUTLER_ADMIN_TOKEN").map(|token| (token, Caller::new("operator", Role::Operator)));
        let previewer = secret("SUTLER_PREVIEW_TOKEN").map(|token| (token, Caller::new("previewer", Role::Previewer)));
        let is_shared = operator.as_ref().zip(previewer.as_ref()).is_some_and(|(one, other)| one.0 == other.0);
        ensure!(!is_shared, "SUTLER_PREVIEW_TOKEN must differ from SUTLER_ADMIN_TOKEN");
        let tokens: Vec<_> =
            operator.into_iter().chain(previewer).map(|(token, caller)| (Fingerprint::of(token), caller)).collect();
        let oidc = Oidc::new(&options.oidc)?;
        ensure!(
            !platforms.is_empty() || !tokens.is_empty() || oidc.is_some(),
            "no login is set: set OSB_USERNAME and OSB_PASSWORD, or SUTLER_ADMIN_TOKEN, or give --platforms"
        );
        let failures = IntCounter::new("sutler_failed_logins_total", "Logins that were not valid")?;
        Ok(Self { oidc, platforms, tokens, limiter: LoginLimiter::default(), failures: register(registry, failures)? })
    }

    /// Who the `Authorization` header says is asking. Each way in decides which roles it serves.
    pub async fn caller(&self, request: &HttpRequest) -> Result<Caller, Denied> {
        let header = request.headers().get(AUTHORIZATION).ok_or(Denied::NoLogin)?;
        let found = match header.to_str().ok().and_then(|header| header.split_once(' ')) {
            Some((scheme, login)) if scheme.eq_ignore_ascii_case("basic") => self.by_password(login.trim()),
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => self.by_token(token.trim()).await?,
            _ => None,
        };
        self.conclude_login(request, found)
    }

    /// Ends an attempt to log in, however it was made. `found` is absent if the login was wrong.
    pub fn conclude_login(&self, request: &HttpRequest, found: Option<Caller>) -> Result<Caller, Denied> {
        if found.is_none() {
            self.failures.inc();
        }
        let name = found.as_ref().map(|caller| caller.name.as_str());
        if request.peer_addr().is_some_and(|peer| !self.limiter.admits(peer.ip(), name)) {
            return Err(Denied::TooManyGuesses);
        }
        found.ok_or(Denied::WrongLogin)
    }

    /// Counts a request that will reach the store against its platform's rate.
    pub fn charge(&self, platform: &str) -> Result<(), Denied> {
        let platform = self.platforms.iter().find(|known| known.name == platform);
        if platform.is_none_or(|platform| platform.rate.lock().take()) { Ok(()) } else { Err(Denied::TooManyRequests) }
    }

    pub fn warn_of_unknown_services(&self, catalog: &Catalog) {
        for platform in &self.platforms {
            for service in platform.services.iter().flatten().filter(|service| catalog.service(service).is_none()) {
                tracing::warn!(platform = platform.name, service, "the catalog lacks a service that a platform lists");
            }
        }
    }

    fn by_password(&self, encoded: &str) -> Option<Caller> {
        let given = Fingerprint::of(BASE64_STANDARD.decode(encoded).ok()?);
        self.platforms.iter().find_map(|platform| {
            platform
                .logins
                .iter()
                .find(|login| login.fingerprint == given)
                .map(|login| platform.caller(&login.username))
        })
    }

    async fn by_token(&self, token: &str) -> Result<Option<Caller>, Denied> {
        let given = Fingerprint::of(token);
        if let Some((_, caller)) = self.tokens.iter().find(|(known, _)| *known == given) {
            return Ok(Some(caller.clone()));
        }
        for platform in &self.platforms {
            if let Some(verifier) = &platform.jwt
                && let Some(claims) = verifier.verify(token).await?
            {
                return Ok(verifier.username(&claims).map(|name| platform.caller(name)));
            }
        }
        let Some(oidc) = &self.oidc else { return Ok(None) };
        Ok(oidc.by_token(token).await?.as_ref().map(Person::caller))
    }
}
