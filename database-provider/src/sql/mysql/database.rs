//! A database, marked by its comment where the server has those.

use sutler_compositions::provider::{OWNER_LABEL, Result};

use super::{Mysql, equals, identifier, text};
use crate::sql::{
    spec::{Database, Desired},
    state::{Found, Marking},
};

impl Mysql {
    pub(super) async fn find_database(&mut self, name: &str, database: &Database) -> Result<Option<Found>> {
        let (comment, marking) =
            if self.is_mariadb { ("schema_comment", Marking::AtCreation) } else { ("''", Marking::Never) };
        // What the catalog leaves open is the users' to change.
        let encoding = database.encoding.as_ref().map_or("''", |_| "default_character_set_name");
        let collation = database.collation.as_ref().map_or("''", |_| "default_collation_name");
        let named = equals("schema_name", name);
        let query = format!("SELECT {encoding}, {collation}, {comment} FROM information_schema.schemata WHERE {named}");
        Ok(self.client.run(query).await?.pop().map(|mut row| {
            let mark = row.pop().filter(|comment| comment.starts_with(OWNER_LABEL));
            Found { mark, marking, settings: vec![row], lacks_access: false }
        }))
    }

    pub(super) async fn create_database(&mut self, desired: &Desired, database: &Database) -> Result<()> {
        let is_open = database.encoding.is_none() && database.collation.is_none();
        let default = if is_open { " CHARACTER SET utf8mb4" } else { "" };
        let options = self.options(desired, database);
        self.client.run(format!("CREATE DATABASE {}{default}{options}", identifier(&desired.name))).await.map(drop)
    }

    pub(super) async fn configure_database(&mut self, desired: &Desired, database: &Database) -> Result<()> {
        let options = self.options(desired, database);
        if !options.is_empty() {
            self.client.run(format!("ALTER DATABASE {}{options}", identifier(&desired.name))).await?;
        }
        Ok(())
    }

    /// Neither a session in it nor a foreign key of another database holds it up.
    pub(super) async fn remove_database(&mut self, name: &str) -> Result<()> {
        self.disconnect(&equals("db", name)).await?;
        self.client.run(format!("SET foreign_key_checks = 0; DROP DATABASE {}", identifier(name))).await.map(drop)
    }

    fn options(&self, desired: &Desired, database: &Database) -> String {
        let mark = self.is_mariadb.then_some(&desired.mark);
        [("CHARACTER SET", database.encoding.as_ref()), ("COLLATE", database.collation.as_ref()), ("COMMENT", mark)]
            .into_iter()
            .filter_map(|(option, value)| Some(format!(" {option} {}", text(value?))))
            .collect()
    }
}
