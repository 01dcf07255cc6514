use serde_json::json;
use sutler_compositions::provider::{Action, Depth, InnerChange};
use sutler_kube_provider::fields::differences;

use sutler_tests::provider::{MAIN, preview};

use super::{Fixture, host};

fn summary(changes: &[InnerChange]) -> Vec<String> {
    let fields = |change: &InnerChange| match change.action {
        Action::Update => differences(&change.before, &change.after).join(" "),
        action => format!("{action:?}"),
    };
    let mut lines: Vec<_> = changes.iter().map(|change| format!("{} {}", change.name, fields(change))).collect();
    lines.sort();
    lines
}

#[tokio::test]
async fn a_preview_shows_real_changes_only_and_no_secret() {
    let mut rig = Fixture::new(json!({"random": true, "password": "{{resources.first.value}}"})).await;
    for address in ["first", "second"] {
        *rig.resource(address) = json!({"password": {}});
    }
    rig.composition["outputs"] = json!({"second": "{{resources.second.value}}"});
    let mut secrets = rig.converge().await.unwrap().secrets;
    let memo = rig.request(MAIN).memo;

    rig.values()["greeting"] = "changed".into();
    let changes = rig.preview(Depth::Guarded).await.unwrap().inner;
    assert_eq!(changes[0].after["data"]["greeting"], "changed");
    assert_eq!(
        summary(&changes),
        ["ConfigMap/settings /data/greeting", "Deployment/web /spec/template/metadata/annotations/checksum"]
    );

    rig.values()["greeting"] = "hello".into();
    rig.values()["extra"] = true.into();
    let changes = rig.preview(Depth::Guarded).await.unwrap().inner;
    assert!(!summary(&changes).concat().contains("sees-cluster"), "{changes:?}");

    rig.values()["password"] = "{{resources.second.value}}".into();
    let changes = rig.preview(Depth::Live).await.unwrap().inner;
    let expected = [
        "ConfigMap/extra Create",
        "ConfigMap/kept Create",
        "ConfigMap/settings /data/sees-cluster",
        "Deployment/web /spec/template/metadata/annotations/checksum",
        "Secret/login /data/password",
    ];
    assert_eq!(summary(&changes), expected);
    let changed_secrets: Vec<_> = changes.iter().flat_map(|change| &change.changed_secrets).collect();
    assert_eq!(changed_secrets, ["/data/password"]);
    assert_eq!((rig.history().await, rig.request(MAIN).memo), (vec!["deployed".to_owned()], memo));

    secrets.extend(rig.converge().await.unwrap().secrets);
    assert!(!secrets.is_empty() && !secrets.iter().any(|secret| format!("{changes:?}").contains(secret)));
    assert_eq!(rig.preview(Depth::Live).await.unwrap().inner, []);
}

#[tokio::test]
async fn only_the_request_says_what_is_known_later() {
    let mut rig = Fixture::new(json!({})).await;
    rig.converge().await.unwrap();
    let mut request = rig.request(MAIN);
    let (provider, before) = (rig.provider(&request), request.spec.clone());
    request.spec["values"]["store"] = "(known later: text)".into();
    assert!(preview(&*provider, &request, &before, &host()).await.unwrap_err().permanent);
    request.later = vec!["/values/store".into()];
    assert_eq!(preview(&*provider, &request, &before, &host()).await.unwrap()[0].name, "chart");
}
