//! End-to-end tests and benchmarks, and the kit that they share.

pub mod broker;
pub mod cluster;
mod control_plane;
pub mod moto;
pub mod provider;
mod proxy;
mod registry;
pub mod s3;
pub mod sql;
pub mod stub;
pub mod tofu;
pub mod wait;

use std::{
    fs::File,
    net::TcpListener,
    path::{Path, PathBuf},
    time::Duration,
};

pub use broker::{Broker, Store};
use parking_lot::Mutex;
pub use proxy::Proxy;
pub use registry::Registry;

/// The root of the checkout.
pub fn repo_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the kit is inside the checkout").to_owned()
}

/// A loopback port that nothing listens on, and that no other running test is given. It is below the ephemeral
/// range, and apart from the ranges of the test cluster and of the `port` kind.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<File>> = Mutex::new(Vec::new());
    let folder = std::env::temp_dir().join(format!("sutler-test-ports-{}", rustix::process::getuid().as_raw()));
    std::fs::create_dir_all(&folder).expect("a folder for port claims");
    for _ in 0..1000 {
        let port: u16 = rand::random_range(12_000..18_000);
        let claim = File::create(folder.join(port.to_string())).expect("a port claim");
        if claim.try_lock().is_ok() && TcpListener::bind(("127.0.0.1", port)).is_ok() {
            CLAIMS.lock().push(claim);
            return port;
        }
    }
    panic!("no free port was found");
}

/// `PREFIX-` and ten random characters: a DNS label, if the prefix is one.
pub fn random_name(prefix: &str) -> String {
    format!("{prefix}-{}", &uuid::Uuid::new_v4().simple().to_string()[..10])
}

/// The client's own limits, of a second and less, are too short for a busy machine.
pub async fn connect_redis(uri: &str) -> redis::RedisResult<redis::aio::MultiplexedConnection> {
    let config = redis::AsyncConnectionConfig::new().set_connection_timeout(Some(Duration::from_secs(10)));
    let config = config.set_response_timeout(Some(wait::PATIENCE));
    redis::Client::open(uri)?.get_multiplexed_async_connection_with_config(&config).await
}

/// For threads outside the test's runtime.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime").block_on(future)
}
