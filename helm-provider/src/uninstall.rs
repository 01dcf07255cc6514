//! Deleting a release and all that Helm would leave behind. Helm itself runs only for a chart's delete hooks.

use serde_json::json;
use sutler_compositions::provider::{Deletion, Result};
use sutler_kube_provider::{Ref, Scope, fields::map_at};

use crate::{manifest, program::Command, records::History, release::Release};

impl Release<'_> {
    pub async fn uninstall(mut self) -> Result<Deletion> {
        let history = History::read(&self.client, &self.spec.namespace, &self.name).await?;
        if history.foreign(&self.client).is_some() {
            self.client.unsubscribe(&[self.memo.inventory.watched(), self.watched_records().into()].concat());
            return Ok(Deletion::Gone);
        }
        self.track_recorded(&history).await?;
        if self.has_delete_hooks(&history).await? {
            // Helm drops the records, which until now were the list of what there is to delete.
            self.host.checkpoint(json!(self.memo)).await?;
            self.shield_from_helm(&history).await?;
            let args = vec!["uninstall".into(), format!("--namespace={}", self.spec.namespace), self.name.clone()];
            let command =
                Command { args, values: String::new(), read_only: false, cluster: Some(self.client.api.clone()) };
            self.provider.helm.run(command, &mut self.provider.helm.scratch(self.lane()).await?).await?;
        }
        let deletion = self.client.remove_all(&self.memo.inventory, &self.memo.hooks).await?;
        if !matches!(deletion, Deletion::Waiting(_)) {
            for record in &history.0 {
                self.client.remove(&Ref::of(&record.0), Scope::Owned, |_| true, &self.memo.inventory).await?;
            }
            self.client.unsubscribe(&self.watched_records());
        }
        Ok(deletion)
    }

    /// Helm deletes all that its record does not say to keep, so what must stay is marked there.
    async fn shield_from_helm(&self, history: &History) -> Result<()> {
        let Some(latest) = history.latest() else { return Ok(()) };
        let (client, mut objects, mut is_changed) = (&self.client, latest.manifest()?, false);
        for object in &mut objects {
            let mut placed = object.clone();
            client.api.place(&mut placed, &self.spec.namespace).await?;
            let at = Ref::of(&placed);
            let live = if at.name.is_empty() { None } else { client.api.get(&at).await? };
            let Some(live) = live.filter(|_| !client.is_kept(object)) else { continue };
            if !client.owns(&live.body, true)
                || client.is_kept(&live.body)
                || client.protected_dependent(&live.body, &self.memo.inventory).await?.is_some()
            {
                map_at(object, &["metadata", "annotations"]).insert("helm.sh/resource-policy".into(), "keep".into());
                is_changed = true;
            }
        }
        if is_changed { latest.set_manifest(client, &objects).await } else { Ok(()) }
    }

    /// Hooks are skipped where they could not run: in a release that never came up, or in a namespace on its way out.
    async fn has_delete_hooks(&self, history: &History) -> Result<bool> {
        let Some(latest) = history.latest() else { return Ok(false) };
        let is_for_deletion = |hook: &_| manifest::hook_events(hook).is_some_and(|events| events.contains("-delete"));
        if !self.memo.has_been_ready || !latest.hooks()?.iter().any(is_for_deletion) {
            return Ok(false);
        }
        Ok(self.client.api.get(&Ref::namespace(&self.spec.namespace)).await?.is_some_and(|live| !live.is_terminating()))
    }
}
