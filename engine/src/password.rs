//! The `password` kind. The value lives in the memo, which is stored before anything can use it.

use async_trait::async_trait;
use rand::distr::{Alphanumeric, SampleString};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use sutler_compositions::{
    host::Host,
    kind::{Kind, schema_of},
    provider::{Deletion, Error, Observation, Provider, Request, Result, State},
};

const LENGTHS: std::ops::RangeInclusive<usize> = 8..=1024;

pub(crate) struct Passwords;

/// Letters and digits, made once.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Spec {
    /// 32 unless given.
    #[schemars(range(min = 8, max = 1024))]
    length: Option<usize>,
}

#[async_trait]
impl Provider for Passwords {
    fn kind(&self) -> Kind {
        Kind::generated("password", schema_of::<Spec>)
    }

    async fn observe(&self, request: &Request, _: &dyn Host) -> Result<Observation> {
        let value = match request.memo::<Option<String>>()? {
            Some(value) => value,
            None => generate(&request.spec::<Option<Spec>>()?.unwrap_or_default())?,
        };
        Ok(Observation {
            state: State::Current,
            readable: json!({"value": value}),
            memo: json!(value),
            secrets: vec![value],
            ..Observation::default()
        })
    }

    async fn apply(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        self.observe(request, host).await
    }

    fn adopt_value(&self, value: &str) -> Result<serde_json::Value> {
        if value.is_empty() { Err(Error::permanent("the given password is empty")) } else { Ok(json!(value)) }
    }

    async fn delete(&self, _: &Request, _: &dyn Host) -> Result<Deletion> {
        Ok(Deletion::Gone)
    }
}

fn generate(spec: &Spec) -> Result<String> {
    let length = spec.length.unwrap_or(32);
    if !LENGTHS.contains(&length) {
        return Err(Error::permanent(format!("length must be from {} to {}", LENGTHS.start(), LENGTHS.end())));
    }
    Ok(Alphanumeric.sample_string(&mut rand::rng(), length))
}
