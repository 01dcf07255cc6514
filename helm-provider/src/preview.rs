//! What an upgrade would do inside a release.

use serde_json::{Value, json};
use sutler_compositions::{
    host::Host,
    later::stand_in,
    provider::{Action, Depth, InnerChange, Request, Result},
};
use sutler_kube_provider::{
    Ref, Strategy,
    fields::{self, differences},
    masking,
};

use crate::{
    charts::Chart,
    manifest,
    provider::Releases,
    random::{self, by_ref, substitute},
    records::History,
    release::{Mode, Release, tracked},
    spec::Source,
};

/// Shorter texts are too likely to occur by chance to be replaced wherever they do.
const SHORTEST_SECRET: usize = 4;

fn known_later(why: &str) -> Vec<InnerChange> {
    let after = json!({"objects": stand_in(why)});
    vec![InnerChange {
        name: "chart".into(),
        action: Action::Update,
        before: json!({}),
        after,
        changed_secrets: Vec::new(),
        destructive: false,
    }]
}

pub async fn preview(
    provider: &Releases,
    request: &Request,
    before: Option<&Value>,
    depth: Depth,
    host: &dyn Host,
) -> Result<Vec<InnerChange>> {
    let changes = look_inside(provider, request, before, depth, host).await;
    match changes {
        // The chart may have stumbled over the text that stands for the value.
        Err(error) if error.permanent && !request.later.is_empty() => {
            Ok(known_later("they depend on values that are not there yet"))
        }
        changes => changes,
    }
}

async fn look_inside(
    provider: &Releases,
    request: &Request,
    before: Option<&Value>,
    depth: Depth,
    host: &dyn Host,
) -> Result<Vec<InnerChange>> {
    let release = Release::open(provider, request, host).await?;
    let Some(chart) = release.chart_to_preview(before, depth).await? else {
        return Ok(known_later("the chart needs a login, which only a live preview has"));
    };
    let memo = &release.memo;
    let same_inputs = memo.chart == chart.digest && memo.labels == release.labels_digest() && !memo.tracking.is_empty();
    if same_inputs && before.is_some_and(|before| before["values"] == request.spec["values"]) {
        return Ok(Vec::new());
    }
    release.changes(&chart, before, depth).await
}

/// Each text that differs between the real values and those with placeholders, as a pair in that order.
fn placeholders(real: &Value, guarded: &Value) -> Vec<(String, String)> {
    let pair = |pointer: &String| {
        Some((real.pointer(pointer)?.as_str()?.to_owned(), guarded.pointer(pointer)?.as_str()?.to_owned()))
    };
    let mut pairs: Vec<_> = differences(real, guarded).iter().filter_map(pair).collect();
    pairs.retain(|(real, guarded)| real.len().min(guarded.len()) >= SHORTEST_SECRET);
    pairs.sort_by(|a, b| b.0.len().cmp(&a.0.len()).then_with(|| a.cmp(b)));
    pairs.dedup();
    pairs
}

impl Release<'_> {
    async fn chart_to_preview(&self, before: Option<&Value>, depth: Depth) -> Result<Option<Chart>> {
        let charts = &self.provider.charts;
        let is_remote = !matches!(self.spec.source()?, Source::Folder(_));
        let lacks_login = depth == Depth::Guarded && is_remote && self.spec.login.is_some();
        if lacks_login && charts.digest(&self.spec, self.host).await?.is_none() {
            let is_same =
                |before: &&Value| ["chart", "repo", "version"].iter().all(|key| before[key] == self.request.spec[key]);
            return Ok(before.filter(is_same).and_then(|_| charts.cached(&self.memo.chart)));
        }
        charts.get(&self.spec, self.host, &self.provider.helm, false).await.map(Some)
    }

    async fn changes(&self, chart: &Chart, before: Option<&Value>, depth: Depth) -> Result<Vec<InnerChange>> {
        let history = self.history().await?;
        let stored = self.objects_of(history.in_effect().collect()).await?;
        // What may be shown of the stored objects.
        let mut shown = stored.clone();
        let mode = if depth == Depth::Guarded { Mode::Offline } else { Mode::ServerDryRun };
        let mut hooks = self.dry_run(mode, &history, chart, &self.values()).await?;
        let mut objects = tracked(hooks.clone());
        hooks.retain(|object| manifest::hook_events(object).is_some());
        match depth {
            Depth::Guarded => objects = self.settle_guarded(objects, &history, chart, before, &mut shown).await?,
            Depth::Live if random::may_matter(&objects, &stored) => {
                let again = self.dry_run(Mode::ServerDryRun, &history, chart, &self.values()).await?;
                random::keep_stored(&mut objects, tracked(again), &stored);
            }
            Depth::Live => {}
        }
        let (real, shown) = (by_ref(&stored), by_ref(&shown));
        let sides = |at: &Ref| real.get(at).copied().zip(shown.get(at).copied());
        let without_placeholders = |mut object: Value| {
            if let Some((real, shown)) = sides(&Ref::of(&object)) {
                fields::restore_unchanged(&mut object, shown, real);
            }
            object
        };
        let rendered: Vec<Value> = objects.into_iter().map(without_placeholders).chain(hooks).collect();
        let review = self.review(&rendered, &stored, &history, true).await?;

        let mut changes = Vec::new();
        let mut note = |at: &Ref, action, mut before: Value, mut after: Value| {
            let changed_secrets = masking::mask_pair(at, &mut before, &mut after);
            let name = at.to_string();
            changes.push(InnerChange { name, action, before, after, changed_secrets, destructive: false });
        };
        for step in &review.steps {
            let (mut before, mut after) = (Value::Null, step.object.clone());
            if let Some((real, shown)) = sides(&step.at) {
                fields::restore_unchanged(&mut after, real, shown);
                before = shown.clone();
                self.client.keep_ignored(&mut before, &after);
            }
            match &step.strategy {
                Strategy::Replace(fields) => {
                    after["(immutable fields that change)"] = fields.as_str().into();
                    note(&step.at, Action::Replace, before, after);
                }
                Strategy::Create if before.is_null() => note(&step.at, Action::Create, before, after),
                _ if before != after => note(&step.at, Action::Update, before, after),
                _ => {}
            }
        }
        for at in &review.removed {
            note(at, Action::Delete, shown.get(at).map_or(Value::Null, |object| (*object).clone()), Value::Null);
        }
        review.losses.iter().for_each(|loss| loss.show_in(&mut changes));
        Ok(changes)
    }

    /// Renders again with other placeholders. What then differs, other than by the placeholders themselves, is
    /// random or is computed from a secret, and is taken to stay as it is. Puts placeholders in `stored` too.
    async fn settle_guarded(
        &self,
        mut objects: Vec<Value>,
        history: &History,
        chart: &Chart,
        before: Option<&Value>,
        stored: &mut [Value],
    ) -> Result<Vec<Value>> {
        let Some(base) = history.base() else { return Ok(objects) };
        let (real, guarded) = (&base.release()?["config"], before.map_or(&Value::Null, |before| &before["values"]));
        let pairs = placeholders(real, guarded);
        stored.iter_mut().for_each(|object| substitute(object, &pairs));
        let stored = by_ref(stored);
        if objects.iter().all(|object| stored.get(&Ref::of(object)).is_none_or(|old| *old == object)) {
            return Ok(objects);
        }

        let mut varied: Vec<_> =
            pairs.into_iter().map(|(_, placeholder)| (placeholder.clone(), placeholder + "x")).collect();
        varied.dedup();
        let mut wrapped = json!({"values": self.values()});
        substitute(&mut wrapped, &varied);
        // Secrets that are numbers, or too short to be searched for, are varied where they stand.
        for pointer in differences(real, guarded) {
            match wrapped["values"].pointer_mut(&pointer).filter(|value| Some(&**value) == guarded.pointer(&pointer)) {
                Some(Value::String(text)) => text.push('x'),
                Some(Value::Number(number)) => *number = number.as_i64().unwrap_or(0).saturating_add(1).into(),
                _ => {}
            }
        }
        let again = tracked(self.dry_run(Mode::Offline, history, chart, &wrapped["values"]).await?);
        let again = by_ref(&again);
        let mut checksums = Vec::new();
        for (index, object) in objects.iter_mut().enumerate() {
            let (Some(other), Some(old)) = (again.get(&Ref::of(object)), stored.get(&Ref::of(object))) else {
                continue;
            };
            let mut expected = object.clone();
            substitute(&mut expected, &varied);
            for pointer in differences(&expected, other) {
                if let (Some(value), Some(old)) = (object.pointer_mut(&pointer), old.pointer(&pointer)) {
                    *value = old.clone();
                    checksums.extend(random::is_annotation(&pointer).then_some((index, pointer)));
                }
            }
        }
        if random::settings_changed(&objects, &stored) {
            for (index, pointer) in checksums {
                let later = stand_in("it is computed from a secret");
                objects[index].pointer_mut(&pointer).into_iter().for_each(|value| *value = later.as_str().into());
            }
        }
        Ok(objects)
    }
}
