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

/// The plans `p1` and `p2` under these names.
fn plans(names: [&str; 2], version: u8) -> String {
    let plans =
        [("p1", names[0]), ("p2", names[1])].map(|(id, name)| json!({"id": id, "name": name, "description": id}));
    let resources = json!({"key": {"password": {}}, format!("key{version}"): {"password": {}, "disposable": true}});
    service("server", json!({"plans": plans}), json!({"resources": resources}))
}

#[tokio::test]
async fn a_name_that_has_passed_to_another_plan_picks_only_that_and_a_rollout_keeps_its_instances() {
    let broker = serving(&plans(["small", "large"], 1)).start().await;
    let closed = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(72)).strftime("%a 02:00-03:00 UTC");
    let window = json!({"maintenance_window": closed.to_string()}).to_string();
    broker.cli(["create", "server", "small", "first", "-c", &window]).await.ok();
    run(&broker, "create server large second").await.ok();

    broker.edit_catalog(CATALOG, &plans(["large", "small"], 2)).await;
    let listed = run(&broker, "list --plan large -o json").await.json();
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["name"]), (1, &json!("first")));
    run(&broker, "rollout server --plan large --yes --no-wait").await.ok();

    broker.edit_catalog(CATALOG, &plans(["tiny", "large"], 2)).await;
    assert_has(&error_of(&broker, "upgrade second").await, &["no rollout is waiting"]);
    run(&broker, "upgrade first").await.ok();
}
