//! Against real servers on loopback addresses.

use std::{process::Stdio, sync::Arc};

use redis::{RedisResult, aio::MultiplexedConnection, cmd};
use serde_json::{Value, json};
use sutler_compositions::provider::{Request, State};
use sutler_tests::{
    free_port,
    provider::{DirectRouter, MemoryHost, apply, converge, destroy, observe, request},
    wait::eventually,
};
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use super::{CATCH_UP_DELAY, RedisUsers};
use crate::certificate::Certificates;

struct Node {
    host: &'static str,
    port: u16,
    process: Child,
    _folder: TempDir,
}

impl Node {
    async fn start(host: &'static str, port: u16, settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let users = "user admin on >secret ~* &* +@all\nuser default on >stale ~* +@all -@admin";
        std::fs::write(folder.path().join("conf"), format!("bind {host}\nport {port}\nsave ''\n{users}\n{settings}"))
            .unwrap();
        let mut command = Command::new("redis-server");
        let process = command.arg("./conf").current_dir(&folder).stdout(Stdio::null()).kill_on_drop(true).spawn();
        eventually("Redis listens", || TcpStream::connect((host, port))).await;
        Self { host, port, process: process.unwrap(), _folder: folder }
    }

    fn server(&self) -> Value {
        json!({"host": self.host, "port": self.port, "user": "admin", "password": "secret"})
    }

    async fn log_in(&self, user: &str, password: &str) -> RedisResult<MultiplexedConnection> {
        let mut connection = redis::Client::open((self.host, self.port))?.get_multiplexed_async_connection().await?;
        cmd("AUTH").arg(user).arg(password).exec_async(&mut connection).await?;
        Ok(connection)
    }

    async fn admin(&self, command: &[&str]) {
        run(&mut self.log_in("admin", "secret").await.unwrap(), command).await.unwrap();
    }
}

async fn run(connection: &mut MultiplexedConnection, command: &[&str]) -> RedisResult<()> {
    cmd(command[0]).arg(&command[1..]).exec_async(connection).await
}

/// With no memory of earlier visits, as after a restart.
fn provider() -> RedisUsers {
    RedisUsers::new(Arc::new(DirectRouter))
}

fn with_passwords(request: &Request, passwords: &[&str]) -> Request {
    let mut request = request.clone();
    request.spec["passwords"] = json!(passwords);
    request
}

#[tokio::test]
async fn a_user_is_made_repaired_and_deleted() {
    let (node, host) = (Node::start("127.0.0.1", free_port(), "").await, MemoryHost::new());
    let password = "a b\r\n>\"c";
    let request = request(json!({"server": node.server(), "passwords": [password]}));
    assert_eq!(converge(&provider(), &request, &host).await.unwrap().readable["user"], request.name);
    let mut connection = node.log_in(&request.name, password).await.unwrap();
    run(&mut connection, &["SET", "a", "1"]).await.unwrap();
    assert_eq!(run(&mut connection, &["CONFIG", "GET", "dir"]).await.unwrap_err().code(), Some("NOPERM"));

    for meddling in ["+@all", ">extra", "nopass", "off"] {
        assert_eq!(observe(&provider(), &request, &host).await.unwrap().state, State::Current);
        node.admin(&["ACL", "SETUSER", &request.name, meddling]).await;
        assert!(matches!(observe(&provider(), &request, &host).await.unwrap().state, State::Drifted(_)), "{meddling}");
        converge(&provider(), &request, &host).await.unwrap();
    }
    assert!(node.log_in(&request.name, "extra").await.is_err());

    let mut connection = node.log_in(&request.name, password).await.unwrap();
    destroy(&provider(), &request, &host).await.unwrap();
    assert!(run(&mut connection, &["PING"]).await.is_err());
    assert!(node.log_in(&request.name, password).await.is_err());
}

#[tokio::test]
async fn other_users_are_left_alone_and_bad_settings_are_named() {
    let node = Node::start("127.0.0.1", free_port(), "").await;
    for (mut spec, cause) in [
        (json!({"user": "default"}), "Sutler did not make it"),
        (json!({"user": "admin"}), "logs in as"),
        (json!({"user": "a b"}), "cannot be the name"),
        (json!({"user": "nobody", "predefined": true}), "has no user nobody"),
        (json!({"rules": ["+nonsense"]}), "+nonsense"),
    ] {
        (spec["server"], spec["passwords"]) = (node.server(), json!(["new"]));
        let (request, host) = (request(spec), MemoryHost::new());
        let error = match observe(&provider(), &request, &host).await {
            Ok(_) => apply(&provider(), &request, &host).await.err().unwrap(),
            Err(error) => error,
        };
        assert!(error.permanent && error.message.contains(cause), "{error:?}");
        destroy(&provider(), &request, &host).await.unwrap();
    }
    node.log_in("default", "stale").await.unwrap();
    node.log_in("admin", "secret").await.unwrap();
}

#[tokio::test]
async fn passwords_change_while_a_replica_is_down_but_not_the_master() {
    let (port, host, provider) = (free_port(), MemoryHost::new(), provider());
    let replica = |host| Node::start(host, port, "replicaof 127.0.0.1 1");
    let mut master = Node::start("127.0.0.1", port, "").await;
    let (second, mut third) = (replica("127.0.0.2").await, replica("127.0.0.3").await);
    let request = request(json!({
        "server": master.server(), "otherNodes": [second.host, third.host], "user": "default", "predefined": true,
    }));

    converge(&provider, &with_passwords(&request, &["a"]), &host).await.unwrap();
    let mut connection = second.log_in("default", "a").await.unwrap();
    converge(&provider, &with_passwords(&request, &["a", "b"]), &host).await.unwrap();
    run(&mut connection, &["PING"]).await.expect("adding a password ends no connection");

    third.process.kill().await.unwrap();
    let only_b = with_passwords(&request, &["b"]);
    assert_eq!(apply(&provider, &only_b, &host).await.unwrap().recheck, Some(CATCH_UP_DELAY));
    assert!(run(&mut connection, &["PING"]).await.is_err());
    let third = replica("127.0.0.3").await;
    assert!(converge(&provider, &only_b, &host).await.unwrap().recheck > Some(CATCH_UP_DELAY));
    for node in [&master, &second, &third] {
        node.log_in("default", "b").await.unwrap();
        assert!(node.log_in("default", "a").await.is_err() && node.log_in("default", "stale").await.is_err());
    }

    master.process.kill().await.unwrap();
    assert_eq!(observe(&provider, &only_b, &host).await.unwrap().state, State::Current, "it answers from memory");
    let none = with_passwords(&request, &[]);
    let error = apply(&provider, &none, &host).await.err().unwrap();
    assert!(!error.permanent && error.message.contains("127.0.0.1"), "{error:?}");
    second.admin(&["REPLICAOF", "NO", "ONE"]).await;
    apply(&provider, &none, &host).await.unwrap();
    assert!(second.log_in("default", "b").await.is_err() && second.log_in("default", "").await.is_err());
}

#[tokio::test]
async fn tls_trusts_only_the_given_ca() {
    let issue = async || {
        let request = request(json!({"names": ["127.0.0.1"]}));
        converge(&Certificates, &request, &MemoryHost::new()).await.unwrap().readable
    };
    let (own, foreign, folder, port) = (issue().await, issue().await, TempDir::new().unwrap(), free_port());
    let mut settings = format!("port 0\ntls-port {port}\ntls-auth-clients no\n");
    for part in ["cert", "key"] {
        let path = folder.path().join(part);
        std::fs::write(&path, own[part].as_str().unwrap()).unwrap();
        settings += &format!("tls-{part}-file {path:?}\n");
    }
    let node = Node::start("127.0.0.1", port, &settings).await;
    let trusting = |issued: &Value| {
        let mut server = node.server();
        server["ca"] = issued["ca"].clone();
        request(json!({"server": server, "passwords": ["a"]}))
    };
    assert_eq!(converge(&provider(), &trusting(&own), &MemoryHost::new()).await.unwrap().state, State::Current);
    let error = observe(&provider(), &trusting(&foreign), &MemoryHost::new()).await.err().unwrap();
    assert!(error.message.contains("certificate"), "{error:?}");
}
