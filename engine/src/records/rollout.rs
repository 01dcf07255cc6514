//! The stored rollouts of one service. They share a record, so that only one can be under way.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::IntoStaticStr;
use sutler_catalog::{Catalog, MAINTENANCE_WINDOW, Window};
use sutler_store::{Kind, Summary};

use super::{
    codec::{Stored, Versioned},
    filter::InstanceFilter,
    ids::{Named, Remark, key_of},
    instance::Instance,
    phase::Phase,
};
use crate::support::{Error, Result};

/// The revisions that so many rollouts have left stay in the store, as ways back.
const KEPT: usize = 10;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct History {
    pub service_id: String,
    /// Oldest first.
    pub runs: Vec<Run>,
}

/// It does not list its instances: those that are left are found by their revisions.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Run {
    pub rollout: Rollout,
    /// A digest of the service's revisions in the catalog when it began.
    pub catalog: String,
    /// By plan id.
    pub updates_to: BTreeMap<String, Vec<String>>,
    /// The revisions that one instance has left with success, so that the others may follow in batches.
    pub proven: BTreeSet<String>,
    /// For each of `rollout.moving`, how it stood before its update.
    pub starts: Vec<Start>,
    /// Who has asked for the updates that are under way to be rolled back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aborted_by: Option<String>,
    /// Those that have moved since the last wait, and were healthy before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub soaking: Vec<Named>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak_until: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Start {
    pub revision: String,
    pub generation: u64,
    #[serde(default)]
    pub was_ready: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub service: String,
    /// Counts the service's rollouts, from 1.
    pub number: u64,
    pub state: RolloutState,
    /// What it waits for, or why it stopped.
    pub message: String,
    pub requested_by: String,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub fingerprint: String,
    pub routes: Vec<RolloutRoute>,
    /// It leads to revisions that were named, and not to the catalog's.
    pub is_return: bool,
    pub allow: Vec<String>,
    pub batch_size: usize,
    /// Which of the service's instances it is about.
    #[serde(default)]
    pub filter: InstanceFilter,
    /// It does not wait for maintenance windows.
    #[serde(default)]
    pub now: bool,
    /// How long each batch must stay healthy before the next begins.
    #[serde(default)]
    pub soak_seconds: u64,
    /// How many instances were to move when it began.
    pub total: usize,
    pub moved: usize,
    /// The updates that have begun. After a cancellation, they are still followed to their ends.
    pub moving: Vec<Named>,
    pub failed: Vec<Remark>,
    /// The first hundred of those that it passed by.
    pub skipped: Vec<Remark>,
    pub skipped_count: usize,
}

/// Instances on one revision go to another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct RolloutRoute {
    pub plan: String,
    pub from: String,
    pub to: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum RolloutState {
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl RolloutState {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Rollout {
    /// An instance that was ordered after the rollout began was no part of its preview.
    pub(crate) fn destination_of(&self, instance: &Instance) -> Option<&String> {
        let route = self.routes.iter().find(|route| route.from == instance.spec.revision)?;
        // How a busy one stands is known once it is free.
        let standing = self.filter.standing.filter(|_| !instance.common.operation.is_running());
        // The routes say which plans were meant, whatever those are called by now.
        let is_chosen = InstanceFilter { standing, ..self.filter.clone() }.admits_on_any_plan(instance);
        let is_meant = instance.is_in_fleet() && instance.common.created_at <= self.started_at && is_chosen;
        is_meant.then_some(&route.to)
    }

    /// The first moment from `now` on at which it may move the instance.
    pub(crate) fn turn_of(&self, instance: &Instance, catalog: &Catalog, now: Timestamp) -> Timestamp {
        instance.window(catalog).filter(|_| !self.now).map_or(now, |window| window.next_open(now))
    }

    /// It is running, or was cancelled and has updates that have not ended. Its counts may still change.
    pub fn is_active(&self) -> bool {
        self.state == RolloutState::Running || !self.moving.is_empty()
    }
}

impl Run {
    pub fn end(&mut self, state: RolloutState, message: String, now: Timestamp) {
        let rollout = &mut self.rollout;
        (rollout.state, rollout.message, rollout.finished_at) = (state, message, Some(now));
    }

    /// The leader still has something to do for it.
    pub fn is_active(&self) -> bool {
        self.rollout.is_active()
    }
}

impl History {
    pub fn key(service_id: &str) -> String {
        key_of(&json!(service_id))
    }

    pub fn running(&mut self) -> Option<&mut Run> {
        self.runs.last_mut().filter(|run| run.rollout.state == RolloutState::Running)
    }

    pub fn must_be_idle(&mut self) -> Result<()> {
        let Some(Run { rollout, .. }) = self.running() else { return Ok(()) };
        Err(Error::Busy(format!(
            "rollout {} of {} is under way; wait for it, or cancel it",
            rollout.number, rollout.service
        )))
    }

    pub fn add(&mut self, mut run: Run) -> Result<Rollout> {
        self.must_be_idle()?;
        run.rollout.number = self.runs.last().map_or(0, |last| last.rollout.number) + 1;
        let rollout = run.rollout.clone();
        self.runs.push(run);
        if self.runs.len() > KEPT {
            // Attempts that moved nothing must not crowd out a way back.
            let idle = self.runs[..KEPT].iter().position(|run| run.rollout.moved == 0 && !run.is_active());
            self.runs.remove(idle.unwrap_or(0));
        }
        Ok(rollout)
    }

    pub fn revisions(&self) -> impl Iterator<Item = &String> {
        self.runs.iter().flat_map(|run| &run.rollout.routes).flat_map(|route| [&route.from, &route.to])
    }
}

impl Versioned for History {}

impl Stored for History {
    const KIND: Kind = Kind::Rollout;

    fn summary(&self) -> Summary {
        let latest = self.runs.last().map(|run| &run.rollout);
        latest.map(|it| [("service", it.service.clone()), ("state", it.state.name().into())].into()).unwrap_or_default()
    }
}

impl Instance {
    pub fn is_in_fleet(&self) -> bool {
        self.common.is_admitted() && self.deletion.is_none() && !self.is_spare() && self.phase() != Phase::HandedOver
    }

    pub fn window(&self, catalog: &Catalog) -> Option<Window> {
        let own = self.spec.reserved.get(MAINTENANCE_WINDOW).and_then(|text| text.as_str()?.parse().ok());
        own.or_else(|| catalog.environment.maintenance_window.clone())
    }
}
