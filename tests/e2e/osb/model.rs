//! Seeded sequences of calls, repeats and restarts, against a small model of the spec. `SUTLER_TEST_SEEDS=0..500`
//! runs others.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use sutler_tests::{Broker, Store, broker::Instance};

use super::{hasty, shapes::checked};

on_both_stores!(random_sequences_agree_with_the_model);

const STEPS: usize = 70;

#[derive(Clone, Debug)]
enum Call {
    Provision { plan: &'static str, parameters: Value },
    Update { plan: &'static str, parameters: Value },
    Deprovision,
    Fetch,
    Bind { id: &'static str, parameters: Value },
    Unbind { id: &'static str },
    FetchBinding { id: &'static str },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Pending,
    Succeeded,
    Failed,
}

#[derive(Debug, PartialEq)]
enum Expected {
    /// This status, and no operation.
    Status(u16),
    /// A 202 that comes to this state, or `done` if it has succeeded already.
    Operation { done: u16, end: State },
}

struct Thing {
    parameters: Value,
    state: State,
}

impl Thing {
    fn new(parameters: &Value) -> Self {
        Self { parameters: parameters.clone(), state: fate(parameters) }
    }

    fn repeat(&self, is_same: bool) -> Expected {
        match self.state {
            _ if !is_same => Expected::Status(409),
            State::Succeeded => Expected::Status(200),
            end => Expected::Operation { done: 200, end },
        }
    }
}

fn fate(parameters: &Value) -> State {
    match () {
        () if parameters["ready"] == false => State::Pending,
        () if parameters["spare"] == 4 || parameters["length"] == 4 => State::Failed,
        () => State::Succeeded,
    }
}

struct Model {
    plan: &'static str,
    thing: Thing,
    bindings: BTreeMap<&'static str, Thing>,
    /// What has been handed out, which must never change.
    credentials: BTreeMap<&'static str, Value>,
}

fn expect(slot: &mut Option<Model>, call: &Call) -> Expected {
    use {Expected::*, State::*};
    let Some(model) = slot else {
        return match call {
            Call::Provision { plan, parameters } => {
                let thing = Thing::new(parameters);
                *slot = Some(Model { plan, thing, bindings: BTreeMap::new(), credentials: BTreeMap::new() });
                Operation { done: 201, end: fate(parameters) }
            }
            Call::Deprovision | Call::Unbind { .. } => Status(410),
            _ => Status(404),
        };
    };
    match call {
        Call::Provision { plan, parameters } => {
            model.thing.repeat(*plan == model.plan && *parameters == model.thing.parameters)
        }
        Call::Update { plan: "small", .. } if model.plan == "large" => Status(422),
        Call::Update { .. } if model.thing.state == Pending => Status(422),
        Call::Update { plan, parameters } => {
            let mut merged = model.thing.parameters.as_object().unwrap().clone();
            merged.extend(parameters.as_object().unwrap().clone());
            merged.retain(|_, value| !value.is_null());
            let desired = Thing::new(&merged.into());
            let end = desired.state;
            if end == Succeeded {
                (model.plan, model.thing) = (plan, desired);
            }
            Operation { done: 200, end }
        }
        Call::Deprovision => {
            *slot = None;
            Operation { done: 200, end: Succeeded }
        }
        Call::Fetch => Status(if model.thing.state == Succeeded { 200 } else { 404 }),
        Call::Bind { id, parameters } => match model.bindings.get(id) {
            Some(binding) => binding.repeat(binding.parameters == *parameters),
            None if model.thing.state == Failed => Status(400),
            None => {
                let end = if model.thing.state == Pending { Pending } else { fate(parameters) };
                model.bindings.insert(id, Thing { state: end, ..Thing::new(parameters) });
                Operation { done: 201, end }
            }
        },
        Call::Unbind { id } => {
            model.credentials.remove(id);
            model.bindings.remove(id).map_or(Status(410), |_| Operation { done: 200, end: Succeeded })
        }
        Call::FetchBinding { id } => {
            Status(if model.bindings.get(id).is_some_and(|binding| binding.state == Succeeded) { 200 } else { 404 })
        }
    }
}

impl Call {
    fn random(rng: &mut StdRng) -> Self {
        let plan = *["small", "small", "large"].choose(rng).unwrap();
        let id = *["x", "y"].choose(rng).unwrap();
        let kind = rng.random_range(0..20);
        let mut any = |choices: Value| choices.as_array().unwrap().choose(rng).unwrap().clone();
        match kind {
            0..4 => {
                let parameters = any(json!([{}, {}, {}, {"color": "blue"}, {"ready": false}, {"spare": 4}]));
                Self::Provision { plan, parameters }
            }
            4..8 => {
                let parameters = any(json!([{}, {"color": "blue"}, {"color": null}, {"spare": 4}, {"spare": null}]));
                Self::Update { plan, parameters }
            }
            8..10 => Self::Deprovision,
            10 => Self::Fetch,
            11..16 => {
                Self::Bind { id, parameters: any(json!([{}, {}, {"role": "writer"}, {"ready": false}, {"length": 4}])) }
            }
            16..18 => Self::Unbind { id },
            _ => Self::FetchBinding { id },
        }
    }

    fn request(&self, instance: &Instance) -> RequestBuilder {
        match self.clone() {
            Self::Provision { plan, parameters } => {
                Instance { plan: plan.into(), ..instance.clone() }.provision_request(parameters)
            }
            Self::Update { plan, parameters } => {
                instance.update_request(json!({"plan_id": plan, "parameters": parameters}))
            }
            Self::Deprovision => instance.deprovision_request(),
            Self::Bind { id, parameters } => instance.bind_request(id, parameters),
            Self::Unbind { id } => instance.unbind_request(id),
            Self::Fetch | Self::FetchBinding { .. } => instance.osb.request(Method::GET, &self.path(instance)),
        }
    }

    fn path(&self, instance: &Instance) -> String {
        match self {
            Self::Bind { id, .. } | Self::Unbind { id } | Self::FetchBinding { id } => instance.binding_path(id),
            _ => instance.path(),
        }
    }
}

/// A killed leader's Lease would have to run out, so on the Kubernetes store it is stopped in order.
async fn restart(broker: &mut Broker, store: Store) {
    if store == Store::Kubernetes {
        assert!(broker.terminate().await.success());
    }
    broker.restart().await;
}

async fn step(broker: &mut Broker, store: Store, rng: &mut StdRng, instance: &Instance, slot: &mut Option<Model>) {
    let call = Call::random(rng);
    let (repeats, restarts) = (rng.random_ratio(1, 3), rng.random_ratio(1, 15));
    let expected = expect(slot, &call);
    println!("{} {call:?}, repeats: {repeats}, restarts: {restarts}, expected: {expected:?}", instance.id);
    let first = checked(call.request(instance)).await;
    match expected {
        Expected::Status(status) => drop(first.expect(status)),
        Expected::Operation { done, end: State::Succeeded } if first.status == done => {}
        Expected::Operation { end, .. } => {
            let first = first.expect(202);
            if restarts {
                restart(broker, store).await;
            }
            // Once an update has ended, the same request is a new update.
            if repeats && !matches!(call, Call::Update { .. }) {
                let again = checked(call.request(instance)).await;
                let is_over = end == State::Succeeded && [200, 410].contains(&again.status);
                assert!(is_over || (again.status, &again.body) == (202, &first.body), "{again:?}");
            }
            let path = call.path(instance);
            match end {
                State::Pending => {
                    assert_eq!(instance.osb.poll(&path, first.operation()).await.body["state"], "in progress")
                }
                State::Succeeded => drop(instance.osb.follow(&path, first).await.succeeded()),
                State::Failed => drop(instance.osb.follow(&path, first).await.failed()),
            }
        }
    }
    let Some(model) = slot.as_mut().filter(|model| model.thing.state == State::Succeeded) else { return };
    let fetched = instance.fetch().await.expect(200).body;
    assert_eq!((&fetched["plan_id"], &fetched["parameters"]), (&json!(model.plan), &model.thing.parameters));
    for (id, _) in model.bindings.iter().filter(|(_, binding)| binding.state == State::Succeeded) {
        let credentials = instance.fetch_binding(id).await.expect(200).body["credentials"].take();
        assert_eq!(*model.credentials.entry(id).or_insert(credentials.clone()), credentials);
    }
}

async fn random_sequences_agree_with_the_model(store: Store) {
    let usual = if store == Store::Sqlite { "0..8" } else { "8..10" };
    let seeds = std::env::var("SUTLER_TEST_SEEDS").unwrap_or(usual.into());
    let (from, to) = seeds.split_once("..").expect("seeds as FROM..TO");
    let mut broker = hasty(store).start().await;
    for seed in from.parse::<u64>().unwrap()..to.parse().unwrap() {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut models = ["a", "b"].map(|name| (super::vault(&broker, &format!("seed-{seed}-{name}")), None));
        for _ in 0..STEPS {
            let (instance, slot) = &mut models[rng.random_range(0..2)];
            step(&mut broker, store, &mut rng, instance, slot).await;
        }
        for (instance, _) in models.iter().filter(|(_, slot)| slot.is_some()) {
            instance.deprovision().await.succeeded();
        }
    }
    assert_eq!(broker.metric("sutler_instances{").await, 0.0);
}
