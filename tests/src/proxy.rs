//! A TCP relay on loopback that a test can cut.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    select,
    sync::watch,
};

use crate::free_port;

/// It has a thread of its own, so it keeps relaying while the test blocks. It ends on drop.
pub struct Proxy {
    pub port: u16,
    open: watch::Sender<bool>,
}

impl Proxy {
    pub fn to(target: SocketAddr) -> Self {
        let port = free_port();
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).expect("a free port");
        listener.set_nonblocking(true).expect("a socket");
        let (open, state) = watch::channel(true);
        std::thread::spawn(move || crate::block_on(serve(listener, target, state)));
        Self { port, open }
    }

    /// Closes every connection, and each new one at once.
    pub fn cut_off(&self) {
        self.open.send_replace(false);
    }

    pub fn reconnect(&self) {
        self.open.send_if_modified(|open| !std::mem::replace(open, true));
    }
}

async fn serve(listener: std::net::TcpListener, target: SocketAddr, mut open: watch::Receiver<bool>) {
    let listener = TcpListener::from_std(listener).expect("a socket");
    loop {
        select! {
            biased;
            changed = open.changed() => if changed.is_err() { return },
            Ok((near, _)) = listener.accept() => if *open.borrow_and_update() {
                tokio::spawn(relay(near, target, open.clone()));
            },
        }
    }
}

async fn relay(mut near: TcpStream, target: SocketAddr, mut open: watch::Receiver<bool>) -> std::io::Result<()> {
    let mut far = TcpStream::connect(target).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    select! {
        biased;
        _ = open.changed() => Ok(()),
        copied = copy_bidirectional(&mut near, &mut far) => copied.map(drop),
    }
}
