//! MariaDB and MySQL.

mod database;
mod grants;
mod sessions;
mod user;

use async_trait::async_trait;
use sutler_compositions::{digest, host::Host, provider::Result};

use super::{
    Dialect,
    client::{Client, Context},
    migrations::Run,
    spec::{Desired, Object},
    state::{Found, Memo},
};

const PORT: u16 = 3306;

pub struct Mysql {
    client: Client,
    is_mariadb: bool,
    is_galera: bool,
    /// MySQL 8 and later, where `REVOKE ALL` leaves them.
    has_roles: bool,
    partial_revokes: bool,
    lowers_names: bool,
}

impl Mysql {
    async fn open_node(context: Context<'_>, host: &str, port: u16) -> Result<Self> {
        let mut client = Client::mysql(context, host, port, Self::admin(context.desired)).await?;
        // `text` relies on this mode. A statement that waits for a lock should not outlive its session.
        let facts = client
            .run(
                "SET sql_mode = 'NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES', lock_wait_timeout = 20, autocommit = 1;
                 SHOW VARIABLES WHERE variable_name IN
                     ('version', 'wsrep_on', 'mandatory_roles', 'partial_revokes', 'lower_case_table_names')",
            )
            .await?;
        let is_mariadb = facts.iter().flatten().any(|fact| fact.contains("MariaDB"));
        let fact = |name| facts.iter().find(|fact| fact[0] == name).map(|fact| fact[1].as_str());
        let is_galera = fact("wsrep_on") == Some("ON");
        if is_galera {
            // Otherwise a node that lags would report as absent what another has made.
            client.run("SET wsrep_sync_wait = 15").await?;
        }
        Ok(Self {
            client,
            is_mariadb,
            is_galera,
            has_roles: fact("mandatory_roles").is_some(),
            partial_revokes: fact("partial_revokes") == Some("ON"),
            lowers_names: fact("lower_case_table_names") == Some("1"),
        })
    }

    /// The same on all members of a cluster. Any user may read these.
    async fn server_id(&mut self) -> Result<String> {
        const IDS: [&str; 3] = ["wsrep_cluster_state_uuid", "group_replication_group_name", "server_uuid"];
        let cluster = if self.is_galera { IDS[0] } else { "" };
        let query = format!(
            "SHOW STATUS WHERE variable_name = '{cluster}';
             SHOW VARIABLES WHERE variable_name IN ('{}', 'server_uid', 'hostname', 'port', 'datadir')",
            IDS[1..].join("', '")
        );
        let facts = self.client.run(query).await?;
        let id = IDS.iter().find_map(|id| facts.iter().find(|fact| fact[0] == *id && !fact[1].is_empty()));
        // A single MariaDB has no id, so it is known by its network card, host name, port and folder.
        Ok(match id {
            Some(id) => id[1].clone(),
            None => digest::of_json(&serde_json::json!(facts)),
        })
    }
}

#[async_trait]
impl Dialect for Mysql {
    const KIND: &str = "mysql";
    const ADMIN: &str = "root";
    const REVISION: u32 = 1;

    async fn open(context: Context<'_>) -> Result<Self> {
        let server = &context.desired.server;
        Self::open_node(context, &server.host, server.port.unwrap_or(PORT)).await
    }

    async fn find(&mut self, context: Context<'_>) -> Result<Option<Found>> {
        match &context.desired.object {
            Object::Database(database) => self.find_database(&context.desired.name, database).await,
            Object::User(user) => self.find_user(&context.desired.name, user).await,
        }
    }

    async fn check_supported(&mut self, context: Context<'_>) -> Result<()> {
        match &context.desired.object {
            Object::Database(_) => self.vet_database(&context.desired.name).await,
            Object::User(user) => self.require_no_match_for_grant(&user.database).await,
        }
    }

    async fn has_database(&mut self, name: &str) -> Result<bool> {
        let named = equals("schema_name", name);
        self.client.finds(format!("SELECT 1 FROM information_schema.schemata WHERE {named}")).await
    }

    async fn uids(&mut self, desired: &Desired) -> Result<Vec<String>> {
        let noun = if desired.holds_data() { "database" } else { "user" };
        Ok(vec![format!("mysql/{}/{noun}/{}", self.server_id().await?, desired.name)])
    }

    async fn create(&mut self, context: Context<'_>) -> Result<()> {
        match &context.desired.object {
            Object::Database(database) => self.create_database(context.desired, database).await,
            Object::User(user) => self.create_user(&context.desired.name, user).await,
        }
    }

    async fn configure(&mut self, context: Context<'_>, _memo: &mut Memo, _host: &dyn Host) -> Result<()> {
        match &context.desired.object {
            Object::Database(database) => self.configure_database(context.desired, database).await,
            Object::User(user) => self.configure_user(context, user).await,
        }
    }

    async fn migrate(&mut self, context: Context<'_>, _revision: u32, run: Run) -> Result<()> {
        // Changes to accounts cannot be rolled back, so there is no trying them.
        if context.desired.holds_data() && run == Run::Real { self.mark_bearer(context.desired).await } else { Ok(()) }
    }

    async fn remove(&mut self, context: Context<'_>) -> Result<()> {
        match &context.desired.object {
            Object::Database(_) => self.remove_database(&context.desired.name).await,
            Object::User(user) => self.remove_user(context, user).await,
        }
    }

    async fn clean_up(&mut self, context: Context<'_>) -> Result<()> {
        if context.desired.holds_data() && !self.has_database(&context.desired.name).await? {
            self.drop_retired_users(&context.desired.name).await?;
            self.drop_bearer(&context.desired.name).await?;
        }
        Ok(())
    }

    async fn close(self) {
        self.client.close().await;
    }
}

fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn account(name: &str) -> String {
    format!("{}@'%'", identifier(name))
}

fn text(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}

/// Many of the server's own tables ignore case, though names do not.
fn equals(column: &str, value: &str) -> String {
    format!("{column} = {0} AND CAST({column} AS BINARY) = {0}", text(value))
}
