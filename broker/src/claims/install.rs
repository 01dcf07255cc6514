//! Keeps the cluster's definitions in step with the catalog. None is ever removed, or narrowed under live claims.

use anyhow::{Context, Result, ensure};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams},
};
use serde_json::{Value, json};
use sutler_catalog::{Claim, Service, widen};
use sutler_engine::ClaimKind;

use super::{
    Cluster, crd_name,
    definition::{self, MARK, SCHEMA, VERSION},
    has_code,
};

/// The namespace of the Sutler that last offered it, which goes on serving its claims when the Service is gone.
const OFFERED_BY: &str = "sutler.dev/offered-by";

impl Cluster {
    fn definitions(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
        Api::all_with(self.client.clone(), &ApiResource::from_gvk(&kind))
    }

    /// Succeeds if the kind can be served. Without the right to write definitions, it uses what is there.
    pub(super) async fn install(&self, service: &Service, claim: &Claim) -> Result<()> {
        let (api, kind) = (self.definitions(), ClaimKind::of(claim));
        let mut wanted = definition::crd(service, claim);
        wanted["metadata"]["annotations"][OFFERED_BY] = self.namespace.as_str().into();
        let written = match api.get_opt(&crd_name(&kind)).await {
            Ok(None) => api.create(&PostParams::default(), &serde_json::from_value(wanted)?).await,
            Ok(Some(live)) => match self.revised(&kind, &json!(live), wanted).await? {
                Some(revised) => api.replace(&crd_name(&kind), &PostParams::default(), &revised).await,
                None => return Ok(()),
            },
            Err(error) => Err(error),
        };
        match written {
            Err(error) if has_code(&error, 403) => {
                let crd = crd_name(&kind);
                tracing::warn!(crd, "Sutler may not write this CRD; apply `sutler crds --catalog DIR` yourself");
                Ok(())
            }
            written => Ok(written.map(drop)?),
        }
    }

    async fn revised(&self, kind: &ClaimKind, live: &Value, mut wanted: Value) -> Result<Option<DynamicObject>> {
        ensure!(live["metadata"]["labels"][MARK] == "true", "someone else's CRD has this name; choose another group");
        ensure!(live["spec"]["names"]["kind"] == kind.kind, "its CRD has another kind; choose another plural too");
        let schema = wanted.pointer_mut(SCHEMA).context("a definition has a schema")?;
        if let Some(old) = live.pointer(SCHEMA).filter(|old| *old != schema) {
            // The API server would hide a field that the schema no longer has, as if the tenant had removed it.
            let one = ListParams::default().limit(1);
            if !self.api(kind, None).list_metadata(&one).await.is_ok_and(|claims| claims.items.is_empty()) {
                *schema = widen(schema, old);
            }
        }
        let mut revised = live.clone();
        json_patch::merge(&mut revised, &wanted);
        Ok((revised != *live).then(|| serde_json::from_value(revised)).transpose()?)
    }

    /// The kinds that this Sutler has offered at any time.
    pub(super) async fn installed(&self) -> Result<Vec<ClaimKind>> {
        let definitions = match self.definitions().list(&ListParams::default().labels(MARK)).await {
            Err(error) if has_code(&error, 403) => return Ok(Vec::new()),
            listed => listed?,
        };
        let kind = |crd: Value| {
            let text = |pointer| crd.pointer(pointer)?.as_str().map(str::to_owned);
            let is_ours = crd["metadata"]["annotations"][OFFERED_BY] == self.namespace
                && text("/spec/versions/0/name")? == VERSION;
            let (group, kind, plural) = (text("/spec/group")?, text("/spec/names/kind")?, text("/spec/names/plural")?);
            is_ours.then_some(ClaimKind { group, kind, plural })
        };
        Ok(definitions.items.iter().filter_map(|crd| kind(json!(crd))).collect())
    }

    pub(super) async fn is_crd_terminating(&self, kind: &ClaimKind) -> kube::Result<bool> {
        match self.definitions().get_metadata(&crd_name(kind)).await {
            Err(error) if has_code(&error, 403) => Ok(false),
            crd => Ok(crd?.metadata.deletion_timestamp.is_some()),
        }
    }
}
