//! The `port` kind: a loopback port that is one resource's own.
//!
//! Each port in use has a symbolic link, named by its number, whose text is the resource's name. Making a link is
//! atomic and lasts, so a port is not given out again while its program is down or the broker is starting.

use std::{
    fs,
    hash::{BuildHasher, RandomState},
    io,
    net::{Ipv4Addr, TcpListener},
    ops::{Range, RangeInclusive},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sutler_compositions::{
    host::Host,
    kind::{Kind, schema_of},
    provider::{Deletion, Error, Observation, Provider, Request, Result, State},
};

use crate::{create_private_dir, unless_absent};

/// Below the usual ephemeral ranges and Kubernetes' node ports.
const PORTS: Range<u16> = 20_000..30_000;

/// A free port on 127.0.0.1. It has no settings.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Spec {}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Memo {
    port: u16,
    /// Others may have read it, so it never changes again.
    given: bool,
}

pub fn kind() -> Kind {
    Kind::generated("port", schema_of::<Spec>)
}

pub struct Ports {
    links: PathBuf,
}

impl Ports {
    pub fn new(links: PathBuf) -> Self {
        Self { links }
    }

    fn link(&self, port: u16) -> PathBuf {
        self.links.join(port.to_string())
    }

    fn holds(&self, request: &Request, port: u16) -> bool {
        fs::read_link(self.link(port)).is_ok_and(|holder| holder == Path::new(&request.name))
    }

    fn reserve(&self, request: &Request, port: u16) -> Result<bool> {
        match create_private_dir(&self.links).and_then(|()| symlink(&request.name, self.link(port))) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && self.links.is_dir() => {
                Ok(self.holds(request, port))
            }
            Err(error) => Err(self.unwritable(error)),
        }
    }

    fn choose(&self) -> Result<Memo> {
        let mut candidates = candidates(ephemeral_range());
        let start = RandomState::new().hash_one(()) as usize % candidates.len();
        candidates.rotate_left(start);
        let free =
            |port: &u16| !self.link(*port).is_symlink() && TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
        let port = candidates.into_iter().find(free);
        let port = port.ok_or_else(|| Error::transient(format!("no port is free in {PORTS:?}")))?;
        Ok(Memo { port, given: false })
    }

    fn unwritable(&self, error: io::Error) -> Error {
        Error::transient(format!("cannot write to {}", self.links.display())).because(error)
    }
}

#[async_trait]
impl Provider for Ports {
    fn kind(&self) -> Kind {
        kind()
    }

    async fn observe(&self, request: &Request, _host: &dyn Host) -> Result<Observation> {
        Ok(match request.memo::<Option<Memo>>()? {
            Some(memo) if memo.given && self.holds(request, memo.port) => observation(State::Current, memo),
            Some(memo) => observation(State::Outdated, memo),
            None => observation(State::Absent, self.choose()?),
        })
    }

    async fn apply(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        let mut stored = request.memo::<Option<Memo>>()?;
        loop {
            match stored {
                Some(Memo { port, .. }) if self.reserve(request, port)? => {
                    return Ok(observation(State::Current, Memo { port, given: true }));
                }
                Some(Memo { port, given: true }) => {
                    return Err(Error::permanent(format!("its port {port} belongs to another resource here")));
                }
                _ => {
                    stored = Some(self.choose()?);
                    host.checkpoint(json!(stored)).await?;
                }
            }
        }
    }

    fn adopt_value(&self, value: &str) -> Result<serde_json::Value> {
        let port = value.parse().ok().filter(|port| *port > 0);
        Ok(json!(Memo { port: port.ok_or_else(|| Error::permanent("the given value is not a port"))?, given: true }))
    }

    async fn delete(&self, request: &Request, _host: &dyn Host) -> Result<Deletion> {
        if let Some(memo) = request.memo::<Option<Memo>>()?.filter(|memo| self.holds(request, memo.port)) {
            unless_absent(fs::remove_file(self.link(memo.port))).map_err(|error| self.unwritable(error))?;
        }
        Ok(Deletion::Gone)
    }
}

fn observation(state: State, memo: Memo) -> Observation {
    let readable = if memo.given { json!({"value": memo.port}) } else { json!({}) };
    Observation { state, readable, memo: json!(memo), ..Observation::default() }
}

/// An outgoing connection could take a port of the ephemeral range while its program is down.
fn candidates(ephemeral: Option<RangeInclusive<u16>>) -> Vec<u16> {
    let outside: Vec<u16> = PORTS.filter(|port| !ephemeral.as_ref().is_some_and(|it| it.contains(port))).collect();
    if outside.is_empty() { PORTS.collect() } else { outside }
}

fn ephemeral_range() -> Option<RangeInclusive<u16>> {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let (low, high) = text.trim().split_once('\t')?;
    Some(low.parse().ok()?..=high.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_widened_ephemeral_range_is_avoided_where_possible() {
        assert_eq!(candidates(Some(20_002..=60_999)), [20_000, 20_001]);
        assert_eq!(candidates(Some(1024..=65_535)).len(), PORTS.len());
    }
}
