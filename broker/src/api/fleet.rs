//! What concerns many instances, or the broker as a whole.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use sutler_engine::{
    AuditEntry, AuditFilter, ExportOrder, Exported, ImportReport, PreviewRequest, PreviewRun, QuotaUsage, References,
    RevisionView, Rollout, RolloutOrder, Switched, Usage, UsageFilter,
};

use super::{
    Refusal,
    chunked::Chunked,
    endpoint::{Accepted, Answer, Call, Csv, Json, Lines, Nothing},
    wire::{
        CancelQuery, ExportFile, ImportOrder, PreviewLine, PreviewOrder, RolloutQuery, RolloutStarted, Rotated,
        SwitchMany,
    },
};

pub async fn switch_all(call: Call, _: Nothing, body: SwitchMany) -> Answer<Json<Switched>> {
    Ok(Json(call.app.engine.operations.switch_all(&call.caller, &body.filter, body.action, &body.allow).await?))
}

pub async fn preview(call: Call, _: Nothing, body: PreviewOrder) -> Answer<Lines<PreviewLine>> {
    let PreviewOrder { source, service, to, filter, live, quick } = body;
    let run =
        call.app.engine.previews.preview(&call.caller, PreviewRequest { source, service, to, filter, live }).await?;
    let first = run.report();
    let rest = Some(run).filter(|_| first.unchecked > 0 && !quick);
    // It is driven by the connection, so it ends when the caller hangs up.
    let refine = |run: Option<PreviewRun>| async move {
        let mut run = run?;
        Some(match run.refine().await {
            Ok(0) => (PreviewLine::Preview(run.report()), None),
            Ok(left) => (PreviewLine::Unchecked(left), Some(run)),
            Err(error) => (PreviewLine::Error(Refusal::from(error).problem), None),
        })
    };
    Ok(Lines(stream::iter([PreviewLine::Preview(first)]).chain(stream::unfold(rest, refine)).boxed_local()))
}

pub async fn rollouts(call: Call, query: RolloutQuery, _: Nothing) -> Answer<Json<Vec<Rollout>>> {
    Ok(Json(call.app.engine.rollouts.list(&call.caller, query.service.as_deref()).await?))
}

pub async fn start_rollout(call: Call, _: Nothing, order: RolloutOrder) -> Answer<Accepted<RolloutStarted>> {
    let rollout = call.app.engine.rollouts.start(&call.caller, &call.segment("{service}")?, &order).await?;
    Ok(Accepted(RolloutStarted { rollout }))
}

pub async fn cancel_rollout(call: Call, query: CancelQuery, _: Nothing) -> Answer<Json<Rollout>> {
    Ok(Json(call.app.engine.rollouts.cancel(&call.caller, &call.segment("{service}")?, None, query.abort).await?))
}

pub async fn revisions(call: Call, _: Nothing, _: Nothing) -> Answer<Json<Vec<RevisionView>>> {
    Ok(Json(call.app.engine.previews.revisions(&call.caller, &call.segment("{service}")?).await?))
}

pub async fn audit(call: Call, filter: AuditFilter, _: Nothing) -> Answer<Json<Vec<AuditEntry>>> {
    Ok(Json(call.app.engine.queries.audit_trail(&call.caller, &filter).await?))
}

pub async fn quotas(call: Call, _: Nothing, _: Nothing) -> Answer<Json<Vec<QuotaUsage>>> {
    Ok(Json(call.app.engine.queries.quota_usage(&call.caller)))
}

pub async fn usage(call: Call, filter: UsageFilter, _: Nothing) -> Answer<Json<Usage>> {
    Ok(Json(call.app.engine.queries.usage(&call.caller, &filter).await?))
}

pub async fn usage_csv(call: Call, filter: UsageFilter, _: Nothing) -> Answer<Csv> {
    Ok(Csv(crate::usage_csv::write(&call.app.engine.queries.usage(&call.caller, &filter).await?)))
}

pub async fn references(call: Call, _: Nothing, _: Nothing) -> Answer<Json<References>> {
    Ok(Json(call.app.engine.queries.references(&call.caller).await?))
}

pub async fn export(call: Call, _: Nothing, order: ExportOrder) -> Answer<Chunked<ExportFile>> {
    let Exported { file, instances, bindings } = call.app.engine.transfers.export(&call.caller, order).await?;
    Ok(Chunked::with_base64(ExportFile { file: String::new(), instances, bindings }, file))
}

pub async fn import(call: Call, _: Nothing, order: ImportOrder) -> Answer<Json<ImportReport>> {
    let file = BASE64_STANDARD.decode(order.file).map_err(|_| Refusal::invalid("file must be in base64"))?;
    Ok(Json(call.app.engine.transfers.import(&call.caller, file, order.passphrase, order.reclaim).await?))
}

pub async fn rotate_key(call: Call, _: Nothing, _: Nothing) -> Answer<Json<Rotated>> {
    Ok(Json(Rotated { resealed: call.app.engine.operations.rotate_key(&call.caller).await? }))
}
