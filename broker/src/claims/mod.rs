//! Claims: namespaced custom resources that order an instance and get its credentials in a Secret.
//!
//! A pass reads its claim from the API server and its instance from the store, and translates one into the other.
//! Watches only say when a pass is due.

mod agenda;
mod binding;
pub mod definition;
mod install;
mod pass;
mod secret;
mod status;
mod watch;
mod wish;

use std::sync::Arc;

use anyhow::Result;
use clap::ArgAction;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::{Value, json};
use sutler_catalog::Claim;
use sutler_compositions::digest;
use sutler_engine::{CLAIM_PLATFORM, Caller, Claimant, Engine, InstanceRef, Role};
use tokio::sync::OnceCell;

use crate::{app::App, wiring::Home};

#[derive(clap::Args)]
#[group(id = "claim_options")]
#[command(next_help_heading = "Claims")]
pub struct Options {
    /// Whether to serve claims and install their CRDs, where there is a cluster
    #[arg(long, env = "SUTLER_CLAIMS", value_name = "BOOL", default_value = "true", action = ArgAction::Set)]
    claims: bool,
    /// Serve claims only in these namespaces [default: in all]
    #[arg(long, env = "SUTLER_CLAIM_NAMESPACES", value_name = "NAME,…", value_delimiter = ',')]
    claim_namespaces: Vec<String>,
}

/// Serves claims whenever this replica leads, if there is a cluster.
pub fn start(options: Options, home: &Home, app: &App) -> Result<()> {
    let Some(config) = home.config.clone().filter(|_| options.claims) else { return Ok(()) };
    let named: Vec<_> = options.claim_namespaces.iter().map(|it| it.trim()).filter(|it| !it.is_empty()).collect();
    let claims = Arc::new(Claims {
        engine: app.engine.clone(),
        client: Client::try_from(config)?,
        namespace: home.namespace.clone(),
        scopes: if named.is_empty() { vec![None] } else { named.iter().map(|it| Some((*it).to_owned())).collect() },
        salt: app.store.derive_key("claims"),
        cluster: OnceCell::new(),
    });
    tokio::spawn(app.draining.clone().run_until_cancelled_owned(async move {
        let leadership = claims.engine.leadership();
        loop {
            leadership.acquired().await;
            tokio::select! {
                () = leadership.lost() => {}
                () = watch::serve(&claims) => {}
            }
        }
    }));
    Ok(())
}

struct Claims {
    engine: Arc<Engine>,
    client: Client,
    /// Sutler's own.
    namespace: String,
    /// The namespaces that are served. `None` stands for all.
    scopes: Vec<Option<String>>,
    salt: [u8; 32],
    /// The UID of `kube-system`.
    cluster: OnceCell<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Kind {
    group: String,
    kind: String,
    plural: String,
}

/// A claim by its name, whether or not it exists.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Key {
    kind: Kind,
    namespace: String,
    name: String,
}

impl Kind {
    fn of(claim: &Claim) -> Self {
        Self { group: claim.group.clone(), kind: claim.kind.clone(), plural: claim.plural.clone() }
    }

    fn definition(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    fn resource(&self) -> ApiResource {
        let kind = GroupVersionKind::gvk(&self.group, definition::VERSION, &self.kind);
        ApiResource::from_gvk_with_plural(&kind, &self.plural)
    }
}

impl Key {
    fn of(claimant: &Claimant) -> Self {
        let Claimant { group, kind, plural, namespace, name, .. } = claimant.clone();
        Self { kind: Kind { group, kind, plural }, namespace, name }
    }

    fn caller(&self) -> Caller {
        let name = format!("{} {}/{}", self.kind.kind, self.namespace, self.name);
        Caller::new(name, Role::Platform(CLAIM_PLATFORM.into()))
    }
}

impl Claims {
    fn api(&self, kind: &Kind, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &kind.resource()),
            None => Api::all_with(self.client.clone(), &kind.resource()),
        }
    }

    fn serves(&self, namespace: &str) -> bool {
        self.scopes.iter().any(|scope| scope.as_ref().is_none_or(|served| served == namespace))
    }

    /// Salted, so that it tells nothing of the secrets in the value.
    fn fingerprint(&self, value: &Value) -> String {
        digest::of_json(&json!([self.salt, value]))[..32].to_owned()
    }
}

fn instance(id: &str) -> InstanceRef {
    InstanceRef::new(CLAIM_PLATFORM, id)
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}
