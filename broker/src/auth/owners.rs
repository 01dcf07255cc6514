//! Which of a platform's organizations and spaces belong to a group of the identity provider.

use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use sutler_engine::{CLAIM_PLATFORM, Owner};

use super::platforms::RESERVED;

/// `GROUP=PLATFORM/ORGANIZATION[/SPACE]`. A `*` in the group stands for any text, which a `*` on the right repeats.
#[derive(Clone, Debug)]
pub struct OwnerRule {
    group: String,
    owner: Owner,
}

impl FromStr for OwnerRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "write GROUP=PLATFORM/ORGANIZATION, or GROUP=PLATFORM/ORGANIZATION/SPACE";
        let (group, owner) = text.rsplit_once('=').context(FORM)?;
        let (group, parts): (_, Vec<_>) = (group.trim(), owner.trim().splitn(3, '/').collect());
        ensure!(!group.is_empty() && parts.len() >= 2 && !parts.contains(&""), FORM);
        let (platform, stars) = (parts[0], group.matches('*').count());
        ensure!(platform == CLAIM_PLATFORM || !RESERVED.contains(&platform), "'{platform}' is Sutler's own platform");
        ensure!(stars <= 1 && !platform.contains('*'), "a group may have one *, and a platform none");
        ensure!(stars == 1 || !owner.contains('*'), "a * on the right needs one in the group");
        let [platform, organization, space] = [0, 1, 2].map(|place| parts.get(place).copied().unwrap_or("").into());
        Ok(Self { group: group.into(), owner: Owner { platform, organization, space } })
    }
}

impl OwnerRule {
    pub fn owner_for(&self, group: &str) -> Option<Owner> {
        let Some((start, end)) = self.group.split_once('*') else {
            return (group == self.group).then(|| self.owner.clone());
        };
        // An empty space would stand for all spaces.
        let text = group.strip_prefix(start)?.strip_suffix(end).filter(|text| !text.is_empty())?;
        let Owner { platform, organization, space } = &self.owner;
        let [organization, space] = [organization, space].map(|part| part.replace('*', text));
        Some(Owner { platform: platform.clone(), organization, space })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(rule: &str, group: &str) -> Option<String> {
        let owner = rule.parse::<OwnerRule>().unwrap().owner_for(group)?;
        Some([owner.platform, owner.organization, owner.space].join("|"))
    }

    #[test]
    fn a_group_leads_to_just_the_owner_that_its_rule_names() {
        assert_eq!(owner("cn=pay=cf/o1", "cn=pay").unwrap(), "cf|o1|");
        assert_eq!(owner("ns-*-dev=kubernetes/*", "ns-a/b-dev").unwrap(), "kubernetes|a/b|");
        assert_eq!(owner("space-*=cf/o1/*", "space-s1").unwrap(), "cf|o1|s1");
        assert_eq!([owner("space-*=cf/o1/*", "space-"), owner("pay=cf/o1", "payments")], [None, None]);
        for rule in ["pay", "pay=cf", "=cf/o", "pay=cf/o/", "pay=sutler/a", "pay=cf/*", "*=*/o", "*-*=cf/*"] {
            assert!(rule.parse::<OwnerRule>().is_err(), "{rule}");
        }
    }
}
