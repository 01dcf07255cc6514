//! The HTTP server: its socket, its routes and its orderly end.

mod body;
mod health;
mod http10;
mod observe;
mod tls;
mod wrong_method;

use std::{
    net::{TcpListener, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use actix_web::{
    HttpServer,
    middleware::from_fn,
    web::{Data, ServiceConfig},
};
use anyhow::{Context, Result, ensure};
pub use body::{read_bytes, read_json};
pub use observe::request_identity;
use tokio::{
    net::TcpSocket,
    signal::unix::{SignalKind, signal},
};
pub use wrong_method::explain_wrong_method;

use crate::{
    app::App,
    environment::variable,
    osb, portal,
    wiring::{Running, period},
};

/// How long a request may go on waiting for its operation once this replica has stopped acting.
const LAST_WAIT: Duration = Duration::from_secs(3);
/// Longer than the idle time of common load balancers, so that it is they who close a connection.
const KEEP_ALIVE: Duration = Duration::from_secs(95);

fn routes(config: &mut ServiceConfig) {
    health::configure(config);
    osb::configure(config);
    portal::configure(config);
    crate::api::configure(config);
}

#[derive(clap::Args)]
#[group(id = "server")]
#[command(next_help_heading = "Server")]
pub struct Options {
    /// Port 0 picks a free one [default: OSB_HTTP_LISTEN_ADDR, or 127.0.0.1:8080, or :8080 in a cluster]
    #[arg(long, env = "SUTLER_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address at which users reach this server
    #[arg(long, env = "SUTLER_PUBLIC_URL", value_name = "URL", value_parser = web_address)]
    pub public_url: Option<String>,
    /// Serve HTTPS with this PEM chain. A renewed one is picked up
    #[arg(long, env = "SUTLER_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "SUTLER_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long a request's head or body may take to arrive [default: OSB_HTTP_READ_TIMEOUT, or 30s]
    #[arg(long, env = "SUTLER_READ_TIMEOUT", value_name = "TIME", value_parser = period)]
    read_timeout: Option<Duration>,
}

fn web_address(text: &str) -> Result<String> {
    let url = url::Url::parse(text)?;
    let is_plain = url.query().is_none() && url.fragment().is_none();
    ensure!(["http", "https"].contains(&url.scheme()) && is_plain, "write it as https://HOST");
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

pub struct Socket {
    listener: TcpListener,
    tls: Option<rustls::ServerConfig>,
    pub read_timeout: Duration,
}

impl Options {
    pub fn open(&self, in_cluster: bool) -> Result<Socket> {
        let usual = if in_cluster { ":8080" } else { "127.0.0.1:8080" };
        let mut address = self.listen.clone().or_else(|| variable("OSB_HTTP_LISTEN_ADDR")).unwrap_or(usual.into());
        if address.starts_with(':') {
            address.insert_str(0, "0.0.0.0");
        }
        let listener = listen(&address).with_context(|| format!("cannot listen on {address}"))?;
        let inherited = variable("OSB_HTTP_READ_TIMEOUT").map(|text| period(&text));
        let inherited = inherited.transpose().context("OSB_HTTP_READ_TIMEOUT")?;
        let tls = self.tls_cert.clone().zip(self.tls_key.clone()).map(|(cert, key)| tls::config(cert, key));
        Ok(Socket {
            listener,
            tls: tls.transpose()?,
            read_timeout: self.read_timeout.or(inherited).unwrap_or(Duration::from_secs(30)),
        })
    }
}

/// With a backlog long enough for a platform that opens a connection for each request.
fn listen(address: &str) -> Result<TcpListener> {
    let address = address.to_socket_addrs()?.next().context("the host has no address")?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(1024)?.into_std()?)
}

/// Serves until SIGTERM or SIGINT.
pub async fn serve(socket: Socket, app: Data<App>, running: Running) -> Result<()> {
    let requests = Data::new(observe::Requests::new(&app.registry)?);
    let url = format!("{}://{}", if socket.tls.is_some() { "https" } else { "http" }, socket.listener.local_addr()?);
    let stop = stop_when_told(app.clone(), running)?;
    let server = HttpServer::new(move || {
        let routed = actix_web::App::new().app_data(app.clone()).app_data(requests.clone()).configure(routes);
        routed.wrap(from_fn(http10::without_chunks)).wrap(from_fn(observe::observe))
    })
    .tcp_nodelay(true)
    .keep_alive(KEEP_ALIVE)
    .client_request_timeout(socket.read_timeout)
    .shutdown_timeout(LAST_WAIT.as_secs() + 2)
    .shutdown_signal(stop);
    let server = match socket.tls {
        Some(tls) => server.listen_rustls_0_23(socket.listener, tls)?,
        None => server.listen(socket.listener)?,
    };
    tracing::info!(url, "listening");
    server.run().await?;
    tracing::info!("stopped");
    Ok(())
}

/// The engine stops first, while `/readyz` turns traffic away: its connections to the store may be running on the
/// server's threads, and it needs them to hand the Lease on.
fn stop_when_told(app: Data<App>, running: Running) -> Result<impl Future<Output = ()> + Send + 'static> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("draining");
        app.draining.cancel();
        running.stop().await;
        tokio::spawn(async move {
            tokio::time::sleep(LAST_WAIT).await;
            app.closing.cancel();
        });
    })
}
