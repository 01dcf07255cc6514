//! Deleting a release and all that Helm would leave behind. Helm itself runs only for a chart's delete hooks.

use serde_json::json;
use sutler_compositions::provider::{Deletion, Result};
use sutler_kube_provider::{Ref, Scope};

use crate::{manifest, program::Command, records::History, release::Release};

impl Release<'_> {
    pub async fn uninstall(mut self) -> Result<Deletion> {
        let history = History::read(&self.site, &self.spec.namespace, &self.name).await?;
        if history.foreign(&self.site).is_some() {
            self.site.unsubscribe(&[self.memo.inventory.watched(), self.watched_records().into()].concat());
            return Ok(Deletion::Gone);
        }
        if !history.0.is_empty() {
            let objects = self.objects_of(history.in_effect().collect()).await?;
            self.memo.inventory.track(&self.site, &objects);
            self.memo.hooks = self.hooks_of(&history).await?.iter().map(Ref::of).collect();
        }
        if self.has_delete_hooks(&history).await? {
            // Helm drops the records, which until now were the list of what there is to delete.
            self.host.checkpoint(json!(self.memo)).await?;
            let args = vec!["uninstall".into(), format!("--namespace={}", self.spec.namespace), self.name.clone()];
            let command =
                Command { args, values: String::new(), read_only: false, cluster: Some(self.site.api.clone()) };
            self.provider.helm.run(command, &mut self.provider.helm.scratch(self.lane()).await?).await?;
        }
        let deletion = self.site.remove_all(&self.memo.inventory, &self.memo.hooks).await?;
        if deletion == Deletion::Gone {
            for record in &history.0 {
                self.site.remove(&Ref::of(&record.0), Scope::Owned, |_| true).await?;
            }
            self.site.unsubscribe(&self.watched_records());
        }
        Ok(deletion)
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
