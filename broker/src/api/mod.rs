//! The REST API. One table of endpoints gives both the routes and the OpenAPI document.

mod actions;
mod adoptions;
mod backstage;
mod chunked;
mod endpoint;
mod fleet;
mod instances;
mod logins;
mod logs;
mod openapi;
mod refusal;
pub mod wire;

use std::collections::BTreeMap;

use actix_web::{
    HttpResponse, Resource,
    http::{Method, StatusCode},
    web::{self, ServiceConfig},
};
use endpoint::Endpoint;
pub use refusal::Refusal;
use sutler_catalog::limits::{CATALOG_BYTES, MIB};
use sutler_engine::LARGEST_EXPORT;

use crate::server::explain_wrong_method;

pub const ROOT: &str = "/api/v1";

#[rustfmt::skip]
fn endpoints() -> Vec<Endpoint> {
    const GET: Method = Method::GET;
    const POST: Method = Method::POST;
    const PATCH: Method = Method::PATCH;
    const DELETE: Method = Method::DELETE;
    // Room for base64, and for the rest of the body.
    let encoded = |bytes: usize| bytes / 3 * 4 + 4 * MIB;
    vec![
        Endpoint::new(GET, "/marketplace", "List the services and their plans", instances::marketplace),
        Endpoint::new(GET, "/instances", "List instances", instances::list),
        Endpoint::new(POST, "/instances", "Order an instance", instances::create),
        Endpoint::new(GET, "/instances/{instance}", "Show an instance", instances::show),
        Endpoint::new(PATCH, "/instances/{instance}", "Change its plan, parameters, name or team", instances::update),
        Endpoint::new(DELETE, "/instances/{instance}", "Delete it, with its bindings", instances::delete),
        Endpoint::new(POST, "/instances/{instance}/dry-run", "Show what an update would do", instances::dry_run),
        Endpoint::new(GET, "/instances/{instance}/operation", "Poll an operation", instances::poll),
        Endpoint::new(POST, "/instances/{instance}/abort", "Stop its order, or roll its update back", instances::abort),
        Endpoint::new(POST, "/instances/{instance}/retry", "Try its failed order again", instances::retry),
        Endpoint::new(POST, "/instances/{instance}/upgrade", "Take the update that a rollout has for it now", instances::upgrade),
        Endpoint::new(GET, "/instances/{instance}/logs", "Read the logs of its pods or process", logs::logs),
        Endpoint::new(GET, "/instances/{instance}/explain", "Show its resources, root cause and timeline", instances::explain),
        Endpoint::new(POST, "/instances/{instance}/switch", "Pause, resume or repair it", instances::switch),
        Endpoint::new(GET, "/instances/{instance}/shared-credentials", "List the credentials that no unbind revokes", instances::shared_credentials),
        Endpoint::new(GET, "/instances/{instance}/bindings", "List its bindings", instances::bindings),
        Endpoint::new(POST, "/instances/{instance}/bindings", "Make a binding", instances::bind),
        Endpoint::new(DELETE, "/instances/{instance}/bindings/{binding}", "Remove a binding", instances::unbind),
        Endpoint::new(GET, "/instances/{instance}/bindings/{binding}/operation", "Poll a bind or unbind", instances::poll_binding),
        Endpoint::new(GET, "/instances/{instance}/bindings/{binding}/credentials", "Read credentials", instances::credentials),
        Endpoint::new(GET, "/instances/{instance}/actions", "List its actions and their last runs", actions::actions),
        Endpoint::new(POST, "/instances/{instance}/runs", "Start a backup, a restore, a drill, a rotation or one of its actions", actions::run),
        Endpoint::new(GET, "/instances/{instance}/runs/{run}", "Poll a run", actions::poll_run),
        Endpoint::new(POST, "/instances/{instance}/runs/{run}/abort", "Stop a run", actions::abort_run),
        Endpoint::new(GET, "/instances/{instance}/backups", "List its backups, also after it is gone", actions::backups),
        Endpoint::new(GET, "/deleted/{instance}", "Show a deleted instance", instances::show_deleted),
        Endpoint::new(POST, "/deleted/{instance}/undelete", "Bring it back", instances::undelete),
        Endpoint::new(POST, "/switch", "Pause, resume or repair many instances", fleet::switch_all),
        Endpoint::new(POST, "/rotate", "Queue the rotation of a password in many instances", actions::rotate_all),
        Endpoint::new(POST, "/preview", "Show what a catalog would do to every instance", fleet::preview)
            .open_to_previewers().taking(encoded(CATALOG_BYTES)),
        Endpoint::new(GET, "/rollouts", "List rollouts, newest first", fleet::rollouts),
        Endpoint::new(POST, "/services/{service}/rollout", "Start a rollout", fleet::start_rollout),
        Endpoint::new(DELETE, "/services/{service}/rollout", "Cancel the rollout that is under way", fleet::cancel_rollout),
        Endpoint::new(GET, "/services/{service}/revisions", "List a service's revisions", fleet::revisions),
        Endpoint::new(GET, "/audit", "Read the audit trail, newest first", fleet::audit),
        Endpoint::new(GET, "/quotas", "Show how much of each quota is used", fleet::quotas),
        Endpoint::new(GET, "/usage", "Show hours and cost for each team, service and plan", fleet::usage),
        Endpoint::new(GET, "/usage.csv", "The same, for a spreadsheet", fleet::usage_csv),
        Endpoint::new(GET, "/references", "List the Kubernetes objects that Sutler reads, and the kinds that it uses", fleet::references),
        Endpoint::new(POST, "/adoptions", "Take over what exists as an instance", adoptions::adopt),
        Endpoint::new(POST, "/adoptions/dry-run", "Show what an adoption would do", adoptions::preview_adoption),
        Endpoint::new(GET, "/adoptions/{instance}/operation", "Poll an adoption, with its bindings", adoptions::poll_adoption),
        Endpoint::new(POST, "/export", "Copy the state, or hand it over", fleet::export),
        Endpoint::new(POST, "/import", "Take in a copy", fleet::import).taking(encoded(LARGEST_EXPORT)),
        Endpoint::new(POST, "/state-backups", "Back up Sutler's own state", actions::back_up_state),
        Endpoint::new(POST, "/recover", "Take over from a lost broker, from its backups", actions::recover),
        Endpoint::new(POST, "/rotate-key", "Seal the state under the newest key", fleet::rotate_key),
        Endpoint::new(GET, "/backstage", "List the services and instances as Backstage entities", backstage::entities),
        Endpoint::new(GET, "/login", "Show where `sutler login` gets a token", logins::device_login).open_to_all(),
        Endpoint::new(POST, "/login-link", "Make a one-time link into the portal", logins::login_link),
    ]
}

pub fn configure(config: &mut ServiceConfig) {
    let mut by_path: BTreeMap<_, Vec<_>> = BTreeMap::new();
    endpoints().into_iter().for_each(|endpoint| by_path.entry(endpoint.path).or_default().push(endpoint.route()));
    let describe = || async { HttpResponse::Ok().json(openapi::document(&endpoints())) };
    let mut api = web::scope(ROOT).service(web::resource("/openapi.json").get(describe));
    for (path, routes) in by_path {
        api = api.service(routes.into_iter().fold(web::resource(path), Resource::route));
    }
    let no_route =
        || async { Err::<HttpResponse, _>(Refusal::new(StatusCode::NOT_FOUND, "there is no such endpoint")) };
    config.service(api.default_service(web::to(no_route)).wrap(explain_wrong_method(Refusal::new)));
}
