//! Whether this replica is the one that acts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// How long a shutdown waits for the Lease to be given back.
const RESIGN_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
enum Tenure {
    None,
    /// A term is named by its start, so that a waiter notices a loss even if a new term has begun.
    Term {
        since: Instant,
        until: Instant,
    },
    Sole,
}

impl Tenure {
    fn is_held(&self) -> bool {
        match self {
            Tenure::None => false,
            Tenure::Term { until, .. } => Instant::now() < *until,
            Tenure::Sole => true,
        }
    }
}

/// The campaign's side of a [`Leadership`].
#[derive(Clone)]
pub(crate) struct Seat {
    tenure: watch::Sender<Tenure>,
    pub resigned: CancellationToken,
    /// Cancelled when nothing is left to hand over.
    pub released: CancellationToken,
}

impl Seat {
    fn new(tenure: Tenure) -> Seat {
        Seat { tenure: watch::Sender::new(tenure), resigned: CancellationToken::new(), released: Default::default() }
    }

    pub fn is_held(&self) -> bool {
        self.tenure.borrow().is_held()
    }

    pub fn begin(&self, until: Instant) {
        self.tenure.send_modify(|tenure| {
            if !self.resigned.is_cancelled() {
                *tenure = Tenure::Term { since: Instant::now(), until };
            }
        });
    }

    /// A term that has run out stays ended, as its work is already being stopped.
    pub fn extend(&self, until: Instant) {
        self.tenure.send_modify(|tenure| match *tenure {
            Tenure::Term { since, .. } if tenure.is_held() => *tenure = Tenure::Term { since, until },
            _ => {}
        });
    }

    pub fn vacate(&self) {
        self.tenure.send_replace(Tenure::None);
    }
}

/// Campaigns, also after a loss, until it resigns or it and its store are dropped.
#[derive(Clone)]
pub struct Leadership {
    seat: Seat,
    campaign: Option<Arc<AbortOnDropHandle<()>>>,
}

impl Leadership {
    pub(crate) fn sole() -> Leadership {
        Leadership { seat: Seat::new(Tenure::Sole), campaign: None }
    }

    pub(crate) fn contested<F>(campaign: impl FnOnce(Seat) -> F) -> Leadership
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let seat = Seat::new(Tenure::None);
        let task = AbortOnDropHandle::new(tokio::spawn(campaign(seat.clone())));
        Leadership { seat, campaign: Some(Arc::new(task)) }
    }

    pub(crate) fn has_resigned(&self) -> bool {
        self.seat.resigned.is_cancelled()
    }

    /// By the local monotonic clock, so it is false at once after a freeze.
    pub fn is_held(&self) -> bool {
        self.seat.is_held()
    }

    /// Returns once this replica leads.
    pub async fn acquired(&self) {
        // The sender lives in `self`, so this cannot fail.
        let _ = self.seat.tenure.subscribe().wait_for(Tenure::is_held).await;
    }

    /// Returns when the present term ends, or at once if there is none.
    pub async fn lost(&self) {
        let mut changes = self.seat.tenure.subscribe();
        let mut term = None;
        loop {
            let tenure = *changes.borrow_and_update();
            match tenure {
                Tenure::Sole => drop(changes.changed().await),
                Tenure::Term { since, until } if tenure.is_held() && *term.get_or_insert(since) == since => {
                    drop(tokio::time::timeout_at(until.into(), changes.changed()).await);
                }
                _ => return,
            }
        }
    }

    /// Ends the campaign and lets a successor start at once, so stop all child programs first.
    pub async fn resign(&self) {
        self.seat.resigned.cancel();
        self.seat.vacate();
        if self.campaign.is_some() && tokio::time::timeout(RESIGN_WAIT, self.seat.released.cancelled()).await.is_err() {
            tracing::warn!("the Lease could not be given back in time; the successor will wait for it to run out");
        }
    }
}
