//! `sutler explain`

use anyhow::Result;
use reqwest::Method;
use sutler_engine::{DueUpdate, Explanation, InstanceView, ResourceView};

use super::{
    Common,
    client::Which,
    terminal::{columns, kept_until, short, show, state, time},
};
use crate::wording::backup_facts;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub common: Common,
}

pub async fn run(Options { which, common }: Options) -> Result<()> {
    let client = common.connection.open()?;
    let (instance, _) = client.find(&which).await?;
    let explanation: Explanation = client.json(client.about(Method::GET, &instance, &["explain"])).await?;
    show(common.output, &explanation, || text(&explanation))
}

/// A line of the tree, and those below it.
struct Node([String; 4], Vec<Node>);

fn text(explanation: &Explanation) -> String {
    let Explanation {
        instance,
        parameters,
        root_cause,
        catalog_revision,

        resources,
        bindings,
        parent,
        children,
        timeline,
        ..
    } = explanation;
    let currency = match catalog_revision {
        Some(revision) if *revision == instance.revision => "the catalog's".to_owned(),
        Some(revision) => format!("the catalog has {}", short(revision)),
        None => "its plan has left the catalog".to_owned(),
    };
    let owner = &instance.owner;
    let facts = [
        ("Instance:", Some(format!("{} ({}, plan {})", instance.name, instance.service, instance.plan))),
        ("State:", Some(state(instance))),
        ("Cause:", Some(root_cause.clone()).filter(|cause| !cause.is_empty())),
        ("Kept until:", instance.deleted.as_ref().map(kept_until)),
        ("Id:", Some(instance.id.clone())),
        ("Slug:", Some(instance.slug.clone())),
        (
            "Owner:",
            Some(format!("{}/{}/{}", owner.platform, owner.organization, owner.space).trim_end_matches('/').to_owned()),
        ),
        ("Revision:", Some(format!("{} ({currency})", short(&instance.revision)))),
        ("Cluster:", instance.cluster.clone()),
        ("Parent:", parent.as_ref().map(|it| format!("{} ({})", it.name, state(it))).or(instance.parent.clone())),
        ("Parameters:", (!parameters.is_empty()).then(|| serde_json::Value::from(parameters.clone()).to_string())),
        ("Dashboard:", instance.dashboard_url.clone()),
    ];
    let facts = facts.into_iter().filter_map(|(label, fact)| Some([label.to_owned(), fact?]));
    let facts =
        columns(facts.chain(day_two_facts(explanation).into_iter().map(|(label, fact)| [format!("{label}:"), fact])));
    let bindings = bindings.iter().map(|it| {
        let user = explanation.user_of(&it.binding);
        let name = user.map_or(it.binding.id.clone(), |user| format!("for {}", user.name));
        let line = [name, "binding".into(), it.binding.standing.name().into(), it.binding.message.clone()];
        Node(line, it.resources.iter().map(resource).collect())
    });
    let nodes = resources.iter().map(resource).chain(bindings).chain(children.iter().map(child)).collect();
    let mut rows = vec![["RESOURCE", "KIND", "STATE", "MESSAGE"].map(str::to_owned)];
    draw(nodes, "", &mut rows);
    let events = columns(timeline.iter().map(|event| [time(event.at), event.message.clone()]));
    format!("{facts}\n{}\nTIMELINE\n{events}", columns(rows))
}

fn resource(resource: &ResourceView) -> Node {
    let parts = resource
        .parts
        .iter()
        .map(|it| Node([it.name.clone(), String::new(), it.state.name().into(), it.message.clone()], Vec::new()));
    Node(
        [resource.address.clone(), resource.kind.clone(), resource.state.name().into(), resource.message.clone()],
        parts.collect(),
    )
}

fn child(child: &InstanceView) -> Node {
    Node([child.name.clone(), format!("child ({})", child.service), state(child), child.message.clone()], Vec::new())
}

fn draw(nodes: Vec<Node>, indent: &str, rows: &mut Vec<[String; 4]>) {
    let count = nodes.len();
    for (index, Node(mut row, below)) in nodes.into_iter().enumerate() {
        let (branch, trunk) = if index + 1 == count { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        row[0] = format!("{indent}{branch}{}", row[0]);
        rows.push(row);
        draw(below, &format!("{indent}{trunk}"), rows);
    }
}

fn day_two_facts(about: &Explanation) -> Vec<(&'static str, String)> {
    let names = |instances: &[InstanceView]| {
        (!instances.is_empty()).then(|| instances.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", "))
    };
    let due = about.due.as_ref().map(|DueUpdate { revision, version, not_before }| {
        let what = version.as_ref().map_or(format!("revision {revision:.12}"), |version| format!("version {version}"));
        format!("{what}, not before {not_before:.0}; `sutler upgrade` takes it now")
    });
    let facts = [
        ("Uses", names(&about.uses)),
        ("Used by", names(&about.used_by)),
        ("Window", about.maintenance_window.clone()),
        ("Due", due),
    ];
    facts.into_iter().filter_map(|(label, fact)| Some((label, fact?))).chain(backup_facts(&about.backups)).collect()
}
