//! A private registry and a private repository, both on loopback.

use std::process::Stdio;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use sutler_compositions::provider::{Request, State};
use sutler_tests::{cluster, provider::MAIN, wait::eventually};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::{CHART, Fixture, host};

const PASSWORD: &str = "planted-login";
/// The bcrypt hash of `PASSWORD`.
const HTPASSWD: &str = "user:$2b$04$pdLdwxjZBtcNNaL5fXpyEecVB6KKFGanmZ.zSyi39oGJiX2R/OD9y";

async fn packaged() -> TempDir {
    let dir = TempDir::new().unwrap();
    cluster::helm(["package", CHART, "-d", dir.path().to_str().unwrap()]).await;
    dir
}

/// Installs from the source, then shows that the pin is enough once the source is gone.
async fn install_then_do_without(mut rig: Fixture, source: impl Sized) {
    rig.spec()["version"] = "^1".into();
    rig.spec()["login"] = json!({"username": "user", "password": "wrong"});
    rig.values()["greeting"] = "{{params.greeting}}".into();
    rig.params.insert("greeting".into(), "online".into());
    assert!(rig.refusal().await.contains("main: cannot download chart"));
    rig.destroy().await.unwrap();
    rig.spec()["login"]["password"] = PASSWORD.into();
    rig.converge().await.unwrap();
    let (request, host) = (Request { is_new: false, ..rig.request(MAIN) }, host());
    rig.provider(&request).apply(&request, &host).await.unwrap();
    assert_eq!(host.pins().len(), 1);
    assert!(!rig.runner.0.lock().concat().concat().contains(PASSWORD));

    drop(source);
    rig.restart().await;
    rig.renders();
    assert_eq!(rig.observe().await.unwrap().state, State::Current);
    rig.params["greeting"] = "offline".into();
    rig.converge().await.unwrap();
    assert_eq!(rig.renders(), 1);
}

#[tokio::test]
async fn a_chart_comes_from_a_private_registry() {
    let (mut rig, dir) = (Fixture::new(json!({})).await, packaged().await);
    let address = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
    let path = |name: &str| dir.path().join(name).to_str().unwrap().to_owned();
    let config = json!({"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": address.to_string()},
        "auth": {"htpasswd": {"realm": "test", "path": path("htpasswd")}}});
    std::fs::write(path("htpasswd"), HTPASSWD).unwrap();
    std::fs::write(path("config.yml"), config.to_string()).unwrap();
    let mut command = tokio::process::Command::new("docker-registry");
    command.args(["serve", &path("config.yml")]).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let registry = command.spawn().expect("docker-registry is installed");
    eventually("the registry listens", || TcpStream::connect(address)).await;
    let url = format!("oci://{address}/charts");
    cluster::helm(["push", &path("sample-1.0.0.tgz"), &url, "--plain-http", "--username=user", "--password", PASSWORD])
        .await;

    rig.spec()["chart"] = format!("{url}/sample").into();
    rig.spec()["plainHttp"] = true.into();
    install_then_do_without(rig, registry).await;
}

/// Serves the folder's charts, and gives its URL.
async fn private_repository(dir: TempDir) -> (String, JoinSet<()>) {
    cluster::helm(["repo", "index", dir.path().to_str().unwrap()]).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, mut server) = (format!("http://{}", listener.local_addr().unwrap()), JoinSet::new());
    server.spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(socket.read_u8().await.unwrap().into());
            }
            let file = std::fs::read(dir.path().join(&head.split(' ').nth(1).unwrap()[1..])).ok();
            let file = file.filter(|_| head.contains(&STANDARD.encode(format!("user:{PASSWORD}"))));
            let status = if file.is_some() { "200 OK" } else { "401 Unauthorized" };
            let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
            socket.write_all(&[head.into_bytes(), file.unwrap_or_default()].concat()).await.unwrap();
        }
    });
    (url, server)
}

#[tokio::test]
async fn a_chart_comes_from_a_private_repository() {
    let (mut rig, (url, server)) = (Fixture::new(json!({})).await, private_repository(packaged().await).await);
    rig.spec()["repo"] = url.into();
    rig.spec()["chart"] = "sample".into();
    install_then_do_without(rig, server).await;
}

#[tokio::test]
async fn a_dependency_comes_at_its_locked_version_and_is_pinned() {
    let (mut rig, dir) = (Fixture::new(json!({"sample": {"greeting": "{{params.greeting}}"}})).await, packaged().await);
    cluster::helm(["package", CHART, "--version=1.1.0", "-d", dir.path().to_str().unwrap()]).await;
    let (url, server) = private_repository(dir).await;
    let needs = |version| format!("dependencies: [{{name: sample, version: {version}, repository: '{url}'}}]");
    let version = "{{ .Subcharts.sample.Chart.Version }}";
    rig.chart(&[
        ("Chart.yaml", &format!("apiVersion: v2\nname: own\nversion: 1.0.0\n{}", needs("1.x"))),
        ("Chart.lock", &needs("1.0.0")),
        ("templates/a.yaml", &format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: v{version}")),
    ]);
    rig.spec()["login"] = json!({"username": "user", "password": PASSWORD});
    rig.params.insert("greeting".into(), "online".into());
    assert!(rig.converge().await.unwrap().readable["objects"]["ConfigMap"]["v1.0.0"].is_object());

    drop(server);
    rig.restart().await;
    rig.params["greeting"] = "offline".into();
    assert_eq!(
        rig.converge().await.unwrap().readable["objects"]["ConfigMap"]["settings"]["data"]["greeting"],
        "offline"
    );
}
