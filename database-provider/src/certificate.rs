//! The `certificate` kind: a private CA and a server certificate. Both live in the memo, and nowhere else.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sutler_compositions::{
    host::Host,
    kind::{Kind, Placement, Supports, schema_of},
    provider::{Deletion, Error, Observation, Provider, Request, Result, State},
};

const DAY: u64 = 24 * 60 * 60;
/// Credentials carry the CA and never change, so it has to outlast the instance.
const CA_LIFETIME: u64 = 50 * 365 * DAY;
const MAX_LIFETIME: u64 = 10 * 365 * DAY;
const MIN_LIFETIME: u64 = 60;
/// How far a client's clock may be behind.
const BACKDATING: u64 = 60 * 60;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Spec {
    /// The host names, wildcards and IP addresses that it is valid for.
    #[schemars(length(min = 1))]
    names: Vec<String>,
    /// Such as `90d`. A year by default. It is renewed when a third is left.
    valid_for: Option<String>,
}

impl Spec {
    fn lifetime(&self) -> Result<u64> {
        let Some(text) = &self.valid_for else { return Ok(365 * DAY) };
        let seconds = humantime::parse_duration(text).ok().map(|duration| duration.as_secs());
        seconds.filter(|seconds| (MIN_LIFETIME..=MAX_LIFETIME).contains(seconds)).ok_or_else(|| {
            Error::permanent(format!("validFor is {text:?}, but must be a time from 1m to 3650d, such as 90d"))
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    ca: String,
    ca_key: String,
    cert: String,
    key: String,
    names: Vec<String>,
    /// Seconds since 1970.
    at: u64,
    lifetime: u64,
}

impl Issued {
    /// Under the CA of `earlier`, or else under a new one.
    fn new(owner: &str, spec: Spec, earlier: Option<Issued>, now: u64) -> Result<Self> {
        let lifetime = spec.lifetime()?;
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.*:".contains(c));
        if let Some(name) = spec.names.iter().find(|name| !is_name(name)) {
            return Err(Error::permanent(format!("{name:?} is not a host name or an IP address")));
        }
        Self::sign(owner, spec.names, lifetime, earlier, now)
            .map_err(|error| Error::permanent("it cannot be issued").because(error))
    }

    fn sign(
        owner: &str,
        names: Vec<String>,
        lifetime: u64,
        earlier: Option<Issued>,
        now: u64,
    ) -> std::result::Result<Self, rcgen::Error> {
        let params = |common_name: String, names: Vec<String>, lifetime: u64| {
            let time = |seconds| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
            let mut params = CertificateParams::new(names)?;
            params.distinguished_name.push(DnType::CommonName, common_name);
            (params.not_before, params.not_after) = (time(now.saturating_sub(BACKDATING)), time(now + lifetime));
            Ok::<_, rcgen::Error>(params)
        };

        let mut authority = params(format!("{owner} CA"), Vec::new(), CA_LIFETIME)?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let (ca, ca_key) = match earlier {
            Some(earlier) => (earlier.ca, KeyPair::from_pem(&earlier.ca_key)?),
            None => {
                let key = KeyPair::generate()?;
                (authority.self_signed(&key)?.pem(), key)
            }
        };

        let mut leaf = params(owner.to_owned(), names.clone(), lifetime)?;
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.use_authority_key_identifier_extension = true;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        // Servers also present it to each other when they replicate.
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        let cert = leaf.signed_by(&key, &Issuer::from_params(&authority, &ca_key))?.pem();
        Ok(Self { ca, ca_key: ca_key.serialize_pem(), cert, key: key.serialize_pem(), names, at: now, lifetime })
    }

    fn observation(&self, spec: &Spec, now: u64) -> Result<Observation> {
        let until_renewal = (self.at + self.lifetime * 2 / 3).saturating_sub(now);
        let current = until_renewal > 0 && self.names == spec.names && self.lifetime == spec.lifetime()?;
        Ok(Observation {
            state: if current { State::Current } else { State::Outdated },
            readable: json!({"ca": self.ca, "cert": self.cert, "key": self.key}),
            secrets: vec![self.key.clone()],
            memo: json!(self),
            // Timers stand still while a machine is suspended, so none is trusted for long.
            recheck: current.then(|| Duration::from_secs(until_renewal.min(DAY))),
            ..Observation::default()
        })
    }
}

fn now() -> u64 {
    Timestamp::now().as_second().max(0).unsigned_abs()
}

pub fn kind() -> Kind {
    Kind {
        name: "certificate",
        schema: schema_of::<Spec>,
        readable: &["ca", "cert", "key"],
        listed: &[],
        choosers: &[],
        folders: &[],
        templated: &[],
        generated: false,
        renews: true,
        may_host: |_| false,
        endpoint: |_| None,
        supports: Supports::default(),
        identity: |_, _| Value::Null,
        predict: |_, _| json!({}),
        placement: |_| Placement::Elsewhere,
    }
}

pub struct Certificates;

#[async_trait]
impl Provider for Certificates {
    fn kind(&self) -> Kind {
        kind()
    }

    async fn observe(&self, request: &Request, _: &dyn Host) -> Result<Observation> {
        match request.memo::<Option<Issued>>()? {
            Some(issued) => issued.observation(&request.spec()?, now()),
            None => Ok(Observation::default()),
        }
    }

    async fn apply(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        let now = now();
        let issued = Issued::new(&request.name, request.spec()?, request.memo()?, now)?;
        host.checkpoint(json!(issued)).await?;
        issued.observation(&request.spec()?, now)
    }

    async fn delete(&self, _: &Request, _: &dyn Host) -> Result<Deletion> {
        Ok(Deletion::Gone)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::{CertificateDer, UnixTime, pem::PemObject},
    };

    use super::*;

    const START: u64 = 1_800_000_000;

    fn spec(names: &[&str]) -> Spec {
        Spec { names: names.iter().map(ToString::to_string).collect(), valid_for: Some("90d".into()) }
    }

    fn trusts(ca: &str, cert: &str, name: &str, at: u64) -> bool {
        let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(der(ca)).unwrap();
        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), crypto).build().unwrap();
        let at = UnixTime::since_unix_epoch(Duration::from_secs(at));
        verifier.verify_server_cert(&der(cert), &[], &name.try_into().unwrap(), &[], at).is_ok()
    }

    #[test]
    fn it_is_valid_for_its_names_and_its_time_only() {
        let issued = Issued::new("a", spec(&["*.a.svc", "10.1.2.3"]), None, START).unwrap();
        let trusted = |name, at| trusts(&issued.ca, &issued.cert, name, at);
        assert!(trusted("node-0.a.svc", START - 60) && trusted("10.1.2.3", START + 89 * DAY));
        assert!(!trusted("node-0.b.svc", START) && !trusted("10.1.2.3", START + 91 * DAY));
    }

    #[test]
    fn it_is_renewed_in_time_under_the_same_ca() {
        let first = Issued::new("a", spec(&["a"]), None, START).unwrap();
        let seen = |names, at| first.observation(&spec(names), at).unwrap();
        assert_eq!(seen(&["a"], START + 60 * DAY - 5).recheck, Some(Duration::from_secs(5)));
        assert_eq!(seen(&["a"], START + 60 * DAY - 5).state, State::Current);
        assert_eq!(seen(&["a"], START + 60 * DAY).state, State::Outdated);
        assert_eq!(seen(&["b"], START).state, State::Outdated);

        let (ca, key) = (first.ca.clone(), first.key.clone());
        let second = Issued::new("a", spec(&["a"]), Some(first), START + 60 * DAY).unwrap();
        assert!(second.ca == ca && second.key != key);
        assert!(trusts(&ca, &second.cert, "a", START + 149 * DAY));
    }

    #[test]
    fn bad_settings_are_named() {
        let refusal = |spec| Issued::new("a", spec, None, START).err().unwrap().message;
        assert_eq!(refusal(spec(&["a", ""])), r#""" is not a host name or an IP address"#);
        for time in ["soon", "1s", "9999y"] {
            assert!(refusal(Spec { valid_for: Some(time.into()), ..spec(&["a"]) }).starts_with("validFor is"));
        }
    }
}
