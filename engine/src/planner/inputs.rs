//! Gathers what an instance's expressions read from outside its revision: secrets, parent and bindings.

use std::{borrow::Cow, collections::BTreeMap, io, path::Path};

use serde_json::{Map, Value, json};
use sutler_catalog::SecretSource;
use sutler_compositions::{
    provider::{Cluster, Error, Result},
    secrets::Secrets,
    walk::{Inputs, Walk},
};

use super::{Planner, gate::covers, replay::Replayed, rotating::Rotating};
use crate::records::{Binding, Entry, Instance, Placed, Spec};
use crate::repository::LoadedRevision;

pub(crate) struct Gathered {
    pub inputs: Inputs,
    /// Why secrets that the revision names are not in `inputs`. That matters only if they are read.
    pub missing: Vec<String>,
    /// The slugs of the bindings in `inputs`.
    pub listed: Vec<String>,
    /// The Environment's secrets in `inputs`, and what may rotate in its parent.
    pub rotating: Rotating,
}

/// What a child reads of its parent.
pub(super) struct ParentView {
    /// `parent` in expressions. Outputs that are known only later are left out.
    pub scope: Value,
    is_predicted: bool,
    secrets: Vec<String>,
    rotating: Rotating,
}

impl ParentView {
    /// `None` unless all its outputs are resolved.
    pub fn of(parent: &Instance, walk: &Walk) -> Option<Self> {
        let mut outcome = Some(walk.outcome()).filter(|outcome| outcome.complete)?;
        let is_known = |name: &String, _: &mut Value| {
            let pointer = sutler_compositions::json::child("", name);
            !outcome.later.iter().any(|later| covers(&[&pointer], later))
        };
        outcome.outputs.as_object_mut()?.retain(is_known);
        Some(Self {
            secrets: walk.secrets().within(&outcome.outputs),
            scope: json!({"id": parent.identity(&parent.spec).id, "outputs": outcome.outputs}),
            is_predicted: !outcome.later.is_empty(),
            rotating: Rotating::default(),
        })
    }
}

impl Planner {
    pub async fn gather(&self, instance: &Instance, spec: &Spec, loaded: &LoadedRevision) -> Result<Gathered> {
        self.gather_under(instance, spec, loaded, loaded, self.parent_view(instance).await?.as_ref()).await
    }

    /// Only as much as one binding needs, which seldom grows with the number of the others.
    pub(super) async fn gather_for_binding(&self, instance: &Instance, loaded: &LoadedRevision) -> Result<Gathered> {
        if loaded.uses.binding_needs_bindings {
            return self.gather(instance, &instance.spec, loaded).await;
        }
        let parent = self.parent_view(instance).await?;
        self.gather_without_bindings(instance, &instance.spec, loaded, loaded, parent.as_ref()).await
    }

    /// Parameters are read by the schemas of `trusted`.
    pub(super) async fn gather_under(
        &self,
        instance: &Instance,
        spec: &Spec,
        loaded: &LoadedRevision,
        trusted: &LoadedRevision,
        parent: Option<&ParentView>,
    ) -> Result<Gathered> {
        let mut gathered = self.gather_without_bindings(instance, spec, loaded, trusted, parent).await?;
        let mut bindings = if loaded.uses.bindings { self.repository.bindings_of(instance).await? } else { Vec::new() };
        bindings.retain(|binding| binding.listed);
        bindings.sort_by(|a, b| (a.common.created_at, &a.id).cmp(&(b.common.created_at, &b.id)));
        let inputs = &mut gathered.inputs;
        inputs.bindings = bindings.iter().map(|binding| listing(binding, trusted, &mut inputs.known_secrets)).collect();
        inputs.withholds_bindings = false;
        gathered.listed = bindings.iter().map(|binding| binding.common.slug.clone()).collect();
        Ok(gathered)
    }

    async fn gather_without_bindings(
        &self,
        instance: &Instance,
        spec: &Spec,
        loaded: &LoadedRevision,
        trusted: &LoadedRevision,
        parent: Option<&ParentView>,
    ) -> Result<Gathered> {
        let params = trusted
            .schema
            .resolve(&spec.params)
            .map_err(|it| Error::permanent(crate::support::Error::Parameters(it)))?;
        let mut known_secrets = trusted.schema.secrets(&params);
        let (secrets, missing) = self.read_secrets(loaded).await?;
        known_secrets.add_all(&secrets);
        parent.iter().flat_map(|parent| &parent.secrets).for_each(|secret| known_secrets.add(secret));
        let mut rotating = parent.map(|parent| parent.rotating.clone()).unwrap_or_default();
        rotating.add(&secrets);
        let inputs = Inputs {
            instance: instance.scope(spec, &loaded.uses),
            params: params.into(),
            secrets,
            parent: parent.map(|parent| parent.scope.clone()).unwrap_or_default(),
            bindings: Value::Null,
            withholds_bindings: true,
            known_secrets,
            predicted: parent.iter().filter(|parent| parent.is_predicted).map(|_| "parent").collect(),
        };
        Ok(Gathered { inputs, missing, listed: Vec::new(), rotating })
    }

    async fn read_secrets(&self, loaded: &LoadedRevision) -> Result<(Value, Vec<String>)> {
        let catalog = self.repository.catalog();
        let (mut secrets, mut missing) = (Map::new(), Vec::new());
        let is_used = |name: &String| loaded.uses.secrets.as_ref().is_none_or(|used| used.contains(name));
        for name in catalog.environment.secrets.keys().filter(|name| is_used(name)) {
            match self.read_secret(name).await {
                Ok(values) => drop(secrets.insert(name.clone(), json!(values))),
                Err(error) if error.permanent => missing.push(error.message),
                Err(error) => return Err(error),
            }
        }
        Ok((secrets.into(), missing))
    }

    pub async fn read_secret(&self, name: &str) -> Result<BTreeMap<String, String>> {
        let catalog = self.repository.catalog();
        let values = match catalog.environment.secrets.get(name) {
            None => Err(Error::permanent("the Environment does not have it")),
            Some(SecretSource::Secret { namespace, name }) => self.secret_reader.read(namespace.as_deref(), name).await,
            Some(SecretSource::File(path)) => read_files(path)
                .map_err(|error| Error::new(path.display(), error.kind() == io::ErrorKind::NotFound).because(error)),
            Some(SecretSource::Env(variables)) => variables
                .iter()
                .map(|(key, variable)| match std::env::var(variable) {
                    Ok(value) => Ok((key.clone(), value)),
                    Err(_) => Err(Error::permanent(format!("the variable {variable} is not set"))),
                })
                .collect(),
        };
        values.map_err(|error| error.within(format!("secret '{name}' cannot be read")))
    }

    pub(super) async fn parent_view(&self, child: &Instance) -> Result<Option<ParentView>> {
        let Some(reference) = &child.parent else { return Ok(None) };
        let parent = self.repository.instances.find(&reference.key()).await?;
        let parent = parent.ok_or_else(|| Error::permanent(format!("its parent '{}' is gone", reference.id)))?;
        let name = parent.name_for(&child.common.owner);
        let not_ready = || Error::transient(format!("waiting for its parent '{name}'"));
        match (parent.common.is_provisioned(), parent.common.operation.is_running()) {
            (true, _) => {}
            (false, true) => return Err(not_ready()),
            (false, false) => return Err(Error::permanent(format!("its parent '{name}' has failed"))),
        }
        if parent.loading.is_some() && parent.deletion.is_none() {
            return Err(not_ready());
        }
        // What the operator has allowed was weighed for the children that there were.
        let operation = &parent.common.operation;
        let may_destroy = operation.is_running() && operation.update().is_some_and(|update| !update.allow.is_empty());
        if may_destroy && !child.common.is_provisioned() && !child.common.is_removing() {
            return Err(not_ready());
        }
        let (loaded, parent) = (self.repository.revisions.get(&parent.spec.revision).await?, as_committed(&parent));
        let Replayed { walk, rotating, .. } = Box::pin(self.replay_instance(&parent, &loaded)).await?;
        Ok(Some(ParentView { rotating, ..ParentView::of(&parent, &walk).ok_or_else(not_ready)? }))
    }

    /// Logins are read at each use, from the Environment as it is now.
    pub(crate) async fn cluster(&self, placed: &Placed) -> Result<Cluster> {
        let name = match placed {
            Placed::Home => return Ok(Cluster::Home),
            Placed::Produced(text) => {
                return Ok(Cluster::Other { name: String::new(), kubeconfig: text.as_str().into() });
            }
            Placed::Named(name) => name,
        };
        let catalog = self.repository.catalog();
        let unknown = |what: &str| Error::transient(format!("cluster '{name}': {what}"));
        let source =
            catalog.environment.clusters.get(name).ok_or_else(|| unknown("the Environment does not have it"))?;
        let values = self.read_secret(&source.secret).await.map_err(|it| unknown(&it.message))?;
        let text =
            values.get(&source.key).ok_or_else(|| unknown(&format!("its secret has no key '{}'", source.key)))?;
        Ok(Cluster::Other { name: name.clone(), kubeconfig: text.as_str().into() })
    }
}

/// An update may yet be rolled back, so children go on reading what was there before it.
fn as_committed(parent: &Instance) -> Cow<'_, Instance> {
    let mut committed = Cow::Borrowed(parent);
    for (serial, entry) in parent.common.status.resources.iter() {
        if entry.committed_readable.is_some() {
            let readable = entry.committed_readable.clone();
            committed.to_mut().common.status.resources.insert(*serial, Entry { readable, ..entry.clone() });
        }
    }
    committed
}

/// One item of `bindings`.
pub(crate) fn listing(binding: &Binding, loaded: &LoadedRevision, known_secrets: &mut Secrets) -> Value {
    let params = loaded.binding_params(&binding.params);
    known_secrets.extend(&loaded.binding_schema.secrets(&params));
    let mut resources = Map::new();
    for entry in binding.common.status.resources.values().filter(|entry| !entry.pending_deletion) {
        entry.secrets.iter().for_each(|secret| known_secrets.add(secret));
        resources.extend(entry.readable.clone().map(|readable| (entry.address.clone(), readable)));
    }
    let mut item = binding.scope(params);
    item["resources"] = resources.into();
    item
}

/// A folder with a file for each key, as Kubernetes mounts a Secret, or a single such file.
fn read_files(path: &Path) -> io::Result<BTreeMap<String, String>> {
    let files = match path.is_dir() {
        true => std::fs::read_dir(path)?.map(|file| Ok(file?.path())).collect::<io::Result<_>>()?,
        false => vec![path.to_owned()],
    };
    let mut values = BTreeMap::new();
    for file in files.iter().filter(|file| !file.is_dir()) {
        let text = std::fs::read_to_string(file)?;
        // Editors and `echo` end a one-line file with a line break that is no part of the secret.
        let line = text.trim_end_matches(['\r', '\n']);
        let value = if line.contains('\n') { &text } else { line };
        values.insert(file.file_name().unwrap_or_default().to_string_lossy().into_owned(), value.to_owned());
    }
    Ok(values)
}
