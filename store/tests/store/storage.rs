//! A place for state, which tests can open again and damage from outside.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::StreamExt;
use futures::stream::BoxStream;
use sqlx::{ConnectOptions, SqliteConnection, sqlite::SqliteConnectOptions};
use sutler_store::{Change, Draft, KeyRing, Kind, Result, Store};
use sutler_tests::cluster::{self, Namespace};
use sutler_tests::wait::PATIENCE;

pub const KIND: Kind = Kind::Composite;

pub enum Storage {
    Sqlite(tempfile::TempDir),
    Kubernetes(Namespace),
}

impl Storage {
    pub fn sqlite() -> Storage {
        Storage::Sqlite(tempfile::tempdir().unwrap())
    }

    pub fn kubernetes() -> Storage {
        Storage::Kubernetes(Namespace::uncreated())
    }

    pub fn file(&self, name: &str) -> PathBuf {
        let Storage::Sqlite(dir) = self else { panic!("not SQLite") };
        dir.path().join("new/folder").join(name)
    }

    pub fn namespace(&self) -> &str {
        let Storage::Kubernetes(namespace) = self else { panic!("not Kubernetes") };
        namespace
    }

    pub async fn open(&self) -> Store {
        self.open_with(&[]).await.unwrap()
    }

    /// Each key is 32 times the given byte. With none, the store makes its own.
    pub async fn open_with(&self, keys: &[u8]) -> Result<Store> {
        let text: Vec<_> = keys.iter().map(|byte| STANDARD.encode([*byte; 32])).collect();
        self.open_with_ring((!keys.is_empty()).then(|| KeyRing::parse(&text.join(",")).unwrap())).await
    }

    pub async fn open_with_ring(&self, ring: Option<KeyRing>) -> Result<Store> {
        match self {
            Storage::Sqlite(_) => Store::sqlite(&self.file("state.db"), ring).await,
            Storage::Kubernetes(namespace) => Store::kubernetes(cluster::client().await, namespace, ring).await,
        }
    }

    pub async fn kubectl(&self, command: &str) -> String {
        cluster::kubectl(["-n", self.namespace()].into_iter().chain(command.split(' '))).await
    }

    pub async fn connect(&self) -> SqliteConnection {
        SqliteConnectOptions::new().filename(self.file("state.db")).connect().await.unwrap()
    }

    pub async fn sql(&self, statement: &str) {
        sqlx::query(sqlx::AssertSqlSafe(statement)).execute(&mut self.connect().await).await.unwrap();
    }

    pub async fn damage(&self, key: &str) {
        match self {
            Storage::Sqlite(_) => self.sql(&format!("UPDATE records SET sealed = x'01' WHERE key = '{key}'")).await,
            Storage::Kubernetes(_) => {
                self.kubectl(&format!(
                    r#"patch composites.sutler.dev {key} --type=merge -p {{"spec":{{"sealed":"?"}}}}"#
                ))
                .await;
            }
        }
    }

    pub async fn delete_seal(&self) {
        match self {
            Storage::Sqlite(_) => self.sql("DELETE FROM records WHERE kind = 'Seal'").await,
            Storage::Kubernetes(_) => drop(self.kubectl("delete seal sutler").await),
        }
    }

    pub async fn own_keys(&self) -> Option<String> {
        match self {
            Storage::Sqlite(_) => std::fs::read_to_string(self.file("state.db.key")).ok(),
            Storage::Kubernetes(_) => {
                let get = "get secret sutler-sealing-key --ignore-not-found -o jsonpath={.data.key}";
                String::from_utf8(STANDARD.decode(self.kubectl(get).await).unwrap()).ok().filter(|key| !key.is_empty())
            }
        }
    }

    pub async fn delete_own_keys(&self) {
        match self {
            Storage::Sqlite(_) => std::fs::remove_file(self.file("state.db.key")).unwrap(),
            Storage::Kubernetes(_) => drop(self.kubectl("delete secret sutler-sealing-key").await),
        }
    }

    pub async fn chunks(&self) -> usize {
        match self {
            Storage::Sqlite(_) => {
                let chunks = sqlx::query("SELECT 1 FROM records WHERE kind = 'Chunk'");
                chunks.fetch_all(&mut self.connect().await).await.unwrap().len()
            }
            Storage::Kubernetes(_) => self.kubectl("get chunks -o name").await.lines().count(),
        }
    }
}

pub fn draft(key: &str, body: impl AsRef<[u8]>) -> Draft {
    Draft { key: key.into(), summary: [("state", "ready".into())].into(), body: body.as_ref().into() }
}

pub async fn body(store: &Store, key: &str) -> String {
    String::from_utf8(store.get(KIND, key).await.unwrap().unwrap().body).unwrap()
}

/// Bytes that do not compress.
pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    aws_lc_rs::rand::fill(&mut bytes).unwrap();
    bytes
}

pub async fn next(feed: &mut BoxStream<'static, Change>) -> Change {
    soon(feed.next()).await.expect("the feed never ends")
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("waited too long")
}

pub fn refusal(opened: Result<Store>) -> String {
    opened.expect_err("the open should fail").to_string()
}
