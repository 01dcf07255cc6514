//! The `password` kind. The value lives in the memo, which is stored before anything can use it.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sutler_catalog::parse_duration;
use sutler_compositions::{
    host::Host,
    kind::{Kind, schema_of},
    provider::{Deletion, Error, Observation, Provider, Request, Result, State},
};

use super::{Planner, Replayed};
use crate::records::{Changeover, Entry, Instance, PASSWORD};
use crate::repository::LoadedRevision;
use crate::support::Random;

const LENGTHS: std::ops::RangeInclusive<usize> = 8..=1024;

pub(super) struct Passwords(pub Random);

/// Letters and digits, made once.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Spec {
    /// 32 unless given.
    #[schemars(range(min = 8, max = 1024))]
    length: Option<usize>,
    /// Stays with the password that it was made with, so that only new logins follow a change to it.
    username: Option<String>,
    /// The action that makes the server accept `value` and `next`, and no other password.
    #[expect(dead_code, reason = "it is read from the stored entry")]
    on_rotate: Option<String>,
    /// How often Sutler rotates it, such as `90d`.
    rotate_every: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Memo {
    Password(String),
    Fields {
        value: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        username: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        next: Option<String>,
    },
}

impl Memo {
    fn new(value: String, username: Option<String>, next: Option<String>) -> Self {
        if username.is_none() && next.is_none() {
            Self::Password(value)
        } else {
            Self::Fields { value, username, next }
        }
    }

    fn parts(self) -> (String, Option<String>, Option<String>) {
        match self {
            Self::Password(value) => (value, None, None),
            Self::Fields { value, username, next } => (value, username, next),
        }
    }
}

pub(super) fn kind() -> Kind {
    Kind { readable: &["value", "username", "next"], ..Kind::generated(PASSWORD, schema_of::<Spec>) }
}

/// A password's memo at this stage of its rotation.
pub(crate) fn memo_during(memo: Value, Changeover { next, has_switched, .. }: &Changeover) -> Value {
    let Ok((value, username, _)) = Memo::deserialize(&memo).map(Memo::parts) else { return memo };
    match has_switched {
        true => json!(Memo::new(next.clone(), username, None)),
        false => json!(Memo::new(value, username, Some(next.clone()))),
    }
}

/// Only a password that rotates has `next`, so a catalog that writes all of another into a resource sees no change.
pub(super) fn with_next(spec: &Value, mut readable: Value) -> Value {
    if spec["onRotate"].is_string() && readable["next"].is_null() {
        readable["next"] = readable["value"].clone();
    }
    readable
}

pub(crate) fn next_password(entry: &Entry, random: &Random) -> Result<String> {
    Ok(generate(Spec::deserialize(&entry.spec).map_err(Error::permanent_from)?, random)?.parts().0)
}

#[async_trait]
impl Provider for Passwords {
    fn kind(&self) -> Kind {
        kind()
    }

    async fn observe(&self, request: &Request, _: &dyn Host) -> Result<Observation> {
        let spec = request.spec::<Option<Spec>>()?.unwrap_or_default();
        let period = spec.rotate_every.as_deref().filter(|it| !it.is_empty());
        if period.is_some_and(|it| parse_duration(&it.into()).is_none_or(|period| period.is_zero())) {
            return Err(Error::permanent("rotateEvery must be a duration, such as 90d"));
        }
        let memo = match request.memo::<Option<Memo>>()? {
            Some(memo) => memo,
            None => generate(spec, &self.0)?,
        };
        let (stored, (value, username, next)) = (json!(memo), memo.parts());
        let secrets = [&value].into_iter().chain(&next).cloned().collect();
        let readable = with_next(&request.spec, json!(Memo::Fields { value, username, next }));
        Ok(Observation { state: State::Current, readable, memo: stored, secrets, ..Observation::default() })
    }

    async fn apply(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        self.observe(request, host).await
    }

    fn adopt_value(&self, value: &str) -> Result<Value> {
        if value.is_empty() { Err(Error::permanent("the given password is empty")) } else { Ok(json!(value)) }
    }

    async fn delete(&self, _: &Request, _: &dyn Host) -> Result<Deletion> {
        Ok(Deletion::Gone)
    }
}

fn generate(spec: Spec, random: &Random) -> Result<Memo> {
    let length = spec.length.unwrap_or(32);
    if !LENGTHS.contains(&length) {
        return Err(Error::permanent(format!("length must be from {} to {}", LENGTHS.start(), LENGTHS.end())));
    }
    Ok(Memo::new(random.alphanumeric(length), spec.username, None))
}

impl Planner {
    /// Refuses a rotation that bindings or children could not follow, and that would leave them with a dead password.
    pub async fn check_rotation(
        &self,
        instance: &Instance,
        loaded: &LoadedRevision,
        entry: &Entry,
        next: &str,
    ) -> Result<()> {
        let mut rotated = instance.clone();
        for own in rotated.common.status.resources.values_mut().filter(|it| it.name == entry.name) {
            own.readable.iter_mut().for_each(|it| (it["value"], it["next"]) = (next.into(), next.into()));
            own.secrets.push(next.into());
        }
        let Replayed { walk, rotating, .. } = self.replay_instance(&rotated, loaded).await?;
        match self.late_harms(&rotated, &walk, loaded, &rotating).await?.harms.first() {
            None => Ok(()),
            Some((address, harm)) => Err(Error::permanent(format!(
                "{}; credentials follow a rotation only where they hold the password itself, or in keys that `mayChange` lists; nothing was changed",
                harm.of(address)
            ))),
        }
    }
}
