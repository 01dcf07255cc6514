//! Immutable blobs of any size.
//!
//! A blob is a head, which holds the first part, and a chunk for each further part. Chunks are named after their
//! upload and written before the head, so a blob appears whole and racing writers never share a chunk.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};

use crate::backend::Table;
use crate::envelope::Fault;
use crate::vault::Vault;
use crate::{Error, Result, keys};

const PART_LEN: usize = 512 * 1024;
const PARALLEL_CHUNKS: usize = 4;
/// Chunks that have had no head for this long are swept away.
const ORPHAN_AGE: Duration = Duration::from_secs(3600);
/// Far below [`ORPHAN_AGE`], so that no head is written for chunks that a sweep may be taking.
const UPLOAD_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlobInfo {
    pub name: String,
    pub created: jiff::Timestamp,
}

#[derive(Clone, Copy, PartialEq)]
struct Upload {
    id: [u8; 16],
    chunks: u32,
}

impl Upload {
    fn prefix(&self, name: &str) -> String {
        format!("{name}.{}", hex::encode(self.id))
    }

    fn chunk_keys(&self, name: &str) -> Vec<String> {
        let prefix = self.prefix(name);
        (0..self.chunks).map(|index| format!("{prefix}.{index}")).collect()
    }

    fn head(&self, first_part: &[u8]) -> Vec<u8> {
        [&self.id[..], &self.chunks.to_be_bytes(), first_part].concat()
    }

    fn parse(head: &[u8]) -> Option<(Upload, Vec<u8>)> {
        let (id, rest) = head.split_first_chunk()?;
        let (chunks, first_part) = rest.split_first_chunk()?;
        Some((Upload { id: *id, chunks: u32::from_be_bytes(*chunks) }, first_part.to_vec()))
    }
}

impl Vault {
    pub async fn put_blob(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        Table::Blob.check_key(name)?;
        let (first_part, rest) = bytes.split_at(bytes.len().min(PART_LEN));
        let chunks = u32::try_from(rest.len().div_ceil(PART_LEN)).map_err(|_| Error::TooLarge)?;
        if chunks > 0 && self.backend.get(Table::Blob, name).await?.is_some() {
            return Ok(false);
        }
        let upload = Upload { id: keys::random()?, chunks };
        let started = Instant::now();
        for (key, part) in upload.chunk_keys(name).iter().zip(rest.chunks(PART_LEN)) {
            match self.put(Table::Chunk, key, BTreeMap::new(), part, None).await {
                // Nobody else has this upload's id, so a conflict is our own request, repeated by the client.
                Ok(_) | Err(Error::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
        if started.elapsed() > UPLOAD_LIMIT {
            return Err(Error::unavailable(format!("writing blob {name} took too long")));
        }
        match self.put(Table::Blob, name, BTreeMap::new(), &upload.head(first_part), None).await {
            Err(Error::Conflict) => {
                let ours = self.head(name).await?.is_some_and(|(stored, _)| stored == upload);
                if !ours {
                    self.delete_chunks(upload.chunk_keys(name)).await?;
                }
                Ok(ours)
            }
            written => written.map(|_| true),
        }
    }

    pub async fn get_blob(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Table::Blob.check_key(name)?;
        let mut incomplete = None;
        'heads: while let Some((upload, mut bytes)) = self.head(name).await? {
            if incomplete == Some(upload) {
                return Err(Error::Unreadable(format!("Blob {name} cannot be read: one of its chunks is missing")));
            }
            let mut chunks = stream::iter(upload.chunk_keys(name))
                .map(|key| async move { self.backend.get(Table::Chunk, &key).await })
                .buffered(PARALLEL_CHUNKS);
            while let Some(chunk) = chunks.try_next().await? {
                let Some(chunk) = chunk else {
                    // Either the blob is being deleted or it is damaged: its head tells which.
                    incomplete = Some(upload);
                    continue 'heads;
                };
                bytes.extend(self.unseal(Table::Chunk, &chunk).await?);
            }
            return Ok(Some(bytes));
        }
        Ok(None)
    }

    pub async fn delete_blob(&self, name: &str) -> Result<()> {
        Table::Blob.check_key(name)?;
        while let Some(row) = self.backend.get(Table::Blob, name).await? {
            // The chunks of an unreadable head are left to the sweep.
            let head = self.unseal(Table::Blob, &row).await.ok().and_then(|head| Upload::parse(&head));
            match self.backend.delete(Table::Blob, name, Some(row.version)).await {
                Err(Error::Conflict) => continue,
                deleted => deleted?,
            }
            return self.delete_chunks(head.map(|(upload, _)| upload.chunk_keys(name)).unwrap_or_default()).await;
        }
        Ok(())
    }

    /// Clears up after writers that died, now and then. Never returns.
    pub async fn keep_sweeping(&self) {
        loop {
            if let Err(error) = self.sweep(jiff::Timestamp::now() - ORPHAN_AGE).await {
                tracing::warn!(%error, "cannot sweep unused chunks");
            }
            tokio::time::sleep(ORPHAN_AGE).await;
        }
    }

    async fn sweep(&self, made_before: jiff::Timestamp) -> Result<()> {
        let mut uploads = BTreeMap::<String, Vec<String>>::new();
        for entry in self.backend.entries(Table::Chunk).await? {
            if let Some((prefix, _)) = entry.key.rsplit_once('.').filter(|_| entry.created < made_before) {
                uploads.entry(prefix.to_owned()).or_default().push(entry.key);
            }
        }
        for (prefix, chunks) in uploads {
            let Some((name, _)) = prefix.split_once('.') else { continue };
            match self.head(name).await {
                Ok(Some((upload, _))) if upload.prefix(name) == prefix => {}
                Ok(_) => self.delete_chunks(chunks).await?,
                Err(Error::Unreadable(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn head(&self, name: &str) -> Result<Option<(Upload, Vec<u8>)>> {
        let Some(row) = self.backend.get(Table::Blob, name).await? else { return Ok(None) };
        let head = Upload::parse(&self.unseal(Table::Blob, &row).await?);
        head.map(Some).ok_or_else(|| Fault::Damaged.at(Table::Blob, name))
    }

    async fn delete_chunks(&self, keys: Vec<String>) -> Result<()> {
        for key in keys {
            self.backend.delete(Table::Chunk, &key, None).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn the_sweep_takes_only_old_chunks_without_a_head() {
        let dir = tempfile::tempdir().unwrap();
        let (backend, home) = crate::sqlite::open(&dir.path().join("state.db")).await.unwrap();
        let vault = Vault::open(Arc::new(backend), Box::new(home), None).await.unwrap();
        let bytes = vec![7; PART_LEN + 1];
        vault.put_blob("whole", &bytes).await.unwrap();
        for orphan in ["whole.00.0", "headless.00.0"] {
            vault.put(Table::Chunk, orphan, BTreeMap::new(), b"part", None).await.unwrap();
        }

        vault.sweep(jiff::Timestamp::now() - ORPHAN_AGE).await.unwrap();
        assert_eq!(vault.backend.entries(Table::Chunk).await.unwrap().len(), 3);
        vault.sweep(jiff::Timestamp::MAX).await.unwrap();
        let left = vault.backend.entries(Table::Chunk).await.unwrap();
        assert_eq!(left.len(), 1);
        assert!(vault.get_blob("whole").await.unwrap() == Some(bytes));

        vault.backend.delete(Table::Chunk, &left[0].key, None).await.unwrap();
        assert!(matches!(vault.get_blob("whole").await, Err(Error::Unreadable(_))));
    }
}
