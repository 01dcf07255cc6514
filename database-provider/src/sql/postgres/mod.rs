//! PostgreSQL 13 and later, with an administrator who needs only CREATEDB and CREATEROLE.
//!
//! Each database belongs to a role of its own that cannot log in. Users act as that role, so what one of them
//! creates belongs to all. Roles carry the mark as their comment, which their members cannot change.

mod database;
mod scram;
mod user;

use async_trait::async_trait;
use sutler_compositions::provider::{Error, OWNER_LABEL, Result};

use super::{
    Dialect,
    link::{Link, Rows, Visit},
    spec::Thing,
    verdict::{Found, Marking},
};

/// The server cuts longer names short without an error.
const NAME_LIMIT: usize = 63;
const OWNER_SUFFIX: &str = "_owner";

pub struct Postgres {
    link: Link,
}

impl Postgres {
    async fn open_database(visit: Visit<'_>, database: &str) -> Result<Self> {
        let mut link = Link::postgres(visit, Self::admin(visit.wish), database).await?;
        // A database's users choose its default settings, and must not steer the administrator with them.
        link.run(
            "SET ROLE NONE; SET search_path = pg_catalog, pg_temp; SET default_transaction_read_only = off;
             SET statement_timeout = 0; SET lock_timeout = '20s'",
        )
        .await?;
        Ok(Self { link })
    }

    /// Several statements at once are one transaction.
    async fn run_inside(visit: Visit<'_>, database: &str, sql: String) -> Result<()> {
        let mut inside = Self::open_database(visit, database).await?;
        let result = inside.link.run(sql).await;
        inside.close().await;
        result.map(drop)
    }

    /// None if there is no such role.
    async fn comment_on(&mut self, role: &str) -> Result<Option<String>> {
        let query = format!("SELECT shobj_description(oid, 'pg_authid') FROM pg_roles WHERE rolname = {}", text(role));
        Ok(self.link.column(query).await?.pop())
    }

    /// Hands what the role owns in `home` to that database's owner. Elsewhere it drops the role's rights and
    /// trinkets, but where the role owns tables it touches nothing, and the server then refuses to drop the role.
    async fn drop_role(&mut self, visit: Visit<'_>, name: &str, home: Option<&str>) -> Result<()> {
        let role = identifier(name);
        let query = format!(
            "SELECT datname, bool_or(deptype = 'o' AND classid = 'pg_class'::regclass)
             FROM pg_shdepend JOIN pg_database d ON d.oid = dbid JOIN pg_roles r ON r.oid = refobjid
             WHERE rolname = {} GROUP BY datname",
            text(name)
        );
        let mut disowned_shared = false;
        for row in self.link.run(query).await? {
            let (database, owns_tables) = (row[0].as_str(), row[1] == "t");
            let sql = if home == Some(database) {
                format!("REASSIGN OWNED BY {role} TO {}; DROP OWNED BY {role}", identifier(&owner_of(database)))
            } else if owns_tables {
                let message = format!("the role {name:?} owns tables in the database {database:?}; move or drop them");
                return Err(Error::permanent(message));
            } else {
                format!("DROP OWNED BY {role}")
            };
            Self::run_inside(visit, database, sql).await?;
            disowned_shared = true;
        }
        let disown = if disowned_shared { String::new() } else { format!("DROP OWNED BY {role};") };
        self.link.run(format!("{disown} DROP ROLE {role}")).await.map(drop)
    }
}

#[async_trait]
impl Dialect for Postgres {
    const KIND: &str = "postgres";
    const ADMIN: &str = "postgres";

    async fn open(visit: Visit<'_>) -> Result<Self> {
        let wish = visit.wish;
        let limit = if wish.holds_data() { NAME_LIMIT - OWNER_SUFFIX.len() } else { NAME_LIMIT };
        if wish.name.len() > limit {
            return Err(Error::permanent(format!("the name {:?} is longer than {limit} bytes", wish.name)));
        }
        Self::open_database(visit, wish.login_database.as_deref().unwrap_or("postgres")).await
    }

    async fn find(&mut self, visit: Visit<'_>) -> Result<Option<Found>> {
        let mut settings: Rows = match &visit.wish.thing {
            Thing::Database(_) => self.describe_database(&visit.wish.name).await?,
            Thing::User(_) => self.describe_user(&visit.wish.name).await?,
        };
        let Some(comment) = settings.first_mut().and_then(Vec::pop) else { return Ok(None) };
        let mark = comment.starts_with(OWNER_LABEL).then_some(comment);
        Ok(Some(Found { mark, marking: Marking::AtCreation, settings }))
    }

    async fn create(&mut self, visit: Visit<'_>) -> Result<()> {
        match &visit.wish.thing {
            Thing::Database(database) => self.create_database(visit, database).await,
            Thing::User(user) => self.create_user(visit.wish, user).await,
        }
    }

    async fn configure(&mut self, visit: Visit<'_>) -> Result<()> {
        match &visit.wish.thing {
            Thing::Database(database) => self.configure_database(visit, database).await,
            Thing::User(user) => self.configure_user(visit, user).await,
        }
    }

    async fn remove(&mut self, visit: Visit<'_>) -> Result<()> {
        match &visit.wish.thing {
            Thing::Database(_) => {
                self.link.run(format!("DROP DATABASE {} WITH (FORCE)", identifier(&visit.wish.name))).await.map(drop)
            }
            Thing::User(user) => self.remove_user(visit, user).await,
        }
    }

    async fn tidy(&mut self, visit: Visit<'_>) -> Result<()> {
        let owner = owner_of(&visit.wish.name);
        if visit.wish.holds_data() && self.comment_on(&owner).await?.as_ref() == Some(&visit.wish.mark) {
            self.drop_role(visit, &owner, None).await?;
        }
        Ok(())
    }

    async fn close(self) {
        self.link.close().await;
    }
}

fn owner_of(database: &str) -> String {
    format!("{database}{OWNER_SUFFIX}")
}

/// Marks a role, and lets the administrator act for it.
fn claim(role: &str, mark: &str) -> String {
    let role = identifier(role);
    format!("COMMENT ON ROLE {role} IS {}; GRANT {role} TO CURRENT_USER", text(mark))
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Reads the same whatever `standard_conforming_strings` says.
fn text(value: &str) -> String {
    format!("E'{}'", value.replace('\\', r"\\").replace('\'', "''"))
}
