//! The dependencies that a chart's folder names and does not hold.

use serde_json::Value;
use sutler_compositions::provider::{Error, Result};
use sutler_kube_provider::fields::{items, text};

use super::files::{Files, split};
use crate::{manifest, spec::Spec};

#[derive(Clone, Debug, PartialEq)]
pub struct Dependency {
    /// The folder of the chart that needs it.
    pub parent: String,
    pub name: String,
    pub repository: String,
    pub version: String,
}

impl Dependency {
    /// As if it were the release's chart.
    pub fn spec(&self, release: &Spec) -> Spec {
        let version = Some(self.version.clone()).filter(|version| !version.is_empty());
        Spec { chart: self.name.clone(), repo: Some(self.repository.clone()), version, ..release.clone() }
    }

    pub fn host(&self) -> Option<&str> {
        self.repository.split('/').nth(2)
    }
}

/// The first of these files that there is. Helm says what is wrong with a malformed one.
fn read(files: &Files, folder: &str, names: &[&str]) -> Value {
    let bytes = names.iter().find_map(|name| files.0.get(&format!("{folder}{name}")));
    let documents = bytes.and_then(|bytes| manifest::parse(&String::from_utf8_lossy(bytes)).ok());
    documents.and_then(|mut documents| documents.pop()).unwrap_or_default()
}

/// Each at the version of the lock file, where there is one.
pub fn missing(files: &Files) -> Result<Vec<Dependency>> {
    let charts = files.0.keys().map(|path| split(path)).filter(|(_, name)| *name == "Chart.yaml");
    let folders: Vec<&str> = charts.map(|(folder, _)| folder).collect();
    let mut missing = Vec::new();
    for parent in &folders {
        let is_inside = |folder: &&&str| {
            folder.strip_prefix(&format!("{parent}charts/")).is_some_and(|rest| rest.matches('/').count() == 1)
        };
        let held: Vec<_> = folders.iter().filter(is_inside).map(|it| read(files, it, &["Chart.yaml"])).collect();
        let wanted = read(files, parent, &["requirements.yaml", "Chart.yaml"]);
        let lock = read(files, parent, &["requirements.lock", "Chart.lock"]);
        for (index, entry) in items(&wanted, "/dependencies").iter().enumerate() {
            if held.iter().all(|chart| chart["name"] != entry["name"]) {
                let dependency = resolve(parent, entry, lock.get("dependencies").map(|locked| &locked[index]))?;
                missing.extend((!missing.contains(&dependency)).then_some(dependency));
            }
        }
    }
    Ok(missing)
}

fn resolve(parent: &str, entry: &Value, locked: Option<&Value>) -> Result<Dependency> {
    let (name, repository) = (text(entry, "/name").to_owned(), text(entry, "/repository").to_owned());
    if !["https://", "http://", "oci://"].iter().any(|scheme| repository.starts_with(scheme)) {
        return Err(Error::permanent(format!(
            "the chart's dependency {name} is not in {parent}charts/, and its repository {repository:?} is no URL to \
             download it from"
        )));
    }
    let version_of = |entry: &Value| match &entry["version"] {
        Value::Number(number) => number.to_string(),
        _ => text(entry, "/version").to_owned(),
    };
    let is_exact = semver::Version::parse(&version_of(entry)).is_ok();
    let fits = |locked: &Value| {
        let is_same_version = version_of(locked).trim_start_matches('v') == version_of(entry);
        locked["name"] == name && locked["repository"] == repository && (!is_exact || is_same_version)
    };
    if locked.is_some_and(|locked| !fits(locked)) {
        return Err(Error::permanent(format!(
            "{parent}Chart.lock does not match Chart.yaml for the dependency {name}: run `helm dependency update`"
        )));
    }
    Ok(Dependency { parent: parent.to_owned(), version: version_of(locked.unwrap_or(entry)), name, repository })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn versions(files: &[(&str, &str)]) -> Result<Vec<String>> {
        let files = Files(files.iter().map(|(path, text)| ((*path).to_owned(), (*text).into())).collect());
        Ok(missing(&files)?.into_iter().map(|it| format!("{}{}@{}", it.parent, it.name, it.version)).collect())
    }

    fn needs(name: &str, version: &str) -> String {
        format!(
            "\u{feff}name: x\r\ndependencies:\r\n- {{name: {name}, version: '{version}', repository: 'oci://r/c'}}\r\n"
        )
    }

    #[test]
    fn what_is_not_vendored_comes_at_the_locked_version() {
        let (range, locked) = (needs("common", "2.x.x"), needs("common", "2.3.4"));
        assert_eq!(versions(&[("Chart.yaml", &range)]).unwrap(), ["common@2.x.x"]);
        assert_eq!(versions(&[("Chart.yaml", &range), ("Chart.lock", &locked)]).unwrap(), ["common@2.3.4"]);
        assert_eq!(versions(&[("Chart.yaml", &range), ("charts/c/Chart.yaml", "name: common")]).unwrap(), [""; 0]);
        let nested = [("Chart.yaml", &*needs("x", "1.0.0")), ("charts/x/Chart.yaml", &locked)];
        assert_eq!(versions(&nested).unwrap(), ["charts/x/common@2.3.4"]);
    }

    #[test]
    fn a_stale_lock_is_refused() {
        for edited in [needs("common", "2.4.0"), needs("other", "2.x.x")] {
            let error = versions(&[("Chart.yaml", &edited), ("Chart.lock", &needs("common", "2.3.4"))]).unwrap_err();
            assert!(error.message.contains("helm dependency update"), "{error}");
        }
    }
}
