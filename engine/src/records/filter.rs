//! Which instances a list, a switch or a rollout is about.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sutler_catalog::Catalog;

use super::{instance::Instance, phase::PhaseName};

/// An instance must meet all that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InstanceFilter {
    pub platform: Option<String>,
    /// The team, or a platform's organization.
    pub team: Option<String>,
    pub space: Option<String>,
    /// A name or an id.
    pub service: Option<String>,
    /// A name or an id.
    pub plan: Option<String>,
    /// Without it, deleted instances are left out.
    pub standing: Option<PhaseName>,
    /// The start of a revision's digest.
    pub revision: Option<String>,
    /// A part of its name, id or team, or of the name of its organization or space, in either case.
    pub search: Option<String>,
    pub claim: Option<ClaimState>,
}

/// Of an instance of the platform `kubernetes`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ClaimState {
    Claimed,
    Unclaimed,
}

/// Whether one field of any filter is absent, or is one of these names.
pub(crate) fn matches<'a>(wanted: &Option<String>, names: impl IntoIterator<Item = &'a String>) -> bool {
    wanted.as_ref().is_none_or(|wanted| names.into_iter().any(|name| name == wanted))
}

impl InstanceFilter {
    pub(crate) fn admits(&self, instance: &Instance, catalog: &Catalog) -> bool {
        self.service.as_ref().is_none_or(|name| instance.spec.is_of_service(name, catalog))
            && self.plan.as_ref().is_none_or(|name| instance.spec.is_of_plan(name, catalog))
            && self.admits_on_any_plan(instance)
    }

    /// Leaves out `service` and `plan`, whose meaning depends on the catalog.
    pub(crate) fn admits_on_any_plan(&self, instance: &Instance) -> bool {
        let (owner, spec) = (&instance.common.owner, &instance.spec);
        matches(&self.platform, [&owner.platform])
            && matches(&self.team, [&owner.organization])
            && matches(&self.space, [&owner.space])
            && self.standing.is_none_or(|it| instance.standings().contains(&it))
            && self.claim.is_none_or(|state| match state {
                ClaimState::Claimed => instance.claim.is_some(),
                ClaimState::Unclaimed => instance.is_unclaimed(),
            })
            && self.revision.as_ref().is_none_or(|start| spec.revision.starts_with(start))
            && self.search.as_deref().map(str::to_lowercase).is_none_or(|part| {
                [instance.display_name(), &instance.id, &owner.organization]
                    .into_iter()
                    .chain(instance.owner_names().into_iter().flatten())
                    .any(|it| it.to_lowercase().contains(&part))
            })
    }
}
