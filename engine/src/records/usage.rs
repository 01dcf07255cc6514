//! The times for which instances have been in use, by owner and plan.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sutler_store::Kind;

use super::{
    codec::{Stored, Versioned},
    ids::Owner,
    instance::{Control, Instance},
    phase::Phase,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Account {
    pub owner: Owner,
    pub service_id: String,
    pub service: String,
    pub plan_id: String,
    pub plan: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Period {
    pub slug: String,
    pub account: Account,
    pub from: Timestamp,
    pub until: Timestamp,
}

/// Each is stored alone when it ends, and gathered with others later. One may be stored twice.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Periods(pub Vec<Period>);

impl Versioned for Periods {}

impl Stored for Periods {
    const KIND: Kind = Kind::Usage;
}

impl Period {
    pub fn id(&self) -> String {
        format!("{}-{}", self.slug, self.from.as_microsecond())
    }
}

impl Instance {
    /// From its first being ready until its delete is asked for. One whose delete was refused is still there to use.
    pub fn is_in_use(&self) -> bool {
        let is_going = self.deletion.is_some() || self.common.phase() == Phase::Deleting;
        self.is_established() && !is_going && !self.is_internal() && self.control != Control::HandedOver
    }

    /// When the period that is running began.
    pub fn period_start(&self) -> Timestamp {
        self.account_since.unwrap_or(self.common.created_at)
    }

    pub fn account(&self) -> Option<Account> {
        let (owner, spec) = (&self.common.owner, &self.spec);
        self.is_in_use().then(|| Account {
            owner: owner.clone(),
            service_id: spec.service_id.clone(),
            service: spec.service.clone(),
            plan_id: spec.plan_id.clone(),
            plan: spec.plan.clone(),
        })
    }

    /// The one that is running, as if it ended now.
    pub fn period(&self, now: Timestamp) -> Option<Period> {
        let from = self.period_start();
        Some(Period { slug: self.common.slug.clone(), account: self.account()?, from, until: now.max(from) })
    }
}
