//! `serve --dev`: every instance follows the catalog as it is saved.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use sutler_engine::{Caller, Engine, Error, InstanceRef, InstanceView, OperationState, Polled, Receipt, Role};

const PATIENCE: Duration = Duration::from_secs(3600);
const WHILE_BUSY: Duration = Duration::from_millis(500);

pub async fn follow(engine: Arc<Engine>) {
    let (caller, mut catalogs) = (Caller::new("serve --dev", Role::Operator), engine.catalog_changes());
    loop {
        catalogs.mark_unchanged();
        let due = engine.queries.behind_catalog(&caller);
        let all = async {
            join_all(due.iter().map(|view| bring_along(&engine, &caller, view))).await;
            std::future::pending::<()>().await
        };
        tokio::select! {
            _ = catalogs.changed() => {}
            () = all => {}
        }
    }
}

async fn bring_along(engine: &Engine, caller: &Caller, view: &InstanceView) {
    let (instance, name) = (InstanceRef::new(&view.owner.platform, &view.id), &view.name);
    let end = async |receipt: Receipt| engine.queries.wait(&receipt, PATIENCE).await;
    if view.last_operation.state == OperationState::InProgress
        && let Ok(aborted) = engine.operations.abort(caller, &instance, Some(&view.last_operation.operation)).await
    {
        end(aborted).await;
    }
    let started = loop {
        match engine.operations.follow_catalog(caller, &instance).await {
            Err(Error::Busy(_)) => tokio::time::sleep(WHILE_BUSY).await,
            started => break started,
        }
    };
    let cause = match started {
        Err(error) => error.to_string(),
        Ok(receipt) => match end(receipt).await {
            Polled::Is(progress) if progress.state != OperationState::Succeeded => progress.description,
            _ => return tracing::info!(instance = name, "it follows the catalog"),
        },
    };
    tracing::warn!(instance = name, "it does not follow the catalog: {cause}");
}
