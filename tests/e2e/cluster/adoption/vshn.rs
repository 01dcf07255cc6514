//! Many at once, from composites. The test plays Crossplane and VSHN's broker.

use serde_json::{Value, json};
use sutler_tests::{
    Broker, Store,
    cluster::{self, Namespace, kubectl, open_crd},
    wait::eventually,
};

const SERVERS: usize = 20;

const CATALOG: &str = r#"
{apiVersion: sutler.dev/v1, kind: Service, metadata: {name: server},
 spec: {id: server-id, description: A server, composition: server, plans: [{name: small, id: server-small, description: Small}]}}
---
{apiVersion: sutler.dev/v1, kind: Composition, metadata: {name: server}, spec: {
  resources: {release: {object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: HOME}}}},
  outputs: {host: "{{resources.release.object.metadata.name}}"}}}
---
{apiVersion: sutler.dev/v1, kind: Service, metadata: {name: database}, spec: {id: database-id, description: A database,
  composition: database, parent: {service: server}, plans: [{name: default, id: database-default, description: Any}]}}
---
{apiVersion: sutler.dev/v1, kind: Composition, metadata: {name: database}, spec: {binding: {
  resources: {password: {password: {}}},
  credentials: {host: "{{parent.outputs.host}}", username: "{{binding.slug}}", password: "{{binding.resources.password.value}}"}}}}
"#;

const ADDITIONS: &str = r#"
organization: org
space: space
---
service: database-id
binding:
  resources: {password: {secretRef: {namespace: HOME, name: "{{binding}}-password", key: password}}}
---
{id: server-3, name: orders}
"#;

fn object(api_version: &str, kind: &str, name: &str, labels: Value, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": spec})
}

#[tokio::test]
async fn the_composites_of_vshns_broker_are_adopted_in_bulk_and_a_second_run_finishes_the_first() {
    let home = Namespace::new().await;
    let broker = Broker::on(Store::Sqlite).with_cluster().file("catalog.yaml", &CATALOG.replace("HOME", &home));
    let broker = broker.side_file("additions.yaml", &ADDITIONS.replace("HOME", &home)).start().await;
    let create = async |items: Vec<Value>| {
        let path = broker.dir().join("objects.json");
        std::fs::write(&path, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).unwrap();
        kubectl(["create", "-n", &home, "--validate=false", "-f", path.to_str().unwrap()]).await
    };
    let kinds = [
        ("CompositeMariaDBInstance", json!({"service.syn.tools/id": "server-id"})),
        ("CompositeMariaDBDatabaseInstance", json!({"service.syn.tools/id": "database-id"})),
        ("CompositeMariaDBUserInstance", json!({})),
    ];
    let mut crds = vec![
        open_crd("apiextensions.crossplane.io", "v1", "CompositeResourceDefinition"),
        open_crd("helm.crossplane.io", "v1beta1", "Release"),
    ];
    crds.extend(kinds.iter().map(|(kind, _)| open_crd("syn.tools", "v1alpha1", kind)));
    let names: Vec<_> = crds.iter().map(|crd| format!("crd/{}", crd["metadata"]["name"].as_str().unwrap())).collect();
    let on_crds = |verb: &str, flag: &str| kubectl([&[verb.to_owned(), flag.to_owned()], &names[..]].concat());
    on_crds("delete", "--ignore-not-found").await;
    create(crds).await;
    on_crds("wait", "--for=condition=Established").await;

    let definition = |(kind, labels): &(&str, Value)| {
        let names = json!({"kind": kind, "plural": format!("{}s", kind.to_lowercase())});
        let spec =
            json!({"group": "syn.tools", "names": names, "versions": [{"name": "v1alpha1", "referenceable": true}]});
        object(
            "apiextensions.crossplane.io/v1",
            "CompositeResourceDefinition",
            &kind.to_lowercase(),
            labels.clone(),
            spec,
        )
    };
    let map = |id: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("{id}-real")}});
    let mut objects: Vec<_> = kinds.iter().map(definition).collect();
    for id in (0..SERVERS).map(|number| format!("server-{number}")) {
        let name = format!("{id}-x7k2p");
        let mut release =
            object("helm.crossplane.io/v1beta1", "Release", &name, json!({"crossplane.io/composite": id}), json!({}));
        release["metadata"]["annotations"] = json!({"crossplane.io/external-name": format!("{id}-real")});
        let reference = json!({"apiVersion": release["apiVersion"], "kind": "Release", "name": name});
        let spec = json!({"compositionRef": {"name": "server-small"}, "resourceRefs": [reference]});
        objects.extend([release, object("syn.tools/v1alpha1", kinds[0].0, &id, json!({}), spec)]);
        objects.extend((id != "server-7").then(|| map(&id)));
    }
    let of_database =
        json!({"compositionRef": {"name": "database-default"}, "parameters": {"parent_reference": "server-3"}});
    objects.push(object("syn.tools/v1alpha1", kinds[1].0, "a-database", json!({}), of_database));
    objects.push(object(
        "syn.tools/v1alpha1",
        kinds[2].0,
        "a-user",
        json!({"service.syn.tools/instance": "a-database"}),
        json!({}),
    ));
    objects.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a-user-password"}, "stringData": {"password": "kept-password"}}));
    create(objects).await;

    let kubeconfig = cluster::kubeconfig();
    let kubeconfig = kubeconfig.to_str().unwrap();
    let run = async |flags: &[&str]| {
        broker.cli([&["adopt", "--vshn", "additions.yaml", "--kubeconfig", kubeconfig], flags].concat()).await
    };
    let tally = async |flags: &[&str], outcomes: [&str; 3]| {
        let ran = run(&[flags, &["-o=json"]].concat()).await;
        (
            ran.code,
            outcomes.map(|outcome| ran.json().as_array().unwrap().iter().filter(|it| it["outcome"] == outcome).count()),
        )
    };
    assert!(run(&["--print", "--only=a-database"]).await.ok().contains("name: a-user-password"));
    assert_eq!(tally(&[], ["canBeAdopted", "afterItsParent", "failed"]).await, (Some(1), [SERVERS - 1, 1, 1]));
    assert_eq!(tally(&["--yes"], ["adopted", "alreadyAdopted", "failed"]).await, (Some(1), [SERVERS, 0, 1]));
    create(vec![map("server-7")]).await;
    assert_eq!(tally(&["--yes"], ["adopted", "alreadyAdopted", "failed"]).await, (Some(0), [1, SERVERS, 0]));

    let database = broker.osb().instance("a-database", "database-id", "database-default");
    let credentials = json!({"host": "server-3-real", "username": "a-user", "password": "kept-password"});
    assert_eq!(database.fetch_binding("a-user").await.expect(200).body["credentials"], credentials);
    assert!(broker.cli(["explain", "orders"]).await.ok().contains("server-3"));
    let another = broker.osb().instance("another", "database-id", "database-default");
    eventually("its owner can use it", || async {
        another.provision(json!({"parent_reference": "server-3"})).await.is_success
    })
    .await;
    on_crds("delete", "--wait=false").await;
}
