//! Walks a made-up order, and looks inside its charts and modules on the way.

use std::{path::Path, sync::Arc};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use sutler_catalog::{Catalog, Order, Prediction, RenderError, Rendered, RenderedPart, Revision, render_with};
use sutler_compositions::{
    digest,
    host::Runner,
    kind::Kinds,
    provider::{Error, Request},
    secrets::{MASK, Secrets},
    walk::{DesiredResource, Known, Walk},
};
use sutler_engine::{BINDING_PREFIX, Baseline};
use sutler_helm_provider::offline::{Capabilities, Renderer};
use sutler_kube_provider::{Ref, fields::map_at};
use sutler_tofu_provider::Validator;
use tokio::runtime::Handle;

use crate::host::{LocalHost, Scratch};

pub struct Settings {
    /// Download no chart, module or provider.
    pub offline: bool,
    pub capabilities: Capabilities,
}

/// Its methods block, so call them outside the runtime's own threads.
pub struct Inspector {
    pub(crate) kinds: Kinds,
    pub(crate) helm: Renderer,
    pub(crate) runtime: Handle,
    pub(crate) scratch: Scratch,
    tofu: Validator,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    Charts,
    ChartsAndModules,
}

/// One resource, unmasked.
pub(crate) struct Inspected {
    pub desired: DesiredResource,
    pub in_binding: bool,
    /// What names its outside thing, if that is known.
    pub identity: Option<Value>,
    pub release: Option<String>,
    /// The Kubernetes objects that stay.
    pub objects: Vec<Value>,
    pub hooks: Vec<Value>,
    /// Those of both whose names are known only later.
    pub unnamed: Vec<Ref>,
    /// A permanent one is a fault. Any other says what could not be checked.
    pub errors: Vec<Error>,
    /// Those known when it was reached.
    secrets: Secrets,
}

impl Inspected {
    /// As a preview names it.
    pub fn address(&self) -> String {
        format!("{}{}", if self.in_binding { BINDING_PREFIX } else { "" }, self.secrets.scrub(&self.desired.address))
    }

    fn shown_objects(&self) -> Vec<Value> {
        let shown = |object: &Value| {
            let mut object = self.secrets.mask_words(object);
            if Ref::of(&object).is("Secret") {
                map_at(&mut object, &["data"]).values_mut().for_each(|value| *value = MASK.into());
            }
            object
        };
        self.objects.iter().chain(&self.hooks).map(shown).collect()
    }
}

pub(crate) struct Inspection {
    pub resources: Vec<Inspected>,
    /// With made-up passwords, and what the charts tell.
    pub rendered: Result<Rendered, RenderError>,
}

impl Inspection {
    pub fn desired(&self, in_binding: bool) -> impl Iterator<Item = &DesiredResource> {
        self.resources.iter().filter(move |it| it.in_binding == in_binding).map(|it| &it.desired)
    }

    pub fn find(&self, in_binding: bool, address: &str) -> Option<&Inspected> {
        self.resources.iter().find(|it| it.in_binding == in_binding && it.desired.address == address)
    }

    pub fn scrub(&self, text: &str) -> String {
        self.resources.last().map_or(text.into(), |last| last.secrets.scrub(text))
    }

    /// What an order would fail at, or else its rendering and what could not be checked.
    pub fn judge(&self) -> Result<(&Rendered, Vec<String>)> {
        let lines = |permanent: bool| -> Vec<String> {
            let errors = self.resources.iter().flat_map(|it| it.errors.iter().map(move |error| (it, error)));
            let errors = errors.filter(|(_, error)| error.permanent == permanent);
            errors.map(|(it, error)| format!("{}: {}", it.address(), error.message)).collect()
        };
        match (lines(true), &self.rendered) {
            (faults, _) if !faults.is_empty() => bail!("such an order would fail:\n  {}", faults.join("\n  ")),
            (_, Err(error)) => Err(error.clone().into()),
            (_, Ok(rendered)) => Ok((rendered, lines(false))),
        }
    }
}

impl Inspector {
    /// Call it inside a runtime.
    pub fn new(kinds: Kinds, runner: Arc<dyn Runner>, cache_dir: &Path, settings: Settings) -> Result<Self> {
        Ok(Self {
            kinds,
            helm: Renderer::new(runner.clone(), cache_dir, settings.capabilities, !settings.offline),
            tofu: Validator::new(runner, cache_dir, !settings.offline),
            runtime: Handle::current(),
            scratch: Scratch::new()?,
        })
    }

    /// `sutler_catalog::render`, with the objects of each chart. Also tells which charts could not be rendered.
    pub fn render(&self, catalog: &Catalog, order: Order) -> Result<(Rendered, Vec<String>)> {
        self.render_inspected(catalog, order, &self.inspect(catalog, order, Depth::Charts))
    }

    pub(crate) fn render_inspected(
        &self,
        catalog: &Catalog,
        order: Order,
        inspection: &Inspection,
    ) -> Result<(Rendered, Vec<String>)> {
        let mut rendered = sutler_catalog::render(catalog, &self.kinds, order.service, order.plan, order.params)?;
        let (_, unchecked) = inspection.judge()?;
        let add_objects = |part: &mut RenderedPart, in_binding: bool| {
            for resource in &mut part.resources {
                if let Some(it) = inspection.find(in_binding, &resource.address).filter(|it| it.release.is_some()) {
                    resource.release = it.release.as_deref().map(|name| it.secrets.scrub(name));
                    resource.objects = it.shown_objects();
                }
            }
        };
        add_objects(&mut rendered.instance, false);
        rendered.binding.iter_mut().for_each(|part| add_objects(part, true));
        Ok((rendered, unchecked))
    }

    pub(crate) fn inspect(&self, catalog: &Catalog, order: Order, depth: Depth) -> Inspection {
        self.inspect_after(catalog, order, depth, &[])
    }

    /// For an update, `baselines` are of the instance and of its binding.
    pub(crate) fn inspect_after(
        &self,
        catalog: &Catalog,
        order: Order,
        depth: Depth,
        baselines: &[Baseline],
    ) -> Inspection {
        let mut resources = Vec::new();
        let rendered = render_with(catalog, &self.kinds, order, &mut |walk, mut prediction| {
            let Prediction { desired, in_binding, .. } = prediction;
            let earlier = baselines.get(usize::from(in_binding)).and_then(|baseline| baseline.identify(desired));
            let (name, spec) = earlier.unwrap_or_else(|| (prediction.name.clone(), desired.spec.clone()));
            let made_up = made_up(&desired.kind, &spec, &name);
            if let Some(kind) =
                self.kinds.get(&desired.kind).filter(|_| name != prediction.name || spec != desired.spec)
            {
                prediction.readable = (kind.predict)(&spec, &name);
            }
            if let Some(made_up) = made_up {
                let password = made_up["value"].as_str().map(String::from);
                walk.add_secrets(password.as_slice());
                json_patch::merge(&mut prediction.readable, &made_up);
            }
            prediction.name = name;
            let (inspected, known) = self.runtime.block_on(self.look(catalog, walk, prediction, depth));
            resources.push(inspected);
            known
        });
        Inspection { resources, rendered }
    }

    async fn look(
        &self,
        catalog: &Catalog,
        walk: &mut Walk<'_>,
        it: Prediction<'_>,
        depth: Depth,
    ) -> (Inspected, Known) {
        let Prediction { revision, desired, name, in_binding, mut readable } = it;
        let mut inspected = Inspected {
            identity: self.kinds.get(&desired.kind).and_then(|kind| desired.identity(kind, &name)),
            desired: desired.clone(),
            in_binding,
            release: None,
            objects: Vec::new(),
            hooks: Vec::new(),
            unnamed: Vec::new(),
            errors: Vec::new(),
            secrets: walk.secrets().clone(),
        };
        let DesiredResource { spec, later, policy, .. } = desired.clone();
        let (request, host) =
            (Request { name, spec, later, policy, ..Request::default() }, self.host(catalog, revision));
        let mut inside = None;
        match desired.kind.as_str() {
            "object" => inspected.objects.push(readable["object"].clone()),
            "helm" => match self.helm.render(&request, &host).await {
                Ok(manifests) => {
                    inside = manifests.readable();
                    (inspected.release, inspected.unnamed) = (Some(manifests.release), manifests.unnamed);
                    (inspected.objects, inspected.hooks) = (manifests.objects, manifests.hooks);
                }
                Err(error) => inspected.errors.push(error),
            },
            "tofu" if depth == Depth::ChartsAndModules => {
                let outputs;
                (outputs, inspected.errors) = self.tofu.validate(&request, &host).await;
                let unknown = |names: Vec<String>| Value::from_iter(names.into_iter().map(|it| (it, Value::Null)));
                inside = outputs.map(|names| json!({"outputs": unknown(names)}));
            }
            _ => {}
        }
        inspected.errors.iter_mut().for_each(|error| error.message = walk.secrets().scrub(&error.message));
        let Some(Value::Object(inside)) = inside else { return (inspected, Known::Predicted(readable)) };
        map_at(&mut readable, &[]).extend(inside);
        (inspected, Known::Inspected(readable))
    }

    fn host<'a>(&'a self, catalog: &'a Catalog, revision: &'a Revision) -> LocalHost<'a> {
        let folder = |(path, digest): (&'a String, &'a String)| Some((&**path, (&**digest, catalog.folder(digest)?)));
        LocalHost { scratch: &self.scratch, folders: revision.folders.iter().filter_map(folder).collect() }
    }
}

/// What a password or a port shows. It follows from the name, so it is the same before and after an update.
fn made_up(kind: &str, spec: &Value, name: &str) -> Option<Value> {
    let digest = digest::of_bytes(name.as_bytes());
    match kind {
        "password" => {
            let length = spec["length"].as_u64().and_then(|it| it.try_into().ok()).unwrap_or(32);
            // With each sort of character that a real one has, for a schema that asks.
            let value: String = format!("Aa0{digest}").chars().cycle().take(length).collect();
            Some(json!({"value": value, "next": value, "username": spec["username"]}))
        }
        "port" => Some(json!({"value": 20_000 + u16::from_str_radix(&digest[..3], 16).ok()?})),
        _ => None,
    }
}
