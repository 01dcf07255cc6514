use serde_json::json;
use sutler_compositions::provider::{Action, Depth, InnerChange};
use sutler_kube_provider::fields::differences;

use super::Rig;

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
    let mut rig = Rig::new(json!({"random": true, "password": "planted-secret"})).await;
    rig.converge().await.unwrap();
    let (real, memo) = (rig.request.spec.clone(), rig.host.memo());

    rig.values()["password"] = "placeholder".into();
    let guarded = rig.request.spec.clone();
    rig.values()["greeting"] = "changed".into();
    let changes = rig.preview(&guarded, Depth::Guarded).await.unwrap();
    assert_eq!(changes[0].after["data"]["greeting"], "changed");
    assert_eq!(
        summary(&changes),
        ["ConfigMap/settings /data/greeting", "Deployment/web /spec/template/metadata/annotations/checksum"]
    );

    rig.request.spec = guarded.clone();
    rig.values()["extra"] = true.into();
    let changes = rig.preview(&guarded, Depth::Guarded).await.unwrap();
    assert!(!summary(&changes).concat().contains("sees-cluster"), "{changes:?}");

    rig.values()["password"] = "planted-other".into();
    let changes = rig.preview(&real, Depth::Live).await.unwrap();
    let expected = [
        "ConfigMap/extra Create",
        "ConfigMap/kept Create",
        "ConfigMap/settings /data/sees-cluster",
        "Deployment/web /spec/template/metadata/annotations/checksum",
        "Secret/login /data/password",
    ];
    assert_eq!(summary(&changes), expected);
    assert!(!["planted", "cGxhbnRl"].iter().any(|secret| format!("{changes:?}").contains(secret)));
    assert_eq!((rig.history().await, rig.host.memo()), (vec!["deployed".to_owned()], memo));

    rig.converge().await.unwrap();
    assert_eq!(rig.preview(&real, Depth::Live).await.unwrap(), []);
}
