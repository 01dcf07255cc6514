//! From a catalog's files to typed documents that remember their places.

mod conform;
pub(crate) mod file_schema;
pub(crate) mod format;
pub(crate) mod node;
pub(crate) mod report;
mod scalar;
pub(crate) mod test_case;
pub(crate) mod yaml;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;
use sutler_compositions::{kind::Kinds, suggest};

use self::{
    file_schema::{API_VERSION, DOCUMENT_KINDS},
    node::{Body, Node},
    report::{Report, choices},
};
use crate::{Fault, Source};

#[derive(Default)]
pub(crate) struct Document<T> {
    pub spec: T,
    /// Of the spec.
    pub node: Node,
    /// Of `metadata.name`.
    pub name: Node,
}

#[derive(Default)]
pub(crate) struct Documents {
    pub services: BTreeMap<String, Document<format::Service>>,
    pub compositions: BTreeMap<String, Document<format::Composition>>,
    pub environment: Document<format::Environment>,
    /// Something could not be read, so a name that seems unknown may well be defined.
    pub partial: bool,
}

pub(crate) fn documents(source: &Source, kinds: &Kinds, report: &mut Report) -> Documents {
    let mut reader = Reader::new(kinds, report);
    let mut all = Documents::default();
    let mut environment: Option<Node> = None;
    for (name, bytes) in source.catalog_files() {
        for (kind, node) in reader.file(name, bytes) {
            match (kind, &environment) {
                ("Service", _) => reader.insert(kind, node, &mut all.services),
                ("Composition", _) => reader.insert(kind, node, &mut all.compositions),
                ("Test", _) => {}
                (_, None) => environment = Some(node),
                (_, Some(first)) => {
                    let first = reader.report.place(first.spot);
                    let hint = format!("the first is at {first}; keep a site's own outside, for `--environment`");
                    reader.report.fault(node.at(["kind"]).spot, "a catalog has only one Environment", hint);
                }
            }
        }
    }
    if let Some(overlay) = &source.overlay {
        for (kind, node) in reader.file(&overlay.name, overlay.text.as_bytes()) {
            if kind == "Environment" {
                lay_over(environment.get_or_insert_default(), node);
            } else {
                let hint = format!("move this {kind} into the catalog");
                reader.report.fault(node.at(["kind"]).spot, "`--environment` takes only an Environment", hint);
            }
        }
    }
    all.environment = environment.and_then(|node| reader.typed("Environment", node)).unwrap_or_default();
    all.partial = reader.partial;
    if all.services.is_empty() && !all.partial {
        let hint = "add a .yaml file with `kind: Service`; hidden folders, charts and modules are not searched";
        report.push(Fault::of_file("", "the catalog has no Service").with_hint(hint));
    }
    all
}

impl Source {
    /// A fault in a Composition that has loaded, at this path below its `spec` or as near to it as there is.
    pub fn fault_in(&self, composition: &str, path: &[&str], message: &str, hint: &str) -> Fault {
        let mut report = Report::default();
        let is_it = |node: &Node| {
            node.at(["kind"]).text() == Some("Composition") && node.at(["metadata", "name"]).text() == Some(composition)
        };
        let found = self.catalog_files().find_map(|(name, bytes)| {
            yaml::parse(name, bytes, &mut yaml::Usage::default(), &mut report)?.into_iter().find(is_it)
        });
        found.inspect(|node| report.fault(node.at(["spec"]).at(path).key_spot, message, hint));
        report.finish().err().and_then(|mut faults| faults.0.pop()).unwrap_or_else(|| Fault::of_file("", message))
    }
}

fn lay_over(base: &mut Node, mut over: Node) {
    fn spec(node: &mut Node) -> Option<&mut Node> {
        if let Body::Map(map) = &mut node.body { map.get_mut("spec") } else { None }
    }
    // A section whose entries are all commented out says nothing. It must not remove the catalog's quotas, say.
    match spec(&mut over).map(|spec| &mut spec.body) {
        Some(Body::Map(sections)) => sections.retain(|_, section| !matches!(section.body, Body::Scalar(Value::Null))),
        Some(empty @ Body::Scalar(Value::Null)) => *empty = Body::Map(BTreeMap::new()),
        _ => {}
    }
    // A secret has one source, so the overlay's replaces it whole.
    if let Some(Body::Map(replaced)) = over.get("spec").and_then(|spec| spec.get("secrets")).map(|node| &node.body)
        && let Some(Node { body: Body::Map(spec), .. }) = spec(base)
        && let Some(Node { body: Body::Map(secrets), .. }) = spec.get_mut("secrets")
    {
        secrets.retain(|name, source| match (replaced.get(name).map(|node| &node.body), &source.body) {
            (Some(Body::Map(new)), Body::Map(old)) => new.keys().eq(old.keys()),
            _ => true,
        });
    }
    base.overlay(over);
}

struct Reader<'a> {
    schema: Value,
    usage: yaml::Usage,
    partial: bool,
    report: &'a mut Report,
}

impl<'a> Reader<'a> {
    fn new(kinds: &Kinds, report: &'a mut Report) -> Self {
        Self { schema: file_schema::strict(kinds), usage: yaml::Usage::default(), partial: false, report }
    }

    fn file(&mut self, name: &str, bytes: &[u8]) -> Vec<(&'static str, Node)> {
        let nodes = yaml::parse(name, bytes, &mut self.usage, self.report);
        self.partial |= nodes.is_none();
        nodes.into_iter().flatten().filter_map(|node| Some((self.kind_of(&node)?, node))).collect()
    }

    fn kind_of(&mut self, node: &Node) -> Option<&'static str> {
        let text = |key| node.get(key).and_then(Node::text);
        let kind = text("kind").unwrap_or_default();
        let foreign = text("apiVersion").is_some_and(|version| {
            suggest::closest(version, [API_VERSION]).is_none() && !version.starts_with("sutler")
        });
        let known = DOCUMENT_KINDS.into_iter().find(|known| *known == kind && !foreign);
        match known {
            Some(_) => return known,
            None if text("apiVersion").is_some_and(|version| version.contains("crossplane.io")) => {
                self.report.fault(node.spot, "this is a Crossplane file", "`sutler convert` makes a catalog of it");
            }
            None if foreign || kind.is_empty() => {
                let hint = format!(
                    "each document needs `apiVersion: {API_VERSION}` and a `kind`; keep other YAML in a hidden folder"
                );
                self.report.fault(node.spot, "this is not a Service, Composition or Environment", hint);
            }
            None => self.report.fault(
                node.at(["kind"]).spot,
                format!("unknown kind `{kind}`"),
                choices(kind, DOCUMENT_KINDS),
            ),
        }
        self.partial |= !foreign && node.get("spec").is_some();
        None
    }

    fn typed<T: DeserializeOwned>(&mut self, kind: &str, mut node: Node) -> Option<Document<T>> {
        let index = DOCUMENT_KINDS.iter().position(|known| *known == kind)?;
        let before = self.report.count();
        conform::conform(&mut node, &self.schema, &self.schema["oneOf"][index], self.report);
        let name = node.get("metadata").and_then(|metadata| metadata.get("name"));
        let document =
            match name.zip(node.get("spec")).map(|(name, spec)| (T::deserialize(spec.to_value()), name, spec)) {
                Some((Ok(spec), name, node)) => Some(Document { spec, node: node.clone(), name: name.clone() }),
                Some((Err(error), _, spec)) if self.report.count() == before => {
                    self.report.fault(spec.key_spot, format!("this {kind} cannot be read: {error}"), "");
                    None
                }
                _ => None,
            };
        self.partial |= document.is_none();
        document
    }

    fn insert<T: DeserializeOwned>(&mut self, kind: &str, node: Node, into: &mut BTreeMap<String, Document<T>>) {
        let Some(document) = self.typed::<T>(kind, node) else { return };
        let name = document.name.text().unwrap_or_default().to_owned();
        if let Some(first) = into.get(&name) {
            let hint = format!("the other is at {}", self.report.place(first.name.spot));
            self.report.fault(document.name.spot, format!("two {kind}s are named `{name}`"), hint);
        } else {
            into.insert(name, document);
        }
    }
}
