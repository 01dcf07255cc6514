//! Sealed, versioned records and blobs, in SQLite or Kubernetes.
//!
//! A backend keeps opaque rows with compare-and-swap and a change feed. Sealing, blobs and key rotation are built
//! once on top of that, so both stores behave alike.

mod backend;
mod blobs;
mod envelope;
mod error;
mod keys;
mod kubernetes;
mod leadership;
mod record;
mod rotation;
mod sqlite;
mod store;
mod vault;

pub use blobs::BlobInfo;
pub use envelope::stored_size;
pub use error::{Error, Result};
pub use keys::KeyRing;
pub use kubernetes::crds;
pub use leadership::Leadership;
pub use record::{Change, Draft, Kind, Record, Summary};
pub use store::Store;
