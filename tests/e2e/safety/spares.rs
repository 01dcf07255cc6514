//! Instances that are kept ready, and handed to orders.

use futures::future::join_all;
use sutler_tests::sql::SqlServer;

use super::*;

/// `mark` is read by its credentials, `size` by its process, and `length` and `region` count only at the start.
fn catalog(spares: u8, version: &str) -> String {
    let parameters = json!({"properties": {
        "mark": {"type": "string", "default": "none"},
        "size": {"type": "string", "default": "600"},
        "length": {"type": "integer", "default": 16},
        "region": {"type": "string", "default": "north", "immutable": true},
    }});
    let plans = json!([{"name": "small", "description": "Small", "spares": spares}]);
    let credentials =
        json!({"is": "{{instance.id}} {{instance.owner.organization}} {{params.mark}}", "slug": "{{instance.slug}}"});
    let resources = json!({
        "key": {"password": {"length": "{{params.length}}"}},
        "main": {"process": {"command": ["sleep", "{{params.size}}"]}},
    });
    let fields = json!({"parameters": parameters, "plans": plans, "keepDeleted": "1h", "version": version});
    service("thing", fields, json!({"resources": resources, "binding": {"credentials": credentials}}))
        + &document("Environment", "default", &json!({"quotas": [{"per": "organization", "limit": 5}]}))
}

/// The slugs, once there are just so many spares, all ready and of this version.
async fn pool(broker: &Broker, count: usize, version: &str) -> Vec<Value> {
    eventually("the pool is as it should be", || async {
        let spares = run(broker, "list --platform sutler-spare -o json").await.json().as_array().unwrap().clone();
        let is_full =
            spares.len() == count && spares.iter().all(|it| it["standing"] == "ready" && it["version"] == version);
        if is_full { Ok(spares.iter().map(|it| it["slug"].clone()).collect()) } else { Err(spares) }
    })
    .await
}

#[tokio::test]
async fn each_spare_goes_to_one_order_as_if_it_were_new_and_the_pool_follows_the_catalog() {
    let broker = serving(&catalog(2, "1.0.0")).start().await;
    let spares = pool(&broker, 2, "1.0.0").await;
    assert_eq!(broker.metric(r#"sutler_spares{plan="small",service="thing",state="ready"}"#).await, 2.0);
    let id = run(&broker, "list -o json").await.json()[0]["id"].take();
    assert_has(&error_of(&broker, &format!("repair {}", id.as_str().unwrap())).await, &["is a spare"]);
    assert!(!run(&broker, "usage --from 1h").await.ok().contains("small"));
    let feed = Reply::of(broker.osb().bare(reqwest::Method::GET, "/api/v1/backstage").bearer_auth(ADMIN_TOKEN)).await;
    assert!(!feed.expect(200).text.contains("spare"));

    let take = async |id: &str| {
        let instance = broker.osb().instance(id, "thing", "small").owned_by("team", "space");
        instance.provision(json!({"mark": "mine"})).await.succeeded();
        let credentials = instance.bind("app", json!({})).await.credentials();
        assert_eq!(credentials["is"], format!("{id} team mine"));
        credentials["slug"].clone()
    };
    let slugs = join_all(["a", "b", "c", "d", "e"].map(&take)).await;
    assert!(spares.iter().all(|spare| slugs.iter().filter(|slug| *slug == spare).count() == 1), "{slugs:?}");
    for id in ["a", "b", "c", "d", "e"] {
        let told = run(&broker, &format!("explain {id}")).await.ok() + &run(&broker, &format!("audit {id}")).await.ok();
        assert!(!told.contains("spare"), "{told}");
    }
    let refilled = pool(&broker, 2, "1.0.0").await;
    let over_quota = broker.osb().instance("f", "thing", "small").owned_by("team", "space");
    assert!(!over_quota.provision(json!({})).await.is_success);
    assert_eq!(pool(&broker, 2, "1.0.0").await, refilled);

    broker.edit_catalog(CATALOG, &catalog(1, "1.1.0")).await;
    assert!(!refilled.contains(&pool(&broker, 1, "1.1.0").await[0]));
    broker.edit_catalog(CATALOG, &catalog(0, "1.1.0")).await;
    pool(&broker, 0, "").await;
    assert_has(&run(&broker, "list --deleted").await.ok(), &["No instances"]);
}

#[tokio::test]
async fn an_order_that_a_spare_would_serve_slowly_or_wrongly_is_built_anew() {
    let broker = serving(&catalog(1, "1.0.0")).start().await;
    let spares = pool(&broker, 1, "1.0.0").await;
    for (name, value) in [("size", json!("700")), ("length", json!(20)), ("region", json!("south"))] {
        order(&broker, "thing", name, json!({name: value})).await;
        assert_ne!(view(&broker, name).await["slug"], spares[0], "{name}");
    }
    order(&broker, "thing", "same", json!({"length": 16, "keep_deleted": "1m"})).await;
    assert_eq!(view(&broker, "same").await["slug"], spares[0]);
}

#[tokio::test]
async fn a_copy_of_the_state_has_no_spare_that_may_be_a_tenants_by_now() {
    let broker = serving(&catalog(1, "1.0.0")).start().await;
    let spares = pool(&broker, 1, "1.0.0").await;
    let (other, file) = (serving(&catalog(0, "1.0.0")).start().await, broker.dir().join("copy"));
    for (broker, command) in [(&broker, "export"), (&other, "import")] {
        Ran::of(broker.cli_command().env("SUTLER_PASSPHRASE", "a long passphrase").arg(command).arg(&file)).await.ok();
    }
    assert_has(&run(&other, "list").await.ok(), &["No instances"]);
    assert_eq!(pool(&broker, 1, "1.0.0").await, spares);
}

#[tokio::test]
async fn a_spare_that_has_lost_its_data_is_made_anew_for_its_order() {
    let sql = SqlServer::postgres().await;
    let (plans, parameters) = (json!([{"name": "small", "description": "Small", "spares": 1}]), json!({"mark": {}}));
    let fields = json!({"plans": plans, "parameters": {"properties": parameters}, "version": "1.0.0"});
    let database = json!({"postgres": {"server": sql.spec(), "database": {"name": "{{instance.slug}}"}}});
    let broker = serving(&service("db", fields, json!({"resources": {"database": database}}))).start().await;
    let slug = pool(&broker, 1, "1.0.0").await.remove(0);
    let (mut superuser, lose) = (sql.superuser("postgres").await, format!("DROP DATABASE {slug} WITH (FORCE)"));
    superuser.run(&lose).await;
    let instance = order(&broker, "db", "mine", json!({})).await;
    assert_eq!(view(&broker, "mine").await["slug"], slug);

    // From now on it is the tenant's data.
    superuser.run(&lose).await;
    assert_has(instance.update(json!({"parameters": {"mark": 1}})).await.last.description(), &["has vanished"]);
}

#[tokio::test]
async fn a_failed_order_that_took_a_spare_is_retried_like_any_other() {
    let catalog = |name: &str, command: Value| {
        let fields = json!({
            "parameters": {"properties": {"extra": {"type": "boolean", "default": false}}},
            "plans": [{"name": "small", "description": "Small", "spares": 1}],
            "version": "1.0.0",
        });
        let extra = json!({"when": "{{params.extra}}", "process": {"command": command}});
        service(
            "thing",
            fields,
            json!({"resources": {name: {"process": {"command": ["sleep", "600"]}}, "extra": extra}}),
        )
    };
    let broker = serving(&catalog("main", json!(["false"]))).start().await;
    let spares = pool(&broker, 1, "1.0.0").await;
    assert!(!broker.osb().instance("mine", "thing", "small").provision(json!({"extra": true})).await.is_success);
    assert_eq!(view(&broker, "mine").await["slug"], spares[0]);
    broker.edit_catalog(CATALOG, &catalog("another", json!(["sleep", "600"]))).await;
    run(&broker, "retry mine").await.ok();
    assert_eq!(view(&broker, "mine").await["standing"], "ready");
}
