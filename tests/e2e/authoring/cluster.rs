use sutler_tests::{Broker, Store, cluster::Namespace};

use super::*;

#[tokio::test]
async fn a_bind_that_reads_what_the_release_lacks_fails_and_lists_what_it_has() {
    let shell = from_chart().await;
    edit(&shell, "catalog/catalog.yaml", "secrets.redis.redis-password", "objects.Secret.auth.data.password");
    let broker = Broker::on(Store::Sqlite).with_cluster().catalog(shell.path("catalog")).start().await;
    let home = order(&broker).await;
    let words = format!("there is no `auth`; there is only `{home}-server-redis`");
    assert_holds(&failure(&Shell::at(&broker), "sutler bind it").await, &[&words]);
}

#[tokio::test]
async fn a_secret_that_was_handed_out_by_its_short_name_cannot_change_unasked() {
    let shell = from_chart().await;
    let fixed = "password: 'fixed-text-{{params.logLevel}}'";
    edit(&shell, "catalog/catalog.yaml", "password: \"{{resources.auth-password.value}}\"", fixed);
    let broker = Broker::on(Store::Sqlite).with_cluster().catalog(shell.path("catalog")).start().await;
    let _home = order(&broker).await;
    assert_eq!(broker.cli(["bind", "it", "-o=json"]).await.json()["credentials"]["password"], "fixed-text-notice");
    let refused = failure(&Shell::at(&broker), r#"sutler update it -c '{"logLevel": "warning"}'"#).await;
    assert_holds(&refused, &["--allow credentials"]);

    edit(&shell, "catalog/catalog.yaml", "fixed-text", "other-text");
    let previewed = broker.cli(["preview", shell.path("catalog").to_str().unwrap()]).await;
    assert_holds(&previewed.stdout, &["--allow credentials"]);
}

#[tokio::test]
async fn an_update_that_takes_away_what_credentials_read_does_not_go_through() {
    let shell = from_chart().await;
    let extras = r#"{{- $drop := .Values.drop }}
{apiVersion: v1, kind: Secret, metadata: {name: extra}, stringData: {stays: one {{ if ne $drop "secret-key" }}, key: two-two-two {{ end }} }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}, data: {stays: one {{ if ne $drop "key" }}, key: three {{ end }} }}
{{- if ne $drop "object" }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: other}, data: {key: four}}
{{- end }}"#;
    shell.write("catalog/chart/templates/extras.yaml", extras);
    edit(
        &shell,
        "catalog/catalog.yaml",
        "    properties:\n",
        "    properties:\n      drop: {enum: [none, secret-key, key, object], default: none}\n",
    );
    edit(&shell, "catalog/catalog.yaml", " values:\n", " values:\n          drop: '{{params.drop}}'\n");
    let reads = ["secrets.extra.key", "objects.ConfigMap.extra.data.key", "objects.ConfigMap.other.data.key"];
    let lines: String = reads
        .iter()
        .zip(1..)
        .map(|(path, at)| format!("\n      read{at}: '{{{{resources.server.{path}}}}}'"))
        .collect();
    edit(&shell, "catalog/catalog.yaml", "    credentials:", &format!("    credentials:{lines}"));
    let broker = Broker::on(Store::Sqlite).with_cluster().catalog(shell.path("catalog")).start().await;
    let _home = order(&broker).await;
    let bound = broker.cli(["bind", "it", "-o=json"]).await.json()["credentials"].take();
    for (dropped, words) in [("secret-key", "read1"), ("key", "read2"), ("object", "there is no `other`")] {
        let refused = failure(&Shell::at(&broker), &format!(r#"sutler update it -c '{{"drop": "{dropped}"}}'"#)).await;
        assert_holds(&refused, &[words]);
        assert_eq!(broker.cli(["bind", "it", "-o=json"]).await.json()["credentials"], bound);
    }
}

/// An instance `it`, without pods.
async fn order(broker: &Broker) -> Namespace {
    let made =
        broker.cli(["create", "redis", "standard", "it", "-c", r#"{"replicaCount": 0}"#, "-o=json"]).await.json();
    Namespace { name: made["slug"].as_str().unwrap().into() }
}
