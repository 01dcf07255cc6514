//! Keeps the logins in a stored spec current. A resource that no revision wants any more cannot be evaluated again,
//! yet it takes today's password to delete it.

use serde_json::{Value, json};
use sutler_compositions::{json, provider::Error, secrets::Secrets, walk::Inputs};

use super::{Planner, renewal::renew};
use crate::records::{Common, Entries, Entry, Login, LoginSource, Placed, Subject};

/// The secret values that a walk's resources can read, by source.
#[derive(Default)]
pub(crate) struct Logins(Vec<Login>);

impl Logins {
    pub fn of(inputs: &Inputs) -> Self {
        let mut logins = Self::default();
        for (name, values) in inputs.secrets.as_object().into_iter().flatten() {
            logins.add(values, &inputs.known_secrets, &|pointer| LoginSource::Secret { name: name.clone(), pointer });
        }
        logins.add(&inputs.parent, &inputs.known_secrets, &|pointer| LoginSource::Parent { pointer });
        logins
    }

    pub fn add_resource(&mut self, address: &str, readable: &Value, secrets: &Secrets) {
        self.add(readable, secrets, &|pointer| LoginSource::Resource { address: address.into(), pointer });
    }

    pub fn add_password(&mut self, entry: &Entry) {
        let source = LoginSource::Password { address: entry.address.clone() };
        self.0.extend(entry.on_rotate().and(entry.password()).map(|value| Login { source, value: value.into() }));
    }

    fn add(&mut self, value: &Value, secrets: &Secrets, source: &dyn Fn(String) -> LoginSource) {
        let mut pending = vec![(String::new(), value)];
        while let Some((pointer, value)) = pending.pop() {
            match value {
                Value::Object(map) => pending.extend(map.iter().map(|(key, it)| (json::child(&pointer, key), it))),
                Value::String(text) if secrets.taints_text(text) => {
                    self.0.push(Login { source: source(pointer), value: text.clone() });
                }
                _ => {}
            }
        }
    }

    /// Those that the entry's spec or cluster holds.
    pub fn used_by(&self, entry: &Entry) -> Vec<Login> {
        if self.0.is_empty() || (entry.secrets.is_empty() && !matches!(entry.cluster, Placed::Produced(_))) {
            return Vec::new();
        }
        let mut texts = Secrets::default();
        self.0.iter().for_each(|login| texts.add(&login.value));
        let used = texts.within(&json!([entry.spec, entry.cluster]));
        let is_readable = |login: &&Login| match &login.source {
            LoginSource::Resource { address, .. } => entry.depends_on.contains(address),
            _ => true,
        };
        let mut logins: Vec<_> =
            self.0.iter().filter(is_readable).filter(|it| used.contains(&it.value)).cloned().collect();
        // The order in which resources became ready must not cause a write.
        logins.sort_by_cached_key(|login| json!(login.source).to_string());
        logins
    }

    /// For entries whose specs were evaluated anew with these.
    pub fn noted_in(&self, mut entries: Entries) -> Entries {
        for entry in entries.values_mut() {
            entry.logins.retain(Login::is_of_resource);
            entry.logins.extend(self.used_by(entry));
        }
        entries
    }
}

impl Planner {
    /// The entry with today's value in the place of each login that has one.
    pub async fn with_current_logins(&self, entry: &Entry, subject: &Subject) -> Entry {
        self.renew_logins(entry, subject).await.0
    }

    /// One of its logins has another value now, or cannot be read for the moment.
    pub async fn may_have_stale_login(&self, entry: &Entry, subject: &Subject) -> bool {
        let (current, is_unreadable) = self.renew_logins(entry, subject).await;
        is_unreadable || current.logins != entry.logins
    }

    async fn renew_logins(&self, entry: &Entry, subject: &Subject) -> (Entry, bool) {
        let (mut current, mut is_unreadable) = (entry.clone(), false);
        let mut note_failure = |error: &Error| is_unreadable |= !error.permanent;
        for (place, Login { source, value: old }) in entry.logins.iter().enumerate() {
            let (values, pointer): (_, &str) = match source {
                LoginSource::Password { address } => {
                    let instance = self.repository.instances.cached(&subject.instance().key());
                    (instance.and_then(|it| it.rotating_password(address)?.readable.clone()), "/value")
                }
                LoginSource::Secret { name, pointer } => {
                    (self.read_secret(name).await.inspect_err(&mut note_failure).ok().map(|it| json!(it)), pointer)
                }
                LoginSource::Parent { pointer } => match self.repository.instances.cached(&subject.instance().key()) {
                    Some(instance) => (
                        self.parent_view(&instance)
                            .await
                            .inspect_err(&mut note_failure)
                            .ok()
                            .flatten()
                            .map(|it| it.scope),
                        pointer,
                    ),
                    None => continue,
                },
                LoginSource::Resource { address, pointer } => {
                    let read = |common: &Common| {
                        common.status.resources.values().rfind(|it| it.address == *address)?.readable.clone()
                    };
                    (self.repository.with_common(subject, read).flatten(), pointer)
                }
            };
            let new = values.as_ref().and_then(|values| values.pointer(pointer)?.as_str());
            let Some(new) = new.filter(|new| new != old) else { continue };
            let mut next = current.clone();
            renew(&mut next.spec, pointer, old, new);
            if next.cluster == Placed::Produced(old.clone()) {
                next.cluster = Placed::Produced(new.into());
            }
            next.secrets.push(new.into());
            next.logins[place].value = new.into();
            // A secret may also hold a host, and another host has another thing of that name.
            if self.kinds.get(&next.kind).is_some_and(|it| (it.identity)(&next.spec, &next.name) == entry.identity) {
                current = next;
            }
        }
        (current, is_unreadable)
    }
}
