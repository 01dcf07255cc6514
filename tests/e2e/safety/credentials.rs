//! Credentials that were handed out change only on request, and a shared secret is never said to be revoked.

use super::{cache::*, portal::Portal, *};

fn sized(may_change: &[&str]) -> String {
    let plans = json!([
        {"name": "small", "description": "Small", "values": {"connections": 10}, "updatesTo": ["large"]},
        {"name": "large", "description": "Large", "values": {"connections": 50}},
    ]);
    let binding = json!({
        "resources": {"password": {"password": {}}},
        "credentials": {"password": "{{binding.resources.password.value}}", "connections": "{{plan.connections}}"},
        "mayChange": may_change,
    });
    service("sized", json!({"plans": plans}), json!({"resources": {"admin": {"password": {}}}, "binding": binding}))
}

#[tokio::test]
async fn may_change_lets_a_tenant_change_plan() {
    let broker = serving(&sized(&[])).start().await;
    let instance = order(&broker, "sized", "it", json!({})).await;
    let mut credentials = instance.bind("app", json!({})).await.credentials();
    assert_has(&instance.update(json!({"plan_id": "large"})).await.refused(422), &["connections"]);

    broker.edit_catalog(CATALOG, &sized(&["connections"])).await;
    assert_has(&error_of(&broker, "rollout sized").await, &["`mayChange` gains connections"]);
    run(&broker, "rollout sized --allow credentials").await.ok();
    instance.update(json!({"plan_id": "large"})).await.succeeded();
    credentials["connections"] = 50.into();
    eventually("the binding follows", || async { credentials_of(&instance, "app").await == credentials }).await;
}

#[tokio::test]
async fn a_shared_secret_is_said_to_stay_valid() {
    let cache = Cache::new();
    cache.let_start("shared", 1);
    let broker = serving(&(cache.catalog(1) + &sized(&[]))).start().await;
    let portal = Portal::log_in(&broker).await;
    for (service, id, is_shared) in [("cache", "shared", true), ("sized", "own", false)] {
        run(&broker, &format!("create {service} small --id {id}")).await.ok();
        let old = run(&broker, &format!("bind {id} old -o json")).await.json();
        for path in ["bind", "bindings/old", "bindings/old/revoke"] {
            let page = portal.page(&format!("/instances/sutler/{id}/{path}")).await;
            assert_eq!(page.contains("in uri. It stays valid"), is_shared, "{page}");
            assert!(!is_shared || !(page.contains("Revoke") || page.contains("Rotate")), "{page}");
        }
        for line in [format!("bind {id} new --rotate old"), format!("unbind {id} old")] {
            let ran = run(&broker, &line).await;
            assert_eq!((ran.code, ran.stderr.contains("in uri. It stays valid")), (Some(0), is_shared), "{ran:?}");
        }
        if is_shared {
            write(&old["credentials"], "still works").await;
        }
    }
}

#[tokio::test]
async fn a_password_that_is_yet_to_be_generated_is_a_change_of_credentials() {
    let catalog = |name: &str| {
        let binding = json!({
            "resources": {"old": {"password": {}}, name: {"password": {}}},
            "credentials": {"uri": format!("db://app:{{{{binding.resources.{name}.value}}}}@host")},
        });
        service("db", json!({}), json!({"resources": {"key": {"password": {}}}, "binding": binding}))
    };
    let broker = serving(&catalog("old")).start().await;
    let instance = order(&broker, "db", "it", json!({})).await;
    let before = instance.bind("app", json!({})).await.credentials();
    broker.edit_catalog(CATALOG, &catalog("new")).await;
    assert_has(&error_of(&broker, "rollout db").await, &["would change (uri)", "--allow credentials"]);
    assert_eq!(credentials_of(&instance, "app").await, before);
}

#[tokio::test]
async fn credentials_follow_a_secret_whose_new_value_is_part_of_the_old() {
    let binding = json!({"credentials": {"host": "{{secrets.server.host}}"}});
    let catalog = service("db", json!({}), json!({"resources": {"key": {"password": {}}}, "binding": binding}))
        + &document("Environment", "default", &json!({"secrets": {"server": {"env": {"host": "DB_HOST"}}}}));
    let mut broker = serving(&catalog).env("DB_HOST", "db.example.old").start().await;
    let instance = order(&broker, "db", "it", json!({})).await;
    instance.bind("app", json!({})).await.succeeded();
    broker.settings.variables.insert("DB_HOST".into(), "db.example".into());
    broker.restart().await;
    let rotated = json!({"host": "db.example"});
    eventually("the binding follows", || async { credentials_of(&instance, "app").await == rotated }).await;
}

#[tokio::test]
async fn credentials_follow_a_reissued_certificate_but_not_another_one() {
    let catalog = |name: &str| {
        let certificate = json!({"certificate": {"names": ["{{params.host}}"]}, "disposable": true});
        let read = |field: &str| format!("{{{{resources.{name}.{field}}}}}");
        let binding = json!({"credentials": {"ca": read("ca"), "cert": read("cert")}});
        let parameters = json!({"parameters": {"properties": {"host": {"type": "string", "default": "a.example"}}}});
        service("tls", parameters, json!({"resources": {name: certificate}, "binding": binding}))
    };
    let broker = serving(&catalog("first")).start().await;
    let instance = order(&broker, "tls", "it", json!({})).await;
    let before = instance.bind("app", json!({})).await.credentials();
    instance.update(json!({"parameters": {"host": "b.example"}})).await.succeeded();
    eventually("the binding follows", || async { credentials_of(&instance, "app").await != before }).await;

    broker.edit_catalog(CATALOG, &catalog("second")).await;
    assert_has(&error_of(&broker, "rollout tls").await, &["--allow credentials"]);
    assert_eq!(credentials_of(&instance, "app").await["ca"], before["ca"]);
}

#[tokio::test]
async fn a_username_that_is_made_with_a_password_reaches_only_new_bindings() {
    let catalog = |password: Value| {
        let credentials = json!({"uri": "redis://{{default binding.resources.login.username ''}}:x@host"});
        let binding = json!({"resources": {"login": {"password": password}}, "credentials": credentials});
        service("cache", json!({}), json!({"resources": {"admin": {"password": {}}}, "binding": binding}))
    };
    let before = catalog(json!({})).replace("{{default binding.resources.login.username ''}}", "");
    let broker = serving(&before).start().await;
    let instance = order(&broker, "cache", "it", json!({})).await;
    instance.bind("old", json!({})).await.succeeded();
    broker.edit_catalog(CATALOG, &catalog(json!({"username": "default"}))).await;
    run(&broker, "rollout cache").await.ok();
    assert_eq!(instance.bind("new", json!({})).await.credentials()["uri"], "redis://default:x@host");
    assert_eq!(credentials_of(&instance, "old").await["uri"], "redis://:x@host");
    assert!(!run(&broker, "bindings it").await.ok().contains("degraded"));
}

mod cluster {
    use sutler_tests::cluster::{Namespace, kubectl};

    use super::*;

    fn config_map(namespace: &str, name: &str, data: Value) -> Value {
        let metadata = json!({"name": name, "namespace": namespace});
        json!({"object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}})
    }

    async fn until_binding_is(broker: &Broker, instance: &str, standing: &str) {
        eventually(&format!("the binding is {standing}"), || async {
            run(broker, &format!("bindings {instance} -o json")).await.json()[0]["standing"] == standing
        })
        .await;
    }

    #[tokio::test]
    async fn a_binding_that_is_degraded_already_neither_blocks_an_update_nor_hides_a_change() {
        let namespace = Namespace::new().await;
        kubectl(["create", "configmap", "seen", "-n", &namespace, "--from-literal=url=https://a.example"]).await;
        let patch = async |data: Value| {
            kubectl(["patch", "configmap", "seen", "-n", &namespace, "-p", &json!({"data": data}).to_string()]).await
        };
        patch(json!({"ca": "text"})).await;
        let texts = ["host", "note"].map(|name| (name, json!({"default": "one"})));
        let fields = json!({"requires": ["route_forwarding"], "parameters": {"properties": Value::from_iter(texts)}});
        let mut composition = json!({
            "resources": {
                "own": config_map(&namespace, "own", json!({"host": "{{params.host}}", "first": "{{params.note}}"})),
                "seen": config_map(&namespace, "seen", json!({})),
                "key": {"password": {"onRotate": "nothing"}},
            },
            "binding": {
                "routeServiceUrl": "{{resources.seen.object.data.url}}",
                "credentials": {
                    "ca": "{{resources.seen.object.data.ca}}",
                    "host": "{{resources.own.object.data.host}}",
                    "first": "{{resources.own.object.data.first}}",
                    "key": "{{resources.key.value}}",
                },
            },
            "actions": {"nothing": {"description": "Nothing", "run": {"command": ["true"]}}},
        });
        composition["resources"]["own"]["ignoreChanges"] = json!(["/data/first"]);
        composition["resources"]["seen"]["observe"] = true.into();
        let broker = serving(&service("app", fields, composition)).with_cluster().start().await;
        run(&broker, "create app small it").await.ok();
        run(&broker, "bind it first").await.ok();
        let troubles = [(json!({"url": "http://a.example"}), false), (json!({"ca": null}), true)];
        for (number, (trouble, refuses_rotation)) in troubles.into_iter().enumerate() {
            patch(trouble).await;
            until_binding_is(&broker, "it", "degraded").await;
            run(&broker, &format!(r#"update it -c {{"note":"{number}"}}"#)).await.ok();
            let refusal = error_of(&broker, r#"update it -c {"host":"two"}"#).await;
            assert!(refusal.contains("would change (host)"), "{refusal}");
            if refuses_rotation {
                assert_has(&error_of(&broker, "rotate it key").await, &["credentials"]);
            }
            patch(json!({"url": "https://a.example", "ca": "text"})).await;
            until_binding_is(&broker, "it", "ready").await;
        }
    }

    #[tokio::test]
    async fn an_update_does_not_succeed_without_what_a_child_or_a_bindings_resource_reads() {
        let namespace = Namespace::new().await;
        let all = "{{ternary (eq params.drop 'child') (dict own='a') (dict own='a' child='b')}}";
        let data = json!({"{{ternary (eq params.drop 'own') 'other' 'own'}}": "{{instance.slug}}"});
        let parent = json!({
            "resources": {"all": config_map(&namespace, "all", all.into()), "own": config_map(&namespace, "own", data)},
            "outputs": {"data": "{{resources.all.object.data}}"},
            "binding": {
                "resources": {"copy": config_map(&namespace, "copy", json!({"a": "{{resources.own.object.data.own}}"}))},
                "credentials": {"a": "b"},
            },
        });
        let child = json!({"binding": {"credentials": {"key": "{{parent.outputs.data.child}}"}}});
        let catalog = service("app", json!({"parameters": {"properties": {"drop": {"default": ""}}}}), parent)
            + &service("child", json!({"parent": {"service": "app"}}), child);
        let broker = serving(&catalog).with_cluster().start().await;
        run(&broker, "create app small it").await.ok();
        run(&broker, r#"create child small kid -c {"parent_reference":"it"}"#).await.ok();
        run(&broker, "bind it first").await.ok();
        run(&broker, "bind kid first").await.ok();

        let refusal = error_of(&broker, r#"update it -c {"drop":"child"}"#).await;
        assert!(refusal.contains("a child, of service child, cannot be evaluated"), "{refusal}");
        run(&broker, r#"update it -c {"drop":"own"} --no-wait"#).await.ok();
        eventually("the update says what it waits for", || async {
            let text = run(&broker, "explain it").await.stdout;
            if text.contains("binding/copy: ") { Ok(()) } else { Err(text) }
        })
        .await;
        run(&broker, "abort it").await.ok();
        until_binding_is(&broker, "it", "ready").await;
        until_binding_is(&broker, "kid", "ready").await;
    }
}
