//! A fixture's files, and the comparison of a broker's answers with those that the release gave.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::PathBuf,
};

use reqwest::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use sutler_tests::{
    Broker, Store,
    broker::{ADMIN_TOKEN, Builder, Reply},
    repo_root,
    wait::eventually,
};

const FOLDER: &str = "tests/fixtures/format-1";
/// The instances and bindings that the generator kept from being ready.
const HELD: &str = "degraded,creating,updating,rolling-back,binding,fleet-2,overdue";

#[derive(Deserialize)]
struct Answer {
    status: u16,
    body: Value,
}

pub struct Fixture {
    folder: PathBuf,
    /// By the request's path.
    answers: BTreeMap<String, Answer>,
    is_imported: bool,
    /// The records name a port or namespaces, which only one test at a time can use.
    _lock: File,
}

fn read<T: DeserializeOwned>(path: PathBuf) -> T {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub async fn get(broker: &Broker, path: &str) -> Reply {
    if path.starts_with("/v2/") {
        return broker.osb().get(path).await;
    }
    Reply::of(broker.osb().bare(Method::GET, path).bearer_auth(ADMIN_TOKEN)).await
}

/// The id of the instance that a path is about.
fn instance_in(path: &str) -> Option<&str> {
    path.split_once("instances/")?.1.split('/').next()
}

impl Fixture {
    pub fn open(store: &str) -> Self {
        let user = rustix::process::getuid().as_raw();
        let lock = File::create(std::env::temp_dir().join(format!("sutler-fixture-{store}-{user}"))).unwrap();
        lock.lock().unwrap();
        let folder = repo_root().join(FOLDER).join(store);
        Self { answers: read(folder.join("answers.json")), folder, is_imported: false, _lock: lock }
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.join(file)
    }

    pub fn list(&self, file: &str) -> Vec<Value> {
        read(self.path(file))
    }

    /// With the generator's catalog and gate, and an audit trail that outlasts the fixture.
    pub fn broker(&self, store: Store) -> Builder {
        let builder = Broker::on(store).catalog(format!("{FOLDER}/catalog")).env("HELD", HELD);
        builder.flag("--audit-retention=36000d").flag("--claims=false")
    }

    /// An import leaves out what was handed over, and cancels a running rollout.
    pub fn imported(mut self) -> Self {
        self.answers.retain(|path, _| instance_in(path) != Some("handed-over"));
        let rollout = self.answers.get_mut("/api/v1/rollouts").unwrap().body[0].as_object_mut().unwrap();
        rollout.retain(|field, _| !["finishedAt", "message", "moving"].contains(&field.as_str()));
        rollout["state"] = "cancelled".into();
        Self { is_imported: true, ..self }
    }

    pub fn is_imported(&self) -> bool {
        self.is_imported
    }

    pub fn instances(&self) -> Vec<&str> {
        self.answers.keys().filter(|path| path.ends_with("/explain")).filter_map(|path| instance_in(path)).collect()
    }

    pub fn explanation(&self, instance: &str) -> &Value {
        &self.answers[&format!("/api/v1/instances/{instance}/explain")].body
    }

    pub fn slug(&self, instance: &str) -> &str {
        self.explanation(instance)["instance"]["slug"].as_str().unwrap()
    }

    /// Of the binding `first`.
    pub fn credentials(&self, instance: &str) -> &Value {
        &self.answers[&format!("/v2/service_instances/{instance}/service_bindings/first")].body["credentials"]
    }

    pub fn redis_uri(&self) -> &str {
        self.credentials("redis")["uri"].as_str().unwrap()
    }

    /// Waits until the broker answers as the release did, on each path that `wanted` takes. It gets the path and its
    /// instance, if any. The wait is for programs that have to start again.
    pub async fn assert_same_answers(&self, broker: &Broker, wanted: impl Fn(&str, &str) -> bool) {
        for (path, then) in &self.answers {
            if !wanted(path, instance_in(path).unwrap_or_default()) {
                continue;
            }
            eventually(&format!("{path} is answered as by the release"), || async {
                let now = get(broker, path).await;
                match now.status {
                    status if status != then.status => Err(format!("{status}, not {}: {}", then.status, now.text)),
                    200 if path.contains("/audit") => compare_audit(&then.body, &now.body),
                    200 => compare("", &then.body, &now.body),
                    _ => Ok(()),
                }
            })
            .await;
        }
    }
}

/// The trail is newest first, and has grown since.
fn compare_audit(then: &Value, now: &Value) -> Result<(), String> {
    let (count, now) = (then.as_array().unwrap().len(), now.as_array().unwrap());
    compare("", then, &now[now.len().saturating_sub(count)..].into())
}

/// Compares the fields that the release had. A timeline may have grown, and a present cause may be worded anew.
fn compare(at: &str, then: &Value, now: &Value) -> Result<(), String> {
    let is_same = match (then, now) {
        (Value::Object(fields), Value::Object(present)) => {
            let is_running = then["state"] == "in progress";
            let mut fields = fields.iter().filter(|(key, _)| !(is_running && *key == "description"));
            return fields.try_for_each(|(key, then)| {
                let at = format!("{at}/{key}");
                compare(&at, then, present.get(key).ok_or_else(|| format!("{at} is missing"))?)
            });
        }
        (Value::Array(then), Value::Array(now))
            if then.len() == now.len() || (at == "/timeline" && then.len() < now.len()) =>
        {
            let mut pairs = then.iter().zip(now).enumerate();
            return pairs.try_for_each(|(index, (then, now))| compare(&format!("{at}/{index}"), then, now));
        }
        (Value::String(then), Value::String(now))
            if !at.starts_with("/timeline") && (at.ends_with("/message") || at == "/rootCause") =>
        {
            then.is_empty() == now.is_empty()
        }
        _ => then == now,
    };
    if is_same { Ok(()) } else { Err(format!("{at} was {then}, and is {now}")) }
}
