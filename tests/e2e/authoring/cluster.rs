use sutler_tests::{Broker, Store, cluster::Namespace};

use super::*;

#[tokio::test]
async fn a_bind_that_reads_what_the_release_lacks_fails_and_lists_what_it_has() {
    let shell = from_chart().await;
    edit(&shell, "catalog/catalog.yaml", "secrets.redis.redis-password", "objects.Secret.auth.data.password");
    let broker = Broker::on(Store::Sqlite).with_cluster().catalog(shell.path("catalog")).start().await;
    let slug = broker
        .cli(["create", "redis", "standard", "it", "-c", r#"{"replicaCount": 0}"#, "-o=json"])
        .await
        .json()["slug"]
        .take();
    let home = Namespace { name: slug.as_str().unwrap().into() };
    let words = format!("there is no `auth`; there is only `{home}-server-redis`");
    assert_holds(&failure(&Shell::at(&broker), "sutler bind it").await, &[&words]);
}

#[tokio::test]
async fn a_secret_that_was_handed_out_by_its_short_name_cannot_change_unasked() {
    let shell = from_chart().await;
    let fixed = "password: 'fixed-text-{{params.logLevel}}'";
    edit(&shell, "catalog/catalog.yaml", "password: \"{{resources.auth-password.value}}\"", fixed);
    let broker = Broker::on(Store::Sqlite).with_cluster().catalog(shell.path("catalog")).start().await;
    let slug = broker
        .cli(["create", "redis", "standard", "it", "-c", r#"{"replicaCount": 0}"#, "-o=json"])
        .await
        .json()["slug"]
        .take();
    let _home = Namespace { name: slug.as_str().unwrap().into() };
    assert_eq!(broker.cli(["bind", "it", "-o=json"]).await.json()["credentials"]["password"], "fixed-text-notice");
    let refused = failure(&Shell::at(&broker), r#"sutler update it -c '{"logLevel": "warning"}'"#).await;
    assert_holds(&refused, &["--allow credentials"]);

    edit(&shell, "catalog/catalog.yaml", "fixed-text", "other-text");
    let previewed = broker.cli(["preview", shell.path("catalog").to_str().unwrap()]).await;
    assert_holds(&previewed.stdout, &["--allow credentials"]);
}
