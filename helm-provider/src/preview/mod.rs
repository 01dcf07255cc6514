//! What a change would do inside a release.

mod redacted;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use sutler_compositions::{
    diff::Masking,
    host::Host,
    later::stand_in,
    provider::{Action, Comparison, Depth, Error, Forecast, InnerChange, Request, Result},
    secrets::Placeholders,
};
use sutler_kube_provider::{Intent, Ref, Strategy, fields::map_at, masking};

use self::redacted::{Redacted, Renders};
use crate::{
    charts::{Chart, Fetch},
    crds::CrdChange,
    hooks::Occasion,
    provider::Releases,
    random::by_ref,
    readable::readable,
    records::History,
    release::Release,
    review::Review,
    spec::Spec,
};

fn change(name: String, action: Action, before: Value, after: Value) -> InnerChange {
    InnerChange { name, action, before, after, changed_secrets: Vec::new(), destructive: false }
}

fn known_later(why: &str) -> Forecast {
    vec![change("chart".into(), Action::Update, json!({}), json!({"objects": stand_in(why)}))].into()
}

pub async fn preview(
    provider: &Releases,
    request: &Request,
    comparison: Comparison<'_>,
    host: &dyn Host,
) -> Result<Forecast> {
    let forecast = async { Release::open(provider, request, host).await?.preview(comparison).await };
    match forecast.await {
        // The chart may have stumbled over the text that stands for the value.
        Err(error) if error.permanent && !request.later.is_empty() => {
            Ok(known_later("they depend on values that are not there yet"))
        }
        forecast => forecast,
    }
}

impl Release<'_> {
    async fn preview(mut self, comparison: Comparison<'_>) -> Result<Forecast> {
        self.is_preview = true;
        let Some(chart) = self.chart_to_preview(comparison).await? else {
            return Ok(known_later("the chart needs a login, which only a live preview has"));
        };
        let memo = &self.memo;
        let same_inputs =
            memo.chart == chart.digest && memo.labels == self.labels_digest() && !memo.tracking.is_empty();
        if same_inputs && comparison.before.is_some_and(|before| before.spec["values"] == self.request.spec["values"]) {
            return Ok(Forecast::default());
        }
        let history = self.history().await?;
        match comparison.depth {
            Depth::Live => match self.preview_live(&history, &chart, comparison).await {
                Err(error) => Err(self.scrub_error(error).await),
                forecast => forecast,
            },
            // Its errors hold no real value, and masking would confirm a guess.
            Depth::Guarded => self.preview_guarded(&history, &chart, comparison).await,
        }
    }

    async fn chart_to_preview(&self, comparison: Comparison<'_>) -> Result<Option<Chart>> {
        let (charts, spec) = (&self.provider.charts, &self.request.spec);
        if comparison.depth == Depth::Live || self.spec.login.is_none() {
            return charts.find(&self.spec, self.host, Fetch::Unpinned).await;
        }
        let is_same = |old: &Value| ["chart", "repo", "version"].iter().all(|key| old[key] == spec[key]);
        let folder = |host: &dyn Host| host.folder_digest(&self.spec.chart);
        let before =
            comparison.before.filter(|before| is_same(before.spec) && folder(before.host) == folder(self.host));
        match (charts.find(&self.spec, self.host, Fetch::Never).await?, before) {
            (None, Some(before)) => charts.find(&Spec::parse(before.spec)?, before.host, Fetch::Never).await,
            (chart, _) => Ok(chart),
        }
    }

    async fn preview_live(&mut self, history: &History, chart: &Chart, comparison: Comparison<'_>) -> Result<Forecast> {
        let proposal = self.propose(history, chart, false).await?;
        let (review, crds) = (&proposal.review, &proposal.crds);
        let mut changes = self.changes(review, &review.previous, &review.objects);
        let mut objects = foreseen(review);
        // A key that goes is not one that is known later.
        for mut other in changed_secrets(&changes) {
            if let Some(own) = objects
                .iter()
                .position(|it| Ref::of(it).is("Secret") && it["metadata"]["name"] == other["metadata"]["name"])
            {
                json_patch::merge(&mut other, &objects.remove(own));
            }
            objects.push(other);
        }
        let mut secrets: Vec<_> = objects.iter().flat_map(masking::secrets_in).collect();
        if self.request.permits.adopt {
            // The operator has to see what would change in a release that Sutler has no spec of.
        } else if self.request.operating {
            let key = (self.digest(&chart.digest), history.next_revision());
            self.provider.checked.put(self.request, key, &proposal)?;
        } else if !changes.is_empty() {
            let renders = match self.render_redacted(history, chart, comparison, crds).await {
                Ok(Redacted::Rendered(renders)) => renders,
                Err(error) if !error.permanent => return Err(error),
                _ => Renders::default(),
            };
            changes.iter_mut().for_each(|(at, change)| renders.redact(at, change));
            secrets.extend(renders.placeholders);
        }
        Ok(Forecast {
            changes: finish(changes, crds, review),
            masking: Masking::Words,
            needs_restart: needs_restart(&review.previous, &review.objects),
            readable: Some(readable(&self.name, objects)),
            secrets,
        })
    }

    /// Shows how two renders with placeholders differ, and tries that difference on the real objects.
    async fn preview_guarded(
        &mut self,
        history: &History,
        chart: &Chart,
        comparison: Comparison<'_>,
    ) -> Result<Forecast> {
        let values = self.values();
        let crds = self.crd_changes(crate::render::Input { chart, host: self.host, values: &values }).await?;
        let renders = match self.render_redacted(history, chart, comparison, &crds).await? {
            Redacted::Rendered(renders) => renders,
            Redacted::Unknown(why) => return Ok(known_later(why)),
        };
        let applied = self.objects_in(history.in_effect()).await?;
        let mut review = match self.review(renders.applied_to(&applied), applied.clone(), false, Intent::Change).await {
            // The API server's words may quote a real value.
            Err(error) if error.permanent => {
                self.review(renders.after.clone(), applied, false, Intent::Change).await?;
                return Err(Error::permanent("the cluster would refuse it; a live preview says why"));
            }
            review => review?,
        };
        let occasion = if history.base().is_some() { Occasion::Upgrade } else { Occasion::Install };
        review.losses.extend(renders.losses.iter().cloned());
        self.review_hooks(&renders.hooks, history, occasion, &mut review).await?;
        self.refuse_unknown_kinds(&review, &crds, &renders.hooks).await?;

        let changes = self.changes(&review, &renders.before, &renders.after);
        let readable = readable(&self.name, changed_secrets(&changes));
        Ok(Forecast {
            needs_restart: needs_restart(&renders.before, &renders.after),
            changes: finish(changes, &crds, &review),
            masking: Masking::Words,
            readable: Some(readable),
            secrets: renders.placeholders,
        })
    }

    /// What the review has found, with these objects as the two sides.
    fn changes(&self, review: &Review, before: &[Value], after: &[Value]) -> Vec<(Ref, InnerChange)> {
        let (before, after) = (by_ref(before), by_ref(after));
        let written = review.steps.iter().map(|step| (&step.at, Some(&step.strategy)));
        let mut changes = Vec::new();
        for (at, strategy) in written.chain(review.removed.iter().map(|at| (at, None))) {
            let [mut old, mut new] = [&before, &after].map(|side| side.get(at).map_or(Value::Null, |it| (*it).clone()));
            if !new.is_null() {
                self.client.keep_ignored(&mut old, &new);
            }
            let action = match strategy {
                None => Action::Delete,
                Some(Strategy::Replace(_)) => Action::Replace,
                Some(Strategy::Create) if old.is_null() && !new.is_null() => Action::Create,
                Some(_) if old != new => Action::Update,
                Some(_) => continue,
            };
            let changed_secrets = masking::mask_pair(at, &mut old, &mut new);
            changes.push((at.clone(), InnerChange { changed_secrets, ..change(at.to_string(), action, old, new) }));
        }
        changes
    }
}

/// The Secrets in which keys change or go, with a placeholder for each of those.
fn changed_secrets(changes: &[(Ref, InnerChange)]) -> Vec<Value> {
    let with_other_values = |(at, change): &(Ref, InnerChange)| {
        let keys = change.changed_secrets.iter().filter_map(|pointer| pointer.strip_prefix("/data/"));
        let data: Value = keys.map(|key| (key, STANDARD.encode(Placeholders::another()))).collect();
        json!({"apiVersion": at.api_version, "kind": at.kind, "metadata": {"name": at.name}, "data": data})
    };
    changes.iter().filter(|(_, change)| !change.changed_secrets.is_empty()).map(with_other_values).collect()
}

fn needs_restart(before: &[Value], after: &[Value]) -> bool {
    let before = by_ref(before);
    after.iter().any(|new| before.get(&Ref::of(new)).is_some_and(|old| sutler_kube_provider::needs_restart(old, new)))
}

/// Adds what is the same for both depths.
fn finish(changes: Vec<(Ref, InnerChange)>, crds: &[CrdChange], review: &Review) -> Vec<InnerChange> {
    let shown = |CrdChange { object, live }: &CrdChange| {
        let (action, what) = if live.is_some() { (Action::Update, "extend it") } else { (Action::Create, "define it") };
        change(
            Ref::of(object).to_string(),
            action,
            Value::Null,
            json!({"(this would)": format!("{what}, for the whole cluster")}),
        )
    };
    let mut all: Vec<_> = crds.iter().map(shown).collect();
    for (at, mut change) in changes {
        if let Some(Strategy::Replace(fields)) = review.steps.iter().find(|step| step.at == at).map(|it| &it.strategy) {
            change.after["(immutable fields that change)"] = fields.as_str().into();
        }
        all.push(change);
    }
    review.losses.iter().for_each(|loss| loss.show_in(&mut all));
    all
}

/// The objects as they will be, without what the server or a controller has yet to fill in.
fn foreseen(review: &Review) -> Vec<Value> {
    let written = review.steps.iter().map(|step| match step.strategy {
        Strategy::Update { .. } => step.result.clone(),
        _ if step.at.is("Secret") || step.at.is("ConfigMap") => {
            let mut object = step.result.clone();
            // An empty value is there to be filled in.
            map_at(&mut object, &["data"]).retain(|_, value| value.as_str().is_some_and(|text| !text.is_empty()));
            object
        }
        _ => json!({"apiVersion": step.at.api_version, "kind": step.at.kind, "metadata": {"name": step.at.name}}),
    });
    let mut objects: Vec<_> = written.chain(review.unchanged.iter().map(|live| live.body.clone())).collect();
    for object in &mut objects {
        map_at(object, &[]).remove("status");
        map_at(object, &["metadata"]).remove("generation");
    }
    objects
}
