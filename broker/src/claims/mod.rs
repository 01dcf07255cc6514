//! Claims: namespaced custom resources that order an instance and get its credentials in a Secret.
//!
//! This is the Kubernetes side of them. The rules are the engine's.

mod api;
pub mod definition;
mod install;
mod secret;
mod status;
mod watch;
mod writer;

use std::sync::Arc;

use anyhow::Result;
use clap::ArgAction;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use sutler_engine::{Cause, ClaimKind, Error, Salt};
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
    let engine = app.engine.clone();
    let cluster = Arc::new(Cluster {
        client: Client::try_from(config)?,
        namespace: home.namespace.clone(),
        scopes: if named.is_empty() { vec![None] } else { named.iter().map(|it| Some((*it).to_owned())).collect() },
        salt: Salt(app.store.derive_key("claims")),
        public_url: app.public_url.clone(),
        uid: OnceCell::new(),
    });
    tokio::spawn(app.draining.clone().run_until_cancelled_owned(async move {
        let leadership = engine.leadership();
        loop {
            leadership.acquired().await;
            tokio::select! {
                () = leadership.lost() => {}
                () = watch::serve(&engine, &cluster) => {}
            }
        }
    }));
    Ok(())
}

/// The cluster whose claims are served.
struct Cluster {
    client: Client,
    /// Sutler's own.
    namespace: String,
    /// The namespaces that are served. `None` stands for all.
    scopes: Vec<Option<String>>,
    salt: Salt,
    public_url: Option<String>,
    /// The UID of `kube-system`.
    uid: OnceCell<String>,
}

impl Cluster {
    fn api(&self, kind: &ClaimKind, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &api_resource(kind)),
            None => Api::all_with(self.client.clone(), &api_resource(kind)),
        }
    }
}

fn crd_name(kind: &ClaimKind) -> String {
    format!("{}.{}", kind.plural, kind.group)
}

fn api_resource(kind: &ClaimKind) -> ApiResource {
    let gvk = GroupVersionKind::gvk(&kind.group, definition::VERSION, &kind.kind);
    ApiResource::from_gvk_with_plural(&gvk, &kind.plural)
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

fn engine_error(error: kube::Error) -> Error {
    if has_code(&error, 409) { Error::VersionConflict(error.to_string()) } else { Error::Unavailable(Cause::of(error)) }
}
