//! provider-sql's databases, users and grants become `mysql` and `postgres`.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    super::{
        input::Item,
        tree::{
            Presence::Sure,
            Tree::{self, Missing},
            call, map, read,
        },
    },
    Builder, Resource, Role, group_of, kind_of,
};

const DATABASE: [&str; 7] =
    ["encoding", "lcCollate", "defaultCharacterSet", "defaultCollation", "owner", "ownerRef", "ownerSelector"];
const USER: [&str; 4] = ["passwordSecretRef", "privileges", "connectionLimit", "resourceOptions"];
const GRANT: [&str; 11] = [
    "privileges",
    "table",
    "user",
    "userRef",
    "userSelector",
    "role",
    "roleRef",
    "roleSelector",
    "database",
    "databaseRef",
    "databaseSelector",
];

pub(super) fn dialect(group: &str) -> Option<&'static str> {
    match group {
        "mysql.sql.crossplane.io" => Some("mysql"),
        "postgresql.sql.crossplane.io" => Some("postgres"),
        _ => None,
    }
}

impl<'a> Builder<'a> {
    fn sql_templates(&mut self, kinds: &[&str]) -> Vec<usize> {
        let all = 0..self.slots.len();
        all.filter(|index| {
            self.role(*index) == Role::Sql
                && (kinds.is_empty() || kinds.contains(&kind_of(&self.desired(*index)).as_str()))
        })
        .collect()
    }

    /// They refer to each other, so they are converted either all or not at all.
    pub(super) fn settle_sql(&mut self) {
        let all = self.sql_templates(&[]);
        let Some((index, why)) = all.iter().find_map(|index| Some((*index, self.sql_obstacle(*index).err()?))) else {
            return;
        };
        self.note(
            self.base(index),
            format!("the provider-sql resources stay `object`s and need their provider: {why}"),
        );
        all.into_iter().for_each(|index| self.slots[index].role = Some(Role::Foreign));
    }

    fn sql_obstacle(&mut self, index: usize) -> Result<(), String> {
        let (kind, settings) = (kind_of(&self.desired(index)), self.field(index, "spec.forProvider"));
        let known: &[&str] = match kind.as_str() {
            "Database" => &DATABASE,
            "User" | "Role" => &USER,
            "Grant" => &GRANT,
            _ => return Err(format!("Sutler has no {kind}")),
        };
        let limits = settings.at("resourceOptions");
        let limits = limits.entries().iter().filter(|(key, _)| key != "maxUserConnections");
        if let Some((key, _)) =
            settings.entries().iter().filter(|(key, _)| !known.contains(&key.as_str())).chain(limits).next()
        {
            return Err(format!("Sutler has nothing like `{key}`"));
        }
        let has_owner = settings.entries().iter().any(|(key, _)| key.starts_with("owner"));
        let privileges = settings.at("privileges");
        let is_special = |(key, value): &(String, Tree)| key != "inherit" && *value != (key == "login").into();
        match kind.as_str() {
            _ if settings.is_computed() => Err("its settings are computed as a whole".into()),
            "Database" if has_owner && self.sql_sibling(index, "owner").is_none() => {
                Err("its owner is not made here".into())
            }
            "Database" => Ok(()),
            "Grant" => self.grantee(index).map(drop).ok_or("its user is not made here".into()),
            "Role" if privileges.at("login") != true.into() || privileges.entries().iter().any(is_special) => {
                Err("a user of Sutler's can log in, and has no other attribute".into())
            }
            _ if self
                .external_name(index)
                .all()
                .iter()
                .any(|part| part.text().is_some_and(|text| text.contains('@'))) =>
            {
                Err("a user of Sutler's is not tied to a host".into())
            }
            _ => self.access(index).map(drop),
        }
    }

    /// The template that `FIELD`, `FIELDRef` or `FIELDSelector` means.
    fn sql_sibling(&mut self, index: usize, field: &str) -> Option<usize> {
        let [name, reference, selector] =
            ["", "Ref.name", "Selector"].map(|end| self.field(index, &format!("spec.forProvider.{field}{end}")));
        let candidates = self.sql_templates(if field == "database" { &["Database"] } else { &["User", "Role"] });
        candidates.into_iter().find(|other| match (&name, &reference) {
            (Missing, Missing) => self.selects(&selector, *other),
            (Missing, _) => self.desired(*other).at("metadata.name") == reference,
            _ => self.external_name(*other) == name,
        })
    }

    fn grantee(&mut self, grant: usize) -> Option<usize> {
        self.sql_sibling(grant, "user").or_else(|| self.sql_sibling(grant, "role"))
    }

    /// A user's one database, and its `access`.
    fn access(&mut self, user: usize) -> Result<(Tree, &'static str), String> {
        let name_of =
            |builder: &Self, database: usize| read(["resources", &builder.slots[database].name, "name"], Sure);
        let mut found = Vec::new();
        for database in self.sql_templates(&["Database"]) {
            found.extend((self.sql_sibling(database, "owner") == Some(user)).then(|| (name_of(self, database), "all")));
        }
        for grant in self.sql_templates(&["Grant"]) {
            if self.grantee(grant) != Some(user) {
                continue;
            }
            let (settings, is_mysql) = (self.field(grant, "spec.forProvider"), kind_of(&self.desired(user)) == "User");
            let privileges = settings.at("privileges");
            let privileges: BTreeSet<_> =
                privileges.items().iter().map(|word| word.text().unwrap_or_default().to_uppercase()).collect();
            let access = match Vec::from_iter(privileges).join(",").as_str() {
                _ if settings.at("table").or("*".into()).text() != Some("*") => {
                    return Err("a grant is for one table".into());
                }
                "ALL" | "ALL PRIVILEGES" => "all",
                "DELETE,INSERT,SELECT,UPDATE" if is_mysql => "write",
                "SELECT" if is_mysql => "read",
                _ => return Err("the privileges are none of Sutler's `all`, `write` and `read`".into()),
            };
            let database = match self.sql_sibling(grant, "database") {
                Some(database) => name_of(self, database),
                None if is_mysql && settings.at("database").or("*".into()).text() != Some("*") => {
                    settings.at("database")
                }
                None => return Err("a grant is not for one database that is known here".into()),
            };
            found.push((database, access));
        }
        found.dedup();
        found.pop().filter(|_| found.is_empty()).ok_or("a user of Sutler's has rights on exactly one database".into())
    }

    pub(super) fn sql(&mut self, index: usize) -> Option<Resource<'a>> {
        let (desired, settings) = (self.desired(index), self.field(index, "spec.forProvider"));
        let (dialect, name) = (dialect(&group_of(&desired))?, self.external_name(index));
        let thing = match kind_of(&desired).as_str() {
            "Grant" => return None,
            "Database" => {
                let encoding = settings.at("encoding").or(settings.at("defaultCharacterSet"));
                let collation = settings.at("lcCollate").or(settings.at("defaultCollation"));
                ("database", map([("name", name), ("encoding", encoding), ("collation", collation)]))
            }
            _ => {
                let (database, access) = self.access(index).ok()?;
                let limit = settings.at("connectionLimit").or(settings.at("resourceOptions.maxUserConnections"));
                let limit = Some(limit)
                    .filter(|limit| limit.constant().and_then(|it| it.as_i64()).is_none_or(|limit| limit > 0));
                let fields = [
                    ("name", name),
                    ("password", self.password(index)),
                    ("database", database),
                    ("access", access.into()),
                    ("maxConnections", limit.into()),
                ];
                ("user", map(fields))
            }
        };
        let (server, login_database) = self.server(index);
        self.note_leftovers(index, &["forProvider"], dialect);
        let thing = (thing.0, thing.1.or(json!({}).into()));
        Some(self.resource(index, dialect, map([("server", server), ("loginDatabase", login_database), thing])))
    }

    fn password(&mut self, user: usize) -> Tree {
        let (reference, origin) = (self.field(user, "spec.forProvider.passwordSecretRef"), self.base(user));
        if reference != Missing {
            match self.referenced_value(&map([("secretKeyRef", reference)]), "password", origin) {
                Ok(password) => return password,
                Err(why) => self.note(
                    origin,
                    format!("the user gets a generated password, not that of `passwordSecretRef`: {why}"),
                ),
            }
        }
        let made = self.resources.iter().find(|it| it.kind == "password" && it.origin.note("") == origin.note(""));
        let name = made.map(|resource| resource.name.clone()).unwrap_or_else(|| {
            let name = self.names.take(&[format!("{}-password", self.slots[user].name)]);
            self.resources.push(Resource::new(&name, "password", json!({"length": 32}).into(), origin));
            name
        });
        read(["resources", &name, "value"], Sure)
    }

    /// The `server` and the `loginDatabase`.
    fn server(&mut self, index: usize) -> (Tree, Tree) {
        const KEYS: [&str; 4] = ["endpoint", "port", "username", "password"];
        let ((group, name), origin) = (self.config_reference(index), self.base(index));
        let (spec, [host, port, user, password]) = match self.composed_config(&group, &name) {
            Some(config) => {
                let spec = self.field(config, "spec");
                let reference = spec.at("credentials.connectionSecretRef");
                let value = |key| {
                    let found = self.secret_value(&reference, key, self.base(config)).and_then(|value| {
                        Some(value).filter(|value| *value != Missing).ok_or("its Secret has no such key".to_owned())
                    });
                    found.unwrap_or_else(|why| {
                        self.note(self.base(config), format!("fill in the server's `{key}`: {why}"));
                        read(["secrets", &self.site_server(&group, None, origin).1, key], Sure)
                    })
                };
                (spec, KEYS.map(value))
            }
            None => {
                let name = self.fixed(&name.or("default".into()), origin, "providerConfigRef");
                let (spec, secret) = self.site_server(&group, name.as_ref().and_then(|name| name.as_str()), origin);
                (spec, KEYS.map(|key| read(["secrets", &secret, key], Sure)))
            }
        };
        let mode = spec.at("sslMode").or(spec.at("tls")).or(if dialect(&group) == Some("postgres") {
            "verify-full"
        } else {
            ""
        }
        .into());
        let tls = call("contains", [json!(["verify-full", "verify-ca", "true"]).into(), mode]);
        let fields = [("host", host), ("port", call("int", [port])), ("user", user), ("password", password)];
        let fields = fields.map(|(name, value)| (name, value.required(&format!("the server's {name} is missing"))));
        let tls = ("tls", Some(tls).filter(|tls| *tls != false.into()).into());
        (map(fields.into_iter().chain([tls])), spec.at("defaultDatabase"))
    }

    /// The spec of a ProviderConfig outside any Composition, and the Environment's secret with its login.
    fn site_server(&mut self, group: &str, name: Option<&str>, origin: Item) -> (Tree, String) {
        let secret = format!("{}-{}", dialect(group).unwrap_or_default(), name.unwrap_or(&self.built.name));
        if let Some(config) = name.and_then(|name| self.given_config(group, name)) {
            return (
                config.key("spec").tree(),
                self.add_secret(&secret, &config.at("spec.credentials.connectionSecretRef").tree()),
            );
        }
        let secret = self.add_secret(&secret, &map([("name", super::kebab(&secret).as_str().into())]));
        self.note(origin, format!("the input does not tell which server this is; point the secret `{secret}` in environment.yaml to its login"));
        (Missing, secret)
    }

    pub(super) fn sql_details(&mut self, index: usize) -> Result<Tree, String> {
        if !["User", "Role"].contains(&kind_of(&self.desired(index)).as_str()) {
            return Ok(Missing);
        }
        let (server, name) = (self.server(index).0, read(["resources", &self.slots[index].name, "name"], Sure));
        let port = match server.at("port") {
            Tree::Call("int", mut text) => text.remove(0),
            port => call("string", [port]),
        };
        Ok(map([
            ("username", name),
            ("password", self.password(index)),
            ("endpoint", server.at("host")),
            ("port", port),
        ]))
    }
}
