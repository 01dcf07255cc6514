//! The catalog and its instances as Backstage entities.

use actix_web::{body::BoxBody, web};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sutler_catalog::Service;
use sutler_compositions::digest;
use sutler_engine::{Error, InstanceView};

use super::endpoint::{Answer, Call, Nothing, Reply};
use crate::portal::{links, title};

const LONGEST_NAME: usize = 63;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// The Backstage group that owns the services. `platform` unless given.
    owner: Option<String>,
}

/// One YAML document. A service is a `Component`, and an instance a `Resource`.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Entity {
    api_version: &'static str,
    kind: &'static str,
    metadata: Value,
    spec: Value,
}

pub struct Entities(String);

impl Reply for Entities {
    const MEDIA_TYPE: &'static str = "application/yaml";
    type Item = Entity;
    fn body(self) -> BoxBody {
        BoxBody::new(self.0)
    }
}

pub async fn entities(call: Call, query: Query, _: Nothing) -> Answer<Entities> {
    let origin = links::origin(&call.app, &call.request);
    let (engine, caller) = (call.app.engine.clone(), call.caller);
    let written = web::block(move || {
        let (catalog, mut instances) = (engine.catalog(), engine.queries.instances(&caller));
        instances.retain(|it| !it.owner.is_internal());
        let owner = query.owner.as_deref().unwrap_or("platform");
        let services = catalog.services.iter().filter(|service| caller.is_offered(service));
        let slugs: std::collections::HashMap<_, _> =
            instances.iter().map(|it| ((&it.owner, &it.id), &it.slug)).collect();
        let of_instances = instances.iter().map(|it| {
            let parent = it.parent.as_ref().and_then(|id| slugs.get(&(&it.owner, id)));
            let service = catalog.service(&it.service_id).map(|service| format!("component:{}", component(service)));
            resource(it, service.into_iter().chain(parent.map(|slug| format!("resource:{slug}"))).collect(), &origin)
        });
        let entities: Vec<_> = services.map(|service| offering(service, owner, &origin)).chain(of_instances).collect();
        serde_saphyr::to_string_multiple(&entities).map_err(|error| error.to_string())
    });
    Ok(Entities(written.await.map_err(|error| error.to_string()).flatten().map_err(Error::internal)?))
}

/// Backstage takes letters and digits, joined by single `-`, `_` or `.`. Other text gets a digest, to stay distinct.
fn name(text: &str) -> String {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if text.len() <= LONGEST_NAME && text.split(['-', '_', '.']).all(is_word) {
        return text.to_owned();
    }
    let words: Vec<_> = text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| is_word(word)).collect();
    let start: String = words.join("-").chars().take(LONGEST_NAME - 9).collect();
    format!("{}-{}", start.trim_end_matches('-'), &digest::of_json(&text.into())[..8])
        .trim_start_matches('-')
        .to_owned()
}

fn component(service: &Service) -> String {
    name(&format!("sutler-{}", service.name))
}

fn entity(kind: &'static str, metadata: Value, spec: Value) -> Entity {
    Entity { api_version: "backstage.io/v1alpha1", kind, metadata, spec }
}

fn offering(service: &Service, owner: &str, origin: &str) -> Entity {
    let tags = service.tags.iter().map(|tag| name(&tag.to_lowercase().replace(['_', '.'], "-")));
    let plans: Vec<_> = service.plans.iter().map(|plan| plan.name.as_str()).collect();
    let metadata = json!({
        "name": component(service),
        "title": title(&service.metadata, &service.name),
        "description": service.description,
        "tags": tags.collect::<Value>(),
        "annotations": {"sutler.dev/service-id": service.id, "sutler.dev/plans": plans.join(",")},
        "links": [{"url": format!("{origin}{}", links::service(&service.name)), "title": "Order in Sutler"}],
    });
    let owner = format!("group:{}", name(owner));
    entity("Component", metadata, json!({"type": "managed-service", "lifecycle": "production", "owner": owner}))
}

fn resource(instance: &InstanceView, depends_on: Value, origin: &str) -> Entity {
    let metadata = json!({
        "name": instance.slug,
        "title": instance.name,
        "description": format!("{}, plan {}", instance.service, instance.plan),
        "annotations": {
            "sutler.dev/platform": instance.owner.platform,
            "sutler.dev/instance-id": instance.id,
            "sutler.dev/state": instance.standing.name(),
        },
        "links": [{"url": format!("{origin}{}", links::to(instance)), "title": "Open in Sutler"}],
    });
    let owner = format!("group:{}", name(&instance.owner.organization));
    entity("Resource", metadata, json!({"type": instance.service, "owner": owner, "dependsOn": depends_on}))
}

#[test]
fn any_text_becomes_a_distinct_name_that_backstage_takes() {
    assert_eq!(name("team_a.b-1"), "team_a.b-1");
    let names = ["", "/", "a b", "a/b", "a--b", "-a", "ü", &"a-".repeat(40), &"a".repeat(64)].map(name);
    for (at, made) in names.iter().enumerate() {
        assert!(name(made) == *made && !names[..at].contains(made), "{made}");
    }
}
