//! The list of instances.

use actix_web::HttpRequest;
use askama::Template;
use sutler_engine::{InstanceFilter, InstancePage, InstanceRef, Owner, PhaseName, Subset};

use super::{
    links,
    page::Answer,
    pager::{PAGE, Pager, address},
    session::{Fields, Visitor},
    words,
};

pub const SECTION: &str = "Instances";
pub const STANDINGS: [PhaseName; 9] = [
    PhaseName::Ready,
    PhaseName::Creating,
    PhaseName::Updating,
    PhaseName::Deleting,
    PhaseName::Degraded,
    PhaseName::Lost,
    PhaseName::Failed,
    PhaseName::Paused,
    PhaseName::Deleted,
];
/// The filters that have a field, and those that only links set.
const FIELDS: [&str; 3] = ["search", "service", "state"];
const LINKED: [&str; 8] = ["plan", "revision", "platform", "team", "space", "parent", "quota", "outdated"];

#[derive(Template)]
#[template(path = "instances.html")]
struct List<'a> {
    visitor: &'a Visitor,
    query: &'a Fields,
    page: InstancePage,
    pager: Pager,
    services: Vec<String>,
    /// What a link has narrowed the list down to.
    tags: Vec<String>,
}

impl List<'_> {
    fn is_filtered(&self) -> bool {
        FIELDS.iter().chain(&LINKED).any(|name| self.query.given(name).is_some())
    }
}

fn subset(query: &Fields) -> Option<Subset> {
    let [platform, organization, space] = ["platform", "team", "space"].map(|name| query.text(name).to_owned());
    let children = query.raw("parent").map(|id| Subset::ChildrenOf(InstanceRef::new(&platform, id)));
    let owner = Owner { platform, organization, space };
    let quota = query.text("quota").parse().ok().map(|rule| Subset::Quota { rule, owner });
    children.or(quota).or(query.given("outdated").map(|_| Subset::Outdated))
}

async fn describe(visitor: &Visitor, subset: Subset) -> String {
    match subset {
        Subset::Outdated => "outdated".into(),
        Subset::Quota { .. } => "under one quota".into(),
        Subset::ChildrenOf(parent) => {
            let found = visitor.app.engine.queries.instance(&visitor.caller, &parent).await;
            format!("children of {}", found.map_or(parent.id, |it| it.name))
        }
    }
}

pub async fn list(visitor: Visitor, request: HttpRequest) -> Answer {
    let (engine, query) = (&visitor.app.engine, Fields::of_query(&request));
    let (subset, after) = (subset(&query), query.given("after"));
    let filter = InstanceFilter {
        search: query.given("search"),
        service: query.given("service"),
        standing: STANDINGS.into_iter().find(|standing| standing.name() == query.text("state")),
        plan: query.given("plan"),
        revision: query.given("revision"),
        team: query.given("team").filter(|_| subset.is_none()),
        ..InstanceFilter::default()
    };
    let page =
        engine.queries.list_within(&visitor.caller, subset.as_ref(), &filter, after.as_deref(), Some(PAGE))?.whole();
    let link = |after: &str| address(&request, &[("after", after)]);
    let pager = Pager {
        offset: page.offset,
        shown: page.instances.len(),
        total: Some(page.total),
        order: "newest first",
        first: page.previous.as_ref().map(|_| link("")),
        previous: (page.offset > 0).then(|| link(page.previous.as_deref().unwrap_or_default())),
        next: page.next.as_deref().map(link),
    };
    let given = [("plan", &filter.plan), ("revision", &filter.revision), ("team", &filter.team)];
    let mut tags: Vec<_> = given.iter().filter_map(|(name, it)| Some(format!("{name}: {}", it.as_ref()?))).collect();
    if let Some(subset) = subset {
        tags.push(describe(&visitor, subset).await);
    }
    let mut services: Vec<_> = engine.catalog().services.iter().map(|service| service.name.clone()).collect();
    services.extend(filter.service.filter(|asked| !services.contains(asked)));
    visitor.page(SECTION, SECTION).show(&List { visitor: &visitor, query: &query, page, pager, services, tags })
}
