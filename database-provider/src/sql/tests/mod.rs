//! Both kinds against real servers. One server for each kind runs the shared checks and then its own.

mod mysql;
mod postgres;
mod shared;

use std::sync::Arc;

use serde_json::{Value, json};
use sutler_compositions::{
    host::Router,
    provider::{Provider, Request, State},
};
use sutler_tests::{
    provider::{DirectRouter, MemoryHost, converge, destroy, observe, request},
    sql::{Session, SqlServer},
};

/// Holds every character that either dialect treats specially.
const PASSWORD: &str = r#"pä'ss"`\%_; -- $$word\"#;

struct Bench {
    kind: &'static str,
    server: SqlServer,
}

struct Resource {
    provider: Arc<dyn Provider>,
    request: Request,
    host: MemoryHost,
}

impl Bench {
    fn provider(&self) -> Arc<dyn Provider> {
        let router: Arc<dyn Router> = Arc::new(DirectRouter);
        super::providers(&router).into_iter().find(|provider| provider.kind().name == self.kind).unwrap()
    }

    fn wish(&self, mut spec: Value) -> Resource {
        spec["server"] = self.server.spec();
        Resource { provider: self.provider(), request: request(spec), host: MemoryHost::new() }
    }

    async fn database(&self, name: &str) -> Resource {
        self.wish(json!({"database": {"name": name}})).made().await
    }

    fn user_wish(&self, name: &str, database: &str) -> Resource {
        self.wish(json!({"user": {"name": name, "password": PASSWORD, "database": database}}))
    }

    async fn user(&self, name: &str, database: &str) -> (Resource, Session) {
        let user = self.user_wish(name, database).made().await;
        (user, self.login(name, database).await.unwrap())
    }

    async fn login(&self, user: &str, database: &str) -> Result<Session, String> {
        Session::try_open(&self.server.uri(user, PASSWORD, database)).await
    }

    async fn has(&self, noun: &str, name: &str) -> bool {
        let query = match (self.kind, noun) {
            ("mysql", "database") => "SHOW DATABASES",
            ("mysql", _) => "SELECT user FROM mysql.user",
            (_, "database") => "SELECT datname FROM pg_database",
            _ => "SELECT rolname FROM pg_roles",
        };
        self.server.admin().await.run(query).await.iter().any(|found| found == name)
    }
}

impl Resource {
    async fn made(self) -> Self {
        self.converge().await;
        self
    }

    async fn converge(&self) {
        converge(&*self.provider, &self.request, &self.host).await.unwrap();
        assert_eq!(self.state().await, State::Current);
    }

    async fn refusal(&self) -> String {
        converge(&*self.provider, &self.request, &self.host).await.err().expect("a refusal").message
    }

    async fn state(&self) -> State {
        observe(&*self.provider, &self.request, &self.host).await.unwrap().state
    }

    async fn destroy(&self) {
        destroy(&*self.provider, &self.request, &self.host).await.unwrap();
    }
}

#[track_caller]
fn assert_says(message: &str, part: &str) {
    assert!(message.contains(part), "{message:?} does not say {part:?}");
}
