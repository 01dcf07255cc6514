//! What the operator can tune.

use std::{path::PathBuf, time::Duration};

#[derive(Clone, Debug)]
pub struct Settings {
    /// Where charts and modules are unpacked. Nothing in it is state.
    pub cache_dir: PathBuf,
    /// How long an operation may take, unless its Service says otherwise.
    pub operation_timeout: Duration,
    /// How often a settled instance is looked at without cause, which picks up rotated secrets.
    pub resync: Duration,
    pub audit_retention: Duration,
    /// How long a revision or a blob must have been unused before it is collected, and how long a late effect is
    /// swept for.
    pub collection_grace: Duration,
}
