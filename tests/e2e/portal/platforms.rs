//! The users of Cloud Foundry, whose groups are mapped to its organizations and spaces.

use serde_json::json;
use sutler_tests::broker::Instance;

use super::{day_two::Notes, *};

async fn order(broker: &Broker, name: &str, organization: &str, space: &str) -> (Instance, String) {
    let (organization_guid, space_guid) = (format!("guid-{organization}"), format!("guid-{space}"));
    let instance = broker.osb().instance(&format!("guid-{name}"), "notes", "small");
    let instance = instance.owned_by(&organization_guid, &space_guid);
    let mut body = instance.provision_body(json!({}));
    body["context"] = json!({"instance_name": name, "organization_name": format!("Org {organization}"), "space_name": format!("Space {space}")});
    let first = Reply::of(instance.provision_request(json!({})).json(&body)).await;
    let ordered = instance.follow(first).await.succeeded();
    (instance, ordered.first.body["dashboard_url"].as_str().unwrap().to_owned())
}

#[tokio::test]
async fn a_mapped_group_looks_after_its_instances_and_orders_binds_and_deletes_nothing() {
    let notes = Notes::start(|builder| builder.env("SUTLER_OIDC_OWNERS", "cf-*=default/guid-shop/guid-*")).await;
    let (sso, browser, broker) = (&notes.sso, &notes.browser, &notes.sso.broker);
    let (instance, dashboard) = order(broker, "diary", "shop", "dev").await;
    let (_, of_another_space) = order(broker, "ledger", "shop", "prod").await;
    let (_, of_a_stranger) = order(broker, "secrets", "bank", "dev").await;
    instance.bind("app", json!({})).await.succeeded();

    browser.open(&dashboard).await;
    sso.log_in(browser, "developer cf-dev").await;
    let shown = browser.see("default / Org shop / Space dev").await;
    assert!(["Change", "Delete", "New binding"].iter().all(|it| !shown.lines().any(|line| line == *it)), "{shown}");
    browser.review("instance-of-platform").await;
    browser.click("Actions").await;
    browser.click("Run append").await;
    browser.fill("Text", "kept").await;
    browser.click("Run it now").await;
    browser.see_in("#runs pre", "kept").await;
    browser.click("Backups").await;
    browser.click("Take a backup").await;
    browser.see_in("#runs .badge", "Succeeded").await;
    browser.click("Restore").await;
    browser.click("Replace the data").await;
    browser.see_in("#runs h3", "restore").await;
    browser.see_in("#runs .badge", "Succeeded").await;
    browser.see("For a copy, order one on the platform").await;
    browser.click("Usage").await;
    assert!(!browser.see("default / Org shop").await.contains("bank"));
    browser.click("Instances").await;
    assert!(browser.see("1–1 of 1").await.contains("diary"));

    let session = Session::of(browser).await;
    let changes =
        "change bind delete bindings/app/reveal bindings/app/download bindings/app/revoke retry abort upgrade";
    for path in changes.split(' ') {
        let refused = session.post(&format!("{dashboard}/{path}"), &[("name", "diary")]).await.expect(403);
        assert!(refused.text.contains("must be done there"), "{path}");
    }
    for page in [of_another_space, of_a_stranger] {
        for tab in ["", "/backups", "/actions", "/actions/append", "/logs"] {
            session.get(&format!("{page}{tab}")).await.expect(404);
        }
    }
    let token = sso.token(browser).await;
    let ask = async |method, path: &str| Reply::of(api(broker, &token, method, path).json(&json!({}))).await.status;
    assert_eq!(ask(Method::GET, "/instances/diary/backups").await, 200);
    assert_eq!(ask(Method::POST, "/instances/diary/dry-run").await, 403);
    assert_eq!(ask(Method::GET, "/instances/diary/bindings/app/credentials").await, 403);

    // The operator finds them by the platform's names, and each quota leads to what it counts.
    log_in_by_link(broker, browser).await;
    browser.open(&sso.url("/portal/instances?search=org+SHOP")).await;
    assert!(!browser.see("1–2 of 2").await.contains("guid-"));
    browser.click("Quotas").await;
    browser.click("default / Org shop / Space prod").await;
    assert!(browser.see("1–1 of 1").await.contains("ledger"));
}
