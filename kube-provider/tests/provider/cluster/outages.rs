use std::net::SocketAddr;

use serde_json::json;
use sutler_compositions::provider::State;
use sutler_tests::{
    cluster,
    provider::{MAIN, MemoryHost},
    wait::eventually,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

use super::{Fixture, rig_for};

/// Passes connections on while `open` is true, and cuts them when it is not.
async fn gate(to: String, open: watch::Receiver<bool>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut far, mut open) = (TcpStream::connect(&to).await.unwrap(), open.clone());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = open.wait_for(|open| !open) => {}
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                }
            });
        }
    });
    address
}

#[tokio::test]
async fn an_outage_is_never_taken_for_a_deletion_and_what_it_hid_is_noticed() {
    let mut rig = Fixture::new(json!({"apiVersion": "v1", "kind": "ConfigMap"})).await;
    let (mut config, open) = (cluster::config().await, watch::Sender::new(true));
    let address = gate(config.cluster_url.authority().unwrap().to_string(), open.subscribe()).await;
    config.tls_server_name = config.cluster_url.host().map(str::to_owned);
    config.cluster_url = format!("https://{address}").parse().unwrap();
    rig.rig = rig_for(rig.spec().clone(), config);
    rig.converge().await.unwrap();

    open.send_replace(false);
    let error = eventually("the outage shows", || async { rig.observe().await.err() }).await;
    assert!(!error.permanent && error.message.contains("cannot be reached"), "{error}");
    assert!((rig.providers)()[0].delete(&rig.request(MAIN), &MemoryHost::new()).await.is_err());
    rig.kubectl("delete cm it").await;
    open.send_replace(true);
    assert_eq!(rig.next_state().await, State::Drifted("ConfigMap/it was deleted".into()));
}
