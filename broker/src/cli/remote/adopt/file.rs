//! Files of adoptions.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use sutler_engine::Adoption;

pub struct Document {
    /// Where it is from, for messages.
    pub origin: String,
    pub value: Value,
}

/// A document may also be a list of adoptions. A resource's `file` is made absolute.
pub fn read(path: &Path) -> Result<Vec<Document>> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let budget = serde_saphyr::budget! { max_documents: 200_000, max_nodes: 10_000_000, max_events: 20_000_000 };
    // A snippet could show a password.
    let options = serde_saphyr::options! {
        budget: budget,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
    };
    let values: Vec<Value> = serde_saphyr::from_multiple_with_options(text.trim_start_matches('\u{feff}'), options)
        .with_context(|| path.display().to_string())?;
    let folder = std::path::absolute(path)?.with_file_name("");
    let values = values.into_iter().flat_map(|value| match value {
        Value::Array(list) => list,
        Value::Null => Vec::new(),
        one => vec![one],
    });
    let document = |(index, mut value): (usize, Value)| {
        let origin = format!("{}, document {}", path.display(), index + 1);
        ensure!(value.is_object(), "{origin}: it must be a map");
        for seed in seeds(&mut value) {
            if let Some(Value::String(file)) = seed.get_mut("file") {
                *file = folder.join(&*file).to_string_lossy().into_owned();
            }
        }
        Ok(Document { origin, value })
    };
    values.enumerate().map(document).collect()
}

/// What a document says of each resource, its bindings' included.
fn seeds(document: &mut Value) -> Vec<&mut Value> {
    let mut found = Vec::new();
    for (key, value) in document.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("resources", Value::Object(resources)) => found.extend(resources.values_mut()),
            ("bindings", Value::Array(bindings)) => found.extend(bindings.iter_mut().flat_map(seeds)),
            ("binding", template) => found.extend(seeds(template)),
            _ => {}
        }
    }
    found
}

impl Document {
    pub fn into_adoption(mut self) -> Result<Adoption> {
        for seed in seeds(&mut self.value) {
            let Some(file) = seed.as_object_mut().and_then(|seed| seed.remove("file")) else { continue };
            let file = file.as_str().filter(|_| seed.get("value").is_none());
            let file =
                file.with_context(|| format!("{}: `file` is a path, and takes the place of `value`", self.origin))?;
            let text = super::super::client::read_secret(Some(Path::new(file)), "", "");
            seed["value"] = text.with_context(|| self.origin.clone())?.into();
        }
        serde_json::from_value(self.value).context(self.origin)
    }
}

#[test]
fn a_file_as_people_save_it_is_read_with_the_passwords_beside_it() {
    let dir = tempfile::tempdir().expect("a folder");
    let one =
        "id: a\r\nteam: t\r\nservice: s\r\nplan: no\r\nbindings: [{id: b, resources: {login: {file: secret}}}]\r\n";
    fs::write(dir.path().join("all.yaml"), format!("\u{feff}---\r\n---\r\n{one}---\r\n[{{id: c, colour: red}}]"))
        .unwrap();
    fs::write(dir.path().join("secret"), "007\r\n").unwrap();
    let mut adoptions = read(&dir.path().join("all.yaml")).unwrap().into_iter().map(Document::into_adoption);
    let first = adoptions.next().unwrap().unwrap();
    assert_eq!((&*first.plan, first.bindings[0].resources["login"].value.as_deref()), ("no", Some("007")));
    let refusal = format!("{:#}", adoptions.next().unwrap().err().unwrap());
    assert!(refusal.contains("all.yaml, document 2: unknown field `colour`"), "{refusal}");
}
