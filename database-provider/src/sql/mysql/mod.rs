//! MariaDB and MySQL.

mod database;
mod user;

use async_trait::async_trait;
use sutler_compositions::provider::Result;

use super::{
    Dialect,
    link::{Link, Visit},
    spec::Thing,
    verdict::Found,
};

const PORT: u16 = 3306;

pub struct Mysql {
    link: Link,
    is_mariadb: bool,
    is_galera: bool,
}

impl Mysql {
    async fn open_node(visit: Visit<'_>, host: &str, port: u16) -> Result<Self> {
        let mut link = Link::mysql(visit, host, port, Self::admin(visit.wish)).await?;
        // `text` relies on this mode. A statement that waits for a lock should not outlive its visit.
        let facts = link
            .run(
                "SET sql_mode = 'NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES', lock_wait_timeout = 20, autocommit = 1;
                 SHOW VARIABLES WHERE variable_name IN ('version', 'wsrep_on')",
            )
            .await?;
        let is_mariadb = facts.iter().flatten().any(|fact| fact.contains("MariaDB"));
        let is_galera = facts.iter().any(|fact| fact == &["wsrep_on", "ON"]);
        if is_galera {
            // Otherwise a node that lags would report as absent what another has made.
            link.run("SET wsrep_sync_wait = 15").await?;
        }
        Ok(Self { link, is_mariadb, is_galera })
    }
}

#[async_trait]
impl Dialect for Mysql {
    const KIND: &str = "mysql";
    const ADMIN: &str = "root";

    async fn open(visit: Visit<'_>) -> Result<Self> {
        let server = &visit.wish.server;
        Self::open_node(visit, &server.host, server.port.unwrap_or(PORT)).await
    }

    async fn find(&mut self, visit: Visit<'_>) -> Result<Option<Found>> {
        match &visit.wish.thing {
            Thing::Database(database) => self.find_database(&visit.wish.name, database).await,
            Thing::User(_) => self.find_user(&visit.wish.name).await,
        }
    }

    async fn create(&mut self, visit: Visit<'_>) -> Result<()> {
        match &visit.wish.thing {
            Thing::Database(database) => self.create_database(visit.wish, database).await,
            Thing::User(user) => self.create_user(&visit.wish.name, user).await,
        }
    }

    async fn configure(&mut self, visit: Visit<'_>) -> Result<()> {
        match &visit.wish.thing {
            Thing::Database(database) => self.configure_database(visit.wish, database).await,
            Thing::User(user) => self.configure_user(visit.wish, user).await,
        }
    }

    async fn remove(&mut self, visit: Visit<'_>) -> Result<()> {
        let name = &visit.wish.name;
        match &visit.wish.thing {
            Thing::Database(_) => self.link.run(format!("DROP DATABASE {}", identifier(name))).await.map(drop),
            Thing::User(_) => self.remove_user(visit).await,
        }
    }

    async fn tidy(&mut self, visit: Visit<'_>) -> Result<()> {
        if visit.wish.holds_data() && !self.has_database(&visit.wish.name).await? {
            self.drop_retired_users(&visit.wish.name).await?;
        }
        Ok(())
    }

    async fn close(self) {
        self.link.close().await;
    }
}

fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn text(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}

/// Many of the server's own tables ignore case, though names do not.
fn equals(column: &str, value: &str) -> String {
    format!("{column} = {0} AND CAST({column} AS BINARY) = {0}", text(value))
}
