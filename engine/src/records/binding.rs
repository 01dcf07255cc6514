//! The record of a binding.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sutler_store::{Kind, Summary};

use super::{
    codec::{Migration, Stored, Versioned},
    common::{Common, Managed},
    ids::{BindingRef, InstanceRef, Subject},
    instance::Dependant,
    migration::binding_to_2,
    phase::{Phase, PhaseName},
};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Binding {
    pub id: String,
    pub instance: InstanceRef,
    pub instance_slug: String,
    pub params: Map<String, Value>,
    pub app: Option<String>,
    pub route: Option<String>,
    pub predecessor: Option<String>,
    /// As the request named it. A repeat still does, when the instance and the catalog have both left that plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// The rest of the request, to tell a repeat from a conflict.
    pub attributes: Value,
    pub expires_at: Option<Timestamp>,
    /// It belongs in its instance's `bindings`.
    pub listed: bool,
    /// The evaluated credentials, and what goes with them.
    pub answer: Option<Value>,
    /// The id of the instance whose `uses` it serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// With a `user`: the secrets in `answer`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    pub common: Common,
}

impl Binding {
    pub fn reference(&self) -> BindingRef {
        self.instance.binding(&self.id)
    }

    pub fn key(&self) -> String {
        self.reference().key()
    }

    pub fn as_dependant(&self) -> Dependant {
        Dependant {
            id: self.id.clone(),
            slug: self.common.slug.clone(),
            owner: None,
            is_deleted: false,
            user: self.user.clone(),
        }
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| now >= end)
    }

    /// When four fifths of its life are over.
    pub fn renew_before(&self) -> Option<Timestamp> {
        self.expires_at.map(|end| end - end.duration_since(self.common.created_at) / 5)
    }

    /// The answer, once the bind has succeeded and until it is revoked.
    pub fn handed_out(&self) -> Option<&Value> {
        self.answer.as_ref().filter(|_| self.common.is_provisioned())
    }

    /// `binding` in expressions, but for its resources.
    pub fn scope(&self, params: Map<String, Value>) -> Value {
        json!({"id": self.id, "slug": self.common.slug, "params": params, "app": self.app, "route": self.route})
    }

    pub fn standing(&self) -> PhaseName {
        self.common.phase().standing()
    }

    /// Nobody is given its credentials any more, and its instance drops it from `bindings`.
    pub fn withdraw(&mut self) {
        (self.listed, self.answer, self.secrets) = (false, None, Vec::new());
    }
}

impl Versioned for Binding {
    const MIGRATIONS: &[Migration] = &[binding_to_2];
}

impl Stored for Binding {
    const KIND: Kind = Kind::Binding;

    fn summary(&self) -> Summary {
        [
            ("id", self.id.as_str()),
            ("name", &self.instance.id),
            ("platform", &self.instance.platform),
            ("state", self.standing().into()),
        ]
        .map(|(column, text)| (column, text.to_owned()))
        .into()
    }
}

impl Managed for Binding {
    fn key(&self) -> String {
        self.key()
    }

    fn subject(&self) -> Subject {
        Subject::Binding(self.reference())
    }

    fn common(&self) -> &Common {
        &self.common
    }

    fn common_mut(&mut self) -> &mut Common {
        &mut self.common
    }

    fn phase(&self) -> Phase {
        self.common.phase()
    }
}
