//! An XRD becomes a Service, and each of its Compositions a plan.

use serde_json::{Value, json};

use super::{
    Notes, World,
    build::Built,
    definition::{Definition, broker_label},
    input::Item,
    names::Names,
    tree::{
        Tree::{self, Missing},
        list, map,
    },
};

pub(super) struct Offer {
    pub recipe: usize,
    pub built: Built,
    pub composition: String,
    pub values: Tree,
}

fn annotation<'a>(object: Item<'a>, name: &str) -> Item<'a> {
    object.at("metadata.annotations").key(&format!("service.syn.tools/{name}"))
}

fn json_annotation(object: Item, name: &str, fits: fn(&Value) -> bool, notes: &mut Notes) -> Tree {
    let item = annotation(object, name);
    let Some(text) = item.as_text() else { return Missing };
    let value = serde_json::from_str(text).ok().filter(fits);
    if value.is_none() {
        notes.insert(item.note("this annotation is left out: it is not JSON of the right shape"));
    }
    value.into()
}

fn description(object: Item, otherwise: &str) -> Tree {
    let of_appcat = object.at("metadata.annotations").key("metadata.appcat.vshn.io/description");
    let texts = [annotation(object, "description").as_text(), of_appcat.as_text(), Some(otherwise)];
    texts.into_iter().flatten().find_map(|text| text.trim().lines().next()).unwrap_or("No description").into()
}

pub(super) fn service(
    world: &World,
    definition: &Definition,
    offers: &[Offer],
    claims: &mut Names,
    notes: &mut Notes,
) -> Tree {
    let (object, id) = (definition.object, broker_label(definition.object, "id"));
    let mut names = Names::default();
    let plan_name = |offer: &Offer| {
        let plain = if offers.len() == 1 { "default" } else { &offer.built.name };
        names.take(&[broker_label(world.recipes[offer.recipe].object, "plan").unwrap_or(plain).to_owned()])
    };
    let plan_names: Vec<_> = offers.iter().map(plan_name).collect();
    let is_updatable = broker_label(object, "updatable") == Some("true");
    let is_shared = offers.iter().all(|offer| offer.composition == offers[0].composition);
    let plan = |(offer, name): (&Offer, &String)| {
        let source = world.recipes[offer.recipe].object;
        let other_sla = [("-standard", "-premium"), ("-premium", "-standard")]
            .map(|(from, to)| name.contains(from).then(|| name.replacen(from, to, 1)));
        let updates = other_sla.into_iter().flatten().filter(|other| is_updatable && plan_names.contains(other));
        map([
            ("name", name.as_str().into()),
            ("id", id.map(|_| source.name()).into()),
            ("description", description(source, &format!("Built as {}", source.name()))),
            ("composition", (!is_shared).then_some(offer.composition.as_str()).into()),
            ("values", offer.values.clone()),
            ("updatesTo", list(updates.map(|name| name.as_str().into()))),
            ("free", id.map(|_| false).into()),
            ("metadata", json_annotation(source, "metadata", Value::is_object, notes)),
        ])
    };
    let plans = list(offers.iter().zip(&plan_names).map(plan));
    if id.is_some() {
        let labels = object.at("metadata.labels");
        notes.insert(labels.note("the broker's own code shaped the credentials and tied children to parents; here a binding gets the connection details as they are"));
        if is_updatable && offers.len() > 1 {
            notes.insert(labels.note("the broker's settings allowed changes of size; list them under `updatesTo`"));
        }
    }
    let claim = definition.claim_kind().map(|kind| {
        let is_taken = claims.take(&[kind.to_owned()]) != kind;
        let plural = object.text("spec.claimNames.plural").or(object.text("spec.names.plural"));
        let is_usual = plural == Some(&format!("{}s", kind.to_lowercase()));
        let group = is_taken.then(|| format!("sutler.{}", definition.group));
        map([
            ("kind", kind.into()),
            ("plural", plural.filter(|_| !is_usual).into()),
            ("group", group.as_deref().into()),
        ])
    });
    map([
        ("id", id.into()),
        (
            "description",
            description(object, definition.description.unwrap_or(definition.claim_kind().unwrap_or(definition.kind))),
        ),
        ("composition", offers.first().filter(|_| is_shared).map(|offer| offer.composition.as_str()).into()),
        ("bindable", (broker_label(object, "bindable") == Some("false")).then_some(false).into()),
        (
            "tags",
            json_annotation(
                object,
                "tags",
                |tags| tags.as_array().is_some_and(|tags| tags.iter().all(Value::is_string)),
                notes,
            ),
        ),
        ("metadata", json_annotation(object, "metadata", Value::is_object, notes)),
        ("claim", claim.into()),
        ("parameters", parameters(definition, offers)),
        ("plans", plans),
    ])
}

fn parameters(definition: &Definition, offers: &[Offer]) -> Tree {
    let mut schema = definition.schema.clone();
    let limits: Vec<_> = offers.iter().flat_map(|offer| &offer.built.limits).collect();
    for (path, _) in &limits {
        let mut values: Vec<_> = limits.iter().filter(|(other, _)| other == path).map(|(_, value)| value).collect();
        values.sort_by_key(|value| value.to_string());
        values.dedup();
        let mut place = Vec::new();
        for key in path {
            let here = schema.get(&super::path::keys(&place));
            if here.at("items") != Missing {
                place.push("items");
                continue;
            }
            // Declaring one property must not refuse the others.
            if here.at("properties") == Missing && here.at("additionalProperties") == Missing {
                schema.set([&place[..], &["additionalProperties"]].concat(), true.into());
            }
            place.extend(["properties", key]);
        }
        schema.set([&place[..], &["enum"]].concat(), json!(values).into());
    }
    Some(schema).filter(|schema| !schema.entries().is_empty()).into()
}
