//! The audit trail.

use actix_web::HttpRequest;
use askama::Template;
use sutler_engine::{AuditEntry, AuditFilter, Error};

use super::{
    links,
    page::Answer,
    pager::{PAGE, Pager, address},
    session::{Fields, Visitor},
    words,
};

/// The trail is read from the newest entry back, so an address remembers where so many earlier pages began.
const PAGES_BACK: usize = 30;

#[derive(Template)]
#[template(path = "audit.html")]
struct Audit<'a> {
    query: &'a Fields,
    entries: Vec<AuditEntry>,
    pager: Pager,
}

pub async fn show(visitor: Visitor, request: HttpRequest) -> Answer {
    let query = Fields::of_query(&request);
    // For this page and then each earlier one: how many entries come before it, and the moment that it lies before.
    let pages: Vec<_> = query.text("pages").split_terminator(',').collect();
    let start = pages.first().map(|page| {
        let start = page.split_once('@').and_then(|(offset, at)| Some((offset.parse::<u32>().ok()?, at.parse().ok()?)));
        start.ok_or_else(|| Error::Invalid("that is no page of the audit trail".into()))
    });
    let (offset, before) = start.transpose()?.map_or((0, None), |(offset, at)| (offset as usize, Some(at)));
    let (instance, who, limit) = (query.given("instance"), query.given("who"), Some(PAGE + 1));
    let filter = AuditFilter { instance, who, before, limit, ..AuditFilter::default() };
    let mut entries = visitor.app.engine.queries.audit_trail(&visitor.caller, &filter).await?;
    let has_more = entries.len() > PAGE;
    // The next page begins before the last moment of this one.
    let last = entries.get(PAGE - 1).map(|entry| entry.at);
    entries.retain(|entry| Some(entry.at) >= last);
    let link = |pages: &[&str]| address(&request, &[("pages", &pages.join(","))]);
    let next = last.filter(|_| has_more).map(|last| format!("{}@{last}", offset + entries.len()));
    let pager = Pager {
        offset,
        shown: entries.len(),
        total: None,
        order: "newest first",
        first: (pages.len() > 1).then(|| link(&[])),
        previous: pages.get(1..).map(link),
        next: next.map(|next| link(&[&[next.as_str()], &pages[..pages.len().min(PAGES_BACK)]].concat())),
    };
    visitor.page("Audit", "Audit trail").show(&Audit { query: &query, entries, pager })
}

fn outcome_and_cause(entry: &AuditEntry) -> (&str, &str) {
    entry.outcome.parts()
}
