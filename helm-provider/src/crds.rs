//! A chart's `crds/` folder. What is there belongs to no release: it is made if it is missing, and only ever extended.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use sutler_compositions::provider::{Error, Health, OWNER_LABEL, Result};
use sutler_kube_provider::{
    CONCURRENT_REQUESTS, Live, Ref,
    definitions::{covers, defined_kinds},
    fields::{self, annotation, label},
};

use crate::{
    manifest,
    release::{Release, named_once},
    render::Input,
};

/// The API server takes a moment to serve a new kind.
const ESTABLISHING: Duration = Duration::from_secs(20);

pub struct CrdChange {
    pub object: Value,
    /// What it extends.
    pub live: Option<Live>,
}

/// Whether it came from a `crds/` folder, and lacks something that `wanted` has and nothing else.
fn is_extended_by(live: &Live, wanted: &Value) -> bool {
    let has_owner = label(&live.body, OWNER_LABEL).or(annotation(&live.body, "meta.helm.sh/release-name")).is_some();
    live.is_written_by_helm() && !has_owner && covers(wanted, &live.body) && !covers(&live.body, wanted)
}

impl Release<'_> {
    /// Writes nothing.
    pub async fn crd_changes(&self, input: Input<'_>) -> Result<Vec<CrdChange>> {
        if !input.chart.traits.has_crds {
            return Ok(Vec::new());
        }
        let crds = self.provider.charts.crds(input.chart, input.host).await?;
        let version = self.client.api.discovery("/version").await?.map(|document| document.json).unwrap_or_default();
        let version: Value = serde_json::from_str(&version).map_err(Error::transient_from)?;
        let version = format!("--kube-version={}", fields::text(&version, "/gitVersion"));
        let printed = self.run_helm(&["template", "--include-crds", &version], &crds, input.values, None).await?;
        let objects = named_once(manifest::parse(&String::from_utf8_lossy(&printed))?);
        let changes: Vec<_> = objects.into_iter().map(|object| self.crd_change(object)).collect();
        let changes: Vec<_> = stream::iter(changes).buffered(CONCURRENT_REQUESTS).try_collect().await?;
        Ok(changes.into_iter().flatten().collect())
    }

    async fn crd_change(&self, mut object: Value) -> Result<Option<CrdChange>> {
        fields::normalize(&mut object)?;
        self.client.api.place(&mut object, &self.spec.namespace).await?;
        let at = Ref::of(&object);
        Ok(match self.client.api.get(&at).await? {
            Some(live) if live.is_terminating() => {
                return Err(Error::transient(format!("{at} is still being deleted")));
            }
            Some(live) if !is_extended_by(&live, &object) => None,
            live => Some(CrdChange { object, live }),
        })
    }

    /// Returns once their kinds are served.
    pub async fn apply_crds(&self, changes: &[CrdChange]) -> Result<()> {
        let applies: Vec<_> = changes.iter().map(|change| self.apply_crd(change)).collect();
        stream::iter(applies).buffered(CONCURRENT_REQUESTS).collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn apply_crd(&self, CrdChange { object, live }: &CrdChange) -> Result<()> {
        let (api, at) = (&self.client.api, Ref::of(object));
        self.client.apply_unowned(object, live.as_ref()).await?;
        let established = async {
            for kind in defined_kinds(object).collect::<Vec<_>>() {
                while !api.serves(&kind).await? {
                    if let Some(live) = api.get(&at).await?
                        && let Health::Failed(cause) = api.health(&live.body).await
                    {
                        return Err(Error::permanent(format!("{at}: {cause}")));
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
            Ok(())
        };
        let late = |_| Error::transient(format!("{at} is not established yet"));
        tokio::time::timeout(ESTABLISHING, established).await.map_err(late)?
    }
}
