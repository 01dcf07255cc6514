//! Asking for a backup, a restore, a drill, or one of the catalog's actions.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sutler_catalog::{Backups, Schema};

use super::{Operations, rotate::password_to_rotate, validate};
use crate::planner::load_steps;
use crate::queries::RunView;
use crate::records::{
    ActionKind, ActionLog, ActionRun, BackupReason, Caller, Instance, InstanceRef, LATEST, Request, Role, Step,
    Subject, Trigger, action_timeout,
};
use crate::repository::{LoadedRevision, Room};
use crate::support::{Error, Result};

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ActionRequest {
    /// `backup`, `restore`, `drill`, `rotate`, or the name of one of the instance's actions.
    pub action: String,
    pub parameters: Map<String, Value>,
    /// For a restore or a drill: the id of a backup. `latest` will do, and is the default unless the data is in doubt.
    pub backup: Option<String>,
    /// For `rotate`: the password.
    pub resource: Option<String>,
    /// A restore and a destructive action need this.
    pub confirm: bool,
    /// Do not take a backup first, as when the data is too damaged for one.
    pub no_backup: bool,
}

impl Operations {
    /// For whoever sees the instance.
    pub async fn run_action(
        &self,
        caller: &Caller,
        reference: &InstanceRef,
        request: ActionRequest,
    ) -> Result<RunView> {
        let answer = async {
            let instance = self.repository.visible(caller, reference).await?;
            self.begin_action(caller, &instance, &request, Trigger::Request).await
        };
        let backup = request.backup.iter().map(|id| format!(" --backup {id}"));
        let resource = request.resource.iter().map(|name| format!(" {name}"));
        let flags: String = resource.chain(backup).chain(request.no_backup.then(|| " --no-backup".into())).collect();
        let (action, subject) = (format!("run {}{flags}", request.action), Subject::Instance(reference.clone()));
        self.repository.audit.answered(caller, action, Some(&subject), answer.await).await
    }

    /// The run ends as failed, once the leader has stopped its job. One that has ended stays as it is.
    pub async fn abort_run(&self, caller: &Caller, reference: &InstanceRef, number: u64) -> Result<RunView> {
        let answer = async {
            let instance = self.repository.visible(caller, reference).await?;
            let aborted = self.repository.action_logs.update(&instance.common.slug, Room::Ending, |log| {
                let run = log.runs_for(caller).find(|run| run.number == number);
                let run = run.ok_or_else(|| reference.no_run(number))?;
                let view = RunView::from(run);
                if run.has_succeeded.is_none() {
                    check_abort(caller, run)?;
                    log.runs.last_mut().into_iter().for_each(|run| run.is_aborted = true);
                }
                Ok(view)
            });
            Ok(aborted.await?.ok_or_else(|| reference.no_run(number))?.1)
        };
        let subject = Subject::Instance(reference.clone());
        self.repository.audit.answered(caller, format!("abort run {number}"), Some(&subject), answer.await).await
    }

    pub(crate) async fn begin_action(
        &self,
        caller: &Caller,
        instance: &Instance,
        request: &ActionRequest,
        trigger: Trigger,
    ) -> Result<RunView> {
        instance.must_take(Request::Act)?;
        validate::check_size(&request.parameters, &Value::Null)?;
        let (catalog, loaded) =
            (self.repository.catalog(), self.repository.revisions.get(&instance.spec.revision).await?);
        let order = Order { caller, instance, request, backups: instance.backed_up(&catalog, &loaded.revision) };
        let log = self.repository.begin_run(instance, |log| {
            let (kind, steps, timeout) = order.plan(log, &loaded, &trigger)?;
            Ok(Some(ActionRun::new(kind, steps, trigger.clone(), caller, timeout, self.repository.clock.now())))
        });
        let log = log.await?;
        log.as_ref().and_then(|log| log.runs.last()).map(RunView::from).ok_or_else(|| instance.busy())
    }
}

fn check_abort(caller: &Caller, run: &ActionRun) -> Result<()> {
    let refuse = |why: &str| Err(Error::Unsupported(format!("{} cannot be aborted: {why}", run.kind.title())));
    match run.trigger {
        _ if matches!(run.kind, ActionKind::Restore(_)) && run.has_touched => {
            refuse("it has begun to replace the data")
        }
        Trigger::Request => Ok(()),
        Trigger::Schedule => caller.must_be_operator("abort a scheduled run"),
        Trigger::Upgrade { .. } => caller.must_be_operator("abort an upgrade's action"),
        _ => refuse("it is part of an order, an update, a repair or a delete"),
    }
}

struct Order<'a> {
    caller: &'a Caller,
    instance: &'a Instance,
    request: &'a ActionRequest,
    backups: Result<&'a Backups, &'static str>,
}

impl Order<'_> {
    fn plan(
        &self,
        log: &ActionLog,
        loaded: &LoadedRevision,
        trigger: &Trigger,
    ) -> Result<(ActionKind, Vec<Step>, Duration)> {
        let Self { instance, request, .. } = self;
        let name = instance.display_name();
        let timeout = || match self.backups {
            _ if !request.parameters.is_empty() => {
                Err(Error::Invalid(format!("{} takes no parameters", request.action)))
            }
            Ok(backups) => Ok(backups.timeout),
            Err(why) => Err(Error::Unsupported(format!("instance '{name}' is not backed up: {why}"))),
        };
        let source = |default| log.backups.source(&log.slug, request.backup.as_deref().or(default));
        match (request.action.as_str(), &instance.loading) {
            (action, _) if request.backup.is_some() && !["restore", "drill"].contains(&action) => {
                Err(Error::Invalid("only a restore or a drill takes a backup".into()))
            }
            (_, Some(_)) => Err(Error::Busy(format!("instance '{name}' does not have its data back yet"))),
            ("rotate", _) => self.rotation(loaded),
            _ if request.resource.is_some() => Err(Error::Invalid("only `rotate` takes a resource".into())),
            ("restore", _) => {
                let (timeout, source) = (timeout()?, source(None)?);
                let (load, for_upgrade) = load_steps(&loaded.revision, &source);
                let steps = self.safeguard(BackupReason::BeforeRestore)?.into_iter().chain(load);
                Ok((ActionKind::Restore(source), steps.collect(), 2 * timeout + for_upgrade))
            }
            ("backup", _) => {
                let reason =
                    if *trigger == Trigger::Schedule { BackupReason::Scheduled } else { BackupReason::Requested };
                Ok((ActionKind::Backup, vec![Step::Dump(reason)], timeout()?))
            }
            ("drill", _) if !instance.spec.uses.is_empty() => Err(Error::Unsupported(format!(
                "a copy of '{name}' would work on the instances that it uses, so it has no drills"
            ))),
            ("drill", _) => {
                let timeout = timeout()? + 2 * loaded.timeout;
                Ok((ActionKind::Drill(source(Some(LATEST))?), vec![Step::Drill], timeout))
            }
            _ => self.own_action(loaded),
        }
    }

    fn rotation(&self, loaded: &LoadedRevision) -> Result<(ActionKind, Vec<Step>, Duration)> {
        self.caller.must_be_operator("rotate a password")?;
        if !self.request.parameters.is_empty() {
            return Err(Error::Invalid("rotate takes no parameters".into()));
        }
        let entry = password_to_rotate(self.instance, self.request.resource.as_deref().unwrap_or_default())?;
        let name = entry.on_rotate().unwrap_or_default();
        let action = loaded.revision.action(name);
        let action = action.ok_or_else(|| Error::Unsupported(format!("the instance has no action '{name}'")))?;
        let steps = [Step::Prepare, Step::Switch]
            .into_iter()
            .flat_map(|step| [step].into_iter().chain(Step::all_of(action)))
            .collect();
        let kind = ActionKind::Rotate { address: entry.address.clone(), action: name.into() };
        Ok((kind, steps, 2 * (action_timeout(action) + loaded.timeout)))
    }

    fn own_action(&self, loaded: &LoadedRevision) -> Result<(ActionKind, Vec<Step>, Duration)> {
        let ActionRequest { action: name, parameters, .. } = self.request;
        let Some(action) = loaded.revision.action(name) else {
            let offered =
                loaded.revision.actions().filter(|(_, it)| it.by_tenant || self.caller.role == Role::Operator);
            let known: Vec<_> = offered.map(|(name, _)| name.as_str()).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(Error::Invalid(format!("there is no action '{name}'; this instance has {known}")));
        };
        if !action.by_tenant {
            self.caller.must_be_operator(&format!("run {name}"))?;
        }
        let schema = Schema::new(action.parameters.as_ref().unwrap_or(&Value::Null)).map_err(Error::internal)?;
        let params = schema.resolve(parameters).map_err(Error::Parameters)?;
        let first = if action.destructive { self.safeguard(BackupReason::BeforeChange)? } else { None };
        let for_backup = first.and(self.backups.ok()).map_or(Duration::ZERO, |backups| backups.timeout);
        let steps = first.into_iter().chain(Step::all_of(action));
        let kind = ActionKind::Action {
            name: name.clone(),
            params,
            by_tenant: action.by_tenant,
            repeatable: action.repeatable,
        };
        Ok((kind, steps.collect(), action_timeout(action) + for_backup))
    }

    /// What comes before anything that destroys data.
    fn safeguard(&self, reason: BackupReason) -> Result<Option<Step>> {
        if !self.request.confirm {
            return Err(Error::Invalid(format!("{} destroys data, so it must be confirmed", self.request.action)));
        }
        Ok((self.backups.is_ok() && !self.request.no_backup).then_some(Step::Dump(reason)))
    }
}
