//! A backend together with its keys: everything goes in sealed and comes out opened.
//!
//! One row, the seal, ties keys to state. The key that it is sealed under is the one that all replicas seal with, and
//! it lists the keys that other rows may still need.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::backend::{Backend, Content, Event, KeyHome, Row, Table};
use crate::envelope::{self, Fault};
use crate::keys::{self, KeyId, KeyRing};
use crate::{Error, Result};

pub(crate) const SEAL: &str = "sutler";

#[derive(Serialize, Deserialize)]
pub(crate) struct Seal {
    pub needed: Vec<KeyId>,
    /// Derived keys come from here, so that they are the same on every replica during and after a rotation.
    root: [u8; 32],
}

impl Seal {
    fn parse(body: &[u8]) -> Result<Seal> {
        serde_json::from_slice(body).map_err(|_| Fault::Damaged.at(Table::Seal, SEAL))
    }

    pub async fn write(&self, backend: &dyn Backend, ring: &KeyRing, id: KeyId, replaces: Option<u64>) -> Result<u64> {
        let body = serde_json::to_vec(self).map_err(Error::caused_by)?;
        let sealed = seal_under(ring, id, Table::Seal, SEAL, &body)?;
        backend.put(Table::Seal, SEAL, Content { summary: BTreeMap::new(), sealed }, replaces).await
    }
}

/// The key to seal with, and the version of the seal that named it.
#[derive(Clone, Copy)]
pub(crate) struct Current {
    pub key: KeyId,
    pub version: u64,
}

impl Current {
    fn of(seal: &Row) -> Result<Current> {
        let key = envelope::key_id(&seal.content.sealed).map_err(|fault| fault.at(Table::Seal, SEAL))?;
        Ok(Current { key, version: seal.version })
    }
}

pub(crate) struct Vault {
    pub backend: Arc<dyn Backend>,
    /// None if the keys were given.
    pub home: Option<Box<dyn KeyHome>>,
    ring: RwLock<KeyRing>,
    current: RwLock<Current>,
    /// Shared by writes in flight, so that a rotation can wait for those under the old key.
    pub writes: tokio::sync::RwLock<()>,
    root: [u8; 32],
}

impl Vault {
    pub async fn open(backend: Arc<dyn Backend>, home: Box<dyn KeyHome>, given: Option<KeyRing>) -> Result<Vault> {
        loop {
            // State is read before keys: another replica makes the key first, so state that is seen has its key.
            let seal = backend.get(Table::Seal, SEAL).await?;
            let witness = match &seal {
                Some(row) => Some((Table::Seal, row.clone())),
                None => any_row(&*backend).await?,
            };
            let ring = match &given {
                Some(ring) => ring.clone(),
                None => own_ring(&*home, witness.is_some()).await?,
            };
            let source = if given.is_some() { "the given sealing keys".to_owned() } else { home.to_string() };
            let mut needed = Vec::new();
            if let Some((table, row)) = &witness {
                needed.push(envelope::key_id(&row.content.sealed).map_err(|fault| fault.at(*table, &row.key))?);
                require(&ring, &needed, &source)?;
            }
            let Some(row) = seal else {
                needed.push(ring.newest());
                needed.dedup();
                match (Seal { needed, root: keys::random()? }).write(&*backend, &ring, ring.newest(), None).await {
                    Ok(_) | Err(Error::Conflict) => continue,
                    Err(error) => return Err(error),
                }
            };
            let body = envelope::open(&ring, Table::Seal, SEAL, &row.content.sealed);
            let seal = Seal::parse(&body.map_err(|fault| fault.at(Table::Seal, SEAL))?)?;
            require(&ring, &seal.needed, &source)?;
            return Ok(Vault {
                backend,
                home: given.is_none().then_some(home),
                ring: RwLock::new(ring),
                current: RwLock::new(Current::of(&row)?),
                writes: tokio::sync::RwLock::new(()),
                root: seal.root,
            });
        }
    }

    pub fn ring(&self) -> KeyRing {
        self.ring.read().clone()
    }

    pub fn derive_key(&self, purpose: &str) -> [u8; 32] {
        keys::derive(&self.root, purpose)
    }

    /// The key ring, read again from its home if it lacks `id`: another replica may have rotated.
    async fn ring_with(&self, id: KeyId) -> Result<KeyRing> {
        if self.ring().find(id).is_none() {
            self.reload().await?;
        }
        Ok(self.ring())
    }

    pub async fn reload(&self) -> Result<()> {
        if let Some(home) = &self.home {
            let fresh = own_ring(&**home, true).await?;
            let mut ring = self.ring.write();
            // Keys are only ever added, so a shorter ring is the answer to an earlier read.
            if fresh.len() >= ring.len() {
                *ring = fresh;
            }
        }
        Ok(())
    }

    pub async fn unseal(&self, table: Table, row: &Row) -> Result<Vec<u8>> {
        let locate = |fault: Fault| fault.at(table, &row.key);
        let ring = self.ring_with(envelope::key_id(&row.content.sealed).map_err(locate)?).await?;
        envelope::open(&ring, table, &row.key, &row.content.sealed).map_err(locate)
    }

    pub async fn put(
        &self,
        table: Table,
        key: &str,
        summary: BTreeMap<String, String>,
        body: &[u8],
        replaces: Option<u64>,
    ) -> Result<u64> {
        let _in_flight = self.writes.read().await;
        let id = self.current.read().key;
        let sealed = seal_under(&self.ring_with(id).await?, id, table, key, body)?;
        self.backend.put(table, key, Content { summary, sealed }, replaces).await
    }

    /// Reads the seal, and seals under its key from now on.
    pub async fn read_seal(&self) -> Result<(Current, Seal)> {
        let row = self.backend.get(Table::Seal, SEAL).await?;
        let row = row.ok_or_else(|| Error::Unreadable("the state's seal was deleted; restart Sutler".into()))?;
        Ok((self.adopt(&row)?, Seal::parse(&self.unseal(Table::Seal, &row).await?)?))
    }

    fn adopt(&self, seal: &Row) -> Result<Current> {
        let named = Current::of(seal)?;
        let mut current = self.current.write();
        if named.version > current.version {
            *current = named;
        }
        Ok(named)
    }

    /// Takes up the rotations of other replicas. Never returns.
    pub async fn follow_seal(&self) {
        let mut events = self.backend.watch(Table::Seal);
        while let Some(event) = events.next().await {
            let rows = match event {
                Event::Reset(rows) => rows,
                Event::Put(row) => vec![row],
                Event::Delete { .. } => continue,
            };
            if let Some(Err(error)) = rows.iter().find(|row| row.key == SEAL).map(|row| self.adopt(row)) {
                tracing::error!(%error, "cannot follow the sealing key");
            }
        }
    }
}

fn seal_under(ring: &KeyRing, id: KeyId, table: Table, name: &str, body: &[u8]) -> Result<Vec<u8>> {
    let missing = || Error::unavailable(format!("the state was rotated to key {id}; restart this replica with it"));
    envelope::seal(ring.find(id).ok_or_else(missing)?, table, name, body)
}

fn require(ring: &KeyRing, needed: &[KeyId], source: &str) -> Result<()> {
    match needed.iter().find(|id| ring.find(**id).is_none()) {
        None => Ok(()),
        Some(id) => Err(Error::Unreadable(format!(
            "wrong sealing key: the state needs key {id}, which is not in {source}. Set SUTLER_SEALING_KEY to the \
             key that sealed it; while changing keys, give both as NEW,OLD until a rotation has finished"
        ))),
    }
}

/// Finds state whose seal is missing, as after a partial restore.
async fn any_row(backend: &dyn Backend) -> Result<Option<(Table, Row)>> {
    for table in Table::all() {
        if let Some(entry) = backend.entries(table).await?.first() {
            return Ok(backend.get(table, &entry.key).await?.map(|row| (table, row)));
        }
    }
    Ok(None)
}

async fn own_ring(home: &dyn KeyHome, has_state: bool) -> Result<KeyRing> {
    loop {
        if let Some(text) = home.read().await? {
            return KeyRing::parse(&text).map_err(|error| Error::Unreadable(format!("{home}: {error}")));
        }
        if has_state {
            return Err(Error::Unreadable(format!(
                "missing sealing key: there is sealed state, but {home} does not exist. Restore it, or set \
                 SUTLER_SEALING_KEY to the key that sealed the state"
            )));
        }
        match home.swap(None, &keys::new_key_text()?).await {
            Ok(()) => tracing::info!("made a sealing key in {home}; back it up, as the state is lost without it"),
            Err(Error::Conflict) => {}
            Err(error) => return Err(error),
        }
    }
}
