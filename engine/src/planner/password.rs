//! The `password` kind. The value lives in the memo, which is stored before anything can use it.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use sutler_compositions::{
    host::Host,
    kind::{Kind, schema_of},
    provider::{Deletion, Error, Observation, Provider, Request, Result, State},
};

use crate::support::Random;

const LENGTHS: std::ops::RangeInclusive<usize> = 8..=1024;

pub(super) struct Passwords(pub Random);

/// Letters and digits, made once.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Spec {
    /// 32 unless given.
    #[schemars(range(min = 8, max = 1024))]
    length: Option<usize>,
}

pub(super) fn kind() -> Kind {
    Kind::generated("password", schema_of::<Spec>)
}

#[async_trait]
impl Provider for Passwords {
    fn kind(&self) -> Kind {
        kind()
    }

    async fn observe(&self, request: &Request, _: &dyn Host) -> Result<Observation> {
        let value = match request.memo::<Option<String>>()? {
            Some(value) => value,
            None => generate(&request.spec::<Option<Spec>>()?.unwrap_or_default(), &self.0)?,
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

fn generate(spec: &Spec, random: &Random) -> Result<String> {
    let length = spec.length.unwrap_or(32);
    if !LENGTHS.contains(&length) {
        return Err(Error::permanent(format!("length must be from {} to {}", LENGTHS.start(), LENGTHS.end())));
    }
    Ok(random.alphanumeric(length))
}
