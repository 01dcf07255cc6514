//! Which plans and revisions an instance can move between, whatever its resources are.

use sutler_catalog::{Plan, Revision};

use crate::support::{Error, Result};

/// `allowed` has the plans that the instance's own can change to.
pub fn check_plan_change(from: &str, to: &Plan, allowed: &[&Plan]) -> Result<()> {
    if allowed.iter().any(|allowed| allowed.id == to.id) {
        return Ok(());
    }
    let names: Vec<_> = allowed.iter().map(|plan| plan.name.as_str()).collect();
    let choice = if names.is_empty() { "no other plan".to_owned() } else { format!("only {}", names.join(", ")) };
    Err(Error::Unsupported(format!("plan {from} cannot change to {}: it can change to {choice}", to.name)))
}

pub fn check_revision_change(current: &Revision, target: &Revision) -> Result<()> {
    if target.parent != current.parent {
        return Err(Error::Unsupported("an instance's parent cannot change".into()));
    }
    if target.plan_id != current.plan_id && target.cluster != current.cluster {
        return Err(Error::Unsupported(format!(
            "plan {} is on another cluster, and instances do not move",
            target.plan
        )));
    }
    Ok(())
}
