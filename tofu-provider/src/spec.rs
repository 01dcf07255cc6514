//! What a catalog says under `tofu:`.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sutler_compositions::{
    kind::{Kind, Placement, Supports, schema_of},
    provider::{Error, Request, Result},
};

const DEFAULT_CHECK_INTERVAL: Duration = Duration::from_secs(3600);

/// These would move state or plans out of Sutler's sight, or write them in clear.
const RESERVED_ENV: [&str; 6] =
    ["TF_CLI_ARGS", "TF_DATA_DIR", "TF_ENCRYPTION", "TF_LOG", "TF_PLUGIN_CACHE_DIR", "TF_WORKSPACE"];

pub fn kind() -> Kind {
    Kind {
        name: "tofu",
        schema: schema_of::<Spec>,
        readable: &["outputs"],
        listed: &[("outputs", 1)],
        choosers: &["/module", "/version", "/imports", "/disposable"],
        folders: &["/module"],
        templated: &[],
        generated: false,
        renews: false,
        may_host: |_| true,
        endpoint: |_| None,
        supports: Supports::default(),
        // Only a plan can tell what a change replaces, even when the module is another one.
        identity: |_, _| Value::Null,
        predict: |_, _| json!({}),
        placement: |_| Placement::Elsewhere,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    /// A folder of the catalog (`./path`), or any remote source that OpenTofu knows.
    pub module: String,
    /// The version constraint of a module from a registry.
    pub version: Option<String>,
    /// The module's input variables.
    #[serde(default)]
    pub vars: Map<String, Value>,
    /// Provider settings, by `NAME` or `NAME.ALIAS`. They override the module's own.
    #[serde(default)]
    pub providers: BTreeMap<String, Map<String, Value>>,
    /// The environment of each run, such as a cloud login.
    #[serde(default)]
    env: BTreeMap<String, Scalar>,
    /// The time between drift checks, such as `30m`, or `never`. One hour by default.
    check_every: Option<String>,
    /// Addresses that hold no data, so that they may be removed, replaced or made again.
    #[serde(default)]
    disposable: Vec<String>,
    /// Import ids by address, to adopt what an interrupted run made but did not record.
    #[serde(default)]
    pub imports: BTreeMap<String, String>,
    /// Addresses that are deleted first and alone, so that all stays whole if the cloud refuses. Each has the advice
    /// that is then given.
    #[serde(default)]
    pub delete_first: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Scalar {
    Text(String),
    Number(serde_json::Number),
    Flag(bool),
}

impl Spec {
    pub fn of(request: &Request) -> Result<Self> {
        let spec: Self = request.spec()?;
        spec.check_interval()?;
        match spec.env.keys().find(|name| RESERVED_ENV.iter().any(|reserved| name.starts_with(reserved))) {
            Some(name) => Err(Error::permanent(format!("`env` may not set {name}: Sutler manages it"))),
            None => Ok(spec),
        }
    }

    pub fn is_local(&self) -> bool {
        self.module.starts_with("./") || self.module.starts_with("../")
    }

    pub fn env(&self) -> BTreeMap<String, String> {
        let text = |value: &Scalar| match value {
            Scalar::Text(text) => text.clone(),
            Scalar::Number(number) => number.to_string(),
            Scalar::Flag(flag) => flag.to_string(),
        };
        self.env.iter().map(|(name, value)| (name.clone(), text(value))).collect()
    }

    pub fn check_interval(&self) -> Result<Option<Duration>> {
        let sensible = Duration::from_secs(1)..=Duration::from_secs(366 * 24 * 3600);
        match self.check_every.as_deref() {
            None => Ok(Some(DEFAULT_CHECK_INTERVAL)),
            Some("never") => Ok(None),
            Some(text) => match humantime::parse_duration(text) {
                Ok(interval) if sensible.contains(&interval) => Ok(Some(interval)),
                _ => Err(Error::permanent(format!(
                    "`checkEvery` is `{text}`, but must be `never` or a time from 1s to a year, such as `30m`"
                ))),
            },
        }
    }

    pub fn is_disposable(&self, address: &str) -> bool {
        self.disposable.iter().any(|pattern| covers(pattern, address))
    }
}

/// Of a key under `providers`.
pub fn name_and_alias(key: &str) -> (&str, Option<&str>) {
    key.split_once('.').map_or((key, None), |(name, alias)| (name, Some(alias)))
}

/// As with OpenTofu's `-target`: a resource covers its instances, and a module all that is in it.
pub fn covers(pattern: &str, address: &str) -> bool {
    address.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_whole_names_only() {
        assert!(covers("a.b", "a.b") && covers("a.b", "a.b[0]") && covers("module.m", "module.m.a.b"));
        assert!(!covers("a.b", "a.bucket") && !covers("a.b", "module.m.a.b") && !covers("", "a.b"));
    }

    #[test]
    fn bad_settings_are_named() {
        let error = |spec| Spec::of(&Request { spec, ..Request::default() }).err().expect("a refusal").message;
        assert!(error(json!({"module": "./m", "env": {"TF_CLI_ARGS_apply": "-x"}})).contains("TF_CLI_ARGS_apply"));
        assert!(error(json!({"module": "./m", "checkEvery": "0s"})).contains("checkEvery"));
        assert!(error(json!({"module": "./m", "var": {}})).contains("unknown field `var`"));
    }
}
