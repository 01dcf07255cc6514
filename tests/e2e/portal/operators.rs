//! What the operator sees.

use serde_json::json;

use super::*;

#[tokio::test]
async fn the_operator_sees_the_fleet_its_troubles_and_its_rollouts() {
    let (mut sso, browser) = tokio::join!(SsoBroker::start(own_catalog()), Browser::start(true));
    let broker = &sso.broker;
    browser.open(&sso.url("/portal/fleet")).await;
    sso.log_in(&browser, "operator platform").await;
    let empty = [
        ("Fleet", "No instances yet"),
        ("Drift", "Nothing needed"),
        ("Quotas", "No quota is in"),
        ("Rollouts", "No rollouts"),
    ];
    for (section, text) in empty {
        browser.click(section).await;
        browser.see(text).await;
        browser.review(&format!("{}-empty", section.to_lowercase())).await;
    }

    let orders = [
        ("cache", "medium", "sessions", "payments"),
        ("worker", "steady", "indexer", "search"),
        ("worker", "broken", "mailer", "payments"),
    ];
    for (service, plan, name, team) in orders {
        let order = json!({"service": service, "plan": plan, "id": name, "team": team});
        as_operator(broker, Method::POST, "/instances", order).await.expect(202);
    }
    // A platform's dashboard link leads to the page, whatever the id.
    let foreign = broker.osb().instance("a/b c%2F", "cache", "small").provision(json!({})).await.succeeded();
    browser.open(foreign.first.body["dashboard_url"].as_str().unwrap()).await;
    assert!(!browser.see("ordered through the platform default").await.contains("New binding"));
    browser.click("Pause").await;
    browser.see_in("#summary .badge", "Paused").await;
    browser.review("instance-paused").await;

    browser.open(&sso.url("/portal/instances/sutler/mailer")).await;
    browser.see_in("#summary .bad", "the licence file is missing").await;
    browser.review("instance-failed").await;

    let page = sso.url("/portal/instances/sutler/sessions");
    browser.open(&page).await;
    browser.click("New binding").await;
    browser.fill("Name", "checkout").await;
    browser.click("Create binding").await;
    browser.click("Reveal credentials").await;
    let uri = browser.see_in(".credentials code", "redis://").await;
    browser.open(&page).await;
    browser.review("instance").await;
    // Redis forgets its users when it restarts.
    sso.broker.restart().await;
    let broker = &sso.broker;
    eventually("the binding works again", || ping(&uri)).await;
    browser.click("Drift").await;
    browser.see_in("tbody", "was changed or removed").await;
    browser.see_in("[data-label=Repairs]", "2").await;
    browser.review("drift").await;

    // A preview is applied only to the state that it was made of.
    browser.open(&format!("{page}/change")).await;
    browser.click("large").await;
    browser.see_in("[aria-current=true]", "large").await;
    browser.fill("Databases", "8").await;
    browser.click("Preview change").await;
    browser.see("From plan medium to large ($48 per month").await;
    browser.review("preview").await;
    broker.cli(["update", "sessions", "-c", r#"{"labels": []}"#]).await.ok();
    browser.click("Apply change").await;
    browser.see("This preview is out of date").await;

    broker.edit_catalog("catalog.yaml", &CATALOG.replace("{{eq 1 1}}", "{{eq 1 2}}")).await;
    browser.click("Fleet").await;
    browser.see("outdated").await;
    browser.review("fleet").await;
    browser.click("1 failed").await;
    assert!(!browser.see("mailer").await.contains("indexer"));
    browser.click("Quotas").await;
    browser.see("1 of 5").await;
    browser.review("quotas").await;

    // The pages follow by themselves: nothing reloads them.
    browser.click("Rollouts").await;
    browser.see("No rollouts").await;
    browser.run("window.isSamePage = true").await;
    as_operator(broker, Method::POST, "/services/worker/rollout", json!({})).await.expect(202);
    browser.see("Moving indexer").await;
    assert_eq!(browser.run("return window.isSamePage").await, true);
    browser.review("rollouts").await;
    browser.click("Cancel rollout").await;
    browser.see("cancelled by operator@example.com").await;
    browser.open(&sso.url("/portal/instances/sutler/indexer")).await;
    browser.see_in(".busy", "readyWhen does not hold yet").await;
    browser.review("instance-busy").await;
    browser.click("Instances").await;
    browser.see("1–4 of 4").await;
    let is_clipped = "const it = document.querySelector('.clipped span'); return it.scrollHeight > it.clientHeight";
    browser.review("instances").await;
    browser.run("document.querySelector('.clipped').style.width = '8rem'").await;
    assert_eq!(browser.run(is_clipped).await, true);
    browser.run("document.querySelector('.clipped summary').click()").await;
    assert_eq!(browser.run(is_clipped).await, false);
    browser.open(&sso.url("/portal/audit?instance=sessions")).await;
    assert!(!browser.see("read credentials").await.contains("mailer"));
    browser.open(&sso.url("/portal/audit")).await;
    browser.review("audit").await;

    let parameters = json!({"parent_reference": "sessions"});
    for number in 0..55 {
        let order = json!({"service": "keyspace", "plan": "shared", "id": format!("space-{number:02}"), "team": "payments", "parameters": parameters});
        as_operator(broker, Method::POST, "/instances", order).await.expect(202);
    }
    browser.open(&sso.url("/portal/instances?search=SPACE-")).await;
    assert!(!browser.see("1–50 of 55").await.contains("space-04"));
    browser.click("Next page").await;
    assert!(!browser.see("space-04").await.contains("sessions"));
    browser.see("51–55 of 55").await;
    browser.click("Previous page").await;
    browser.see("1–50 of 55").await;
    browser.open(&sso.url("/portal/instances/sutler/sessions")).await;
    browser.click("All children").await;
    assert!(browser.see("1–50 of 55").await.contains("children of sessions"));
    browser.open(&sso.url("/portal/audit")).await;
    assert!(!browser.see("Next page").await.contains("log in"));
    while let Some(next) = browser.run("return document.querySelector('[rel=next]')?.href").await.as_str() {
        browser.open(next).await;
    }
    browser.see("log in").await;
    while let Some(previous) = browser.run("return document.querySelector('[rel=prev]')?.href").await.as_str() {
        browser.open(previous).await;
    }
    assert!(browser.see_in(".pager", "").await.starts_with("1–"));
}
