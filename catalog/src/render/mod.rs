//! What an order would make, worked out offline by the same planner that carries orders out.

mod example;

use serde::Serialize;
use serde_json::{Map, Value};
use sutler_compositions::{
    kind::Kinds,
    model::Policy,
    secrets::Secrets,
    walk::{self, DesiredResource, Known, Problem, Walk},
};

pub use self::example::Example;
use crate::{Catalog, Flaw, PARENT_REFERENCE, Plan, Revision, Schema, Violation, answer_flaws, read::report::choices};

/// Secrets are masked. A value that is known only later reads `(known later: REFERENCE)`.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rendered {
    pub service: String,
    pub plan: String,
    /// With defaults filled in.
    pub params: Value,
    #[serde(skip)]
    pub unmasked_params: Map<String, Value>,
    #[serde(flatten)]
    pub instance: RenderedPart,
    /// For one example binding, whose `outputs` are what a bind returns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding: Option<RenderedPart>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RenderedPart {
    /// In an order in which they could be made.
    pub resources: Vec<RenderedResource>,
    pub outputs: Value,
    /// Unmasked, to tell what an update changes.
    #[serde(skip)]
    pub outcome: walk::Outcome,
    /// Resources whose `when` or `forEach` is known only later.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undecided: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RenderedResource {
    pub address: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Value>,
    #[serde(flatten)]
    pub policy: Policy,
    pub spec: Value,
    /// JSON pointers to the values in `spec` that are known only later.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub later: Vec<String>,
    /// The name of its Helm release, if its chart has been rendered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// What that chart renders.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<Value>,
}

/// A made-up order, with one binding.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    /// A name or an id.
    pub service: &'a str,
    pub plan: &'a str,
    pub params: &'a Map<String, Value>,
    pub example: Example,
}

/// A resource whose readable values are wanted.
pub struct Prediction<'a> {
    pub revision: &'a Revision,
    pub desired: &'a DesiredResource,
    /// The default name of its outside thing.
    pub name: String,
    pub in_binding: bool,
    /// What follows from its spec alone.
    pub readable: Value,
}

type Foresee<'f> = dyn FnMut(&mut Walk, Prediction) -> Known + 'f;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RenderError {
    #[error("there is no {what} `{name}`; {hint}")]
    Unknown { what: &'static str, name: String, hint: String },
    #[error("the parameters are not valid:{}", lines(.0))]
    Parameters(Vec<Violation>),
    #[error("such an order would fail:{}", lines(.0))]
    Evaluation(Vec<Problem>),
    #[error("a bind would fail:{}", lines(.0))]
    Answer(Vec<Flaw>),
}

fn lines(items: &[impl std::fmt::Display]) -> String {
    items.iter().map(|item| format!("\n  {item}")).collect()
}

/// `service` and `plan` are names or ids.
pub fn render(
    catalog: &Catalog,
    kinds: &Kinds,
    service: &str,
    plan: &str,
    params: &Map<String, Value>,
) -> Result<Rendered, RenderError> {
    let order = Order { service, plan, params, example: Example::First };
    render_with(catalog, kinds, order, &mut |_, it| Known::Predicted(it.readable))
}

/// For a caller that knows more of some resources.
pub fn render_with(
    catalog: &Catalog,
    kinds: &Kinds,
    Order { service, plan, params, example }: Order,
    foresee: &mut Foresee,
) -> Result<Rendered, RenderError> {
    let revision = &*catalog.plan(service, plan)?.revision;
    let invalid = |message| RenderError::Evaluation(vec![Problem { at: "parameters".into(), message }]);
    let compile = |schema: &Value| Schema::new(schema).map_err(invalid);
    let schema = compile(&revision.parameters)?;
    let mut params = params.clone();
    if revision.parent.is_some() {
        params.entry(PARENT_REFERENCE).or_insert(example::OTHER_ID.into());
    }
    for (name, _) in revision.uses.iter().filter(|(_, used)| !used.optional) {
        params.entry(name).or_insert(example::OTHER_ID.into());
    }
    let params = schema.resolve(&params).map_err(RenderError::Parameters)?;
    let known_secrets = schema.secrets(&params);
    let (unmasked_params, params) = (params.clone(), Value::Object(params));
    let shown_params = known_secrets.mask(&params);
    let mut inputs = walk::Inputs { known_secrets, ..example.inputs(revision, params) };

    let mut binding = None;
    if let Some(template) = revision.binding() {
        let schema = compile(template.parameters.as_ref().unwrap_or(&Value::Null))?;
        inputs.predicted.extend(schema.resolve(&Map::new()).is_err().then_some("binding"));
        let defaults = schema.defaults();
        let secrets = defaults.as_object().map(|params| schema.secrets(params)).unwrap_or_default();
        binding = Some((example.binding(defaults), secrets));
    }
    let mut walk = Walk::instance(&revision.blueprint, kinds, inputs);
    let instance = predict(&mut walk, kinds, (example.slug(), false), revision, foresee)?;
    let binding = binding.zip(revision.binding()).map(|((binding, secrets), template): ((Value, Secrets), _)| {
        let mut walk = walk.binding(binding, &secrets);
        let part = predict(&mut walk, kinds, (example.binding_slug(), true), revision, foresee)?;
        let outcome = walk.outcome();
        let flaws = answer_flaws(template, &outcome.outputs, &outcome.later);
        if flaws.is_empty() { Ok(part) } else { Err(RenderError::Answer(flaws)) }
    });
    Ok(Rendered {
        service: revision.service.clone(),
        plan: revision.plan.clone(),
        params: shown_params,
        unmasked_params,
        instance,
        binding: binding.transpose()?,
    })
}

impl Catalog {
    /// By names or ids.
    pub fn plan(&self, service: &str, plan: &str) -> Result<&Plan, RenderError> {
        let unknown = |what, name: &str, known: Vec<&str>| RenderError::Unknown {
            what,
            name: name.into(),
            hint: choices(name, known),
        };
        let services = || self.services.iter().map(|service| service.name.as_str()).collect();
        let service = self.service(service).ok_or_else(|| unknown("service", service, services()))?;
        let plans = || service.plans.iter().map(|plan| plan.name.as_str()).collect();
        service.plan(plan).ok_or_else(|| unknown("plan", plan, plans()))
    }
}

fn predict(
    walk: &mut Walk,
    kinds: &Kinds,
    (slug, in_binding): (&str, bool),
    revision: &Revision,
    foresee: &mut Foresee,
) -> Result<RenderedPart, RenderError> {
    let desired = walk::predict_with(walk, kinds, slug, &mut |walk, desired, readable| {
        let name = walk::default_name(slug, &desired.address);
        foresee(walk, Prediction { revision, desired, name, in_binding, readable })
    });
    let outcome = walk.outcome();
    if !outcome.errors.is_empty() {
        return Err(RenderError::Evaluation(outcome.errors));
    }
    let secrets = walk.secrets();
    let resources = desired.into_iter().map(|desired| {
        let on_cluster = kinds.get(&desired.kind).is_some_and(|kind| kind.supports.cluster);
        let cluster = desired.cluster.or(revision.cluster.clone().filter(|_| on_cluster).map(Value::from));
        RenderedResource {
            address: secrets.scrub(&desired.address),
            kind: desired.kind,
            depends_on: desired.depends_on.iter().map(|address| secrets.scrub(address)).collect(),
            cluster: cluster.map(|cluster| secrets.mask(&cluster)),
            policy: desired.policy,
            spec: secrets.mask(&desired.spec),
            later: desired.later,
            release: None,
            objects: Vec::new(),
        }
    });
    Ok(RenderedPart {
        resources: resources.collect(),
        outputs: secrets.mask(&outcome.outputs),
        undecided: outcome.undecided.clone(),
        outcome,
    })
}
