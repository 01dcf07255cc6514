//! Stand-ins for the engine, to test one provider alone.

mod direct;
mod drive;
mod host;

pub use direct::{DirectRouter, DirectRunner};
pub use drive::{apply, converge, destroy, observe, request};
pub use host::MemoryHost;
