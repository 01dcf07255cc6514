//! The web portal: pages rendered on the server, from the same operations as every other way in.

mod assets;
mod bindings;
mod change;
mod credentials;
mod fleet;
mod form;
mod graph;
mod instances;
pub mod links;
mod login;
mod marketplace;
mod page;
mod seal;
mod session;
mod words;

use std::time::Duration;

use actix_web::{
    middleware::from_fn,
    web::{self, ServiceConfig, get, post},
};
pub use login::{LoginLink, mint_link};
pub use words::title;

use self::page::Failure;

/// How long a click waits for its operation, so that a quick one leads straight to its result.
const CLICK_WAIT: Duration = Duration::from_millis(500);

pub fn configure(config: &mut ServiceConfig) {
    let instance = web::scope("/instances/{platform}/{id}")
        .route("", get().to(instances::show))
        .route("/switch", post().to(instances::switch))
        .route("/abort", post().to(instances::abort))
        .route("/retry", post().to(instances::retry))
        .route("/repair", get().to(instances::ask_to_repair))
        .route("/delete", get().to(instances::ask_to_delete))
        .route("/delete", post().to(instances::delete))
        .route("/change", get().to(change::edit))
        .route("/change", post().to(change::preview))
        .route("/apply", post().to(change::apply))
        .route("/bind", get().to(bindings::edit))
        .route("/bind", post().to(bindings::create))
        .route("/bindings/{binding}", get().to(bindings::show))
        .route("/bindings/{binding}/reveal", post().to(bindings::reveal))
        .route("/bindings/{binding}/download", post().to(bindings::download))
        .route("/bindings/{binding}/rotate", post().to(bindings::rotate))
        .route("/bindings/{binding}/revoke", get().to(bindings::ask_to_revoke))
        .route("/bindings/{binding}/revoke", post().to(bindings::revoke));
    let portal = web::scope(links::HOME)
        .route("", get().to(marketplace::list))
        .route("/", get().to(marketplace::list))
        .route("/assets/{name}", get().to(assets::serve))
        .route("/login", get().to(login::welcome))
        .route("/login/start", get().to(login::start))
        .route("/callback", get().to(login::callback))
        .route("/link", get().to(login::open_link))
        .route("/link", post().to(login::use_link))
        .route("/logout", post().to(login::logout))
        .route("/services/{service}", get().to(marketplace::plans))
        .route("/services/{service}/order", get().to(marketplace::edit))
        .route("/services/{service}/order", post().to(marketplace::order))
        .route("/instances", get().to(instances::list))
        .service(instance)
        .route("/fleet", get().to(fleet::overview))
        .route("/drift", get().to(fleet::drift))
        .route("/quotas", get().to(fleet::quotas))
        .route("/rollouts", get().to(fleet::rollouts))
        .route("/rollouts/cancel", post().to(fleet::cancel_rollout))
        .route("/audit", get().to(fleet::audit))
        .default_service(web::to(|| async {
            page::Answer::Err(Failure::not_found("there is no page at this address"))
        }));
    config.service(portal.wrap(from_fn(page::finish)));
    config.route("/", get().to(|| async { page::redirect(links::HOME) }));
}
