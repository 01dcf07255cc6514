//! A user. Accounts have no comment, so the mark is a harmless right on a database that does not exist.

use sha1::{Digest, Sha1};
use sutler_compositions::provider::{Error, OWNER_LABEL, Result};

use super::{Mysql, PORT, equals, identifier, text};
use crate::sql::{
    Dialect,
    client::{Context, mysql_error_number},
    spec::{Access, Desired, User},
    state::{Found, Marking},
};

/// Marks an account that is kept, locked, only because views, triggers, routines or events run with its rights.
const RETIRED: &str = "sutler.dev/retired";
const NO_SUCH_CONNECTION: u16 = 1094;

impl Mysql {
    pub(super) async fn find_user(&mut self, name: &str) -> Result<Option<Found>> {
        let named = equals("user", name);
        let hosts = self.client.column(format!("SELECT host FROM mysql.user WHERE {named}")).await?;
        if hosts.is_empty() {
            return Ok(None);
        } else if !hosts.iter().any(|host| host == "%") {
            return Ok(Some(Found {
                mark: None,
                marking: Marking::AtCreation,
                settings: Vec::new(),
                lacks_access: false,
            }));
        }
        let marks = format!("SELECT db FROM mysql.db WHERE {named} AND host = '%' AND db LIKE '{OWNER_LABEL}=%'");
        let mark = self.client.column(marks).await?.pop();
        let login = self.client.column(format!("SHOW CREATE USER {}", account(name))).await?;
        let settings = vec![login, self.grants(name).await?];
        Ok(Some(Found { mark, marking: Marking::Afterwards, settings, lacks_access: false }))
    }

    /// Without those that the server gives by itself to whoever creates a routine.
    async fn grants(&mut self, name: &str) -> Result<Vec<String>> {
        let mut grants = self.client.column(format!("SHOW GRANTS FOR {}", account(name))).await?;
        grants.retain(|grant| !grant.starts_with("GRANT EXECUTE, ALTER ROUTINE ON "));
        grants.sort();
        Ok(grants)
    }

    async fn require_database(&mut self, name: &str) -> Result<()> {
        let exists = self.has_database(name).await?;
        exists.then_some(()).ok_or_else(|| Error::permanent(format!("the database {name:?} does not exist")))
    }

    pub(super) async fn create_user(&mut self, name: &str, user: &User) -> Result<()> {
        self.require_database(&user.database).await?;
        self.client.run(format!("CREATE USER {} ACCOUNT LOCK", account(name))).await.map(drop)
    }

    pub(super) async fn configure_user(&mut self, context: Context<'_>, user: &User) -> Result<()> {
        let desired = context.desired;
        self.require_database(&user.database).await?;
        let account = account(&desired.name);
        let routines = match user.access {
            Access::All => "",
            Access::Write => ", EXECUTE, SHOW VIEW",
            Access::Read => ", SHOW VIEW",
        };
        let (privileges, database) = (user.access.privileges(), identifier(&pattern(&user.database)));
        let grant =
            format!("{}; GRANT {privileges}{routines} ON {database}.* TO {account}", marking(desired, &desired.mark));

        // Revoking leaves the user without rights for a moment, so it is done only if there may be too many.
        self.client.run(&grant).await?;
        let grants = self.grants(&desired.name).await?;
        let has_only_ours = grants.len() == 3
            && grants.iter().any(|grant| grant.starts_with("GRANT USAGE ON *.*"))
            && !grants.iter().any(|grant| grant.contains("WITH GRANT OPTION"));
        if !has_only_ours || user.access != Access::All {
            self.client.run(format!("REVOKE ALL PRIVILEGES, GRANT OPTION FROM {account}; {grant}")).await?;
        }
        if !has_only_ours {
            // A session keeps its rights on the database that it is in.
            let elsewhere = format!("{} AND NOT ({})", equals("user", &desired.name), equals("db", &user.database));
            self.disconnect_on_all_nodes(context, &format!("{elsewhere} AND db IS NOT NULL")).await?;
        }

        let (login, limit) = (self.identified_by(&user.password), user.max_connections.unwrap_or(0));
        self.client
            .run(format!("ALTER USER {account} {login} WITH MAX_USER_CONNECTIONS {limit} ACCOUNT UNLOCK"))
            .await?;
        Ok(())
    }

    /// MariaDB logs statements as they come, so it gets the hash. MySQL takes passwords out of its logs itself.
    fn identified_by(&self, password: &str) -> String {
        if self.is_mariadb {
            format!("IDENTIFIED BY PASSWORD '*{}'", hex::encode_upper(Sha1::digest(Sha1::digest(password))))
        } else {
            format!("IDENTIFIED BY {}", text(password))
        }
    }

    pub(super) async fn remove_user(&mut self, context: Context<'_>, user: &User) -> Result<()> {
        let name = &context.desired.name;
        let account = account(name);
        // Mixed case and a sign, for servers that insist on strong passwords.
        let unknown = self.identified_by(&format!("Aa0-{}", uuid::Uuid::new_v4().simple()));
        self.client.run(format!("ALTER USER {account} {unknown} ACCOUNT LOCK")).await?;
        self.disconnect_on_all_nodes(context, &equals("user", name)).await?;

        // It has rights only in its own database, and a search of the others would be theirs to slow down.
        let definer = equals("definer", &format!("{name}@%"));
        let definitions = [("views", "table"), ("triggers", "trigger"), ("routines", "routine"), ("events", "event")];
        let definitions = definitions.map(|(table, noun)| {
            let home = text(&user.database);
            format!("SELECT 1 FROM information_schema.{table} WHERE {noun}_schema = {home} AND {definer}")
        });
        let is_needed = self.client.finds(definitions.join(" UNION ")).await?;
        let last = if is_needed { marking(context.desired, RETIRED) } else { format!("DROP USER {account}") };
        self.client.run(last).await.map(drop)
    }

    async fn disconnect_on_all_nodes(&mut self, context: Context<'_>, condition: &str) -> Result<()> {
        self.disconnect(condition).await?;
        for (host, port) in self.other_nodes().await? {
            let mut node = Self::open_node(context, &host, port).await?;
            node.disconnect(condition).await?;
            node.client.close().await;
        }
        Ok(())
    }

    /// Ends the sessions that meet a condition on the process list.
    pub(super) async fn disconnect(&mut self, condition: &str) -> Result<()> {
        // On Galera, the first query waits until this node has caught up. The server's own threads cannot be ended.
        let query = format!(
            "SELECT 1 FROM mysql.db LIMIT 0; SELECT id FROM information_schema.processlist
             WHERE {condition} AND id <> CONNECTION_ID() AND user <> 'system user'"
        );
        for id in self.client.column(query).await?.iter().filter_map(|id| id.parse::<u64>().ok()) {
            match self.client.try_run(format!("KILL CONNECTION {id}")).await {
                Err(error) if mysql_error_number(&error) != Some(NO_SUCH_CONNECTION) => {
                    return Err(self.client.explain(error));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The other members of a Galera cluster, which replicates accounts but not KILL.
    async fn other_nodes(&mut self) -> Result<Vec<(String, u16)>> {
        if !self.is_galera {
            return Ok(Vec::new());
        }
        let query = "SHOW STATUS WHERE variable_name IN ('wsrep_incoming_addresses', 'wsrep_local_index')";
        let status = self.client.run(query).await?;
        let value = |name| status.iter().find(|row| row[0] == name).map_or("", |row| &row[1]);
        Ok(others(value("wsrep_incoming_addresses"), value("wsrep_local_index").parse().ok()))
    }

    pub(super) async fn drop_retired_users(&mut self, database: &str) -> Result<()> {
        let query = format!(
            "SELECT user FROM mysql.db WHERE host = '%' AND db = {}
             AND user IN (SELECT user FROM mysql.db WHERE host = '%' AND db = '{RETIRED}')",
            text(&pattern(database))
        );
        for name in self.client.column(query).await? {
            self.client.run(format!("DROP USER IF EXISTS {}", account(&name))).await?;
        }
        Ok(())
    }
}

fn account(name: &str) -> String {
    format!("{}@'%'", identifier(name))
}

fn marking(desired: &Desired, mark: &str) -> String {
    format!("GRANT SHOW VIEW ON {}.* TO {}", identifier(mark), account(&desired.name))
}

/// GRANT reads a database's name as a LIKE pattern.
fn pattern(database: &str) -> String {
    database.replace('\\', r"\\").replace('_', r"\_").replace('%', r"\%")
}

/// An arbitrator has no address, and a node that does not know its own says AUTO or gives port 0.
fn others(addresses: &str, own_index: Option<usize>) -> Vec<(String, u16)> {
    let addresses = addresses.split(',').enumerate();
    addresses
        .filter(|(index, address)| Some(*index) != own_index && !["", "AUTO"].contains(address))
        .map(|(_, address)| {
            let split = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
            let (host, port) = split.unwrap_or((address, 0));
            (host.trim_matches(['[', ']']).to_owned(), if port == 0 { PORT } else { port })
        })
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn lists_the_other_nodes_that_have_an_address() {
        let others = super::others("own:3306,,AUTO,a.svc:3307,10.0.0.2:0,[fd00::1]:3308,[fd00::2],plain", Some(0));
        let expected = [("a.svc", 3307), ("10.0.0.2", 3306), ("fd00::1", 3308), ("fd00::2", 3306), ("plain", 3306)];
        assert_eq!(others, expected.map(|(host, port)| (host.to_owned(), port)));
    }
}
