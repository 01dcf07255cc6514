//! Metrics of runs and backups. Labels come from the catalog or from fixed sets, never from tenants.

use std::collections::HashMap;

use prometheus::{HistogramOpts, HistogramVec, IntGaugeVec, Opts, Registry, exponential_buckets};

use super::Actions;
use crate::records::ActionRun;
use crate::support::register;

pub(super) struct Metrics {
    runs: HistogramVec,
    backups: IntGaugeVec,
    drills: IntGaugeVec,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Self {
        let gauge = |name, help, labels: &[&str]| register(registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let durations = HistogramOpts::new("sutler_action_duration_seconds", "Runs of actions that ended")
            .buckets(exponential_buckets(1.0, 3.0, 10).expect("the buckets are valid"));
        Self {
            runs: register(registry, HistogramVec::new(durations, &["action", "outcome"])),
            backups: gauge("sutler_backups", "Instances, by how their backups stand", &["service", "state"]),
            drills: gauge("sutler_failed_drills", "Instances whose last drill failed", &["service"]),
        }
    }

    pub fn run_ended(&self, run: &ActionRun) {
        let time = run.finished_at.unwrap_or(run.started_at).duration_since(run.started_at);
        let outcome = if run.has_succeeded == Some(true) { "succeeded" } else { "failed" };
        self.runs.with_label_values(&[run.kind.name(), outcome]).observe(time.as_secs_f64());
    }
}

impl Actions {
    /// Sets the gauges. Only the leader is sure to have every revision in memory, so only it has them.
    pub fn refresh_metrics(&self) {
        let (catalog, instances) = (self.repository.catalog(), self.repository.instances.all());
        let (mut states, mut drills) = (HashMap::<_, i64>::new(), HashMap::<_, i64>::new());
        for instance in
            instances.iter().filter(|it| self.election.is_held() && it.is_established() && !it.is_internal())
        {
            let Some(loaded) = self.repository.revisions.cached(&instance.spec.revision) else { continue };
            let status = self.queries.backup_status(&catalog, instance, &loaded.revision);
            let state = match (&status.not_backed_up, status.late) {
                (Some(_), _) => "none",
                (None, true) => "late",
                (None, false) => "current",
            };
            *states.entry([instance.spec.service.as_str(), state]).or_default() += 1;
            let has_failed = status.drill_failure.is_some() && instance.deletion.is_none();
            *drills.entry([instance.spec.service.as_str()]).or_default() += i64::from(has_failed);
        }
        self.metrics.backups.reset();
        states.iter().for_each(|(labels, count)| self.metrics.backups.with_label_values(labels).set(*count));
        self.metrics.drills.reset();
        drills.iter().for_each(|(labels, count)| self.metrics.drills.with_label_values(labels).set(*count));
    }
}
