//! The safeguards and the ways to step in, as tenants and the operator meet them.

mod abort;
mod audit;
mod backups;
mod cache;
mod cancel;
mod credentials;
mod export;
mod limits;
mod logs;
mod notifications;
mod parents;
mod policies;
mod portal;
mod renames;
mod repair;
mod rotation;
mod secrets;
mod spares;
mod transfer;
mod undelete;
mod uses;
mod windows;

use serde_json::{Value, json};
use sutler_tests::{
    Broker, Store,
    broker::{ADMIN_TOKEN, Builder, Instance, Ran, Reply},
    wait::eventually,
};

const CATALOG: &str = "catalog.yaml";

fn document(kind: &str, name: &str, spec: &Value) -> String {
    format!("---\n{}\n", json!({"apiVersion": "sutler.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}))
}

/// A Service with the plan `small`, unless `fields` has other plans, and its Composition.
fn service(name: &str, fields: Value, composition: Value) -> String {
    let mut spec =
        json!({"description": name, "composition": name, "plans": [{"name": "small", "description": "Small"}]});
    json_patch::merge(&mut spec, &fields);
    document("Service", name, &spec) + &document("Composition", name, &composition)
}

fn serving(catalog: &str) -> Builder {
    Broker::on(Store::Sqlite).file(CATALOG, catalog).flag("--allow-processes")
}

async fn order(broker: &Broker, service: &str, id: &str, parameters: Value) -> Instance {
    let instance = broker.osb().instance(id, service, "small");
    instance.provision(parameters).await.succeeded();
    instance
}

async fn credentials_of(instance: &Instance, binding: &str) -> Value {
    instance.fetch_binding(binding).await.expect(200).body["credentials"].take()
}

async fn run(broker: &Broker, line: &str) -> Ran {
    broker.cli(line.split(' ')).await
}

/// What a command that must fail has printed.
async fn error_of(broker: &Broker, line: &str) -> String {
    let ran = run(broker, line).await;
    assert_eq!(ran.code, Some(1), "{ran:?}");
    ran.stdout + &ran.stderr
}

/// Repeats a command until it prints the text, and gives all that it printed.
async fn until_prints(broker: &Broker, line: &str, text: &str) -> String {
    eventually(&format!("`{line}` prints '{text}'"), || async {
        let printed = run(broker, line).await.ok();
        if printed.contains(text) { Ok(printed) } else { Err(printed) }
    })
    .await
}

async fn view(broker: &Broker, id: &str) -> Value {
    run(broker, &format!("explain {id} -o json")).await.json()["instance"].take()
}

async fn until_state(broker: &Broker, id: &str, state: &str) -> Value {
    eventually(&format!("{id} is {state}"), || async {
        let view = view(broker, id).await;
        if view["standing"] == state { Ok(view) } else { Err(view) }
    })
    .await
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "'{part}' is missing from:\n{text}");
    }
}
