//! The made-up instance and binding that are used offline.

use serde_json::{Value, json};
use sutler_compositions::walk::Inputs;

use crate::{PARENT_REFERENCE, Revision};

pub const OTHER_ID: &str = "00000000-0000-4000-8000-000000000003";

/// Which of them. They differ in their ids, names and slugs.
#[derive(Clone, Copy, PartialEq)]
pub enum Example {
    First,
    SecondOrder,
    SecondBinding,
}

impl Example {
    pub fn slug(self) -> &'static str {
        if self == Self::SecondOrder { "anotherinstance111" } else { "exampleinstance000" }
    }

    pub fn binding_slug(self) -> &'static str {
        if self == Self::First { "examplebinding0000" } else { "anotherbinding1111" }
    }

    pub(crate) fn inputs(self, revision: &Revision, params: Value) -> Inputs {
        let (number, name) = if self == Self::SecondOrder { (1, "another") } else { (0, "example") };
        let mut inputs = Inputs {
            instance: json!({
                "id": format!("{number}0000000-0000-4000-8000-0000000000{number}1"),
                "name": name,
                "service": revision.service,
                "plan": revision.plan,
                "slug": self.slug(),
                "owner": {"platform": "example", "organization": "example-organization", "space": "example-space"},
                "context": {},
                "deleted": false,
            }),
            secrets: json!({}),
            bindings: json!([]),
            predicted: vec!["secrets", "instance"],
            ..Inputs::default()
        };
        if revision.parent.is_some() {
            inputs.parent = json!({"id": params[PARENT_REFERENCE], "outputs": {}});
            inputs.predicted.push("parent");
        }
        for (name, used) in &revision.uses {
            let is_given = !used.optional || params[name].is_string();
            inputs.instance["uses"][name] = json!(is_given.then(|| json!({"id": OTHER_ID})));
        }
        Inputs { params, ..inputs }
    }

    pub(crate) fn binding(self, params: Value) -> Value {
        let number = u8::from(self != Self::First);
        json!({
            "id": format!("{number}0000000-0000-4000-8000-0000000000{number}2"),
            "slug": self.binding_slug(),
            "params": params,
            "app": format!("{number}0000000-0000-4000-8000-0000000000{number}4"),
            "route": "app.example.com",
        })
    }
}
