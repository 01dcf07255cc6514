//! What people type stays, and a page that is stale or sent twice does no harm.

use serde_json::json;

use super::*;

const RELAY: &str = r#"
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: relay}
spec:
  description: A relay
  composition: relay
  parameters:
    properties:
      workers: {type: integer, maximum: 9, default: 1}
      key: {type: string, writeOnly: true, default: changeme}
      users:
        type: array
        default: []
        items: {required: [name, password], properties: {name: {type: string}, password: {type: string, writeOnly: true}}}
  plans:
    - {name: small, description: Small, updatesTo: [large], parameters: {properties: {token: {type: string, writeOnly: true}}}}
    - {name: large, description: Large}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: relay}
spec:
  resources: {own: {password: {}}}
  binding: {credentials: {given: "{{params}}"}, mayChange: [given]}
"#;

async fn as_operator_of(catalog: &str) -> (Broker, Browser) {
    let serving = Broker::on(Store::Sqlite).file("catalog.yaml", catalog).flag("--allow-processes");
    let (broker, browser) = tokio::join!(serving.start(), Browser::start(true));
    log_in_by_link(&broker, &browser).await;
    (broker, browser)
}

async fn given(broker: &Broker, binding: &str) -> serde_json::Value {
    broker.cli(["bind", "mine", binding, "-o", "json"]).await.json()["credentials"]["given"].take()
}

#[tokio::test]
async fn secrets_and_edits_outlast_faults_rows_other_plans_and_the_preview() {
    let (broker, browser) = as_operator_of(RELAY).await;
    broker.cli(["create", "relay", "small", "taken"]).await.ok();
    browser.click("relay").await;
    browser.click("Customize small").await;
    for (label, text) in [("Name", "taken"), ("Key", "my-own-key"), ("Token", "my-token"), ("Workers", "many")] {
        browser.fill(label, text).await;
    }
    browser.click("Add to Users").await;
    browser.fill("Users 1 › name", "ann").await;
    browser.click("Order").await;
    let faults = browser.see_in(".note.bad", "Name: team default has an instance of this name").await;
    assert!(faults.contains("Workers: must be a number") && faults.contains("password: is required"), "{faults}");
    browser.review("order-with-rows").await;
    for (label, text) in [("Name", "mine"), ("Users 1 › password", "anns-word"), ("Workers", "10")] {
        browser.fill(label, text).await;
    }
    browser.click("Order").await;
    browser.see_in(".note.bad", "maximum of 9").await;
    browser.fill("Workers", "+03").await;
    browser.press(browser::ENTER).await;
    browser.see_in("#summary .badge", "Ready").await;
    let ann = json!({"name": "ann", "password": "anns-word"});
    assert_eq!(
        given(&broker, "a").await,
        json!({"key": "my-own-key", "token": "my-token", "workers": 3, "users": [ann]})
    );

    browser.click("Change").await;
    browser.click("Add to Users").await;
    browser.fill("Users 2 › name", "bob").await;
    browser.fill("Users 2 › password", "bobs-word").await;
    browser.run("document.querySelector('[name=\"clear:param:key\"]').click()").await;
    browser.click("large").await;
    browser.see_in("[aria-current=true]", "large").await;
    browser.review("change-with-rows").await;
    browser.click("Preview change").await;
    browser.see("not in this plan").await;
    browser.click("Back to the form").await;
    browser.fill("Workers", "4").await;
    browser.click("Preview change").await;
    browser.see("From plan small to large").await;
    let page = browser.run("return document.body.innerHTML").await.to_string();
    assert!(["anns-word", "bobs-word", "my-own-key", "my-token"].iter().all(|secret| !page.contains(secret)));

    let (session, sealed) =
        (Session::of(&browser).await, browser.run("return document.querySelector('[name=change]').value").await);
    let apply = browser.url().await.replace("/change", "/apply");
    browser.run("const button = document.querySelector('[name=change]'); button.click(); button.click()").await;
    browser.see_in("#timeline", "update succeeded").await;
    session.post(&apply, &[("change", sealed.as_str().unwrap())]).await.expect(303);
    let users = json!([ann, {"name": "bob", "password": "bobs-word"}]);
    assert_eq!(given(&broker, "b").await, json!({"key": "changeme", "workers": 4, "users": users}));
}

#[tokio::test]
async fn a_form_that_is_stale_or_sent_twice_and_a_broker_that_is_away_are_told_truly() {
    let (mut broker, browser) = as_operator_of(RELAY).await;
    broker
        .cli(["create", "relay", "small", "mine", "--id=it", "-c", r#"{"users": [{"name": "a", "password": "b"}]}"#])
        .await
        .ok();
    let (page, session) = (format!("{}/portal/instances/sutler/it", broker.url), Session::of(&browser).await);
    for _ in 0..2 {
        session.post(&format!("{page}/bind"), &[("name", "app"), ("form", "first")]).await.expect(303);
    }
    browser.open(&format!("{page}/bind")).await;
    browser.fill("Name", "app").await;
    browser.click("Create binding").await;
    browser.see_in("#name-error", "A binding has this name already").await;

    browser.open(&format!("{page}/change")).await;
    broker.cli(["update", "mine", "-c", r#"{"users": [{"name": "other", "password": "c"}]}"#]).await.ok();
    browser.fill("Users 1 › name", "renamed").await;
    browser.click("Preview change").await;
    browser.see("has other items by now").await;

    browser.open(&page).await;
    broker.kill();
    browser.see("Sutler does not answer").await;
    broker.restart().await;
    eventually("the page is current again", || async { !browser.see("").await.contains("does not answer") }).await;

    for path in ["bindings/app/revoke", "delete"] {
        browser.open(&format!("{page}/{path}")).await;
        let hidden =
            browser.run("return [...document.querySelectorAll('main [type=hidden]')].map(it => [it.name, it.value])");
        let hidden: Vec<(String, String)> = serde_json::from_value(hidden.await).unwrap();
        let fields: Vec<_> = hidden.iter().map(|(name, value)| (&**name, &**value)).chain([("name", "mine")]).collect();
        let url = format!("{page}/{path}");
        let (one, other) = tokio::join!(session.post(&url, &fields), session.post(&url, &fields));
        assert_eq!([one.status, other.status, session.post(&url, &fields).await.status], [303; 3]);
    }
}

#[tokio::test]
async fn a_page_that_shows_typed_json_again_is_not_cached_if_it_may_hold_a_secret() {
    let free_form = "      logins: {type: object, additionalProperties: {type: string, writeOnly: true}}\n      users:";
    let (broker, browser) = as_operator_of(&RELAY.replace("      users:", free_form)).await;
    let (session, url) = (Session::of(&browser).await, format!("{}/portal/services/relay/order", broker.url));
    let faulty = [("plan", "small"), ("name", "mine"), ("param:workers", "many"), ("param:key", "my-own-key")];
    let plain = session.post(&url, &faulty).await;
    assert!(plain.text.contains("must be a number") && !plain.text.contains("my-own-key"), "{}", plain.text);
    assert_eq!(plain.headers["cache-control"], "private, no-cache");
    let typed = session.post(&url, &[&faulty[..], &[("param:logins", r#"{"ann": "anns-word"}"#)]].concat()).await;
    assert!(typed.text.contains("anns-word"), "{}", typed.text);
    assert_eq!(typed.headers["cache-control"], "no-store");
}

#[tokio::test]
async fn a_stale_page_cancels_no_newer_rollout() {
    let (broker, browser) = as_operator_of(CATALOG).await;
    let window = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(72)).strftime("%a 02:00-03:00 UTC");
    broker
        .cli(["create", "worker", "steady", "job", "-c", &format!(r#"{{"maintenance_window": "{window}"}}"#)])
        .await
        .ok();
    broker.edit_catalog("catalog.yaml", &CATALOG.replace("{{eq 1 1}}", "{{eq 1 2}}")).await;
    let (session, url) = (Session::of(&browser).await, format!("{}/portal/rollouts/cancel", broker.url));
    let cancel = async |number| session.post(&url, &[("service", "worker"), ("number", number)]).await;
    broker.cli(["rollout", "worker", "--no-wait"]).await.ok();
    cancel("1").await.expect(303);
    cancel("1").await.expect(303);
    broker.cli(["rollout", "worker", "--no-wait"]).await.ok();
    assert!(cancel("1").await.expect(409).text.contains("a newer one is under way"));
    cancel("2").await.expect(303);
}
