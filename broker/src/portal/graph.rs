//! An instance's resources as a picture: in columns from left to right, each before those that need it.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use sutler_engine::{ResourceState, ResourceView};

const MOST_NODES: usize = 60;
const LONGEST_LABEL: usize = 17;
const WIDTH: usize = 168;
const HEIGHT: usize = 52;
const COLUMN: usize = WIDTH + 48;
const GAP: usize = 14;
const MARGIN: usize = 4;

#[derive(Template)]
#[template(path = "graph.html")]
pub struct Graph {
    width: usize,
    height: usize,
    nodes: Vec<Node>,
    /// SVG paths.
    edges: Vec<String>,
    left_out: usize,
}

struct Node {
    name: String,
    kind: String,
    state: &'static str,
    x: usize,
    y: usize,
}

impl Node {
    fn label(&self) -> String {
        shortened(&self.name, LONGEST_LABEL)
    }
}

fn shortened(text: &str, most: usize) -> String {
    if text.chars().count() <= most { text.to_owned() } else { text.chars().take(most - 1).chain(['…']).collect() }
}

/// For each resource, those that need it and are not reached through another anyway. The instance comes last, and
/// needs all that nothing else does. An edge that would close a cycle, as one left by an older revision may, is dropped.
fn users(resources: &[&ResourceView]) -> Vec<BTreeSet<usize>> {
    let count = resources.len();
    let mut direct = vec![BTreeSet::new(); count];
    let mut reached = direct.clone();
    for (user, resource) in resources.iter().enumerate() {
        for needed in (0..count).filter(|needed| resource.depends_on.contains(&resources[*needed].address)) {
            if needed != user && !reached[user].contains(&needed) {
                direct[needed].insert(user);
                let gained: Vec<_> = reached[user].iter().copied().chain([user]).collect();
                let upstream = reached.iter_mut().enumerate().filter(|(at, it)| *at == needed || it.contains(&needed));
                upstream.for_each(|(_, it)| it.extend(&gained));
            }
        }
    }
    let nearest = |users: &BTreeSet<usize>| {
        let kept = users.iter().filter(|user| !users.iter().any(|other| reached[*other].contains(user)));
        kept.copied().chain(users.is_empty().then_some(count)).collect()
    };
    direct.iter().map(nearest).chain([BTreeSet::new()]).collect()
}

impl Graph {
    pub fn new(name: &str, service: &str, standing: &'static str, resources: &[ResourceView]) -> Self {
        let mut shown: Vec<_> = resources.iter().collect();
        if shown.len() > MOST_NODES {
            shown.sort_by_key(|resource| resource.state == ResourceState::Ready);
            shown.truncate(MOST_NODES);
        }
        let users = users(&shown);
        // Ranks count columns from the right.
        let mut ranks = vec![0; users.len()];
        for node in (0..users.len()).cycle().take(users.len().pow(2)) {
            ranks[node] = users[node].iter().map(|user| ranks[*user] + 1).max().unwrap_or(0);
        }
        let deepest = ranks.iter().copied().max().unwrap_or(0);
        // A node has a slot in its own column, and a lane in each that its edges cross. These are the slots next.
        let onward = |node: usize, rank: usize| -> Vec<usize> {
            let targets = users[node].iter().filter(|user| ranks[**user] < rank);
            let next = targets.map(|user| if ranks[*user] + 1 == rank { *user } else { node });
            next.collect::<BTreeSet<_>>().into_iter().collect()
        };
        let size = |node: usize, rank: usize| if ranks[node] == rank { HEIGHT + GAP } else { GAP };
        let has_slot =
            |node: usize, rank: usize| ranks[node] == rank || (ranks[node] > rank && !onward(node, rank).is_empty());
        let column = |rank: usize| (0..users.len()).filter(move |node| has_slot(*node, rank));
        let extent = |rank: usize| column(rank).map(|node| size(node, rank)).sum::<usize>();
        let height = (0..=deepest).map(extent).max().unwrap_or(0);
        let left = |rank: usize| MARGIN + (deepest - rank) * COLUMN;

        let mut middles = BTreeMap::new();
        let mut edges = Vec::new();
        for rank in 0..=deepest {
            let mut slots: Vec<_> = column(rank).map(|node| (node, onward(node, rank))).collect();
            slots.sort_by_key(|(_, next)| {
                next.iter().map(|next| middles[&(*next, rank - 1)]).sum::<usize>() / next.len().max(1)
            });
            let mut top = (height - extent(rank)) / 2;
            for (node, next) in slots {
                let y = top + size(node, rank) / 2;
                top += size(node, rank);
                middles.insert((node, rank), y);
                let from = left(rank) + WIDTH;
                let start = if ranks[node] == rank { from } else { left(rank) };
                edges.extend(next.into_iter().map(|next| {
                    let (to, end) = (left(rank - 1), middles[&(next, rank - 1)]);
                    let bend = from.midpoint(to);
                    format!("M{start} {y}H{from}C{bend} {y} {bend} {end} {to} {end}")
                }));
            }
        }
        let labels = shown.iter().map(|it| (it.address.as_str(), it.kind.as_str(), it.state.name()));
        let nodes = labels.chain([(name, service, standing)]).enumerate().map(|(node, (name, kind, state))| Node {
            name: name.to_owned(),
            kind: shortened(kind, LONGEST_LABEL + 1 - state.len()),
            state,
            x: left(ranks[node]),
            y: middles[&(node, ranks[node])] - HEIGHT / 2,
        });
        Self {
            width: left(0) + WIDTH + MARGIN,
            height,
            nodes: nodes.collect(),
            edges,
            left_out: resources.len() - shown.len(),
        }
    }
}

#[test]
fn any_graph_is_drawn_in_order_and_without_overlap() {
    // Every set of edges among four resources, cycles included.
    for bits in 0..1u32 << 12 {
        let others = |at: usize| (0..4).filter(move |other| *other != at);
        let resource = |at: usize| {
            let needs = others(at).enumerate().filter(|(slot, _)| bits >> (at * 3 + slot) & 1 == 1);
            let depends_on: Vec<_> = needs.map(|(_, other)| other.to_string()).collect();
            serde_json::from_value(serde_json::json!({"address": at.to_string(), "kind": "", "state": "ready",
                "message": "", "dependsOn": depends_on, "protected": false, "parts": []}))
        };
        let resources: Vec<ResourceView> = (0..4).map(|at| resource(at).unwrap()).collect();
        let Graph { nodes, width, height, .. } = Graph::new("it", "service", "ready", &resources);
        for (at, node) in nodes.iter().enumerate() {
            assert!(node.x + WIDTH <= width && node.y + HEIGHT <= height);
            assert!(nodes[..at].iter().all(|other| other.x != node.x || other.y.abs_diff(node.y) >= HEIGHT));
        }
        for (needed, users) in users(&resources.iter().collect::<Vec<_>>()).iter().enumerate() {
            assert!(users.iter().all(|user| nodes[needed].x < nodes[*user].x), "{bits}");
        }
    }
}
