//! One instance of a test's own Composition, under the real engine.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use serde_json::{Map, Value, json};
use sutler_catalog::Catalog;
use sutler_compositions::{
    kind::Kinds,
    provider::{self, Depth, Health, Observation, Provider, Request, State},
    walk::default_name,
};
use tempfile::TempDir;

use super::{
    catalog::{NONCE, PLAN, SERVICE, Template},
    engine::{self, Operation, Preview, Running, Status},
    spy::{Spy, Trace, Traces},
};
use crate::wait::{PATIENCE, eventually};

/// The address of the resource that a rig is made with.
pub const MAIN: &str = "main";

type Providers = Vec<Arc<dyn Provider>>;

/// Edit the public fields, then call `converge`. Errors are the causes that a user is told.
pub struct Rig {
    /// The `spec` of a Composition, so its strings are templates.
    pub composition: Value,
    /// `params` in templates. Unlike an edit to the Composition, a new value keeps the revision and its pins.
    pub params: Map<String, Value>,
    pub labels: BTreeMap<String, String>,
    /// Charts and modules on disk, by their paths in the catalog, such as `./chart`.
    pub folders: BTreeMap<String, PathBuf>,
    /// How long an operation may take. Shorten it to see one fail on a transient error.
    pub timeout: Duration,
    /// Called at each start of the engine.
    pub providers: Box<dyn Fn() -> Providers + Send + Sync>,
    engine: Option<Running>,
    served: Option<Catalog>,
    /// The kind of `main`.
    kind: String,
    kinds: Option<Kinds>,
    version: u32,
    nonce: u32,
    slug: Option<String>,
    operation: Option<Operation>,
    traces: Traces,
    dir: TempDir,
}

impl Rig {
    /// With one resource, `main`. Nothing runs yet.
    pub fn new(kind: &str, spec: Value, providers: impl Fn() -> Providers + Send + Sync + 'static) -> Self {
        Self {
            composition: json!({"resources": {MAIN: {kind: spec}}}),
            params: Map::new(),
            labels: BTreeMap::new(),
            folders: BTreeMap::new(),
            timeout: PATIENCE,
            providers: Box::new(providers),
            engine: None,
            served: None,
            kind: kind.to_owned(),
            kinds: None,
            version: 0,
            nonce: 0,
            slug: None,
            operation: None,
            traces: Traces::default(),
            dir: TempDir::new().expect("a folder"),
        }
    }

    /// A resource as a catalog has it: its kind with the spec, and options such as `disposable`. Assign to add one.
    pub fn resource(&mut self, address: &str) -> &mut Value {
        &mut self.composition["resources"][address]
    }

    pub fn remove(&mut self, address: &str) -> Value {
        self.composition["resources"].as_object_mut().and_then(|all| all.remove(address)).expect("such a resource")
    }

    /// The spec of `main`.
    pub fn spec(&mut self) -> &mut Value {
        &mut self.composition["resources"][MAIN][&self.kind]
    }

    /// Orders the instance or updates it, and gives the last observation of `main`. An update always runs, so every
    /// resource is observed as during an operation. One that fails is rolled back.
    pub async fn converge(&mut self) -> Result<Observation, String> {
        self.converge_allowing(&[]).await
    }

    /// As with `--allow`.
    pub async fn converge_allowing(&mut self, allow: &[&str]) -> Result<Observation, String> {
        self.begin(allow).await?;
        self.finish().await
    }

    /// The cause of a `converge` that must fail.
    pub async fn refusal(&mut self) -> String {
        self.converge().await.err().expect("a refusal")
    }

    /// The first half of `converge`: it returns once the request is accepted.
    pub async fn begin(&mut self, allow: &[&str]) -> Result<(), String> {
        self.serve().await?;
        let params = self.next_params();
        self.clear_states();
        self.operation = Some(match self.engine().slug().await {
            None => self.engine().order(params).await?,
            Some(_) => self.engine().update(&self.version(), params, allow).await?,
        });
        self.slug = self.engine().slug().await;
        Ok(())
    }

    /// The second half of `converge`. The engine may have been restarted in between.
    pub async fn finish(&self) -> Result<Observation, String> {
        let outcome = self.engine().wait(self.operation.as_ref().expect("an operation")).await;
        self.clear_states();
        outcome.map(|()| self.observation(MAIN))
    }

    /// What `converge` would do. A guarded preview is that of a rollout, so it leaves out changes to `params`.
    pub async fn preview(&mut self, depth: Depth) -> Result<Preview, String> {
        self.serve().await?;
        self.trace(MAIN, |trace| trace.previewed.clear());
        let params = self.next_params();
        let preview = match depth {
            Depth::Guarded => self.engine().preview_rollout().await?,
            Depth::Live => self.engine().preview_update(&self.version(), params).await?,
        };
        Ok(Preview { inner: self.trace(MAIN, |trace| trace.previewed.clone()), ..preview })
    }

    /// `sutler adopt`, in place of an order. `new` are the resources that may be made.
    pub async fn adopt(&mut self, slug: Option<&str>, new: &[&str]) -> Result<Observation, String> {
        self.serve().await?;
        let params = self.next_params();
        let outcome = self.engine().adopt(slug, params, new).await;
        self.slug = self.engine().slug().await;
        self.clear_states();
        outcome.map(|()| self.observation(MAIN))
    }

    /// Waits until the instance is lost, runs `sutler repair`, and waits until it is ready.
    pub async fn repair(&self) -> Observation {
        self.becomes("lost").await;
        self.engine().repair().await.expect("the repair is accepted");
        self.settled().await
    }

    /// Deletes the instance, if there is one. A later `converge` or `adopt` makes another.
    pub async fn destroy(&self) -> Result<(), String> {
        match &self.engine {
            Some(engine) if engine.slug().await.is_some() => engine.wait(&engine.delete().await?).await,
            _ => Ok(()),
        }
    }

    /// Gives the credentials.
    pub async fn bind(&self, id: &str) -> Result<Value, String> {
        self.engine().wait(&self.engine().bind(id).await?).await?;
        self.engine().credentials(id).await
    }

    pub async fn unbind(&self, id: &str) -> Result<(), String> {
        self.engine().wait(&self.engine().unbind(id).await?).await
    }

    /// Cuts off whatever runs, as a crash does.
    pub fn kill(&mut self) {
        self.engine = None;
    }

    /// Kills the engine, and starts another on the same state, with new providers.
    pub async fn restart(&mut self) {
        self.kill();
        self.traces.lock().values_mut().for_each(|trace| trace.waker = None);
        self.start().await;
    }

    pub async fn status(&self) -> Status {
        self.engine().status().await
    }

    /// Waits for a state such as `degraded` or `lost`, and gives its cause.
    pub async fn becomes(&self, state: &str) -> String {
        eventually(&format!("the instance is {state}"), || async {
            let status = self.status().await;
            if status.state == state { Ok(status.cause) } else { Err(status) }
        })
        .await
    }

    /// Waits, without asking for anything, until `main` is current and the instance ready, as after drift.
    pub async fn settled(&self) -> Observation {
        let seen = eventually("the instance has settled", || async {
            let status = self.status().await;
            let seen = self.trace(MAIN, |trace| trace.answer.clone()).and_then(Result::ok);
            let is_settled = |seen: &Observation| seen.state == State::Current && seen.health == Health::Ready;
            seen.filter(|seen| status.state == "ready" && is_settled(seen)).ok_or(status)
        });
        let seen = seen.await;
        self.clear_states();
        seen
    }

    /// The next state other than `Current` that `main` reports since `begin`, `finish` or `settled`. Nothing wakes
    /// the engine but the provider. The engine acts on the state, so follow up with `settled` or `repair`.
    pub async fn next_state(&self) -> State {
        eventually("a state is reported", || async { self.trace(MAIN, |trace| trace.states.pop_front()) }).await
    }

    /// Asks the engine for a pass, as a provider would, and gives the next answer about `main`.
    pub async fn observe(&self) -> provider::Result<Observation> {
        let waker =
            eventually("it has been observed", || async { self.trace(MAIN, |trace| trace.waker.clone()) }).await;
        let begun = self.trace(MAIN, |trace| trace.observations_begun);
        waker();
        eventually("it is observed again", || async {
            self.trace(MAIN, |trace| trace.answer.clone().filter(|_| trace.observation_ended > begun))
        })
        .await
    }

    /// The last that `observe` or `apply` told of a resource; empty if that was an error.
    pub fn observation(&self, address: &str) -> Observation {
        self.trace(address, |trace| trace.answer.clone()).and_then(Result::ok).unwrap_or_default()
    }

    /// The engine's last request about a resource, with the memo that came back: for one call with a `MemoryHost`.
    pub fn request(&self, address: &str) -> Request {
        self.trace(address, |trace| trace.request.clone())
    }

    /// How often the memo of `main` has changed. Each change costs a write.
    pub fn memo_changes(&self) -> usize {
        self.trace(MAIN, |trace| trace.memo_changes)
    }

    /// `Request::owner`, which is known once the instance has been ordered.
    pub fn slug(&self) -> &str {
        self.slug.as_deref().expect("the instance has been ordered")
    }

    /// `Request::name` of `main`.
    pub fn name(&self) -> String {
        default_name(self.slug(), MAIN)
    }

    fn trace<T>(&self, address: &str, read: impl FnOnce(&mut Trace) -> T) -> T {
        read(self.traces.lock().entry(default_name(self.slug(), address)).or_default())
    }

    fn clear_states(&self) {
        self.traces.lock().values_mut().for_each(|trace| trace.states.clear());
    }

    fn engine(&self) -> &Running {
        self.engine.as_ref().expect("a running engine")
    }

    fn version(&self) -> String {
        format!("1.0.{}", self.version)
    }

    fn next_params(&mut self) -> Map<String, Value> {
        self.nonce += 1;
        self.params.clone().into_iter().chain([(NONCE.to_owned(), self.nonce.into())]).collect()
    }

    async fn start(&mut self) {
        let spy = |provider| Arc::new(Spy { provider, traces: self.traces.clone() }) as Arc<dyn Provider>;
        let providers = (self.providers)().into_iter().map(spy).collect();
        let catalog = self.served.clone().expect("a catalog");
        self.engine = Some(Running::start(self.dir.path(), catalog, providers).await);
    }

    /// Serves the catalog as the fields have it now, under a new version if that is another revision.
    async fn serve(&mut self) -> Result<(), String> {
        let kinds = self.kinds.get_or_insert_with(|| engine::kinds(&(self.providers)())).clone();
        let Self { composition, params, labels, folders, timeout, .. } = &*self;
        let template = Template { composition, params, labels, folders, timeout: *timeout };
        let revision = |catalog: &Catalog| Some(catalog.service(SERVICE)?.plan(PLAN)?.digest.clone());
        let mut catalog = template.load(&self.version(), &kinds)?;
        if self.served.as_ref().is_some_and(|served| revision(served) != revision(&catalog)) {
            catalog = template.load(&format!("1.0.{}", self.version + 1), &kinds)?;
            self.version += 1;
        }
        self.served = Some(catalog.clone());
        match &self.engine {
            Some(engine) => engine.serve(catalog),
            None => self.start().await,
        }
        Ok(())
    }
}
