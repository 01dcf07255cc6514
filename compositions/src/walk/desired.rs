//! A resource with its expressions evaluated, and what follows from it while parts of it are known only later.

use std::collections::HashMap;

use serde_json::Value;

use crate::{
    expr::data::{Absent, Data, Gap},
    kind::Kind,
    later,
    model::Policy,
};

/// It has no `Debug`, because its spec may hold secrets.
#[derive(Clone, PartialEq)]
pub struct DesiredResource {
    /// Such as `server`, `user[key]` or, inside a `compose`, `names/bucket`.
    pub address: String,
    pub kind: String,
    pub spec: Value,
    pub policy: Policy,
    pub cluster: Option<Value>,
    /// `cluster`, or a part of it, is only a stand-in.
    pub cluster_is_later: bool,
    /// A full address.
    pub moved_from: Option<String>,
    /// The nearest resources that it reads or comes after. For a binding, only the binding's own.
    pub depends_on: Vec<String>,
    /// Every path into its readable values that the blueprint refers to. The empty path means all.
    pub reads: Vec<Vec<String>>,
    /// JSON pointers to the parts of the spec that are only stand-ins.
    pub later: Vec<String>,
}

impl DesiredResource {
    /// `None` if it depends on a part of the spec that is known only later. The cluster is no part of an identity.
    pub fn identity(&self, kind: &Kind, name: &str) -> Option<Value> {
        self.if_known(kind, |spec| (kind.identity)(spec, name))
    }

    pub(super) fn if_known<T: PartialEq>(&self, kind: &Kind, compute: impl Fn(&Value) -> T) -> Option<T> {
        Some(compute(&self.spec)).filter(|result| self.later.is_empty() || *result == compute(&self.varied(kind)))
    }

    fn varied(&self, kind: &Kind) -> Value {
        later::varied(&self.spec, &self.later, &(kind.schema)())
    }
}

/// Finds the holes in a prediction that was made from a spec with holes.
#[derive(Clone)]
pub(super) struct PredictedHoles {
    /// `Kind::predict` of the spec as it was handed out, with other stand-ins, and with another name.
    predictions: [Value; 3],
    /// By its stand-in, so that a value that is passed through keeps its reference.
    gaps: HashMap<String, Gap>,
    first: Gap,
}

impl PredictedHoles {
    /// `None` if the spec has no holes.
    pub fn new(desired: &DesiredResource, spec: &Data, kind: &Kind) -> Option<Self> {
        let gaps: Vec<_> = spec.holes().into_iter().map(|(_, gap)| gap.clone().opaque()).collect();
        let first = gaps.first()?.clone();
        let inputs = [(&desired.spec, "one"), (&desired.varied(kind), "one"), (&desired.spec, "another")];
        let predictions = inputs.map(|(spec, name)| (kind.predict)(spec, name));
        Some(Self { predictions, gaps: gaps.into_iter().map(|gap| (gap.to_string(), gap)).collect(), first })
    }

    pub fn apply(&self, given: &Value) -> Data {
        self.mark(given, self.predictions.each_ref())
    }

    fn mark(&self, given: &Value, predictions: [&Value; 3]) -> Data {
        let [plain, varied, renamed] = predictions;
        match (given, plain, varied) {
            (Value::Object(given), Value::Object(plain), Value::Object(varied))
                if plain.keys().all(|key| varied.contains_key(key)) =>
            {
                let entry = |(key, item): (&String, _)| (key.clone(), self.mark(item, predictions.map(|it| &it[key])));
                Data::open_map(given.iter().map(entry).collect(), Absent::Later)
            }
            (Value::Array(given), Value::Array(plain), Value::Array(varied)) if plain.len() == varied.len() => {
                let item = |(index, item): (usize, _)| self.mark(item, predictions.map(|it| &it[index]));
                Data::open_list(given.iter().enumerate().map(item).collect(), Absent::Later)
            }
            // Any other value was laid over the prediction and is real, unless the caller's name can explain it.
            _ if plain != varied && (given == plain || plain != renamed) => {
                given.as_str().and_then(|shown| self.gaps.get(shown)).unwrap_or(&self.first).clone().into()
            }
            _ => Data::from_json(given, Absent::Later),
        }
    }
}
