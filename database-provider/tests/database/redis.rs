use std::{process::Stdio, time::Duration};

use redis::{RedisResult, aio::MultiplexedConnection, cmd};
use serde_json::{Value, json};
use sutler_compositions::provider::{Request, State};
use sutler_tests::{
    free_port,
    provider::{MAIN, MemoryHost, Rig, request},
    wait::eventually,
};
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use crate::{issue_certificate, provider, providers};

/// A node that was down is tried again sooner than this, and a drift check comes later.
const SOON: Duration = Duration::from_secs(60);

macro_rules! on_redis_and_valkey {
    ($($scenario:ident),* $(,)?) => {
        mod on_redis {
            $(#[tokio::test]
            async fn $scenario() {
                super::$scenario("redis-server").await;
            })*
        }
        mod on_valkey {
            $(#[tokio::test]
            async fn $scenario() {
                super::$scenario(&std::env::var("SUTLER_TEST_VALKEY").expect("the exports of tests/tools/redis.sh")).await;
            })*
        }
    };
}

on_redis_and_valkey![
    a_user_is_made_repaired_and_deleted,
    other_users_are_left_alone_and_bad_settings_are_named,
    passwords_change_while_a_replica_is_down_but_not_the_master,
    tls_trusts_only_the_given_ca,
    where_users_cannot_be_made_an_order_fails_at_once_and_can_be_withdrawn,
    uids_are_the_same_by_any_host_name_and_differ_for_another_server,
];

struct Node {
    host: &'static str,
    port: u16,
    process: Child,
    _folder: TempDir,
}

impl Node {
    async fn start(program: &str, host: &'static str, port: u16, settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let users = "user admin on >secret ~* &* +@all\nuser default on >stale ~* +@all -@admin";
        std::fs::write(folder.path().join("conf"), format!("bind {host}\nport {port}\nsave ''\n{users}\n{settings}"))
            .unwrap();
        let mut command = Command::new(program);
        let process = command.arg("./conf").current_dir(&folder).stdout(Stdio::null()).kill_on_drop(true).spawn();
        eventually("Redis listens", || TcpStream::connect((host, port))).await;
        Self { host, port, process: process.unwrap(), _folder: folder }
    }

    fn server(&self) -> Value {
        json!({"host": self.host, "port": self.port, "user": "admin", "password": "secret"})
    }

    async fn log_in(&self, user: &str, password: &str) -> RedisResult<MultiplexedConnection> {
        let mut connection = sutler_tests::connect_redis(&format!("redis://{}:{}", self.host, self.port)).await?;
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

fn rig(spec: Value) -> Rig {
    Rig::new("redis", spec, providers)
}

async fn a_user_is_made_repaired_and_deleted(program: &str) {
    let node = Node::start(program, "127.0.0.1", free_port(), "").await;
    let password = "a b\r\n>\"c";
    let mut rig = rig(json!({"server": node.server(), "passwords": [password]}));
    assert_eq!(rig.converge().await.unwrap().readable["user"], rig.name());
    let name = rig.name();
    let mut connection = node.log_in(&name, password).await.unwrap();
    run(&mut connection, &["SET", "a", "1"]).await.unwrap();
    for command in [&["CONFIG", "GET", "dir"][..], &["RESTORE", "b", "0", "dump"]] {
        assert_eq!(run(&mut connection, command).await.unwrap_err().code(), Some("NOPERM"));
    }

    for change in ["+@all", ">extra", "nopass", "off"] {
        rig.kill();
        node.admin(&["ACL", "SETUSER", &name, change]).await;
        rig.restart().await;
        assert!(matches!(rig.next_state().await, State::Drifted(_)), "{change}");
        rig.settled().await;
    }
    assert!(node.log_in(&name, "extra").await.is_err());

    let mut connection = node.log_in(&name, password).await.unwrap();
    rig.destroy().await.unwrap();
    assert!(run(&mut connection, &["PING"]).await.is_err());
    assert!(node.log_in(&name, password).await.is_err());
}

async fn other_users_are_left_alone_and_bad_settings_are_named(program: &str) {
    let node = Node::start(program, "127.0.0.1", free_port(), "").await;
    for (mut spec, cause) in [
        (json!({"user": "default"}), "Sutler did not make it"),
        (json!({"user": "admin"}), "logs in as"),
        (json!({"user": "a b"}), "cannot be the name"),
        (json!({"user": "nobody", "predefined": true}), "has no user nobody"),
        (json!({"rules": ["+nonsense"]}), "+nonsense"),
    ] {
        (spec["server"], spec["passwords"]) = (node.server(), json!(["new"]));
        let mut rig = rig(spec);
        let refusal = rig.refusal().await;
        assert!(refusal.contains(cause), "{refusal}");
        rig.destroy().await.unwrap();
    }
    node.log_in("default", "stale").await.unwrap();
    node.log_in("admin", "secret").await.unwrap();
}

async fn passwords_change_while_a_replica_is_down_but_not_the_master(program: &str) {
    let port = free_port();
    let replica = |host| Node::start(program, host, port, "replicaof 127.0.0.1 1");
    let mut master = Node::start(program, "127.0.0.1", port, "").await;
    let (second, mut third) = (replica("127.0.0.2").await, replica("127.0.0.3").await);
    let mut rig = rig(json!({
        "server": master.server(), "otherNodes": [second.host, third.host], "user": "default", "predefined": true,
    }));

    rig.spec()["passwords"] = json!(["a"]);
    rig.converge().await.unwrap();
    let mut connection = second.log_in("default", "a").await.unwrap();
    rig.spec()["passwords"] = json!(["a", "b"]);
    rig.converge().await.unwrap();
    run(&mut connection, &["PING"]).await.expect("adding a password ends no connection");

    third.process.kill().await.unwrap();
    rig.spec()["passwords"] = json!(["b"]);
    assert!(rig.converge().await.unwrap().recheck.unwrap() < SOON);
    assert!(run(&mut connection, &["PING"]).await.is_err());
    let third = replica("127.0.0.3").await;
    eventually("the replica has caught up", || async { rig.observation(MAIN).recheck > Some(SOON) }).await;
    for node in [&master, &second, &third] {
        node.log_in("default", "b").await.unwrap();
        assert!(node.log_in("default", "a").await.is_err() && node.log_in("default", "stale").await.is_err());
    }

    master.process.kill().await.unwrap();
    assert_eq!(rig.observe().await.unwrap().state, State::Current, "it answers from memory");
    rig.spec()["passwords"] = json!([]);
    rig.begin(&[]).await.unwrap();
    eventually("it waits for a master", || async { rig.status().await.cause.contains("cannot reach 127.0.0.1") }).await;
    second.admin(&["REPLICAOF", "NO", "ONE"]).await;
    rig.finish().await.unwrap();
    assert!(second.log_in("default", "b").await.is_err() && second.log_in("default", "").await.is_err());
}

async fn tls_trusts_only_the_given_ca(program: &str) {
    let (own, foreign) = (issue_certificate("localhost").await, issue_certificate("localhost").await);
    let (folder, port) = (TempDir::new().unwrap(), free_port());
    let mut settings = format!("port 0\ntls-port {port}\ntls-auth-clients no\n");
    for part in ["cert", "key"] {
        let path = folder.path().join(part);
        std::fs::write(&path, own[part].as_str().unwrap()).unwrap();
        settings += &format!("tls-{part}-file {path:?}\n");
    }
    let node = Node::start(program, "127.0.0.1", port, &settings).await;
    for (issued, host, tls, is_trusted) in [
        (&own, "localhost", json!(false), true),
        (&own, "localhost", json!("verify-full"), true),
        (&own, "127.0.0.1", json!("verify-ca"), true),
        (&own, "127.0.0.1", json!(true), false),
        (&foreign, "localhost", json!(true), false),
        (&foreign, "127.0.0.1", json!("verify-ca"), false),
    ] {
        let mut server = node.server();
        (server["ca"], server["host"], server["tls"]) = (issued["ca"].clone(), host.into(), tls);
        let mut rig = rig(json!({"server": server, "passwords": ["a"]}));
        if is_trusted {
            rig.converge().await.unwrap();
        } else {
            let error =
                provider("redis").observe(&request(rig.spec().clone()), &MemoryHost::new()).await.err().unwrap();
            assert!(error.message.contains("certificate"), "{error:?}");
        }
    }
}

/// ElastiCache keeps the commands that change users to its own API.
async fn where_users_cannot_be_made_an_order_fails_at_once_and_can_be_withdrawn(program: &str) {
    let forbidding = Node::start(program, "127.0.0.1", free_port(), "").await;
    forbidding.admin(&["ACL", "SETUSER", "admin", "-acl|setuser", "-acl|deluser", "-acl|save"]).await;
    let lacking = Node::start(program, "127.0.0.1", free_port(), "rename-command ACL ''").await;
    for node in [forbidding, lacking] {
        let mut rig = rig(json!({"server": node.server(), "passwords": ["a"]}));
        rig.timeout = Duration::from_secs(20);
        let refusal = rig.refusal().await;
        assert!(refusal.contains("does not let Sutler manage users"), "{refusal}");
        rig.destroy().await.unwrap();
    }
}

async fn uids_are_the_same_by_any_host_name_and_differ_for_another_server(program: &str) {
    let uids = async |request: &Request| provider("redis").uids(request, &MemoryHost::new()).await.unwrap();
    for rights in ["+info", "-info"] {
        let mut all = Vec::new();
        for password in ["a", "b"] {
            let node = Node::start(program, "127.0.0.1", free_port(), "").await;
            node.admin(&["ACL", "SETUSER", "admin", rights]).await;
            let mut rig = rig(json!({"server": node.server(), "user": "same", "passwords": [password]}));
            rig.converge().await.unwrap();
            let mut renamed = rig.request(MAIN);
            renamed.spec["server"]["host"] = "localhost".into();
            assert_eq!(uids(&renamed).await, uids(&rig.request(MAIN)).await);
            all.extend(uids(&renamed).await);
            assert_eq!(uids(&Request { memo: Value::Null, ..renamed }).await, [""; 0], "it may be a stranger's");
        }
        assert!(all.len() == 2 && all[0] != all[1], "{all:?}");
    }
}
