//! What a team's member does.

use serde_json::{Value, json};
use sutler_tests::broker::Ran;

use super::*;

async fn revealed_uri(browser: &Browser) -> String {
    browser.click("Reveal credentials").await;
    let shown = browser.see("redis://").await;
    shown.split_whitespace().find(|word| word.starts_with("redis://")).unwrap().to_owned()
}

#[tokio::test]
async fn a_redis_is_ordered_watched_bound_used_changed_and_deleted() {
    let local = Broker::on(Store::Sqlite).catalog("examples/local").flag("--allow-processes");
    let (sso, browser) = tokio::join!(SsoBroker::start(local), Browser::start(true));
    browser.open(&sso.url("/")).await;
    browser.review("sign-in").await;
    sso.log_in(&browser, "developer payments").await;
    browser.click("Instances").await;
    browser.see("No instances yet").await;
    browser.review("instances-empty").await;

    // The keyboard is enough.
    browser.tab_to("Browse the marketplace").await;
    browser.see("Pick a service").await;
    browser.tab_to("redis").await;
    browser.see("512 MiB").await;
    browser.tab_to("Order small").await;
    browser.see_in("#summary .badge", "Ready").await;
    browser.see_in(".graph", "").await;
    let nodes =
        "return [...document.querySelectorAll('.node[data-state=ready] .name')].map(it => it.textContent).sort()";
    let (page, name) = (browser.url().await, browser.see_in("h1", "redis-").await);
    assert_eq!(browser.run(nodes).await, json!(["admin", "listener", name, "server"]));

    browser.click("New binding").await;
    browser.click("Create binding").await;
    let uri = revealed_uri(&browser).await;
    browser.review("credentials").await;
    let address = uri.as_str();
    connect_redis(address).await.unwrap().set("greeting", "hello").await.unwrap();
    let clipboard = json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]});
    browser.devtools("Browser.grantPermissions", clipboard).await;
    browser.click("Copy uri").await;
    browser.see_in("#announcer", "Copied").await;
    assert_eq!(browser.run("return navigator.clipboard.readText()").await, uri);
    browser.click("Download .env").await;
    let file =
        eventually("it is saved", || tokio::fs::read_to_string(browser.downloads.path().join("redis.env"))).await;
    assert!(file.contains(&format!("REDIS_URI='{uri}'\n")), "{file}");

    browser.open(&page).await;
    browser.click("Change").await;
    browser.click("large").await;
    browser.see_in("[aria-current=true]", "large").await;
    browser.choose("Eviction", "allkeys-lru").await;
    browser.click("Preview change").await;
    let preview = browser.see("From plan small to large").await;
    assert!(preview.contains("default (noeviction)") && preview.contains("allkeys-lru"), "{preview}");
    assert!(preview.contains("/files/redis.conf") && preview.contains("512mb"), "{preview}");
    let setting = async |name: &str| {
        let mut connection = connect_redis(address).await.unwrap();
        let info: redis::InfoDict = redis::cmd("INFO").arg("memory").query_async(&mut connection).await.unwrap();
        info.get::<String>(name).unwrap()
    };
    assert_eq!(setting("maxmemory").await, (64 << 20).to_string());
    browser.click("Apply change").await;
    browser.see_in("#timeline", "update succeeded").await;
    assert_eq!(setting("maxmemory").await, (512 << 20).to_string());
    assert_eq!(setting("maxmemory_policy").await, "allkeys-lru");
    let kept = connect_redis(address).await.unwrap().get("greeting").await.unwrap();
    assert_eq!(kept.as_deref(), Some("hello"));

    browser.click("Delete").await;
    browser.fill("Type", "redis").await;
    browser.click("Delete instance").await;
    browser.see("That is not this instance's name").await;
    browser.review("delete").await;
    ping(&uri).await.unwrap();
    browser.fill("Type", &name).await;
    browser.click("Delete instance").await;
    browser.see("The instance is deleted").await;
    assert!(ping(&uri).await.is_err());
    browser.click("Recently deleted").await;
    browser.review("deleted-list").await;
    browser.click(&name).await;
    browser.see("Its data is kept until").await;
    browser.review("deleted").await;
    browser.click("Undelete").await;
    browser.see_in("#summary", "Ready").await;
    assert!(ping(&uri).await.is_err());
    assert!(!sso.broker.log().contains(uri.split([':', '@']).nth(2).unwrap()));
}

#[tokio::test]
async fn forms_work_without_javascript_and_markup_stays_text() {
    let (sso, browser) = tokio::join!(SsoBroker::start(own_catalog()), Browser::start(false));
    browser.open(&sso.url("/portal/services/keyspace/order?plan=shared")).await;
    sso.log_in(&browser, "developer payments search").await;
    browser.see("It needs a cache instance").await;
    browser.click("Marketplace").await;
    browser.see(r#"<i class="injected">A corner of a cache</i> & "nothing" else"#).await;
    browser.review("marketplace").await;
    browser.fill("Search services", MARKUP).await;
    browser.click("Search").await;
    browser.see(&format!("No service matches “{MARKUP}”")).await;
    browser.review("marketplace-empty").await;
    browser.open(&sso.url("/portal?search=KEY-value+redis")).await;
    assert!(!browser.see("Cache").await.contains("Worker"));
    browser.click("Cache").await;
    browser.see("$9.50 per month").await;
    browser.review("plans").await;

    browser.choose("Team", "search").await;
    browser.click("Customize small").await;
    browser.fill("Name", MARKUP).await;
    browser.fill("Databases", "99").await;
    browser.fill("Alerts › email", "nobody").await;
    browser.fill("Alerts › token", "a-secret-token").await;
    browser.click("Add to Labels").await;
    browser.fill("Labels 1", r#""><i class=injected>"#).await;
    browser.click("Order").await;
    browser.see_in("[name='param:databases'] + .error", "16").await;
    browser.see_in("[name='param:alerts.email'] + .error", "email").await;
    assert_eq!(browser.run("return document.body.innerHTML.includes('a-secret-token')").await, false);
    browser.see("What you typed is kept").await;
    browser.review("order").await;
    browser.fill("Databases", "8").await;
    browser.fill("Alerts › email", "").await;
    browser.click("Order").await;
    browser.see_in("#summary .badge", "Ready").await;
    browser.see("cache · small · search").await;
    browser.see("databases: 8").await;
    assert_eq!(browser.see_in("h1", "").await, MARKUP);
    let page = browser.url().await;

    browser.click("New binding").await;
    browser.review("bind").await;
    browser.fill("Name", "a/b %2F?").await;
    browser.click("Create binding").await;
    let old = revealed_uri(&browser).await;
    browser.click("Rotate").await;
    browser.see("takes over from a/b %2F?").await;
    browser.see_in("#binding .badge", "Ready").await;
    browser.review("binding").await;
    let rotated = browser.url().await;
    let new = revealed_uri(&browser).await;
    ping(&old).await.unwrap();
    browser.open(&rotated).await;
    browser.click("revoke a/b").await;
    browser.review("revoke").await;
    browser.click("Revoke binding").await;
    eventually("the old login is refused", || async { ping(&old).await.is_err() }).await;
    ping(&new).await.unwrap();

    browser.open(&format!("{page}/change")).await;
    browser.review("change").await;
    browser.choose("Replica", "false").await;
    browser.click("Preview change").await;
    assert!(!browser.see("replica-password would be deleted").await.contains("Apply change"));
    browser.review("preview-refused").await;

    browser.open(&sso.url("/portal/services/keyspace")).await;
    assert!(!browser.see("Runs in a cache instance").await.contains("Documentation"));
    browser.click("Set up shared").await;
    browser.see("It needs a cache instance").await;
    browser.click("Choose another").await;
    browser.choose("Team", "search").await;
    browser.click("Set up shared").await;
    browser.choose("Parent cache", "<i").await;
    browser.click("Order").await;
    browser.see_in("#facts", MARKUP).await;

    browser.open(&sso.url("/portal/services/cache")).await;
    browser.choose("Team", "search").await;
    browser.click("Order small").await;
    browser.see_in("[role=alert]", "quota of 1 instances of cache").await;
}

#[tokio::test]
async fn a_second_team_gets_nothing_of_the_first_by_page_or_api() {
    let (sso, browser) = tokio::join!(SsoBroker::start(own_catalog()), Browser::start(true));
    let broker = &sso.broker;
    broker.cli(["create", "cache", "small", "ledger", "--team", "payments"]).await.ok();
    let id = as_operator(broker, Method::GET, "/instances/ledger", json!({})).await.body["id"].take();
    let id = id.as_str().unwrap();
    as_operator(broker, Method::POST, &format!("/instances/{id}/bindings"), json!({"id": "app"})).await.expect(202);
    browser.open(&sso.url("/portal/instances")).await;
    sso.log_in(&browser, "stranger search").await;
    browser.see("No instances yet").await;
    let session = Session::of(&browser).await;

    let page = sso.url(&format!("/portal/instances/sutler/{id}"));
    for path in ["", "/change", "/delete", "/bind", "/bindings/app", "/bindings/app/revoke"] {
        assert!(!session.get(&format!("{page}{path}")).await.expect(404).text.contains("ledger"));
    }
    let of_binding = ["reveal", "download", "rotate", "revoke"].map(|action| format!("bindings/app/{action}"));
    for path in ["change", "apply", "delete", "bind"].into_iter().chain(of_binding.iter().map(String::as_str)) {
        session.post(&format!("{page}/{path}"), &[("name", "ledger"), ("successor", "mine")]).await.expect(404);
    }
    session.post(&format!("{page}/switch"), &[("switch", "pause")]).await.expect(403);
    session
        .post(&sso.url("/portal/services/worker/order"), &[("plan", "steady"), ("team", "payments")])
        .await
        .expect(403);
    for path in ["fleet", "drift", "quotas", "rollouts", "audit"] {
        session.get(&sso.url(&format!("/portal/{path}"))).await.expect(403);
    }
    for path in ["/portal/instances?team=payments", "/portal/services/keyspace/order?plan=shared"] {
        assert!(!session.get(&sso.url(path)).await.expect(200).text.contains(id));
    }
    browser.open(&page).await;
    browser.see("Nothing here").await;
    browser.review("not-found").await;

    let token = sso.token(&browser).await;
    let get = async |path: &str| Reply::of(api(broker, &token, Method::GET, path)).await;
    for path in ["", "/explain", "/bindings", "/bindings/app/credentials"] {
        get(&format!("/instances/{id}{path}")).await.expect(404);
    }
    Reply::of(api(broker, &token, Method::DELETE, &format!("/instances/{id}"))).await.expect(404);
    Reply::of(api(broker, &token, Method::POST, "/login-link")).await.expect(403);
    Reply::of(api(broker, &token[..token.len() - 4], Method::GET, "/instances")).await.expect(401);
    let osb = http().get(sso.url("/v2/catalog")).header("X-Broker-API-Version", "2.17").bearer_auth(&token);
    assert!([401, 403].contains(&Reply::of(osb).await.status));
    let order = ["create", "worker", "steady", MARKUP];
    Ran::of(broker.cli_command().env("SUTLER_TOKEN", &token).args(order)).await.ok();
    let listed = get("/instances").await.body;
    assert_eq!((&listed["total"], &listed["instances"][0]["owner"]["organization"]), (&json!(1), &json!("search")));

    let entities: Vec<Value> = serde_saphyr::from_multiple(&get("/backstage").await.expect(200).text).unwrap();
    let titles: Vec<_> = entities.iter().map(|entity| entity["metadata"]["title"].as_str().unwrap()).collect();
    assert_eq!(titles, ["Cache", "keyspace", "Worker", MARKUP]);
    assert_eq!(
        entities[3]["spec"],
        json!({"type": "worker", "owner": "group:search", "dependsOn": ["component:sutler-worker"]})
    );
    assert!(as_operator(broker, Method::GET, "/backstage", json!({})).await.text.contains("ledger"));
    let untouched = as_operator(broker, Method::GET, "/instances/ledger", json!({})).await.body;
    assert_eq!((&untouched["standing"], &untouched["bindings"]), (&json!("ready"), &json!(1)));
}

#[tokio::test]
async fn a_team_cannot_abort_the_update_that_a_rollout_began() {
    let (sso, browser) = tokio::join!(SsoBroker::start(own_catalog()), Browser::start(true));
    let broker = &sso.broker;
    browser.open(&sso.url("/portal/instances")).await;
    sso.log_in(&browser, "developer search").await;
    browser.see("No instances yet").await;
    let token = sso.token(&browser).await;
    let as_member = async |args: &[&str]| Ran::of(broker.cli_command().env("SUTLER_TOKEN", &token).args(args)).await;
    as_member(&["create", "worker", "steady", "job"]).await.ok();

    broker.edit_catalog("catalog.yaml", &CATALOG.replace("{{eq 1 1}}", "{{eq 1 2}}")).await;
    broker.cli(["rollout", "worker", "--no-wait"]).await.ok();
    eventually("the update has begun", || async { as_member(&["list"]).await.ok().contains("updating") }).await;
    let refused = as_member(&["abort", "job"]).await;
    assert!(refused.stderr.contains("only the operator may abort"), "{refused:?}");
    assert!(broker.cli(["abort", "job"]).await.ok().contains("rolled back"));
}
