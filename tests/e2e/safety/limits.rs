//! One tenant's input neither blocks the broker nor breaks a rule that spans instances.

use futures::future::join_all;
use rand::distr::{Alphanumeric, SampleString};

use super::*;

#[tokio::test]
async fn orders_that_are_too_costly_are_refused_while_the_broker_answers() {
    let list = json!({"type": "array", "default": []});
    let acl = "{{#each params.users}}{{#if (contains params.admins this)}}+{{/if}}{{/each}}";
    let catalog = service(
        "users",
        json!({"parameters": {"properties": {"users": list, "admins": list}}}),
        json!({"resources": {"key": {"password": {}}}, "outputs": {"acl": acl}}),
    );
    let broker = serving(&catalog).start().await;
    let parameters = json!({"users": vec![1; 30_000], "admins": vec![0; 90_000]});
    let instances = ["a", "b", "c", "d"].map(|id| broker.osb().instance(id, "users", "small"));
    let health = async {
        for _ in 0..10_000 {
            let answer = tokio::time::timeout(std::time::Duration::from_secs(10), broker.get("/healthz")).await;
            answer.expect("/healthz answers").expect(200);
        }
    };
    let orders = tokio::select! {
        orders = join_all(instances.iter().map(|it| it.provision(parameters.clone()))) => orders,
        () = health => panic!("the orders were not answered"),
    };
    for order in orders {
        assert_has(&order.refused(400), &["acl"]);
    }
    order(&broker, "users", "modest", json!({"users": [1], "admins": [1]})).await;
}

#[tokio::test]
async fn an_update_that_outgrows_its_record_is_rolled_back() {
    // Equal copies would take no room when compressed.
    let cases = ["params.blob", "(upper params.blob)", "(lower params.blob)"];
    let texts = cases.into_iter().flat_map(|it| [format!("{{{{concat {it}}}}}"), format!("{{{{b64enc {it}}}}}")]);
    let worker = |data| json!({"process": {"command": ["sleep", "600"], "files": {"data": data}}});
    let resources: serde_json::Map<_, _> =
        texts.enumerate().map(|(number, data)| (format!("worker{number}"), worker(data))).collect();
    let parameters = json!({"properties": {"blob": {"type": "string", "default": "x"}}});
    let broker =
        serving(&service("big", json!({"parameters": parameters}), json!({"resources": resources}))).start().await;
    let instance = order(&broker, "big", "it", json!({})).await;

    let blob = Alphanumeric.sample_string(&mut rand::rng(), 250_000);
    let update = instance.update(json!({"parameters": {"blob": blob}})).await;
    assert!(!update.is_success);
    assert_has(update.last.description(), &["its record would be larger than"]);
    until_state(&broker, "it", "ready").await;
    assert_eq!(instance.fetch().await.body["parameters"].get("blob"), None);
    instance.deprovision().await.succeeded();
}

#[tokio::test]
async fn of_simultaneous_orders_of_one_name_in_a_team_one_is_taken() {
    let broker = serving(&service("vault", json!({}), json!({"resources": {"key": {"password": {}}}}))).start().await;
    let create = |team: &str| {
        let request = broker.osb().bare(reqwest::Method::POST, "/api/v1/instances").bearer_auth(ADMIN_TOKEN);
        Reply::of(request.json(&json!({"service": "vault", "plan": "small", "name": "keys", "team": team})))
    };
    let mut statuses: Vec<_> = join_all(["search"; 4].map(create)).await.iter().map(|reply| reply.status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [202, 409, 409, 409]);
    create("payments").await.expect(202);
    assert_eq!(run(&broker, "list --team search -o json").await.json().as_array().unwrap().len(), 1);
}
