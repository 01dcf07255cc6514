//! Reads and checks catalog files, and makes revisions of them.

mod answer;
mod check;
mod fault;
mod flow;
mod folder;
pub mod limits;
mod load;
mod model;
pub mod package;
mod read;
mod render;
mod reserved;
mod schedule;
mod schema;
mod shared_credentials;
mod source;
mod window;

pub use answer::{Flaw, answer_flaws};
pub use fault::{Fault, Faults};
pub use folder::Folder;
pub use model::{
    Backups, Catalog, Claim, ClusterSource, Environment, EventType, PARENT_REFERENCE, Plan, Quota, QuotaScope,
    Receiver, Retention, Revision, SecretSource, Service, SharedParent, Used,
};
pub use read::file_schema::file_schema;
pub use read::test_case::{Live, Needed, TestCase, Update};
pub use render::{
    Example, Order, Prediction, RenderError, Rendered, RenderedPart, RenderedResource, render, render_with,
};
pub use schedule::Schedule;
pub use schema::{
    Schema, UNKNOWN_PARAMETER, Violation,
    fields::{Field, Input},
    lint::is_keyword as is_schema_keyword,
    structural::{SecretPlace, widen},
};
pub use shared_credentials::shared_credentials;
pub use source::Source;
pub use window::Window;

/// YAML whose values remember where they were written, for tools that make catalogs.
pub mod yaml {
    pub use crate::read::{
        node::{Body, Node, Spot},
        yaml::documents,
    };
}
pub use reserved::{
    KEEP_DELETED, MAINTENANCE_WINDOW, RESERVED_PARAMETERS, RESTORE_BACKUP, RESTORE_FROM, check_reserved, is_reserved,
    parse_duration,
};
