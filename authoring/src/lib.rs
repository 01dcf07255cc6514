//! What a catalog's author needs without a broker: a first catalog, checks inside charts and modules, and tests.

mod cases;
mod change;
mod check;
mod expect;
mod host;
pub mod init;
mod inspect;
mod parallel;
mod sample;

pub use cases::{Snapshots, verdict};
pub use check::Findings;
pub use inspect::{Inspector, Settings};
pub use parallel::in_parallel;
pub use sutler_helm_provider::offline::Capabilities;
