//! Works out the job for one step of a run.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use sutler_catalog::{Backups, Revision, Schema};
use sutler_compositions::{
    digest,
    job::{Repository, Runtime},
    model::{Action, RESTART, USES},
    provider::{Error, Result},
    secrets::Secrets,
};

use super::{Planner, gate::covers, replay::Replayed, upgrade::own_data_version};
use crate::records::{ActionKind, BackupSource, Entry, Instance, Step, action_timeout, secrets_of};
use crate::repository::LoadedRevision;

/// In the Environment's secret for backups.
const PASSPHRASE: &str = "RESTIC_PASSWORD";

pub(crate) enum Effect {
    Command { command: Vec<String>, runtime: Runtime },
    Restart(Vec<Entry>),
}

/// The store for backups, with its login as it is now.
pub(crate) struct BackupStore {
    pub settings: Backups,
    pub passphrase: String,
    login: BTreeMap<String, String>,
}

impl BackupStore {
    /// It follows from the passphrase, so a repository can be opened without Sutler's state.
    pub fn first_key(&self, slug: &str) -> String {
        digest::of_bytes(format!("{slug}:{}", self.passphrase).as_bytes())
    }

    pub fn repository(&self, name: &str, key: &str) -> Repository {
        let Backups { repository, image, .. } = &self.settings;
        Repository {
            address: format!("{repository}/{name}"),
            key: key.into(),
            env: self.login.clone(),
            image: image.clone(),
        }
    }

    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        self.login.values().chain([&self.passphrase]).for_each(|value| secrets.add(value));
        secrets
    }

    /// Of what restic has said.
    pub fn fault(&self, error: &Error) -> crate::support::Error {
        crate::support::Error::unavailable(self.secrets().scrub(&error.message))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Evaluated {
    command: Vec<Value>,
    image: Option<String>,
    image_pull_policy: Option<String>,
    namespace: Option<String>,
    env: Option<Map<String, Value>>,
    pod: Option<Map<String, Value>>,
}

impl Planner {
    pub async fn backup_store(&self) -> Result<BackupStore> {
        let settings = self.repository.catalog().environment.backups.clone();
        let settings = settings.ok_or_else(|| Error::permanent("the Environment has no repository for backups"))?;
        let mut login = self.read_secret(&settings.secret).await?;
        let lacking = || Error::permanent(format!("secret '{}' has no {PASSPHRASE}", settings.secret));
        let passphrase = login.remove(PASSPHRASE).ok_or_else(lacking)?;
        crate::support::check_passphrase(&passphrase).map_err(|error| Error::permanent(PASSPHRASE).because(error))?;
        Ok(BackupStore { settings, passphrase, login })
    }

    /// With the secrets that its output may hold. `loaded` is the revision of the instance's `spec`.
    pub async fn effect_of(
        &self,
        instance: &Instance,
        loaded: &LoadedRevision,
        kind: &ActionKind,
        step: Step,
    ) -> Result<(Effect, Secrets)> {
        let Replayed { mut walk, entries, .. } = self.replay_instance(instance, loaded).await?;
        let of_backup = |field: &str| {
            let mut template = loaded.revision.backup()?.as_object()?.clone();
            let command = template.remove(field)?;
            template.retain(|key, _| !["dump", "load", "check"].contains(&key.as_str()));
            template.insert("command".into(), command);
            Some((format!("backup.{field}"), template.into()))
        };
        let mut params = Map::new();
        let template = match (step, kind) {
            (Step::Dump(_), _) => of_backup("dump"),
            (Step::Load, _) => of_backup("load"),
            (Step::Check, _) => of_backup("check"),
            (Step::Own(place), ActionKind::Action { name, params: given, .. })
                if let Some(it) = loaded.revision.action(name) =>
            {
                let schema = Schema::new(it.parameters.as_ref().unwrap_or(&Value::Null)).map_err(Error::permanent)?;
                params.clone_from(given);
                walk.add_secrets(&schema.secrets(given).within(&json!(given)));
                it.steps.get(place).map(|step| (format!("actions.{name}"), step.clone()))
            }
            (Step::Own(place), _) if let Some((name, it)) = called_action(&loaded.revision, kind) => {
                params = default_params(it)?;
                it.steps.get(place).map(|step| (format!("actions.{name}"), step.clone()))
            }
            _ => None,
        };
        let (at, template) = template.ok_or_else(|| Error::permanent("the instance's revision cannot do that"))?;
        if let Some(name) = template[RESTART].as_str() {
            let named = entries.values().filter(|entry| covers(&[name], &entry.address)).cloned();
            return Ok((Effect::Restart(named.collect()), walk.secrets().clone()));
        }
        let value = walk.on_demand(&at, &template, &json!({"params": params})).map_err(Error::permanent_from)?;
        let masked = |error: Error| Error::permanent(walk.secrets().scrub(&error.message)).within(&at);
        // A copy or a restore would replace that instance's data, with no backup of it.
        if !matches!(step, Step::Own(_)) && self.reads_used_secret(instance, loaded, &template, &value).await? {
            return Err(Error::permanent(format!(
                "{at} logs in to an instance that this one uses, whose backups are its own"
            )));
        }
        let mut secrets = walk.secrets().clone();
        instance.past_secrets().for_each(|secret| secrets.add(secret));
        Ok((command(value).map_err(masked)?, secrets))
    }

    /// Whether the template would give another value if the secrets of the instances that it uses were others.
    async fn reads_used_secret(
        &self,
        instance: &Instance,
        loaded: &LoadedRevision,
        template: &Value,
        value: &Value,
    ) -> Result<bool> {
        if instance.spec.uses.is_empty() {
            return Ok(false);
        }
        let mut other = instance.clone();
        let used = secrets_of(instance.common.status.resources.values().filter(|entry| entry.kind == USES));
        for readable in other.common.status.resources.values_mut().filter_map(|entry| entry.readable.as_mut()) {
            *readable = used.replace(readable, &|_| "another".into());
        }
        let mut walk = self.replay_instance(&other, loaded).await?.walk;
        Ok(walk.on_demand("backup", template, &json!({"params": {}})).ok().as_ref() != Some(value))
    }
}

fn command(value: Value) -> Result<Effect> {
    let has_image = value.get("image").is_some();
    let Evaluated { command, image, image_pull_policy, namespace, env, pod } =
        serde_json::from_value(value).map_err(|error| Error::permanent("its settings are not valid").because(error))?;
    // An image that turns out empty must not bring the command to Sutler's own machine.
    if command.is_empty() || (has_image && image.as_deref().is_none_or(str::is_empty)) {
        return Err(Error::permanent("its `command` or its `image` is empty"));
    }
    let text = |value: Value| match value {
        Value::String(text) if text.contains('\0') => Err(Error::permanent("a value holds a NUL character")),
        Value::String(text) => Ok(text),
        Value::Null => Ok(String::new()),
        other => Ok(other.to_string()),
    };
    let env = env.into_iter().flatten().map(|(name, value)| Ok((name, text(value)?))).collect::<Result<_>>()?;
    let (namespace, pod) = (namespace.unwrap_or_default(), pod.unwrap_or_default());
    let runtime = Runtime { image, image_pull_policy, namespace, env, pod };
    Ok(Effect::Command { command: command.into_iter().map(text).collect::<Result<_>>()?, runtime })
}

impl Effect {
    /// Two loads with the same digest write to the same place.
    pub fn target(&self) -> Option<String> {
        let Self::Command { command, runtime } = self else { return None };
        Some(digest::of_json(&json!([command, runtime.env])))
    }
}

/// For an action that Sutler runs by itself.
pub(crate) fn default_params(action: &Action) -> Result<Map<String, Value>> {
    let schema = Schema::new(action.parameters.as_ref().unwrap_or(&Value::Null)).map_err(Error::permanent)?;
    schema.resolve(&Map::new()).map_err(|it| Error::permanent(crate::support::Error::Parameters(it)))
}

fn called_action<'a>(revision: &'a Revision, kind: &'a ActionKind) -> Option<(&'a String, &'a Action)> {
    let name = match kind {
        ActionKind::Rotate { action, .. } => action,
        ActionKind::Restore(_) => revision.upgrade()?.after.as_ref()?,
        _ => return None,
    };
    Some((name, revision.action(name)?))
}

/// A backup of another data version is upgraded once it is loaded. Also gives how long that may take.
pub(crate) fn load_steps(revision: &Revision, source: &BackupSource) -> (Vec<Step>, Duration) {
    let (kind, version) = (ActionKind::Restore(source.clone()), own_data_version(revision));
    let is_other = !version.is_empty() && source.data_version != version;
    let after = called_action(revision, &kind).filter(|_| is_other).map(|(_, action)| action);
    let steps = [Step::Load].into_iter().chain(after.into_iter().flat_map(Step::all_of));
    (steps.collect(), after.map_or(Duration::ZERO, action_timeout))
}
