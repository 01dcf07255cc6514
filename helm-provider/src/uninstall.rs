//! Deleting a release and all that Helm would leave behind. Helm itself runs only for a chart's delete hooks.

use serde_json::json;
use sutler_compositions::provider::{Deletion, Result};
use sutler_kube_provider::{Ref, Scope, fields::map_at};

use crate::{manifest, program::Command, records::History, release::Release};

impl Release<'_> {
    pub async fn uninstall(mut self) -> Result<Deletion> {
        let history = History::read(&self.site, &self.spec.namespace, &self.name).await?;
        if history.foreign(&self.site).is_some() {
            self.site.unsubscribe(&[self.memo.inventory.watched(), self.watched_records().into()].concat());
            return Ok(Deletion::Gone);
        }
        self.track_recorded(&history).await?;
        if self.has_delete_hooks(&history).await? {
            // Helm drops the records, which until now were the list of what there is to delete.
            self.host.checkpoint(json!(self.memo)).await?;
            self.shield_from_helm(&history).await?;
            let args = vec!["uninstall".into(), format!("--namespace={}", self.spec.namespace), self.name.clone()];
            let command =
                Command { args, values: String::new(), read_only: false, cluster: Some(self.site.api.clone()) };
            self.provider.helm.run(command, &mut self.provider.helm.scratch(self.lane()).await?).await?;
        }
        let deletion = self.site.remove_all(&self.memo.inventory, &self.memo.hooks).await?;
        if !matches!(deletion, Deletion::Waiting(_)) {
            for record in &history.0 {
                self.site.remove(&Ref::of(&record.0), Scope::Owned, |_| true, &self.memo.inventory).await?;
            }
            self.site.unsubscribe(&self.watched_records());
        }
        Ok(deletion)
    }

    /// Helm deletes all that its record does not say to keep, so what must stay is marked there.
    async fn shield_from_helm(&self, history: &History) -> Result<()> {
        let Some(latest) = history.latest() else { return Ok(()) };
        let (site, mut objects, mut is_changed) = (&self.site, latest.manifest()?, false);
        for object in &mut objects {
            let mut placed = object.clone();
            site.api.place(&mut placed, &self.spec.namespace).await?;
            let at = Ref::of(&placed);
            let live = if at.name.is_empty() { None } else { site.api.get(&at).await? };
            let Some(live) = live.filter(|_| !site.is_kept(object)) else { continue };
            if !site.owns(&live.body, true)
                || site.is_kept(&live.body)
                || site.protected_dependent(&live.body, &self.memo.inventory).await?.is_some()
            {
                map_at(object, &["metadata", "annotations"]).insert("helm.sh/resource-policy".into(), "keep".into());
                is_changed = true;
            }
        }
        if is_changed { latest.set_manifest(site, &objects).await } else { Ok(()) }
    }

    /// Hooks are skipped where they could not run: in a release that never came up, or in a namespace on its way out.
    async fn has_delete_hooks(&self, history: &History) -> Result<bool> {
        let Some(latest) = history.latest() else { return Ok(false) };
        let is_for_deletion = |hook: &_| manifest::hook_events(hook).is_some_and(|events| events.contains("-delete"));
        if !self.memo.has_been_ready || !latest.hooks()?.iter().any(is_for_deletion) {
            return Ok(false);
        }
        Ok(self.site.api.get(&Ref::namespace(&self.spec.namespace)).await?.is_some_and(|live| !live.is_terminating()))
    }
}
