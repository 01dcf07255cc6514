//! `verify-ca` for the SQL drivers.
//!
//! Their own mode of that name trusts the public authorities beside the given one, so anyone's certificate would pass.
//! They take no other verifier and no open socket. So they dial a port on loopback, from which Sutler goes on.

use std::{io, net::Ipv4Addr, sync::Arc};

use rustls::ServerConfig;
use sutler_compositions::{
    host::Route,
    provider::{Error, Result},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    server::{Server, TlsMode},
    tls::{Connector, crypto},
};

/// Each says something in the clear before TLS begins.
#[derive(Clone, Copy)]
pub enum Protocol {
    Mysql,
    Postgres,
}

/// For one connection. It holds no login, so whoever else dials the port gains nothing.
pub struct Bridge {
    pub port: u16,
    listener: TcpListener,
    acceptor: TlsAcceptor,
    connector: Connector,
}

impl Bridge {
    pub const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;

    pub async fn open(server: &Server) -> Result<Self> {
        let connector = Connector::new(server, TlsMode::VerifyCa)?;
        let failed = |error| Error::transient("cannot listen on loopback").because(error);
        let listener = TcpListener::bind((Self::HOST, 0)).await.map_err(failed)?;
        let port = listener.local_addr().map_err(failed)?.port();
        Ok(Self { port, listener, acceptor: acceptor()?, connector })
    }

    /// Links the driver that dials `port` to the server. The driver must insist on TLS, and check no certificate.
    pub async fn link(self, route: &Route, protocol: Protocol) -> io::Result<()> {
        let mut server = TcpStream::connect((route.host.as_str(), route.port)).await?;
        let (mut driver, _) = self.listener.accept().await?;
        server.set_nodelay(true)?;
        driver.set_nodelay(true)?;
        match protocol {
            Protocol::Mysql => {
                pass_mysql_packet(&mut server, &mut driver).await?; // the greeting
                pass_mysql_packet(&mut driver, &mut server).await?; // SSLRequest
            }
            Protocol::Postgres => {
                pass(8, &mut driver, &mut server).await?; // SSLRequest
                pass(1, &mut server, &mut driver).await?; // yes or no
            }
        }
        // If the server has no TLS, the driver says so and sends nothing more.
        driver.peek(&mut [0]).await?;
        let mut server = self.connector.connect(server).await?;
        let mut driver = self.acceptor.accept(driver).await?;
        // It ends when the driver hangs up.
        tokio::spawn(async move { copy_bidirectional(&mut driver, &mut server).await });
        Ok(())
    }
}

/// The driver's side has TLS too, because MySQL's login differs with and without it.
fn acceptor() -> Result<TlsAcceptor> {
    let own = rcgen::generate_simple_self_signed([Bridge::HOST.to_string()]).map_err(Error::permanent_from)?;
    let config =
        ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions().and_then(|config| {
            config.with_no_client_auth().with_single_cert(vec![own.cert.der().clone()], own.signing_key.into())
        });
    Ok(Arc::new(config.map_err(Error::permanent_from)?).into())
}

async fn pass(length: usize, from: &mut TcpStream, to: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).await?;
    to.write_all(&bytes).await?;
    Ok(bytes)
}

async fn pass_mysql_packet(from: &mut TcpStream, to: &mut TcpStream) -> io::Result<()> {
    let header = pass(4, from, to).await?;
    let length = u32::from_le_bytes([header[0], header[1], header[2], 0]);
    pass(length as usize, from, to).await.map(drop)
}
