//! Values that a browser holds for the portal, and can neither read nor change. Any replica opens them.

use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sutler_engine::Error;
use sutler_store::Store;

use crate::auth::Fingerprint;

const SPENT: &str = "spent-";
/// For replicas whose clocks differ.
const SPENT_KEPT_LONGER: Duration = Duration::from_secs(3600);
const ASK_AGAIN: Duration = Duration::from_millis(100);
const MOST_ASKS: usize = 300;

pub trait Purpose: Serialize + DeserializeOwned {
    /// Chooses the key, so that one kind of value never passes for another.
    const NAME: &str;
    const LIFETIME: Duration;
}

#[derive(Serialize, Deserialize)]
pub struct Sealed<T> {
    pub value: T,
    /// Random, and known only to those who were given the value.
    pub id: String,
    pub expires_at: Timestamp,
}

fn key<T: Purpose>(store: &Store) -> RandomizedNonceKey {
    RandomizedNonceKey::new(&AES_256_GCM, &store.derive_key(T::NAME)).expect("a key of 32 bytes")
}

impl<T: Purpose> Sealed<T> {
    pub fn new(value: T) -> Self {
        Self { value, id: uuid::Uuid::new_v4().simple().to_string(), expires_at: Timestamp::now() + T::LIFETIME }
    }

    pub fn close(&self, store: &Store) -> String {
        let mut bytes = serde_json::to_vec(self).expect("only text keys");
        let nonce = key::<T>(store).seal_in_place_append_tag(Aad::empty(), &mut bytes).expect("a short message");
        BASE64_URL_SAFE_NO_PAD.encode([&nonce.as_ref()[..], &bytes].concat())
    }

    /// Absent if it is not ours, or has expired.
    pub fn open(store: &Store, text: &str) -> Option<Self> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let plain = key::<T>(store).open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), rest).ok()?;
        serde_json::from_slice(plain).ok().filter(|sealed: &Self| Timestamp::now() < sealed.expires_at)
    }

    fn mark(&self) -> String {
        format!("{SPENT}{}-{}", self.expires_at.as_second(), self.id)
    }

    /// True for exactly one call, on whichever replica.
    pub async fn spend(&self, store: &Store) -> sutler_engine::Result<bool> {
        self.put_mark(store, "spent").await
    }

    /// Does the work unless it has been done under this value, on whichever replica: then it gives `None`. Work that
    /// fails does not count. While another caller is at it, this waits to see how that ends.
    pub async fn once<R, E: From<Error>>(
        &self,
        store: &Store,
        work: impl Future<Output = Result<R, E>>,
    ) -> Result<Option<R>, E> {
        let done = format!("{}-done", self.mark());
        for _ in 0..MOST_ASKS {
            if self.spend(store).await? {
                let outcome = work.await;
                // The outcome stands either way.
                match outcome {
                    Ok(_) => _ = store.put_blob(&done, b"done").await,
                    Err(_) => _ = store.delete_blob(&self.mark()).await,
                }
                return outcome.map(Some);
            } else if store.get_blob(&done).await.map_err(Error::from)?.is_some() {
                return Ok(None);
            }
            tokio::time::sleep(ASK_AGAIN).await;
        }
        let cause = "this form was sent before, and it is not known how that ended; look at the instance first";
        Err(Error::unavailable(cause).into())
    }

    /// True for the first `holder` only, however often that one asks.
    pub async fn spend_for(&self, store: &Store, holder: &str) -> sutler_engine::Result<bool> {
        let is_holder = |stored: Vec<u8>| Fingerprint::of(stored) == Fingerprint::of(holder);
        Ok(self.put_mark(store, holder).await? || store.get_blob(&self.mark()).await?.is_some_and(is_holder))
    }

    async fn put_mark(&self, store: &Store, text: &str) -> sutler_engine::Result<bool> {
        let is_first = store.put_blob(&self.mark(), text.as_bytes()).await?;
        if is_first {
            tokio::spawn(forget_expired(store.clone()));
        }
        Ok(is_first)
    }

    pub async fn is_spent(&self, store: &Store) -> sutler_engine::Result<bool> {
        Ok(store.get_blob(&self.mark()).await?.is_some())
    }
}

/// If it fails, the next one catches up.
async fn forget_expired(store: Store) -> sutler_store::Result<()> {
    let long_ago = (Timestamp::now() - SPENT_KEPT_LONGER).as_second();
    let expiry = |name: &str| name.strip_prefix(SPENT)?.split_once('-')?.0.parse::<i64>().ok();
    for blob in store.blobs().await?.iter().filter(|blob| expiry(&blob.name).is_some_and(|at| at < long_ago)) {
        store.delete_blob(&blob.name).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Purpose for u8 {
        const NAME: &str = "one";
        const LIFETIME: Duration = Duration::from_secs(600);
    }

    impl Purpose for u16 {
        const NAME: &str = "another";
        const LIFETIME: Duration = Duration::from_secs(600);
    }

    #[tokio::test]
    async fn a_value_opens_only_whole_in_time_and_for_its_purpose() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::sqlite(&dir.path().join("state.db"), None).await.unwrap();
        let sealed = Sealed::new(7u8);
        let text = sealed.close(&store);
        assert_eq!(Sealed::<u8>::open(&store, &text).unwrap().value, 7);
        assert!(Sealed::<u16>::open(&store, &text).is_none());
        assert!((0..text.len()).all(|length| Sealed::<u8>::open(&store, &text[..length]).is_none()));

        let old = Sealed { expires_at: Timestamp::now() - 2 * SPENT_KEPT_LONGER, ..Sealed::new(7u8) };
        assert!(Sealed::<u8>::open(&store, &old.close(&store)).is_none());
        assert!(old.spend(&store).await.unwrap() && sealed.spend(&store).await.unwrap());
        forget_expired(store.clone()).await.unwrap();
        assert!(!old.is_spent(&store).await.unwrap() && !sealed.spend(&store).await.unwrap());

        let form = Sealed::new(1_u8);
        let send = async |outcome: Result<u8, Error>| form.once(&store, async { outcome }).await.ok();
        assert_eq!(send(Err(Error::Busy("later".into()))).await, None);
        let (one, other) = tokio::join!(send(Ok(7)), send(Ok(7)));
        assert_eq!([one.min(other), one.max(other)], [Some(None), Some(Some(7))]);
    }
}
