//! The record of a binding.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{BindingRef, Hold, InstanceRef, Standing, Work};
use crate::table::Row;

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
    /// The rest of the request, to tell a repeat from a conflict.
    pub attributes: Value,
    pub expires_at: Option<Timestamp>,
    /// It belongs in its instance's `bindings`.
    pub listed: bool,
    /// The evaluated credentials, and what goes with them.
    pub answer: Option<Value>,
    pub work: Work,
}

impl Binding {
    pub fn reference(&self) -> BindingRef {
        self.instance.binding(&self.id)
    }

    pub fn hold(&self) -> Hold {
        Hold { id: self.id.clone(), slug: self.work.slug.clone(), owner: None }
    }

    pub fn is_expired(&self) -> bool {
        self.expires_at.is_some_and(|end| Timestamp::now() >= end)
    }

    /// When four fifths of its life are over.
    pub fn renew_before(&self) -> Option<Timestamp> {
        self.expires_at.map(|end| end - end.duration_since(self.work.created_at) / 5)
    }

    /// `binding` in expressions, but for its resources.
    pub fn scope(&self, params: Map<String, Value>) -> Value {
        json!({"id": self.id, "slug": self.work.slug, "params": params, "app": self.app, "route": self.route})
    }

    pub fn standing(&self) -> Standing {
        if self.work.is_closed() { Standing::Deleting } else { self.work.status.condition.standing }
    }
}

impl Row for Binding {
    const KIND: sutler_store::Kind = sutler_store::Kind::Binding;

    fn key(&self) -> String {
        self.reference().key()
    }

    fn work(&self) -> &Work {
        &self.work
    }

    fn work_mut(&mut self) -> &mut Work {
        &mut self.work
    }

    fn summary(&self) -> sutler_store::Summary {
        [
            ("id", self.id.as_str()),
            ("name", &self.instance.id),
            ("platform", &self.instance.platform),
            ("state", self.standing().name()),
        ]
        .map(|(column, text)| (column, text.to_owned()))
        .into()
    }
}
