//! Asking for a run, whoever asks.

use std::sync::Arc;

use super::{
    Repository,
    collection::{Room, Write},
};
use crate::records::{ActionKind, ActionLog, ActionRun, Instance, Term};
use crate::support::Result;

impl Repository {
    /// `draft` sees the log as it is, and gives the run to begin, if any. Gives the log as it is afterwards.
    pub async fn begin_run(
        &self,
        instance: &Instance,
        mut draft: impl FnMut(&ActionLog) -> Result<Option<ActionRun>>,
    ) -> Result<Option<Arc<ActionLog>>> {
        let swapped = self.action_logs.swap(&instance.common.slug, Room::Request, |earlier| {
            let mut log = ActionLog::of(instance, earlier);
            let Some(run) = draft(&log)? else { return Ok((Write::Nothing, ())) };
            log.begin(run)?;
            Ok((Write::Put(log), ()))
        });
        Ok(swapped.await?.0)
    }

    /// From memory.
    pub fn log_of(&self, instance: &Instance) -> Option<Arc<ActionLog>> {
        self.action_logs.cached(&instance.common.slug)
    }

    /// From memory.
    pub fn is_rotating(&self, instance: &Instance) -> bool {
        self.log_of(instance)
            .is_some_and(|log| log.running().is_some_and(|run| matches!(run.kind, ActionKind::Rotate { .. })))
    }

    /// The record that has the log's resources now. From memory.
    pub fn instance_of(&self, log: &ActionLog) -> Option<Arc<Instance>> {
        self.instances
            .with(&Term::Slug(log.slug.clone()))
            .into_iter()
            .filter(|it| !it.awaits_resources())
            .max_by_key(|it| it.reference() == log.instance)
    }
}
