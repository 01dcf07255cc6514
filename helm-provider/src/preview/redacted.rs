//! Rendering a chart before and after a change, with placeholders for all secrets. A chart can reshape a secret beyond
//! recognition, so only text from these renders is ever shown.

use serde_json::Value;
use sutler_compositions::{
    provider::{Comparison, InnerChange, Result},
    secrets::{ANOTHER, MASK, Placeholders},
};
use sutler_kube_provider::{Loss, Ref, fields::differences, masking};

use crate::{
    charts::{Chart, Fetch},
    crds::CrdChange,
    hooks::Hook,
    random::by_ref,
    records::{Content, History, Record},
    release::{Release, named_once},
    render::Input,
    spec::Spec,
    view::{Lookups, View},
};

pub enum Redacted {
    Rendered(Renders),
    /// Why the chart does not render without the real values.
    Unknown(&'static str),
}

#[derive(Default)]
pub struct Renders {
    pub before: Vec<Value>,
    pub after: Vec<Value>,
    /// Those after the change.
    pub hooks: Vec<Hook>,
    pub placeholders: Vec<String>,
    pub losses: Vec<Loss>,
}

impl Release<'_> {
    pub(super) async fn render_redacted(
        &self,
        history: &History,
        chart: &Chart,
        comparison: Comparison<'_>,
        crds: &[CrdChange],
    ) -> Result<Redacted> {
        let placeholders = Placeholders::default();
        let cover = |values: Value| comparison.secrets.replace(&values, &|secret| placeholders.of(secret));
        let own = self.all_in_effect(history).await?;
        let crds: Vec<Value> = crds.iter().map(|change| change.object.clone()).collect();
        let base = history.base().map(Record::revision);
        let old_view = View::new(self, Lookups::Redacted, base.filter(|base| *base > 1), &own, &crds);
        let mut old = Content::default();
        if let Some(before) = comparison.before.filter(|_| !history.0.is_empty()) {
            let spec = Spec::parse(before.spec)?;
            let Some(chart) = &self.provider.charts.find(&spec, before.host, Fetch::Never).await? else {
                return Ok(Redacted::Unknown("the earlier chart is no longer there to compare with"));
            };
            let values = &cover(spec.values.unwrap_or_default().into());
            old = match self.render(Input { chart, host: before.host, values }, &old_view).await {
                Err(error) if error.permanent => {
                    return Ok(Redacted::Unknown("the chart needs real secrets or lookups, which a live preview has"));
                }
                content => content?,
            };
        }
        let view = View::new(self, Lookups::Redacted, base.map(|_| history.next_revision()), &own, &crds);
        let input = Input { chart, host: self.host, values: &cover(self.values()) };
        let stored = self.objects_and_hooks(&old).await?;
        let old_values = &cover(comparison.before.map_or(Value::Null, |before| before.spec["values"].clone()));
        let (mut new, losses) = match self.render_keeping(input, &view, &stored, old_values).await {
            Err(error) if error.permanent && !view.withheld().is_subset(&old_view.withheld()) => {
                return Ok(Redacted::Unknown("the chart looks up objects that only a live preview reads"));
            }
            content => content?,
        };
        new.version = history.next_revision();
        Ok(Redacted::Rendered(Renders {
            before: self.objects(&old).await?,
            after: self.objects(&new).await?,
            hooks: self.hooks(&new).await?,
            placeholders: placeholders.all(),
            losses,
        }))
    }
}

/// `real` in the texts of `safe`. A number that differs is as secret as a text.
fn in_safe_texts(real: &Value, safe: &Value) -> Value {
    match real {
        Value::Object(map) => map.iter().map(|(key, it)| (key.clone(), in_safe_texts(it, &safe[key]))).collect(),
        Value::Array(list) => list.iter().enumerate().map(|(index, it)| in_safe_texts(it, &safe[index])).collect(),
        Value::String(_) if safe.is_string() => safe.clone(),
        Value::String(_) | Value::Number(_) if real != safe => MASK.into(),
        _ => real.clone(),
    }
}

/// Where the real sides agree, so do the shown ones.
fn align(shown: &mut Value, shown_before: &Value, real: &Value, real_before: &Value) {
    match shown {
        _ if real == real_before && !shown_before.is_null() => *shown = shown_before.clone(),
        Value::Object(map) => {
            map.iter_mut().for_each(|(key, it)| align(it, &shown_before[key], &real[key], &real_before[key]));
        }
        Value::Array(list) => {
            let items = list.iter_mut().enumerate();
            items.for_each(|(index, it)| align(it, &shown_before[index], &real[index], &real_before[index]));
        }
        _ if shown == shown_before && real != real_before => *shown = ANOTHER.into(),
        _ => {}
    }
}

impl Renders {
    /// The real objects, changed as the two renders differ.
    pub fn applied_to(&self, real: &[Value]) -> Vec<Value> {
        let real = named_once(real.to_vec());
        let (stored, before, after) = (by_ref(&real), by_ref(&self.before), by_ref(&self.after));
        let changed = |new: &Value| match (before.get(&Ref::of(new)), stored.get(&Ref::of(new))) {
            (Some(old), Some(real)) => {
                let mut patched = (*real).clone();
                Some(
                    json_patch::patch(&mut patched, &json_patch::diff(old, new))
                        .map_or_else(|_| new.clone(), |()| patched),
                )
            }
            // The real chart does without it.
            (Some(old), None) if differences(old, new).is_empty() => None,
            _ => Some(new.clone()),
        };
        let is_unseen = |real: &&Value| !before.contains_key(&Ref::of(real)) && !after.contains_key(&Ref::of(real));
        self.after.iter().filter_map(changed).chain(real.iter().filter(is_unseen).cloned()).collect()
    }

    /// Takes all that may come from a secret out of a real change. It still shows which fields change.
    pub fn redact(&self, at: &Ref, change: &mut InnerChange) {
        let side = |objects: &[Value]| objects.iter().find(|it| Ref::of(it) == *at).cloned().unwrap_or_default();
        let (mut safe_before, mut safe_after) = (side(&self.before), side(&self.after));
        masking::mask_pair(at, &mut safe_before, &mut safe_after);
        let (before, mut after) =
            (in_safe_texts(&change.before, &safe_before), in_safe_texts(&change.after, &safe_after));
        align(&mut after, &before, &change.after, &change.before);
        (change.before, change.after) = (before, after);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sutler_compositions::provider::Action;

    use super::*;

    #[test]
    fn a_real_change_is_shown_in_the_texts_of_the_redacted_renders() {
        let map =
            |data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data});
        let renders = Renders {
            before: vec![map(json!({"url": "a?pw=X", "hash": "x", "random": "1", "pin": 1}))],
            after: vec![map(json!({"url": "b?pw=X", "hash": "x", "random": "2", "pin": 1}))],
            ..Renders::default()
        };
        let before = map(json!({"url": "a?pw=real", "hash": "old", "random": "kept", "pin": 1234}));
        let after = map(json!({"url": "b?pw=real", "hash": "new", "random": "kept", "pin": 1234, "found": "real"}));
        let mut change = super::super::change(String::new(), Action::Update, before, after);
        renders.redact(&Ref::of(&change.after), &mut change);
        assert_eq!(change.before["data"], json!({"url": "a?pw=X", "hash": "x", "random": "1", "pin": MASK}));
        let after = json!({"url": "b?pw=X", "hash": ANOTHER, "random": "1", "pin": MASK, "found": MASK});
        assert_eq!(change.after["data"], after);
    }
}
