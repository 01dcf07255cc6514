//! A connection to one Redis or Sentinel, as its administrator.

use std::collections::BTreeSet;

use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, InfoDict, Pipeline, RedisConnectionInfo, RedisError, Value,
    aio::MultiplexedConnection, cmd,
};
use sutler_compositions::{
    digest,
    host::{Route, Router},
    provider::{Error, Request},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use super::{DEFAULT_PORT, DEFAULT_USER};
use crate::{server::Server, tls::Connector};

pub enum Failure {
    /// Nothing answered, so nothing is being served there.
    Down(Error),
    Refused(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Down(error) | Failure::Refused(error)) = failure;
        error
    }
}

/// A user as the server has it.
pub struct Account {
    pub hashes: BTreeSet<String>,
    pub open_to_all: bool,
    /// A digest of what it may do, in the server's own wording.
    pub rights: String,
}

impl Account {
    pub fn digest(&self) -> String {
        digest::of_json(&serde_json::json!([self.hashes, self.rights]))
    }
}

pub struct Session {
    connection: MultiplexedConnection,
    host: String,
    _route: Route,
}

impl Session {
    pub async fn open(server: &Server, router: &dyn Router, request: &Request) -> Result<Self, Failure> {
        let host = server.host.clone();
        let tls = server.tls_mode().map(|mode| Connector::new(server, mode)).transpose().map_err(Failure::Refused)?;
        let route = server.route(router, request, DEFAULT_PORT).await.map_err(Failure::Down)?;
        let unreachable = |error| Error::transient(format!("cannot reach {host}")).because(error);
        let stream = TcpStream::connect((route.host.as_str(), route.port)).await;
        let stream = stream.map_err(|error| Failure::Down(unreachable(error)))?;
        let connection = match tls {
            None => speak(stream).await,
            Some(connector) => match connector.connect(stream).await {
                Ok(stream) => speak(stream).await,
                Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                    return Err(Failure::Refused(unreachable(error)));
                }
                Err(error) => return Err(Failure::Down(unreachable(error))),
            },
        };
        let connection = connection.map_err(|error| failure(&host, &error))?;
        let mut session = Self { connection, host, _route: route };
        let user = server.user.as_deref().unwrap_or(DEFAULT_USER);
        session.query::<()>(cmd("AUTH").arg(user).arg(&server.password)).await?;
        Ok(session)
    }

    pub async fn account(&mut self, user: &str) -> Result<Option<Account>, Failure> {
        let fields: Option<Vec<Value>> = self.query(cmd("ACL").arg("GETUSER").arg(user)).await?;
        let Some(fields) = fields else { return Ok(None) };
        let (mut hashes, mut open_to_all, mut rights) = (BTreeSet::new(), false, String::new());
        for [name, value] in fields.as_chunks().0 {
            let texts = || BTreeSet::<String>::from_redis_value_ref(value).unwrap_or_default();
            match String::from_redis_value_ref(name).unwrap_or_default().as_str() {
                "passwords" => hashes = texts(),
                name => {
                    open_to_all |= name == "flags" && texts().contains("nopass");
                    rights += &format!("{value:?}");
                }
            }
        }
        Ok(Some(Account { hashes, open_to_all, rights: digest::of_bytes(rights.as_bytes()) }))
    }

    /// None if the administrator may not ask for it.
    pub async fn run_id(&mut self) -> Result<Option<String>, Failure> {
        match cmd("INFO").arg("server").query_async::<InfoDict>(&mut self.connection).await {
            Ok(info) => Ok(info.get("run_id")),
            Err(error) if error.code() == Some("NOPERM") => Ok(None),
            Err(error) => Err(failure(&self.host, &error)),
        }
    }

    pub async fn is_master(&mut self) -> Result<bool, Failure> {
        let role: Vec<Value> = self.query(&cmd("ROLE")).await?;
        Ok(matches!(role.first(), Some(Value::BulkString(role)) if role == b"master"))
    }

    /// Writes the users to the server's ACL file. Most servers have none, and refuse.
    pub async fn save_users(&mut self) {
        let _ = self.query::<()>(cmd("ACL").arg("SAVE")).await;
    }

    pub async fn run(&mut self, commands: &Pipeline) -> Result<(), Failure> {
        commands.exec_async(&mut self.connection).await.map_err(|error| failure(&self.host, &error))
    }

    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Failure> {
        command.query_async(&mut self.connection).await.map_err(|error| failure(&self.host, &error))
    }
}

/// The client's own dialling cannot check a certificate against another name than the one dialled, as a tunnel needs.
async fn speak(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<MultiplexedConnection, RedisError> {
    let info = RedisConnectionInfo::default().set_skip_set_lib_name();
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let (connection, driver) = MultiplexedConnection::new_with_config(&info, stream, config).await?;
    // It ends when the connection is dropped.
    tokio::spawn(driver);
    Ok(connection)
}

fn failure(host: &str, error: &RedisError) -> Failure {
    let message = format!("{host}: {error}");
    if error.is_io_error() {
        Failure::Down(Error::transient(format!("cannot reach {host}")).because(error.clone()))
    } else if message.contains("ACL SETUSER modifier") {
        Failure::Refused(Error::permanent(message))
    } else if is_withheld(error) {
        Failure::Refused(Error::permanent(format!("{host} does not let Sutler manage users: {error}")))
    } else {
        Failure::Refused(Error::transient(message))
    }
}

/// Managed services remove the commands that change users, or forbid them. A pipeline has an error for each command.
fn is_withheld(error: &RedisError) -> bool {
    error.clone().into_server_errors().is_some_and(|errors| {
        errors.iter().any(|(_, error)| {
            let details = error.details().unwrap_or_default().to_lowercase();
            error.code() == "NOPERM"
                || ["unknown command", "unknown subcommand"].iter().any(|it| details.starts_with(it))
        })
    })
}
