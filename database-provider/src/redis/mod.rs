//! The `redis` kind: a user and its passwords, on every node of a running Redis. Redis does not replicate users.

mod nodes;
mod sentinel;
mod session;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sutler_compositions::{
    digest,
    host::{Host, Router},
    kind::{Kind, Placement, Supports, schema_of},
    provider::{Deletion, Error, Observation, Provider, Request, Result, State},
};
use tokio::time::Instant;

use self::{
    nodes::{Replies, Task, on_all_nodes},
    session::Account,
};
use crate::server::{Server, drift_check_delay};

const DEFAULT_PORT: u16 = 6379;
const DEFAULT_USER: &str = "default";
const DEFAULT_RULES: &[&str] = &["~*", "&*", "+@all", "-@admin", "-migrate"];
/// Crafted dumps have let clients run code. The user `default` keeps them, as Redis replays its log with those rights.
const NO_RESTORE: &[&str] = &["-restore", "-restore-asking"];
/// How soon a node that was down is tried again.
const CATCH_UP_DELAY: Duration = Duration::from_secs(3);
/// Sutler's local servers restart with it. For so long after its start, a check may still have reached an old one.
const OLD_SERVERS_LAST: Duration = Duration::from_secs(3);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Spec {
    server: Server,
    /// The hosts of the other nodes, which take the same port and login. Any node may be the master.
    #[serde(default)]
    other_nodes: Vec<String>,
    /// The port of a Sentinel on each node that gets the user too.
    sentinel_port: Option<u16>,
    /// The name that those Sentinels give their one master. They take a new one without a restart.
    sentinel_master: Option<String>,
    /// By default, a name made from the slug.
    user: Option<String>,
    /// All that the user may log in with.
    passwords: Vec<String>,
    /// ACL rules, one to an item. By default, everything but administration.
    rules: Option<Vec<String>>,
    /// The nodes' own configuration defines the user, and gives it these passwords at each start. Sutler only keeps
    /// the passwords of running nodes current.
    #[serde(default)]
    predefined: bool,
}

/// The user that a request asks for.
struct User {
    spec: Spec,
    name: String,
    hashes: BTreeSet<String>,
}

impl User {
    fn of(request: &Request) -> Result<Self> {
        let spec: Spec = request.spec()?;
        let name = spec.user.clone().unwrap_or_else(|| request.name.clone());
        let hashes = spec.passwords.iter().map(|password| digest::of_bytes(password.as_bytes())).collect();
        Ok(Self { spec, name, hashes })
    }

    fn checked(request: &Request) -> Result<Self> {
        let user = Self::of(request)?;
        let Self { spec, name, .. } = &user;
        let fault = if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c == '\0') {
            format!("{name:?} cannot be the name of a Redis user")
        } else if name == spec.server.user.as_deref().unwrap_or(DEFAULT_USER) {
            format!("{name} is the user that Sutler logs in as")
        } else if spec.passwords.iter().any(String::is_empty) {
            "a password is empty".to_owned()
        } else if spec.sentinel_master.is_some() && spec.sentinel_port.is_none() {
            "sentinelMaster needs sentinelPort".to_owned()
        } else if spec.predefined && spec.rules.is_some() {
            "a predefined user takes no rules".to_owned()
        } else {
            return Ok(user);
        };
        Err(Error::permanent(fault))
    }

    /// The arguments of `ACL SETUSER`. Only hashes are sent, so no log or error of the server can hold a password.
    fn settings(&self) -> Vec<String> {
        let mut settings = match &self.spec.rules {
            _ if self.spec.predefined => Vec::new(),
            Some(rules) => ["reset", "on"].into_iter().map(String::from).chain(rules.iter().cloned()).collect(),
            None => {
                let further = NO_RESTORE.iter().filter(|_| self.name != DEFAULT_USER);
                ["reset", "on"].iter().chain(DEFAULT_RULES).chain(further).map(ToString::to_string).collect()
            }
        };
        settings.push("resetpass".into());
        settings.extend(self.hashes.iter().map(|hash| format!("#{hash}")));
        settings
    }

    /// Redis users take no mark, but no stranger picks the default name or the slug.
    fn is_named_after(&self, request: &Request) -> bool {
        self.name == request.name || self.name == request.owner
    }

    fn matches(&self, account: &Account, memo: &Memo) -> bool {
        account.hashes == self.hashes
            && !account.open_to_all
            && (self.spec.predefined || memo.rights.contains(&account.rights))
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    /// The name was seen to be free, so a user of that name is ours.
    #[serde(rename = "claimed")]
    owned: bool,
    /// The digest of the spec that was last applied.
    applied: String,
    /// `Account::rights`, as the servers gave them then.
    rights: BTreeSet<String>,
}

fn user_name(spec: &Value, name: &str) -> Value {
    spec.get("user").filter(|user| !user.is_null()).cloned().unwrap_or_else(|| name.into())
}

pub fn kind() -> Kind {
    Kind {
        name: "redis",
        schema: schema_of::<Spec>,
        readable: &["user"],
        listed: &[],
        choosers: &["/server/host", "/server/port", "/otherNodes", "/otherNodes/*", "/sentinelPort", "/rules/*"],
        folders: &[],
        templated: &[],
        generated: false,
        renews: false,
        may_host: |_| false,
        endpoint: crate::server::endpoint,
        supports: Supports { cluster: true, ..Supports::default() },
        identity: |spec, name| json!([spec["server"]["host"], user_name(spec, name)]),
        predict: |spec, name| json!({"user": user_name(spec, name)}),
        placement: |_| Placement::Elsewhere,
    }
}

pub struct RedisUsers {
    router: Arc<dyn Router>,
    /// Until when each resource counts as current without another check.
    trusted: Mutex<HashMap<String, Instant>>,
    started_at: Instant,
}

impl RedisUsers {
    pub fn new(router: Arc<dyn Router>) -> Self {
        Self { router, trusted: Mutex::default(), started_at: Instant::now() }
    }

    fn current(&self, request: &Request, user: &User, memo: &Memo, replies: &Replies) -> Observation {
        let mut delay = CATCH_UP_DELAY;
        if replies.complete && (request.operating || self.started_at.elapsed() > OLD_SERVERS_LAST) {
            delay = drift_check_delay(request);
            self.trusted.lock().insert(request.name.clone(), Instant::now() + delay);
        }
        Observation { recheck: Some(delay), ..observation(State::Current, user, memo) }
    }
}

fn observation(state: State, user: &User, memo: &Memo) -> Observation {
    Observation { state, readable: json!({"user": user.name}), memo: json!(memo), ..Observation::default() }
}

#[async_trait]
impl Provider for RedisUsers {
    fn kind(&self) -> Kind {
        kind()
    }

    async fn observe(&self, request: &Request, _: &dyn Host) -> Result<Observation> {
        let user = User::checked(request)?;
        let mut memo: Memo = request.memo()?;
        if !memo.owned && !user.spec.predefined {
            let replies = on_all_nodes(&*self.router, request, &user, Task::Read).await?;
            let exists = replies.accounts.iter().any(Option::is_some);
            if exists && !request.permits.adopt && !user.is_named_after(request) {
                return Err(Error::permanent(format!("the user {} exists, and Sutler did not make it", user.name)));
            }
            memo.owned = true;
            return Ok(observation(if exists { State::Outdated } else { State::Absent }, &user, &memo));
        }
        if memo.applied != digest::of_json(&request.spec) {
            return Ok(observation(State::Outdated, &user, &memo));
        }
        let left = self.trusted.lock().get(&request.name).map(|until| until.duration_since(Instant::now()));
        if left.is_some_and(|left| !left.is_zero()) && !request.permits.repair {
            return Ok(Observation { recheck: left, ..observation(State::Current, &user, &memo) });
        }
        let replies = on_all_nodes(&*self.router, request, &user, Task::Read).await?;
        let matches = |account: &Option<Account>| account.as_ref().is_some_and(|account| user.matches(account, &memo));
        if replies.accounts.iter().all(matches) && !replies.is_misnamed {
            return Ok(self.current(request, &user, &memo, &replies));
        }
        self.forget(request).await;
        // A node that missed a change while it was down is not drift, and is always caught up.
        let state = match user.spec.predefined {
            true => State::Outdated,
            false => State::Drifted(format!("the user {} was changed or removed", user.name)),
        };
        Ok(observation(state, &user, &memo))
    }

    async fn apply(&self, request: &Request, _: &dyn Host) -> Result<Observation> {
        self.forget(request).await;
        let user = User::checked(request)?;
        let replies = on_all_nodes(&*self.router, request, &user, Task::Write).await?;
        let memo = Memo {
            applied: digest::of_json(&request.spec),
            rights: replies.accounts.iter().flatten().map(|account| account.rights.clone()).collect(),
            ..request.memo()?
        };
        Ok(self.current(request, &user, &memo, &replies))
    }

    async fn delete(&self, request: &Request, _: &dyn Host) -> Result<Deletion> {
        self.forget(request).await;
        if request.memo::<Memo>()?.owned {
            on_all_nodes(&*self.router, request, &User::of(request)?, Task::Delete).await?;
        }
        Ok(Deletion::Gone)
    }

    async fn uids(&self, request: &Request, _: &dyn Host) -> Result<Vec<String>> {
        let user = User::of(request)?;
        if !request.memo::<Memo>()?.owned && !user.spec.predefined && !user.is_named_after(request) {
            return Ok(Vec::new());
        }
        let servers = on_all_nodes(&*self.router, request, &user, Task::Identify).await?.server_ids;
        Ok(servers.iter().map(|server| format!("redis/{server}/user/{}", user.name)).collect())
    }

    async fn forget(&self, request: &Request) {
        self.trusted.lock().remove(&request.name);
    }
}
