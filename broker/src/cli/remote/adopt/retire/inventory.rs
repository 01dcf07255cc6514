//! What the cluster and the broker have.

use std::collections::HashSet;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{api::ApiResource, core::GroupVersionKind, discovery, error::DiscoveryError};
use reqwest::Method;
use serde_json::Value;
use sutler_crossplane::retire::{Instance, Name, Needs, Object, Role, further_kinds};
use sutler_engine::{BindingView, InstanceFilter, InstanceRef, InstanceView, PhaseName, References};
use sutler_kube_provider::{
    CONCURRENT_REQUESTS,
    fields::{items, text},
};

use super::vshn::{list, resource};
use crate::cli::remote::{client::Client, listings};

/// In the stored version, as any other may need the conversion webhook of a provider that is stopped.
pub fn stored_kind(crd: &Value) -> ApiResource {
    let served = items(crd, "/spec/versions").iter().filter(|version| version["served"] == true);
    let version = served.max_by_key(|version| version["storage"] == true).map_or("", |it| text(it, "/name"));
    let api_version = format!("{}/{version}", text(crd, "/spec/group"));
    let plural = text(crd, "/spec/names/plural").to_owned();
    ApiResource { plural, ..resource(&api_version, text(crd, "/spec/names/kind")) }
}

fn object(kind: &ApiResource, role: Role, body: Value) -> Object {
    let [namespace, name] = ["/metadata/namespace", "/metadata/name"].map(|at| text(&body, at).to_owned());
    let ApiResource { api_version, kind, plural, .. } = kind.clone();
    Object { name: Name { api_version, kind, namespace, name, plural }, role, body }
}

async fn list_all(client: &kube::Client, kinds: &[(ApiResource, Role)]) -> Result<Vec<Object>> {
    let lists = stream::iter(kinds).map(async |(kind, role)| {
        anyhow::Ok(list(client, kind, "").await?.into_iter().map(|body| object(kind, *role, body)).collect::<Vec<_>>())
    });
    lists.buffered(CONCURRENT_REQUESTS).try_concat().await
}

pub async fn objects(client: &kube::Client, needs: &Needs) -> Result<Vec<Object>> {
    let of_crds = resource("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    let mut crds = list(client, &of_crds, "").await?;
    let of_definitions = crds.iter().find(|crd| Role::defined_by(crd, &[]) == Role::Definition).map(stored_kind);
    let of_definitions = of_definitions.context("this cluster has no Crossplane; check the kubeconfig")?;
    let definitions = list(client, &of_definitions, "").await?;
    let kinds = crds.iter().map(|crd| (stored_kind(crd), Role::defined_by(crd, &definitions)));
    let (others, crossplanes): (Vec<_>, Vec<_>) = kinds.partition(|(_, role)| *role == Role::Other);
    let mut objects = list_all(client, &crossplanes).await?;

    let identity = |kind: &ApiResource| (kind.group.clone(), kind.kind.clone());
    let mut listed: HashSet<_> = crossplanes.iter().map(|(kind, _)| kind).chain([&of_crds]).map(identity).collect();
    let mut further = Vec::new();
    for (api_version, kind) in further_kinds(&objects, needs) {
        let named = resource(&api_version, &kind);
        // A release tells only the names of its kinds.
        let fits = |it: &&ApiResource| it.kind == kind && (api_version == "*" || it.group == named.group);
        let mut served: Vec<_> = others.iter().map(|(kind, _)| kind).filter(fits).cloned().collect();
        if served.is_empty() && !api_version.contains('*') {
            served.extend(discover(client, &named).await?);
        }
        further.extend(served.into_iter().filter(|kind| listed.insert(identity(kind))).map(|kind| (kind, Role::Other)));
    }
    objects.extend(list_all(client, &further).await?);
    // Their schemas are large, and name no object.
    crds.iter_mut().for_each(|crd| crd["spec"]["versions"] = Value::Null);
    objects.extend(crds.into_iter().map(|crd| object(&of_crds, Role::Other, crd)));
    Ok(objects)
}

/// A catalog may make kinds that only another cluster has.
async fn discover(client: &kube::Client, named: &ApiResource) -> Result<Option<ApiResource>> {
    match discovery::pinned_kind(client, &GroupVersionKind::gvk(&named.group, &named.version, &named.kind)).await {
        Ok((kind, _)) => Ok(Some(kind)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        Err(kube::Error::Discovery(DiscoveryError::MissingKind(_))) => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot look up the kind {}", named.kind)),
    }
}

pub async fn needs(client: &Client) -> Result<Needs> {
    let References { reads, kinds } = client.json(client.request(Method::GET, &["references"])).await?;
    Ok(Needs {
        reads: reads.into_iter().map(|it| [it.kind, it.namespace, it.name]).collect(),
        kinds: kinds.into_iter().map(|it| (it.api_version, it.kind)).collect(),
    })
}

pub async fn instances(client: &Client) -> Result<Vec<Instance>> {
    let trouble = |standing: PhaseName| (standing != PhaseName::Ready).then(|| standing.name().to_owned());
    let complete = async |view: InstanceView| {
        let reference = InstanceRef::new(&view.owner.platform, &view.id);
        let InstanceView { id, slug, standing, bindings, .. } = view;
        let mut instance = Instance { id, slug, trouble: trouble(standing), bindings: Default::default() };
        if bindings > 0 && instance.is_adopted_composite() {
            let bindings: Vec<BindingView> = client.json(client.about(Method::GET, &reference, &["bindings"])).await?;
            instance.bindings = bindings.into_iter().map(|it| (it.id, trouble(it.standing))).collect();
        }
        anyhow::Ok(instance)
    };
    let views = listings::instances(client, InstanceFilter::default()).await?;
    stream::iter(views).map(&complete).buffered(CONCURRENT_REQUESTS).try_collect().await
}
