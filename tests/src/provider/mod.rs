//! Testing providers: under the real engine with a [`Rig`], or one call at a time with a [`MemoryHost`].

mod catalog;
mod direct;
mod engine;
mod host;
mod rig;
mod spy;

pub use direct::{DirectRouter, DirectRunner};
pub use engine::{Preview, Status};
pub use host::{MemoryHost, preview, request};
pub use rig::{MAIN, Rig};
