//! The web portal: pages rendered on the server, from the same operations as every other way in.

mod actions;
mod assets;
mod audit;
mod backups;
mod bindings;
mod change;
mod credentials;
mod deletion;
mod differences;
mod fleet;
mod form;
mod graph;
mod instance;
mod instances;
pub mod links;
mod login;
mod logs;
mod marketplace;
mod page;
mod pager;
mod rollouts;
mod runs;
mod seal;
mod session;
mod usage;
mod words;

use std::time::Duration;

use actix_web::{
    middleware::from_fn,
    web::{self, ServiceConfig, resource},
};
pub use login::{LoginLink, mint_link};
pub use words::title;

use self::page::Failure;
use crate::server::explain_wrong_method;

/// How long a click waits for its operation, so that a quick one leads straight to its result.
const CLICK_WAIT: Duration = Duration::from_millis(500);

pub fn configure(config: &mut ServiceConfig) {
    let instance = web::scope("/instances/{platform}/{id}")
        .service(resource("").get(instance::show))
        .service(resource("/switch").post(instance::switch))
        .service(resource("/abort").post(instance::abort))
        .service(resource("/retry").post(instance::retry))
        .service(resource("/upgrade").post(instance::upgrade))
        .service(resource("/repair").get(instance::ask_to_repair))
        .service(resource("/delete").get(deletion::ask_to_delete).post(deletion::delete))
        .service(resource("/undelete").post(deletion::undelete))
        .service(resource("/change").get(change::edit).post(change::preview))
        .service(resource("/apply").post(change::apply))
        .service(resource("/backups").get(backups::list).post(backups::take_or_test))
        .service(resource("/restore").get(backups::ask_to_restore).post(backups::restore))
        .service(resource("/actions").get(actions::list))
        .service(resource("/actions/{action}").get(actions::edit).post(actions::run))
        .service(resource("/abort-run").post(runs::abort))
        .service(resource("/logs").get(logs::show))
        .service(resource("/bind").get(bindings::edit).post(bindings::create))
        .service(resource("/bindings/{binding}").get(bindings::show))
        .service(resource("/bindings/{binding}/reveal").post(bindings::reveal))
        .service(resource("/bindings/{binding}/download").post(bindings::download))
        .service(resource("/bindings/{binding}/rotate").post(bindings::rotate))
        .service(resource("/bindings/{binding}/revoke").get(bindings::ask_to_revoke).post(bindings::revoke));
    let portal = web::scope(links::HOME)
        .service(resource("").get(marketplace::list))
        .service(resource("/").get(marketplace::list))
        .service(resource("/assets/{name}").get(assets::serve))
        .service(resource("/login").get(login::welcome))
        .service(resource("/login/start").get(login::start))
        .service(resource("/callback").get(login::callback))
        .service(resource("/link").get(login::open_link).post(login::use_link))
        .service(resource("/logout").post(login::logout))
        .service(resource("/services/{service}").get(marketplace::plans))
        .service(resource("/services/{service}/order").get(marketplace::edit).post(marketplace::order))
        .service(resource("/instances").get(instances::list))
        .service(instance)
        .service(resource("/fleet").get(fleet::overview))
        .service(resource("/drift").get(fleet::drift))
        .service(resource("/quotas").get(fleet::quotas))
        .service(resource("/backups").get(fleet::backups))
        .service(resource("/rollouts").get(rollouts::list).post(rollouts::start))
        .service(resource("/rollouts/preview").post(rollouts::preview))
        .service(resource("/rollouts/cancel").post(rollouts::cancel))
        .service(resource("/audit").get(audit::show))
        .service(resource("/usage").get(usage::show))
        .service(resource("/usage.csv").get(usage::download))
        .default_service(web::to(|| async {
            page::Answer::Err(Failure::not_found("there is no page at this address"))
        }));
    config.service(portal.wrap(explain_wrong_method(Failure::new)).wrap(from_fn(page::finish)));
    config.service(resource("/").get(|| async { page::redirect(links::HOME) }));
}
