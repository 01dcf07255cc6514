//! A service or a plan gets a new name and keeps its id, while instances stay on their revisions.

use super::*;

fn catalog(server: &str, plan: &str) -> String {
    let plans = json!([{"name": plan, "id": "plan-id", "description": "Small"}]);
    let quotas = json!({"quotas": [{"per": "organization", "service": server, "plan": plan, "limit": 1}]});
    let resources = json!({"key": {"password": {}}});
    service(
        server,
        json!({"id": "server-id", "plans": plans}),
        json!({"resources": resources, "binding": {"credentials": {"a": "b"}}}),
    ) + &service("child", json!({"parent": {"service": server}}), json!({"resources": resources}))
        + &service("user", json!({"uses": {"db": {"service": server}}}), json!({"resources": resources}))
        + &document("Environment", "default", &quotas)
}

#[tokio::test]
async fn an_instance_is_still_listed_counts_under_its_quota_and_serves_as_a_parent_and_for_uses() {
    let broker = serving(&catalog("server", "small")).start().await;
    run(&broker, "create server small first").await.ok();
    for (round, (server, plan)) in [("server", "tiny"), ("host", "tiny")].into_iter().enumerate() {
        broker.edit_catalog(CATALOG, &catalog(server, plan)).await;
        assert_has(&error_of(&broker, &format!("create {server} {plan} second")).await, &["quota of 1"]);
        assert_eq!(run(&broker, "quotas -o json").await.json()[0]["used"], 1);
        for filter in [format!("--service {server} --plan {plan}"), "--service server --plan small".into()] {
            assert_eq!(run(&broker, &format!("list {filter} -o json")).await.json()[0]["name"], "first");
        }
        run(&broker, &format!(r#"create child small child-{round} -c {{"parent_reference":"first"}}"#)).await.ok();
        run(&broker, &format!(r#"create user small user-{round} -c {{"db":"first"}}"#)).await.ok();
    }
}
