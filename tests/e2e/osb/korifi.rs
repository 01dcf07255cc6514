//! A client that behaves as Korifi does: it sends its request again before every poll, and never fetches a binding.

use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use sutler_tests::{
    Store,
    broker::{Builder, Instance},
    wait::eventually,
};

use super::{assert_has, hasty, patient, shapes::checked, vault};

on_both_stores!(lifecycle_answered_at_once, lifecycle_by_polling);

/// One object's controller. Gives the last answer's body, or what the user is told.
async fn reconcile(instance: &Instance, path: &str, request: impl Fn() -> RequestBuilder) -> Result<Value, String> {
    let operation = Mutex::new(None);
    eventually("the controller settles", || async {
        let reply = checked(request()).await;
        match reply.status {
            200 | 201 | 410 => return Some(Ok(reply.body)),
            400 | 409 | 422 => return Some(Err("failed for good".to_owned())),
            202 => {}
            _ => panic!("Korifi would repeat this for ever: {reply:?}"),
        }
        let token = reply.operation().unwrap();
        assert_eq!(operation.lock().get_or_insert(token.to_owned()), token);
        let query = [("service_id", &*instance.service), ("plan_id", &instance.plan), ("operation", token)];
        let polled = checked(instance.osb.request(Method::GET, &format!("{path}/last_operation")).query(&query)).await;
        (polled.body["state"] == "failed").then(|| Err(polled.description().to_owned()))
    })
    .await
}

async fn create(instance: &Instance, parameters: Value) -> Result<Value, String> {
    reconcile(instance, &instance.path(), || instance.provision_request(parameters.clone())).await
}

/// A service key has an empty app.
async fn bind(instance: &Instance, id: &str, app: &str, parameters: Value) -> Result<Value, String> {
    let body = json!({
        "service_id": instance.service, "plan_id": instance.plan, "parameters": parameters,
        "app_guid": app, "bind_resource": {"app_guid": app},
    });
    let path = instance.binding_path(id);
    let request = || instance.osb.request(Method::PUT, &format!("{path}?accepts_incomplete=true")).json(&body);
    reconcile(instance, &path, request).await.map(|mut answer| answer["credentials"].take())
}

async fn lifecycle(settings: Builder) {
    let mut broker = settings.start().await;
    checked(broker.osb().request(Method::GET, "/v2/catalog")).await.expect(200);
    let db = vault(&broker, "db");
    // It binds without waiting for the instance.
    checked(db.provision_request(Value::Null)).await;
    let (created, app, key) = tokio::join!(
        create(&db, Value::Null),
        bind(&db, "app", "app-guid", Value::Null),
        bind(&db, "key", "", Value::Null)
    );
    let (_, app, key) = (created.unwrap(), app.unwrap(), key.unwrap());
    assert_eq!(app["admin"], key["admin"]);
    assert_ne!(app["key"].as_str().unwrap(), key["key"].as_str().unwrap());

    assert!(broker.terminate().await.success());
    broker.restart().await;
    assert_eq!(bind(&db, "key", "", Value::Null).await.unwrap(), key);
    create(&db, Value::Null).await.unwrap();

    assert_has(bind(&db, "bad", "", json!({"length": 4})).await.unwrap_err(), "key: length must be");
    let broken = vault(&broker, "broken");
    assert_has(create(&broken, json!({"spare": 4})).await.unwrap_err(), "spare: length must be");

    for id in ["app", "key", "bad"] {
        reconcile(&db, &db.binding_path(id), || db.unbind_request(id)).await.unwrap();
    }
    for instance in [db, broken] {
        reconcile(&instance, &instance.path(), || instance.deprovision_request()).await.unwrap();
        instance.start_deprovision().await.expect(410);
    }
}

async fn lifecycle_answered_at_once(store: Store) {
    lifecycle(patient(store)).await;
}

async fn lifecycle_by_polling(store: Store) {
    lifecycle(hasty(store)).await;
}
