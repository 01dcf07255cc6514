//! The store for replicas: custom resources in one namespace. A row's version is its resourceVersion.

mod election;
mod install;
mod key_secret;
mod request;
mod watch;

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::stream::BoxStream;
use kube::api::{Api, DeleteParams, DynamicObject, ListParams, ObjectList, ObjectMeta, PostParams, Preconditions};
use serde::Deserialize;
use serde_json::json;

pub(crate) use self::election::Election;
pub use self::install::crds;
use self::key_secret::KeySecret;
use self::request::{send, send_for};
use crate::backend::{Backend, Content, Entry, Event, Row, Table};
use crate::{Error, Result};

const PAGE: u32 = 500;
/// Far longer than a healthy watch takes to deliver.
const CATCH_UP: Duration = Duration::from_secs(1);

pub(crate) struct Kubernetes {
    tables: HashMap<Table, Api<DynamicObject>>,
}

pub(crate) async fn open(client: &kube::Client, namespace: &str) -> Result<(Kubernetes, KeySecret)> {
    let api = |table| Api::namespaced_with(client.clone(), namespace, &install::resource(table));
    let tables: HashMap<_, _> = Table::all().map(|table| (table, api(table))).collect();
    let probes: Vec<_> = tables.iter().map(|(table, api)| install::serve(client, *table, api)).collect();
    if !futures::future::try_join_all(probes).await?.contains(&true) {
        install::create_namespace(client, namespace).await?;
    }
    Ok((Kubernetes { tables }, KeySecret::new(client, namespace)))
}

fn version_of(metadata: &ObjectMeta) -> Result<u64> {
    let version = metadata.resource_version.as_deref().and_then(|text| text.parse().ok());
    version.ok_or_else(|| Error::unavailable("the Kubernetes API server gave a resourceVersion that is no number"))
}

/// A mangled object still gives a row, which is then found unreadable, not absent.
fn row(object: DynamicObject) -> Result<Row> {
    let spec = &object.data["spec"];
    let content = Content {
        summary: Deserialize::deserialize(&spec["summary"]).unwrap_or_default(),
        sealed: spec["sealed"].as_str().and_then(|text| STANDARD.decode(text).ok()).unwrap_or_default(),
    };
    Ok(Row { version: version_of(&object.metadata)?, key: object.metadata.name.unwrap_or_default(), content })
}

async fn all_pages<K: Clone, T, F: Future<Output = kube::Result<ObjectList<K>>>>(
    page: impl Fn(ListParams) -> F,
    convert: impl Fn(K) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let mut continue_token = None;
    loop {
        let list = send(page(ListParams { limit: Some(PAGE), continue_token, ..Default::default() })).await?;
        for item in list.items {
            items.push(convert(item)?);
        }
        continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if continue_token.is_none() {
            return Ok(items);
        }
    }
}

#[async_trait]
impl Backend for Kubernetes {
    async fn get(&self, table: Table, key: &str) -> Result<Option<Row>> {
        send_for(key, self.tables[&table].get(key)).await?.map(row).transpose()
    }

    async fn list(&self, table: Table) -> Result<Vec<Row>> {
        let api = &self.tables[&table];
        all_pages(|params| async move { api.list(&params).await }, row).await
    }

    async fn entries(&self, table: Table) -> Result<Vec<Entry>> {
        let api = &self.tables[&table];
        let entry = |object: kube::core::PartialObjectMeta<DynamicObject>| {
            let second = object.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second());
            Ok(Entry {
                version: version_of(&object.metadata)?,
                created: jiff::Timestamp::from_second(second).map_err(Error::caused_by)?,
                key: object.metadata.name.unwrap_or_default(),
            })
        };
        all_pages(|params| async move { api.list_metadata(&params).await }, entry).await
    }

    async fn put(&self, table: Table, key: &str, content: Content, replaces: Option<u64>) -> Result<u64> {
        let api = &self.tables[&table];
        let spec = json!({"spec": {"summary": content.summary, "sealed": STANDARD.encode(&content.sealed)}});
        let mut object = DynamicObject::new(key, &install::resource(table)).data(spec);
        let written = match replaces {
            None => send(api.create(&PostParams::default(), &object)).await?,
            // The API server would read this as no version at all.
            Some(0) => return Err(Error::Conflict),
            Some(version) => {
                object.metadata.resource_version = Some(version.to_string());
                // One empty entry turns off the tracking of who wrote which field, which a record has no use for.
                object.metadata.managed_fields = Some(vec![Default::default()]);
                send_for(key, api.replace(key, &PostParams::default(), &object)).await?.ok_or(Error::Conflict)?
            }
        };
        version_of(&written.metadata)
    }

    async fn delete(&self, table: Table, key: &str, version: Option<u64>) -> Result<()> {
        let only = |version: u64| Preconditions { resource_version: Some(version.to_string()), uid: None };
        let params = DeleteParams { preconditions: version.map(only), ..Default::default() };
        send_for(key, self.tables[&table].delete(key, &params)).await.map(drop)
    }

    fn watch(&self, table: Table) -> BoxStream<'static, Event> {
        watch::events(self.tables[&table].clone(), table)
    }

    async fn let_replicas_catch_up(&self) {
        tokio::time::sleep(CATCH_UP).await;
    }
}
