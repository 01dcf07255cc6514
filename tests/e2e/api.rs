//! The REST API and its command line, on a catalog that needs no cluster.

mod bounds;

use reqwest::Method;
use serde_json::{Value, json};
use sutler_tests::broker::{ADMIN_TOKEN, Broker, Ran, Reply, Store, escape};

const PREVIEW_TOKEN: &str = "preview-token-for-tests-0123456789";

const CATALOG: &str = r#"
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  quotas: [{per: team, organization: thrifty, limit: 1}]
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: vault}
spec:
  description: A password
  composition: vault
  parameters:
    properties:
      spare: {type: boolean, default: false, description: Keep a second one}
      note: {type: string, writeOnly: true}
  plans: [{name: only, description: The only one}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: vault}
spec:
  resources:
    key: {password: {length: 24}}
    spare: {when: "{{params.spare}}", after: [key], password: {length: 24}}
  binding:
    credentials: {key: "{{resources.key.value}}"}
"#;

async fn start() -> Broker {
    Broker::on(Store::Sqlite).file("vault.yaml", CATALOG).env("SUTLER_PREVIEW_TOKEN", PREVIEW_TOKEN).start().await
}

async fn call(broker: &Broker, token: &str, method: Method, path: &str, body: Value) -> Reply {
    let request = broker.osb().bare(method, &format!("/api/v1{path}")).bearer_auth(token);
    Reply::of(if body.is_null() { request } else { request.json(&body) }).await
}

async fn run(broker: &Broker, line: &str) -> Ran {
    broker.cli(line.split(' ')).await
}

#[tokio::test]
async fn a_streamed_answer_has_no_chunks_for_a_proxy_that_speaks_http_1_0() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let broker = start().await;
    run(&broker, "create vault only mine").await.ok();
    let mut socket = tokio::net::TcpStream::connect(broker.url.trim_start_matches("http://")).await.unwrap();
    let head =
        format!("GET /api/v1/instances HTTP/1.0\r\nauthorization: Bearer {ADMIN_TOKEN}\r\nconnection: keep-alive");
    socket.write_all(format!("{head}\r\n\r\n").as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert!(!head.contains("chunked"), "{head}");
    assert_eq!(serde_json::from_str::<Value>(body).unwrap()["instances"][0]["name"], "mine");
}

#[tokio::test]
async fn every_documented_route_is_served_and_needs_the_right_login() {
    let broker = start().await;
    let document = broker.get("/api/v1/openapi.json").await.expect(200).body;
    for (pattern, methods) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/login") {
        for method in methods.as_object().unwrap().keys() {
            let (method, path): (Method, _) = (method.to_uppercase().parse().unwrap(), pattern.replace(['{', '}'], ""));
            let whole = format!("/api/v1{path}");
            Reply::of(broker.osb().bare(method.clone(), &whole)).await.expect(401);
            Reply::of(broker.osb().request(method.clone(), &whole)).await.expect(403);
            let body = if method == Method::POST { json!({}) } else { Value::Null };
            call(&broker, PREVIEW_TOKEN, method, &path, body).await.expect(if path == "/preview" { 200 } else { 403 });
        }
    }
    assert_eq!(
        call(&broker, ADMIN_TOKEN, Method::PUT, "/instances", Value::Null).await.expect(405).body["code"],
        "MethodNotAllowed"
    );
    call(&broker, ADMIN_TOKEN, Method::GET, "/instances?stat=ready", Value::Null).await.expect(400);
    let order = json!({"service": "vault", "plan": "only", "parameters": {"spare": 1}});
    assert_eq!(
        call(&broker, ADMIN_TOKEN, Method::POST, "/instances", order).await.expect(400).body["fields"][0]["field"],
        "spare"
    );
}

#[tokio::test]
async fn references_tell_what_a_pinned_revision_would_read() {
    let reading = CATALOG.replace(
        "  binding:\n",
        r#"    login:
      when: "{{params.spare}}"
      observe: true
      object: {apiVersion: v1, kind: Secret, metadata: {namespace: "{{instance.slug}}", name: "of-{{plan.name}}"}}
  binding:
"#,
    );
    let broker = Broker::on(Store::Sqlite).file("vault.yaml", &reading).start().await;
    run(&broker, "create vault only safe").await.ok();
    let slug = run(&broker, "list -o json").await.json()[0]["slug"].clone();
    // The instance stays on its revision.
    broker.edit_catalog("vault.yaml", CATALOG).await;
    let expected = json!({
        "reads": [{"kind": "Secret", "namespace": slug, "name": "of-*"}],
        "kinds": [{"apiVersion": "v1", "kind": "Secret"}],
    });
    assert_eq!(call(&broker, ADMIN_TOKEN, Method::GET, "/references", Value::Null).await.expect(200).body, expected);
}

#[tokio::test]
async fn a_wrong_method_is_told_the_right_ones() {
    let broker = start().await;
    let document = broker.get("/api/v1/openapi.json").await.body;
    let rest = document["paths"].as_object().unwrap().iter().map(|(pattern, methods)| {
        let methods: Vec<_> = methods.as_object().unwrap().keys().map(|method| method.to_uppercase()).collect();
        (format!("/api/v1{}", pattern.replace(['{', '}'], "")), methods.join(" "), "application/json")
    });
    let others = [
        ("/api/v1/openapi.json", "GET", "application/json"),
        ("/v2/catalog", "GET", "application/json"),
        ("/v2/service_instances/a", "DELETE GET PATCH PUT", "application/json"),
        ("/v2/service_instances/a/last_operation", "GET", "application/json"),
        ("/v2/service_instances/a/service_bindings/b", "DELETE GET PUT", "application/json"),
        ("/custom/service_instances/a/endpoint", "GET", "application/json"),
        ("/portal", "GET", "text/html"),
        ("/portal/logout", "POST", "text/html"),
        ("/portal/instances/sutler/a/delete", "GET POST", "text/html"),
        ("/", "GET", ""),
        ("/healthz", "GET", ""),
        ("/readyz", "GET", ""),
        ("/metrics", "GET", ""),
    ];
    for (path, methods, media_type) in
        rest.chain(others.map(|(path, methods, media)| (path.into(), methods.into(), media)))
    {
        let reply = Reply::of(broker.osb().bare(Method::OPTIONS, &path)).await;
        let header = |name| reply.headers.get(name).map_or("", |value| value.to_str().unwrap());
        let mut allowed: Vec<_> = header("allow").split(", ").collect();
        allowed.sort_unstable();
        assert_eq!((reply.status, allowed.join(" ")), (405, methods), "{path}");
        assert!(header("content-type").starts_with(media_type), "{path}: {reply:?}");
    }
}

#[tokio::test]
async fn pages_hold_each_instance_once_and_any_id_can_be_named() {
    let broker = start().await;
    let ids = ["a/b", "a%2Fb", "ü ?#", "d", "e"];
    for id in ids {
        call(&broker, ADMIN_TOKEN, Method::POST, "/instances", json!({"service": "vault", "plan": "only", "id": id}))
            .await
            .expect(202);
        let shown = call(&broker, ADMIN_TOKEN, Method::GET, &format!("/instances/{}", escape(id)), Value::Null).await;
        assert_eq!(shown.expect(200).body["id"], id);
        assert_eq!(broker.cli(["explain", id, "-o", "json"]).await.json()["instance"]["id"], id);
    }
    let (mut seen, mut after) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = after {
        let page =
            call(&broker, ADMIN_TOKEN, Method::GET, &format!("/instances?service=vault&limit=2{cursor}"), Value::Null)
                .await;
        let page = page.expect(200).body;
        assert_eq!(page["total"], 5);
        seen.extend(page["instances"].as_array().unwrap().iter().map(|instance| instance["id"].clone()));
        after = page["next"].as_str().map(|next| format!("&after={next}"));
    }
    seen.reverse();
    assert_eq!(seen, ids);
}

#[tokio::test]
async fn an_instance_lives_its_life_on_the_command_line() {
    let broker = start().await;
    assert!(run(&broker, "marketplace vault").await.ok().contains("Keep a second one"));
    std::fs::write(broker.dir().join("given.json"), "\u{feff}{\"note\": \"planted-note\"}\r\n").unwrap();
    assert!(
        run(&broker, "create vault only safe --team thrifty -c @given.json").await.ok().starts_with("Created safe")
    );
    assert!(run(&broker, "create vault only more --team thrifty").await.stderr.contains("quota"));
    assert!(run(&broker, "quotas").await.ok().contains("1/1"));
    let key = run(&broker, "bind safe web -o json").await.json()["credentials"]["key"].as_str().unwrap().to_owned();
    assert!(run(&broker, "bind safe next --rotate web").await.ok().contains(&key));

    let dry_run = run(&broker, r#"update safe -c {"spare":true} --dry-run"#).await;
    assert_eq!((dry_run.code, dry_run.stdout.lines().next()), (Some(2), Some("+ create spare (password)")));
    run(&broker, r#"update safe -c {"spare":true}"#).await.ok();
    assert_eq!(run(&broker, r#"update safe -c {"spare":null} --dry-run"#).await.code, Some(3));
    assert!(run(&broker, r#"update safe -c {"spare":null}"#).await.stderr.contains("--allow spare"));

    let explained = run(&broker, "explain safe -o json").await;
    assert_eq!(explained.json()["resources"][1]["dependsOn"], json!(["key"]));
    assert!(explained.json()["rootCause"].as_str().unwrap().starts_with("the last update failed"));
    assert!(!explained.stdout.contains(&key) && !explained.stdout.contains("planted-note"));
    run(&broker, r#"update safe -c {"spare":null} --allow spare"#).await.ok();
    run(&broker, "unbind safe web").await.ok();
    assert_eq!(run(&broker, "delete safe").await.ok(), "Deleted safe.\n");
    assert_eq!(run(&broker, "list").await.ok(), "No instances.\n");
    assert!(run(&broker, "audit --since 1h").await.ok().contains("update, allowing spare"));
}

#[tokio::test]
async fn a_platforms_instance_is_seen_but_not_changed() {
    let broker = start().await;
    broker.osb().instance("twin", "vault", "only").provision(json!({})).await.succeeded();
    run(&broker, "create vault only twin").await.ok();
    assert!(run(&broker, "create vault only twin").await.stderr.contains("named 'twin' already"));
    assert!(run(&broker, "delete twin").await.stderr.contains("names 2 instances"));
    run(&broker, "explain twin --platform default").await.ok();
    for line in ["delete twin", "bind twin", "update twin -c {}"] {
        assert!(run(&broker, &format!("{line} --platform default")).await.stderr.contains("must be done there"));
    }
    run(&broker, "delete twin --platform default --force").await.ok();
    assert_eq!(run(&broker, "list -o json").await.json()[0]["owner"]["platform"], "sutler");
    assert!(run(&broker, "audit twin --platform default").await.ok().contains("delete --force"));
}
