//! An instance that is kept ready, and whose resources pass to an order.

use super::{
    action_log::DRILL_PLATFORM, common::Milestone, ids::Owner, instance::Instance, phase::Phase,
    succession::Predecessor,
};

/// The platform of spares.
pub const SPARE_PLATFORM: &str = "sutler-spare";

impl Owner {
    pub(crate) fn of_spares() -> Self {
        Self { platform: SPARE_PLATFORM.into(), organization: "spares".into(), space: String::new() }
    }

    /// It stands for Sutler's own spares or scratch instances, and for no tenant.
    pub fn is_internal(&self) -> bool {
        [SPARE_PLATFORM, DRILL_PLATFORM].contains(&self.platform.as_str())
    }
}

impl Instance {
    pub fn is_spare(&self) -> bool {
        self.common.owner.platform == SPARE_PLATFORM
    }

    /// No tenant has it, so it has no quota, usage, backups or schedules.
    pub fn is_internal(&self) -> bool {
        self.common.owner.is_internal()
    }

    pub fn is_ready_spare(&self, revision: &str) -> bool {
        self.is_spare() && self.phase() == Phase::Ready && self.spec.revision == revision
    }

    pub fn takes_spare(&self) -> bool {
        self.predecessor.as_ref().is_some_and(|it| it.instance.platform == SPARE_PLATFORM)
    }

    /// This new record, as the successor of a spare. It stays an order, so it fails and is deleted as any other.
    pub fn with_spare(&self, spare: &Instance, nonce: u64) -> Self {
        let mut taker = self.clone();
        taker.predecessor = Some(Predecessor { instance: spare.reference(), has_given: false });
        let common = &mut taker.common;
        (common.slug, common.nonce, common.milestone) = (spare.common.slug.clone(), Some(nonce), Milestone::Stored);
        taker
    }
}
