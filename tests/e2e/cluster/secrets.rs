//! Planted secrets turn up in credentials and Kubernetes Secrets, and nowhere else.

use std::{collections::BTreeSet, fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;
use sutler_tests::{Broker, Store, broker::ADMIN_TOKEN, cluster::kubectl, random_name};

use super::workbench::{self, IMAGE, Ordered};

/// A service whose object the API server refuses, quoting the secret.
const LEAKY: &str = r#"
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec: {secrets: {cloud: {env: {key: CLOUD_KEY}}}}
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: leaky}
spec: {description: A test, composition: leaky, plans: [{name: plain, description: Plain}]}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: leaky}
spec:
  resources:
    settings:
      object:
        apiVersion: v1
        kind: ConfigMap
        metadata: {namespace: default, labels: {plain: "{{secrets.cloud.key}}!", computed: "{{upper secrets.cloud.key}}!"}}
"#;

/// The command lines of all processes, sampled for as long as `work` runs.
async fn command_lines_during<T>(work: impl Future<Output = T>) -> (T, String) {
    let (stop, stopped) = std::sync::mpsc::channel::<()>();
    let sampler = std::thread::spawn(move || {
        let mut seen = BTreeSet::new();
        while stopped
            .recv_timeout(std::time::Duration::from_millis(20))
            .is_err_and(|it| it == std::sync::mpsc::RecvTimeoutError::Timeout)
        {
            seen.extend(
                fs::read_dir("/proc")
                    .unwrap()
                    .flatten()
                    .filter_map(|process| fs::read(process.path().join("cmdline")).ok()),
            );
        }
        String::from_utf8_lossy(&seen.into_iter().flatten().collect::<Vec<_>>()).into_owned()
    });
    let result = work.await;
    drop(stop);
    (result, sampler.join().unwrap())
}

fn files_below(folder: &Path, found: &mut Vec<(String, String)>) {
    for path in fs::read_dir(folder).unwrap().flatten().map(|file| file.path()) {
        if path.is_dir() {
            files_below(&path, found);
        } else if path.is_file() {
            found.push((
                path.display().to_string(),
                String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned(),
            ));
        }
    }
}

/// Takes an instance through everything that reports, and gives its password and all that was said.
async fn exercise(broker: &Broker, token: &str) -> (String, Vec<(String, String)>) {
    let mut said = Vec::new();
    let notes = Ordered::ready(broker, json!({"image": IMAGE, "token": token})).await;
    let id = notes.instance.id.as_str();
    let password = notes.instance.bind("app", json!({})).await.credentials()["password"].as_str().unwrap().to_owned();
    let in_use = notes.kubectl("get secret notes -o jsonpath={.data.token}").await;
    assert_eq!(in_use, BASE64_STANDARD.encode(format!("{password}{token}")));
    notes.kubectl(r#"patch secret notes -p {"stringData":{"token":"edited"}}"#).await;
    notes.shows("secret/notes", ".data.token", &in_use).await;

    let refusal = broker.osb().instance("leaky", "leaky", "plain").provision(json!({})).await.failed();
    assert!(refusal.contains("(secret)"), "{refusal}");
    said.push(("an error".into(), refusal));
    let invalid = notes.instance.update(json!({"parameters": {"token": [token]}})).await.refused(400);
    said.push(("a refusal".into(), invalid));

    let catalog = fs::read_to_string(broker.catalog_dir().join("notes.yaml")).unwrap();
    let edited = catalog
        .replace("\"{{resources.admin.value}}{{params.token}}\"", "\"{{params.token}}-{{resources.admin.value}}\"");
    broker.edit_catalog("notes.yaml", &edited).await;
    let folder = broker.catalog_dir().display().to_string();
    for command in [&["preview", &folder][..], &["preview", &folder, "--live"], &["explain", id], &["list"], &["audit"]]
    {
        let ran = broker.cli(command.iter().chain(&["-o", "json"])).await;
        assert!(command[0] != "preview" || ran.stdout.contains("/values/token"), "{ran:?}");
        said.push((command.join(" "), ran.stdout + &ran.stderr));
    }

    let crash = json!({"parameters": {"script": "echo leaked $TOKEN; exit 1"}});
    notes.instance.start_update(crash).await.expect(202);
    said.push(("a crash".into(), notes.blames("leaked").await.to_string()));
    said.push(("the fetched instance".into(), notes.instance.fetch().await.text));
    said.push(("the metrics".into(), broker.get("/metrics").await.text));
    said.push(("the events".into(), notes.kubectl("get events -o yaml").await));
    (password, said)
}

async fn nothing_leaks(store: Store) {
    let (token, cloud_key) = (random_name("token"), random_name("cloud"));
    let broker = workbench::broker(store).file("leaky.yaml", LEAKY).env("CLOUD_KEY", &cloud_key);
    let broker = broker.env("RUST_LOG", "debug").flag("--sync-wait=0s").start().await;
    let ((password, mut places), command_lines) = command_lines_during(exercise(&broker, &token)).await;
    assert!(command_lines.contains("helm"));
    places.push(("the process list".into(), command_lines));
    files_below(&broker.dir(), &mut places);
    if store == Store::Kubernetes {
        places.push((
            "the records".into(),
            kubectl(["-n", broker.namespace(), "get", "sutler,events", "-o", "yaml"]).await,
        ));
    }

    for secret in
        [password.clone(), format!("{password}{token}"), token, cloud_key.to_uppercase(), cloud_key, ADMIN_TOKEN.into()]
    {
        let encoded = BASE64_STANDARD.encode(&secret);
        for (place, text) in &places {
            assert!(!text.contains(&secret) && !text.contains(encoded.trim_end_matches('=')), "{secret} is in {place}");
        }
    }
}

#[tokio::test]
async fn nothing_leaks_on_sqlite() {
    nothing_leaks(Store::Sqlite).await;
}

#[tokio::test]
async fn nothing_leaks_on_kubernetes() {
    nothing_leaks(Store::Kubernetes).await;
}

/// Each bind adds 4 KB to the Secret.
const GROWING: &str = r#"
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: growing}
spec: {description: A test, composition: growing, plans: [{name: plain, description: Plain}]}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: growing}
spec:
  resources:
    users:
      object:
        apiVersion: v1
        kind: Secret
        metadata: {namespace: default}
        stringData: {all: "{{#each bindings}}{{this.resources.password.value}} {{this.params.note}} {{/each}}"}
  binding:
    parameters: {properties: {note: {type: string, default: ""}}}
    resources: {password: {password: {}}}
    credentials: {password: "{{binding.resources.password.value}}"}
"#;

#[tokio::test]
async fn a_secret_that_grows_with_each_binding_is_stored_only_at_its_present_length() {
    let broker = Broker::on(Store::Sqlite).with_cluster().file("catalog.yaml", GROWING).start().await;
    let instance = broker.osb().instance(&random_name("instance"), "growing", "plain");
    instance.provision(json!({})).await.succeeded();
    for number in 0..30 {
        let note = Alphanumeric.sample_string(&mut rand::rng(), 4000);
        instance.bind(&format!("app-{number}"), json!({"note": note})).await.succeeded();
    }
}
