//! What a finished resource may not be, however it came about.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Wanted, outline::Outlines};
use crate::{
    expr::data::{Data, Gap, LATER},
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
        let pattern: Vec<_> = field.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect();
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
            Some((wanted, _)) if wanted != "*" && wanted != key => None,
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

/// The outside things that a walk's resources stand for, each with the address that claimed it.
#[derive(Clone, Default)]
pub struct Claims {
    identities: BTreeMap<(String, &'static str, String), String>,
    /// By cluster and namespace.
    deleted_namespaces: BTreeMap<(String, String), String>,
    kept_inside: BTreeMap<(String, String), String>,
}

impl Claims {
    pub fn claim(&mut self, kind: &Kind, wanted: &Wanted, name: &str) -> Result<(), Gap> {
        if wanted.policy.observe || kind.generated {
            return Ok(());
        }
        let cluster = wanted.cluster.as_ref().map(ToString::to_string).unwrap_or_default();
        let identity = (kind.identity)(&wanted.spec, name);
        let key = (cluster.clone(), kind.name, identity.to_string());
        // An identity that is not fully known may yet turn out to differ.
        let unsure = |text: &str| text.contains(LATER) || cluster.contains(LATER);
        let hidden = !wanted.later.is_empty() && has_null(&identity);
        if !identity.is_null() && !hidden && !unsure(&key.2) {
            if let Some(other) = self.identities.get(&key) {
                return Err(format!("it would be the same {} as `{other}`; give each its own name", kind.name).into());
            }
            self.identities.insert(key, wanted.address.clone());
        }
        let (namespace, ours, theirs) = match (kind.placement)(&wanted.spec) {
            Placement::Namespace(name) if !wanted.policy.keep => {
                (name, &mut self.deleted_namespaces, &self.kept_inside)
            }
            Placement::Inside(name) if wanted.policy.keep => (name, &mut self.kept_inside, &self.deleted_namespaces),
            _ => return Ok(()),
        };
        let key = (cluster.clone(), namespace);
        if let Some(other) = theirs.get(&key).filter(|_| !unsure(&key.1)) {
            let (kept, home) = if wanted.policy.keep { (&wanted.address, other) } else { (other, &wanted.address) };
            return Err(Gap::Failed(format!(
                "`{kept}` has `onDelete: keep`, but would be deleted with the namespace `{home}`; keep that too"
            )));
        }
        ours.insert(key, wanted.address.clone());
        Ok(())
    }
}

/// A field below a map that is known later reads as null.
fn has_null(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_null),
        Value::Object(map) => map.values().any(has_null),
        other => other.is_null(),
    }
}
