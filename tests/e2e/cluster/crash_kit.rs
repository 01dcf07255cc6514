//! A service without pods that has one of everything, and a look at what it made.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client, ResourceExt};
use sutler_tests::{
    broker::{Broker, Builder, Store},
    wait::eventually,
};

/// Each Secret says in `of` what it belongs to. The hook holds an install up for good.
const CATALOG: &str = r#"
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: vault}
spec:
  description: Secrets
  composition: vault
  parameters:
    properties:
      size: {type: integer, default: 1}
      stuck: {type: boolean, default: false}
      keep: {type: boolean, default: false}
  plans: [{name: only, description: The only one}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: vault}
spec:
  let:
    passwords: "{{pluck bindings 'resources' 'password' 'value'}}"
  resources:
    admin: {password: {length: 24}}
    login:
      object:
        apiVersion: v1
        kind: Secret
        metadata: {namespace: NAMESPACE}
        stringData: {of: "{{instance.id}}/login", password: "{{resources.admin.value}}", size: "{{concat params.size}}"}
    kept:
      when: "{{params.keep}}"
      onDelete: keep
      object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: NAMESPACE, name: kept}}
    fixed:
      when: "{{params.keep}}"
      object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: NAMESPACE, name: fixed}}
    users:
      object:
        apiVersion: v1
        kind: Secret
        metadata: {namespace: NAMESPACE}
        stringData: {of: "{{instance.id}}/users", list: "all:{{#each let.passwords}} {{this}}{{/each}}"}
    server:
      after: [login]
      helm:
        chart: ./chart
        namespace: NAMESPACE
        values:
          of: "{{instance.id}}/server"
          password: "{{resources.admin.value}}"
          size: "{{params.size}}"
          stuck: "{{params.stuck}}"
  outputs:
    admin: "{{resources.admin.value}}"
  binding:
    resources:
      password: {password: {length: 24}}
      user:
        object:
          apiVersion: v1
          kind: Secret
          metadata: {namespace: NAMESPACE}
          stringData: {of: "{{instance.id}}/{{binding.id}}", password: "{{binding.resources.password.value}}"}
    credentials: {password: "{{binding.resources.password.value}}", admin: "{{outputs.admin}}"}
"#;

const TEMPLATE: &str = r#"
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}}
stringData: {of: {{ quote .Values.of }}, password: {{ quote .Values.password }}, size: {{ quote .Values.size }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {size: {{ quote .Values.size }}}
{{- if .Values.stuck }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: {{ .Release.Name }}, annotations: {helm.sh/hook: post-install}}
spec:
  suspend: true
  template: {spec: {restartPolicy: Never, containers: [{name: never, image: localhost/redis}]}}
{{- end }}
"#;

/// Paths and texts. Everything is made in `namespace`.
pub fn catalog(namespace: &str) -> [(&'static str, String); 3] {
    [
        ("vault.yaml", CATALOG.replace("NAMESPACE", namespace)),
        ("chart/Chart.yaml", "{apiVersion: v2, name: vault, version: 1.0.0}".into()),
        ("chart/templates/all.yaml", TEMPLATE.into()),
    ]
}

/// Requests are answered at once.
pub fn broker(store: Store, namespace: &str) -> Builder {
    catalog(namespace)
        .iter()
        .fold(Broker::on(store).with_cluster(), |broker, (path, text)| broker.file(path, text))
        .env("SUTLER_SYNC_WAIT", "0s")
        .env("SUTLER_CATALOG_INTERVAL", "1h")
}

/// A setting that `./dev crash` gives.
pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Its data, and its `uid`.
pub type Fields = BTreeMap<String, String>;

pub fn fields(secret: &Secret) -> Fields {
    let data = secret.data.iter().flatten().map(|(key, value)| (key.clone(), String::from_utf8_lossy(&value.0).into()));
    data.chain([("uid".to_owned(), secret.uid().unwrap())]).collect()
}

#[derive(Clone)]
pub struct Outside {
    pub secrets: Api<Secret>,
    pub maps: Api<ConfigMap>,
}

impl Outside {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { secrets: Api::namespaced(client.clone(), namespace), maps: Api::namespaced(client, namespace) }
    }

    /// An instance's Secrets, by what follows its id in `of`. None may be there twice.
    pub async fn of(&self, id: &str) -> BTreeMap<String, Fields> {
        let params = kube::api::ListParams::default().fields("type=Opaque");
        let mut found = BTreeMap::new();
        for fields in eventually("Secrets are listed", || self.secrets.list(&params)).await.iter().map(fields) {
            if let Some(part) = fields["of"].strip_prefix(&format!("{id}/")) {
                assert!(found.insert(part.to_owned(), fields.clone()).is_none(), "{id}/{part} is doubled");
            }
        }
        found
    }

    /// Waits until just these Secrets and ConfigMaps are left. Helm's records are Secrets too.
    pub async fn await_only(&self, expected: &[&str]) {
        eventually("nothing is left behind", || async {
            let all = Default::default();
            let mut names: Vec<_> = self.secrets.list(&all).await.unwrap().iter().map(Secret::name_any).collect();
            names.extend(self.maps.list(&all).await.unwrap().iter().map(ConfigMap::name_any));
            names.retain(|name| name != "kube-root-ca.crt");
            if names == expected { Ok(()) } else { Err(names) }
        })
        .await;
    }
}

/// The two, with the one that acts first.
pub async fn leader_first(one: Broker, other: Broker) -> (Broker, Broker) {
    let is_first = eventually("one replica leads", || async {
        let (first, second) = (one.is_leader().await, other.is_leader().await);
        (first != second).then_some(first)
    });
    if is_first.await { (one, other) } else { (other, one) }
}
