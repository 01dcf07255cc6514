//! What an instance's pods or process have printed.

use actix_web::{HttpRequest, web::Path};
use askama::Template;
use sutler_compositions::logs::LogLine;
use sutler_engine::{DEFAULT_TAIL, Error, InstanceRef, InstanceView, LONGEST_TAIL};

use super::{
    instances::SECTION,
    links,
    page::Answer,
    session::{Fields, Visitor},
    words,
};

const TAILS: [usize; 3] = [DEFAULT_TAIL, 1000, LONGEST_TAIL];

#[derive(Template)]
#[template(path = "logs.html")]
struct Logs<'a> {
    it: &'a InstanceView,
    tail: usize,
    search: &'a str,
    /// Or why it has none.
    lines: Result<Vec<LogLine>, String>,
}

/// It does not follow by itself, since each read goes into the audit trail.
pub async fn show(visitor: Visitor, reference: Path<InstanceRef>, request: HttpRequest) -> Answer {
    let (queries, query) = (&visitor.app.engine.queries, Fields::of_query(&request));
    let it = queries.instance(&visitor.caller, &reference).await?;
    let (tail, search) = (query.text("tail").parse().unwrap_or(DEFAULT_TAIL), query.text("search").trim());
    let part = search.to_lowercase();
    let is_wanted = |line: &LogLine| [&line.source, &line.text].iter().any(|it| it.to_lowercase().contains(&part));
    let lines = match queries.logs(&visitor.caller, &reference, tail).await {
        Ok((lines, _)) => Ok(lines.into_iter().filter(is_wanted).collect()),
        Err(Error::Unsupported(why)) => Err(why),
        Err(error) => return Err(error.into()),
    };
    visitor.page(SECTION, &format!("Logs of {}", it.name)).show(&Logs { it: &it, tail, search, lines })
}
