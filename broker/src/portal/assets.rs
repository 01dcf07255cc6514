//! The files that pages refer to, compiled in.

use std::sync::LazyLock;

use actix_web::{HttpResponse, http::header::CACHE_CONTROL, web::Path};
use sutler_compositions::digest;

use super::page::{Answer, Failure};

const STYLE: &str = concat!(
    include_str!("../../assets/base.css"),
    include_str!("../../assets/controls.css"),
    include_str!("../../assets/content.css")
);
const FILES: [(&str, &str, &str); 3] = [
    ("portal.css", "text/css; charset=utf-8", STYLE),
    ("portal.js", "text/javascript; charset=utf-8", include_str!("../../assets/portal.js")),
    ("logo.svg", "image/svg+xml", include_str!("../../assets/logo.svg")),
];

static VERSION: LazyLock<String> = LazyLock::new(|| digest::of_json(&serde_json::json!(FILES))[..12].to_owned());

/// It changes with the content, so browsers may keep the file.
pub fn url(name: &str) -> String {
    format!("/portal/assets/{name}?{}", *VERSION)
}

pub async fn serve(name: Path<String>, request: actix_web::HttpRequest) -> Answer {
    let found = FILES.iter().find(|file| file.0 == *name);
    let (_, media_type, text) = found.ok_or_else(|| Failure::not_found("there is no such file"))?;
    // During an upgrade, a page of one version may ask a replica of another.
    let keep = if request.query_string() == *VERSION { "public, max-age=31536000, immutable" } else { "no-store" };
    Ok(HttpResponse::Ok().content_type(*media_type).insert_header((CACHE_CONTROL, keep)).body(*text))
}
