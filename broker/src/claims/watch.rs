//! One term of leadership: the watches that fill the agenda, and the passes that work it off.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    core::PartialObjectMeta,
    runtime::{
        WatchStreamExt,
        watcher::{Config, Event, watcher},
    },
};
use sutler_engine::{CLAIM_PLATFORM, Caller, Role, Subject};
use tokio::{
    sync::Notify,
    task::{AbortHandle, JoinSet},
    time::sleep,
};

use super::{
    Claims, Key, Kind,
    agenda::{Agenda, Interest},
    definition, instance, pass,
};

const PASSES_AT_ONCE: usize = 16;
const LONGEST_PASS: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub async fn serve(claims: &Arc<Claims>) {
    let agenda = Arc::new(Agenda::default());
    tokio::join!(follow_catalog(claims, &agenda), follow_engine(claims, &agenda), work(claims, &agenda));
}

async fn work(claims: &Arc<Claims>, agenda: &Arc<Agenda>) {
    let (mut passes, mut timers) = (JoinSet::new(), JoinSet::new());
    let mut timed = HashMap::<Key, AbortHandle>::new();
    loop {
        tokio::select! {
            key = agenda.next(), if passes.len() < PASSES_AT_ONCE => {
                timed.remove(&key).inspect(|timer| timer.abort());
                passes.spawn(run(claims.clone(), agenda.clone(), key));
            }
            Some(ended) = passes.join_next() => if let Ok((key, Some(pause))) = ended {
                let due = key.clone();
                let timer = timers.spawn(async move {
                    sleep(pause).await;
                    due
                });
                timed.insert(key, timer).inspect(|earlier| earlier.abort());
            },
            Some(due) = timers.join_next() => due.iter().for_each(|key| agenda.wake(key)),
        }
    }
}

/// Tells when the next pass is due even if nothing changes.
async fn run(claims: Arc<Claims>, agenda: Arc<Agenda>, key: Key) -> (Key, Option<Duration>) {
    let outcome = tokio::time::timeout(LONGEST_PASS, pass::run(&claims, &agenda, &key)).await;
    let outcome = outcome.unwrap_or_else(|late| Err(late.into()));
    // A conflict only means that the claim was edited meanwhile.
    if let Some(error) =
        outcome.as_ref().err().filter(|it| !it.downcast_ref().is_some_and(|it| super::has_code(it, 409)))
    {
        tracing::warn!(claim = key.caller().name, "the claim will be tried again: {error}");
    }
    let pause = agenda.finish(&key, outcome.is_err()).or(outcome.unwrap_or_default());
    (key, pause)
}

async fn follow_engine(claims: &Claims, agenda: &Agenda) {
    let (engine, caller) = (&claims.engine, Caller::new("", Role::Platform(CLAIM_PLATFORM.into())));
    let mut changes = engine.changes();
    let note = |id: &str| {
        let claimant = engine.operations.claimant(&instance(id));
        if let Some(key) = claimant.as_ref().map(Key::of).filter(|key| claims.serves(&key.namespace)) {
            agenda.hold(&key, id);
            agenda.wake(&key);
        }
        agenda.announce(&Interest::Instance(id.to_owned()));
    };
    loop {
        engine.queries.instances(&caller).iter().for_each(|view| note(&view.id));
        agenda.wake_all(|_| true);
        // It ends when this has fallen behind.
        while let Ok(subject) = changes.recv().await {
            let reference = subject.instance();
            if reference.platform == CLAIM_PLATFORM {
                note(&reference.id);
                if matches!(subject, Subject::Instance(_)) && !engine.operations.is_known(reference) {
                    agenda.announce(&Interest::Room);
                }
            }
        }
    }
}

async fn follow_catalog(claims: &Arc<Claims>, agenda: &Arc<Agenda>) {
    let mut catalogs = claims.engine.catalog_changes();
    let (mut watches, mut watched) = (JoinSet::new(), HashMap::<Kind, AbortHandle>::new());
    let missing = Arc::new(Notify::new());
    let mut pause = Duration::ZERO;
    loop {
        let catalog = catalogs.borrow().clone();
        let (mut kinds, mut is_whole) = (HashSet::new(), true);
        for (service, claim) in definition::offered(&catalog) {
            match claims.install(service, claim).await {
                Ok(()) => drop(kinds.insert(Kind::of(claim))),
                Err(error) => {
                    is_whole = false;
                    tracing::error!(service = service.name, "its claims' CRD cannot be installed: {error}");
                }
            }
        }
        match claims.installed().await {
            Ok(installed) => kinds.extend(installed),
            Err(error) => {
                is_whole = false;
                tracing::warn!("the claims' CRDs cannot be listed: {error}");
            }
        }
        watched.retain(|_, watch| !watch.is_finished());
        for kind in kinds {
            if watches.is_empty() {
                watches.spawn(follow_secrets(claims.clone(), agenda.clone()));
            }
            let follow = follow_claims(claims.clone(), agenda.clone(), kind.clone(), missing.clone());
            watched.entry(kind).or_insert_with(|| watches.spawn(follow));
        }
        pause = if is_whole { Duration::ZERO } else { (2 * pause + Duration::from_secs(1)).min(LONGEST_PAUSE) };
        tokio::select! {
            _ = catalogs.changed() => agenda.announce(&Interest::Catalog),
            () = missing.notified() => sleep(Duration::from_millis(200)).await,
            () = sleep(pause), if !is_whole => {}
        }
    }
}

/// Ends when the kind is neither served by the cluster nor offered by the catalog.
async fn follow_claims(claims: Arc<Claims>, agenda: Arc<Agenda>, kind: Kind, missing: Arc<Notify>) {
    let follow = |scope: &Option<String>| watcher(claims.api(&kind, scope.as_deref()), Config::default());
    let mut events = futures::stream::select_all(claims.scopes.iter().map(|it| follow(it).default_backoff().boxed()));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(claim) | Event::InitApply(claim) | Event::Delete(claim)) => {
                let namespace = claim.namespace().unwrap_or_default();
                let key = Key { kind: kind.clone(), namespace, name: claim.name_any() };
                agenda.wake(&key);
                agenda.announce(&Interest::Claim(key));
            }
            Ok(Event::InitDone) => agenda.wake_all(|key| key.kind == kind),
            Ok(Event::Init) => {}
            Err(error) => {
                tracing::warn!(crd = kind.definition(), "claims cannot be watched yet: {error}");
                let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
                if cause.is_some_and(|cause| super::has_code(cause, 404)) {
                    if !definition::offered(&claims.engine.catalog()).any(|(_, claim)| Kind::of(claim) == kind) {
                        return;
                    }
                    missing.notify_one();
                }
            }
        }
    }
}

/// Only their names are used, and nothing is kept.
async fn follow_secrets(claims: Arc<Claims>, agenda: Arc<Agenda>) {
    let follow = async |scope: &Option<String>| {
        let api: Api<PartialObjectMeta<Secret>> = match scope {
            Some(namespace) => Api::namespaced(claims.client.clone(), namespace),
            None => Api::all(claims.client.clone()),
        };
        let mut events = watcher(api, Config::default().fields("type!=helm.sh/release.v1")).default_backoff().boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(secret) | Event::Delete(secret)) => {
                    let (namespace, name) = (secret.namespace().unwrap_or_default(), secret.name_any());
                    agenda.announce(&Interest::Secret { namespace, name });
                }
                Ok(Event::InitDone) => agenda.wake_all(|key| scope.as_ref().is_none_or(|it| *it == key.namespace)),
                Ok(_) => {}
                Err(error) => tracing::warn!("Secrets cannot be watched yet: {error}"),
            }
        }
    };
    let mut watches = Vec::new();
    for scope in &claims.scopes {
        watches.push(follow(scope));
    }
    join_all(watches).await;
}
