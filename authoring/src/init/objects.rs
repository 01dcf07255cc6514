//! Finds the address and the login in what a chart renders.

use serde_json::Value;
use sutler_kube_provider::{
    Ref,
    fields::{items, text},
    masking::decode,
};

use super::values::{is_database_name, is_login_secret, is_user_name};

/// Parts of the names of Services and ports that are not for clients.
const INTERNAL: [&str; 12] = [
    "headless",
    "metrics",
    "exporter",
    "prometheus",
    "webhook",
    "epmd",
    "dist",
    "peer",
    "p2p",
    "gossip",
    "cluster",
    "console",
];

fn is_internal(name: &str) -> bool {
    name.split('-').any(|word| INTERNAL.contains(&word))
}

/// The likeliest Service's name and port, and how many pairs there were to choose from.
pub fn address(objects: &[Value]) -> Option<(String, u64, usize)> {
    let services = objects.iter().filter(|object| Ref::of(object).is("Service"));
    let pairs: Vec<_> = services.flat_map(|it| items(it, "/spec/ports").iter().map(move |port| (it, port))).collect();
    let rank = |(service, port): &&(&Value, &Value)| {
        let name = text(service, "/metadata/name");
        let is_headless = text(service, "/spec/clusterIP") == "None";
        (is_internal(text(port, "/name")), is_headless, is_internal(name), name.len())
    };
    let (service, port) = pairs.iter().min_by_key(rank)?;
    let rivals = pairs.iter().filter(|pair| !rank(pair).0 && !rank(pair).1 && !rank(pair).2).count();
    Some((text(service, "/metadata/name").into(), port["port"].as_u64()?, rivals))
}

pub struct SecretKey {
    pub secret: String,
    pub key: String,
    pub value: String,
}

impl SecretKey {
    fn is_login(&self) -> bool {
        let is_internal = [
            "replication",
            "metrics",
            "exporter",
            "erlang",
            "cookie",
            "sentinel",
            "controller",
            "inter-broker",
            "inter_broker",
        ];
        (is_login_secret(&self.key) || is_user_name(&self.key) || is_database_name(&self.key))
            && !self.value.is_empty()
            && !is_internal.iter().any(|word| self.key.to_lowercase().contains(word))
    }
}

/// The keys that a client needs. Where pods name only some of the passwords, the others are nobody's.
pub fn logins(objects: &[Value]) -> Vec<SecretKey> {
    let readers = Value::from_iter(objects.iter().filter(|it| !Ref::of(it).is("Secret")).cloned());
    let all_text = readers.to_string();
    let mut logins = secret_keys(objects);
    logins.retain(SecretKey::is_login);
    let is_read = |it: &SecretKey| all_text.contains(&it.key) || takes_whole(&readers, &it.secret);
    let named: Vec<_> =
        logins.iter().filter(|it| is_login_secret(&it.key) && is_read(it)).map(|it| it.secret.clone()).collect();
    logins.retain(|it| !is_login_secret(&it.key) || is_read(it) || !named.contains(&it.secret));
    logins
}

/// By `envFrom`, or as a volume.
fn takes_whole(value: &Value, secret: &str) -> bool {
    let names = ["/secretRef/name", "/secret/secretName", "/secret/name"];
    match value {
        Value::Array(all) => all.iter().any(|it| takes_whole(it, secret)),
        Value::Object(fields) => {
            (names.iter().any(|at| text(value, at) == secret) && items(value, "/secret/items").is_empty())
                || fields.values().any(|it| takes_whole(it, secret))
        }
        _ => false,
    }
}

/// An operator's object may stand for one.
pub fn has_disk(objects: &[Value]) -> bool {
    objects.iter().any(|object| {
        let at = Ref::of(object);
        at.is("PersistentVolumeClaim") || at.is_custom() || !items(object, "/spec/volumeClaimTemplates").is_empty()
    })
}

pub fn secret_keys(objects: &[Value]) -> Vec<SecretKey> {
    let secrets = objects.iter().filter(|object| Ref::of(object).is("Secret"));
    let keys = secrets.flat_map(|it| it["data"].as_object().into_iter().flatten().map(move |entry| (it, entry)));
    let key = |(secret, (key, value)): (&Value, (&String, &Value))| {
        Some(SecretKey { secret: Ref::of(secret).name, key: key.clone(), value: decode(value)? })
    };
    keys.filter_map(key).collect()
}
