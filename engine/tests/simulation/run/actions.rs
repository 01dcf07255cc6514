//! Sends the requests that are about backups and actions.

use sutler_engine::ActionRequest;

use super::*;
use crate::{
    checker::WAIVER,
    scenario::{ActionKind, Choice, CopyOrder},
};

async fn chosen(engine: &Engine, id: Id, choice: Choice) -> sutler_engine::Result<Option<String>> {
    Ok(match choice {
        Choice::Unnamed => None,
        Choice::Latest => Some("latest".into()),
        Choice::Oldest => engine.queries.backups(&operator(), None, id).await?.backups.pop().map(|it| it.id),
    })
}

pub(super) async fn act(engine: &Engine, id: Id, kind: ActionKind, no_backup: bool) -> sutler_engine::Result<()> {
    let (action, backup) = match kind {
        ActionKind::Backup => ("backup".into(), None),
        ActionKind::Restore(choice) => ("restore".into(), chosen(engine, id, choice).await?),
        ActionKind::Drill => ("drill".into(), None),
        ActionKind::Own(own) => (own.name(), None),
    };
    let caller = if no_backup { Caller::new(WAIVER, Role::Operator) } else { operator() };
    let request = ActionRequest { action, backup, confirm: true, no_backup, ..ActionRequest::default() };
    engine.operations.run_action(&caller, &reference(id), request).await.map(drop)
}

pub async fn abort_run(engine: &Engine, id: Id) -> sutler_engine::Result<()> {
    let runs = engine.queries.actions(&operator(), &reference(id)).await?.runs;
    engine.operations.abort_run(&operator(), &reference(id), runs.first().map_or(1, |run| run.number)).await.map(drop)
}

pub(super) async fn copy(engine: &Engine, copy: &CopyOrder) -> sutler_engine::Result<Receipt> {
    let mut parameters = json!({"mode": copy.mode.name(), "restore_from": copy.from});
    if let Some(backup) = chosen(engine, copy.from, copy.backup).await? {
        parameters["restore_backup"] = backup.into();
    }
    if CHILDREN.contains(&copy.id) {
        parameters["parent_reference"] = SERVERS[0].into();
    }
    let mut order = order(copy.id, copy.id, PLANS[0], parameters);
    if copy.by_stranger {
        order.owner.organization = "strangers".into();
    }
    engine.operations.create(&operator(), order).await
}

impl Run {
    pub(super) async fn save_state(&self) -> Checked {
        let engine = self.replicas.engine(0).await.1;
        let saved = engine.transfers.back_up_state(&operator()).await;
        saved.map(drop).map_err(|error| format!("the state was not backed up: {error}"))
    }

    /// The operator runs `recover` until it answers.
    pub(super) async fn lose_cluster(&mut self) -> Checked {
        self.replicas.lose_cluster();
        self.checker.cluster_lost();
        loop {
            let (process, engine) = self.replicas.engine(0).await;
            if let Some(answer) =
                process.dead.run_until_cancelled(engine.transfers.recover(&operator(), None, false)).await
            {
                return answer.map(drop).map_err(|error| format!("the recovery failed: {error}"));
            }
        }
    }
}
