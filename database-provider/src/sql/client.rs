//! One administrator's connection to either kind of server. Everything comes back as text.

use std::{io, net::IpAddr};

use futures::TryFutureExt;
use sqlx::{
    AssertSqlSafe, ColumnIndex, ConnectOptions, Connection, Decode, Executor, MySqlConnection, PgConnection, Row,
    mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlSslMode},
    postgres::{PgConnectOptions, PgSslMode},
};
use sutler_compositions::{
    host::{Route, Router},
    provider::{Error, Request, Result},
};

use super::{
    bridge::{Bridge, Protocol},
    spec::Desired,
};
use crate::server::TlsMode;

/// NULL is the empty text.
pub type Rows = Vec<Vec<String>>;

/// One resource, and the way to its server.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub desired: &'a Desired,
    pub request: &'a Request,
    pub router: &'a dyn Router,
}

pub struct Client {
    driver: Driver,
    host: String,
    _route: Route,
}

enum Driver {
    Mysql(MySqlConnection),
    Postgres(PgConnection),
}

impl Client {
    /// `host` is the server's own or that of another node of its cluster, which must show the server's certificate.
    pub async fn mysql(context: Context<'_>, host: &str, port: u16, user: &str) -> Result<Self> {
        let server = &context.desired.server;
        let route = context.router.route(&context.request.cluster, host, port).await?;
        let mut options = MySqlConnectOptions::new()
            .host(&route.host)
            .port(route.port)
            .tls_sni_servername(&server.host)
            .username(user)
            .password(&server.password)
            .disable_statement_logging();
        if let Some(ca) = server.ca() {
            options = options.ssl_ca_from_pem(ca.into());
        }
        if let Some(database) = &context.desired.login_database {
            options = options.database(database);
        }
        let driver = match server.tls_mode() {
            None => options.ssl_mode(MySqlSslMode::Preferred).connect().await,
            Some(TlsMode::VerifyFull) => options.ssl_mode(MySqlSslMode::VerifyIdentity).connect().await,
            Some(TlsMode::VerifyCa) => {
                let bridge = Bridge::open(server).await?;
                let options =
                    options.host(&Bridge::HOST.to_string()).port(bridge.port).ssl_mode(MySqlSslMode::Required);
                across(bridge.link(&route, Protocol::Mysql), options.connect()).await
            }
        };
        let driver = driver.map_err(|error| explain(host, error))?;
        Ok(Self { driver: Driver::Mysql(driver), host: host.to_owned(), _route: route })
    }

    pub async fn postgres(context: Context<'_>, user: &str, database: &str) -> Result<Self> {
        let server = &context.desired.server;
        let route = server.route(context.router, context.request, 5432).await?;
        let mut options = PgConnectOptions::new_without_pgpass()
            .host(&route.host)
            .port(route.port)
            .username(user)
            .password(&server.password)
            .database(database)
            .application_name("sutler")
            // PgBouncer refuses a login that sets this.
            .extra_float_digits(None)
            .disable_statement_logging();
        if let Ok(address) = route.host.parse::<IpAddr>() {
            options = options.host(&server.host).hostaddr(address);
        }
        if let Some(ca) = server.ca() {
            options = options.ssl_root_cert_from_pem(ca.into());
        }
        let driver = match server.tls_mode() {
            None => options.ssl_mode(PgSslMode::Prefer).connect().await,
            Some(TlsMode::VerifyFull) => options.ssl_mode(PgSslMode::VerifyFull).connect().await,
            Some(TlsMode::VerifyCa) => {
                let bridge = Bridge::open(server).await?;
                let options =
                    options.hostaddr(IpAddr::from(Bridge::HOST)).port(bridge.port).ssl_mode(PgSslMode::Require);
                across(bridge.link(&route, Protocol::Postgres), options.connect()).await
            }
        };
        let driver = driver.map_err(|error| explain(&server.host, error))?;
        Ok(Self { driver: Driver::Postgres(driver), host: server.host.clone(), _route: route })
    }

    /// Runs one or more statements, in which the caller has quoted every name and text.
    pub async fn run(&mut self, sql: impl Into<String>) -> Result<Rows> {
        self.try_run(sql).await.map_err(|error| self.explain(error))
    }

    pub async fn try_run(&mut self, sql: impl Into<String>) -> sqlx::Result<Rows> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql.into()));
        match &mut self.driver {
            Driver::Mysql(driver) => texts(driver.fetch_all(sql).await?),
            Driver::Postgres(driver) => texts(driver.fetch_all(sql).await?),
        }
    }

    /// The first column of the first row.
    pub async fn value(&mut self, sql: impl Into<String>) -> Result<Option<String>> {
        Ok(self.column(sql).await?.into_iter().next())
    }

    /// The first column of each row.
    pub async fn column(&mut self, sql: impl Into<String>) -> Result<Vec<String>> {
        Ok(self.run(sql).await?.into_iter().filter_map(|row| row.into_iter().next()).collect())
    }

    pub async fn finds(&mut self, sql: impl Into<String>) -> Result<bool> {
        Ok(!self.run(sql).await?.is_empty())
    }

    pub fn explain(&self, error: sqlx::Error) -> Error {
        explain(&self.host, error)
    }

    /// Says goodbye, which keeps warnings out of the server's log.
    pub async fn close(self) {
        let _ = match self.driver {
            Driver::Mysql(driver) => driver.close().await,
            Driver::Postgres(driver) => driver.close().await,
        };
    }
}

/// The side that fails first has the cause.
async fn across<C>(
    link: impl Future<Output = io::Result<()>>,
    login: impl Future<Output = sqlx::Result<C>>,
) -> sqlx::Result<C> {
    Ok(tokio::try_join!(link.err_into(), login)?.1)
}

fn texts<R: Row>(rows: Vec<R>) -> sqlx::Result<Rows>
where
    usize: ColumnIndex<R>,
    for<'r> Option<String>: Decode<'r, R::Database>,
{
    let text = |row: &R, index| row.try_get_unchecked::<Option<String>, _>(index).map(Option::unwrap_or_default);
    rows.iter().map(|row| (0..row.len()).map(|index| text(row, index)).collect()).collect()
}

pub fn has_sql_state(error: &sqlx::Error, state: &str) -> bool {
    error.as_database_error().and_then(|refusal| refusal.code()).is_some_and(|code| code == state)
}

pub fn mysql_error_number(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

fn explain(host: &str, error: sqlx::Error) -> Error {
    let explained = match &error {
        sqlx::Error::Database(refusal) => {
            // Unsupported, bad data, bad login, objects in the way, unknown database, bad statement or no right.
            const LASTING: [&str; 6] = ["0A", "22", "28", "2B", "3D", "42"];
            let permanent = match mysql_error_number(&error) {
                Some(1203 | 1226) => false, // too many connections
                // The database or user exists, an unknown collation, a long name, a weak password.
                Some(1007 | 1396 | 1273 | 1470 | 1819) => true,
                _ => refusal.code().is_some_and(|state| LASTING.iter().any(|class| state.starts_with(class))),
            };
            Error::new(format!("{host} refused: {}", refusal.message()), permanent)
        }
        sqlx::Error::Tls(cause) => Error::permanent(format!("TLS with {host} failed: {cause}")),
        sqlx::Error::Io(cause) if cause.kind() == io::ErrorKind::InvalidData => {
            Error::permanent(format!("TLS with {host} failed: {cause}"))
        }
        sqlx::Error::Io(cause) => Error::transient(format!("cannot reach {host}: {cause}")),
        _ => Error::transient(format!("cannot talk to {host}: {error}")),
    };
    explained.with_source(error)
}
