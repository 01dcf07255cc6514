//! Who is asking, and what they may do.

use sutler_catalog::Service;

use super::ids::Owner;
use crate::support::{Error, Result};

/// The platform of instances ordered through the REST API, the CLI or the portal. Its organizations are teams.
pub const NATIVE_PLATFORM: &str = "sutler";
const OPERATORS_TEAM: &str = "default";

#[derive(Clone, Debug)]
pub struct Caller {
    /// The login or user name, for the audit trail.
    pub name: String,
    pub role: Role,
    /// Ids or names of the services that it may order. Absent means all.
    pub services: Option<Vec<String>>,
    /// Owners on other platforms whose instances it may read, back up, restore and run actions on. An empty `space`
    /// stands for all of the organization's.
    pub platform_owners: Vec<Owner>,
    /// The end user, as a platform reports it.
    pub on_behalf_of: Option<String>,
    pub request_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// Has all instances of the named platform, and knows of no others.
    Platform(String),
    /// Has the native instances of these teams.
    Member(Vec<String>),
    /// Sees everything, has all native instances, and runs the fleet.
    Operator,
    /// May only ask for guarded previews.
    Previewer,
}

impl Caller {
    pub fn new(name: impl Into<String>, role: Role) -> Self {
        Self {
            name: name.into(),
            role,
            services: None,
            platform_owners: Vec::new(),
            on_behalf_of: None,
            request_id: None,
        }
    }

    /// For what nobody has asked for.
    pub(crate) fn sutler() -> Self {
        Self::new("sutler", Role::Operator)
    }

    /// For the audit trail. It has no rights.
    pub(crate) fn named(name: &str) -> Self {
        Self::new(name, Role::Member(Vec::new()))
    }

    pub fn is_offered(&self, service: &Service) -> bool {
        self.services.as_ref().is_none_or(|offered| offered.contains(&service.id) || offered.contains(&service.name))
    }

    /// Whether it may read what `owner` has, back it up, restore it and run its actions.
    pub fn sees(&self, owner: &Owner) -> bool {
        let covers = |it: &Owner| {
            (&it.platform, &it.organization) == (&owner.platform, &owner.organization)
                && (it.space.is_empty() || it.space == owner.space)
        };
        self.manages(owner) || self.platform_owners.iter().any(covers)
    }

    /// Whether it may preview, abort, retry and upgrade what `owner` has.
    pub fn manages(&self, owner: &Owner) -> bool {
        self.role == Role::Operator || self.owns(owner)
    }

    /// Whether it may change, bind and delete what `owner` has, and read its credentials.
    pub fn owns(&self, owner: &Owner) -> bool {
        match &self.role {
            Role::Platform(platform) => owner.platform == *platform,
            Role::Member(teams) => owner.platform == NATIVE_PLATFORM && teams.contains(&owner.organization),
            Role::Operator => owner.platform == NATIVE_PLATFORM,
            Role::Previewer => false,
        }
    }

    /// The owner of a native order. The team may be left out by the operator, and by a member of only one.
    pub fn team(&self, team: Option<String>) -> Result<Owner> {
        let organization = match (team, &self.role) {
            (Some(team), _) if team.is_empty() => return Err(Error::Invalid("the team's name is empty".into())),
            (Some(team), _) => team,
            (None, Role::Member(teams)) => match teams.as_slice() {
                [only] => only.clone(),
                [] => return Err(Error::Forbidden(format!("{} is in no team", self.name))),
                _ => return Err(Error::Invalid(format!("name one of your teams: {}", teams.join(", ")))),
            },
            (None, _) => OPERATORS_TEAM.to_owned(),
        };
        Ok(Owner { platform: NATIVE_PLATFORM.to_owned(), organization, space: String::new() })
    }

    /// Its name, with that of the user whom it acts for.
    pub(crate) fn title(&self) -> String {
        match &self.on_behalf_of {
            Some(user) => format!("{} for {user}", self.name),
            None => self.name.clone(),
        }
    }

    pub fn must_own(&self, owner: &Owner) -> Result<()> {
        match (self.owns(owner), self.sees(owner)) {
            (true, _) => Ok(()),
            (false, true) => Err(Error::Forbidden(format!(
                "this belongs to the platform '{}', so it must be done there",
                owner.platform
            ))),
            (false, false) => Err(Error::Forbidden(format!("{} may not act for '{}'", self.name, owner.organization))),
        }
    }

    pub fn must_be_operator(&self, action: &str) -> Result<()> {
        if self.role == Role::Operator {
            Ok(())
        } else {
            Err(Error::Forbidden(format!("only the operator may {action}")))
        }
    }
}
