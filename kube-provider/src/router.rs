//! Reaching Services and pods from outside their cluster, through the API server.

use std::{net::Ipv4Addr, sync::Arc};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::Value;
use sutler_compositions::{
    host::{Route, Router},
    provider::{Cluster, Error, Result},
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::{
    Clusters, Connection, Ref, diagnosis,
    fields::{items, text},
    readiness,
};

/// `[POD.]SERVICE.NAMESPACE.svc[.cluster.local]` and a port.
#[derive(Clone, Debug, PartialEq)]
struct Target {
    pod: Option<String>,
    service: String,
    namespace: String,
    port: u16,
}

impl Target {
    fn parse(host: &str, port: u16) -> Option<Self> {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let name = host.strip_suffix(".cluster.local").unwrap_or(&host).strip_suffix(".svc")?;
        let mut parts = name.rsplitn(3, '.').map(str::to_owned);
        Some(Self { namespace: parts.next()?, service: parts.next()?, pod: parts.next(), port })
    }

    /// The pod that answers now, and its port.
    async fn resolve(&self, api: &Connection) -> Result<(String, u16)> {
        let at = Ref::new("v1", "Service", &self.namespace, &self.service);
        let unreachable = |why: &str| Error::transient(format!("{at} in namespace {} {why}", self.namespace));
        let service = api.get(&at).await?.ok_or_else(|| unreachable("does not exist"))?.body;
        let selector = diagnosis::selector(&service["spec"]["selector"], &[]);
        if selector.is_empty() {
            return Err(Error::permanent(format!(
                "{at} selects no pods, so it cannot be reached from outside its cluster"
            )));
        }
        let pods = api.list(&Ref::new("v1", "Pod", &self.namespace, ""), ("labelSelector", &selector)).await?;
        let answers = |pod: &&Value| match &self.pod {
            Some(name) => pod["spec"]["hostname"] == *name || pod["metadata"]["name"] == *name,
            None if service["spec"]["publishNotReadyAddresses"] == true => !pod["status"]["podIP"].is_null(),
            None => readiness::holds(pod, "Ready", "True").is_some() && pod["metadata"]["deletionTimestamp"].is_null(),
        };
        let pod = pods.iter().find(answers).ok_or_else(|| unreachable("has no pod that is ready for this"))?;
        let name = text(pod, "/metadata/name").to_owned();
        // Names that resolve to a pod's own address get no mapping of ports.
        if self.pod.is_some() || service["spec"]["clusterIP"] == "None" {
            return Ok((name, self.port));
        }
        let offered = items(&service, "/spec/ports").iter().find(|port| port["port"] == self.port);
        let target = offered.map_or(&Value::Null, |port| &port["targetPort"]);
        let mut declared = items(pod, "/spec/containers").iter().flat_map(|container| items(container, "/ports"));
        let by_name = declared.find(|port| target.is_string() && port["name"] == *target);
        let port = by_name.map_or(target, |port| &port["containerPort"]).as_u64().and_then(|port| port.try_into().ok());
        Ok((name, port.ok_or_else(|| unreachable(&format!("has no port {}", self.port)))?))
    }

    async fn forward(&self, api: &Connection, mut socket: TcpStream, (pod, port): (String, u16)) -> Result<()> {
        let pods = Api::<Pod>::namespaced(api.client.clone(), &self.namespace);
        let mut forwarder = pods.portforward(&pod, &[port]).await.map_err(Error::transient_from)?;
        if let Some(mut stream) = forwarder.take_stream(port) {
            socket.set_nodelay(true).map_err(Error::transient_from)?;
            tokio::io::copy_bidirectional(&mut socket, &mut stream).await.map_err(Error::transient_from)?;
        }
        Ok(())
    }

    async fn serve(self, api: Arc<Connection>, listener: TcpListener, first: (String, u16)) {
        let (mut first, mut connections) = (Some(first), JoinSet::new());
        while let Ok((socket, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            let (target, api, known) = (self.clone(), api.clone(), first.take());
            connections.spawn(async move {
                let forward = async {
                    let pod = match known {
                        Some(pod) => pod,
                        None => target.resolve(&api).await?,
                    };
                    target.forward(&api, socket, pod).await
                };
                if let Err(error) = forward.await {
                    tracing::info!(service = target.service, namespace = target.namespace, %error, "a tunnel ended");
                }
            });
        }
    }
}

#[async_trait]
impl Router for Clusters {
    async fn route(&self, cluster: &Cluster, host: &str, port: u16) -> Result<Route> {
        let is_inside = *cluster == Cluster::Home && self.in_cluster;
        let Some(target) = Target::parse(host, port).filter(|_| !is_inside) else {
            return Ok(Route { host: host.to_owned(), port, tunnel: None });
        };
        let api = self.connect(cluster).await?;
        let first = target.resolve(&api).await?;
        let no_listener = |error| Error::transient("cannot listen on loopback for a tunnel").because(error);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(no_listener)?;
        let local = listener.local_addr().map_err(no_listener)?;
        // Dropping the set ends the tunnel.
        let mut tunnel = JoinSet::new();
        tunnel.spawn(target.serve(api, listener, first));
        Ok(Route { host: local.ip().to_string(), port: local.port(), tunnel: Some(Box::new(tunnel)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_of_services_and_pods_need_a_tunnel() {
        let parse = |host| Target::parse(host, 1).map(|it| (it.pod, it.service, it.namespace));
        assert_eq!(parse("db.a.svc"), Some((None, "db".into(), "a".into())));
        assert_eq!(parse("db-0.db.a.svc.cluster.local."), Some((Some("db-0".into()), "db".into(), "a".into())));
        for host in ["a.svc", "db.example.org", "db.a.svc.example.org", "127.0.0.1"] {
            assert_eq!(parse(host), None);
        }
    }
}
