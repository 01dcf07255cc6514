//! Starts the runs that are due.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use sutler_catalog::{Backups, Catalog, Revision, Schedule};

use super::Actions;
use crate::operations::ActionRequest;
use crate::records::{ActionKind, ActionLog, Caller, Instance, LATEST, Request, Role, Rotation, Trigger};
use crate::support::later;

/// Of scheduled runs, in all and for one organization. The others wait, so a backlog does not start together.
const MOST_AT_ONCE: usize = 16;
const MOST_FOR_ONE: usize = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A round looks at every instance, so a larger fleet has fewer.
const PAUSE_FOR_EACH: Duration = Duration::from_micros(100);
/// After a backup has failed.
const RETRY: Duration = Duration::from_mins(15);
/// Meanwhile the server accepts two passwords, or only one that is not in use.
const ROTATION_RETRY: Duration = Duration::from_mins(5);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    action: String,
    /// Of a rotation.
    password: Option<String>,
    requested_by: Option<String>,
}

impl Actions {
    pub(super) async fn follow_schedules(&self) {
        let (repository, clock) = (&self.repository, &self.repository.clock);
        let (mut catalogs, mut since) = (repository.catalog.subscribe(), clock.now());
        let mut settings = None;
        loop {
            let (catalog, instances) = (catalogs.borrow_and_update().clone(), repository.instances.all());
            // Where backups are switched on, each instance waits for its own time.
            if settings.replace(catalog.environment.backups.is_some()) == Some(false) && settings == Some(true) {
                since = clock.now();
            }
            for scratch in instances.iter().filter(|it| it.is_scratch() && !it.common.is_removing()) {
                if let Err(error) = self.remove_if_stray(scratch).await {
                    tracing::warn!(instance = scratch.id, %error, "a scratch instance will be looked at again");
                }
            }
            let mut due = Vec::new();
            for instance in instances.iter().filter(|it| it.phase().takes(Request::Act) && it.loading.is_none()) {
                let Ok(loaded) = repository.revisions.get(&instance.spec.revision).await else { continue };
                let log = repository.log_of(instance);
                let first = next_run(&catalog, instance, &loaded.revision, log.as_deref(), since);
                due.extend(first.map(|(at, action)| (at, action, instance)));
            }
            due.sort_by_key(|(at, ..)| *at);
            self.start(&due[..due.partition_point(|(at, ..)| *at <= clock.now())]).await;
            let of_new = catalog.environment.backups.iter().map(|it| it.schedule.period(clock.now()));
            let pause =
                due.first().map(|(at, ..)| clock.until(*at)).into_iter().chain(of_new).fold(LONGEST_PAUSE, Ord::min);
            let least = SHORTEST_PAUSE + PAUSE_FOR_EACH * instances.len() as u32;
            tokio::select! {
                biased;
                _ = catalogs.changed() => {}
                () = self.rotation_requested.notified() => tokio::time::sleep(least).await,
                () = tokio::time::sleep(pause.max(least)) => {}
            }
        }
    }

    async fn start(&self, due: &[(Timestamp, Due, &Arc<Instance>)]) {
        let slugs = self.running.lock().clone();
        let mut counts: HashMap<_, usize> = HashMap::new();
        for log in slugs.iter().filter_map(|slug| self.repository.action_logs.cached(slug)) {
            if log.running().is_some_and(|run| run.trigger == Trigger::Schedule) {
                *counts.entry((log.owner.platform.clone(), log.owner.organization.clone())).or_default() += 1;
            }
        }
        let mut all: usize = counts.values().sum();
        for (_, Due { action, password, requested_by }, instance) in
            due.iter().filter(|(.., instance)| !slugs.contains(&instance.common.slug))
        {
            let owner = &instance.common.owner;
            let own = counts.entry((owner.platform.clone(), owner.organization.clone())).or_default();
            if all >= MOST_AT_ONCE || *own >= MOST_FOR_ONE {
                continue;
            }
            let request = ActionRequest {
                action: action.clone(),
                resource: password.clone(),
                confirm: true,
                ..ActionRequest::default()
            };
            let caller = requested_by.as_ref().map_or_else(Caller::sutler, |name| Caller::new(name, Role::Operator));
            match self.operations.begin_action(&caller, instance, &request, Trigger::Schedule).await {
                Ok(_) => (all, *own) = (all + 1, *own + 1),
                Err(error) => tracing::warn!(instance = instance.id, action, %error, "a run could not be started"),
            }
        }
    }
}

/// When which action is next to run. One that has never run counts from `since`.
fn next_run(
    catalog: &Catalog,
    instance: &Instance,
    revision: &Revision,
    log: Option<&ActionLog>,
    since: Timestamp,
) -> Option<(Timestamp, Due)> {
    let (slug, mut times) = (&instance.common.slug, Vec::new());
    let last = |name: &str| log.and_then(|log| log.started.get(name).copied());
    let next = |name: &str, schedule: &Schedule| {
        let key = if name == "backup" { slug.clone() } else { format!("{slug}/{name}") };
        (schedule.next(last(name).unwrap_or(since).max(instance.common.created_at), &key), name.to_owned())
    };
    if let Ok(Backups { schedule, drill, .. }) = instance.backed_up(catalog, revision) {
        times.push(next("backup", schedule));
        let failed_at = log.and_then(|log| log.backups.failure.as_ref()).map(|(at, _)| *at);
        times.extend(failed_at.map(|at| (later(at.max(last("backup").unwrap_or(at)), RETRY), "backup".into())));
        let has_backup = log.is_some_and(|log| log.backups.find(LATEST).is_ok());
        times.extend(
            drill
                .iter()
                .filter(|_| has_backup && instance.spec.uses.is_empty())
                .map(|schedule| next("drill", schedule)),
        );
    }
    for (name, action) in revision.actions().filter(|_| !instance.is_internal()) {
        times.extend(action.schedule.as_ref().and_then(|text| text.parse().ok()).map(|schedule| next(name, &schedule)));
    }
    let rotations = instance.rotating_passwords().filter(|_| !instance.is_internal()).filter_map(|entry| {
        let Rotation { requested_by, finished_at, .. } =
            instance.rotations.get(&entry.name).cloned().unwrap_or_default();
        // From its end, so that a run which has waited in vain leaves time to mend the instance.
        let last_run = log.and_then(|log| log.runs.iter().rfind(|run| matches!(run.kind, ActionKind::Rotate { .. })));
        let retry = last_run.and_then(|run| run.finished_at).map_or(since, |at| later(at, ROTATION_RETRY));
        let made = finished_at.or(instance.first_ordered_at).unwrap_or(instance.common.created_at);
        let at = match instance.changeover(entry) {
            _ if requested_by.is_some() => since,
            Some(_) => retry,
            None => later(made, entry.rotate_every()?),
        };
        // A run may also fail before it has stored anything.
        let has_failed = last_run.is_some_and(|run| run.has_succeeded == Some(false)) && requested_by.is_none();
        let due = Due { action: "rotate".into(), password: Some(entry.address.clone()), requested_by };
        Some((if has_failed { at.max(retry) } else { at }, due))
    });
    let others = times.into_iter().map(|(at, action)| (at, Due { action, password: None, requested_by: None }));
    others.chain(rotations).min()
}
