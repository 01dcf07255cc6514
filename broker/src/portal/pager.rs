//! The links between the pages of a list, and the reader's place in it.

use actix_web::HttpRequest;
use askama::Template;

use super::{links, session::Fields};

/// Rows to a page.
pub const PAGE: usize = 50;

#[derive(Template)]
#[template(path = "pager.html")]
pub struct Pager {
    /// How many rows are on earlier pages, and on this one.
    pub offset: usize,
    pub shown: usize,
    /// Absent where counting would take long.
    pub total: Option<usize>,
    /// Such as `newest first`.
    pub order: &'static str,
    pub first: Option<String>,
    pub previous: Option<String>,
    pub next: Option<String>,
}

/// This page's address with other values for some of its query. An empty value removes one.
pub fn address(request: &HttpRequest, changes: &[(&str, &str)]) -> String {
    let query = Fields::of_query(request);
    let mut kept: Vec<_> = query.names().filter(|name| changes.iter().all(|(changed, _)| changed != name)).collect();
    kept.sort_unstable();
    let pairs = kept.into_iter().map(|name| (name, query.text(name))).chain(changes.iter().copied());
    links::with_query(request.path(), &pairs.collect::<Vec<_>>())
}

/// For a list that is paged by counting rows.
pub fn offset(request: &HttpRequest) -> usize {
    Fields::of_query(request).text("offset").parse::<u32>().map_or(0, |offset| offset as usize)
}

impl Pager {
    pub fn by_offset(request: &HttpRequest, total: usize, order: &'static str) -> Self {
        let offset = offset(request).min(total);
        let (end, at) =
            (total.min(offset + PAGE), |offset: usize| address(request, &[("offset", &offset.to_string())]));
        Self {
            offset,
            shown: end - offset,
            total: Some(total),
            order,
            first: (offset > PAGE).then(|| at(0)),
            previous: (offset > 0).then(|| at(offset.saturating_sub(PAGE))),
            next: (end < total).then(|| at(end)),
        }
    }

    /// Cuts the rows down to those of the page that is asked for.
    pub fn of<T>(request: &HttpRequest, rows: &mut Vec<T>, order: &'static str) -> Self {
        let pager = Self::by_offset(request, rows.len(), order);
        rows.drain(..pager.offset);
        rows.truncate(PAGE);
        pager
    }
}
