//! One term of leadership: changes fill the queue, and passes work it off.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;

use super::{
    ClaimApi, ClaimKey, Claims, Salt, pass,
    subscriptions::{Subscriptions, Topic},
};
use crate::records::{CLAIM_PLATFORM, Subject};
use crate::support::{Class, Error, FairQueue, Next, Turn};

const LONGEST_PASS: Duration = Duration::from_secs(60);

pub struct ClaimController {
    pub(super) claims: Claims,
    pub(super) api: Arc<dyn ClaimApi>,
    pub(super) salt: Salt,
    pub(super) subscriptions: Subscriptions,
    queue: Arc<FairQueue<ClaimKey>>,
}

impl ClaimController {
    pub(super) fn new(claims: Claims, api: Arc<dyn ClaimApi>, salt: Salt) -> Arc<Self> {
        let queue = FairQueue::new(claims.repository.random.clone());
        queue.open();
        Arc::new(Self { claims, api, salt, subscriptions: Subscriptions::default(), queue })
    }

    /// Never ends. Dropping it stops all passes.
    pub async fn run(self: &Arc<Self>) {
        tokio::join!(self.follow_catalog(), self.follow_records(), self.work());
    }

    /// It was made, edited or deleted.
    pub fn claim_changed(&self, key: ClaimKey) {
        self.wake(&key);
        self.publish(&Topic::Claim(key));
    }

    pub fn secret_changed(&self, namespace: String, name: String) {
        self.publish(&Topic::Secret { namespace, name });
    }

    /// Looks at these claims again, after a gap in a watch during which anything may have gone.
    pub fn resync(&self, is_affected: impl Fn(&ClaimKey) -> bool) {
        self.subscriptions.all().iter().filter(|key| is_affected(key)).for_each(|key| self.wake(key));
    }

    fn wake(&self, key: &ClaimKey) {
        self.queue.push(key, Class::Check, &key.namespace);
    }

    fn publish(&self, topic: &Topic) {
        self.subscriptions.publish(topic).iter().for_each(|key| self.wake(key));
    }

    async fn follow_catalog(&self) {
        let mut catalogs = self.claims.repository.catalog.subscribe();
        while catalogs.changed().await.is_ok() {
            self.publish(&Topic::Catalog);
        }
    }

    async fn follow_records(&self) {
        let (instances, mut changes) = (&self.claims.repository.instances, self.claims.repository.changes.subscribe());
        loop {
            for instance in instances.all().iter().filter(|it| it.common.owner.platform == CLAIM_PLATFORM) {
                self.instance_changed(&instance.id);
            }
            self.resync(|_| true);
            // It ends when this has fallen behind.
            while let Ok(subject) = changes.recv().await {
                let reference = subject.instance();
                if reference.platform == CLAIM_PLATFORM {
                    self.instance_changed(&reference.id);
                    if matches!(subject, Subject::Instance(_)) && instances.cached(&reference.key()).is_none() {
                        self.publish(&Topic::Quota);
                    }
                }
            }
        }
    }

    fn instance_changed(&self, id: &str) {
        let key = self.claims.claimant(id).as_ref().map(ClaimKey::of);
        if let Some(key) = key.filter(|key| self.api.serves(&key.namespace)) {
            self.subscriptions.add_instance(&key, id);
            self.wake(&key);
        }
        self.publish(&Topic::Instance(id.to_owned()));
    }

    async fn work(self: &Arc<Self>) {
        let mut passes = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                Some(_) = passes.join_next() => {}
                turn = self.queue.next() => drop(passes.spawn(self.clone().take_turn(turn))),
            }
        }
    }

    async fn take_turn(self: Arc<Self>, mut turn: Turn<ClaimKey>) {
        let key = turn.key().clone();
        self.subscriptions.begin_pass(&key);
        let result = turn.run(tokio::time::timeout(LONGEST_PASS, pass::run(&self, &key))).await;
        self.subscriptions.end_pass(&key);
        let next = match result.unwrap_or_else(|late| Err(Error::unavailable(late.to_string()))) {
            Ok(next) => next,
            // The claim was edited meanwhile, which is nothing to warn of.
            Err(Error::VersionConflict(_)) => Next::retry(),
            Err(error) => {
                tracing::warn!(claim = key.caller().name, "the claim will be tried again: {error}");
                Next::retry()
            }
        };
        // The queue owns the timer, which must not keep the queue alive beyond the term.
        let controller = Arc::downgrade(&self);
        turn.end(next, move || controller.upgrade().iter().for_each(|controller| controller.wake(&key)));
    }
}
