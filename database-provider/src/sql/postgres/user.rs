//! A role that logs in.

use std::time::Duration;

use sutler_compositions::provider::{Error, OWNER_LABEL, Result};

use super::{Postgres, claim, identifier, owner_of, scram, text};
use crate::sql::{
    Dialect,
    link::{Rows, Visit},
    spec::{Access, User, Wish},
};

const MEMBERSHIPS: &str = "SELECT pg_get_userbyid(roleid) FROM pg_auth_members WHERE pg_get_userbyid(member) =";

impl Postgres {
    /// The last column of the first row is its comment.
    pub(super) async fn describe_user(&mut self, name: &str) -> Result<Rows> {
        let name = text(name);
        let query = format!(
            "SELECT has_table_privilege('pg_authid', 'SELECT'), rolcanlogin, rolconnlimit, rolvaliduntil = 'infinity',
                    rolcreatedb, rolcreaterole, ARRAY({MEMBERSHIPS} {name} ORDER BY 1),
                    ARRAY(SELECT s FROM pg_db_role_setting, unnest(setconfig) s WHERE setrole = r.oid AND s LIKE 'role=%'),
                    shobj_description(oid, 'pg_authid')
             FROM pg_roles r WHERE rolname = {name}"
        );
        let mut rows = self.link.run(query).await?;
        // Only a superuser can see that a password has changed.
        if rows.first().is_some_and(|row| row[0] == "t") {
            rows.push(self.link.column(format!("SELECT rolpassword FROM pg_authid WHERE rolname = {name}")).await?);
        }
        Ok(rows)
    }

    /// Acting as the owner of any other database might give a user the rights of an administrator.
    async fn require_managed(&mut self, database: &str) -> Result<()> {
        match self.describe_database(database).await?.pop().and_then(|mut row| row.pop()) {
            Some(mark) if mark.starts_with(OWNER_LABEL) => Ok(()),
            Some(_) => Err(Error::permanent(format!("the database {database:?} was not made or adopted by Sutler"))),
            None => Err(Error::permanent(format!("the database {database:?} does not exist"))),
        }
    }

    pub(super) async fn create_user(&mut self, wish: &Wish, user: &User) -> Result<()> {
        self.require_managed(&user.database).await?;
        let create = format!("CREATE ROLE {} NOLOGIN; {}", identifier(&wish.name), claim(&wish.name, &wish.mark));
        self.link.run(create).await.map(drop)
    }

    pub(super) async fn configure_user(&mut self, visit: Visit<'_>, user: &User) -> Result<()> {
        let wish = visit.wish;
        self.require_managed(&user.database).await?;
        let (role, database) = (identifier(&wish.name), identifier(&user.database));
        let owner = identifier(&owner_of(&user.database));

        let mut statements = vec![claim(&wish.name, &wish.mark)];
        for group in self.link.column(format!("{MEMBERSHIPS} {}", text(&wish.name))).await? {
            statements.push(format!("REVOKE {} FROM {role}", identifier(&group)));
        }
        if user.access == Access::All {
            statements.push(format!("GRANT {owner} TO {role}"));
            statements.push(format!("ALTER ROLE {role} IN DATABASE {database} SET role = {owner}"));
        } else {
            Self::grant_on_contents(visit, user).await?;
            statements.push(format!("GRANT CONNECT ON DATABASE {database} TO {role}"));
            statements.push(format!("ALTER ROLE {role} IN DATABASE {database} RESET role"));
        }
        statements.push(format!(
            "ALTER ROLE {role} LOGIN NOCREATEDB NOCREATEROLE VALID UNTIL 'infinity' CONNECTION LIMIT {} PASSWORD {}",
            user.max_connections.map_or(-1, i64::from),
            text(&scram::verifier(&user.password))
        ));
        self.link.run(statements.join(";")).await.map(drop)
    }

    /// Covers what the database's owner has now, and what it creates later.
    async fn grant_on_contents(visit: Visit<'_>, user: &User) -> Result<()> {
        let (role, owner) = (identifier(&visit.wish.name), identifier(&owner_of(&user.database)));
        let on_sequences = if user.access == Access::Read { "SELECT" } else { "SELECT, USAGE" };
        let mut inside = Self::open_database(visit, &user.database).await?;
        // Only what the owner has: extensions may have added objects that belong to a superuser.
        let owns = |column| format!("pg_has_role({}, {column}, 'USAGE')", text(&owner_of(&user.database)));
        let query = format!(
            "SELECT 'SCHEMA', quote_ident(nspname) FROM pg_namespace WHERE {} AND nspname !~ '^pg_' UNION ALL
             SELECT CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, oid::regclass::text FROM pg_class
             WHERE {} AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND relpersistence <> 't'",
            owns("nspowner"),
            owns("relowner")
        );
        let objects = inside.link.run(query).await?;

        let mut statements = vec![format!("SET LOCAL ROLE {owner}")];
        for (class, privileges) in
            [("SCHEMA", "USAGE"), ("TABLE", user.access.privileges()), ("SEQUENCE", on_sequences)]
        {
            let present = objects.iter().filter(|row| row[0] == class).map(|row| ("", row.join(" ")));
            for (prefix, target) in present.chain([("ALTER DEFAULT PRIVILEGES", format!("{class}S"))]) {
                statements.push(format!("{prefix} REVOKE ALL ON {target} FROM {role}"));
                statements.push(format!("{prefix} GRANT {privileges} ON {target} TO {role}"));
            }
        }
        let result = inside.link.run(statements.join(";")).await;
        inside.close().await;
        result.map(drop)
    }

    pub(super) async fn remove_user(&mut self, visit: Visit<'_>, user: &User) -> Result<()> {
        let name = &visit.wish.name;
        self.link.run(format!("ALTER ROLE {} NOLOGIN PASSWORD NULL", identifier(name))).await?;
        let disconnect =
            format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = {}", text(name));
        while self.link.finds(&disconnect).await? {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.drop_role(visit, name, Some(&user.database)).await
    }
}
