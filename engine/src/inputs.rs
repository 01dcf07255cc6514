//! Gathers what an instance's expressions read from outside its revision: secrets, parent and bindings.

use std::{collections::BTreeMap, io, path::Path};

use serde_json::{Map, Value, json};
use sutler_catalog::{Environment, SecretSource};
use sutler_compositions::{
    provider::{Cluster, Error, Result},
    secrets::Secrets,
    walk::Inputs,
};

use crate::{
    Engine,
    record::{Binding, Instance, Placed, Spec},
    shelf::Pinned,
};

pub(crate) struct Gathered {
    pub inputs: Inputs,
    /// Why secrets that the revision names are not in `inputs`. That matters only if they are read.
    pub missing: Vec<String>,
    /// The slugs of the bindings in `inputs`.
    pub listed: Vec<String>,
}

impl Engine {
    pub(crate) async fn gather(&self, instance: &Instance, spec: &Spec, pinned: &Pinned) -> Result<Gathered> {
        self.gather_under(instance, spec, pinned, pinned).await
    }

    /// Parameters are read by the schemas of `trusted`.
    pub(crate) async fn gather_under(
        &self,
        instance: &Instance,
        spec: &Spec,
        pinned: &Pinned,
        trusted: &Pinned,
    ) -> Result<Gathered> {
        let params =
            trusted.schema.resolve(&spec.params).map_err(|it| Error::permanent(crate::Error::Parameters(it)))?;
        let mut known_secrets = trusted.schema.secrets(&params);
        let (secrets, missing) = self.read_secrets(pinned).await?;
        known_secrets.add_all(&secrets);
        let parent = self.parent_scope(instance, &mut known_secrets).await?;
        let mut bindings = if pinned.uses.bindings { self.bindings_of(instance).await? } else { Vec::new() };
        bindings.retain(|binding| binding.listed);
        bindings.sort_by(|a, b| (a.work.created_at, &a.id).cmp(&(b.work.created_at, &b.id)));
        let inputs = Inputs {
            instance: instance.scope(spec),
            params: params.into(),
            secrets,
            parent,
            bindings: bindings.iter().map(|binding| listing(binding, trusted, &mut known_secrets)).collect(),
            known_secrets,
            predicted: Vec::new(),
        };
        Ok(Gathered { inputs, missing, listed: bindings.iter().map(|binding| binding.work.slug.clone()).collect() })
    }

    async fn read_secrets(&self, pinned: &Pinned) -> Result<(Value, Vec<String>)> {
        let catalog = self.catalog();
        let (mut secrets, mut missing) = (Map::new(), Vec::new());
        let is_used = |name: &String| pinned.uses.secrets.as_ref().is_none_or(|used| used.contains(name));
        for name in catalog.environment.secrets.keys().filter(|name| is_used(name)) {
            match self.read_secret(&catalog.environment, name).await {
                Ok(values) => drop(secrets.insert(name.clone(), json!(values))),
                Err(error) if error.permanent => missing.push(error.message),
                Err(error) => return Err(error),
            }
        }
        Ok((secrets.into(), missing))
    }

    async fn read_secret(&self, environment: &Environment, name: &str) -> Result<BTreeMap<String, String>> {
        let values = match environment.secrets.get(name) {
            None => Err(Error::permanent("the Environment does not have it")),
            Some(SecretSource::Secret { namespace, name }) => self.secret_reader.read(namespace.as_deref(), name).await,
            Some(SecretSource::File(path)) => read_files(path).map_err(|error| Error {
                permanent: error.kind() == io::ErrorKind::NotFound,
                message: format!("{}: {error}", path.display()),
            }),
            Some(SecretSource::Env(variables)) => variables
                .iter()
                .map(|(key, variable)| match std::env::var(variable) {
                    Ok(value) => Ok((key.clone(), value)),
                    Err(_) => Err(Error::permanent(format!("the variable {variable} is not set"))),
                })
                .collect(),
        };
        values.map_err(|error| Error { message: format!("secret '{name}' cannot be read: {error}"), ..error })
    }

    async fn parent_scope(&self, child: &Instance, known_secrets: &mut Secrets) -> Result<Value> {
        let Some(reference) = &child.parent else { return Ok(Value::Null) };
        let parent = self.instances.find(&reference.key()).await?;
        let parent = parent.ok_or_else(|| Error::permanent(format!("its parent '{}' is gone", reference.id)))?;
        let not_ready = || Error::transient(format!("waiting for its parent '{}'", parent.id));
        if !parent.work.established {
            let has_failed = !parent.work.operation.is_running();
            return Err(if has_failed {
                Error::permanent(format!("its parent '{}' has failed", parent.id))
            } else {
                not_ready()
            });
        }
        let pinned = self.shelf.get(&parent.spec.revision).await?;
        let (walk, _) = Box::pin(self.replay_instance(&parent, &pinned)).await?;
        let outcome = walk.outcome();
        if !outcome.complete {
            return Err(not_ready());
        }
        for secret in walk.secrets().within(&outcome.outputs) {
            known_secrets.add(&secret);
        }
        Ok(json!({"id": parent.id, "outputs": outcome.outputs}))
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
        let catalog = self.catalog();
        let unknown = |what: &str| Error::transient(format!("cluster '{name}': {what}"));
        let source =
            catalog.environment.clusters.get(name).ok_or_else(|| unknown("the Environment does not have it"))?;
        let values = self.read_secret(&catalog.environment, &source.secret).await.map_err(|it| unknown(&it.message))?;
        let text =
            values.get(&source.key).ok_or_else(|| unknown(&format!("its secret has no key '{}'", source.key)))?;
        Ok(Cluster::Other { name: name.clone(), kubeconfig: text.as_str().into() })
    }
}

/// One item of `bindings`.
pub(crate) fn listing(binding: &Binding, pinned: &Pinned, known_secrets: &mut Secrets) -> Value {
    let params = pinned.binding_params(&binding.params);
    known_secrets.extend(&pinned.binding_schema.secrets(&params));
    let mut resources = Map::new();
    for entry in binding.work.status.resources.values().filter(|entry| !entry.doomed) {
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
