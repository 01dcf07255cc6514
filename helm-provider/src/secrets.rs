//! Keeps out of errors what a chart has made up, looked up or computed from a secret. The engine knows only the secrets
//! in the spec.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde_json::{Value, json};
use sutler_compositions::{
    provider::{Error, Result},
    secrets::{Placeholders, Secrets},
};
use sutler_kube_provider::{Ref, masking};

use crate::{
    charts::Fetch,
    records::Record,
    release::Release,
    render::Input,
    view::{Lookups, View},
};

#[derive(Default)]
pub struct SeenSecrets(Mutex<Vec<Value>>);

impl SeenSecrets {
    /// Ignores anything but a Secret.
    pub fn note(&self, object: &Value) {
        if Ref::of(object).is("Secret") {
            self.0.lock().push(object.clone());
        }
    }
}

/// Each key and text in the value.
fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(map) => map.iter().flat_map(|(key, inner)| [vec![key.as_str()], texts(inner)].concat()).collect(),
        Value::Array(list) => list.iter().flat_map(texts).collect(),
        other => other.as_str().into_iter().collect(),
    }
}

impl Release<'_> {
    pub fn known_secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        self.request.secrets.iter().for_each(|secret| secrets.add(secret));
        secrets
    }

    /// Masks the data of the Secrets that this call has seen.
    pub fn scrub(&self, message: &str) -> String {
        // The values are the tenant's own text.
        let given = json!({"spec": self.request.spec});
        masking::scrub(message, self.secrets.0.lock().iter().chain([&given]))
    }

    pub async fn scrub_error(&self, error: Error) -> Error {
        let may_be_reshaped = error.permanent && self.known_secrets().taints(&self.values());
        let told = if may_be_reshaped { self.without_reshaped(&error.message).await.ok() } else { None };
        error.masked(|message| self.scrub(told.as_deref().unwrap_or(message)))
    }

    /// Finds what the chart computes from secrets, by rendering it with them and with placeholders.
    async fn without_reshaped(&self, message: &str) -> Result<String> {
        let Some(chart) = &self.provider.charts.find(&self.spec, self.host, Fetch::Never).await? else {
            return Ok(message.into());
        };
        let history = self.history().await?;
        let (stored, revision) = (self.all_in_effect(&history).await?, history.base().map(Record::revision));
        let render = async |values: &Value| {
            let view = View::new(self, Lookups::Live, revision.map(|_| history.next_revision()), &stored, &[]);
            let content = self.render(Input { chart, host: self.host, values }, &view).await?;
            Result::Ok(Value::from(self.objects_and_hooks(&content).await?))
        };
        let (values, mut hidden) = (self.values(), Secrets::default());
        let covered = self.known_secrets().replace(&values, &|_| Placeholders::any());
        hidden.add(&Placeholders::any());
        hidden.add_input(values.clone());
        Ok(match (render(&values).await, render(&covered).await) {
            (Ok(real), Ok(safe)) => {
                let public: HashSet<_> = texts(&safe).into_iter().collect();
                texts(&real).into_iter().filter(|text| !public.contains(text)).for_each(|text| hidden.add(text));
                hidden.scrub(message)
            }
            (Err(real), safe) => match (first_place(&real.message), safe) {
                // Both fail in the same template line, so the cause is the same.
                (Some(place), Err(safe)) if first_place(&safe.message) == Some(place) => hidden.scrub(&safe.message),
                (Some(place), _) => format!(
                    "{}: the chart fails there only with the real secrets, so Helm's message is not shown",
                    place.trim_end_matches(':')
                ),
                _ => message.into(),
            },
            _ => message.into(),
        })
    }
}

/// The template and line that a message of Helm's names first, such as `templates/db.yaml:3:7`.
fn first_place(message: &str) -> Option<&str> {
    message.split([' ', '(', ')']).find(|word| word.contains("templates/"))
}
