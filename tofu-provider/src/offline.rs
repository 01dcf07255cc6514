//! Checking a module with no cloud, for a catalog's author.

use std::{collections::HashMap, path::Path, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};
use sutler_compositions::{
    host::{Host, Runner},
    provider::{Error, Request, Result},
    suggest::choices,
};
use tokio::sync::Mutex;

use crate::{
    Interface, Settings,
    memo::Memo,
    messages::Failed,
    provider::Tofu,
    spec::Spec,
    workspace::{Purpose, Workspace},
};

/// How `init` says that it could not get a provider or a module, which may be due to this machine's network.
const NO_DOWNLOAD: [&str; 5] =
    ["Failed to query", "Failed to resolve", "Failed to install", "Failed to download", "remote module registry"];

pub struct Validator {
    tofu: Tofu,
    may_download: bool,
    /// By source and provider settings.
    done: Mutex<HashMap<String, Validation>>,
}

#[derive(Clone)]
struct Validation {
    interface: Option<Arc<Interface>>,
    outcome: Result<()>,
}

#[derive(Deserialize)]
struct Report {
    diagnostics: Vec<Value>,
}

impl Validator {
    pub fn new(runner: Arc<dyn Runner>, cache_dir: &Path, may_download: bool) -> Self {
        Self { tofu: Tofu::new(runner, cache_dir.into(), Settings::from_env()), may_download, done: Mutex::default() }
    }

    /// Gives the names of the outputs, if they could be read, and what is wrong. A permanent error is one that an order
    /// would meet too. Any other says why something cannot be told here.
    pub async fn validate(&self, request: &Request, host: &dyn Host) -> (Option<Vec<String>>, Vec<Error>) {
        let spec = match Spec::of(&Request { spec: known_part(request), ..Request::default() }) {
            Ok(spec) => spec,
            Err(error) if request.later.is_empty() => return (None, vec![error]),
            Err(_) => return (None, vec![Error::transient("the module is known only later")]),
        };
        let key = json!([spec.module, spec.version, spec.providers]).to_string();
        let mut done = self.done.lock().await;
        if !done.contains_key(&key) {
            done.insert(key.clone(), self.look(&spec, request, host).await);
        }
        let Validation { interface, outcome } = done[&key].clone();
        let mismatches = interface.iter().flat_map(|interface| mismatches(interface, request));
        let errors = mismatches.map(Error::permanent).chain(outcome.err()).collect();
        (interface.map(|interface| interface.outputs.clone()), errors)
    }

    async fn look(&self, spec: &Spec, request: &Request, host: &dyn Host) -> Validation {
        let mut interface = None;
        let outcome = async {
            if spec.is_local() {
                interface = Some(Arc::new(Interface::read(&host.folder(&spec.module).await?)?));
            }
            if !self.may_download {
                return Err(Error::transient("`tofu validate` is not run offline"));
            }
            let mut memo = Memo::default();
            let opened = Workspace::open(&self.tofu, Purpose::Plan, spec, request, &mut memo, host).await;
            let workspace = opened.map_err(|mut error| {
                let is_of_download = |cause: &String| NO_DOWNLOAD.iter().any(|words| cause.contains(words));
                let is_sure = error.source_as::<Failed>().is_some_and(|it| !it.causes.iter().any(is_of_download));
                error.permanent &= is_sure;
                error
            })?;
            if interface.is_none() {
                interface = Some(Arc::new(Interface::read(workspace.root())?));
            }
            let report = serde_json::from_slice::<Report>(&workspace.validate().await?.stdout);
            let diagnostics = report.map_err(|_| Error::transient("`tofu validate` printed no report"))?.diagnostics;
            let errors: Vec<_> = diagnostics.iter().filter(|it| it["severity"] == "error").map(describe).collect();
            if errors.is_empty() { Ok(()) } else { Err(Error::permanent(errors.join("; "))) }
        };
        let outcome = outcome.await;
        Validation { interface, outcome }
    }
}

fn describe(diagnostic: &Value) -> String {
    let [file, summary, detail] = ["/range/filename", "/summary", "/detail"]
        .map(|pointer| diagnostic.pointer(pointer).and_then(Value::as_str).unwrap_or_default());
    let line = diagnostic["range"]["start"]["line"].as_u64();
    format!("{}{summary}: {detail}", line.map(|line| format!("{file}: line {line}: ")).unwrap_or_default())
}

/// Without the settings that are known later, and without any login.
fn known_part(request: &Request) -> Value {
    let mut spec = request.spec.clone();
    for pointer in request.later.iter().map(String::as_str).chain(["/env"]) {
        let keys = sutler_compositions::json::segments(pointer);
        let (outer, key) = match &keys[..] {
            [field] => (Some(&mut spec), field),
            [field, key, ..] => (spec.get_mut(field), key),
            [] => continue,
        };
        outer.and_then(Value::as_object_mut).map(|map| map.remove(key));
    }
    spec
}

fn mismatches(interface: &Interface, request: &Request) -> Vec<String> {
    let Request { spec, later, .. } = request;
    let given = spec["vars"].as_object().into_iter().flat_map(|vars| vars.keys());
    let unknown = given.filter(|name| !interface.variables.contains_key(*name)).map(|name| {
        let others = choices(name, interface.variables.keys().map(String::as_str));
        format!("the module has no variable `{name}`; {others}")
    });
    let may_be_set = interface.has_tfvars || later.iter().any(|at| at == "/vars");
    let is_set = |name: &str| {
        let by_sutler = name.starts_with("sutler_");
        may_be_set || by_sutler || spec["vars"].get(name).or(spec["env"].get(format!("TF_VAR_{name}"))).is_some()
    };
    let unset = interface.variables.iter().filter(|(name, variable)| variable.is_required && !is_set(name));
    unknown
        .chain(unset.map(|(name, _)| format!("the module's variable `{name}` has no default, and `vars` lacks it")))
        .collect()
}
