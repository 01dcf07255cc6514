//! The portal's addresses.

use actix_web::HttpRequest;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sutler_engine::{BindingRef, InstanceRef, InstanceView, Named};
use url::form_urlencoded;

use crate::app::App;

pub const HOME: &str = "/portal";
pub const INSTANCES: &str = "/portal/instances";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

fn segment(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// Where the asker reaches this server, without a slash at the end.
pub fn origin(app: &App, request: &HttpRequest) -> String {
    app.public_url.clone().unwrap_or_else(|| {
        let connection = request.connection_info();
        format!("{}://{}", connection.scheme(), connection.host())
    })
}

/// Empty values are left out.
pub fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

pub fn service(name: &str) -> String {
    format!("{HOME}/services/{}", segment(name))
}

pub fn instance_at(platform: &str, id: &str) -> String {
    format!("{HOME}/instances/{}/{}", segment(platform), segment(id))
}

pub fn instance(reference: &InstanceRef) -> String {
    instance_at(&reference.platform, &reference.id)
}

/// For a platform's users, where the service has no dashboard of its own.
pub fn dashboard(public_url: Option<&str>, reference: &InstanceRef) -> Option<String> {
    public_url.map(|origin| format!("{origin}{}", instance(reference)))
}

pub fn named(instance: &Named) -> String {
    instance_at(&instance.platform, &instance.id)
}

pub fn copy(instance: &InstanceView, plan: &str, backup: &str) -> String {
    let query = [("plan", plan), ("copy", &instance.id), ("backup", backup)];
    with_query(&format!("{}/order", service(&instance.service)), &query)
}

pub fn children(parent: &InstanceView) -> String {
    with_query(INSTANCES, &[("platform", &parent.owner.platform), ("parent", &parent.id)])
}

pub fn action(instance: &InstanceView, name: &str) -> String {
    format!("{}/actions/{}", to(instance), segment(name))
}

pub fn to(instance: &InstanceView) -> String {
    instance_at(&instance.owner.platform, &instance.id)
}

pub fn binding(reference: &BindingRef) -> String {
    binding_at(&instance(&reference.instance), &reference.id)
}

pub fn binding_at(instance_link: &str, id: &str) -> String {
    format!("{instance_link}/bindings/{}", segment(id))
}

/// Where to go after logging in: only ever a page of the portal.
pub fn inside(asked: &str) -> &str {
    let is_page = asked.starts_with("/portal/") && asked.len() < 2048;
    if is_page && asked.bytes().all(|byte| byte.is_ascii_graphic()) { asked } else { HOME }
}

#[test]
fn a_login_leads_nowhere_but_into_the_portal() {
    assert_eq!(inside("/portal/instances?team=a"), "/portal/instances?team=a");
    for asked in ["", "//elsewhere.example", "https://elsewhere.example/portal/", "/portal/\r\nX: y", "/v2/catalog"] {
        assert_eq!(inside(asked), HOME);
    }
}
