//! Things that need themselves.

use std::collections::BTreeSet;

use sutler_compositions::graph;

use crate::{load::composition::Compositions, read::report::Report};

/// True if a Composition contains itself.
pub(super) fn check(compositions: &Compositions, report: &mut Report) -> bool {
    for loaded in compositions.values() {
        for cycle in graph::cycles(&loaded.model) {
            let Some(first) = cycle.first() else { continue };
            let path = first.splitn(if first.starts_with("binding.") { 3 } else { 2 }, '.');
            let message = format!("`{first}` needs itself: {} → {first}", cycle.join(" → "));
            let hint = "remove one of these references or `after`s; a `let` can hold what they share";
            report.fault(loaded.node.at(path).key_spot, message, hint);
        }
    }
    let mut done = BTreeSet::new();
    let mut recursive = false;
    for start in compositions.values() {
        let mut trail = vec![(start, start.members(false))];
        while let Some((loaded, members)) = trail.last_mut() {
            let Some(member) = members.next().filter(|_| !done.contains(loaded.name)) else {
                done.insert(loaded.name);
                trail.pop();
                continue;
            };
            let Some(next) = member.composed().and_then(|name| compositions.get(name)) else { continue };
            let cycle: Vec<_> = trail.iter().map(|(open, _)| open.name).skip_while(|name| *name != next.name).collect();
            if cycle.is_empty() {
                trail.push((next, next.members(false)));
            } else {
                let message = format!("the Composition `{0}` contains itself: {1} → {0}", next.name, cycle.join(" → "));
                report.fault(member.spec_node().at(["composition"]).spot, message, "use `forEach` to repeat something");
                recursive = true;
            }
        }
    }
    recursive
}
