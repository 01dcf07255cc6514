//! The `Test` documents of a catalog. Only `sutler test` reads them. The comments on fields are what editors show.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use sutler_compositions::kind::Kinds;

use super::{Document, Reader, report::Report};
use crate::{Faults, Source};

/// An order, and what should come of it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Test", extend("required" = ["service", "plan"]))]
pub struct TestCase {
    #[serde(skip)]
    pub name: String,
    /// From the catalog's root.
    #[serde(skip)]
    pub file: String,
    pub service: String,
    pub plan: String,
    pub parameters: Map<String, Value>,
    /// Parts of what the order renders: its `params`, `resources` by address, `outputs` and `credentials`.
    pub expect: Map<String, Value>,
    /// A file beside this one that holds the whole rendering.
    #[schemars(pattern(r"^[A-Za-z0-9_][A-Za-z0-9_.-]*\.snap$"))]
    pub snapshot: Option<String>,
    /// A change of the instance, which must not be destructive.
    pub update: Option<Update>,
    /// Words of the error that must refuse the `update`, or without one the order.
    #[schemars(length(min = 1))]
    pub refused: Option<String>,
    /// Makes `sutler test --live` try it on a broker.
    pub live: Option<Live>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "TestUpdate")]
pub struct Update {
    pub plan: Option<String>,
    /// Merged into the order's.
    pub parameters: Map<String, Value>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Live {
    /// A program on this machine with its arguments. It is run with the credentials after each step.
    pub run: Vec<String>,
    /// Instances to order first, by the parameter that is given each one's id, such as `parent_reference`.
    pub needs: BTreeMap<String, Needed>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["service", "plan"]))]
pub struct Needed {
    pub service: String,
    pub plan: String,
    pub parameters: Map<String, Value>,
}

impl Source {
    /// Sorted by name.
    pub fn test_cases(&self, kinds: &Kinds) -> Result<Vec<TestCase>, Faults> {
        let mut report = Report::default();
        let (mut reader, mut documents) = (Reader::new(kinds, &mut report), BTreeMap::new());
        for (name, bytes) in self.catalog_files() {
            for (kind, node) in reader.file(name, bytes).into_iter().filter(|(kind, _)| *kind == "Test") {
                reader.insert::<TestCase>(kind, node, &mut documents);
            }
        }
        let mut cases = Vec::new();
        for (name, Document { spec, node, .. }) in documents {
            if spec.refused.is_some() && spec.update.is_none() && (spec.snapshot.is_some() || !spec.expect.is_empty()) {
                let hint = "move `expect` and `snapshot` to a Test of their own";
                report.fault(node.at(["refused"]).key_spot, "an order that is refused renders nothing", hint);
            }
            cases.push(TestCase { name, file: report.file(node.spot).to_owned(), ..spec });
        }
        report.finish().map(|()| cases)
    }
}
