//! SIGKILLs at random moments, while several platforms go through all five operations again and again.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    runtime::{WatchStreamExt, watcher},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use sutler_tests::{
    broker::{Broker, Instance, Osb, Reply, Store},
    cluster::{self, Namespace, kubectl},
    wait::{PATIENCE, eventually, within},
};
use tokio::time::sleep;

use super::crash_kit::{Outside, broker, fields, setting};

const PLATFORMS: u64 = 4;
const OPERATIONS: usize = 5;
const KILLS_IN_CI: u64 = 15;

#[tokio::test]
async fn kills_on_sqlite() {
    survive_kills(Store::Sqlite).await;
}

#[tokio::test]
async fn kills_on_kubernetes() {
    survive_kills(Store::Kubernetes).await;
}

async fn survive_kills(store: Store) {
    let (kills, seed) = (setting("SUTLER_TEST_KILLS").unwrap_or(KILLS_IN_CI), setting("SUTLER_TEST_SEED").unwrap_or(1));
    let (namespace, started) = (Namespace::new().await, Instant::now());
    let settings = broker(store, &namespace).env("SUTLER_COLLECT_AFTER", "5s").env("HOSTNAME", "replica0");
    let mut replicas = vec![settings.start().await];
    if store == Store::Kubernetes {
        replicas.push(replicas[0].replica().await);
        replicas[1].settings.variables.insert("HOSTNAME".into(), "replica1".into());
        replicas[1].restart().await;
    }
    let run = Run {
        doors: replicas.iter().map(Broker::osb).collect(),
        outside: Outside::new(cluster::client().await, &namespace),
        in_flight: RefCell::default(),
        ended: Cell::new(0),
        is_over: Cell::new(false),
    };
    let platforms = join_all((0..PLATFORMS).map(|number| run.order_until_over(number, seed)));
    let (hits, lifecycles) = tokio::select! {
        outcome = async { tokio::join!(run.kill(&mut replicas, kills, seed), platforms) } => outcome,
        () = run.watch_for_changed_secrets() => unreachable!("a watch never ends"),
    };

    run.outside.await_only(&[]).await;
    for replica in &replicas {
        eventually("no instance is left", || async { replica.metric("sutler_instances").await == 0.0 }).await;
    }
    if store == Store::Kubernetes {
        eventually("no record is left", || async {
            let kinds = "composites.sutler.dev,bindings.sutler.dev,sweeps.sutler.dev";
            let left = kubectl(["get", kinds, "-o", "name", "-n", replicas[0].namespace()]).await;
            if left.is_empty() { Ok(()) } else { Err(left) }
        })
        .await;
    }
    println!(
        "{store:?}, seed {seed}: {} operations in {} lifecycles ended well in {:.0?}; kills: {hits:?}",
        run.ended.get(),
        lifecycles.iter().sum::<u64>(),
        started.elapsed()
    );
}

struct Run {
    doors: Vec<Osb>,
    outside: Outside,
    /// The operation that each instance is in.
    in_flight: RefCell<BTreeMap<String, &'static str>>,
    ended: Cell<u64>,
    is_over: Cell<bool>,
}

impl Run {
    /// Goes on until each operation has been hit. Gives the number of kills: in all, and during each operation.
    async fn kill(&self, replicas: &mut [Broker], kills: u64, seed: u64) -> BTreeMap<&'static str, u64> {
        let mut random = StdRng::seed_from_u64(seed);
        let leases: Api<Lease> = Api::namespaced(cluster::client().await, replicas[0].namespace());
        let (mut hits, mut done, mut of_leader) = (BTreeMap::new(), 0, 0);
        while done < kills || hits.len() < OPERATIONS {
            // Paced by progress, so that a slow machine gets through its operations too.
            let due = self.ended.get() + random.random_range(0..2);
            within(2 * PATIENCE, "an operation ends", || async { self.ended.get() >= due }).await;
            sleep(Duration::from_millis(random.random_range(0..200))).await;
            let spares_leader = replicas.len() > 1 && random.random_ratio(1, 5);
            let leader = usize::from(replicas.len() > 1 && replicas[1].is_leader().await);
            let victim = if spares_leader { 1 - leader } else { leader };
            replicas[victim].kill();
            for operation in self.in_flight.borrow().values().collect::<BTreeSet<_>>() {
                *hits.entry(*operation).or_default() += 1;
            }
            // Waiting out each Lease would leave little time for anything else.
            if replicas.len() > 1 && done % 25 != 0 {
                end_lease(&leases, &format!("replica{victim}_")).await;
            }
            replicas[victim].restart().await;
            (done, of_leader) = (done + 1, of_leader + u64::from(!spares_leader));
            if done % 50 == 0 {
                println!("{} replica(s): {done} kills, {} operations", replicas.len(), self.ended.get());
            }
        }
        self.is_over.set(true);
        hits.extend([("all", done), ("of the leader", of_leader)]);
        hits
    }

    /// No Secret ever has a second UID or a second password, however briefly.
    async fn watch_for_changed_secrets(&self) {
        let config = watcher::Config::default().fields("type=Opaque");
        let mut secrets = watcher(self.outside.secrets.clone(), config).default_backoff().applied_objects().boxed();
        let mut first = BTreeMap::new();
        while let Some(secret) = secrets.next().await {
            let Ok(fields) = secret.as_ref().map(fields) else { continue };
            let seen = (fields["uid"].clone(), fields.get("password").cloned());
            let before = first.entry(fields["of"].clone()).or_insert(seen.clone());
            // What is deleted while it is being made may come back for a moment, until it is swept.
            assert!(before.1 == seen.1 && (before.0 == seen.0 || fields["of"].starts_with("hasty")), "{fields:?}");
        }
    }

    async fn order_until_over(&self, platform: u64, seed: u64) -> u64 {
        let mut random = StdRng::seed_from_u64(seed ^ ((platform + 1) << 32));
        let mut count = 0;
        while !self.is_over.get() {
            count += 1;
            if random.random_ratio(1, 5) {
                let id = format!("hasty-{platform}-{count}");
                self.send(&id, |it| it.provision_request(json!({}))).await;
                sleep(Duration::from_millis(random.random_range(0..500))).await;
                self.operate("delete", &id, None, Instance::deprovision_request).await;
            } else {
                self.lifecycle(&format!("full-{platform}-{count}")).await;
            }
        }
        count
    }

    async fn lifecycle(&self, id: &str) {
        self.operate("create", id, None, |it| it.provision_request(json!({}))).await;
        self.assert_made(id, "1", &[]).await;
        let first = self.bind(id, "a").await;
        self.assert_made(id, "1", &[("a", &first)]).await;
        self.operate("update", id, None, |it| it.update_request(json!({"parameters": {"size": 2}}))).await;
        let second = self.bind(id, "b").await;
        assert_eq!(self.credentials(id, "a").await, first);
        self.assert_made(id, "2", &[("a", &first), ("b", &second)]).await;
        self.operate("unbind", id, Some("a"), |it| it.unbind_request("a")).await;
        self.assert_made(id, "2", &[("b", &second)]).await;
        assert_eq!(self.credentials(id, "b").await, second);
        self.operate("delete", id, None, Instance::deprovision_request).await;
        assert_eq!(self.outside.of(id).await, BTreeMap::new(), "{id} was reported gone");
    }

    async fn bind(&self, id: &str, binding: &str) -> Value {
        self.operate("bind", id, Some(binding), |it| it.bind_request(binding, json!({}))).await;
        self.credentials(id, binding).await
    }

    async fn credentials(&self, id: &str, binding: &str) -> Value {
        let reply = self.send(id, |it| it.osb.request(Method::GET, &it.binding_path(binding))).await;
        reply.expect(200).body["credentials"].take()
    }

    /// What was reported as done is done, with no waiting.
    async fn assert_made(&self, id: &str, size: &str, bindings: &[(&str, &Value)]) {
        let made = self.outside.of(id).await;
        let expected: Vec<_> = bindings.iter().map(|(name, _)| *name).chain(["login", "server", "users"]).collect();
        assert_eq!(made.keys().collect::<Vec<_>>(), expected, "{id}");
        assert_eq!([&made["login"]["size"], &made["server"]["size"]], [size; 2], "{id}");
        assert_eq!(made["users"]["list"].split(' ').count(), bindings.len() + 1, "{id}");
        for (name, credentials) in bindings {
            assert_eq!(credentials["admin"], made["server"]["password"], "{id}");
            assert_eq!(credentials["password"], made[*name]["password"], "{id}");
            assert!(made["users"]["list"].contains(&made[*name]["password"]), "{id}");
        }
    }

    /// As a platform does: repeats the request until it is answered, then polls. It must succeed.
    async fn operate(
        &self,
        operation: &'static str,
        id: &str,
        binding: Option<&str>,
        request: impl Fn(&Instance) -> RequestBuilder,
    ) {
        self.in_flight.borrow_mut().insert(id.to_owned(), operation);
        let first = self.send(id, request).await;
        let poll = |it: &Instance| {
            let path = binding.map_or(it.path(), |binding| it.binding_path(binding));
            it.osb.request(Method::GET, &format!("{path}/last_operation")).query(&[("operation", first.operation())])
        };
        let mut last = first.clone();
        if first.status == 202 {
            last = within(2 * PATIENCE, &format!("the {operation} of {id} ends"), || async {
                let reply = self.send(id, poll).await;
                if reply.body["state"] == "in progress" { Err(reply.text) } else { Ok(reply) }
            })
            .await;
        }
        let is_gone = last.status == 410 && matches!(operation, "delete" | "unbind");
        let is_done = matches!(last.status, 200 | 201) && last.body["state"] != "failed";
        assert!(is_gone || is_done, "the {operation} of {id}: {} {}", last.status, last.text);
        self.in_flight.borrow_mut().remove(id);
        self.ended.set(self.ended.get() + 1);
    }

    /// To any replica, and again while none answers or it says to try again.
    async fn send(&self, id: &str, request: impl Fn(&Instance) -> RequestBuilder) -> Reply {
        eventually(&format!("a request for {id} is answered"), || async {
            let door = &self.doors[rand::random_range(0..self.doors.len())];
            let reply =
                Reply::try_of(request(&door.instance(id, "vault", "only"))).await.map_err(|it| it.to_string())?;
            if reply.status == 503 || reply.body["error"] == "ConcurrencyError" { Err(reply.text) } else { Ok(reply) }
        })
        .await
    }
}

/// Lets the successor of a dead holder start at once, which leaves late effects even more room.
async fn end_lease(leases: &Api<Lease>, holder: &str) {
    let Ok(mut lease) = leases.get("sutler").await else { return };
    if lease.spec.get_or_insert_default().holder_identity.take_if(|it| it.starts_with(holder)).is_some() {
        // After a conflict it runs out by itself.
        let _ = leases.replace("sutler", &Default::default(), &lease).await;
    }
}
