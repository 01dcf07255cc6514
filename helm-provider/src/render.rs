//! Having Helm render a chart. It runs dry, and changes nothing anywhere.

use serde_json::{Value, json};
use sutler_compositions::{
    host::Host,
    provider::{Error, Result},
};
use sutler_kube_provider::{Cause, Loss};

use crate::{
    charts::{Chart, Traits, constants},
    manifest,
    program::Command,
    random,
    records::Content,
    release::Release,
    view::View,
};

/// A chart with its values.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub chart: &'a Chart,
    /// Of the revision that has the chart.
    pub host: &'a dyn Host,
    pub values: &'a Value,
}

impl Input<'_> {
    pub fn traits(&self) -> Traits {
        self.chart.traits.with(self.values.to_string().as_bytes())
    }
}

impl Release<'_> {
    /// Runs a command of the form `helm VERB FLAGS NAME CHART`.
    pub async fn run_helm(
        &self,
        words: &[&str],
        chart: &std::path::Path,
        values: &Value,
        server: Option<String>,
    ) -> Result<Vec<u8>> {
        let namespace = format!("--namespace={}", self.spec.namespace);
        let rest = ["--values=-", &namespace, "--", &self.name, &chart.to_string_lossy()].map(String::from);
        let args = words.iter().map(|word| (*word).to_owned()).chain(rest).collect();
        self.provider
            .helm
            .run(Command { args, stdin: manifest::json(values), server, scratch: None }, self.lane())
            .await
    }

    pub async fn render(&self, input: Input<'_>, view: &View<'_>) -> Result<Content> {
        let (path, values) = (&input.chart.path(input.host).await?, input.values);
        // Sutler checks the objects and their owners itself.
        let flags = ["--output=json", "--disable-openapi-validation", "--take-ownership"];
        let words: &[&str] = match (input.traits().reads_cluster, view.revision) {
            // That takes half the time, and such a chart cannot tell the difference.
            (false, _) => &["install", "--dry-run=client"],
            (true, None) => &["install", "--dry-run=server"],
            (true, Some(_)) => &["upgrade", "--dry-run=server", "--reset-values"],
        };
        let words = &[words, &flags].concat();
        let printed = match input.traits().reads_cluster {
            true => view.serve(|server| self.run_helm(words, path, values, Some(server))).await?,
            false => self.run_helm(words, path, values, None).await?,
        };
        serde_json::from_slice(&printed).map_err(|_| Error::permanent("Helm did not print a release; is it Helm 4?"))
    }

    /// Renders, with the values that the chart made up for `stored` in the place of new ones. Where that is not sure to
    /// be right, it gives the loss of those values.
    pub async fn render_keeping(
        &self,
        input: Input<'_>,
        view: &View<'_>,
        stored: &[Value],
        stored_values: &Value,
    ) -> Result<(Content, Vec<Loss>)> {
        let mut content = self.render(input, view).await?;
        if !input.traits().makes_up_values || stored.is_empty() {
            return Ok((content, Vec::new()));
        }
        let (objects, hooks) = (self.objects(&content).await?, self.hooks(&content).await?);
        let rendered: Vec<_> = objects.iter().chain(hooks.iter().map(|hook| &hook.object)).cloned().collect();
        if !random::may_matter(&rendered, stored, input.values) {
            return Ok((content, Vec::new()));
        }
        let (again, stored) = (self.objects_and_hooks(&self.render(input, view).await?).await?, stored.to_vec());
        let at_stake = random::random_secrets(&rendered, &again, &stored);
        let told = random::told_texts(&rendered, &again, &stored);
        let kept = match self.follow_from_change(&told, input, view, stored_values).await? {
            true => None,
            // Checking a password hash takes a while.
            false => {
                let keep = tokio::task::spawn_blocking(move || random::keep_stored(rendered, again, &stored));
                keep.await.map_err(Error::transient_from)?
            }
        };
        let Some(kept) = kept else {
            return Ok((content, at_stake.into_iter().map(|at| Loss { at, cause: Cause::Regenerated }).collect()));
        };
        let (kept_objects, kept_hooks) = kept.objects.split_at(objects.len());
        if kept_objects != objects {
            content.manifest = manifest::write(kept_objects);
        }
        for (index, stored) in content.hooks.iter_mut().enumerate() {
            let own: Vec<_> = hooks.iter().zip(kept_hooks).filter(|(hook, _)| hook.index == index).collect();
            if own.iter().any(|(hook, kept)| hook.object != **kept) {
                stored.manifest = manifest::write(own.into_iter().map(|(_, kept)| kept));
            }
        }
        content.info.get_mut("notes").into_iter().for_each(|notes| random::substitute(notes, &kept.replacements));
        Ok((content, Vec::new()))
    }

    /// Whether a random word in one of these texts is computed from a value that has changed, so that the stored word
    /// no longer fits.
    async fn follow_from_change(
        &self,
        texts: &[random::Texts],
        input: Input<'_>,
        view: &View<'_>,
        stored_values: &Value,
    ) -> Result<bool> {
        let stored_values = if stored_values.is_null() { &json!({}) } else { stored_values };
        if texts.is_empty() || stored_values == input.values {
            return Ok(false);
        }
        let chart = &self.provider.charts.with_constants(input.chart, input.host).await?;
        let render = async |values: &Value| {
            let values = &constants::in_values(values);
            self.objects_and_hooks(&self.render(Input { chart, values, ..input }, view).await?).await
        };
        let compare = async {
            let (before, after) = (render(stored_values).await?, render(input.values).await?);
            if !random::follow_from_values(texts, &before, &after) {
                return Ok(Some(false));
            }
            // What is made from a generated key differs whatever the values are.
            Result::Ok((!random::follow_from_values(texts, &render(input.values).await?, &after)).then_some(true))
        };
        match compare.await {
            Ok(Some(follows)) => Ok(follows),
            Err(error) if !error.permanent => Err(error),
            // A new version of the chart may also refuse the old values. Then any new secret may be in a hash.
            _ => {
                let secrets = self.known_secrets();
                let old = secrets.within(stored_values);
                Ok(secrets.within(input.values).iter().any(|secret| !old.contains(secret)))
            }
        }
    }
}
