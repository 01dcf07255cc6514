//! A way to the test cluster's API server that a test can cut.

use sutler_tests::cluster;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub struct Link {
    pub client: kube::Client,
    up: watch::Sender<bool>,
    _relay: AbortOnDropHandle<()>,
}

impl Link {
    pub async fn new() -> Link {
        let mut config = cluster::config().await;
        let server = config.cluster_url.authority().unwrap().clone();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        config.tls_server_name.get_or_insert_with(|| server.host().into());
        config.cluster_url = format!("https://{}", listener.local_addr().unwrap()).parse().unwrap();

        let (up, state) = watch::channel(true);
        let relay = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(relay(near, server.to_string(), state.clone()));
            }
        });
        Link { client: config.try_into().unwrap(), up, _relay: AbortOnDropHandle::new(relay) }
    }

    pub fn set_up(&self, up: bool) {
        self.up.send_replace(up);
    }
}

async fn relay(mut near: TcpStream, server: String, mut state: watch::Receiver<bool>) {
    let mut far = TcpStream::connect(server).await.unwrap();
    tokio::select! {
        biased;
        _ = state.wait_for(|up| !up) => {}
        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
    }
}
