//! What a catalog says about a release.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sutler_compositions::{
    kind::{Kind, Placement, Supports, schema_of},
    provider::{Error, Request, Result},
};

const LONGEST_NAME: usize = 53;

/// A Helm release.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    /// `./folder`, `oci://registry/path/chart`, or a chart's name in `repo`.
    pub chart: String,
    /// The URL of a chart repository.
    pub repo: Option<String>,
    /// A version or a range. It is resolved once for each revision of the plan.
    pub version: Option<String>,
    pub namespace: String,
    /// By default, made from the instance's slug and the resource's name.
    pub name: Option<String>,
    pub values: Option<Map<String, Value>>,
    /// Makes the namespace if it is missing. It is never deleted.
    #[serde(default)]
    pub create_namespace: bool,
    /// For the registry or repository.
    pub login: Option<Login>,
    /// Reaches the registry without TLS.
    #[serde(default)]
    pub plain_http: bool,
    /// The PEM certificate of the CA that the registry or repository uses.
    pub ca_cert: Option<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub username: String,
    pub password: String,
}

pub enum Source<'a> {
    Folder(&'a str),
    Registry(String),
    Repository(&'a str),
}

impl Spec {
    /// For a spec that was valid when it was applied.
    pub fn parse(applied: &Value) -> Result<Self> {
        Self::deserialize(applied)
            .map_err(|error| Error::permanent("its earlier settings cannot be read").because(error))
    }

    pub fn of(request: &Request) -> Result<Self> {
        let spec: Self = request.spec()?;
        let is_name = |name: &str, longest: usize| {
            let is_word = |word: &str| {
                let letters = word.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-');
                letters && !word.is_empty() && !word.starts_with('-') && !word.ends_with('-')
            };
            name.len() <= longest && name.split('.').all(is_word)
        };
        for (what, name, longest) in [("name", spec.name(request), LONGEST_NAME), ("namespace", &spec.namespace, 63)] {
            if !is_name(name, longest) {
                return Err(Error::permanent(format!(
                    "the release's {what} {name:?} must be at most {longest} lower-case letters, digits and inner dashes"
                )));
            }
        }
        let names_an_object = |pointer: &&String| {
            pointer.starts_with('/')
                && pointer[1..].starts_with(|it: char| it.is_ascii_uppercase() || it == '*')
                && pointer.matches('/').count() >= 3
        };
        if let Some(pointer) = request.policy.ignore_changes.iter().find(|pointer| !names_an_object(pointer)) {
            return Err(Error::permanent(format!(
                "ignoreChanges of a release start with a kind and a name, as in /Deployment/web/spec/replicas; \
                 {pointer} does not"
            )));
        }
        spec.source()?;
        Ok(spec)
    }

    pub fn name<'a>(&'a self, request: &'a Request) -> &'a str {
        self.name.as_deref().unwrap_or(&request.name)
    }

    pub fn source(&self) -> Result<Source<'_>> {
        let is_local = self.chart.starts_with("./") || self.chart.starts_with("../");
        let is_plain = !is_local && !self.chart.contains("://");
        match self.repo.as_deref() {
            None if is_local && self.version.is_none() => Ok(Source::Folder(&self.chart)),
            None if is_local => Err(Error::permanent("a local chart takes no `version`: its folder is the version")),
            None if self.chart.starts_with("oci://") => Ok(Source::Registry(self.chart.clone())),
            Some(repo) if is_plain && repo.starts_with("oci://") => {
                Ok(Source::Registry(format!("{}/{}", repo.trim_end_matches('/'), self.chart)))
            }
            Some(repo) if is_plain => Ok(Source::Repository(repo)),
            _ => Err(Error::permanent(format!(
                "chart {:?} must be ./folder or oci://…, or else a plain name with a `repo`",
                self.chart
            ))),
        }
    }
}

pub fn name_and_namespace(spec: &Value, name: &str) -> Value {
    json!({"name": spec["name"].as_str().unwrap_or(name), "namespace": spec["namespace"]})
}

pub fn kind() -> Kind {
    Kind {
        name: "helm",
        schema: schema_of::<Spec>,
        readable: &["name", "namespace", "objects", "secrets"],
        listed: &[("objects", 2), ("secrets", 2)],
        choosers: &["/chart", "/repo", "/version", "/namespace", "/name"],
        folders: &["/chart"],
        templated: &["/values"],
        generated: false,
        renews: false,
        may_host: |_| true,
        endpoint: |_| None,
        supports: Supports { observe: false, ignore_changes: true, cluster: true, restart: true },
        identity: name_and_namespace,
        predict: name_and_namespace,
        placement: |spec| {
            spec["namespace"].as_str().map_or(Placement::Elsewhere, |name| Placement::Inside(name.into()))
        },
    }
}
