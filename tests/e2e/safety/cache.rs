//! A Redis service whose servers start, hang or fail as a test says. All bindings share its password.

use redis::{AsyncTypedCommands, RedisResult, aio::MultiplexedConnection};
use tempfile::TempDir;

use super::*;

const START: &str = r#"until [ -e "$HOOK" ]; do sleep 0.1; done; . "$HOOK"
exec redis-server --bind 127.0.0.1 --port "$PORT" --requirepass "$PASSWORD" --save '' --appendonly yes --appendfsync always"#;

/// A server waits for the start hook of its instance and version, and runs it.
pub struct Cache {
    hooks: TempDir,
}

impl Cache {
    pub fn new() -> Self {
        Self { hooks: TempDir::new().unwrap() }
    }

    /// `version` is the default of the parameter.
    pub fn catalog(&self, version: u32) -> String {
        let (port, password) = ("{{resources.listener.value}}", "{{resources.admin.value}}");
        let hook = self.hooks.path().join("{{instance.id}}-{{params.version}}");
        let server = json!({"command": ["sh", "-c", START], "port": port, "env": {"HOOK": hook, "PORT": port, "PASSWORD": password}});
        let composition = json!({
            "resources": {"admin": {"password": {}}, "listener": {"port": {}}, "server": {"process": server}},
            "binding": {"credentials": {"uri": format!("redis://:{password}@127.0.0.1:{port}"), "dir": "{{resources.server.dir}}"}},
        });
        service(
            "cache",
            json!({"parameters": {"properties": {"version": {"type": "integer", "default": version}}}}),
            composition,
        )
    }

    pub fn let_start(&self, id: &str, version: u32) {
        self.write_hook(id, version, "");
    }

    pub fn let_fail(&self, id: &str, version: u32) {
        self.write_hook(id, version, "echo the disk is full >&2; exit 1");
    }

    fn write_hook(&self, id: &str, version: u32, script: &str) {
        let draft = self.hooks.path().join("draft");
        std::fs::write(&draft, script).unwrap();
        std::fs::rename(draft, self.hooks.path().join(format!("{id}-{version}"))).unwrap();
    }

    /// At version 1.
    pub async fn order(&self, broker: &Broker, id: &str) -> Instance {
        self.let_start(id, 1);
        order(broker, "cache", id, json!({})).await
    }
}

pub async fn connect(credentials: &Value) -> RedisResult<MultiplexedConnection> {
    sutler_tests::connect_redis(credentials["uri"].as_str().unwrap()).await
}

pub async fn write(credentials: &Value, value: &str) {
    eventually("Redis takes a write", || async { connect(credentials).await?.set("key", value).await }).await;
}

pub async fn read(credentials: &Value) -> Option<String> {
    eventually("Redis answers", || async { connect(credentials).await?.get("key").await }).await
}

/// The folder of the process that the credentials name.
pub fn lose_data(credentials: &Value) {
    std::fs::remove_dir_all(credentials["dir"].as_str().unwrap()).unwrap();
}
