//! A database and the role that owns it.

use sutler_compositions::provider::{Error, OWNER_LABEL, Result};

use super::{Postgres, claim, identifier, owner_of, text};
use crate::sql::{
    Dialect,
    link::{Rows, Visit},
    spec::Database,
};

impl Postgres {
    /// The last column is the comment on its owner, if that is the role made for it.
    pub(super) async fn describe_database(&mut self, name: &str) -> Result<Rows> {
        let query = format!(
            "SELECT datallowconn, has_database_privilege('public', oid, 'CONNECT'),
                    CASE WHEN pg_get_userbyid(datdba) = {} THEN shobj_description(datdba, 'pg_authid') END
             FROM pg_database WHERE datname = {}",
            text(&owner_of(name)),
            text(name)
        );
        self.link.run(query).await
    }

    async fn make_owner(&mut self, visit: Visit<'_>) -> Result<String> {
        let Visit { wish, request, .. } = visit;
        let owner = owner_of(&wish.name);
        let create = match self.comment_on(&owner).await? {
            None => format!("CREATE ROLE {} NOLOGIN;", identifier(&owner)),
            Some(mark) if mark == wish.mark || request.permits.adopt && mark.starts_with(OWNER_LABEL) => String::new(),
            Some(_) => {
                let message = format!("the role {owner:?} already exists and does not belong to this instance");
                return Err(Error::permanent(message));
            }
        };
        self.link.run(create + &claim(&owner, &wish.mark)).await?;
        Ok(identifier(&owner))
    }

    pub(super) async fn create_database(&mut self, visit: Visit<'_>, database: &Database) -> Result<()> {
        let owner = self.make_owner(visit).await?;
        let encoding = text(database.encoding.as_deref().unwrap_or("UTF8"));
        let locale = database.collation.as_deref().map(|name| format!("LOCALE {}", text(name))).unwrap_or_default();
        // Closed at first, because everyone may connect to a new database.
        let statement = format!(
            "CREATE DATABASE {} OWNER {owner} TEMPLATE template0 ENCODING {encoding} {locale} ALLOW_CONNECTIONS false",
            identifier(&visit.wish.name)
        );
        self.link.run(statement).await.map(drop)
    }

    pub(super) async fn configure_database(&mut self, visit: Visit<'_>, database: &Database) -> Result<()> {
        let name = &visit.wish.name;
        let given = |value: &Option<String>| value.as_deref().map_or("NULL".to_owned(), text);
        let query = format!(
            "SELECT pg_get_userbyid(datdba), encoding <> pg_char_to_encoding({}) OR datcollate <> {}
             FROM pg_database WHERE datname = {}",
            given(&database.encoding),
            given(&database.collation),
            text(name)
        );
        let Some(row) = self.link.run(query).await?.pop() else { return Ok(()) };
        if row[1] == "t" {
            return Err(Error::permanent("PostgreSQL cannot change the encoding or collation of a database"));
        } else if row[0] == owner_of(name) {
            self.make_owner(visit).await?;
        } else {
            self.take_over(visit, &row[0]).await?;
        }
        let database = identifier(name);
        let open =
            format!("REVOKE ALL ON DATABASE {database} FROM PUBLIC; ALTER DATABASE {database} ALLOW_CONNECTIONS true");
        self.link.run(open).await.map(drop)
    }

    /// Moves a database and its contents to our role, of which the old owner becomes a member and so keeps working.
    async fn take_over(&mut self, visit: Visit<'_>, old_owner: &str) -> Result<()> {
        let name = &visit.wish.name;
        // REASSIGN OWNED would move those other databases too.
        let others = format!(
            "SELECT 1 FROM pg_database WHERE pg_get_userbyid(datdba) = {} AND datname <> {}",
            text(old_owner),
            text(name)
        );
        if old_owner == Self::admin(visit.wish) || self.link.finds(others).await? {
            return Err(Error::permanent(format!(
                "to adopt {}, first give it and its tables to a role that owns no other database and is not the \
                 administrator",
                visit.wish.title()
            )));
        }
        let (old, new) = (identifier(old_owner), self.make_owner(visit).await?);
        self.link.run(format!("GRANT {new} TO {old}; GRANT {old} TO CURRENT_USER")).await?;
        Self::run_inside(visit, name, format!("REASSIGN OWNED BY {old} TO {new}")).await
    }
}
