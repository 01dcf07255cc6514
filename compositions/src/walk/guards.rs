//! What a finished resource may not be, however it came about.

use std::collections::BTreeMap;

use super::{DesiredResource, outline::Outlines};
use crate::{
    digest,
    expr::data::{Data, Gap},
    json,
    kind::{Kind, Placement},
};

/// Keeps text that is not the catalog's own away from another template engine, such as Helm's `tpl`. It looks at
/// finished strings, so it does not matter how they were put together or decoded.
pub fn check_templated(kind: &Kind, spec: &Data, outlines: &Outlines) -> Result<(), Gap> {
    // A chart may join two strings, so one brace at the end is enough.
    let opens = |text: &str| text.contains("{{") || text.ends_with('{');
    let foreign = |text: &str| opens(text) && !outlines.has_string(text);
    for field in kind.templated {
        let pattern = json::segments(field);
        if let Some(path) = find(spec, &pattern, &foreign) {
            let pointer = path.iter().rev().fold(String::new(), |pointer, key| json::child(&pointer, key));
            return Err(Gap::Failed(format!(
                "at {pointer}: text with `{{{{`, or with `{{` at its end, could be run as a template, \
                 so it is allowed only if the catalog has that very string"
            )));
        }
    }
    Ok(())
}

/// The way to the first foreign string or key at or below `pattern`, innermost first.
fn find(data: &Data, pattern: &[String], foreign: &dyn Fn(&str) -> bool) -> Option<Vec<String>> {
    let below = |key: &str, item| {
        let mut path = match pattern.split_first() {
            Some((first, _)) if first != "*" && first != key => None,
            Some((_, rest)) => find(item, rest, foreign),
            None if foreign(key) => Some(Vec::new()),
            None => find(item, pattern, foreign),
        }?;
        path.push(key.to_owned());
        Some(path)
    };
    match data {
        Data::Map(map) => map.items.iter().find_map(|(key, item)| below(key, item)),
        Data::List(list) => list.items.iter().enumerate().find_map(|(index, item)| below(&index.to_string(), item)),
        _ if !pattern.is_empty() => None,
        Data::Text(text) => foreign(text).then(Vec::new),
        Data::Hole(gap) => matches!(&**gap, Gap::Later { sketch, .. } if foreign(sketch)).then(Vec::new),
        _ => None,
    }
}

/// A resource with `onDelete: keep` inside a namespace that is deleted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{kept}` has `onDelete: keep`, but would be deleted with the namespace `{namespace}`")]
pub struct KeepConflict {
    /// Whichever of the two addresses came second.
    pub at: String,
    pub kept: String,
    pub namespace: String,
}

impl KeepConflict {
    pub const HINT: &str = "keep that too";
}

/// Finds resources that contradict each other. Each map gives the address of the one that came first.
#[derive(Clone, Default)]
pub struct Conflicts {
    /// By cluster, kind and identity.
    identities: BTreeMap<(String, &'static str, String), String>,
    /// By cluster and namespace.
    deleted_namespaces: BTreeMap<(String, String), String>,
    kept_inside: BTreeMap<(String, String), String>,
    pub kept: Vec<KeepConflict>,
}

impl Conflicts {
    pub fn for_binding(&self) -> Self {
        Self { kept: Vec::new(), ..self.clone() }
    }

    /// What is known only later may yet turn out to differ, so it conflicts with nothing.
    pub fn check(&mut self, kind: &Kind, desired: &DesiredResource, name: &str) -> Result<(), Gap> {
        if desired.policy.observe || kind.generated || desired.cluster_is_later {
            return Ok(());
        }
        // A digest, because a kubeconfig is long and many resources may share it.
        let cluster = desired.cluster.as_ref().map(digest::of_json).unwrap_or_default();
        if let Some(identity) = desired.identity(kind, name).filter(|identity| !identity.is_null()) {
            let key = (cluster.clone(), kind.name, identity.to_string());
            if let Some(other) = self.identities.get(&key) {
                return Err(format!("it would be the same {} as `{other}`; give each its own name", kind.name).into());
            }
            self.identities.insert(key, desired.address.clone());
        }
        let keep = desired.policy.keep;
        let (namespace, ours, theirs) = match desired.if_known(kind, kind.placement) {
            Some(Placement::Namespace(name)) if !keep => (name, &mut self.deleted_namespaces, &self.kept_inside),
            Some(Placement::Inside(name)) if keep => (name, &mut self.kept_inside, &self.deleted_namespaces),
            _ => return Ok(()),
        };
        let (key, at) = ((cluster, namespace), desired.address.clone());
        if let Some(other) = theirs.get(&key).cloned() {
            let (kept, namespace) = if keep { (at.clone(), other) } else { (other, at.clone()) };
            let conflict = KeepConflict { at, kept, namespace };
            let message = format!("{conflict}; {}", KeepConflict::HINT);
            self.kept.push(conflict);
            return Err(message.into());
        }
        ours.insert(key, at);
        Ok(())
    }
}
