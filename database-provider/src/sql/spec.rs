//! What a catalog asks of the `mysql` and `postgres` kinds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sutler_compositions::{
    digest,
    kind::{Kind, Placement, Supports, schema_of},
    provider::{Error, OWNER_LABEL, Request, Result},
};

use crate::server::{self, Server};

/// Either a `database` or a `user`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Spec {
    server: Server,
    /// The database that the administrator logs in to. By default `postgres`, or none for MySQL.
    login_database: Option<String>,
    database: Option<Database>,
    user: Option<User>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Database {
    name: Option<String>,
    /// UTF-8 by default.
    pub encoding: Option<String>,
    pub collation: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct User {
    name: Option<String>,
    /// Needed unless the user is only observed.
    #[serde(default)]
    pub password: String,
    /// The one database that the user reaches.
    pub database: String,
    #[serde(default)]
    pub access: Access,
    /// By default, only the server's own limit holds.
    #[schemars(range(min = 1))]
    pub max_connections: Option<u32>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Access {
    /// Change the schema and the data.
    #[default]
    All,
    /// Read and change the data.
    Write,
    Read,
}

impl Access {
    /// As both dialects spell them for tables.
    pub fn privileges(self) -> &'static str {
        match self {
            Self::All => "ALL",
            Self::Write => "SELECT, INSERT, UPDATE, DELETE",
            Self::Read => "SELECT",
        }
    }
}

#[derive(Serialize)]
pub enum Object {
    Database(Database),
    User(User),
}

/// A checked spec.
pub struct Desired {
    pub server: Server,
    pub login_database: Option<String>,
    pub object: Object,
    pub name: String,
    /// Put on the object, to tell it from a stranger of the same name.
    pub mark: String,
}

impl Desired {
    pub fn of(request: &Request) -> Result<Self> {
        let Spec { server, login_database, database, user } = request.spec()?;
        let (name, object) = match (database, user) {
            (Some(database), None) => (database.name.clone(), Object::Database(database)),
            (None, Some(user)) => (user.name.clone(), Object::User(user)),
            _ => return Err(Error::permanent("it needs either `database` or `user`")),
        };
        let name = name.unwrap_or_else(|| request.name.clone());
        check_name(&name)?;
        if let Object::User(user) = &object
            && !request.policy.observe
        {
            check_name(&user.database)?;
            if user.password.is_empty() || user.password.contains('\0') {
                return Err(Error::permanent("the user needs a password, without NUL characters"));
            } else if user.max_connections == Some(0) {
                return Err(Error::permanent("maxConnections must be at least 1"));
            }
        }
        Ok(Self { server, login_database, object, name, mark: format!("{OWNER_LABEL}={}", request.owner) })
    }

    /// Leaves out the server, so that a new login for its administrator rewrites nothing.
    pub fn digest(&self) -> String {
        digest::of_json(&json!([self.name, self.object]))
    }

    /// The database that a user belongs to.
    pub fn home(&self) -> Option<&str> {
        if let Object::User(user) = &self.object { Some(&user.database) } else { None }
    }

    /// The rights of a user who has less than all.
    pub fn grant(&self) -> Option<String> {
        let Object::User(user) = &self.object else { return None };
        (user.access != Access::All).then(|| format!("{} IN {}", user.access.privileges(), user.database))
    }

    pub fn holds_data(&self) -> bool {
        matches!(self.object, Object::Database(_))
    }

    /// For messages.
    pub fn title(&self) -> String {
        let noun = if self.holds_data() { "database" } else { "user" };
        format!("the {noun} {:?} on {}", self.name, self.server.host)
    }
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.trim() != name || name.contains(char::is_control) {
        return Err(Error::permanent(format!(
            "{name:?} cannot be a name: it is empty, has a control character, or starts or ends with a space"
        )));
    }
    Ok(())
}

pub fn kind(name: &'static str) -> Kind {
    Kind {
        name,
        schema: schema_of::<Spec>,
        readable: &["name"],
        listed: &[],
        choosers: const { &[server::CHOOSERS[0], server::CHOOSERS[1], "/loginDatabase", "/user/database"] },
        folders: &[],
        templated: &[],
        generated: false,
        renews: false,
        may_host: |_| false,
        endpoint: crate::server::endpoint,
        supports: Supports { observe: true, cluster: true, ..Supports::default() },
        identity: |spec, default| {
            let (server, database) = (&spec["server"], &spec["user"]["database"]);
            json!({"host": server["host"], "port": server["port"], "name": name_in(spec, default), "of": database})
        },
        predict: |spec, default| json!({"name": name_in(spec, default)}),
        placement: |spec| if spec["database"].is_null() { Placement::Elsewhere } else { Placement::InServer },
    }
}

fn name_in<'a>(spec: &'a Value, default: &'a str) -> &'a str {
    spec["database"]["name"].as_str().or(spec["user"]["name"].as_str()).unwrap_or(default)
}
