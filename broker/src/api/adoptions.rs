//! Taking over what exists.

use sutler_engine::{Adoption, AdoptionPreview, AdoptionProgress, InstanceRef, NATIVE_PLATFORM};

use super::{
    endpoint::{Accepted, Answer, Call, Json, Nothing},
    wire::Locator,
};

pub async fn preview_adoption(call: Call, _: Nothing, adoption: Adoption) -> Answer<Json<AdoptionPreview>> {
    Ok(Json(call.app.engine.operations.preview_adoption(&call.caller, &adoption).await?))
}

pub async fn adopt(call: Call, _: Nothing, adoption: Adoption) -> Answer<Accepted<AdoptionProgress>> {
    Ok(Accepted(call.app.engine.operations.adopt(&call.caller, &adoption).await?))
}

pub async fn poll_adoption(call: Call, at: Locator, _: Nothing) -> Answer<Json<AdoptionProgress>> {
    let reference = InstanceRef::new(at.platform.as_deref().unwrap_or(NATIVE_PLATFORM), call.segment("{instance}")?);
    Ok(Json(call.app.engine.operations.adoption_progress(&call.caller, &reference).await?))
}
