//! PostgreSQL 13 and later, with an administrator who needs only CREATEDB and CREATEROLE.
//!
//! Each database belongs to a role of its own that cannot log in. Users act as that role, so what one of them
//! creates belongs to all. Roles carry the mark as their comment, which their members cannot change.

mod database;
mod grants;
mod prepared;
mod public;
mod retire;
mod roles;
mod scram;
mod user;

use std::time::Duration;

use async_trait::async_trait;
use sutler_compositions::{
    host::Host,
    provider::{Error, OWNER_LABEL, Result},
};

use super::{
    Dialect,
    client::{Client, Context, Rows, has_sql_state},
    migrations::Run,
    spec::{Desired, Object},
    state::{Found, Marking, Memo},
};

/// The server cuts longer names short without an error.
const NAME_LIMIT: usize = 63;
const OWNER_SUFFIX: &str = "_owner";
const INSUFFICIENT_PRIVILEGE: &str = "42501";
const LOCK_NOT_AVAILABLE: &str = "55P03";
/// For a statement that has another way to go if a tenant holds the lock.
const BRIEF_LOCK_WAIT: &str = "SET LOCAL lock_timeout = '2s'";
/// How long work in a tenant's database may take, if it can be put off.
const VISIT_LIMIT: Duration = Duration::from_secs(8);

/// A role as the server has it.
struct Role {
    comment: String,
    /// It is a database's owner role, and so never a user, although the two bear the same mark.
    is_owner: bool,
    owns_database: bool,
}

pub struct Postgres {
    client: Client,
    /// Since 16, `CREATEROLE` gives power only over the roles on which one has `ADMIN OPTION`, and each membership
    /// is its grantor's.
    is_16_or_later: bool,
}

impl Postgres {
    async fn open_database(context: Context<'_>, database: &str) -> Result<Self> {
        let mut client = Client::postgres(context, Self::admin(context.desired), database).await?;
        // A database's users choose its default settings, and must not steer the administrator with them.
        let version = client
            .value(
                "SET ROLE NONE; SET search_path = pg_catalog, pg_temp; SET default_transaction_read_only = off;
             SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0; SET lock_timeout = '20s';
             SELECT current_setting('server_version_num')::int >= 160000",
            )
            .await?;
        Ok(Self { client, is_16_or_later: version.as_deref() == Some("t") })
    }

    /// Several statements at once are one transaction.
    async fn run_inside(context: Context<'_>, database: &str, sql: String) -> Result<()> {
        let mut inside = Self::open_database(context, database).await?;
        let result = inside.client.run(sql).await;
        inside.close().await;
        result.map(drop)
    }

    /// Sutler gives each user an expiry time, and an owner role none. That tells them apart while no database does.
    async fn role(&mut self, name: &str) -> Result<Option<Role>> {
        let query = format!(
            "SELECT shobj_description(oid, 'pg_authid'),
                    EXISTS (SELECT FROM pg_database WHERE datdba = r.oid AND datname || '{OWNER_SUFFIX}' = rolname),
                    NOT rolcanlogin AND coalesce(rolvaliduntil, '-infinity') = '-infinity'
             FROM pg_roles r WHERE rolname = {}",
            text(name)
        );
        Ok(self.client.run(query).await?.pop().map(|row| {
            let owns_database = row[1] == "t";
            let is_owner = owns_database || (name.ends_with(OWNER_SUFFIX) && row[2] == "t");
            Role { comment: row[0].clone(), is_owner, owns_database }
        }))
    }

    /// Ends the sessions that meet a condition on `pg_stat_activity`, and waits until they are gone.
    async fn disconnect(&mut self, condition: &str) -> Result<()> {
        while self.client.finds(terminate(condition)).await? {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// Some servers keep their system identifier from the administrator. All tell when they started.
    async fn server_ids(&mut self) -> Result<Vec<String>> {
        let mut ids = self.client.column("SELECT extract(epoch FROM pg_postmaster_start_time())").await?;
        match self.client.try_run("SELECT system_identifier FROM pg_control_system()").await {
            Ok(rows) => ids.extend(rows.concat()),
            Err(error) if has_sql_state(&error, INSUFFICIENT_PRIVILEGE) => {}
            Err(error) => return Err(self.client.explain(error)),
        }
        Ok(ids)
    }
}

#[async_trait]
impl Dialect for Postgres {
    const KIND: &str = "postgres";
    const ADMIN: &str = "postgres";
    const REVISION: u32 = 2;

    async fn open(context: Context<'_>) -> Result<Self> {
        let desired = context.desired;
        let limit = if desired.holds_data() { NAME_LIMIT - OWNER_SUFFIX.len() } else { NAME_LIMIT };
        if desired.name.len() > limit {
            return Err(Error::permanent(format!("the name {:?} is longer than {limit} bytes", desired.name)));
        }
        Self::open_database(context, desired.login_database.as_deref().unwrap_or("postgres")).await
    }

    async fn find(&mut self, context: Context<'_>) -> Result<Option<Found>> {
        let mut settings: Rows = match &context.desired.object {
            Object::Database(_) => self.describe_database(&context.desired.name).await?,
            Object::User(_) => self.describe_user(&context.desired.name).await?,
        };
        let Some(comment) = settings.first_mut().and_then(Vec::pop) else { return Ok(None) };
        let mark = comment.starts_with(OWNER_LABEL).then_some(comment);
        let lacks_access = match context.desired.home().filter(|_| !context.request.policy.observe) {
            Some(home) => self.lacks_access(&context.desired.name, home).await?,
            None => false,
        };
        Ok(Some(Found { mark, marking: Marking::AtCreation, settings, lacks_access }))
    }

    async fn check_supported(&mut self, context: Context<'_>) -> Result<()> {
        match &context.desired.object {
            Object::Database(_) => self.vet_database(context).await,
            Object::User(user) => self.vet_user(context.desired, user).await,
        }
    }

    async fn has_database(&mut self, name: &str) -> Result<bool> {
        self.client.finds(format!("SELECT 1 FROM pg_database WHERE datname = {}", text(name))).await
    }

    /// The oids tell servers apart that began as copies of one another.
    async fn uids(&mut self, desired: &Desired) -> Result<Vec<String>> {
        let role = |name: &str| {
            format!("SELECT 'role/' || oid || '/' || rolname FROM pg_roles WHERE rolname = {}", text(name))
        };
        let query = match &desired.object {
            Object::Database(_) => format!(
                "SELECT 'database/' || oid || '/' || datname FROM pg_database WHERE datname = {} UNION ALL {}",
                text(&desired.name),
                role(&owner_of(&desired.name))
            ),
            // The role is the database's. Deleting such a user takes away only the login.
            Object::User(_) if self.role(&desired.name).await?.is_some_and(|role| role.is_owner) => {
                return Ok(Vec::new());
            }
            Object::User(_) => role(&desired.name),
        };
        let (objects, servers) = (self.client.column(query).await?, self.server_ids().await?);
        Ok(servers.iter().flat_map(|id| objects.iter().map(move |object| format!("postgres/{id}/{object}"))).collect())
    }

    async fn create(&mut self, context: Context<'_>) -> Result<()> {
        match &context.desired.object {
            Object::Database(database) => self.create_database(context, database).await,
            Object::User(user) => self.create_user(context.desired, user).await,
        }
    }

    async fn configure(&mut self, context: Context<'_>, memo: &mut Memo, host: &dyn Host) -> Result<()> {
        match &context.desired.object {
            Object::Database(database) => self.configure_database(context, database).await,
            Object::User(user) => self.configure_user(context, user, memo, host).await,
        }
    }

    async fn migrate(&mut self, context: Context<'_>, revision: u32, run: Run) -> Result<()> {
        let desired = context.desired;
        match (revision, &desired.object) {
            (1, Object::Database(_)) => self.take_admin_option(&owner_of(&desired.name), &desired.mark, run).await,
            (1, Object::User(_)) => self.take_admin_option(&desired.name, &desired.mark, run).await,
            (2, Object::Database(_)) => Self::settle_public(context, run).await,
            _ => Ok(()),
        }
    }

    async fn remove(&mut self, context: Context<'_>) -> Result<()> {
        match &context.desired.object {
            Object::Database(_) => self.remove_database(context).await,
            Object::User(user) => self.remove_user(context, user).await,
        }
    }

    async fn clean_up(&mut self, context: Context<'_>) -> Result<()> {
        let desired = context.desired;
        let owner = owner_of(&desired.name);
        let is_left_over = |role: Role| role.comment == desired.mark && role.is_owner && !role.owns_database;
        match desired.home() {
            Some(home) => self.hand_over_retired(context, home).await?,
            None if self.role(&owner).await?.is_some_and(is_left_over) => self.retire(&owner, &desired.name).await?,
            None => {}
        }
        self.drop_retired().await
    }

    async fn close(self) {
        self.client.close().await;
    }
}

fn owner_of(database: &str) -> String {
    format!("{database}{OWNER_SUFFIX}")
}

fn end_of(run: Run) -> &'static str {
    match run {
        Run::Dry => "ROLLBACK",
        Run::Real => "COMMIT",
    }
}

fn terminate(condition: &str) -> String {
    format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND {condition}")
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Reads the same whatever `standard_conforming_strings` says.
fn text(value: &str) -> String {
    format!("E'{}'", value.replace('\\', r"\\").replace('\'', "''"))
}
